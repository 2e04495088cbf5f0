//! Measures of a classifier's scores.

use std::collections::HashMap;

use super::{same_axis, sample_means};
use crate::graph::{Func, Id, Op, Reduction, RowFunc, Value};
use crate::reference;

/// The only axis after the batch that is longer than 1, else the last.
pub(crate) fn class_axis(shape: &[usize]) -> usize {
    let mut long = (1..shape.len()).filter(|&axis| shape[axis] > 1);
    match (long.next(), long.next()) {
        (Some(axis), None) => axis,
        _ => shape.len().saturating_sub(1),
    }
}

/// Logits in the shape of `scores`: the operand of the softmax that makes them, the logarithm of a mixture of
/// softmaxes, or else `scores` as they are.
pub(crate) fn logits(scores: Value) -> Value {
    behind_softmax(scores).or_else(|| log_of_mixture(scores)).unwrap_or(scores)
}

/// [`logits`] with the samples first and the classes last: `[n, classes]`, or `[n, …, classes]` where a sample
/// has several rows of them.
pub(crate) fn class_scores(scores: Value) -> Value {
    let rows = logits(scores).broadcast(&[vec![1; 2usize.saturating_sub(scores.rank())], scores.shape()].concat());
    let (axis, shape) = (class_axis(&rows.shape()), rows.shape());
    if rows.len() == shape[0] * shape[axis] { rows.reshape(&[shape[0], shape[axis]]) } else { rows }
}

/// Class numbers `[…]` as rows `[…, classes]` of zeros with a single 1.
pub(crate) fn one_hot(labels: Value, classes: usize) -> Value {
    labels.reshape(&[labels.shape(), vec![1]].concat()).equal(labels.graph.range(classes))
}

/// The cross-entropy `[n]` of [`class_scores`] against rows of probabilities.
pub(crate) fn cross_entropy<'g>(rows: Value<'g>, targets: Value<'g>) -> Value<'g> {
    sample_means(rows.cross_entropy(targets))
}

/// The true class's logit minus the best other one, `[n]`, for [`class_scores`] and [`one_hot`] rows.
pub(crate) fn margin<'g>(rows: Value<'g>, truth: Value<'g>) -> Value<'g> {
    let classes = [rows.rank() - 1];
    sample_means(truth.gate(rows).sum(&classes) - truth.select(f64::from(f32::MIN), rows).maximum(&classes))
}

/// Looks through views for a softmax along the class axis, and puts the same views on its operand.
fn behind_softmax(scores: Value) -> Option<Value> {
    let (mut views, mut x, mut axis) = (Vec::new(), scores, class_axis(&scores.shape()));
    while x.op().is_view() && x.rank() > 0 {
        axis = match x.op() {
            Op::Reshape(shape) => same_axis(&shape, axis, &x.operand(0).shape())?,
            Op::Transpose(order) => order[axis],
            _ => axis,
        };
        views.push(x);
        x = x.operand(0);
    }
    let found = x.op() == Op::Row(RowFunc::Softmax) && axis + 1 == x.rank();
    found.then(|| views.iter().rfold(x.operand(0), |inner, view| x.graph.copy(&view.node(), &[inner])))
}

/// The logarithm of sums and products of softmaxes and positive constants. It is taken term by term, so that a
/// probability that underflows keeps its gradient.
fn log_of_mixture(scores: Value) -> Option<Value> {
    let graph = scores.graph;
    let mixes = |x: Value| {
        let op = x.op();
        let sums = matches!(op, Op::Reduce { kind: Reduction::Sum, .. } | Op::Concat(_));
        !x.is_constant() && (sums || op.is_view() || matches!(op, Op::Map(Func::Add | Func::Mul | Func::Div)))
    };
    let order = graph.reachable_until(&[scores.id], |id| !mixes(graph.value(id)));
    let nodes = || order.iter().map(|&id| graph.value(id));
    let softmax = |x: Value| x.op() == Op::Row(RowFunc::Softmax);
    let positive = |x: Value| reference::constant(x.source()).is_ok_and(|values| values.iter().all(|&v| v > 0.0));
    let leaves = || nodes().filter(|&x| !mixes(x) && !softmax(x));
    if scores.is_constant() || !leaves().all(Value::is_constant) || !leaves().all(positive) {
        return None;
    }
    let mut logs: HashMap<Id, Value> = HashMap::new();
    for x in nodes() {
        let of = |index: usize| logs[&x.operand(index).id];
        let log = match x.op() {
            Op::Row(RowFunc::Softmax) => x.operand(0).log_softmax(x.rank() - 1),
            _ if !mixes(x) => x.log(),
            Op::Map(Func::Mul) => of(0) + of(1),
            Op::Map(Func::Div) => of(0) - of(1),
            Op::Map(_) => {
                let top = of(0).max(of(1)).detach();
                top + ((of(0) - top).exp() + (of(1) - top).exp()).log()
            }
            Op::Reduce { axes, .. } => {
                let axes: Vec<_> = axes.collect();
                let top = of(0).maximum(&axes).detach();
                top + (of(0) - top).exp().sum(&axes).log()
            }
            _ => graph.copy(&x.node(), &x.operands().iter().map(|operand| logs[&operand.id]).collect::<Vec<_>>()),
        };
        logs.insert(x.id, log);
    }
    Some(logs[&scores.id])
}
