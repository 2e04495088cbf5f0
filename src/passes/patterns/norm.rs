//! Layer normalisation, as opsets before 17 have it: `(x − mean(x)) / √(mean((x − mean(x))²) + epsilon)`.

use super::terms::{close, number, operands_of, unbroadcast, unscaled};
use crate::graph::{Func, Op, Reduction, Value};

/// A row is never cut between workgroups, so longer ones are better off as reductions.
const LONGEST_ROW: usize = 1 << 16;

pub(super) fn layer_norm(node: Value) -> Option<Value> {
    let (centred, deviation) = quotient(node)?;
    let [sum] = operands_of(Func::Sqrt, deviation)?;
    let [a, b] = operands_of(Func::Add, sum)?;
    let (variance, epsilon) = if a.is_constant() { (b, number(a)?) } else { (a, number(b)?) };
    let (squares, axis) = mean_of(variance)?;
    let [x, mean] = operands_of(Func::Sub, centred)?;
    if operands_of(Func::Mul, squares)? != [centred; 2] || mean_of(unbroadcast(mean))? != (x, axis) {
        return None;
    }
    // The channels of pictures are last in memory, where the two transposes cancel. Other axes would need copies.
    let last = x.rank() - 1;
    let makes_rows = axis == last || axis > 0 && axis + 2 == last;
    (makes_rows && x.dim(axis) <= LONGEST_ROW).then(|| x.move_axis(axis, last).normalize(epsilon).move_axis(last, axis))
}

/// `(a, b)` for `a / b` and for `a · (1 / b)`, with `b` as it is before it is broadcast.
fn quotient(node: Value) -> Option<(Value, Value)> {
    if let Some([dividend, divisor]) = operands_of(Func::Div, node) {
        return Some((dividend, unbroadcast(divisor)));
    }
    let [a, b] = operands_of(Func::Mul, node)?;
    [(a, b), (b, a)].into_iter().find_map(|(dividend, reciprocal)| {
        let [one, divisor] = operands_of(Func::Div, unbroadcast(reciprocal))?;
        (number(one)? == 1.0).then_some((dividend, divisor))
    })
}

/// What `mean` is the mean of, and along which one axis.
fn mean_of(mean: Value) -> Option<(Value, usize)> {
    let (sum, factor) = unscaled(mean);
    let Op::Reduce { kind: Reduction::Sum, axes } = sum.op() else { return None };
    let terms = sum.operand(0);
    (axes.len() == 1 && close(factor, 1.0 / terms.dim(axes.start) as f64)).then_some((terms, axes.start))
}
