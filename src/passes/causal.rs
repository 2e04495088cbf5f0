//! Tells whether a constant mask is the causal one, without ever holding a mask that is computed.

use std::collections::HashMap;

use super::elements;
use crate::graph::{Graph, Id, Mask, Op, Value, View};
use crate::reference;

/// A score this low has a probability of exactly 0 beside any open one. Models use −∞ or the lowest float.
const CLOSED: f64 = -1e30;

/// Whether the `operand` of `mask` leaves the scores of the keys up to each query as they are, and closes the others.
pub(super) fn is_causal(mask: Mask, operand: Value) -> bool {
    let [.., queries, keys] = operand.shape()[..] else { return false };
    if !operand.is_constant() || matches!(mask, Mask::Filled(fill) if fill.get() > CLOSED || fill.get().is_nan()) {
        return false;
    }
    // A bias that a network computes is no causal mask, and would take the oracle minutes.
    let is_product = |id| {
        let op = &operand.graph.node(id).op;
        matches!(op, Op::MatMul | Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Attention(_))
    };
    if operand.graph.reachable(&[operand.id]).into_iter().any(is_product) {
        return false;
    }
    let closes = |element: f64| if mask == Mask::Added { element <= CLOSED } else { element != 0.0 };
    all_rows(operand, keys, |row, elements| {
        let (open, closed) = elements.split_at(keys.min(row % queries + 1));
        open.iter().all(|&element| element == 0.0) && closed.iter().all(|&element| closes(element))
    })
}

/// Whether `holds` for each row of a constant. Its last element-wise functions are computed a row at a time.
fn all_rows(constant: Value, len: usize, holds: impl Fn(usize, &[f64]) -> bool) -> bool {
    let (source, view) = constant.view();
    let root = if view.is_whole(source.len()) && source.shape().last() == Some(&len) { source } else { constant };
    let is_leaf = |id: Id| !matches!(root.graph.node(id).op, Op::Map(_));

    let graph = Graph::new();
    let mut rows: HashMap<Id, Value> = HashMap::new();
    let mut leaves = Vec::new();
    for id in root.graph.reachable_until(&[root.id], is_leaf) {
        let node = root.graph.node(id);
        let row = if is_leaf(id) {
            let Ok(stored) = elements(root.graph.value(id)) else { return false };
            let input = graph.input(&[len]);
            leaves.push((input, stored));
            input
        } else {
            graph.copy(&node, &node.operands.iter().map(|operand| rows[operand]).collect::<Vec<_>>())
        };
        rows.insert(id, row);
    }
    (0..root.len() / len).all(|row| {
        let given: Vec<_> = leaves.iter().map(|(input, (data, view))| (*input, row_of(data, view, row))).collect();
        reference::evaluate(&[rows[&root.id]], &given).is_ok_and(|results| holds(row, &results[0]))
    })
}

fn row_of(data: &[f32], view: &View, mut row: usize) -> Vec<f64> {
    let last = view.shape.len() - 1;
    let mut start = view.offset as isize;
    for axis in (0..last).rev() {
        start += (row % view.shape[axis]) as isize * view.strides[axis];
        row /= view.shape[axis];
    }
    (0..view.shape[last] as isize).map(|column| data[(start + column * view.strides[last]) as usize].into()).collect()
}
