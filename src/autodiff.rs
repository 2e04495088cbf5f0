//! Reverse-mode differentiation as a graph rewrite: one rule per primitive, which emits ordinary nodes.
//!
//! The rules are closed: what they emit has rules too. So a Hessian-vector product is the gradient of a gradient, and
//! forward mode is the transpose of a backward pass.

pub(crate) mod constants;
mod hazards;
mod loops;
mod second;

use std::collections::{HashMap, HashSet};
use std::f64::consts::FRAC_2_SQRT_PI;

use hazards::{Dropped, Guard, is_sum_of_powers};
use loops::Loops;

use crate::error::error;
use crate::graph::{Func, Graph, Id, Mask, Op, Reduction, RowFunc, Value, ids, inverse};
use crate::order::Order;
use crate::passes::{adjoints, stand_in, with_stand_ins};

/// The gradient of `sum(y · seed)` for each of `wrt`, or `None` where `y` does not depend on it.
/// `wrt` may name any nodes, and `seed` is broadcast to the shape of `y`.
pub(crate) fn backward<'g>(y: Value<'g>, seed: Value<'g>, wrt: &[Value<'g>]) -> Vec<Option<Value<'g>>> {
    let graph = y.graph;
    let seed = graph.apply(Op::ScaleLoss, &[seed]).broadcast(&y.shape());
    let slopes = propagate(graph, &[(y, seed)], wrt, Guard::Cheapest);
    // A dependence only through steps, such as a comparison, has slope 0. That differs from no dependence.
    let reached: HashSet<Id> = graph.reachable(&[y.id]).into_iter().collect();
    let slope = |(x, slope): (&Value<'g>, Option<Value<'g>>)| match slope {
        Some(slope) => Some(graph.apply(Op::UnscaleLoss, &[slope])),
        None => reached.contains(&x.id).then(|| graph.full(&x.shape(), 0.0)),
    };
    wrt.iter().zip(slopes).map(slope).collect()
}

/// Like [`backward`], for a gradient that may be differentiated again. Each of `seeds` is a node with its gradient, and
/// a result is `None` where it is plainly 0.
///
/// It has no loss scaling, so it is not for half precision. A pass that has cannot be differentiated.
pub(crate) fn pullback<'g>(seeds: &[(Value<'g>, Value<'g>)], wrt: &[Value<'g>]) -> Vec<Option<Value<'g>>> {
    match wrt.first() {
        Some(x) => propagate(x.graph, seeds, wrt, Guard::Differentiable),
        None => Vec::new(),
    }
}

/// Forward mode: how each of `ys` changes, or `None` where it plainly does not. Each of `tangents` is an input with the
/// direction in which it moves.
pub(crate) fn pushforward<'g>(ys: &[Value<'g>], tangents: &[(Value<'g>, Value<'g>)]) -> Vec<Option<Value<'g>>> {
    let Some(graph) = ys.first().map(|y| y.graph) else { return Vec::new() };
    // A backward pass without guards is linear in its seeds. Its own gradient is then its transpose, which does not
    // read them.
    let placeholders: Vec<_> = ys.iter().map(|y| graph.input(&y.shape())).collect();
    let seeds: Vec<_> = ys.iter().copied().zip(placeholders.iter().copied()).collect();
    let inputs: Vec<_> = tangents.iter().map(|&(input, _)| input).collect();
    let slopes = propagate(graph, &seeds, &inputs, Guard::Absent);
    let with_directions = slopes.into_iter().zip(tangents).filter_map(|(slope, &(_, dx))| Some((slope?, dx)));
    pullback(&with_directions.collect::<Vec<_>>(), &placeholders)
}

/// Takes `seeds`, each a node with its gradient, back to `wrt`. The gradient is `None` where it is plainly 0.
fn propagate<'g>(
    graph: &'g Graph,
    seeds: &[(Value<'g>, Value<'g>)],
    wrt: &[Value<'g>],
    guard: Guard,
) -> Vec<Option<Value<'g>>> {
    // A stand-in passes by the nodes inside its pattern, and an inner node that is asked for may be one of them.
    let only_inputs = wrt.iter().all(|x| matches!(x.node().op, Op::Input(_)));
    let roots: Vec<Id> = seeds.iter().map(|(y, _)| y.id).collect();
    let order = with_stand_ins(graph, &roots, |node| {
        second::plain_form(node).or_else(|| if only_inputs { stand_in(node) } else { None })
    });
    let mut varies: HashSet<Id> = ids(wrt).into_iter().collect();
    let mut loops = Loops::default();
    for &(node, _) in &order {
        if node.node().operands.iter().any(|operand| varies.contains(operand)) {
            varies.insert(node.id);
            loops.expect(node);
        }
    }
    let mut slopes = Slopes::default();
    seeds.iter().for_each(|&(y, dy)| slopes.add(y, dy));
    for &(y, stand_in) in order.iter().rev() {
        let dy = slopes.total(y);
        if let Op::Loop(..) = y.node().op {
            for (x, dx) in loops.take(y, dy, guard, |x| varies.contains(&x.id)) {
                slopes.add(x, dx);
                slopes.note(x, Dropped::Never);
            }
            continue;
        }
        let Some(dy) = dy else { continue };
        let dropped = slopes.dropped.get(&y.id).copied().unwrap_or(Dropped::Never);
        if let Some(stand_in) = stand_in {
            slopes.note(stand_in, dropped);
            slopes.add(stand_in, dy);
            continue;
        }
        let mut offset = 0;
        for (index, x) in y.operands().into_iter().enumerate() {
            let op = y.op();
            offset += if let Op::Concat(axis) = op { x.dim(axis) } else { 0 };
            match op {
                _ if !varies.contains(&x.id) => continue,
                Op::Concat(axis) => slopes.add(x, dy.narrow(axis, offset - x.dim(axis), x.dim(axis))),
                Op::Slice { axis, start, step, .. } => slopes.add_part(x, Part { axis, start, step, dy }),
                _ => match rule(y, dy, index) {
                    Some(dx) => slopes.add(x, dropped.guard(guard, y, dy, dx)),
                    None => continue,
                },
            }
            slopes.note(x, dropped.of_operand(y, index));
        }
    }
    wrt.iter().map(|x| slopes.sums.get(&x.id).copied()).collect()
}

/// The gradient `dy` of a slice.
struct Part<'g> {
    axis: usize,
    start: usize,
    step: isize,
    dy: Value<'g>,
}

/// The gradients found so far. Those of a node's slices wait until all are known.
#[derive(Default)]
struct Slopes<'g> {
    sums: HashMap<Id, Value<'g>>,
    parts: HashMap<Id, Vec<Part<'g>>>,
    dropped: HashMap<Id, Dropped>,
}

impl<'g> Slopes<'g> {
    /// Takes in how one reader drops `x`. It is dropped only as far as all its readers do that.
    fn note(&mut self, x: Value<'g>, dropped: Dropped) {
        let known = self.dropped.entry(x.id).or_insert(dropped);
        if dropped < *known {
            *known = dropped;
        }
    }

    fn add(&mut self, x: Value<'g>, dx: Value<'g>) {
        self.sums.entry(x.id).and_modify(|sum| *sum = *sum + dx).or_insert(dx);
    }

    fn add_part(&mut self, x: Value<'g>, part: Part<'g>) {
        self.parts.entry(x.id).or_default().push(part);
    }

    /// The gradient of `x`, once all its readers have added theirs. Slices that tile an axis are concatenated, and any
    /// other is padded with zeros.
    fn total(&mut self, x: Value<'g>) -> Option<Value<'g>> {
        let mut parts = self.parts.remove(&x.id).unwrap_or_default();
        parts.order_by_key(|part| (part.axis, part.start));
        for parts in parts.chunk_by(|a, b| a.axis == b.axis) {
            let axis = parts[0].axis;
            let follows = |end, part: &Part| (part.start == end && part.step == 1).then(|| end + part.dy.dim(axis));
            if parts.iter().try_fold(0, follows) == Some(x.dim(axis)) {
                self.add(x, x.graph.concat(&parts.iter().map(|part| part.dy).collect::<Vec<_>>(), axis));
                continue;
            }
            let slices: Vec<_> = parts.iter().map(|part| (part.start, part.step, part.dy)).collect();
            self.add(x, adjoints::of_slices(x, axis, &slices));
        }
        self.sums.get(&x.id).copied()
    }
}

/// The share of operand `index` in the gradient `dy` of node `y`.
fn rule<'g>(y: Value<'g>, dy: Value<'g>, index: usize) -> Option<Value<'g>> {
    let (graph, x, last) = (y.graph, y.operand(0), y.rank().saturating_sub(1));
    let row = |func, operands: &[Value<'g>]| graph.apply(Op::Row(func), operands);
    Some(match (y.op(), index) {
        (Op::Map(func), _) => return element_rule(func, y, dy, index),
        (Op::Detach | Op::PoolIndex(_), _) | (Op::Warp(_) | Op::WarpBackward(_) | Op::Unpool(_), 1) => return None,
        (Op::Reshape(_), _) => dy.reshape(&x.shape()),
        (Op::Transpose(order), _) => dy.transpose(&inverse(&order)),
        (Op::Broadcast(_), _) => dy.sum(&(0..x.rank()).filter(|&axis| x.dim(axis) == 1).collect::<Vec<_>>()),
        (Op::Resample { axis, table }, _) => dy.resample(axis, table.transposed()),
        (Op::Gather { .. } | Op::ScatterAdd(_) | Op::Argsort { .. } | Op::Promised(_), _) => {
            return adjoints::of_indexing(y, dy, index);
        }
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
        (Op::Row(RowFunc::SoftmaxBackward), _) => second::of_softmax_backward(y, dy, index),
        (Op::Row(RowFunc::CrossEntropySlope), _) => second::of_cross_entropy_slope(y, dy, index),
        // Both operands of a Gram matrix xᵀx get their share from one product.
        (Op::MatMul, 0) if x == y.operand(1).transposed() => return None,
        (Op::MatMul, _) if x == y.operand(1).transposed() => y.operand(1).matmul(dy + mirrored(dy, y, MIRROR_DEPTH)),
        (Op::MatMul, 0) => dy.matmul(y.operand(1).transposed()),
        (Op::MatMul, _) => x.transposed().matmul(dy),
        (Op::Attention(attention), 0..3) => {
            graph.apply(Op::AttentionBackward(attention, index), &[y.operands(), vec![y, dy]].concat())
        }
        (Op::Attention(attention), _) if attention.mask == Mask::Added => {
            let repeated: Vec<_> = (0..y.rank()).filter(|&axis| y.operand(index).dim(axis) == 1).collect();
            attention.score_slopes(&y.operands(), dy).sum(&repeated)
        }
        (Op::Attention(_), _) => return None,
        (Op::Conv { window, groups }, 0) => dy.conv_transpose(y.operand(1), window, groups),
        (Op::ConvTranspose { window, groups }, 0) => dy.conv(y.operand(1), window, groups),
        (Op::MaxPool(window), _) => graph.apply(Op::Unpool(window), &[dy, graph.apply(Op::PoolIndex(window), &[x])]),
        (Op::Warp(_), _) => graph.apply(Op::WarpBackward([x.dim(1), x.dim(2)]), &[dy, y.operand(1)]),
        (Op::Unpool(window), _) => second::at_taps(dy, y.operand(1), window),
        (Op::WarpBackward(_), _) => dy.warp(y.operand(1), [x.dim(1), x.dim(2)]),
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
    let slope = |func| y.graph.map(func, &[x]);
    Some(match (func, index) {
        (Func::Neg, _) | (Func::Sub, 1) => -dy,
        (Func::Add | Func::Sub, _) | (Func::StraightThrough, 1) => dy,
        (Func::Abs, _) => dy * x.sign(),
        (Func::Sqrt, _) if is_sum_of_powers(x) => y.gate(dy * 0.5 / y),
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
        (Func::Gelu, _) => dy * slope(Func::GeluSlope),
        (Func::GeluTanh, _) => dy * slope(Func::GeluTanhSlope),
        (Func::Silu, _) => dy * slope(Func::SiluSlope),
        (Func::HardSwish, _) => dy * slope(Func::HardSwishSlope),
        (Func::Relu, _) => y.greater(0.0).gate(dy),
        (Func::Mul, _) => dy * other,
        (Func::Div, 0) => dy / b,
        (Func::Div, _) => -dy * y / b,
        (Func::Pow, 0) if b.as_scalar().is_some_and(|root| root > 0.0 && root < 1.0) && is_sum_of_powers(a) => {
            a.gate(dy * b * a.pow(b - 1.0))
        }
        // An exponent that varies may pass through 0, where this slope is 0 but changes with it.
        (Func::Pow, 0) if !b.is_constant() => (b.equal(0.0) * a.equal(0.0)).select(0.0, dy * b * a.pow(b - 1.0)),
        (Func::Pow, 0) => b.equal(0.0).select(0.0, dy * b * a.pow(b - 1.0)),
        (Func::Pow, _) => a.equal(0.0).select(0.0, dy * y * a.log()),
        (Func::Max, _) => x.equal(other).select(dy * 0.5, x.greater(other).gate(dy)),
        (Func::Min, _) => x.equal(other).select(dy * 0.5, x.less(other).gate(dy)),
        (Func::Gate | Func::Select, 1) => a.gate(dy),
        (Func::Select, 2) => a.select(0.0, dy),
        (Func::GeluSlope | Func::GeluTanhSlope | Func::SiluSlope | Func::HardSwishSlope, _) => {
            dy * second::curvature(func, x)?
        }
        (Func::Moment | Func::AdamDirection, _) => x.misfit(error!(Unsupported, "{func:?} has no gradient")),
        (
            Func::Sign | Func::Floor | Func::Round | Func::Random | Func::Gate | Func::Select | Func::StraightThrough,
            _,
        )
        | (Func::Quotient | Func::NonFinite | Func::Less | Func::LessOrEqual | Func::Equal, _) => return None,
    })
}
