//! What each operator needs of its operands to make a box of its result.

use super::regions::{Region, volume, whole, with};
use crate::graph::{Op, Shared, Table, Value, Window};

/// The axes that the operator sums over, if that sum can be made in parts.
pub(super) fn summed(node: Value) -> Region {
    match node.op() {
        Op::MatMul => whole(&[node.operand(0).dim(node.rank() - 1)]),
        Op::Reduce { axes, .. } => whole(&node.operand(0).shape()[axes]),
        // A gather is a sum too: over parts of its table, of which all but one give 0.
        Op::Gather { .. } | Op::ScatterAdd(_) => whole(&[node.operand(0).dim(1)]),
        _ => Vec::new(),
    }
}

/// The elements of the tensor that holds `region` of the node. The gradients of attention share one.
pub(super) fn stored(node: Value, region: &Region) -> usize {
    match node.op() {
        Op::AttentionBackward(attention, _) => {
            volume(&region[..region.len() - 2].to_vec()) * attention.sizes(&node.operands()).head_len()
        }
        _ => volume(region),
    }
}

pub(super) fn can_cut(node: Value, axis: usize) -> bool {
    match node.op() {
        Op::Loop(..) => false,
        Op::Row(_) | Op::Argsort { .. } => axis + 1 < node.rank(),
        Op::Attention(_) | Op::AttentionBackward(..) => axis + 2 < node.rank(),
        Op::Warp(_) | Op::WarpBackward(_) => axis == 0,
        Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Fold(_) => axis < 3,
        _ => true,
    }
}

/// The operator that makes `region` of the node from the terms in `summed`, and the box of each operand that it reads.
pub(super) fn restrict(node: Value, region: &Region, summed: &Region) -> (Op, Vec<Region>) {
    let (mut op, operands, last) = (node.op(), node.operands(), region.len().saturating_sub(1));
    let mut needs = vec![region.clone(); operands.len()];
    let all = |index: usize| whole(&operands[index].shape());
    let lists = || if operands[1].dim(0) == 1 { 0..1 } else { region[0].clone() };
    match &mut op {
        Op::Concat(axis) => {
            let mut start = 0;
            for (need, part) in needs.iter_mut().zip(&operands) {
                let within = |position: usize| position.saturating_sub(start).min(part.dim(*axis));
                need[*axis] = within(region[*axis].start)..within(region[*axis].end);
                start += part.dim(*axis);
            }
        }
        Op::Resample { axis, table } => {
            let sources = || region[*axis].clone().flat_map(|row| table.row(row)).map(|term| term.0 as usize);
            let (first, end) = (sources().min().unwrap_or(0), sources().max().unwrap_or(0) + 1);
            let row = |row| table.row(row).iter().map(|&(source, weight)| (source as usize - first, weight.into()));
            needs[0][*axis] = first..end;
            *table = Shared::new(Table::new(end - first, region[*axis].clone().map(row)));
        }
        Op::Loop(..) => needs = (0..operands.len()).map(all).collect(),
        Op::Reduce { axes, .. } => needs[0][axes.clone()].clone_from_slice(summed),
        Op::Gather { first } => {
            *first += summed[0].start;
            needs = vec![with(region, 1, summed[0].clone()), vec![lists(), region[1].clone()]];
        }
        Op::ScatterAdd(rows) => {
            *rows = rows.start + region[1].start..rows.start + region[1].end;
            needs = vec![with(region, 1, summed[0].clone()), vec![lists(), summed[0].clone()]];
        }
        Op::Row(_) => needs.iter_mut().for_each(|need| need[last] = 0..operands[0].dim(last)),
        Op::MatMul => needs = vec![with(region, last, summed[0].clone()), with(region, last - 1, summed[0].clone())],
        Op::Attention(_) | Op::AttentionBackward(..) => {
            for (need, operand) in needs.iter_mut().zip(&operands) {
                // Heads are cut, except where a mask repeats.
                let uncut = (0..=last).filter(|&axis| axis + 1 >= last || operand.dim(axis) == 1);
                uncut.for_each(|axis| need[axis] = 0..operand.dim(axis));
            }
        }
        Op::Warp(_) | Op::WarpBackward(_) => {
            needs = [0, 1].map(|index| with(&all(index), 0, region[0].clone())).to_vec()
        }
        Op::MaxPool(window) | Op::PoolIndex(window) => slide(window, &mut needs[0], true),
        Op::Unpool(window) => {
            slide(window, &mut needs[0], false);
            needs[1] = needs[0].clone();
        }
        Op::Conv { window, .. } | Op::ConvTranspose { window, .. } | Op::Fold(window) => {
            slide(window, &mut needs[0], matches!(node.op(), Op::Conv { .. }));
            needs[0][3] = 0..operands[0].dim(3);
            needs.iter_mut().skip(1).for_each(|weights| *weights = all(1));
        }
        _ => {}
    }
    (op, needs)
}

/// Turns a box of the result into the box of the operand, halo included, and fits the window to the two.
fn slide(window: &mut Window, region: &mut Region, forward: bool) {
    for axis in 0..2 {
        let (stride, before, given) = (window.stride[axis], window.before[axis], region[axis + 1].clone());
        let reach = (window.size[axis] - 1) * window.dilation[axis];
        let (inputs, outputs) = if forward {
            let first = (given.start * stride).saturating_sub(before).min(window.input[axis] - 1);
            let end = ((given.end - 1) * stride + reach + 1).saturating_sub(before);
            (first..end.clamp(first + 1, window.input[axis]), given)
        } else {
            let first = ((given.start + before).saturating_sub(reach) / stride).min(window.output[axis] - 1);
            let end = ((given.end - 1 + before) / stride + 1).min(window.output[axis]);
            (given, first..end)
        };
        // A box that lies wholly in the trailing padding is put wholly in the leading padding instead.
        window.before[axis] =
            (before + inputs.start).checked_sub(outputs.start * stride).unwrap_or(outputs.len() * stride + reach);
        (window.input[axis], window.output[axis]) = (inputs.len(), outputs.len());
        region[axis + 1] = if forward { inputs } else { outputs };
    }
}
