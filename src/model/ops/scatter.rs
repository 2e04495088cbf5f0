//! Operators that write at indices, which may differ from one step to the next.

use super::Typed;
use super::call::{self, Call, missing, size, truncate};
use super::gather::{Tuples, addressed_part, columns, from_lines, lines, places, positions, tuples};
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::model::network::Kind;

pub(super) fn scatter_elements<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, indices, updates) = (c.operand(0)?, c.operand(1)?, c.operand(2)?);
    let axis = c.axis(x, 0)?;
    let part = addressed_part(x, indices, axis)?;
    // PyTorch allows more updates than indices, and its exporter passes them on.
    let covers = updates.rank() == indices.rank() && (0..x.rank()).all(|i| indices.dim(i) <= updates.dim(i));
    ensure!(covers, Shape, "the updates have shape {:?}, not {:?}", updates.shape(), indices.shape());
    let updates = (0..x.rank()).fold(updates, |updates, i| updates.narrow(i, 0, indices.dim(i)));
    let rows = lines(places(c, indices, x.dim(axis))?, axis);
    let mut result = from_lines(scatter(c, columns(part, axis), rows, columns(updates, axis))?, &part.shape(), axis);
    // What the indices cannot reach is put back round the result, one axis at a time.
    for short in (0..x.rank()).filter(|&i| part.dim(i) < x.dim(i)) {
        let beside = (short + 1..x.rank()).fold(x, |x, later| x.narrow(later, 0, part.dim(later)));
        let rest = beside.narrow(short, part.dim(short), x.dim(short) - part.dim(short));
        result = c.graph.concat(&[result, rest], short);
    }
    Ok(result)
}

pub(super) fn one_hot<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let (indices, values) = (c.operand(0)?, c.operand(2)?);
    let depth = size(c.single(1)?.ok_or_else(|| missing("depth"))? as i64)?;
    ensure!(values.len() == 2, Shape, "`{}` must be two numbers, not {}", c.node.inputs[2], values.len());
    let mut shape = indices.shape();
    let axis = call::axis(c.int("axis", -1), shape.len() + 1)?;
    shape.insert(axis, 1);
    let whole = if c.kind(0) == Kind::Float { truncate(indices) } else { indices }.reshape(&shape);
    // ONNX says that an index out of range lights nothing.
    let lit = whole.less(0.0).select(whole + depth as f64, whole).equal(positions(c, depth, axis, shape.len())?);
    let [off, on] = [0, 1].map(|i| values.reshape(&[2]).narrow(0, i, 1).reshape(&[]));
    Ok(vec![c.like(2, lit.select(on, off))])
}

pub(super) fn scatter_nd<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let Tuples { table, rows, shape } = tuples(c, 0)?;
    let updates = c.operand(2)?;
    ensure!(updates.shape() == shape, Shape, "the updates have shape {:?}, not {shape:?}", updates.shape());
    let updates = updates.reshape(&[1, rows.dim(1), table.dim(2)]);
    Ok(scatter(c, table, rows, updates)?.reshape(&c.operand(0)?.shape()))
}

/// `table` with `updates` brought into its `rows` as the node's reduction says. The shapes are those of a gather.
pub(super) fn scatter<'g>(
    c: &Call<'_, 'g>,
    table: Value<'g>,
    rows: Value<'g>,
    updates: Value<'g>,
) -> Result<Value<'g>> {
    let reduction = c.choice("reduction", &["none", "add", "mean", "mul", "max", "min"])?;
    if updates.len() == 0 {
        return Ok(table);
    }
    let len = table.dim(1);
    let sums = || table + updates.scatter_add(rows, len);
    let combine: fn(Value<'g>, Value<'g>) -> Value<'g> = match reduction {
        "add" => return Ok(sums()),
        "mean" => {
            let counts = 1.0 + c.graph.full(&[rows.dim(0), rows.dim(1), 1], 1.0).scatter_add(rows, len);
            // A mean of integers is rounded down, not towards zero.
            let whole = sums().quotient(counts);
            return Ok(if c.kind(0) == Kind::Float {
                sums() / counts
            } else {
                whole - (whole * counts).greater(sums())
            });
        }
        "none" => {
            let last = Sorted::new(rows).last_of_each(c, len, true)?;
            return Ok(last.greater(0.0).select(updates.gather(flat(last) - 1.0), table));
        }
        "mul" => |a, b| a * b,
        "max" => |a, b| a.max(b),
        _ => |a, b| a.min(b),
    };
    let sorted = Sorted::new(rows);
    let last = sorted.last_of_each(c, len, false)?;
    let combined = sorted.scan(updates, combine).gather(flat(last) - 1.0);
    Ok(last.greater(0.0).select(combine(table, combined), table))
}

/// Lists of indices in rising order, in which equal ones are neighbours and keep their order.
struct Sorted<'g> {
    /// `[lists, picks]`: where each came from.
    order: Value<'g>,
    /// `[lists, picks, 1]`
    rows: Value<'g>,
}

impl<'g> Sorted<'g> {
    fn new(rows: Value<'g>) -> Self {
        let order = rows.argsort(false);
        Self { order, rows: column(rows).gather(order) }
    }

    /// For each of `len` rows, 0 if no index names it, else 1 more than the place of the last that does: its place
    /// among the `given` indices, or else among the sorted ones.
    fn last_of_each(&self, c: &Call<'_, 'g>, len: usize, given: bool) -> Result<Value<'g>> {
        let picks = self.order.dim(1);
        let next = self.rows.narrow(1, 1, picks - 1).pad(1, 0, 1, c.graph.scalar(-1.0));
        let places = if given { column(self.order) } else { positions(c, picks, 1, 3)? };
        Ok(self.rows.equal(next).select(0.0, places + 1.0).scatter_add(flat(self.rows), len))
    }

    /// The sorted `updates`, each combined with all before it that have the same index. Each round doubles the reach.
    fn scan(&self, updates: Value<'g>, combine: fn(Value<'g>, Value<'g>) -> Value<'g>) -> Value<'g> {
        let picks = self.order.dim(1);
        let earlier = |x: Value<'g>, by: usize| x.narrow(1, 0, picks - by).pad(1, by, 0, x.graph.scalar(-1.0));
        let reaches = (0..usize::BITS).map(|round| 1 << round).take_while(|&by| by < picks);
        reaches.fold(updates.gather(self.order), |combined, by| {
            let same_row = self.rows.equal(earlier(self.rows, by));
            same_row.select(combine(earlier(combined, by), combined), combined)
        })
    }
}

fn column(lists: Value) -> Value {
    lists.reshape(&[lists.dim(0), lists.dim(1), 1])
}

fn flat(column: Value) -> Value {
    column.reshape(&[column.dim(0), column.dim(1)])
}
