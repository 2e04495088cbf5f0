//! Constants, and operators that only rearrange.

use super::Typed;
use super::call::{self, Call, budget, missing, size};
use super::gather::positions;
use crate::error::{Result, ensure, error};
use crate::graph::Value;
use crate::limits;
use crate::model::network::{Attribute, Kind};
use crate::tensor::{around, broadcast, checked_len};

pub(super) fn constant<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let found = c.node.attributes.iter().find(|(name, _)| name.starts_with("value"));
    Ok(vec![match found {
        Some((_, Attribute::Tensor(weight))) => {
            let weight = weight.as_ref().map_err(Clone::clone)?;
            Typed { value: weight.value(c.graph), kind: weight.kind }
        }
        Some((name, Attribute::Numbers(numbers))) => {
            let shape = if name.ends_with('s') { vec![numbers.len()] } else { Vec::new() };
            let kind = if name.starts_with("value_int") { Kind::Integer } else { Kind::Float };
            Typed { value: c.graph.exact(&shape, numbers.clone()), kind }
        }
        _ => return Err(missing("value")),
    }])
}

pub(super) fn constant_of_shape<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let shape = call::shape(&c.required("shape", 0)?)?;
    let zero = Typed { value: c.graph.scalar(0.0), kind: Kind::Float };
    let fill = if c.node.attribute("value").is_some() { constant(c)?[0] } else { zero };
    Ok(vec![Typed { value: fill.value.reshape(&[]).broadcast(&shape), ..fill }])
}

pub(super) fn range<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let number = |index, name| c.single(index)?.ok_or_else(|| missing(name));
    let (start, limit, delta) = (number(0, "start")?, number(1, "limit")?, number(2, "delta")?);
    ensure!(delta != 0.0, Model, "the step of a range cannot be 0");
    let steps = (limit - start) / delta;
    let len = if c.kind(0) == Kind::Float { (steps as f32).ceil() as usize } else { steps.ceil() as usize };
    budget(len, 1)?;
    Ok(c.graph.exact(&[len], (0..len).map(|i| start + i as f64 * delta).collect()))
}

pub(super) fn shape<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let lens: Vec<_> = asked_axes(c, x.rank()).map(|axis| x.dim(axis) as f64).collect();
    Ok(c.graph.exact(&[lens.len()], lens))
}

/// The axes whose lengths a Shape node gives.
pub(super) fn asked_axes(c: &Call, rank: usize) -> std::ops::Range<usize> {
    let rank = rank as i64;
    let bound = |index: i64| (if index < 0 { index + rank } else { index }).clamp(0, rank) as usize;
    bound(c.int("start", 0))..bound(c.int("end", rank))
}

pub(super) fn reshape<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, asked) = (c.operand(0)?, c.required("shape", 1)?);
    let resolve = |(axis, &len): (usize, &i64)| match len {
        -1 => 1,
        0 if !c.flag("allowzero") && axis < x.rank() => x.dim(axis) as i64,
        _ => len,
    };
    let mut shape = call::shape(&asked.iter().enumerate().map(resolve).collect::<Vec<_>>())?;
    let (rest, open) = (checked_len(&shape)?, asked.iter().filter(|&&len| len == -1).count());
    let fits = open == 0 || open == 1 && rest > 0 && x.len() % rest == 0;
    ensure!(fits, Shape, "shape {:?} cannot be reshaped to {asked:?}", x.shape());
    if let Some(axis) = asked.iter().position(|&len| len == -1) {
        shape[axis] = x.len() / rest;
    }
    Ok(x.reshape(&shape))
}

pub(super) fn flatten<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let first = if c.int("axis", 1) == x.rank() as i64 { x.rank() } else { c.axis(x, 1)? };
    Ok(x.reshape(&around(&x.shape(), first..x.rank())[..2]))
}

pub(super) fn squeeze<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let axes = match c.list("axes", 1)? {
        Some(axes) if !axes.is_empty() => call::axes(&axes, x.rank())?,
        _ => (0..x.rank()).filter(|&axis| x.dim(axis) == 1).collect(),
    };
    ensure!(axes.iter().all(|&axis| x.dim(axis) == 1), Shape, "axes {axes:?} of {:?} are not 1 long", x.shape());
    Ok(x.reshape(&(0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.dim(axis)).collect::<Vec<_>>()))
}

pub(super) fn unsqueeze<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, added) = (c.operand(0)?, c.required("axes", 1)?);
    let rank = x.rank() + added.len();
    ensure!(rank <= limits::RANK, Limit, "{rank} axes are past the limit of {}", limits::RANK);
    let (mut axes, mut shape) = (call::axes(&added, rank)?, x.shape());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    Ok(x.reshape(&shape))
}

pub(super) fn transpose<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let order = c.ints("perm").unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    Ok(x.transpose(&call::axes(&order, x.rank())?))
}

pub(super) fn concat_axis(c: &Call) -> Result<usize> {
    // An empty operand may have fewer axes than the others.
    let rank = c.all()?.into_iter().map(Value::rank).max().unwrap_or(0);
    call::axis(c.number("axis").ok_or_else(|| missing("axis"))? as i64, rank)
}

pub(super) fn expand<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, asked) = (c.operand(0)?, call::shape(&c.required("shape", 1)?)?);
    let shape = broadcast(&x.shape(), &asked);
    Ok(x.broadcast(&shape.ok_or_else(|| error!(Shape, "shapes {:?} and {asked:?} do not broadcast", x.shape()))?))
}

pub(super) fn tile<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (mut x, repeats) = (c.operand(0)?, c.required("repeats", 1)?);
    ensure!(repeats.len() == x.rank(), Shape, "{} repeats do not fit shape {:?}", repeats.len(), x.shape());
    let mut shape = x.shape();
    for (axis, &times) in repeats.iter().enumerate().filter(|(_, times)| **times != 1) {
        let ([outer, len, inner], times) = (around(&shape, axis..axis + 1), size(times)?);
        shape[axis] = len * times;
        checked_len(&shape)?;
        x = x.reshape(&[outer, 1, len * inner]).broadcast(&[outer, times, len * inner]);
    }
    Ok(x.reshape(&shape))
}

pub(super) fn depth_to_space<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, b, [n, depth, h, w]) = blocks(c)?;
    let channels = depth / (b * b);
    let spread = match c.choice("mode", &["DCR", "CRD"])? {
        "DCR" => x.reshape(&[n, b, b, channels, h, w]).transpose(&[0, 3, 4, 1, 5, 2]),
        _ => x.reshape(&[n, channels, b, b, h, w]).transpose(&[0, 1, 4, 2, 5, 3]),
    };
    Ok(spread.reshape(&[n, channels, h * b, w * b]))
}

pub(super) fn space_to_depth<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, b, [n, channels, h, w]) = blocks(c)?;
    let order = if c.choice("mode", &["DCR", "CRD"])? == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let gathered = x.reshape(&[n, channels, h / b, b, w / b, b]).transpose(&order);
    Ok(gathered.reshape(&[n, channels.saturating_mul(b * b), h / b, w / b]))
}

fn blocks<'g>(c: &Call<'_, 'g>) -> Result<(Value<'g>, usize, [usize; 4])> {
    let x = c.operand(0)?;
    let shape = x.shape().try_into().map_err(|shape| error!(Shape, "shape {shape:?} is no batch of pictures"))?;
    Ok((x, c.count("blocksize")?, shape))
}

pub(super) fn eye<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let x = c.operand(0)?;
    ensure!(x.rank() == 2, Shape, "shape {:?} is no matrix", x.shape());
    let value = (positions(c, x.dim(0), 0, 2)? + c.float("k", 0.0)).equal(positions(c, x.dim(1), 1, 2)?);
    Ok(vec![Typed { value, kind: Kind::from_onnx(c.int("dtype", 0)).unwrap_or(c.kind(0)) }])
}
