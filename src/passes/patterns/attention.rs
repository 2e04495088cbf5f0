//! Attention: a product, scales and masks in any order, a softmax and another product.

use super::terms::{number, operands_of, scaled, unbroadcast, unscaled};
use crate::graph::{Attention, Bits, Func, Mask, Op, RowFunc, Value};

/// The most masks and reshapes between the first product and the softmax, and the most views behind an operand.
const DEPTH: usize = 8;

/// `mask(scale · product)`
struct Scores<'g> {
    product: Value<'g>,
    scale: f64,
    /// The innermost first. Each has the shape that the scores have where it applies.
    masks: Vec<(Mask, Value<'g>)>,
}

pub(super) fn attention(node: Value) -> Option<Value> {
    let weights = regrouped(Some(node).filter(|node| node.op() == Op::MatMul)?.operand(0));
    let guarded = without_nan(weights);
    let softmax = guarded.map_or(weights, regrouped);
    let scores = scores(Some(softmax).filter(|x| x.op() == Op::Row(RowFunc::Softmax))?.operand(0), 1.0, DEPTH)?;

    // A mask repeats along whole axes only in the shape in which it was applied, so the heads take that shape.
    let shape = scores.masks.last().map_or(scores.product, |mask| mask.1).shape();
    let heads = &shape[..shape.len() - 2];
    let (q, q_scale) = unscaled_behind_views(scores.product.operand(0), DEPTH);
    let (k, k_scale) = unscaled_behind_views(scores.product.operand(1), DEPTH);
    let v = node.operand(1);
    // Two dense layers with a softmax between them are faster with their weights packed.
    if k.is_constant() && v.is_constant() && heads.iter().all(|&len| len == 1) {
        return None;
    }
    let (mask, mask_operand) = joined(&scores.masks, &shape)?;
    let matrices = [q, k.transposed(), v].map(|x| x.reshape(&[heads, &x.shape()[x.rank() - 2..]].concat()));
    let operands: Vec<_> = matrices.into_iter().chain(mask_operand).collect();
    let scale = Bits::new(scores.scale * q_scale * k_scale);
    Some(Attention { scale, mask, zeroes_closed_rows: guarded.is_some() }.of(&operands).reshape(&node.shape()))
}

/// Looks through a reshape that only regroups the heads.
fn regrouped(x: Value) -> Value {
    let keeps_matrices = |x: Value| x.rank() >= 2 && x.operand(0).shape().ends_with(&x.shape()[x.rank() - 2..]);
    if matches!(x.op(), Op::Reshape(_)) && keeps_matrices(x) { x.operand(0) } else { x }
}

/// The p of `Where(IsNaN(p), 0, p)`, with which PyTorch's exporters mend the rows that a mask closes wholly.
fn without_nan(value: Value) -> Option<Value> {
    let [is_nan, zero, p] = operands_of(Func::Select, value)?;
    let [is_not_finite, is_within_range] = operands_of(Func::Mul, is_nan)?;
    let [one, is_infinite] = operands_of(Func::Sub, is_within_range)?;
    let [largest, size] = operands_of(Func::Less, is_infinite)?;
    let tests_p = operands_of(Func::NonFinite, is_not_finite)? == [p] && operands_of(Func::Abs, size)? == [p];
    (tests_p && number(zero)? == 0.0 && number(one)? == 1.0 && number(largest)? >= 1.0).then_some(p)
}

/// `value · outer` as scores.
fn scores(value: Value, outer: f64, depth: usize) -> Option<Scores> {
    let (value, factor) = unscaled(value);
    let scale = outer * factor;
    let behind = |x| scores(x, scale, depth.checked_sub(1)?);
    let (mut found, mask) = match (value.op(), &value.operands()[..]) {
        _ if value.is_constant() => return None,
        (Op::MatMul, _) => return Some(Scores { product: value, scale, masks: Vec::new() }),
        (Op::Reshape(_), &[x]) if regrouped(value) == x => return behind(x),
        (Op::Map(Func::Add), &[a, b]) => {
            let (found, added) = behind(a).zip(Some(b)).or_else(|| behind(b).zip(Some(a)))?;
            (found, (Mask::Added, scaled(narrowest(added), scale)))
        }
        (Op::Map(Func::Select), &[test, yes, no]) => {
            let (found, fill, closed) = match number(yes) {
                Some(fill) => (behind(no)?, fill, narrowest(test)),
                None => (behind(yes)?, number(no)?, narrowest(test).equal(0.0)),
            };
            (found, (Mask::Filled(Bits::new(fill * scale)), closed))
        }
        _ => return None,
    };
    found.masks.push((mask.0, mask.1.broadcast(&value.shape())));
    Some(found)
}

/// One mask for scores of this shape that does the work of all, if there is such a one.
fn joined<'g>(masks: &[(Mask, Value<'g>)], shape: &[usize]) -> Option<(Mask, Option<Value<'g>>)> {
    let fitted = |operand: Value<'g>| narrowest(operand.reshape(shape));
    match masks {
        [] => return Some((Mask::None, None)),
        [(mask, operand)] => return Some((*mask, Some(fitted(*operand)))),
        _ => {}
    }
    // To fill with −∞ is to add it. A finite filling differs from any sum in a row that it closes wholly.
    let terms = masks.iter().map(|&(mask, operand)| match mask {
        Mask::Filled(fill) => (fill.get() == f64::NEG_INFINITY).then(|| fitted(operand).select(fill.get(), 0.0)),
        _ => Some(fitted(operand)),
    });
    Some((Mask::Added, terms.collect::<Option<Vec<_>>>()?.into_iter().reduce(|sum, term| sum + term)))
}

/// `value` with length 1 along each axis along which it only repeats.
fn narrowest(value: Value) -> Value {
    let value = unbroadcast(value);
    let strides = value.view().1.strides;
    (0..value.rank()).filter(|&axis| strides[axis] == 0).fold(value, |value, axis| value.narrow(axis, 0, 1))
}

/// `(x, factor)` such that `value` is `x · factor`, wherever among its views the factor was applied.
fn unscaled_behind_views(value: Value, depth: usize) -> (Value, f64) {
    let (value, outer) = unscaled(value);
    if depth == 0 || !value.node().op.is_view() {
        return (value, outer);
    }
    let (x, inner) = unscaled_behind_views(value.operand(0), depth - 1);
    (value.graph.copy(&value.node(), &[x]), outer * inner)
}
