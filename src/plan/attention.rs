//! The attention core, and where it puts its results.
//!
//! A result lies in memory as the operand that it belongs to does. The views that a model takes to split its heads are
//! undone by those that merge them, so the next dense layer finds whole rows, and no transpose is a kernel.

use super::product::Matrices;
use super::walks::Read;
use super::{Access, Slot, walks};
use crate::graph::{Attention, AttentionSizes, View};
use crate::order::Order;

#[derive(Clone)]
pub(crate) struct AttentionCore {
    pub formula: Attention,
    pub sizes: AttentionSizes,
    pub queries: Heads,
    pub keys: Heads,
    pub values: Heads,
    pub mask: Option<Heads>,
    pub pass: Pass,
}

#[derive(Clone)]
pub(crate) enum Pass {
    Forward { y: Heads },
    Backward(Box<Backward>),
}

/// The gradients share the kernel's tensor. One that nothing reads is left out.
#[derive(Clone)]
pub(crate) struct Backward {
    pub y: Heads,
    pub dy: Heads,
    pub dq: Option<Heads>,
    pub dk: Option<Heads>,
    pub dv: Option<Heads>,
}

/// A matrix for each head. Its rows are evenly spaced, and except in a mask its columns are neighbours.
#[derive(Clone)]
pub(crate) struct Heads {
    pub slot: Slot,
    pub matrices: Matrices,
}

/// What a kernel makes. Each view has the runs of the heads, then the rows, then the columns.
pub(super) struct Results {
    pub sizes: AttentionSizes,
    /// The one result of a forward pass, or the gradient of each of the first three operands.
    pub views: [Option<View>; 3],
}

impl Heads {
    fn new(slot: Slot, view: &View) -> Self {
        Self { slot, matrices: Matrices::new(view, view.shape.len() - 2) }
    }

    pub fn row_stride(&self) -> isize {
        self.matrices.rows.at(1)
    }
}

impl Results {
    pub fn forward(sizes: AttentionSizes, queries: &View) -> Self {
        let shape = [&queries.shape[..queries.shape.len() - 1], &[sizes.width]].concat();
        Self { sizes, views: [Some(walks::dense_like(&shape, &queries.strides)), None, None] }
    }

    /// The gradients of operands that are slices of one tensor are interleaved as those are.
    pub fn backward(sizes: AttentionSizes, operands: &[Read], wanted: [bool; 3]) -> Self {
        let mut results = Self { sizes, views: Default::default() };
        let mut waiting: Vec<usize> = (0..3).filter(|&index| wanted[index]).collect();
        waiting.order_by_key(|&index| operands[index].view.offset);
        while let Some(&first) = waiting.first() {
            let Read { item, view } = &operands[first];
            let is_alike = |&index: &usize| operands[index].item == *item && operands[index].view.shape == view.shape;
            let alike: Vec<usize> = waiting.iter().copied().filter(is_alike).collect();
            let (group, gap) = match walks::spacing(&alike.iter().map(|&i| &operands[i].view).collect::<Vec<_>>()) {
                Some(gap) => (alike, gap),
                None => (vec![first], 0),
            };
            let stack =
                walks::dense_like(&[&[group.len()], &view.shape[..]].concat(), &[&[gap], &view.strides[..]].concat());
            let start = results.len();
            for (position, &index) in group.iter().enumerate() {
                let offset = start + position * stack.strides[0] as usize;
                results.views[index] =
                    Some(View { offset, shape: view.shape.clone(), strides: stack.strides[1..].to_vec() });
            }
            waiting.retain(|index| !group.contains(index));
        }
        results
    }

    /// The elements of the kernel's tensor.
    pub fn len(&self) -> usize {
        self.views.iter().flatten().map(View::len).sum()
    }
}

impl AttentionCore {
    /// `operands` are in the order of the graph's operator, and the kernel's tensor is `slot`.
    pub(super) fn new(formula: Attention, operands: &[Access], results: &Results, slot: Slot) -> Self {
        let operand = |index: usize| Heads::new(operands[index].slot, &operands[index].view);
        let arity = formula.arity();
        let pass = match results.views.each_ref().map(|view| view.as_ref().map(|view| Heads::new(slot, view))) {
            [Some(y), ..] if operands.len() == arity => Pass::Forward { y },
            [dq, dk, dv] => {
                Pass::Backward(Box::new(Backward { y: operand(arity), dy: operand(arity + 1), dq, dk, dv }))
            }
        };
        let mask = (arity > 3).then(|| operand(3));
        Self { formula, sizes: results.sizes, queries: operand(0), keys: operand(1), values: operand(2), mask, pass }
    }

    pub fn backward(&self) -> Option<&Backward> {
        if let Pass::Backward(backward) = &self.pass { Some(backward) } else { None }
    }

    pub(super) fn reads(&self) -> Vec<Slot> {
        let results = self.backward().into_iter().flat_map(|backward| [&backward.y, &backward.dy]);
        let operands = [&self.queries, &self.keys, &self.values].into_iter().chain(&self.mask);
        operands.chain(results).map(|heads| heads.slot).collect()
    }

    /// Those of the plain products: two forward, and four backward.
    pub(super) fn flops(&self) -> u64 {
        let AttentionSizes { heads, queries, keys, depth, width, .. } = self.sizes;
        let passes = if self.backward().is_some() { 2 } else { 1 };
        [2 * passes, heads, queries, keys, depth + width].into_iter().map(|factor| factor as u64).product()
    }
}
