//! The adversarial points in files: `--out` and `--sheet`.

use std::path::{Path, PathBuf};

use super::data::Data;
use super::summary;
use crate::attack::{Attacked, DataSet, Journal, Keep};
use crate::cli::output::{as_pictures, check_fits};
use crate::cli::terminal::{number, spared};
use crate::cli::{media, sheet};
use crate::error::{Result, ensure, error};
use crate::io::{self, ArrayStream};
use crate::search::Field;
use crate::tasks::picture::from_batch;
use crate::{Layout, Model, Precision, Tensor};

/// The samples on a sheet.
const SHOWN: usize = 8;

#[derive(Clone, Copy)]
enum Out<'a> {
    Arrays(&'a Path),
    Picture(&'a Path),
    Sound(&'a Path),
    /// A PNG file for each sample.
    Folder(&'a Path),
}

pub(super) struct Results<'a> {
    out: Option<Out<'a>>,
    sheet: Option<&'a Path>,
}

impl<'a> Results<'a> {
    /// Fails unless the files can be written.
    pub fn new(out: Option<&'a Path>, sheet: Option<&'a Path>) -> Result<Self> {
        if let Some(path) = sheet {
            ensure!(io::is_picture(path), Options, "{}: a sheet is a picture, such as a .png file", path.display());
            io::check_output(path)?;
        }
        Ok(Self { out: out.map(Out::new).transpose()?, sheet })
    }

    pub fn are_pictures(&self) -> bool {
        matches!(self.out, Some(Out::Picture(_) | Out::Folder(_)))
    }

    /// Fails unless the files can hold the results for `data`. Returns the points that they need.
    pub fn check(&self, data: &Data) -> Result<Keep> {
        let samples = data.indices().len();
        let attacked = data.attacked(samples);
        let field = &attacked[0].0;
        if self.sheet.is_some() {
            as_picture(data.model, field, vec![0.0; field.place.len()])?;
        }
        let check_sample = |path: &Path| {
            let inputs = attacked.len();
            ensure!(inputs == 1, Options, "{} can hold one input, but {inputs} are attacked", path.display());
            media::check_sample(path, data.model, field.input.name(), &field.shape, data.path(0))
        };
        match self.out {
            Some(Out::Arrays(path)) => {
                let shapes: Vec<_> = attacked.iter().map(|(field, shape)| (field.input.name(), &shape[..])).collect();
                check_fits(path, data.model, &shapes)?;
            }
            Some(Out::Picture(path) | Out::Sound(path)) if samples != 1 => {
                return Err(error!(Options, "{} can hold one sample, but there are {samples}", path.display())
                    .hint("give --out a folder, as in `pictures/`, or an .npz file; --sheet shows the first samples"));
            }
            Some(Out::Picture(path) | Out::Sound(path)) => check_sample(path)?,
            Some(Out::Folder(folder)) => {
                check_sample(&folder.join("0.png"))?;
                let same = (0..samples).filter_map(|sample| data.path(sample)).any(|path| holds(folder, path));
                ensure!(!same, Options, "--out {} holds the originals, which would be lost", folder.display());
            }
            None => {}
        }
        let samples = if self.out.is_some() { usize::MAX } else { self.sheet.map_or(0, |_| SHOWN) };
        Ok(Keep { samples, in_memory: self.out.is_none() })
    }

    /// The files that are written if `--out` is a folder.
    pub fn files_in_folder(&self, data: &Data) -> Vec<PathBuf> {
        let Some(Out::Folder(folder)) = self.out else { return Vec::new() };
        (0..data.indices().len()).map(|sample| folder.join(file_name(data, sample))).collect()
    }

    pub fn write(&self, data: &mut Data, outcome: &Attacked, journal: &Journal, precision: Precision) -> Result<()> {
        let samples = outcome.verdicts().len();
        let attacked = data.attacked(samples);
        let (model, field) = (data.model, &attacked[0].0);
        if let Some(path) = self.sheet.filter(|_| samples > 0) {
            io::write_picture(spared(path), &compose(data, field, outcome, journal)?)?;
        }
        let write_sample = |path: &Path, sample| {
            let point = Tensor::new(field.shape.clone(), journal.point(sample, field.place.clone())?)?;
            media::write_sample(path, model, field.input.name(), &point, data.path(sample))
        };
        // A run that was stopped before its first sample must not replace an earlier result with nothing.
        match self.out.filter(|_| samples > 0 || data.indices().is_empty()) {
            None => Ok(()),
            Some(Out::Picture(path) | Out::Sound(path)) => write_sample(&spared(path), 0),
            Some(Out::Folder(folder)) => {
                let folder = &spared(folder);
                let made = std::fs::create_dir_all(folder);
                made.map_err(|cause| error!(File, "{}: cannot be made: {cause}", folder.display()))?;
                (0..samples).try_for_each(|sample| write_sample(&folder.join(file_name(data, sample)), sample))
            }
            Some(Out::Arrays(path)) => {
                let streams = attacked.iter().map(|(field, shape)| {
                    let values = (0..samples).flat_map(|sample| {
                        let (values, fault) = match journal.point(sample, field.place.clone()) {
                            Ok(values) => (values, None),
                            Err(error) => (Vec::new(), Some(Err(std::io::Error::other(error)))),
                        };
                        values.into_iter().map(Ok).chain(fault)
                    });
                    let values = match precision {
                        Precision::F64 => io::Values::Double(Box::new(values.map(|value| value.map(f64::from)))),
                        _ => io::Values::Single(Box::new(values)),
                    };
                    ArrayStream { name: field.input.name(), shape, values }
                });
                io::write_streams(&spared(path), streams.collect())
            }
        }
    }
}

impl<'a> Out<'a> {
    fn new(path: &'a Path) -> Result<Self> {
        if path.is_dir() {
            return io::check_writable(&path.join("0.png")).map(|()| Self::Folder(path));
        }
        if path.to_string_lossy().ends_with(std::path::is_separator) {
            // Where a file of that name could be made, so can the folder.
            let name: PathBuf = path.components().collect();
            ensure!(!name.exists(), File, "{} is no folder", name.display());
            return io::check_writable(&name).map(|()| Self::Folder(path));
        }
        if path.extension().is_none() {
            let error = error!(Options, "{} has no extension, and is no folder", path.display());
            return Err(error.hint("write .npz, .npy or .png, or end the name with `/` to make a folder of pictures"));
        }
        io::check_output(path)?;
        match io::extension(path).as_str() {
            "csv" | "npz" | "npy" => Ok(Self::Arrays(path)),
            "wav" => Ok(Self::Sound(path)),
            "png" | "bmp" | "tif" | "tiff" | "webp" => Ok(Self::Picture(path)),
            _ => Err(error!(Options, "{}: this format changes pixels, which would undo the attack", path.display())
                .hint("write a .png file")),
        }
    }
}

/// Whether the file at `path` is in `folder`, itself or as a link. A result would be written through either.
fn holds(folder: &Path, path: &Path) -> bool {
    let Ok(folder) = folder.canonicalize() else { return false };
    let places = [std::path::absolute(path), path.canonicalize()];
    places.iter().flatten().filter_map(|file| file.parent()?.canonicalize().ok()).any(|parent| parent == folder)
}

/// `cat.png` keeps its name, `cat.jpg` becomes `cat.jpg.png`, and an array's sample is named by its index.
fn file_name(data: &Data, sample: usize) -> PathBuf {
    let Some(name) = data.path(sample).and_then(Path::file_name) else {
        return format!("{:06}.png", data.first() + sample).into();
    };
    // Pictures in the folders of two classes may share a name.
    let class =
        data.class_folder(sample).map(|class| [class, "-".as_ref()].into_iter().collect::<std::ffi::OsString>());
    let suffix = if io::extension(name.as_ref()) == "png" { "" } else { ".png" };
    [&class.unwrap_or_default(), name, suffix.as_ref()].into_iter().collect::<std::ffi::OsString>().into()
}

fn as_picture(model: &Model, field: &Field, values: Vec<f32>) -> Result<Tensor> {
    let (name, shape) = (field.input.name(), &field.shape);
    let Some((shape @ [1, ..], layout)) = as_pictures(model, name, shape) else {
        return Err(
            error!(Options, "a sample of `{name}` has shape {shape:?}, which is no picture").hint("write .npz or .npy")
        );
    };
    Ok(from_batch(&Tensor::new(shape, values)?, layout == Layout::Nchw)?.remove(0))
}

/// For each of the first samples: the original, the change stretched around grey, and the result.
fn compose(data: &mut Data, field: &Field, outcome: &Attacked, journal: &Journal) -> Result<Tensor> {
    let class = |place| summary::class(outcome, place);
    let (model, mut cells) = (data.model, Vec::new());
    for ((sample, verdict), original) in outcome.verdicts().iter().enumerate().take(SHOWN).zip(data.read()?) {
        let (original, result) =
            (original?.values[field.place.clone()].to_vec(), journal.point(sample, field.place.clone())?);
        let change = result.iter().zip(&original).map(|(result, original)| result - original);
        let largest = change.clone().fold(0.0, |largest, change| change.abs().max(largest));
        let stretched = change.map(|change| 0.5 + 0.5 * change / largest.max(f32::MIN_POSITIVE)).collect();
        let wrong = if verdict.clean_correct() { String::new() } else { format!(", not {}", class(verdict.label)) };
        let captions = [
            format!("class {}{wrong}", class(verdict.clean)),
            format!("±{}", number(format!("{largest:.2e}").parse().unwrap_or(largest))),
            format!("class {}", class(verdict.attacked.last().copied().flatten())),
        ];
        for (values, caption) in [original, stretched, result].into_iter().zip(captions) {
            cells.push((as_picture(model, field, values)?, caption));
        }
    }
    sheet::compose(&cells, if cells.len() > 6 { 6 } else { 3 })
}
