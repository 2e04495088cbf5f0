//! Operators whose result's shape follows from which elements are not 0. Those must be known in advance.

use super::call::{self, Call};
use super::gather::take;
use crate::error::{Error, Result, ensure, error};
use crate::graph::Value;
use crate::model::network::Node;
use crate::tensor::strides;

/// The refusal of a node whose result has a shape that only a step could tell.
pub(super) fn refusal(node: &Node) -> Error {
    let before = node.inputs.first().map_or("", String::as_str);
    error!(Unsupported, "the shape of its result depends on values, and shapes are fixed when a step is compiled")
        .hint(format_args!("`{before}` is the last tensor before it that a goal can read"))
}

/// The places, in row-major order, at which operand `index` is not 0.
fn places(c: &Call, index: usize) -> Result<Vec<usize>> {
    let flags = c.operand(index)?;
    if !flags.is_constant() {
        return Err(refusal(c.node));
    }
    let flags = call::known(flags)?;
    Ok((0..flags.len()).filter(|&place| flags[place] != 0.0).collect())
}

pub(super) fn non_zero<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let found = places(c, 0)?;
    let mut shape = c.operand(0)?.shape();
    // ONNX Runtime takes a number for a vector of one.
    shape.resize(shape.len().max(1), 1);
    call::budget(shape.len(), found.len())?;
    let along = |(stride, &len): (usize, &usize)| found.iter().map(move |place| (place / stride % len) as f64);
    Ok(c.graph.exact(&[shape.len(), found.len()], strides(&shape).into_iter().zip(&shape).flat_map(along).collect()))
}

pub(super) fn compress<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let given = c.operand(0)?;
    let x = if c.number("axis").is_some() { given } else { given.reshape(&[given.len()]) };
    let axis = c.axis(x, 0)?;
    let kept = places(c, 1)?;
    let mut shape = x.shape();
    ensure!(
        kept.iter().all(|&place| place < shape[axis]),
        Shape,
        "its condition is longer than axis {axis} of {shape:?}"
    );
    shape[axis] = kept.len();
    let kept = c.graph.exact(&[kept.len()], kept.into_iter().map(|place| place as f64).collect());
    Ok(take(x, axis, kept)?.reshape(&shape))
}
