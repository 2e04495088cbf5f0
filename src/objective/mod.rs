//! Goals: the measures that tasks share, and the language that users write them in.

mod classes;
mod goal;
mod index;
mod labels;
mod pictures;
mod syntax;

pub(crate) use classes::{class_axis, class_scores, cross_entropy, logits, margin, one_hot};
pub(crate) use goal::{Goal, Scope};
pub(crate) use pictures::{channel_axis, channels_last, gram, tv};

use crate::graph::Value;

/// The mean of each sample: `[n, …]` becomes `[n]`.
pub(crate) fn sample_means(x: Value) -> Value {
    x.mean(&x.axes(1)).reshape(&[x.dim(0)])
}

/// The axis of shape `to` that holds what `axis` of `from` holds, if a reshape leaves that axis whole.
fn same_axis(from: &[usize], axis: usize, to: &[usize]) -> Option<usize> {
    let before = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
    (0..to.len()).rfind(|&other| to[other] == from[axis] && before(to, other) == before(from, axis))
}
