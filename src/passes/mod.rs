//! Graph rewrites. Each takes a program and gives the same program in a cheaper form.
//!
//! They run after differentiation, so one rule serves the forward and the backward pass.

mod batch;
mod constants;
mod layout;
mod loss_scale;
mod simplify;
mod split;
mod weights;

pub(crate) use batch::batch;
pub(crate) use constants::elements;
pub(crate) use loss_scale::{STATE as LOSS_SCALE, scale_losses};
pub(crate) use split::{Parts, split};

use crate::error::Result;
use crate::graph::{Graph, Program, Value};

/// Optimises `program` into the empty graph `into`.
pub(crate) fn optimize<'h>(program: &Program, into: &'h Graph) -> Result<Program<'h>> {
    // The graphs in between are dropped at the end, and with them the weights that were folded away.
    let between: [Graph; 4] = Default::default();
    let program = apply(program, &between[0], simplify::rule)?;
    let program = layout::run(&program, &between[1])?;
    let program = weights::run(&program, &between[2])?;
    let program = apply(&program, &between[3], constants::rule)?;
    apply(&program, into, simplify::rule)
}

/// Rebuilds `program` in `into`, with `rule(into, old node, new operands)` giving each new node.
fn apply<'g, 'h>(
    program: &Program<'g>,
    into: &'h Graph,
    mut rule: impl FnMut(&'h Graph, Value<'g>, &[Value<'h>]) -> Value<'h>,
) -> Result<Program<'h>> {
    let roots = program.graph.rewrite(&program.roots(), |old, operands| rule(into, old, operands));
    into.check()?;
    Ok(program.with_roots(into, &roots))
}
