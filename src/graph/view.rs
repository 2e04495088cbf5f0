//! Strided views: how a chain of reshapes, transposes, slices and broadcasts indexes the node behind it.

use super::{Op, Value};
use crate::tensor::strides;

/// Element `[i, j, …]` is at `offset + i·strides[0] + j·strides[1] + …` of a row-major buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

impl View {
    pub fn whole(shape: &[usize]) -> Self {
        Self { offset: 0, shape: shape.to_vec(), strides: strides(shape).into_iter().map(|s| s as isize).collect() }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// This view after the view operator `op`, unless no strides can express the result.
    pub fn then(&self, op: &Op) -> Option<Self> {
        let mut view = self.clone();
        match op {
            Op::Reshape(shape) => return self.reshaped(shape),
            Op::Transpose(order) => {
                view.shape = order.iter().map(|&axis| self.shape[axis]).collect();
                view.strides = order.iter().map(|&axis| self.strides[axis]).collect();
            }
            Op::Broadcast(shape) => {
                view.strides =
                    self.shape.iter().zip(&self.strides).map(|(&n, &s)| if n == 1 { 0 } else { s }).collect();
                view.shape = shape.clone();
            }
            &Op::Slice { axis, start, step, len } => {
                view.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
                (view.shape[axis], view.strides[axis]) = (len, self.strides[axis] * step);
            }
            _ => {}
        }
        Some(view)
    }

    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut runs = self.runs();
        let (mut strides, mut left, mut stride) = (vec![0; shape.len()], 1, 0);
        for (axis, &len) in shape.iter().enumerate().rev().filter(|(_, len)| **len != 1) {
            if left == 1 {
                (left, stride) = runs.pop()?;
            }
            if left % len != 0 {
                return None;
            }
            strides[axis] = stride;
            (left, stride) = (left / len, stride * len as isize);
        }
        Some(Self { offset: self.offset, shape: shape.to_vec(), strides })
    }

    /// The same walk with the fewest axes, as `(length, stride)`, slowest first.
    pub fn runs(&self) -> Vec<(usize, isize)> {
        let mut runs: Vec<(usize, isize)> = Vec::new();
        for (&len, &stride) in self.shape.iter().zip(&self.strides).filter(|(len, _)| **len != 1) {
            match runs.last_mut() {
                Some(run) if run.1 == stride * len as isize => *run = (run.0 * len, stride),
                _ => runs.push((len, stride)),
            }
        }
        runs
    }

    /// Whether the view reads all of a buffer of `len` elements, in order.
    pub fn is_whole(&self, len: usize) -> bool {
        self.offset == 0 && self.len() == len && matches!(self.runs()[..], [] | [(_, 1)])
    }

    /// The view's elements in row-major order.
    pub fn gather<T: Copy>(&self, buffer: &[T]) -> Vec<T> {
        let mut runs = self.runs();
        let (len, stride) = runs.pop().unwrap_or((1, 0));
        let mut elements = Vec::with_capacity(self.len());
        for row in 0..self.len() / len.max(1) {
            let (mut rest, mut start) = (row, self.offset as isize);
            for &(len, stride) in runs.iter().rev() {
                (rest, start) = (rest / len, start + (rest % len) as isize * stride);
            }
            elements.extend((0..len as isize).map(|i| buffer[(start + i * stride) as usize]));
        }
        elements
    }
}

impl<'g> Value<'g> {
    /// The furthest node that this value is a strided view of, and that view.
    pub fn view(self) -> (Self, View) {
        let mut chain = vec![self];
        while let Some(last) = chain.last().filter(|last| last.node().op.is_view()) {
            chain.push(last.operand(0));
        }
        let mut source = chain.pop().unwrap_or(self);
        let (mut view, mut previous) = (View::whole(&source.shape()), source);
        for link in chain.into_iter().rev() {
            // Only a reshape can defeat strides. Its operand, laid out afresh, is then the source.
            view = view.then(&link.node().op).unwrap_or_else(|| {
                source = previous;
                View::whole(&link.shape())
            });
            previous = link;
        }
        (source, view)
    }
}
