//! Operators that pick elements by position.

use super::Typed;
use super::call::{self, Call, budget, missing, position, resample, size};
use crate::error::{Result, ensure, error};
use crate::graph::{Op, Value};
use crate::tensor::{around, checked_len, strides};

pub(super) fn slice<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (mut x, starts, ends) = (c.operand(0)?, c.required("starts", 1)?, c.required("ends", 2)?);
    let axes = c.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = c.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!([ends.len(), axes.len(), steps.len()] == [starts.len(); 3], Shape, "its lists differ in length");
    for (i, axis) in call::axes(&axes, x.rank())?.into_iter().enumerate() {
        let (len, step) = (x.dim(axis) as i64, steps[i]);
        ensure!(step != 0, Model, "the step of a slice cannot be 0");
        let bound = |index: i64, low: i64, high: i64| (if index < 0 { index + len } else { index }).max(low).min(high);
        let (start, end) = match step > 0 {
            true => (bound(starts[i], 0, len), bound(ends[i], 0, len)),
            false => (bound(starts[i], 0, len - 1), bound(ends[i], -1, len - 1)),
        };
        let count = (((end - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs());
        x = x.slice(axis, start.max(0) as usize, step as isize, count as usize);
    }
    Ok(x)
}

pub(super) fn split<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let (x, parts) = (c.operand(0)?, c.node.outputs.len().max(1));
    let axis = c.axis(x, 0)?;
    let (len, each) = (x.dim(axis), x.dim(axis).div_ceil(parts));
    let lens: Vec<_> = match c.list("split", 1)?.filter(|lens| !lens.is_empty()) {
        Some(lens) => lens.into_iter().map(size).collect::<Result<_>>()?,
        None => (0..parts).map(|part| each.min(len.saturating_sub(part * each))).collect(),
    };
    let fits = lens.len() == parts && lens.iter().sum::<usize>() == len;
    ensure!(fits, Shape, "axis {axis} of shape {:?} cannot be split into {parts} parts as asked", x.shape());
    let mut end = 0;
    let part = |len| {
        end += len;
        c.like(0, x.narrow(axis, end - len, len))
    };
    Ok(lens.into_iter().map(part).collect())
}

pub(super) fn pad<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (mut x, pads) = (c.operand(0)?, c.required("pads", 1)?);
    let axes = c.list("axes", 3)?.map_or(Ok(x.axes(0)), |axes| call::axes(&axes, x.rank()))?;
    ensure!(pads.len() == 2 * axes.len(), Shape, "{} pads do not fit {} axes", pads.len(), axes.len());
    let mode = c.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let given = c.optional(2).filter(|fill| fill.len() > 0);
    let fill = given.map_or(c.graph.scalar(c.float("value", 0.0)), |fill| fill.reshape(&[]));
    for (i, &axis) in axes.iter().enumerate() {
        let (first, last) = (pads[i], pads[axes.len() + i]);
        let (before, after) = (size(first.max(0))?, size(last.max(0))?);
        let (head, tail) = (size(first.saturating_neg().max(0))?, size(last.saturating_neg().max(0))?);
        if mode == "constant" || before + after == 0 {
            x = cropped(x.pad(axis, before, after, fill), axis, head, tail)?;
            continue;
        }
        // What is cropped is not mirrored or repeated either.
        x = cropped(x, axis, head, tail)?;
        let (len, n) = (x.dim(axis), x.dim(axis) as i64);
        ensure!(len > 0, Shape, "an empty axis cannot be padded with its own values");
        let source = |at: i64| match mode {
            "wrap" => at.rem_euclid(n),
            "reflect" if n > 1 => n - 1 - (at.rem_euclid(2 * n - 2) - (n - 1)).abs(),
            _ => at.clamp(0, n - 1),
        };
        x = resample(x, axis, [before + len + after, 1], |i| [(source(i as i64 - before as i64) as usize, 1.0)])?;
    }
    Ok(x)
}

fn cropped(x: Value, axis: usize, head: usize, tail: usize) -> Result<Value> {
    let len = x.dim(axis).checked_sub(head + tail).ok_or_else(|| error!(Shape, "it crops more than there is"))?;
    Ok(x.narrow(axis, head, len))
}

pub(super) fn triangle<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, diagonal) = (c.operand(0)?, c.single(1)?.unwrap_or(0.0));
    let [.., rows, columns] = x.shape()[..] else { return Err(error!(Shape, "{:?} is no matrix", x.shape())) };
    budget(rows + columns, 1)?;
    let offset = c.graph.range(columns) - c.graph.range(rows).reshape(&[rows, 1]);
    Ok(if c.int("upper", 1) != 0 { offset.greater_or_equal(diagonal) } else { offset.less_or_equal(diagonal) }.gate(x))
}

pub(super) fn gather<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, indices) = (c.operand(0)?, c.operand(1)?);
    let (axis, shape) = (c.axis(x, 0)?, x.shape());
    let [outer, len, inner] = around(&shape, axis..axis + 1);
    let picked = if indices.is_constant() {
        let places = c.required("indices", 1)?.into_iter().map(|index| place(index, len));
        pick(x, axis, &places.collect::<Result<Vec<_>>>()?)?
    } else {
        budget(len, 1)?;
        let column = indices.less(0.0).select(indices + len as f64, indices).reshape(&[indices.len(), 1]);
        take_rows(column.equal(c.graph.range(len)), x.reshape(&[outer, len, inner]))
    };
    Ok(picked.reshape(&[&shape[..axis], &indices.shape(), &shape[axis + 1..]].concat()))
}

/// Takes rows of `x` at indices that are computed from an input, through a product with `one_hot` rows.
/// 0 × ∞ is NaN, so what is not finite goes through a second product, as a code.
fn take_rows<'g>(one_hot: Value<'g>, x: Value<'g>) -> Value<'g> {
    if let Op::Constant(data) = x.source().op()
        && data.to_f32().iter().all(|value| value.is_finite())
    {
        return one_hot.matmul(x);
    }
    const NOT_A_NUMBER: f64 = 2.0;
    let special = x.non_finite();
    let is_infinite = x.abs().greater(f64::from(f32::MAX));
    let code = one_hot.matmul(special.gate(is_infinite.select(x.sign(), NOT_A_NUMBER)));
    let infinite = code.less(0.0).select(f64::NEG_INFINITY, f64::INFINITY);
    code.select(code.equal(NOT_A_NUMBER).select(f64::NAN, infinite), one_hot.matmul(special.select(0.0, x)))
}

pub(super) fn gather_elements<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, shape) = (c.operand(0)?, c.operand(1)?.shape());
    let axis = c.axis(x, 0)?;
    let fits = shape.len() == x.rank() && (0..x.rank()).all(|i| i == axis || shape[i] <= x.dim(i));
    ensure!(fits, Shape, "indices of shape {shape:?} do not fit shape {:?}", x.shape());
    let (from, to) = (strides(&x.shape()), strides(&shape));
    let flat = |(at, index): (usize, i64)| {
        let along = place(index, x.dim(axis))?;
        Ok((0..shape.len()).map(|i| from[i] * if i == axis { along } else { at / to[i] % shape[i] }).sum())
    };
    let places = c.required("indices", 1)?.into_iter().enumerate().map(flat).collect::<Result<Vec<_>>>()?;
    Ok(pick(x.reshape(&[x.len()]), 0, &places)?.reshape(&shape))
}

pub(super) fn gather_nd<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (rows, places, shape) = addressed(c, size(c.int("batch_dims", 0))?)?;
    Ok(pick(rows, 0, &places)?.reshape(&shape))
}

/// Each row of the result is a row of the data, a row of the updates, or a sum of such rows.
pub(super) fn scatter_nd<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let ((rows, places, shape), updates) = (addressed(c, 0)?, c.operand(2)?);
    ensure!(updates.shape() == shape, Shape, "the updates have shape {:?}, not {shape:?}", updates.shape());
    let (adds, len) = (c.choice("reduction", &["none", "add"])? == "add", rows.dim(0));
    // A row of `terms` takes the memory of several numbers.
    budget(len + places.len(), 8)?;
    let mut terms: Vec<_> = (0..len).map(|row| vec![(row, 1.0)]).collect();
    for (update, &row) in places.iter().enumerate() {
        terms[row].retain(|_| adds);
        terms[row].push((len + update, 1.0));
    }
    let both = c.graph.concat(&[rows, updates.reshape(&[places.len(), rows.dim(1)])], 0);
    Ok(resample(both, 0, [len, 1], |row| std::mem::take(&mut terms[row]))?.reshape(&c.operand(0)?.shape()))
}

/// The data as rows, the row that each tuple of indices names, and the shape of those rows together.
fn addressed<'g>(c: &Call<'_, 'g>, batch_axes: usize) -> Result<(Value<'g>, Vec<usize>, Vec<usize>)> {
    let (x, tuples) = (c.operand(0)?, c.operand(1)?.shape());
    let (shape, (&depth, leading)) = (x.shape(), tuples.split_last().ok_or_else(|| missing("an axis of indices"))?);
    let end = batch_axes + depth;
    let fits = depth > 0 && end <= shape.len() && leading.starts_with(&shape[..batch_axes]);
    ensure!(fits, Shape, "indices of shape {tuples:?} do not fit shape {shape:?}");
    let per_batch = checked_len(&leading[batch_axes..])?;
    let row = |(at, tuple): (usize, &[i64])| {
        let mut steps = tuple.iter().zip(&shape[batch_axes..]);
        steps.try_fold(at / per_batch, |row, (&index, &len)| Ok(row * len + place(index, len)?))
    };
    let places = c.required("indices", 1)?.chunks(depth).enumerate().map(row).collect::<Result<_>>()?;
    Ok((x.reshape(&around(&shape, end..shape.len())[..2]), places, [leading, &shape[end..]].concat()))
}

fn place(index: i64, len: usize) -> Result<usize> {
    position(index, len).ok_or_else(|| error!(Shape, "index {index} lies outside an axis of length {len}"))
}

/// Evenly spaced places are a view, which costs nothing.
fn pick<'g>(x: Value<'g>, axis: usize, places: &[usize]) -> Result<Value<'g>> {
    let step = |pair: &[usize]| pair[1] as isize - pair[0] as isize;
    match (places.first(), places.get(..2).map_or(1, step)) {
        (Some(&first), even) if even != 0 && places.windows(2).all(|pair| step(pair) == even) => {
            Ok(x.slice(axis, first, even, places.len()))
        }
        _ => resample(x, axis, [places.len(), 1], |i| [(places[i], 1.0)]),
    }
}
