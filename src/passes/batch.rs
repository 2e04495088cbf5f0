//! Makes a graph that was built for one sample take many.

use crate::error::error;
use crate::graph::{Op, Value, ids};

/// `roots` for each of several samples, stacked along a new first axis.
///
/// Each pair gives a node of the one-sample graph and its stacked values, whose shape has one more axis in front.
/// A root that depends on none of them comes back as it is, without the new axis.
pub(crate) fn batch<'g>(roots: &[Value<'g>], pairs: &[(Value<'g>, Value<'g>)]) -> Vec<Value<'g>> {
    let Some(&(_, first)) = pairs.first() else { return roots.to_vec() };
    let (graph, samples) = (first.graph, first.dim(0));
    let stacked = |shape: &[usize]| [&[samples], shape].concat();
    graph.rewrite(&ids(roots), |old, operands: &[Value<'g>]| {
        if let Some(&(_, many)) = pairs.iter().find(|(one, _)| *one == old) {
            return many;
        }
        let single = old.operands();
        if operands == single {
            return old;
        }
        let all: Vec<_> = operands.iter().zip(&single).map(|(x, one)| x.broadcast(&stacked(&one.shape()))).collect();
        let (x, shape) = (all[0], stacked(&old.shape()));
        // Operators on pictures have a batch axis already, which takes the samples in.
        let merged = |i: usize| all[i].reshape(&[&[samples * single[i].dim(0)], &single[i].shape()[1..]].concat());
        match old.op() {
            Op::Reshape(_) => x.reshape(&shape),
            Op::Broadcast(_) => x.broadcast(&shape),
            Op::Transpose(order) => {
                x.transpose(&[0].into_iter().chain(order.iter().map(|a| a + 1)).collect::<Vec<_>>())
            }
            Op::Slice { axis, start, step, len } => x.slice(axis + 1, start, step, len),
            Op::Concat(axis) => graph.concat(&all, axis + 1),
            Op::Resample { axis, table } => graph.apply(Op::Resample { axis: axis + 1, table }, &all),
            Op::Reduce { kind, axes } => graph.apply(Op::Reduce { kind, axes: axes.start + 1..axes.end + 1 }, &all),
            Op::MatMul => operands[0].matmul(operands[1]),
            Op::Conv { .. } | Op::ConvTranspose { .. } if operands[1] != single[1] => {
                x.misfit(error!(Unsupported, "a convolution's weights cannot differ between samples"))
            }
            op @ (Op::Conv { .. } | Op::ConvTranspose { .. }) => {
                graph.apply(op, &[merged(0), operands[1]]).reshape(&shape)
            }
            op @ (Op::Map(_) | Op::Detach | Op::ScaleLoss | Op::UnscaleLoss | Op::Row(_)) => graph.apply(op, &all),
            op @ (Op::Attention(_) | Op::AttentionBackward(..)) => graph.apply(op, &all),
            op => graph.apply(op, &(0..all.len()).map(merged).collect::<Vec<_>>()).reshape(&shape),
        }
    })
}
