//! Operators that read at indices, which may differ from one step to the next.

use super::Typed;
use super::call::{self, Call, along, budget, missing, resample, size};
use crate::error::{Result, ensure};
use crate::graph::{Bound, Promise, Value};
use crate::model::network::Kind;
use crate::tensor::{around, checked_len};

pub(super) fn gather<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, indices) = (c.operand(0)?, c.operand(1)?);
    let (axis, shape) = (c.axis(x, 0)?, x.shape());
    let picked = take(x, axis, places(c, indices, shape[axis])?)?;
    Ok(picked.reshape(&[&shape[..axis], &indices.shape(), &shape[axis + 1..]].concat()))
}

pub(super) fn gather_elements<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, indices) = (c.operand(0)?, c.operand(1)?);
    let axis = c.axis(x, 0)?;
    let x = addressed_part(x, indices, axis)?;
    let picked = columns(x, axis).gather(lines(places(c, indices, x.dim(axis))?, axis));
    Ok(from_lines(picked, &indices.shape(), axis))
}

pub(super) fn gather_nd<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let Tuples { table, rows, shape } = tuples(c, size(c.int("batch_dims", 0))?)?;
    Ok(if table.dim(0) == 1 { take(table, 1, rows)? } else { table.gather(rows) }.reshape(&shape))
}

/// The result is always sorted, and of equal elements the first comes first.
pub(super) fn top_k<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let x = c.operand(0)?;
    let axis = c.axis(x, -1)?;
    let k = size(c.single(1)?.or(c.number("k")).ok_or_else(|| missing("k"))? as i64)?;
    let mut shape = x.shape();
    ensure!(k <= shape[axis], Shape, "axis {axis} of shape {shape:?} has fewer than {k} elements");
    shape[axis] = k;
    let winners = lines(x, axis).argsort(c.int("largest", 1) != 0).narrow(1, 0, k);
    let values = from_lines(columns(x, axis).gather(winners), &shape, axis);
    Ok(vec![c.like(0, values), Typed { value: from_lines(winners, &shape, axis), kind: Kind::Integer }])
}

/// `indices` into an axis of length `len`, counted from its start. One that lies outside is an error: at once if it
/// is constant, and else from the step that meets it.
pub(super) fn places<'g>(c: &Call<'_, 'g>, indices: Value<'g>, len: usize) -> Result<Value<'g>> {
    places_from(c, 1, indices, len)
}

/// The rows of the matrix `table` that operand `index` names.
pub(super) fn rows_at<'g>(c: &Call<'_, 'g>, table: Value<'g>, index: usize) -> Result<Value<'g>> {
    let indices = c.operand(index)?;
    ensure!(table.rank() == 2, Shape, "shape {:?} is no table of rows", table.shape());
    let rows = take(table, 0, places_from(c, index, indices, table.dim(0))?)?;
    Ok(rows.reshape(&[indices.shape(), vec![table.dim(1)]].concat()))
}

/// [`places`], for indices that come from this operand.
fn places_from<'g>(c: &Call<'_, 'g>, operand: usize, indices: Value<'g>, len: usize) -> Result<Value<'g>> {
    if !indices.is_constant() {
        ensure!(len > 0 || indices.len() == 0, Shape, "no index lies within an empty axis");
        let indices = c.promised(indices, operand, Bound::Index(len));
        return Ok(indices.less(0.0).select(indices + len as f64, indices));
    }
    let mut numbers = call::known(indices)?;
    let promise = Promise { place: format!("`{}`", c.node.inputs[operand]), bound: Bound::Index(len) };
    for number in &mut numbers {
        promise.check(*number)?;
        *number = number.trunc().rem_euclid(len as f64);
    }
    Ok(c.graph.exact(&indices.shape(), numbers))
}

/// The positions `places` of `axis`, in a shape that is to be replaced. Evenly spaced ones are a view, which is free.
pub(super) fn take<'g>(x: Value<'g>, axis: usize, places: Value<'g>) -> Result<Value<'g>> {
    if !places.is_constant() {
        return Ok(x.reshape(&around(&x.shape(), axis..axis + 1)).gather(places.reshape(&[1, places.len()])));
    }
    let places: Vec<usize> = call::known(places)?.into_iter().map(|place| place as usize).collect();
    let step = |pair: &[usize]| pair[1] as isize - pair[0] as isize;
    match (places.first(), places.get(..2).map_or(1, step)) {
        (Some(&first), even) if even != 0 && places.windows(2).all(|pair| step(pair) == even) => {
            Ok(x.slice(axis, first, even, places.len()))
        }
        _ => resample(x, axis, [places.len(), 1], |i| [(places[i], 1.0)]),
    }
}

/// The part of `x` that `indices` along `axis` can reach, since they may be shorter than it in the other axes.
pub(super) fn addressed_part<'g>(x: Value<'g>, indices: Value<'g>, axis: usize) -> Result<Value<'g>> {
    let others = || (0..x.rank()).filter(|&other| other != axis);
    let fits = indices.rank() == x.rank() && others().all(|other| indices.dim(other) <= x.dim(other));
    ensure!(fits, Shape, "indices of shape {:?} do not fit shape {:?}", indices.shape(), x.shape());
    Ok(others().fold(x, |x, other| x.narrow(other, 0, indices.dim(other))))
}

/// `[lines, len]`, with a row for each line of `x` along `axis`.
pub(super) fn lines(x: Value, axis: usize) -> Value {
    let [before, len, after] = around(&x.shape(), axis..axis + 1);
    x.move_axis(axis, x.rank() - 1).reshape(&[before * after, len])
}

/// The same as a table whose rows are single elements.
pub(super) fn columns(x: Value, axis: usize) -> Value {
    let lines = lines(x, axis);
    lines.reshape(&[lines.dim(0), lines.dim(1), 1])
}

/// Undoes [`lines`] or [`columns`] for a tensor of this shape.
pub(super) fn from_lines<'g>(lines: Value<'g>, shape: &[usize], axis: usize) -> Value<'g> {
    let moved = [&shape[..axis], &shape[axis + 1..], &[shape[axis]]].concat();
    lines.reshape(&moved).move_axis(shape.len() - 1, axis)
}

/// What the tuples of indices in operand 1 name in operand 0.
pub(super) struct Tuples<'g> {
    /// The data as `[batches, rows, inner]`.
    pub table: Value<'g>,
    /// `[batches, tuples]`
    pub rows: Value<'g>,
    /// The shape of the named rows together.
    pub shape: Vec<usize>,
}

pub(super) fn tuples<'g>(c: &Call<'_, 'g>, batch_axes: usize) -> Result<Tuples<'g>> {
    let (x, indices) = (c.operand(0)?, c.operand(1)?);
    let (shape, given) = (x.shape(), indices.shape());
    let (&depth, leading) = given.split_last().ok_or_else(|| missing("an axis of indices"))?;
    let end = batch_axes + depth;
    let fits = depth > 0 && end <= shape.len() && leading.starts_with(&shape[..batch_axes]);
    ensure!(fits, Shape, "indices of shape {given:?} do not fit shape {shape:?}");
    let table = x.reshape(&around(&shape, batch_axes..end));
    let mut rows = c.graph.scalar(0.0);
    for (part, &len) in shape[batch_axes..end].iter().enumerate() {
        rows = rows * len as f64 + places(c, indices.narrow(leading.len(), part, 1), len)?;
    }
    let rows = rows.reshape(&[table.dim(0), checked_len(&leading[batch_axes..])?]);
    Ok(Tuples { table, rows, shape: [leading, &shape[end..]].concat() })
}

/// The positions of `axis`, laid along that axis of a tensor with `rank` axes.
pub(super) fn positions<'g>(c: &Call<'_, 'g>, len: usize, axis: usize, rank: usize) -> Result<Value<'g>> {
    budget(len, 1)?;
    Ok(c.graph.range(len).reshape(&along(len, axis, rank)))
}
