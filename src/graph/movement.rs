//! Operators that move elements without computing.

use super::{Graph, Op, Shared, Table, Value};
use crate::error::error;
use crate::order::Order;

/// The order that undoes `order`.
pub(crate) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut axes: Vec<usize> = (0..order.len()).collect();
    axes.order_by_key(|&axis| order[axis]);
    axes
}

impl Graph {
    pub fn concat<'g>(&'g self, parts: &[Value<'g>], axis: usize) -> Value<'g> {
        let filled: Vec<_> = parts.iter().copied().filter(|part| part.dim(axis) > 0).collect();
        match (&filled[..], parts) {
            (_, []) => self.scalar(0.0).misfit(error!(Shape, "there is nothing to join")),
            ([only], _) | ([], [only, ..]) => *only,
            _ => self.apply(Op::Concat(axis), &filled),
        }
    }
}

impl<'g> Value<'g> {
    pub fn reshape(self, shape: &[usize]) -> Self {
        let x = if matches!(self.node().op, Op::Reshape(_)) { self.operand(0) } else { self };
        if x.node().shape == shape { x } else { self.graph.apply(Op::Reshape(shape.to_vec()), &[x]) }
    }

    /// Axis `i` of the result is axis `order[i]` of this value.
    pub fn transpose(self, order: &[usize]) -> Self {
        let moved = self.graph.apply(Op::Transpose(order.to_vec()), &[self]);
        if moved == self || moved.len() == 0 {
            return moved;
        }
        if let Op::Transpose(first) = self.op() {
            return self.operand(0).transpose(&order.iter().map(|&axis| first[axis]).collect::<Vec<_>>());
        }
        if order.is_sorted() { self } else { moved }
    }

    pub fn swap_axes(self, a: usize, b: usize) -> Self {
        let swapped = |axis| [(a, b), (b, a)].iter().find(|pair| pair.0 == axis).map_or(axis, |pair| pair.1);
        self.transpose(&(0..self.rank().max(a.max(b) + 1)).map(swapped).collect::<Vec<_>>())
    }

    /// Moves axis `from` to position `to`; the others keep their order.
    pub fn move_axis(self, from: usize, to: usize) -> Self {
        let mut order: Vec<usize> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to.min(order.len()), from);
        self.transpose(&order)
    }

    /// numpy's `broadcast_to`.
    pub fn broadcast(self, shape: &[usize]) -> Self {
        let missing = shape.len().saturating_sub(self.rank());
        let x = self.reshape(&[vec![1; missing], self.shape()].concat());
        if x.node().shape == shape { x } else { self.graph.apply(Op::Broadcast(shape.to_vec()), &[x]) }
    }

    /// `len` positions of `axis`, from `start`, `step` apart.
    pub fn slice(self, axis: usize, start: usize, step: isize, len: usize) -> Self {
        let step = if len <= 1 { 1 } else { step };
        let whole = axis < self.rank() && (start, step, len) == (0, 1, self.dim(axis));
        if whole { self } else { self.graph.apply(Op::Slice { axis, start, step, len }, &[self]) }
    }

    pub fn narrow(self, axis: usize, start: usize, len: usize) -> Self {
        self.slice(axis, start, 1, len)
    }

    pub fn resample(self, axis: usize, table: Table) -> Self {
        self.graph.apply(Op::Resample { axis, table: Shared::new(table) }, &[self])
    }

    /// Adds `before` and `after` copies of `fill` along `axis`.
    pub fn pad(self, axis: usize, before: usize, after: usize, fill: Value<'g>) -> Self {
        let border = |len| {
            let shape: Vec<_> = (0..self.rank()).map(|i| if i == axis { len } else { self.dim(i) }).collect();
            fill.broadcast(&shape)
        };
        self.graph.concat(&[border(before), self, border(after)], axis)
    }
}
