//! Reverse-mode differentiation as a graph rewrite: one rule per primitive, which emits ordinary nodes.

use std::collections::{HashMap, HashSet};
use std::f64::consts::FRAC_2_SQRT_PI;

use crate::error::error;
use crate::graph::{Func, Id, Op, Reduction, RowFunc, Table, Value, ids, inverse};

/// The gradient of `sum(y · seed)` for each of `wrt`, or `None` where `y` does not depend on it.
/// `wrt` may name any nodes, and `seed` is broadcast to the shape of `y`.
pub(crate) fn backward<'g>(y: Value<'g>, seed: Value<'g>, wrt: &[Value<'g>]) -> Vec<Option<Value<'g>>> {
    let graph = y.graph;
    let order = graph.reachable(&[y.id]);
    let mut varies: HashSet<Id> = ids(wrt).into_iter().collect();
    for &id in &order {
        if graph.node(id).operands.iter().any(|operand| varies.contains(operand)) {
            varies.insert(id);
        }
    }
    let mut slopes = HashMap::from([(y.id, graph.apply(Op::ScaleLoss, &[seed]).broadcast(&y.shape()))]);
    for &id in order.iter().rev() {
        let Some(&dy) = slopes.get(&id) else { continue };
        let (y, mut offset) = (graph.value(id), 0);
        for (index, x) in y.operands().into_iter().enumerate() {
            let dx = match y.node().op {
                Op::Concat(axis) => {
                    offset += x.dim(axis);
                    Some(dy.narrow(axis, offset - x.dim(axis), x.dim(axis)))
                }
                _ => varies.contains(&x.id).then(|| rule(y, dy, index)).flatten(),
            };
            if let Some(dx) = dx.filter(|_| varies.contains(&x.id)) {
                slopes.entry(x.id).and_modify(|sum| *sum = *sum + dx).or_insert(dx);
            }
        }
    }
    // A dependence only through steps, such as a comparison, has slope 0. That differs from no dependence.
    let reached = |x: &&Value| order.binary_search(&x.id).is_ok();
    let slope = |x: &Value| match slopes.get(&x.id) {
        Some(&slope) => graph.apply(Op::UnscaleLoss, &[slope]),
        None => graph.full(&x.shape(), 0.0),
    };
    wrt.iter().map(|x| Some(x).filter(reached).map(slope)).collect()
}

/// The share of operand `index` in the gradient `dy` of node `y`.
fn rule<'g>(y: Value<'g>, dy: Value<'g>, index: usize) -> Option<Value<'g>> {
    let (graph, x, last) = (y.graph, y.operand(0), y.rank().saturating_sub(1));
    let row = |func, operands: &[Value<'g>]| graph.apply(Op::Row(func), operands);
    Some(match (y.op(), index) {
        (Op::Map(func), _) => return element_rule(func, y, dy, index),
        (Op::Detach | Op::PoolIndex(_), _) | (Op::Warp(_), 1) => return None,
        (Op::Reshape(_), _) => dy.reshape(&x.shape()),
        (Op::Transpose(order), _) => dy.transpose(&inverse(&order)),
        (Op::Broadcast(_), _) => dy.sum(&(0..x.rank()).filter(|&axis| x.dim(axis) == 1).collect::<Vec<_>>()),
        (Op::Slice { axis, start, step, len }, _) => {
            let picks = (0..len as isize).map(|i| start.checked_add_signed(i * step));
            dy.resample(axis, Table::gather(x.dim(axis), picks).transposed())
        }
        (Op::Resample { axis, table }, _) => dy.resample(axis, table.transposed()),
        (Op::Reduce { kind: Reduction::Sum, .. }, _) => dy.broadcast(&x.shape()),
        (Op::Reduce { kind: Reduction::Max, axes }, _) => {
            let winners = x.equal(y);
            winners.gate(dy / winners.sum(&axes.collect::<Vec<_>>()))
        }
        (Op::Row(RowFunc::Softmax), _) => row(RowFunc::SoftmaxBackward, &[y, dy]),
        (Op::Row(RowFunc::LogSoftmax), _) => dy - y.exp() * dy.sum(&[last]),
        (Op::Row(RowFunc::CrossEntropy), 0) => row(RowFunc::CrossEntropySlope, &y.operands()) * dy,
        (Op::Row(RowFunc::CrossEntropy), _) => -x.log_softmax(last) * dy,
        (Op::Row(RowFunc::Normalize(epsilon)), _) => row(RowFunc::NormalizeBackward(epsilon), &[x, dy]),
        // Both operands of a Gram matrix xᵀx get their share from one product.
        (Op::MatMul, 0) if x == y.operand(1).transposed() => return None,
        (Op::MatMul, _) if x == y.operand(1).transposed() => y.operand(1).matmul(dy + mirrored(dy, y, MIRROR_DEPTH)),
        (Op::MatMul, 0) => dy.matmul(y.operand(1).transposed()),
        (Op::MatMul, _) => x.transposed().matmul(dy),
        (Op::Conv { window, groups }, 0) => dy.conv_transpose(y.operand(1), window, groups),
        (Op::ConvTranspose { window, groups }, 0) => dy.conv(y.operand(1), window, groups),
        (Op::MaxPool(window), _) => graph.apply(Op::Unpool(window), &[dy, graph.apply(Op::PoolIndex(window), &[x])]),
        (Op::Warp(_), _) => graph.apply(Op::WarpBackward([x.dim(1), x.dim(2)]), &[dy, y.operand(1)]),
        (op, _) => y.operand(index).misfit(error!(Unsupported, "operand {index} of {op:?} has no gradient")),
    })
}

/// Element-wise functions between a Gram matrix and its gradient that [`mirrored`] looks through.
const MIRROR_DEPTH: usize = 6;

/// The transpose of `x`. What is made element by element from the symmetric matrix `gram` is made again from its other
/// operands' transposes, so that it can be fused with `x` rather than wait for it in memory.
fn mirrored<'g>(x: Value<'g>, gram: Value<'g>, depth: usize) -> Value<'g> {
    match x.op() {
        _ if x == gram || x.source().len() == 1 => x,
        Op::Map(func) if depth > 0 => {
            let operands: Vec<_> = x.operands().into_iter().map(|operand| mirrored(operand, gram, depth - 1)).collect();
            x.graph.map(func, &operands)
        }
        _ => x.transposed(),
    }
}

fn element_rule<'g>(func: Func, y: Value<'g>, dy: Value<'g>, index: usize) -> Option<Value<'g>> {
    let operands = y.operands();
    let (x, a, b) = (operands[index], operands[0], operands[operands.len() - 1]);
    let other = if index == 0 { b } else { a };
    Some(match (func, index) {
        (Func::Neg, _) | (Func::Sub, 1) => -dy,
        (Func::Add | Func::Sub, _) => dy,
        (Func::Abs, _) => dy * x.sign(),
        (Func::Sqrt, _) => dy * 0.5 / y,
        (Func::Exp, _) => dy * y,
        (Func::Expm1, _) => dy * x.exp(),
        (Func::Log, _) => dy / x,
        (Func::Log1p, _) => dy / (1.0 + x),
        (Func::Sin, _) => dy * x.cos(),
        (Func::Cos, _) => -dy * x.sin(),
        (Func::Atan, _) => dy / (1.0 + x * x),
        (Func::Tanh, _) => dy * (1.0 - y * y),
        (Func::Erf, _) => dy * FRAC_2_SQRT_PI * (-(x * x)).exp(),
        (Func::Sigmoid, _) => dy * y * (1.0 - y),
        (Func::Softplus, _) => dy * x.sigmoid(),
        (Func::Relu, _) => y.greater(0.0).gate(dy),
        (Func::Mul, _) => dy * other,
        (Func::Div, 0) => dy / b,
        (Func::Div, _) => -dy * y / b,
        (Func::Pow, 0) => b.equal(0.0).select(0.0, dy * b * a.pow(b - 1.0)),
        (Func::Pow, _) => a.equal(0.0).select(0.0, dy * y * a.log()),
        (Func::Max, _) => x.equal(other).select(dy * 0.5, x.greater(other).gate(dy)),
        (Func::Min, _) => x.equal(other).select(dy * 0.5, x.less(other).gate(dy)),
        (Func::Gate | Func::Select, 1) => a.gate(dy),
        (Func::Select, 2) => a.select(0.0, dy),
        (Func::Moment | Func::AdamDirection, _) => x.misfit(error!(Unsupported, "{func:?} has no gradient")),
        (Func::Sign | Func::Floor | Func::Round | Func::Random | Func::Gate | Func::Select, _)
        | (Func::Quotient | Func::NonFinite | Func::Less | Func::LessOrEqual | Func::Equal, _) => return None,
    })
}
