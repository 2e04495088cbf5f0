//! What the tasks do with pictures on the host: scale them, combine them, and draw noise for them.

use crate::error::Result;
pub(crate) use crate::media::{LUMA, check, from_batch, resampled, resized, stretched, with_channels};
use crate::search::draws::seed_key;
use crate::tensor::{Tensor, checked_len};

/// The height and width of `size` once its longer side is `longer`.
pub(crate) fn scaled(size: [usize; 2], longer: usize) -> [usize; 2] {
    let factor = longer as f64 / size[0].max(size[1]) as f64;
    size.map(|side| ((side as f64 * factor).round() as usize).max(1))
}

/// Uniform noise in `range`.
pub(super) fn noise(shape: &[usize], range: std::ops::Range<f32>, seed: u64) -> Result<Tensor> {
    let key = -seed_key(seed);
    let value = |index| range.start + (range.end - range.start) * crate::reference::random(key, f32::from_bits(index));
    Tensor::new(shape, (0..checked_len(shape)? as u32).map(value).collect::<Vec<_>>())
}

/// `each` of the corresponding values of two arrays of one shape.
pub(super) fn zip(a: &Tensor, b: &Tensor, each: impl Fn(f32, f32) -> f32) -> Result<Tensor> {
    Tensor::new(a.shape(), a.data().iter().zip(b.data()).map(|(&a, &b)| each(a, b)).collect::<Vec<_>>())
}
