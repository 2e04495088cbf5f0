//! `--input`: from files to named arrays.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::terminal::notice;
use super::{folder, media, tables};
use crate::error::{Result, ensure, error};
use crate::io::{self, Contents};
use crate::media::{background, is_translucent, to_batch};
use crate::{Layout, Model, Tensor, TensorInfo};

#[derive(clap::Args)]
pub(super) struct InputArgs {
    /// Arrays by name from an .npz file, a .csv table, one .npy file, picture or WAV file, a folder of pictures, or NAME=1,2,3; repeat it for more
    #[arg(long, value_name = "[NAME=]FILE")]
    pub input: Vec<PathBuf>,
    /// A text for a model that comes with a tokenizer; repeat it for a batch
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    text: Vec<String>,
    /// The second text of each --text, or one for all
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true, requires = "text")]
    pair: Vec<String>,
}

impl InputArgs {
    /// As if `argument` were the only `--input`.
    pub fn only(argument: PathBuf) -> Self {
        Self { input: vec![argument], text: Vec::new(), pair: Vec::new() }
    }

    /// The files that are read, those in folders too.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let within = |path: PathBuf| folder::entries(&path).unwrap_or(vec![path]);
        self.input.iter().map(|argument| split(argument).1.to_owned()).flat_map(within).flat_map(within)
    }

    /// The file that gives the input `name`. For a tensor that is no input, it is the first WAV file.
    pub fn source(&self, model: &Model, name: &str) -> Option<&Path> {
        let only = only_input(model).map(TensorInfo::name);
        let is_input = model.input(name).is_ok();
        let mut files = self.input.iter().map(|argument| split(argument)).filter(|(_, path)| path.is_file());
        let found =
            files.find(|(named, path)| if is_input { named.or(only) == Some(name) } else { io::is_sound(path) });
        found.map(|(_, path)| path)
    }

    /// The text, for a command that takes no more than one.
    pub fn only_text(&self) -> Result<Option<&str>> {
        ensure!(self.text.len() <= 1 && self.pair.is_empty(), Options, "this command takes one --text, and no --pair");
        Ok(self.text.first().map(String::as_str))
    }

    /// Every given array with its name, whether or not it is one of the model's inputs.
    /// A picture has become a batch of one in the model's layout and size.
    pub fn read(&self, model: &Model) -> Result<Vec<(String, Tensor)>> {
        let [texts, pairs] = [&self.text, &self.pair].map(|all| all.iter().map(String::as_str).collect::<Vec<_>>());
        let mut arrays = if texts.is_empty() { Vec::new() } else { model.tokenize_batch(&texts, &pairs)?.0 };
        for argument in &self.input {
            let (name, path) = split(argument);
            let named = || name.or(only_input(model).map(TensorInfo::name)).ok_or_else(|| nameless(model, path));
            let typed = named().ok().map(|name| tables::typed(model, name, path)).transpose()?.flatten();
            if typed.is_none() && tables::is_table(path) {
                arrays.extend(tables::read(model, name, path)?);
                continue;
            }
            if typed.is_none() && path.is_dir() {
                arrays.push((named()?.into(), folder::batch(model, named()?, path)?));
                continue;
            }
            if typed.is_none() && io::is_sound(path) {
                arrays.push((named()?.into(), media::read_sound(model, named()?, path)?));
                continue;
            }
            match (typed.map_or_else(|| io::read(path), |array| Ok(Contents::Array(array)))?, name) {
                (Contents::Arrays(all), None) => arrays.extend(all),
                (Contents::Arrays(all), Some(name)) => arrays.push((name.into(), pick(all, name, path)?)),
                (Contents::Array(array), _) => arrays.push((named()?.into(), array)),
                (Contents::Picture(picture), _) => {
                    let name = named()?;
                    let fitted = fit(model, name, &picture, path).map_err(|error| error.at(path.display()))?;
                    arrays.push((name.into(), fitted));
                }
            }
        }
        let mut names = HashSet::new();
        for (name, _) in &arrays {
            ensure!(names.insert(name), Options, "--input gives the array `{name}` twice");
        }
        Ok(arrays)
    }
}

/// The arrays that a command differentiates by: the floating-point inputs that `wrt` names, or all if it is empty.
pub(super) fn varied<'a>(model: &Model, arrays: &'a [(String, Tensor)], wrt: &[String]) -> Vec<&'a (String, Tensor)> {
    let is_floating = |name: &str| model.input(name).is_ok_and(TensorInfo::is_floating);
    arrays.iter().filter(|(name, _)| is_floating(name) && (wrt.is_empty() || wrt.contains(name))).collect()
}

/// A file's name may hold `=` too, so the split that names an existing file wins.
pub(super) fn split(argument: &Path) -> (Option<&str>, &Path) {
    let text = argument.to_str().filter(|_| !argument.exists()).unwrap_or_default();
    let splits = || text.match_indices('=').map(|(at, _)| (Some(&text[..at]), Path::new(&text[at + 1..])));
    splits().find(|(_, path)| path.exists()).or(splits().next()).unwrap_or((None, argument))
}

pub(super) fn only_input(model: &Model) -> Option<&TensorInfo> {
    model.inputs().first().filter(|_| model.inputs().len() == 1)
}

pub(super) fn nameless(model: &Model, path: &Path) -> crate::Error {
    let names: Vec<_> = model.inputs().iter().map(TensorInfo::name).collect();
    error!(Options, "{} names no input, and {} has {}", path.display(), model.name(), names.len()).hint(format_args!(
        "write --input NAME={} with one of `{}`",
        path.display(),
        names.join("`, `")
    ))
}

/// The array that `NAME=FILE.npz` means: the only one, or the one of that name.
fn pick(arrays: Vec<(String, Tensor)>, name: &str, path: &Path) -> Result<Tensor> {
    let count = arrays.len();
    arrays.into_iter().find(|array| count == 1 || array.0 == name).map(|array| array.1).ok_or_else(|| {
        error!(Input, "{} holds {count} arrays, and none is called `{name}`", path.display())
            .hint(format_args!("`--input {}` gives them all under their own names", path.display()))
    })
}

/// The picture at `path` as the input `name` takes it, in the shape of the `first` of its set.
pub(super) fn read_like(model: &Model, name: &str, path: &Path, first: &Tensor) -> Result<Tensor> {
    let picture = io::read_picture(path)?;
    let shaped = || {
        let Some((shape, layout)) = super::output::as_pictures(model, name, first.shape()) else {
            return fit(model, name, &picture, path);
        };
        let [channels, height, width] = layout.axes().map(|axis| shape[axis]);
        // One line for each picture of a large set would bury everything else.
        static TOLD: Once = Once::new();
        if picture.shape()[..2] != [height, width] {
            TOLD.call_once(|| {
                let path = path.display();
                notice(format_args!("{path} is resized to {width}×{height}, as is each picture of another size"));
            });
        }
        to_batch(&model.frame_to(&picture, [Some(height), Some(width)], channels)?, layout == Layout::Nchw)
    };
    shaped().and_then(|fitted| fitted.reshape(first.shape())).map_err(|error| error.at(path.display()))
}

/// Says what becomes of a picture's transparency, for a model that has no channel for it.
fn note_transparency(model: &Model, picture: &Tensor, path: &Path) {
    let choice = match if model.lays_pictures_on_white() { Some(1.0) } else { background(picture) } {
        Some(0.0) => "is laid on black",
        Some(_) => "is laid on white",
        None => "is made opaque",
    };
    notice(format_args!("{} has transparency, and {choice}", path.display()));
}

/// A picture as the input `name` takes it. One that is data for the goal is made to match the model's pictures.
pub(super) fn fit(model: &Model, name: &str, picture: &Tensor, path: &Path) -> Result<Tensor> {
    let &[height, width, own] = picture.shape() else { return Ok(picture.clone()) };
    let resized = |size: [Option<usize>; 2], channels: usize| {
        let framed = model.frame_to(picture, size, channels)?;
        if channels % 2 == 1 && is_translucent(picture) {
            note_transparency(model, picture, path);
        }
        if let [h, w, _] = *framed.shape()
            && [h, w] != [height, width]
        {
            let how = if model.crops_pictures() { "cropped and resized" } else { "resized" };
            notice(format_args!("{} is {how} from {width}×{height} to {w}×{h} for `{name}`", path.display()));
        }
        Ok::<_, crate::Error>(framed)
    };
    let like = model.input(name).ok().or_else(|| model.inputs().iter().find(|input| model.picture(input).is_some()));
    let Some(input) = like.or(only_input(model)) else { return to_batch(picture, false) };
    if let Some(wanted) = model.picture(input) {
        let channels = wanted.channels.unwrap_or(if own < 3 { 1 } else { 3 });
        return to_batch(&resized(wanted.size, channels)?, wanted.layout == Layout::Nchw);
    }
    match *input.shape().unwrap_or_default() {
        [None | Some(1), Some(pixels)] if pixels == height * width => resized([None; 2], 1)?.reshape([1, pixels]),
        [Some(channels @ (3 | 4)), h, w] => {
            let batch = to_batch(&resized([h, w], channels)?, true)?;
            batch.reshape(&batch.shape()[1..])
        }
        [h, w, Some(channels @ (1 | 3 | 4))] => resized([h, w], channels),
        [None | Some(1), h, w] => resized([h, w], 1)?.reshape([1, h.unwrap_or(height), w.unwrap_or(width)]),
        _ => Err(error!(Shape, "a picture of {width}×{height} pixels does not fit the input {input}")),
    }
}
