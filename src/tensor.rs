//! Host arrays.

use std::sync::Arc;

use crate::error::{Result, ensure, error};
use crate::limits;

/// A row-major array of `f32` on the host. Clones share their data.
///
/// ```
/// let image = backdrive::Tensor::new([2, 2], vec![0.0, 0.5, 0.5, 1.0])?;
/// assert_eq!(image.shape(), [2, 2]);
/// # Ok::<(), backdrive::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    shape: Vec<usize>,
    data: Arc<Vec<f32>>,
}

impl Tensor {
    /// Wraps `data`, which must have one value for each element of `shape`.
    pub fn new(shape: impl Into<Vec<usize>>, data: impl Into<Vec<f32>>) -> Result<Self> {
        Self { shape: Vec::new(), data: Arc::new(data.into()) }.reshape(shape)
    }

    /// An array with the same value everywhere.
    pub fn full(shape: impl Into<Vec<usize>>, value: f32) -> Result<Self> {
        let shape = shape.into();
        let data = vec![value; checked_len(&shape)?];
        Self::new(shape, data)
    }

    /// The same values under another shape.
    pub fn reshape(&self, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let (shape, given) = (shape.into(), self.data.len());
        let len = checked_len(&shape)?;
        ensure!(len == given, Shape, "shape {shape:?} has {len} elements, but {given} values were given");
        Ok(Self { shape, data: self.data.clone() })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The values, last axis fastest.
    pub fn data(&self) -> &[f32] {
        &self.data
    }

    /// The values, without a copy unless a clone shares them.
    pub fn into_data(self) -> Vec<f32> {
        Arc::unwrap_or_clone(self.data)
    }

    pub(crate) fn shared_data(&self) -> Arc<Vec<f32>> {
        self.data.clone()
    }
}

impl From<f32> for Tensor {
    /// An array with no axes.
    fn from(value: f32) -> Self {
        Self { shape: Vec::new(), data: Arc::new(vec![value]) }
    }
}

/// The number of elements in `shape`, or an error if it is past a limit.
pub(crate) fn checked_len(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= limits::RANK, Limit, "{} axes are past the limit of {}", shape.len(), limits::RANK);
    // Empty axes count as 1, so that the product of any of the axes is in range as well.
    let bound = shape.iter().try_fold(1usize, |len, &n| len.checked_mul(n.max(1)));
    match bound {
        Some(bound) if bound <= limits::ELEMENTS => Ok(shape.iter().product()),
        _ => Err(error!(Limit, "shape {shape:?} is too large: the limit is {} elements", limits::ELEMENTS)),
    }
}

/// Row-major strides.
pub(crate) fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// The number of elements before, along and after `axes`.
pub(crate) fn around(shape: &[usize], axes: std::ops::Range<usize>) -> [usize; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(|part| part.iter().product())
}

/// The shape that numpy's broadcasting gives, if there is one.
pub(crate) fn broadcast(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let rank = a.len().max(b.len());
    let at = |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis]);
    (0..rank)
        .map(|axis| match (at(a, axis), at(b, axis)) {
            (1, n) | (n, 1) => Some(n),
            (m, n) => (m == n).then_some(n),
        })
        .collect()
}
