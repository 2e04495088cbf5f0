//! Operators that draw random numbers, afresh in each step.

use std::f64::consts::TAU;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Typed;
use super::call::{self, Call, missing};
use super::gather::positions;
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::limits;
use crate::model::network::Kind;

pub(in crate::model) const DRAWING: [&str; 5] =
    ["Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"];

pub(super) fn uniform<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (low, high) = (c.float("low", 0.0), c.float("high", 1.0));
    Ok(low + (high - low) * draw(c, 0)?)
}

/// By Box and Muller's transform.
pub(super) fn normal<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let standard = (-2.0 * draw(c, 0)?.log()).sqrt() * (TAU * draw(c, 1)?).cos();
    Ok(c.float("mean", 0.0) + c.float("scale", 1.0) * standard)
}

pub(super) fn bernoulli<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let kind = Kind::from_onnx(c.int("dtype", 0)).unwrap_or(c.kind(0));
    Ok(vec![Typed { value: draw(c, 0)?.less(c.operand(0)?), kind }])
}

/// Numbers in (0, 1), in the shape of the operand or the attribute. They differ by seed, node, step and iteration.
fn draw<'g>(c: &Call<'_, 'g>, stream: u64) -> Result<Value<'g>> {
    let shape = match c.optional(0) {
        Some(like) => like.shape(),
        None => call::shape(&c.ints("shape").ok_or_else(|| missing("shape"))?)?,
    };
    let len: usize = shape.iter().product();
    ensure!(len <= limits::EXACT, Limit, "{len} random numbers are past the limit of {}", limits::EXACT);
    let node = format!("{:?} {:?} {stream}", c.node.outputs.first(), c.number("seed"));
    let key = c.graph.scalar((xxh3_64_with_seed(node.as_bytes(), c.context.seed) % limits::EXACT as u64) as f64);
    let key =
        c.context.iterations.iter().fold(key.random(c.graph.steps_taken()), |key, &iteration| key.random(iteration));
    Ok(key.random(positions(c, len, 0, 1)?).reshape(&shape))
}
