//! From a picture's pixels to the array that an input takes.

use std::fmt::Display;

use crate::error::{Result, error};
use crate::media::{background, check, is_translucent, to_batch};
use crate::model::{Layout, Model, TensorInfo};
use crate::search::Monitor;
use crate::tensor::Tensor;

impl Model {
    /// [`frame`](Self::frame) for the input `name`, which may also lack a batch axis, or take its pixels as a vector.
    /// A picture under another name is data for a goal, and is made to match the model's own pictures.
    ///
    /// `monitor` hears of a change of size, and of what becomes of transparency.
    pub fn frame_for(&self, name: &str, photo: &Tensor, monitor: &mut Monitor) -> Result<Tensor> {
        check(photo, "the photo")?;
        fit(self, name, photo, &"the photo", monitor)
    }

    /// The input to which an array without a name goes.
    pub(crate) fn only_input(&self) -> Option<&TensorInfo> {
        if let [only] = self.inputs() { Some(only) } else { None }
    }
}

/// [`Model::frame_for`], whose notices call the picture `called`.
pub(crate) fn fit(
    model: &Model,
    name: &str,
    picture: &Tensor,
    called: &dyn Display,
    monitor: &mut Monitor,
) -> Result<Tensor> {
    let &[height, width, own_channels] = picture.shape() else { return Ok(picture.clone()) };
    let mut framed = |size: [Option<usize>; 2], channels: usize| -> Result<Tensor> {
        let framed = model.frame_to(picture, size, channels)?;
        if let Some(fate) = fate_of_transparency(model, picture, channels) {
            monitor.notice(format_args!("{called} has transparency, and {fate}"));
        }
        if let [h, w, _] = *framed.shape()
            && [h, w] != [height, width]
        {
            let how = if model.crops_pictures() { "cropped and resized" } else { "resized" };
            monitor.notice(format_args!("{called} is {how} from {width}×{height} to {w}×{h} for `{name}`"));
        }
        Ok(framed)
    };
    let first_for_pictures = || model.inputs().iter().find(|input| model.picture(input).is_some());
    let Some(input) = model.input(name).ok().or_else(first_for_pictures).or(model.only_input()) else {
        return to_batch(picture, false);
    };
    if let Some(wanted) = model.picture(input) {
        let channels = wanted.channels.unwrap_or(if own_channels < 3 { 1 } else { 3 });
        return to_batch(&framed(wanted.size, channels)?, wanted.layout == Layout::Nchw);
    }
    match *input.shape().unwrap_or_default() {
        // A batch of vectors.
        [None | Some(1), Some(pixels)] if pixels == height * width => framed([None; 2], 1)?.reshape([1, pixels]),
        // One picture with no batch axis, with its channels first or last.
        [Some(channels @ (3 | 4)), h, w] => {
            let batch = to_batch(&framed([h, w], channels)?, true)?;
            batch.reshape(&batch.shape()[1..])
        }
        [h, w, Some(channels @ (1 | 3 | 4))] => framed([h, w], channels),
        // A batch of grey pictures with no axis of channels.
        [None | Some(1), h, w] => framed([h, w], 1)?.reshape([1, h.unwrap_or(height), w.unwrap_or(width)]),
        _ => Err(error!(Shape, "a picture of {width}×{height} pixels does not fit the input {input}")),
    }
}

/// What happens to a translucent picture where none of the `channels` is for that.
pub(crate) fn fate_of_transparency(model: &Model, picture: &Tensor, channels: usize) -> Option<&'static str> {
    if channels.is_multiple_of(2) || !is_translucent(picture) {
        return None;
    }
    Some(match if model.lays_pictures_on_white() { Some(1.0) } else { background(picture) } {
        Some(0.0) => "is laid on black",
        Some(_) => "is laid on white",
        None => "is made opaque",
    })
}
