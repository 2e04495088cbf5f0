//! Pictures on the host: `[height, width, channels]` in 0..1, as grey, grey and alpha, RGB or RGBA.

use super::Filter;
use super::dimensions;
use super::transparency::{background, laid_on};
use crate::error::{Result, ensure, error};
use crate::graph::Table;
use crate::tensor::{Tensor, checked_len};

/// The share of red, green and blue in brightness (ITU-R BT.601, as Pillow and torchvision use).
pub(crate) const LUMA: [f64; 3] = [0.299, 0.587, 0.114];

/// The same picture with another number of channels. Alpha is added as opaque. It is dropped, unless that would
/// erase the picture: see [`background`].
pub(crate) fn with_channels(picture: &Tensor, channels: usize) -> Result<Tensor> {
    match background(picture).filter(|_| channels % 2 == 1) {
        Some(level) => converted(&laid_on(picture, level)?, channels),
        None => converted(picture, channels),
    }
}

/// [`with_channels`], for a picture that needs no background.
fn converted(picture: &Tensor, channels: usize) -> Result<Tensor> {
    let [height, width, given] = dimensions(picture)?;
    ensure!((1..=4).contains(&channels), Shape, "a picture has 1 to 4 channels, and cannot fill {channels}");
    if given == channels {
        return Ok(picture.clone());
    }
    let mut data = Vec::with_capacity(checked_len(&[height, width, channels])?);
    for pixel in picture.data().chunks(given) {
        let rgb = if given < 3 { [pixel[0]; 3] } else { [pixel[0], pixel[1], pixel[2]] };
        if channels < 3 {
            data.push(rgb.iter().zip(LUMA).map(|(&value, share)| f64::from(value) * share).sum::<f64>() as f32);
        } else {
            data.extend(rgb);
        }
        if channels.is_multiple_of(2) {
            data.push(if given.is_multiple_of(2) { pixel[given - 1] } else { 1.0 });
        }
    }
    Tensor::new([height, width, channels], data)
}

/// The picture at another height and width. The filter overshoots at edges, so the result is clamped.
pub(crate) fn resized(picture: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    let result = resampled(picture, size)?;
    let shape = result.shape().to_vec();
    let mut data = result.into_data();
    data.iter_mut().for_each(|value| *value = value.clamp(0.0, 1.0));
    Tensor::new(shape, data)
}

/// The picture stretched to `size`, with this many channels.
pub(crate) fn stretched(picture: &Tensor, size: [usize; 2], channels: usize) -> Result<Tensor> {
    // Ink that only alpha shows needs its background before it is blurred. Any other picture is resized first: the
    // order changes the last bits, by which a stored checkpoint knows its input.
    match background(picture) {
        Some(_) => resized(&with_channels(picture, channels)?, size),
        None => converted(&resized(picture, size)?, channels),
    }
}

/// Like [`resized`], for values of any range.
pub(crate) fn resampled(picture: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    let [height, width, channels] = dimensions(picture)?;
    ensure!(!size.contains(&0), Shape, "a picture cannot be resized to {}×{}", size[1], size[0]);
    checked_len(&[size[0], size[1], channels])?;
    let pass = |picture: &Tensor, axis: usize| match picture.shape()[axis] {
        len if len == size[axis] => Ok(picture.clone()),
        len => along(picture, axis, &Filter::Bicubic.table(len, size[axis])),
    };
    // The axis that shrinks more goes first, which keeps the picture between the passes small.
    let first = usize::from(size[0] * width > size[1] * height);
    pass(&pass(picture, first)?, 1 - first)
}

/// The picture with one axis resampled by `table`.
pub(super) fn along(picture: &Tensor, axis: usize, table: &Table) -> Result<Tensor> {
    let mut shape = picture.shape().to_vec();
    let inner: usize = shape[axis + 1..].iter().product();
    shape[axis] = table.rows();
    let mut data = vec![0.0; checked_len(&shape)?];
    for (from, to) in picture.data().chunks(table.sources * inner).zip(data.chunks_mut(table.rows() * inner)) {
        for (row, to) in to.chunks_mut(inner).enumerate() {
            for &(source, weight) in table.row(row) {
                to.iter_mut().zip(&from[source as usize * inner..]).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }
    Tensor::new(shape, data)
}

/// The picture as a batch of one: `[1, c, h, w]` or `[1, h, w, c]`.
pub(crate) fn to_batch(picture: &Tensor, channels_first: bool) -> Result<Tensor> {
    let [height, width, channels] = dimensions(picture)?;
    if channels_first {
        Tensor::new([1, channels, height, width], transposed(picture.data(), channels))
    } else {
        picture.reshape([1, height, width, channels])
    }
}

/// Each sample of a batch with four axes, as `[h, w, c]`.
pub(crate) fn from_batch(batch: &Tensor, channels_first: bool) -> Result<Vec<Tensor>> {
    let &[_, a @ (1..), b @ (1..), c @ (1..)] = batch.shape() else {
        return Err(error!(Shape, "an array of shape {:?} is no batch of pictures", batch.shape()));
    };
    let picture = |sample: &[f32]| {
        if channels_first { Tensor::new([b, c, a], transposed(sample, b * c)) } else { Tensor::new([a, b, c], sample) }
    };
    batch.data().chunks(a * b * c).map(picture).collect()
}

/// The transpose of a matrix with this many columns.
fn transposed(matrix: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| matrix[column..].iter().step_by(columns).copied()).collect()
}

/// Fails unless `picture` is a picture with values in 0..1. `what` names it.
pub(crate) fn check(picture: &Tensor, what: &str) -> Result<[usize; 2]> {
    let [height, width, _] = dimensions(picture).map_err(|error| error.at(what))?;
    match picture.data().iter().find(|value| !(-1e-3..=1.001).contains(*value)) {
        Some(value) => Err(error!(Input, "{what} holds {value}, but a picture's values lie in 0..1")),
        None => Ok([height, width]),
    }
}
