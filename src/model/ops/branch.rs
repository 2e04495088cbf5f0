//! If. Its branches are part of the network, and their results are its operands after the condition.

use super::Typed;
use super::call::{self, Call};
use crate::error::{Result, ensure, error};
use crate::graph::Value;

/// The truth of a condition, unless only a step can tell.
pub(in crate::model) fn decided(condition: Value) -> Result<Option<bool>> {
    ensure!(condition.len() == 1, Shape, "a condition must be one truth value, not of shape {:?}", condition.shape());
    Ok(if condition.is_constant() { Some(call::known(condition)?[0] != 0.0) } else { None })
}

pub(super) fn choose<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let (condition, results) = (c.operand(0)?, c.node.outputs.len());
    let taken = decided(condition)?;
    let result = |index: usize| {
        let [yes, no] = [1 + index, 1 + results + index];
        if let Some(taken) = taken {
            let chosen = if taken { yes } else { no };
            return Ok(c.like(chosen, c.operand(chosen)?));
        }
        let [a, b] = [c.operand(yes)?, c.operand(no)?];
        if a.shape() != b.shape() {
            let shapes = format!("{:?} and {:?}", a.shape(), b.shape());
            return Err(error!(Unsupported, "its branches give shapes {shapes}, and an input chooses between them")
                .hint("shapes are fixed when a step is compiled; export the model with the condition as a constant"));
        }
        Ok(c.like(yes, condition.reshape(&[]).select(a, b)))
    };
    (0..results).map(result).collect()
}
