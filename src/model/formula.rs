//! What a node computes if no operator of ONNX says it.

use crate::error::Result;
use crate::graph::Value;

/// The operator of a node that has a [`Formula`].
pub(super) const OPERATOR: &str = "backdrive.Formula";

/// How a tensor follows from others.
pub(crate) trait Formula: Send + Sync {
    /// What tells it from other formulas.
    fn text(&self) -> String;

    /// The names of the tensors that it reads. There is at least one.
    fn operands(&self) -> Vec<String>;

    /// Whether it calls `last`.
    fn takes_last(&self) -> bool {
        false
    }

    fn lower<'g>(&self, operands: &[Value<'g>]) -> Result<Value<'g>>;
}
