//! Pictures on the host: `[height, width, channels]` in 0..1, as grey, grey and alpha, RGB or RGBA.

use crate::error::{Result, ensure, error};
use crate::graph::Table;
use crate::tensor::{Tensor, checked_len};

/// The share of red, green and blue in brightness (ITU-R BT.601, as Pillow and torchvision use).
pub(crate) const LUMA: [f64; 3] = [0.299, 0.587, 0.114];

/// Height, width and channels, or an error if `picture` is no picture.
pub(crate) fn dimensions(picture: &Tensor) -> Result<[usize; 3]> {
    match *picture.shape() {
        [height @ (1..), width @ (1..), channels @ 1..=4] => Ok([height, width, channels]),
        ref shape => Err(error!(Shape, "an array of shape {shape:?} is no picture")
            .hint("a picture is [height, width, channels], with 1 to 4 channels")),
    }
}

/// The same picture with another number of channels. Alpha is dropped, or added as opaque.
pub(crate) fn with_channels(picture: &Tensor, channels: usize) -> Result<Tensor> {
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

/// The height and width of `size` once its longer side is `longer`.
pub(crate) fn scaled(size: [usize; 2], longer: usize) -> [usize; 2] {
    let factor = longer as f64 / size[0].max(size[1]) as f64;
    size.map(|side| ((side as f64 * factor).round() as usize).max(1))
}

/// The picture at another height and width. The filter overshoots at edges, so the result is clamped.
pub(crate) fn resized(picture: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    let result = resampled(picture, size)?;
    let shape = result.shape().to_vec();
    let mut data = result.into_data();
    data.iter_mut().for_each(|value| *value = value.clamp(0.0, 1.0));
    Tensor::new(shape, data)
}

/// Like [`resized`], for values of any range.
pub(crate) fn resampled(picture: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    let [height, width, channels] = dimensions(picture)?;
    ensure!(!size.contains(&0), Shape, "a picture cannot be resized to {}×{}", size[1], size[0]);
    checked_len(&[size[0], size[1], channels])?;
    // The axis that shrinks more goes first, which keeps the picture between the passes small.
    let first = usize::from(size[0] * width > size[1] * height);
    along(&along(picture, first, size[first])?, 1 - first, size[1 - first])
}

fn along(picture: &Tensor, axis: usize, len: usize) -> Result<Tensor> {
    let mut shape = picture.shape().to_vec();
    if shape[axis] == len {
        return Ok(picture.clone());
    }
    let (table, inner) = (bicubic(shape[axis], len), shape[axis + 1..].iter().product::<usize>());
    shape[axis] = len;
    let mut data = vec![0.0; checked_len(&shape)?];
    for (from, to) in picture.data().chunks(table.sources * inner).zip(data.chunks_mut(len * inner)) {
        for (row, to) in to.chunks_mut(inner).enumerate() {
            for &(source, weight) in table.row(row) {
                to.iter_mut().zip(&from[source as usize * inner..]).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }
    Tensor::new(shape, data)
}

/// The Catmull-Rom filter, widened when it shrinks so that fine patterns do not alias.
pub(super) fn bicubic(from: usize, to: usize) -> Table {
    let step = from as f64 / to as f64;
    let spread = step.max(1.0);
    let weight = |distance: f64| match distance.abs() / spread {
        x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x @ ..2.0 => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
        _ => 0.0,
    };
    let row = |index: usize| {
        let centre = (index as f64 + 0.5) * step;
        let near = (centre - 2.0 * spread) as usize..from.min((centre + 2.0 * spread) as usize + 1);
        let terms = near.map(move |source| (source, weight(source as f64 + 0.5 - centre)));
        let total: f64 = terms.clone().map(|term| term.1).sum();
        terms.map(move |(source, weight)| (source, weight / total))
    };
    Table::new(from, (0..to).map(row))
}

/// The picture as a batch of one: `[1, c, h, w]` or `[1, h, w, c]`.
#[cfg(feature = "cli")]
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

/// The key of a seed's random numbers.
pub(super) fn key(seed: u64) -> f32 {
    f32::from_bits(xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()) as u32 >> 9 | 1f32.to_bits())
}

/// Uniform noise in `range`.
pub(super) fn noise(shape: &[usize], range: std::ops::Range<f32>, seed: u64) -> Result<Tensor> {
    let key = -key(seed);
    let value = |index| range.start + (range.end - range.start) * crate::reference::random(key, f32::from_bits(index));
    Tensor::new(shape, (0..checked_len(shape)? as u32).map(value).collect::<Vec<_>>())
}

/// Fails unless `picture` is a picture with values in 0..1. `what` names it.
pub(super) fn check(picture: &Tensor, what: &str) -> Result<[usize; 2]> {
    let [height, width, _] = dimensions(picture).map_err(|error| error.at(what))?;
    match picture.data().iter().find(|value| !(-1e-3..=1.001).contains(*value)) {
        Some(value) => Err(error!(Input, "{what} holds {value}, but a picture's values lie in 0..1")),
        None => Ok([height, width]),
    }
}

/// `each` of the corresponding values of two arrays of one shape.
pub(super) fn zip(a: &Tensor, b: &Tensor, each: impl Fn(f32, f32) -> f32) -> Result<Tensor> {
    Tensor::new(a.shape(), a.data().iter().zip(b.data()).map(|(&a, &b)| each(a, b)).collect::<Vec<_>>())
}
