//! Reads arithmetic with constants, in whatever order it was written.

use crate::graph::{Func, Op, Value};
use crate::reference;

/// The most elements in a node from which a number is computed. Exporters compute scales from shapes.
const FEW: usize = 64;

/// How many nodes deep a formula is followed.
const DEPTH: usize = 6;

/// The coefficients of 1, x, x² and x³.
pub(super) type Cubic = [f64; 4];

/// The number that fills a constant.
pub(super) fn number(value: Value) -> Option<f64> {
    let source = Some(value).filter(|value| value.is_constant())?.source();
    let graph = value.graph;
    let is_cheap = source.len() == 1 && graph.reachable(&[source.id]).iter().all(|&id| graph.node(id).len() <= FEW);
    is_cheap.then(|| reference::constant(source).ok()?.pop())?
}

/// Whether two numbers differ by no more than a few roundings to single precision.
pub(super) fn close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 5e-7 * b.abs()
}

/// The operands of `value`, if `func` makes it.
pub(super) fn operands_of<const N: usize>(func: Func, value: Value) -> Option<[Value; N]> {
    (value.node().op == Op::Map(func)).then(|| value.operands().try_into().ok())?
}

/// `(x, factor)` such that `value` is `x · factor`: first `value` itself, then with one more factor taken off each time.
pub(super) fn scalings(value: Value) -> impl Iterator<Item = (Value, f64)> {
    let peeled = std::iter::successors(Some((value, 1.0)), |&(value, outer)| {
        let (x, factor) = match (value.op(), &value.operands()[..]) {
            (Op::Map(Func::Mul), &[x, factor]) if factor.is_constant() => (x, number(factor)?),
            (Op::Map(Func::Mul), &[factor, x]) => (x, number(factor)?),
            (Op::Map(Func::Div), &[x, divisor]) => (x, 1.0 / number(divisor)?),
            _ => return None,
        };
        // A factor far from 1 may be there to keep what follows in range, and 0 or ∞ cannot be moved at all.
        (1e-6..=1e6).contains(&(outer * factor).abs()).then_some((x, outer * factor))
    });
    peeled.take(DEPTH)
}

/// The last of [`scalings`].
pub(super) fn unscaled(value: Value) -> (Value, f64) {
    scalings(value).last().unwrap_or((value, 1.0))
}

/// `value · factor`, with no node for a factor of 1.
pub(super) fn scaled(value: Value, factor: f64) -> Value {
    if close(factor, 1.0) { value } else { value * factor }
}

pub(super) fn unbroadcast(mut value: Value) -> Value {
    while matches!(value.node().op, Op::Broadcast(_)) {
        value = value.operand(0);
    }
    value
}

/// `value` as a polynomial in `x`.
pub(super) fn cubic(value: Value, x: Value) -> Option<Cubic> {
    cubic_within(value, x, DEPTH)
}

/// Whether `value` is that polynomial in `x`.
pub(super) fn is_cubic(value: Value, x: Value, wanted: Cubic) -> bool {
    cubic(value, x).is_some_and(|found| found.into_iter().zip(wanted).all(|(found, wanted)| close(found, wanted)))
}

fn cubic_within(value: Value, x: Value, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if value.is_constant() {
        return Some([number(value).filter(|number| number.is_finite())?, 0.0, 0.0, 0.0]);
    }
    let Op::Map(func @ (Func::Add | Func::Mul | Func::Div)) = value.op() else { return None };
    let a = cubic_within(value.operand(0), x, depth.checked_sub(1)?)?;
    let b = cubic_within(value.operand(1), x, depth - 1)?;
    let degree = |terms: Cubic| terms.iter().rposition(|&term| term != 0.0).unwrap_or(0);
    match func {
        Func::Add => Some(std::array::from_fn(|n| a[n] + b[n])),
        Func::Mul if degree(a) + degree(b) <= 3 => {
            Some(std::array::from_fn(|n| (0..=n).map(|i| a[i] * b[n - i]).sum()))
        }
        Func::Div if degree(b) == 0 && b[0] != 0.0 => Some(a.map(|term| term / b[0])),
        _ => None,
    }
}
