//! Recognises functions that exporters write out in several nodes.
//!
//! A pattern gives a node a *stand-in*: an equal value, made with one larger primitive from the pattern's operands. The
//! nodes in between stay as they are for whatever else reads them. Differentiation and the pattern pass find the same
//! stand-ins, so a forward pass and its backward pass share them.

mod activations;
mod attention;
mod norm;
mod terms;

use crate::graph::Value;

pub(crate) fn stand_in(node: Value) -> Option<Value> {
    if node.is_constant() {
        return None;
    }
    activations::activation(node).or_else(|| norm::layer_norm(node)).or_else(|| attention::attention(node))
}
