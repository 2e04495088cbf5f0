//! Loops over many samples, and work that leaves a loop for all its iterations at once.

use std::collections::{HashMap, HashSet};

use super::batch;
use crate::graph::{Body, Closed, Id, Loop, LoopKey, Op, Value, Yield, ids};

/// The largest tensor that may take the place of a whole loop.
const WHOLE_ELEMENTS: usize = 1 << 20;

/// The loops that [`batch`] has rebuilt, so that the results of one still share it.
#[derive(Default)]
pub(super) struct Batched<'g>(HashMap<LoopKey, (Closed<'g>, Vec<Value<'g>>)>);

impl<'g> Batched<'g> {
    /// The result `old` of a loop for each of `samples`. An operand that differs from the old one is stacked.
    pub fn result(&mut self, old: Value<'g>, operands: &[Value<'g>], samples: usize) -> Value<'g> {
        let Op::Loop(body, result) = old.op() else { return old };
        let key = (body.clone(), ids(operands));
        let (closed, nodes) = self.0.entry(key).or_insert_with(|| rebuilt(&body, &old.operands(), operands, samples));
        match result {
            Yield::Last(carried) => closed.last(carried),
            Yield::Each(node) if nodes[node].rank() + 1 == old.rank() => {
                closed.each(nodes[node]).broadcast(&[&[samples], &old.shape()[..]].concat())
            }
            Yield::Each(node) => closed.each(nodes[node]).swap_axes(0, 1),
        }
    }
}

/// The loop with the samples inside each iteration, and what has become of each node of its body.
fn rebuilt<'g>(
    body: &Body,
    single: &[Value<'g>],
    operands: &[Value<'g>],
    samples: usize,
) -> (Closed<'g>, Vec<Value<'g>>) {
    let graph = single[0].graph;
    let stacked = |x: Value<'g>, like: Value| x.broadcast(&[&[samples], &like.shape()[..]].concat());
    let nodes = body.open(graph);
    let mut many = Loop::new(graph, body.count, body.reversed);
    let mut pairs = Vec::new();
    for (index, (&operand, &one)) in operands.iter().zip(single).enumerate() {
        match (index < body.next.len(), body.sequences.contains(&index), operand == one) {
            (true, ..) => pairs.push((nodes[index], many.carry(stacked(operand, one)))),
            (_, true, true) => many.item_as(nodes[index], operand),
            (_, true, false) => pairs.push((nodes[index], many.item(operand.swap_axes(0, 1)))),
            (_, false, true) => many.capture_as(nodes[index], operand),
            (_, false, false) => {
                let inside = graph.input(&operand.shape());
                many.capture_as(inside, operand);
                pairs.push((nodes[index], inside));
            }
        }
    }
    let batched = batch(&nodes, &pairs);
    let next: Vec<_> = body.next.iter().map(|&next| stacked(batched[next], nodes[next])).collect();
    (many.close(&next, &batched), batched)
}

/// Takes out of `open` the products and gathers behind `roots` that read its items but nothing that it carries.
///
/// A recurrent layer's input then meets its weights in one large product. And the gradient of a tensor that the loop
/// indexes with its counter is made once, where each iteration would add to the whole of it. A small loop that
/// carries nothing, such as the distances of a Gaussian process, leaves altogether.
pub(crate) fn hoist<'g>(open: &mut Loop<'g>, roots: &[Value<'g>]) {
    let Some(graph) = roots.first().map(|root| root.graph) else { return };
    let items: Vec<_> = open.sequences.iter().map(|item| (item.inside, item.outside)).collect();
    let mut reads_items: HashSet<Id> = items.iter().map(|(inside, _)| inside.id).collect();
    let mut reads_carried: HashSet<Id> = open.carried.iter().map(|carried| carried.inside.id).collect();
    let oldest = reads_items.iter().chain(&reads_carried).copied().min().unwrap_or(Id::MAX);
    let mut hoisted = Vec::new();
    let mut largest = 1;
    for id in graph.reachable_until(&ids(roots), |id| id < oldest) {
        let node = graph.node(id);
        if node.operands.iter().any(|operand| reads_carried.contains(operand)) {
            reads_carried.insert(id);
        } else if node.operands.iter().any(|operand| reads_items.contains(operand)) {
            reads_items.insert(id);
            largest = node.len().max(largest);
            let is_layer = matches!(node.op, Op::MatMul | Op::Conv { .. }) && graph.node(node.operands[1]).constant;
            if is_layer || matches!(node.op, Op::Gather { .. }) {
                hoisted.push(graph.value(id));
            }
        }
    }
    if open.carried.is_empty() && items.first().is_some_and(|item| item.1.dim(0) * largest <= WHOLE_ELEMENTS) {
        hoisted = roots.iter().copied().filter(|root| reads_items.contains(&root.id)).collect();
        hoisted.retain(|root| items.iter().all(|item| item.0 != *root));
    }
    for (&inside, sequence) in hoisted.iter().zip(batch(&hoisted, &items)) {
        open.item_as(inside, sequence);
    }
}
