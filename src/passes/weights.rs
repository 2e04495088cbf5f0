//! Rewrites that frozen weights allow.

use std::collections::HashMap;

use crate::error::Result;
use crate::graph::{Func, Graph, Id, Op, Program, Value, Window};

/// A transposed convolution with at most this many channels out is too narrow for the product's tiles.
const NARROW: usize = 4;

pub(super) fn run<'h>(program: &Program, into: &'h Graph) -> Result<Program<'h>> {
    let (roots, mut readers) = (program.roots(), HashMap::<Id, usize>::new());
    let operands = program.graph.reachable(&roots).into_iter().flat_map(|id| program.graph.node(id).operands.clone());
    operands.chain(roots).for_each(|id| *readers.entry(id).or_default() += 1);
    super::apply(program, into, |graph, old, operands| {
        let rewritten = match old.op() {
            Op::Map(Func::Mul) => per_channel(operands[1]).and_then(|scale| {
                // A convolution that something else reads would be computed twice.
                let mut chain = std::iter::successors(Some(old.operand(0)), |&x| towards_conv(x));
                chain.by_ref().take(6).all(|x| readers[&x.id] == 1).then_some(())?;
                chain.next().is_none().then(|| scaled(operands[0], scale, 6)).flatten()
            }),
            Op::ConvTranspose { window, groups } => Some(backward_conv(operands[0], operands[1], window, groups)),
            _ => None,
        };
        rewritten.unwrap_or_else(|| graph.copy(&old.node(), operands))
    })
}

/// The one number for each position of the last axis, if that is all that a constant holds.
pub(super) fn per_channel(value: Value) -> Option<Value> {
    let (source, view) = Some(value).filter(|value| value.is_constant())?.view();
    let (&channels, &stride) = (view.shape.last()?, view.strides.last()?);
    let uniform = view.shape.iter().zip(&view.strides).rev().skip(1).all(|(&len, &stride)| len == 1 || stride == 0);
    let len = if stride == 0 { 1 } else { channels };
    uniform.then(|| source.reshape(&[source.len()]).slice(0, view.offset, stride, len).broadcast(&[channels]))
}

/// Looks through a bias, or a reshape that keeps the channels.
fn towards_conv(x: Value) -> Option<Value> {
    let channels = |x: Value| x.shape().pop();
    match x.op() {
        Op::Reshape(_) if channels(x) == channels(x.operand(0)) => Some(x.operand(0)),
        Op::Map(Func::Add) if per_channel(x.operand(1)).is_some() => Some(x.operand(0)),
        _ => None,
    }
}

/// `x · scale`, with the scale folded into the weights and the bias that made `x`: batch normalisation.
fn scaled<'h>(x: Value<'h>, scale: Value<'h>, depth: usize) -> Option<Value<'h>> {
    if let Op::Conv { window, groups } = x.op() {
        return Some(x.operand(0).conv(x.operand(1) * scale, window, groups));
    }
    let inner = scaled(towards_conv(x)?, scale, depth.checked_sub(1)?)?;
    match x.op() {
        Op::Reshape(shape) => Some(inner.reshape(&shape)),
        _ => Some(inner + per_channel(x.operand(1))? * scale),
    }
}

fn backward_conv<'h>(mut dy: Value<'h>, mut weights: Value<'h>, window: Window, groups: usize) -> Value<'h> {
    // The backward pass of a batch normalisation folds into the same weights as its forward pass.
    let product = if matches!(dy.op(), Op::Reshape(_)) { towards_conv(dy).unwrap_or(dy) } else { dy };
    if let Some(scale) = (product.op() == Op::Map(Func::Mul)).then(|| per_channel(product.operand(1))).flatten() {
        (dy, weights) = (product.operand(0).reshape(&dy.shape()), weights * scale);
    }
    // A first layer has 1 or 3 channels. Its patches, with a column for each tap and channel, fill the tiles.
    let (columns, filters) = (window.taps() * weights.dim(2), weights.dim(3));
    if groups > 1 || weights.dim(2) > NARROW || window.taps() == 1 || columns > 4 * filters {
        return dy.conv_transpose(weights, window, groups);
    }
    dy.graph.apply(Op::Fold(window), &[dy.matmul(weights.reshape(&[columns, filters]).transposed())])
}
