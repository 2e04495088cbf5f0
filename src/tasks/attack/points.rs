//! The adversarial points of a data set in files, and on a contact sheet.

use std::path::{Path, PathBuf};

use super::Attacked;
use super::journal::Journal;
use super::sample::SampleReader;
use super::shard::{Origins, Samples};
use crate::data::Output;
use crate::data::files::{picture_of, sample, sheet_in_columns};
use crate::data::io::{self, ArrayStream};
use crate::error::{Result, ensure, error};
use crate::search::Monitor;
use crate::tensor::{Tensor, Tensors};

/// The samples on a sheet.
pub(super) const SHEET_SAMPLES: usize = 8;

/// The result of a [`SetAttack`](super::SetAttack).
#[non_exhaustive]
pub struct AttackedSet {
    /// The verdicts and the counts. The points are not in it: see [`adversarial`](Self::adversarial).
    pub attacked: Attacked,
    pub(super) samples: Samples,
    pub(super) journal: Journal,
    /// How many of the points the journal keeps.
    pub(super) kept: usize,
    pub(super) is_in_doubles: bool,
}

impl AttackedSet {
    /// Each attacked input by name, with every sample at its best point within the last radius.
    pub fn adversarial(&self) -> Result<Tensors> {
        let count = self.kept_points(usize::MAX)?;
        let mut arrays = Vec::new();
        for (field, shape) in self.samples.attacked(count) {
            let mut points = Vec::with_capacity(count * field.place.len());
            for sample in 0..count {
                points.extend(self.journal.point(sample, field.place.clone())?);
            }
            let points = Tensor::new(shape.clone(), points)?;
            let points = if self.is_in_doubles { Tensor::from_f64(shape, points.to_f64())? } else { points };
            arrays.push((field.input.name().into(), points));
        }
        Ok(Tensors(arrays))
    }

    /// Writes the points as arrays, as one picture or recording, or as a PNG file each into a folder: one that exists,
    /// or whose name ends in `/`.
    pub fn write(&self, path: impl AsRef<Path>, monitor: &mut Monitor) -> Result<()> {
        let path = path.as_ref();
        let format = Format::of(path)?;
        let is_exact = self.attacked.options.eight_bit || !format.is_of_pictures();
        ensure!(is_exact, Options, "{}: only an eight-bit attack survives as a picture", path.display());
        format.check(path, &self.samples)?;
        let count = self.kept_points(usize::MAX)?;
        // A run that was stopped before its first sample must not replace an earlier result with nothing.
        if count == 0 && !self.samples.indices.is_empty() {
            return Ok(());
        }
        format.write(path, self, monitor)
    }

    /// A picture that shows for each of the first samples the original, the change stretched around grey, and the result.
    pub fn sheet(&mut self) -> Result<Tensor> {
        self.kept_points(SHEET_SAMPLES)?;
        sheet(self)
    }

    /// The number of samples that were attacked, if the points of the first `wanted` of them were kept.
    fn kept_points(&self, wanted: usize) -> Result<usize> {
        let count = self.attacked.verdicts().len();
        ensure!(self.kept >= wanted.min(count), Options, "the attack was told not to keep its points");
        Ok(count)
    }
}

impl std::fmt::Debug for AttackedSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AttackedSet").field("attacked", &self.attacked).finish_non_exhaustive()
    }
}

/// The forms in which points are written without a change.
#[derive(Clone, Copy, Debug)]
pub(super) enum Format {
    Arrays,
    Picture,
    Sound,
    /// A PNG file for each sample.
    Folder,
}

impl Format {
    /// Fails unless `path` can be written.
    pub fn of(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return io::check_writable(&path.join("0.png")).map(|()| Self::Folder);
        }
        if path.to_string_lossy().ends_with(std::path::is_separator) {
            // Where a file of that name could be made, so can the folder.
            let name: PathBuf = path.components().collect();
            ensure!(!name.exists(), File, "{} is no folder", name.display());
            return io::check_writable(&name).map(|()| Self::Folder);
        }
        if path.extension().is_none() {
            let error = error!(Options, "{} has no extension, and is no folder", path.display());
            return Err(error.hint("write .npz, .npy or .png, or end the name with `/` to make a folder of pictures"));
        }
        io::check_output(path)?;
        match io::extension(path).as_str() {
            "csv" | "npz" | "npy" => Ok(Self::Arrays),
            "wav" => Ok(Self::Sound),
            "png" | "bmp" | "tif" | "tiff" | "webp" => Ok(Self::Picture),
            _ => Err(error!(Options, "{}: this format changes pixels, which would undo the attack", path.display())
                .hint("write a .png file")),
        }
    }

    pub fn is_of_pictures(self) -> bool {
        matches!(self, Self::Picture | Self::Folder)
    }

    /// Fails unless `path` can hold the points of `samples`.
    pub fn check(self, path: &Path, samples: &Samples) -> Result<()> {
        let count = samples.indices.len();
        let attacked = samples.attacked(count);
        let check_sample = |path: &Path| {
            let [(field, _)] = attacked[..] else {
                let inputs = attacked.len();
                return Err(error!(Options, "{} can hold one input, but {inputs} are attacked", path.display()));
            };
            let origin = samples.origins.get(samples.indices.start);
            sample::check_sample(path, &samples.model, field.input.name(), &field.shape, origin)
        };
        match self {
            Self::Arrays => {
                let shapes: Vec<_> = attacked.iter().map(|(field, shape)| (field.input.name(), shape)).collect();
                Output::new(path, &samples.model).check(&shapes)
            }
            Self::Picture | Self::Sound if count != 1 => {
                Err(error!(Options, "{} can hold one sample, but there are {count}", path.display())
                    .hint("write a folder, as in `pictures/`, or an .npz file; a sheet shows the first samples"))
            }
            Self::Picture | Self::Sound => check_sample(path),
            Self::Folder => {
                check_sample(&path.join("0.png"))?;
                check_originals(path, &samples.origins)
            }
        }
    }

    fn write(self, path: &Path, done: &AttackedSet, monitor: &mut Monitor) -> Result<()> {
        let AttackedSet { samples, journal, .. } = done;
        let count = done.attacked.verdicts().len();
        let attacked = samples.attacked(count);
        if matches!(self, Self::Picture | Self::Folder) {
            sample::note_crop(path, &samples.model, monitor);
        }
        let mut write_sample = |path: &Path, sample: usize| {
            let field = attacked[0].0;
            let point = Tensor::new(field.shape.clone(), journal.point(sample, field.place.clone())?)?;
            let origin = samples.origins.get(samples.indices.start + sample);
            sample::write_sample(path, &samples.model, field.input.name(), &point, origin, monitor)
        };
        match self {
            Self::Picture | Self::Sound => write_sample(path, 0),
            Self::Folder => {
                let made = crate::host::files::create_dir_all(path);
                made.map_err(|cause| error!(File, "{}: cannot be made: {cause}", path.display()))?;
                for sample in 0..count {
                    write_sample(&path.join(samples.origins.picture_name(samples.indices.start + sample)), sample)?;
                }
                Ok(())
            }
            Self::Arrays => {
                let streams = attacked.iter().map(|(field, shape)| {
                    // The points come from the journal one at a time, since all of them may not fit in memory.
                    let values = (0..count).flat_map(|sample| match journal.point(sample, field.place.clone()) {
                        Ok(values) => Vec::from_iter(values.into_iter().map(Ok)),
                        Err(error) => vec![Err(std::io::Error::other(error))],
                    });
                    let values = match done.is_in_doubles {
                        true => io::Values::Double(Box::new(values.map(|value| value.map(f64::from)))),
                        false => io::Values::Single(Box::new(values)),
                    };
                    ArrayStream { name: field.input.name(), shape, values }
                });
                io::write_streams(path, streams.collect())
            }
        }
    }
}

/// Fails if pictures that are written into `folder` could replace those that they were made from.
pub(super) fn check_originals(folder: &Path, origins: &Origins) -> Result<()> {
    let holds_originals = origins.all().iter().any(|origin| holds(folder, origin));
    ensure!(!holds_originals, Options, "{} holds the originals, which would be lost", folder.display());
    Ok(())
}

/// Whether the file at `path` is in `folder`, itself or as a link. A result would be written through either.
fn holds(folder: &Path, path: &Path) -> bool {
    let Ok(folder) = folder.canonicalize() else { return false };
    let places = [std::path::absolute(path), path.canonicalize()];
    places.iter().flatten().filter_map(|file| file.parent()?.canonicalize().ok()).any(|parent| parent == folder)
}

/// Fails unless the samples are pictures.
pub(super) fn check_sheet(samples: &Samples) -> Result<()> {
    let field = samples.attacked(1)[0].0;
    picture_of(&samples.model, field.input.name(), &Tensor::full(field.shape.clone(), 0.0)?).map(drop)
}

/// See [`AttackedSet::sheet`].
fn sheet(done: &mut AttackedSet) -> Result<Tensor> {
    let AttackedSet { attacked, samples, journal, .. } = done;
    let model = samples.model.clone();
    let field = samples.attacked(1)[0].0.clone();
    let class =
        |place: Option<usize>| place.map_or("none".into(), |place| attacked.classes().number(place).to_string());
    let mut cells = Vec::new();
    for ((sample, verdict), original) in attacked.verdicts().iter().enumerate().take(SHEET_SAMPLES).zip(samples.read()?)
    {
        let original = original?.values[field.place.clone()].to_vec();
        let result = journal.point(sample, field.place.clone())?;
        let change = result.iter().zip(&original).map(|(result, original)| result - original);
        let largest = change.clone().fold(0.0, |largest, change| change.abs().max(largest));
        let stretched = change.map(|change| 0.5 + 0.5 * change / largest.max(f32::MIN_POSITIVE)).collect();

        let wrong = if verdict.clean_correct() { String::new() } else { format!(", not {}", class(verdict.label)) };
        let three_digits: f32 = format!("{largest:.2e}").parse().unwrap_or(largest);
        let captions = [
            format!("class {}{wrong}", class(verdict.clean)),
            format!("±{three_digits}"),
            format!("class {}", class(verdict.attacked.last().copied().flatten())),
        ];
        for (values, caption) in [original, stretched, result].into_iter().zip(captions) {
            cells.push((picture_of(&model, field.input.name(), &Tensor::new(field.shape.clone(), values)?)?, caption));
        }
    }
    sheet_in_columns(&cells, if cells.len() > 6 { 6 } else { 3 })
}
