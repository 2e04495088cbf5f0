//! Boxes within tensors, and what views do to them.

use std::ops::Range;

use crate::graph::{Op, Value, inverse};
use crate::tensor::strides;

/// A range of each axis.
pub(super) type Region = Vec<Range<usize>>;

pub(super) fn whole(shape: &[usize]) -> Region {
    shape.iter().map(|&len| 0..len).collect()
}

pub(super) fn shape(region: &Region) -> Vec<usize> {
    region.iter().map(|range| range.len()).collect()
}

pub(super) fn volume(region: &Region) -> usize {
    region.iter().map(|range| range.len()).product()
}

pub(super) fn with(region: &Region, axis: usize, range: Range<usize>) -> Region {
    [&region[..axis], &[range], &region[axis + 1..]].concat()
}

pub(super) fn halves(region: &Region, axis: usize) -> [Region; 2] {
    let middle = region[axis].start + region[axis].len().div_ceil(2);
    [region[axis].start..middle, middle..region[axis].end].map(|range| with(region, axis, range))
}

/// Halves `region` along its first axes until every part fits.
pub(super) fn runs(region: Region, limit: usize) -> Vec<Region> {
    match region.iter().position(|range| range.len() > 1).filter(|_| volume(&region) > limit) {
        Some(axis) => halves(&region, axis).into_iter().flat_map(|half| runs(half, limit)).collect(),
        None => vec![region],
    }
}

pub(super) fn narrow<'g>(value: Value<'g>, region: &Region) -> Value<'g> {
    region.iter().enumerate().fold(value, |value, (axis, range)| value.narrow(axis, range.start, range.len()))
}

/// The box `region` of a view, from boxes of its operand.
pub(super) fn through_view<'h>(view: Value, region: &Region, operand: &dyn Fn(&Region) -> Value<'h>) -> Value<'h> {
    let source = view.operand(0).shape();
    match view.op() {
        Op::Transpose(order) => {
            operand(&inverse(&order).iter().map(|&axis| region[axis].clone()).collect()).transpose(&order)
        }
        Op::Broadcast(_) => {
            let small = region.iter().zip(&source).map(|(range, &len)| if len == 1 { 0..1 } else { range.clone() });
            operand(&small.collect()).broadcast(&shape(region))
        }
        Op::Slice { axis, start, step, .. } => {
            // With steps between them, fewer positions at a time keep the operand's box as small as the result's.
            let (range, count) = (region[axis].clone(), region[axis].len().div_ceil(step.unsigned_abs()));
            let part = |from: usize| {
                let len = count.min(range.end - from);
                let [first, last] = [from, from + len - 1].map(|i| start.wrapping_add_signed(i as isize * step));
                let low = first.min(last);
                operand(&with(region, axis, low..first.max(last) + 1)).slice(axis, first - low, step, len)
            };
            let parts: Vec<_> = range.clone().step_by(count).map(part).collect();
            parts[0].graph.concat(&parts, axis)
        }
        Op::Reshape(to) => reshaped(&source, &to, region, operand),
        _ => operand(region),
    }
}

/// A reshape regroups axes. Within each group the box is widened to a run of elements, which is a few boxes of the
/// operand's axes.
fn reshaped<'h>(from: &[usize], to: &[usize], region: &Region, operand: &dyn Fn(&Region) -> Value<'h>) -> Value<'h> {
    let (mut groups, mut wide, mut next) = (Vec::new(), region.clone(), (0, 0));
    while next.0 < from.len() || next.1 < to.len() {
        let (first, mut sizes) = (next, (1, 1));
        while next == first || sizes.0 != sizes.1 {
            if next.0 < from.len() && (sizes.0 <= sizes.1) {
                (sizes.0, next.0) = (sizes.0 * from[next.0], next.0 + 1);
            } else {
                (sizes.1, next.1) = (sizes.1 * to[next.1], next.1 + 1);
            }
        }
        let axes = first.1..next.1;
        let leading = axes.clone().find(|&axis| region[axis].len() > 1).unwrap_or(axes.end);
        (leading + 1..axes.end).for_each(|axis| wide[axis] = 0..to[axis]);
        let start: usize =
            wide[axes.clone()].iter().zip(strides(&to[axes.clone()])).map(|(range, stride)| range.start * stride).sum();
        groups.push(boxes(&from[first.0..next.0], start..start + volume(&wide[axes].to_vec())));
    }
    let within = region.iter().zip(&wide).map(|(range, wide)| range.start - wide.start..range.end - wide.start);
    narrow(join(&groups, Vec::new(), operand).reshape(&shape(&wide)), &within.collect())
}

/// The operand over every combination of the groups' boxes, with one axis for each group.
fn join<'h>(groups: &[Vec<Region>], chosen: Vec<&Region>, operand: &dyn Fn(&Region) -> Value<'h>) -> Value<'h> {
    let Some(group) = groups.get(chosen.len()) else {
        let lengths: Vec<usize> = chosen.iter().map(|region| volume(region)).collect();
        return operand(&chosen.into_iter().flatten().cloned().collect()).reshape(&lengths);
    };
    let parts: Vec<_> = group.iter().map(|region| join(groups, [&chosen[..], &[region]].concat(), operand)).collect();
    parts[0].graph.concat(&parts, chosen.len())
}

/// The boxes that make up a run of the elements of `shape`, in order.
fn boxes(shape: &[usize], run: Range<usize>) -> Vec<Region> {
    let Some((_, rest)) = shape.split_first() else { return vec![Vec::new()] };
    let (inner, mut at, mut found) = (rest.iter().product::<usize>(), run.start, Vec::new());
    while at < run.end {
        let (row, column) = (at / inner, at % inner);
        let rows = if column == 0 { ((run.end - at) / inner).max(1) } else { 1 };
        let end = run.end.min((row + rows) * inner);
        let inside = boxes(rest, column..(end - row * inner).min(inner));
        found.extend(inside.into_iter().map(|inside| std::iter::once(row..row + rows).chain(inside).collect()));
        at = end;
    }
    found
}
