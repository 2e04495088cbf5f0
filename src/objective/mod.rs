//! Goals: the measures that tasks share, and the language that users write them in.

mod classes;
mod coverage;
mod expression;
mod functions;
mod goal;
mod index;
mod labels;
mod logs;
mod padding;
mod pick;
mod pictures;
mod scope;
mod scores;
mod shapes;
mod signatures;
mod syntax;
mod tokens;

pub(crate) use classes::one_hot;
pub(crate) use goal::{Goal, Relation};
pub(crate) use pick::Pick;
pub(crate) use pictures::{channel_axis, channels_by_convolution, channels_last, gram, tv};
pub(crate) use scope::Scope;
pub(crate) use scores::{Clues, Scores};
pub(crate) use tokens::{MASK, TextArrays, check_last_is_clear};

use crate::graph::Value;

/// How something that the user gave was read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Remark {
    pub text: String,
    /// Whether another reading is likely enough to warn of.
    pub doubtful: bool,
}

/// The mean of each sample: `[n, …]` becomes `[n]`.
pub(crate) fn sample_means(x: Value) -> Value {
    x.mean(&x.axes(1)).reshape(&[x.dim(0)])
}

/// `shape` without its axes of length 1.
fn long_axes(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&len| len != 1).collect()
}
