//! Picking, filling in, scaling and encoding features.

use crate::error::{Result, ensure};
use crate::graph::{Bound, Func, Op, RowFunc, Value};
use crate::model::network::Kind;
use crate::model::ops::Typed;
use crate::model::ops::call::{Call, missing, size, truncate};
use crate::model::ops::gather::{places, take};
use crate::model::ops::math::is_nan;

pub(super) fn extract<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let indices = c.operand(1)?;
    let x = if x.rank() < 2 { x.reshape(&[1, x.len()]) } else { x };
    let last = x.rank() - 1;
    let picked = take(x, last, places(c, indices, x.dim(last))?)?;
    Ok(picked.reshape(&[&x.shape()[..last], &[indices.len()]].concat()))
}

/// Each operand is cut, or filled with zeros, to its stated width.
pub(super) fn join<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let widths = c.ints("inputdimensions").ok_or_else(|| missing("inputdimensions"))?;
    let part = |(index, &width): (usize, &i64)| {
        let x = c.samples(index)?;
        let width = size(width)?;
        let kept = width.min(x.dim(1));
        Ok(x.narrow(1, 0, kept).pad(1, 0, width - kept, c.graph.scalar(0.0)))
    };
    Ok(c.graph.concat(&widths.iter().enumerate().map(part).collect::<Result<Vec<_>>>()?, 1))
}

pub(super) fn impute<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let replaced = c.float(if c.kind(0) == Kind::Float { "replaced_value_float" } else { "replaced_value_int64" }, 0.0);
    let is_missing = match c.kind(0) {
        _ if replaced.is_nan() => is_nan(x),
        Kind::Float => rounds_to(x, c.graph.scalar(replaced)),
        _ => x.equal(replaced),
    };
    Ok(is_missing.select(c.vector(&["imputed_value_floats", "imputed_value_int64s"])?, x))
}

pub(super) fn scale<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let centred = c.vector(&["offset"]).map_or(x, |offset| x - offset);
    Ok(c.vector(&["scale"]).map_or(centred, |scale| centred * scale))
}

/// A row of zeros stays as it is.
pub(super) fn normalize<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let row = [x.rank().saturating_sub(1)];
    let length = match c.choice("norm", &["MAX", "L1", "L2"])? {
        // A plain division lets the search for a classifier's logits see through it.
        "L1" if matches!(x.op(), Op::Map(Func::Sigmoid) | Op::Row(RowFunc::Softmax)) => return Ok(x / x.sum(&row)),
        "L1" => x.abs().sum(&row),
        "L2" => x.square().sum(&row).safe_sqrt(),
        _ => x.maximum(&row),
    };
    Ok(x / length.equal(0.0).select(1.0, length))
}

/// Texts have become numbers when the model was loaded.
pub(super) fn one_hot<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let hot = column(if c.kind(0) == Kind::Float { truncate(x) } else { x }).equal(c.vector(&["cats_int64s"])?);
    if c.int("zeros", 1) != 0 {
        return Ok(hot);
    }
    let is_unknown = 1.0 - hot.maximum(&[x.rank()]);
    Ok(hot + c.promised(is_unknown, 0, Bound::KnownCategory))
}

pub(super) fn look_up<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let x = c.operand(0)?;
    let keys = c.vector(&["keys_int64s", "keys_floats"])?;
    let values = c.vector(&["values_int64s", "values_floats"])?;
    ensure!(keys.len() == values.len(), Model, "there are {} keys for {} values", keys.len(), values.len());
    let (kind, default) = match c.listed(&["values_int64s"]) {
        Ok(_) => (Kind::Integer, c.float("default_int64", -1.0)),
        Err(_) => (Kind::Float, c.float("default_float", 0.0)),
    };
    let hot = if c.listed(&["keys_floats"]).is_ok() { rounds_to(column(x), keys) } else { column(x).equal(keys) };
    let value = hot.maximum(&[x.rank()]).select(hot.gate(values).sum(&[x.rank()]), default);
    Ok(vec![Typed { value: value.reshape(&x.shape()), kind }])
}

/// `x` with a new last axis, along which it meets a list of keys.
fn column(x: Value<'_>) -> Value<'_> {
    x.reshape(&[x.shape(), vec![1]].concat())
}

/// Whether `x` is `key` in float32, which is all that an attribute can hold. In a job that runs in float64, 0.1 must
/// still find the key 0.1. The last step is an equality, by which `design` knows a category.
fn rounds_to<'g>(x: Value<'g>, key: Value<'g>) -> Value<'g> {
    let rounding = key.abs() * f64::from(f32::EPSILON / 2.0);
    (x - key).abs().less(rounding).select(key, x).equal(key)
}
