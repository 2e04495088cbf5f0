//! Sound and picture files that stand for a model's input, and so must mean to the model what the array does.

use std::path::Path;

use super::picture_of;
use crate::data::io;
use crate::error::{Result, error};
use crate::model::Model;
use crate::search::Monitor;
use crate::tensor::{Tensor, checked_len};

/// What rounding to 8 bits may change a pixel by in any case.
const HALF_LEVEL: f32 = 0.5 / 255.0;

/// The WAV file at `path` as the input `name` takes it.
pub(super) fn read_sound(model: &Model, name: &str, path: &Path, monitor: &mut Monitor) -> Result<Tensor> {
    let (sound, rate) = io::read_sound(path)?;
    let heard = model.listen(&sound, rate).map_err(|error| error.at(path.display()))?;
    let channels = sound.shape()[0];
    let file = path.display();
    match model.sampling_rate() {
        Some(wanted) => {
            if channels > 1 {
                monitor.notice(format_args!("{file} is mixed down from {channels} channels to one"));
            }
            if wanted != rate {
                monitor.notice(format_args!("{file} is resampled from {rate} to {wanted} frames a second"));
            }
        }
        None => monitor.notice(format_args!(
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
pub(crate) fn check_sample(
    out: &Path,
    model: &Model,
    name: &str,
    shape: &[usize],
    origin: Option<&Path>,
) -> Result<()> {
    let checked = match io::is_sound(out) {
        true => as_sound(model, name, shape).and_then(|_| rate(model, origin)).map(drop),
        false => as_photo(model, name, &Tensor::full(shape, 0.0)?, origin).map(drop),
    };
    checked.map_err(|error| error.at(out.display()))
}

/// Writes one sample of the input `name` as a WAV file or a picture, which the model reads as that sample again.
///
/// `origin` is the file that the sample started from. It gives sound its rate, and a picture its margin.
pub(crate) fn write_sample(
    out: &Path,
    model: &Model,
    name: &str,
    sample: &Tensor,
    origin: Option<&Path>,
    monitor: &mut Monitor,
) -> Result<()> {
    let at_out = |error: crate::Error| error.at(out.display());
    if !io::is_sound(out) {
        note_clamping(out, sample, monitor);
        return io::write_picture(out, &as_photo(model, name, sample, origin).map_err(at_out)?);
    }
    if sample.data().iter().any(|value| value.abs() > 1.0) {
        monitor.notice(format_args!("{} holds values outside −1..1, which a player will clip", out.display()));
    }
    let sound = sample.reshape(as_sound(model, name, sample.shape()).map_err(at_out)?)?;
    io::write_sound(out, &sound, rate(model, origin).map_err(at_out)?)
}

/// Says so if the pictures that are written to `out` suit the user's crop rather than the model's own. Call it once.
pub(crate) fn note_crop(out: &Path, model: &Model, monitor: &mut Monitor) {
    if model.overrules_processor() && !io::is_sound(out) {
        monitor.notice(format_args!(
            "{} keeps its effect only under the crop that was given; for the model's own processor, give no crop",
            out.display()
        ));
    }
}

/// Says so if a picture file cannot hold these values.
pub(super) fn note_clamping(out: &Path, pictures: &Tensor, monitor: &mut Monitor) {
    if pictures.data().iter().any(|value| !(-HALF_LEVEL..=1.0 + HALF_LEVEL).contains(value)) {
        monitor.notice(format_args!("{}: values outside 0..1 are clamped; .npy keeps them", out.display()));
    }
}

fn as_photo(model: &Model, name: &str, sample: &Tensor, origin: Option<&Path>) -> Result<Tensor> {
    let picture = picture_of(model, name, sample)?;
    let original = origin.filter(|path| model.crops_pictures() && io::is_picture(path)).map(io::read_picture);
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

fn rate(model: &Model, origin: Option<&Path>) -> Result<u32> {
    match (model.sampling_rate(), origin.filter(|path| io::is_sound(path))) {
        (Some(rate), _) => Ok(rate),
        (None, Some(origin)) => Ok(io::read_sound(origin)?.1),
        (None, None) => Err(error!(Options, "neither the model's files nor a WAV file as the input give the rate")
            .hint("start from a WAV file, or write .npz or .npy")),
    }
}
