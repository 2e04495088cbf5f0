//! Reductions and their running forms.

use super::call::{self, Call, along, budget, missing};
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::model::network::Kind;

/// Applies `rule`, which keeps the axes that it reduces, as the node's attributes say.
pub(super) fn over<'g>(c: &Call<'_, 'g>, rule: impl Fn(Value<'g>, &[usize]) -> Value<'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let axes = axes(c, x)?;
    let y = rule(x, &axes);
    // The maximum of no truth values is false, not −∞.
    Ok(finish(c, if c.kind(0) == Kind::Boolean { y.greater(0.0) } else { y }, &axes))
}

/// The axes of `x` that the node reduces.
pub(super) fn axes(c: &Call, x: Value) -> Result<Vec<usize>> {
    match c.list("axes", 1)?.unwrap_or_default() {
        none if none.is_empty() && !c.flag("noop_with_empty_axes") => Ok(x.axes(0)),
        axes => call::axes(&axes, x.rank()),
    }
}

fn finish<'g>(c: &Call, y: Value<'g>, axes: &[usize]) -> Value<'g> {
    let kept = (0..y.rank()).filter(|axis| c.int("keepdims", 1) != 0 || !axes.contains(axis));
    y.reshape(&kept.map(|axis| y.dim(axis)).collect::<Vec<_>>())
}

pub(super) fn mean<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    over(c, |x, axes| {
        let total = x.sum(axes);
        c.divide(total, c.graph.scalar(x.len() as f64 / total.len().max(1) as f64))
    })
}

pub(super) fn log_sum_exp<'g>(x: Value<'g>, axes: &[usize]) -> Value<'g> {
    let top = x.maximum(axes).detach();
    let shift = top.non_finite().select(0.0, top);
    (x - shift).exp().sum(axes).log() + shift
}

/// Multiplies halves together, which gives the right gradient also where a factor is 0.
pub(super) fn product<'g>(mut x: Value<'g>, axes: &[usize]) -> Value<'g> {
    let one = x.graph.scalar(1.0);
    for &axis in axes {
        // Halving any length ends within these rounds, also after a misfit has left a stand-in.
        for _ in 0..usize::BITS {
            let half = x.dim(axis).div_ceil(2).max(1);
            if x.dim(axis) != 1 {
                let even = x.pad(axis, 0, 2 * half - x.dim(axis), one);
                x = even.narrow(axis, 0, half) * even.narrow(axis, half, half);
            }
        }
    }
    x
}

pub(super) fn arg_max<'g>(c: &Call<'_, 'g>, x: Value<'g>) -> Result<Value<'g>> {
    let axis = c.axis(x, 0)?;
    let len = x.dim(axis);
    ensure!(len > 0, Shape, "axis {axis} of shape {:?} is empty", x.shape());
    budget(len, 1)?;
    let (winners, places) = (x.equal(x.maximum(&[axis])), c.graph.range(len).reshape(&along(len, axis, x.rank())));
    let place = match c.flag("select_last_index") {
        true => winners.select(places, 0.0).maximum(&[axis]),
        false => winners.select(places, (len - 1) as f64).minimum(&[axis]),
    };
    Ok(finish(c, place, &[axis]))
}

/// Running sums or products. It combines shifted copies, doubling the shift each time, and pads them with `neutral`.
pub(super) fn cumulative<'g>(
    c: &Call<'_, 'g>,
    neutral: f64,
    combine: fn(Value<'g>, Value<'g>) -> Value<'g>,
) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let axis = call::axis(c.single(1)?.ok_or_else(|| missing("axis"))? as i64, x.rank())?;
    let len = x.dim(axis);
    let neutral = c.graph.scalar(neutral);
    let shifted = |x: Value<'g>, by: usize| match c.flag("reverse") {
        true => x.narrow(axis, by, len - by).pad(axis, 0, by, neutral),
        false => x.narrow(axis, 0, len - by).pad(axis, by, 0, neutral),
    };
    let start = if c.flag("exclusive") && len > 0 { shifted(x, 1) } else { x };
    Ok((0..)
        .map(|round| 1 << round)
        .take_while(|&by| by < len)
        .fold(start, |runs, by| combine(runs, shifted(runs, by))))
}
