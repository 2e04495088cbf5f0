//! Decides how each attention runs: as a core, which may know its mask to be causal, or as plain products.

use std::collections::HashMap;

use super::{causal, stand_ins};
use crate::error::Result;
use crate::graph::{Attention, AttentionSizes, Graph, Mask, Op, Program};

/// `has_core` says whether the back end has a kernel for these sizes.
pub(super) fn run<'h>(
    program: &Program,
    into: &'h Graph,
    has_core: &dyn Fn(AttentionSizes) -> bool,
) -> Result<Program<'h>> {
    let nodes = program.graph.reachable(&program.roots());
    // The layers of a model share their mask, and reading it takes time.
    let mut causal_masks = HashMap::new();
    stand_ins::replace(program, into, |node| {
        let (Op::Attention(attention) | Op::AttentionBackward(attention, _)) = node.op() else { return None };
        let operands = node.operands();
        let (given, results) = operands.split_at(attention.arity());
        let sizes = attention.sizes(given);
        // A mask's gradient puts the probabilities in memory, and then the core would only compute them again.
        let has_scores =
            attention.mask == Mask::Added && nodes.binary_search(&attention.probabilities(given).id).is_ok();
        let is_causal = !has_scores
            && sizes.mask == sizes.queries * sizes.keys
            && has_core(AttentionSizes { mask: 0, ..sizes })
            && *causal_masks
                .entry((attention.mask, given[3].id))
                .or_insert_with(|| causal::is_causal(attention.mask, given[3]));
        if is_causal {
            let causal = Attention { mask: Mask::Causal, ..attention };
            let op = match node.op() {
                Op::AttentionBackward(_, index) => Op::AttentionBackward(causal, index),
                _ => Op::Attention(causal),
            };
            return Some(node.graph.apply(op, &[&given[..3], results].concat()));
        }
        (has_scores || !has_core(sizes)).then(|| match node.op() {
            Op::AttentionBackward(_, index) => attention.plain_gradient(given, results[1], index),
            _ => attention.probabilities(given).matmul(given[2]),
        })
    })
}
