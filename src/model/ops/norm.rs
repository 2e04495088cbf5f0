//! Normalisations and softmax.

use super::Typed;
use super::call::{Call, along, resample};
use crate::error::{Error, Result, ensure, error};
use crate::graph::Value;
use crate::tensor::around;

pub(super) fn training() -> Error {
    error!(Unsupported, "it was exported in training mode").hint("call `model.eval()` and export the model again")
}

pub(super) fn batch<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    if c.flag("training_mode") || c.opset < 14 && c.wants(1) {
        return Err(training());
    }
    let x = c.operand(0)?;
    // With `spatial` off, the statistics have further axes after the channels.
    let aligned = |index| {
        let stat = c.operand(index)?;
        let fits = stat.rank() > 0 && stat.dim(0) == x.dim(1) && stat.rank() < x.rank().max(2);
        ensure!(fits, Shape, "`{}` has shape {:?}, but the input {:?}", c.node.inputs[index], stat.shape(), x.shape());
        Ok(stat.reshape(&[stat.shape(), vec![1; x.rank().saturating_sub(1 + stat.rank())]].concat()))
    };
    let scale = aligned(1)? / (aligned(4)? + c.float("epsilon", 1e-5)).sqrt();
    Ok(x * scale + (aligned(2)? - aligned(3)? * scale))
}

/// Normalises each sample's channels in `groups` groups.
pub(super) fn groups<'g>(c: &Call<'_, 'g>, groups: usize) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let (shape, channels) = (x.shape(), x.dim(1));
    ensure!(x.rank() >= 2 && groups > 0 && channels % groups == 0, Shape, "shape {shape:?} has no {groups} groups");
    let rows = x.reshape(&[shape[0], groups, shape[1..].iter().product::<usize>() / groups]);
    // Opset 18 has one scale and bias for each group, and later ones for each channel.
    let per_channel = |index| {
        let factors = c.operand(index)?;
        let spread = factors.len() == groups && c.opset < 21;
        let all = if spread { factors.reshape(&[groups, 1]).broadcast(&[groups, channels / groups]) } else { factors };
        Ok::<_, Error>(all.reshape(&along(channels, 1, x.rank())))
    };
    Ok(rows.normalize(c.float("epsilon", 1e-5)).reshape(&shape) * per_channel(1)? + per_channel(2)?)
}

pub(super) fn layer<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let (x, epsilon) = (c.operand(0)?, c.float("epsilon", 1e-5));
    let (first, shape) = (c.axis(x, -1)?, x.shape());
    let scaled = as_rows(x, first).normalize(epsilon).reshape(&shape) * c.operand(1)?.broadcast(&shape);
    let y = c.optional(2).map_or(scaled, |bias| scaled + bias.broadcast(&shape));
    if c.node.outputs.len() == 1 {
        return Ok(vec![c.like(0, y)]);
    }
    let mean = x.mean(&x.axes(first));
    let deviation = ((x - mean).square().mean(&x.axes(first)) + epsilon).sqrt();
    Ok([y, mean, 1.0 / deviation].map(|value| c.like(0, value)).to_vec())
}

pub(super) fn root_mean_square<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let mean_square = x.square().mean(&x.axes(c.axis(x, -1)?));
    Ok(x / (mean_square + c.float("epsilon", 1e-5)).sqrt() * c.operand(1)?.broadcast(&x.shape()))
}

pub(super) fn unit_length<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let length = match (c.int("p", 2), [c.axis(x, -1)?]) {
        (1, axis) => x.abs().sum(&axis),
        (2, axis) => x.square().sum(&axis).safe_sqrt(),
        (p, _) => return Err(error!(Unsupported, "`p` is {p}; it may be 1 or 2")),
    };
    let zero = length.equal(0.0);
    Ok(zero.select(0.0, x / zero.select(1.0, length)))
}

pub(super) fn local_response<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, size) = (c.operand(0)?, c.count("size")?);
    let channels = x.dim(1);
    let near = |i: usize| (i.saturating_sub((size - 1) / 2)..channels.min(i + size / 2 + 1)).map(|j| (j, 1.0));
    let energy = resample(x.square(), 1, [channels, size.min(channels)], near)?;
    Ok(x * (c.float("bias", 1.0) + c.float("alpha", 1e-4) / size as f64 * energy).pow(-c.float("beta", 0.75)))
}

/// Before opset 13, the function runs over all the axes from `axis` on at once.
pub(super) fn softmax<'g>(c: &Call<'_, 'g>, function: fn(Value<'g>, usize) -> Value<'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    if c.opset >= 13 {
        return Ok(function(x, c.axis(x, -1)?));
    }
    let first = c.axis(x, if x.rank() == 1 { 0 } else { 1 })?;
    Ok(function(as_rows(x, first), first).reshape(&x.shape()))
}

/// Merges the axes from `first` on.
fn as_rows(x: Value, first: usize) -> Value {
    let shape = x.shape();
    x.reshape(&[&shape[..first], &[around(&shape, first..shape.len())[1]]].concat())
}

pub(super) fn standardize<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let axes = super::call::axes(&c.ints("axes").unwrap_or(vec![0, 2, 3]), x.rank())?;
    let centred = x - x.mean(&axes);
    Ok(centred / (centred.square().mean(&axes).safe_sqrt() + 1e-9))
}

/// 1 at the first maximum along `axis`, and 0 elsewhere.
pub(super) fn hardmax(x: Value, axis: usize) -> Value {
    let places = x.graph.range(x.dim(axis)).reshape(&along(x.dim(axis), axis, x.rank()));
    places.equal(x.equal(x.maximum(&[axis])).select(places, x.dim(axis) as f64).minimum(&[axis]))
}
