//! Views that outlast a reshape which strides cannot express.
//!
//! A *walk* is a [`View`] that visits a node's elements in row-major order but may have other axes than the node, so
//! that one axis of the node is several runs of the walk. Attention splits and merges heads like this, and its kernels
//! follow a walk as cheaply as a view.

use crate::graph::{Op, View};
use crate::order::Order;

/// A walk over the elements of an item, by its index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Read {
    pub item: usize,
    pub view: View,
}

/// `(length, stride)` of the runs that make up one axis, slowest first. An axis of length 1 has none.
type Runs = Vec<(usize, isize)>;

/// The runs of each axis of `shape`, unless an axis ends in the middle of a step of the walk.
fn axes(walk: &View, shape: &[usize]) -> Option<Vec<Runs>> {
    let mut runs = walk.runs();
    let mut axes = vec![Runs::new(); shape.len()];
    for (axis, &len) in axes.iter_mut().zip(shape).rev() {
        let mut left = len;
        while left > 1 {
            let (len, stride) = runs.pop()?;
            let taken = len.min(left);
            if len % taken != 0 || left % taken != 0 {
                return None;
            }
            if taken < len {
                runs.push((len / taken, stride * taken as isize));
            }
            axis.insert(0, (taken, stride));
            left /= taken;
        }
    }
    Some(axes)
}

fn from_axes(offset: usize, axes: &[Runs]) -> View {
    let (shape, strides) = axes.iter().flatten().copied().unzip();
    View { offset, shape, strides }
}

/// A walk over a node of this shape, after the view operator `op`.
pub(super) fn then(walk: &View, shape: &[usize], op: &Op) -> Option<View> {
    if matches!(op, Op::Reshape(_) | Op::Detach) {
        return Some(walk.clone());
    }
    let mut axes = axes(walk, shape)?;
    let mut offset = walk.offset;
    match *op {
        Op::Transpose(ref order) => axes = order.iter().map(|&axis| axes[axis].clone()).collect(),
        Op::Broadcast(ref to) => {
            axes.iter_mut().zip(to).filter(|(runs, _)| runs.is_empty()).for_each(|(runs, &len)| runs.push((len, 0)));
        }
        Op::Slice { axis, start, step, len } => {
            let [(_, stride)] = axes[axis][..] else { return None };
            offset = offset.wrapping_add_signed(start as isize * stride);
            axes[axis] = vec![(len, stride * step)];
        }
        _ => return None,
    }
    Some(from_axes(offset, &axes))
}

/// A walk over a node of this shape whose last two axes are the node's, if each of those is one run.
pub(super) fn matrices(walk: &View, shape: &[usize]) -> Option<View> {
    let mut axes = axes(walk, shape)?;
    for runs in &mut axes[shape.len() - 2..] {
        match runs.len() {
            0 => runs.push((1, 1)),
            1 => {}
            _ => return None,
        }
    }
    Some(from_axes(walk.offset, &axes))
}

/// How far apart walks start, if they are alike and evenly spaced.
pub(super) fn spacing(walks: &[&View]) -> Option<isize> {
    let gap = |pair: &[&View]| pair[1].offset as isize - pair[0].offset as isize;
    let first = gap(walks.get(..2)?);
    walks.windows(2).all(|pair| gap(pair) == first && pair[0].runs() == pair[1].runs()).then_some(first)
}

/// The concatenation along `axis` of walks over one tensor, each of this shape.
pub(super) fn concat(parts: &[&View], shape: &[usize], axis: usize) -> Option<View> {
    let gap = spacing(parts)?;
    let mut axes = axes(parts[0], shape)?;
    axes[axis].insert(0, (parts.len(), gap));
    Some(from_axes(parts[0].offset, &axes))
}

/// A view of `shape` that fills a tensor, with its axes in the order in which `strides` has them and the last one last.
pub(super) fn dense_like(shape: &[usize], strides: &[isize]) -> View {
    let last = shape.len() - 1;
    let mut order: Vec<usize> = (0..shape.len()).rev().collect();
    order.order_by_key(|&axis| (axis != last, strides[axis] == 0, strides[axis].unsigned_abs()));
    let mut view = View::whole(shape);
    let mut stride = 1;
    for axis in order {
        view.strides[axis] = stride;
        stride *= shape[axis] as isize;
    }
    view
}
