//! Moves transposes towards the results until they meet their inverses and cancel.
//!
//! Importers wrap each channels-last convolution in a pair of transposes. After this pass the tensors between two
//! convolutions are channels-last as well.

use std::collections::HashSet;

use crate::error::Result;
use crate::graph::{Graph, Id, Op, Program, Value, View, inverse};
use crate::order::Order;

pub(super) fn run<'h>(program: &Program, into: &'h Graph) -> Result<Program<'h>> {
    // Inputs, and element-wise functions of them, keep their layout: an update then stays in place.
    let mut anchored: HashSet<Id> = HashSet::new();
    super::apply(program, into, |graph, old, operands| {
        let op = old.op();
        let follows = matches!(op, Op::Map(_) | Op::Reshape(_)) && operands.iter().any(|x| anchored.contains(&x.id));
        let stays = follows || matches!(op, Op::Input(_));
        let new = (!stays).then(|| sink(&op, operands)).flatten().unwrap_or_else(|| graph.copy(&old.node(), operands));
        anchored.extend(stays.then_some(new.id));
        new
    })
}

/// `op` of `operands`, computed in the layout that they had before they were transposed.
fn sink<'h>(op: &Op, operands: &[Value<'h>]) -> Option<Value<'h>> {
    match op {
        Op::Transpose(order) => return Some(reorder(operands[0], order)),
        Op::MatMul => return flattened_operand(operands[0], operands[1]),
        _ => {}
    }
    let (x, order) = operands.iter().find_map(|&operand| transposed(operand))?;
    let graph = x.graph;
    let all = || operands.iter().map(|&operand| reorder(operand, &inverse(&order))).collect::<Vec<_>>();
    let moved = match op.clone() {
        Op::Map(_) => graph.apply(op.clone(), &all()),
        Op::Concat(axis) => graph.concat(&all(), order[axis]),
        Op::Slice { axis, start, step, len } => x.slice(order[axis], start, step, len),
        Op::Resample { axis, table } => graph.apply(Op::Resample { axis: order[axis], table }, &[x]),
        Op::Reduce { kind, axes } => x.reduce(kind, &order[axes]),
        Op::Reshape(shape) => {
            let view = View::whole(&x.shape()).then(&Op::Transpose(order))?.reshaped(&shape)?;
            let mut axes: Vec<usize> = (0..shape.len()).collect();
            axes.order_by_key(|&axis| {
                std::cmp::Reverse(if shape[axis] == 1 { isize::MAX } else { view.strides[axis] })
            });
            let stored: Vec<usize> = axes.iter().map(|&axis| shape[axis]).collect();
            return Some(reorder(x.reshape(&stored), &inverse(&axes)));
        }
        _ => return None,
    };
    Some(reorder(moved, &order))
}

/// The operand and order of a transpose of computed data. Constants and broadcasts take any layout for free.
fn transposed(value: Value) -> Option<(Value, Vec<usize>)> {
    match value.op() {
        Op::Transpose(order) if !value.is_constant() && value.source().len() >= value.len() => {
            Some((value.operand(0), order))
        }
        _ => None,
    }
}

/// A transpose, unless a reshape or other weights can do its work.
fn reorder<'h>(x: Value<'h>, order: &[usize]) -> Value<'h> {
    let y = x.transpose(order);
    let Op::Transpose(order) = y.op() else { return y };
    let x = y.operand(0);
    if order.iter().filter(|&&axis| x.dim(axis) != 1).is_sorted() {
        // A reshape of a transpose has to go through `sink` again, or the transpose would be stuck behind it.
        return sink(&Op::Reshape(y.shape()), &[x]).unwrap_or_else(|| x.reshape(&y.shape()));
    }
    unflattened_result(x, &order).unwrap_or(y)
}

/// A dense layer that reads a flattened transpose reads the original, with its weights' rows reordered.
fn flattened_operand<'h>(flat: Value<'h>, weights: Value<'h>) -> Option<Value<'h>> {
    let (x, order) = transposed(Some(flat).filter(|flat| matches!(flat.op(), Op::Reshape(_)))?.operand(0))?;
    let weights = reorder_rows(weights, &flat.operand(0).shape(), &inverse(&order))?;
    Some(flat.graph.apply(Op::MatMul, &[x.reshape(&flat.shape()), weights]))
}

/// The backward pass of the above: a transpose within the rows of a dense layer's result moves into its weights.
fn unflattened_result<'h>(x: Value<'h>, order: &[usize]) -> Option<Value<'h>> {
    let product = Some(x).filter(|x| matches!(x.op(), Op::Reshape(_)))?.operand(0);
    let weights = Some(product).filter(|product| product.op() == Op::MatMul)?.operand(1);
    let weights = reorder_rows(weights.transposed(), &x.shape(), order)?.transposed();
    let shape: Vec<usize> = order.iter().map(|&axis| x.dim(axis)).collect();
    Some(x.graph.apply(Op::MatMul, &[product.operand(0), weights]).reshape(&shape))
}

/// Constant `weights`, whose rows stand for the last axes of `shape`, after those axes are put in `order`.
fn reorder_rows<'h>(weights: Value<'h>, shape: &[usize], order: &[usize]) -> Option<Value<'h>> {
    let (rows, columns) = (weights.dim(weights.rank() - 2), weights.dim(weights.rank() - 1));
    let first = (0..shape.len()).find(|&axis| shape[axis..].iter().product::<usize>() == rows)?;
    let leading_stay = order[..first].iter().enumerate().all(|(position, &axis)| position == axis);
    if !weights.is_constant() || weights.len() != rows * columns || !leading_stay {
        return None;
    }
    let order: Vec<usize> = order[first..].iter().chain([&shape.len()]).map(|axis| axis - first).collect();
    Some(weights.reshape(&[&shape[first..], &[columns]].concat()).transpose(&order).reshape(&weights.shape()))
}
