//! The numbers in small constants, which exporters often spell as arithmetic on shapes and casts.

use crate::graph::{Op, Value};
use crate::reference;

/// The most elements that the oracle computes for any one node of a constant.
const ELEMENTS: usize = 1 << 20;

/// The number that fills `x`, if it is a constant that is cheap to compute.
pub(crate) fn number(x: Value) -> Option<f64> {
    x.as_scalar().or_else(|| {
        let elements = elements(x)?;
        let first = *elements.first()?;
        elements.iter().all(|&element| element == first).then_some(first)
    })
}

/// The lowest element of `x`, or a lower number, if it is a constant that is cheap to compute and holds no NaN.
pub(crate) fn lowest(x: Value) -> Option<f64> {
    let elements = elements(x).filter(|elements| !elements.iter().any(|element| element.is_nan()))?;
    elements.into_iter().reduce(f64::min)
}

/// The elements of the node that `x` is a view of.
fn elements(x: Value) -> Option<Vec<f64>> {
    if !x.is_constant() {
        return None;
    }
    let source = x.source();
    let is_cheap = |id| {
        let node = x.graph.node(id);
        let is_product = matches!(node.op, Op::MatMul | Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Attention(_));
        node.len() <= ELEMENTS && !is_product && !matches!(node.op, Op::Loop(..))
    };
    let all_cheap = x.graph.reachable(&[source.id]).into_iter().all(is_cheap);
    all_cheap.then(|| reference::constant(source).ok())?
}
