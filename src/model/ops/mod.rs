//! ONNX's operators as formulas over the primitives.

use super::network::{Kind, Node};
use crate::error::{Result, error};
use crate::graph::{Graph, Value};

#[derive(Clone, Copy)]
pub(super) struct Typed<'g> {
    pub value: Value<'g>,
    pub kind: Kind,
}

pub(super) fn check_supported(_: &[&Node]) -> Result<()> {
    Ok(())
}

pub(super) fn fixed_operands(_: &Node, _: bool) -> Vec<&str> {
    Vec::new()
}

pub(super) fn lower<'g>(_: &'g Graph, _: &Node, _: i64, _: Vec<Option<Typed<'g>>>) -> Result<Vec<Typed<'g>>> {
    Err(error!(Unsupported, "no operator is supported yet"))
}
