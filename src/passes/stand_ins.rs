//! Rewrites that look further than a node's operands: some nodes get a stand-in, an equal value of the same graph.

use std::collections::{HashMap, HashSet};

use crate::error::Result;
use crate::graph::{Graph, Id, Program, Value};

/// The nodes that `roots` depend on, each with its stand-in if it has one. What a stand-in is made of comes before the
/// node that it stands for, and all else keeps its order.
pub(crate) fn with_stand_ins<'g>(
    graph: &'g Graph,
    roots: &[Id],
    mut stand_in: impl FnMut(Value<'g>) -> Option<Value<'g>>,
) -> Vec<(Value<'g>, Option<Value<'g>>)> {
    let mut order = Vec::new();
    let mut listed = HashSet::new();
    for node in graph.reachable(roots).into_iter().map(|id| graph.value(id)) {
        if listed.contains(&node.id) {
            continue;
        }
        let other = stand_in(node);
        if let Some(other) = other {
            let parts = graph.reachable_until(&[other.id], |id| listed.contains(&id));
            order.extend(parts.into_iter().filter(|&id| listed.insert(id)).map(|id| (graph.value(id), None)));
        }
        if listed.insert(node.id) {
            order.push((node, other));
        }
    }
    order
}

/// Rebuilds `program` in `into`, with each node that has a stand-in replaced by it.
pub(super) fn replace<'g, 'h>(
    program: &Program<'g>,
    into: &'h Graph,
    stand_in: impl FnMut(Value<'g>) -> Option<Value<'g>>,
) -> Result<Program<'h>> {
    let roots = program.roots();
    let mut rebuilt: HashMap<Id, Value<'h>> = HashMap::new();
    for (old, other) in with_stand_ins(program.graph, &roots, stand_in) {
        let node = old.node();
        let new = match other {
            Some(other) => rebuilt[&other.id],
            None => into.copy(&node, &node.operands.iter().map(|operand| rebuilt[operand]).collect::<Vec<_>>()),
        };
        rebuilt.insert(old.id, new);
    }
    program.graph.check()?;
    into.check()?;
    Ok(program.with_roots(into, &roots.iter().map(|root| rebuilt[root]).collect::<Vec<_>>()))
}
