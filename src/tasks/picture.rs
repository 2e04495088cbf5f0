//! What the tasks do with pictures on the host: scale them, batch them, and draw noise for them.

use crate::error::{Result, error};
pub(crate) use crate::media::{LUMA, dimensions, resampled, resized, with_channels};
use crate::tensor::{Tensor, checked_len};

/// The height and width of `size` once its longer side is `longer`.
pub(crate) fn scaled(size: [usize; 2], longer: usize) -> [usize; 2] {
    let factor = longer as f64 / size[0].max(size[1]) as f64;
    size.map(|side| ((side as f64 * factor).round() as usize).max(1))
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
