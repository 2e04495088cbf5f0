//! Sound and picture files that stand for a model's input, and so must mean to the model what the array does.

use std::path::Path;

use super::output::as_pictures;
use super::terminal::notice;
use crate::error::{Result, error};
use crate::media::from_batch;
use crate::tensor::checked_len;
use crate::{Layout, Model, Tensor, io};

/// What rounding to 8 bits may change a pixel by in any case.
const HALF_LEVEL: f32 = 0.5 / 255.0;

/// The WAV file at `path` as the input `name` takes it.
pub(super) fn read_sound(model: &Model, name: &str, path: &Path) -> Result<Tensor> {
    let (sound, rate) = io::read_sound(path)?;
    let heard = model.listen(&sound, rate).map_err(|error| error.at(path.display()))?;
    let channels = sound.shape()[0];
    let file = path.display();
    match model.sampling_rate() {
        Some(wanted) => {
            if channels > 1 {
                notice(format_args!("{file} is mixed down from {channels} channels to one"));
            }
            if wanted != rate {
                notice(format_args!("{file} is resampled from {rate} to {wanted} frames a second"));
            }
        }
        None => notice(format_args!(
            "{file} goes in as it is, as {:?} at {rate} frames a second, since the model's files name no rate",
            sound.shape()
        )),
    }
    let is_flat = model.input(name).is_ok_and(|input| input.shape().is_some_and(|shape| shape.len() == 1));
    match *heard.shape() {
        [1, frames] if is_flat => heard.reshape([frames]),
        _ => Ok(heard),
    }
}

/// Fails unless [`write_sample`] can write a sample of this shape. Call it before the work.
pub(super) fn check_sample(
    out: &Path,
    model: &Model,
    name: &str,
    shape: &[usize],
    source: Option<&Path>,
) -> Result<()> {
    let checked = match io::is_sound(out) {
        true => as_sound(model, name, shape).and_then(|_| rate(model, source)).map(drop),
        false => as_photo(model, name, &Tensor::full(shape, 0.0)?, source).map(drop),
    };
    checked.map_err(|error| error.at(out.display()))
}

/// Writes one sample of the input `name` as a WAV file or a picture, which the model reads as that sample again.
///
/// `source` is the file that the sample started from. It gives sound its rate, and a picture its margin.
pub(super) fn write_sample(
    out: &Path,
    model: &Model,
    name: &str,
    sample: &Tensor,
    source: Option<&Path>,
) -> Result<()> {
    let at_out = |error: crate::Error| error.at(out.display());
    if !io::is_sound(out) {
        note_clamping(out, sample);
        return io::write_picture(out, &as_photo(model, name, sample, source).map_err(at_out)?);
    }
    if sample.data().iter().any(|value| value.abs() > 1.0) {
        notice(format_args!("{} holds values outside −1..1, which a player will clip", out.display()));
    }
    let sound = sample.reshape(as_sound(model, name, sample.shape()).map_err(at_out)?)?;
    io::write_sound(out, &sound, rate(model, source).map_err(at_out)?)
}

/// Says so if a picture file cannot hold these values.
pub(super) fn note_clamping(out: &Path, pictures: &Tensor) {
    if pictures.data().iter().any(|value| !(-HALF_LEVEL..=1.0 + HALF_LEVEL).contains(value)) {
        notice(format_args!("{}: values outside 0..1 are clamped; .npy keeps them", out.display()));
    }
}

fn as_photo(model: &Model, name: &str, sample: &Tensor, source: Option<&Path>) -> Result<Tensor> {
    let Some((shape @ [1, ..], layout)) = as_pictures(model, name, sample.shape()) else {
        let error = error!(Options, "a sample of `{name}` has shape {:?}, which is no picture", sample.shape());
        return Err(error.hint("write .npz or .npy"));
    };
    let picture = from_batch(&sample.reshape(shape)?, layout == Layout::Nchw)?.remove(0);
    let original = source.filter(|path| model.crops_pictures() && io::is_picture(path)).map(io::read_picture);
    model.with_margin(&picture, original.transpose()?.as_ref())
}

/// The shape of a sample as channels and frames.
fn as_sound(model: &Model, name: &str, shape: &[usize]) -> Result<[usize; 2]> {
    let frames = checked_len(shape)?;
    match *shape {
        _ if shape.contains(&frames) => Ok([1, frames]),
        // Several channels would be mixed down when they are read again.
        [channels @ ..=8, frames] | [1, channels @ ..=8, frames] if model.sampling_rate().is_none() => {
            Ok([channels, frames])
        }
        _ => {
            Err(error!(Options, "`{name}` has shape {shape:?}, which is not one recording").hint("write .npz or .npy"))
        }
    }
}

fn rate(model: &Model, source: Option<&Path>) -> Result<u32> {
    match (model.sampling_rate(), source.filter(|path| io::is_sound(path))) {
        (Some(rate), _) => Ok(rate),
        (None, Some(source)) => Ok(io::read_sound(source)?.1),
        (None, None) => Err(error!(Options, "neither the model's files nor a WAV file as the input give the rate")
            .hint("start from a WAV file, or write .npz or .npy")),
    }
}
