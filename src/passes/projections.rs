//! Joins the dense layers that make one attention's queries, keys and values from the same input.
//!
//! ```text
//! forward:   [q k v] = x · [Wq Wk Wv] + [bq bk bv]
//! backward:  dq·Wqᵀ + dk·Wkᵀ + dv·Wvᵀ = [dq dk dv] · [Wq Wk Wv]ᵀ
//! ```
//! The core reads its operands and writes their gradients through strides, so neither side needs a copy. Other layers
//! that share an input stay apart: they would lose their epilogues, and their gradients would have to be copied.

use std::collections::HashMap;

use super::stand_ins;
use super::weights::per_channel;
use crate::error::Result;
use crate::graph::{Func, Graph, Id, Op, Program, Value};
use crate::order::Order;
use crate::tensor::checked_len;

/// How many sums deep the terms of the input's gradient are looked for.
const DEPTH: usize = 4;

/// `result = input · weights + bias`, up to a reshape that keeps the rows.
#[derive(Clone, Copy)]
struct Layer<'g> {
    result: Value<'g>,
    input: Value<'g>,
    weights: Value<'g>,
    bias: Option<Value<'g>>,
}

pub(super) fn run<'h>(program: &Program, into: &'h Graph) -> Result<Program<'h>> {
    let mut joined: HashMap<Id, Value> = HashMap::new();
    let nodes = program.graph.reachable(&program.roots()).into_iter().map(|id| program.graph.value(id));
    for attention in nodes.filter(|node| matches!(node.node().op, Op::Attention(_))) {
        let mut layers: Vec<Layer> = Vec::new();
        for source in attention.operands()[..3].iter().map(|operand| operand.source()) {
            if !joined.contains_key(&source.id) && layers.iter().all(|layer| layer.result != source) {
                layers.extend(layer(source));
            }
        }
        // Of three layers, the middle one is in any pair but that of queries and values, which no model has.
        if let Some(&Layer { input, .. }) = layers.get(1) {
            layers.retain(|layer| layer.input == input);
            joined.extend(join(&layers).unwrap_or_default());
        }
    }
    stand_ins::replace(program, into, |node| joined.get(&node.id).copied().or_else(|| join_gradients(node, &joined)))
}

fn layer(result: Value) -> Option<Layer> {
    let (product, bias) = match (result.op(), &result.operands()[..]) {
        (Op::Map(Func::Add), &[bias, product]) if bias.is_constant() => (product, Some(per_channel(bias)?)),
        (Op::Map(Func::Add), &[product, bias]) => (product, Some(per_channel(bias)?)),
        _ => (result, None),
    };
    let product = if matches!(product.op(), Op::Reshape(_)) { product.operand(0) } else { product };
    let weights = Some(product).filter(|&product| is_dense(product))?.operand(1);
    let keeps_rows = product.shape().last() == result.shape().last();
    keeps_rows.then(|| Layer { result, input: product.operand(0), weights: matrix(weights), bias })
}

fn is_dense(node: Value) -> bool {
    let is_one_matrix = |x: Value| x.shape()[..x.rank() - 2].iter().all(|&len| len == 1);
    node.op() == Op::MatMul && !node.is_constant() && node.operand(1).is_constant() && is_one_matrix(node.operand(1))
}

/// Without its leading axes of length 1.
fn matrix(weights: Value) -> Value {
    weights.reshape(&weights.shape()[weights.rank() - 2..])
}

/// Each layer's result, as columns of one product.
fn join<'g>(layers: &[Layer<'g>]) -> Option<Vec<(Id, Value<'g>)>> {
    let [Layer { input, weights, .. }, _, ..] = *layers else { return None };
    let graph = input.graph;
    let columns = layers.iter().map(|layer| layer.weights.dim(1)).sum();
    checked_len(&[weights.dim(0).max(input.len() / weights.dim(0)), columns]).ok()?;
    let weights: Vec<_> = layers.iter().map(|layer| layer.weights).collect();
    let mut product = input.matmul(graph.concat(&weights, 1));
    if layers.iter().any(|layer| layer.bias.is_some()) {
        let bias = |layer: &Layer<'g>| layer.bias.unwrap_or(graph.full(&[layer.weights.dim(1)], 0.0));
        product = product + graph.concat(&layers.iter().map(bias).collect::<Vec<_>>(), 0);
    }
    let mut end = 0;
    let share = |layer: &Layer<'g>| {
        let len = layer.weights.dim(1);
        end += len;
        (layer.result.id, product.narrow(product.rank() - 1, end - len, len).reshape(&layer.result.shape()))
    };
    Some(layers.iter().map(share).collect())
}

/// A sum in which the backward passes of joined layers are one product.
fn join_gradients<'g>(sum: Value<'g>, joined: &HashMap<Id, Value<'g>>) -> Option<Value<'g>> {
    let is_sum = |node: Value| node.node().op == Op::Map(Func::Add);
    let mut terms = vec![Some(sum).filter(|&sum| is_sum(sum))?];
    for _ in 0..DEPTH {
        terms = terms.into_iter().flat_map(|term| if is_sum(term) { term.operands() } else { vec![term] }).collect();
    }
    // The operand of attention that a term takes the gradient of, and all that decides where that gradient lies.
    let origin = |term: Value<'g>| {
        let slope = Some(term).filter(|&term| is_dense(term))?.operand(0);
        let gradient = slope.source();
        let Op::AttentionBackward(_, index) = gradient.op() else { return None };
        let place = (gradient.operands(), gradient.shape(), slope.shape());
        joined.contains_key(&gradient.operand(index).source().id).then_some((index, place))
    };
    let (_, place) = terms.iter().filter_map(|&term| origin(term)).max_by_key(|found| found.0)?;
    let (mut products, others): (Vec<_>, Vec<_>) =
        terms.into_iter().partition(|&term| origin(term).is_some_and(|found| found.1 == place));
    products.order_by_key(|&term| origin(term).map(|found| found.0));
    if !(2..=3).contains(&products.len()) {
        return None;
    }
    let slopes: Vec<_> = products.iter().map(|product| product.operand(0)).collect();
    // Turned back, the weights are the forward pass's, and are stored once.
    let weights: Vec<_> = products.iter().map(|product| matrix(product.operand(1).transposed())).collect();
    let product = sum.graph.concat(&slopes, sum.rank() - 1).matmul(sum.graph.concat(&weights, 1).transposed());
    Some(others.into_iter().fold(product, |sum, term| sum + term))
}
