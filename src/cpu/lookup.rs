//! Gathers rows of a large frozen table, such as a model's embeddings, from the model's own copy.

use std::collections::HashSet;

use super::indexing::gathered_row;
use super::lines::Lines;
use super::memory::Pointer;
use super::movement::pieces;
use super::simd::CHUNK;
use crate::graph::Floats;
use crate::plan::{Core, Indexing, Kernel, Plan, Slot};

/// A smaller table, or one with rows shorter than a chunk, is read faster from a buffer, which has slack behind it.
const LEAST_ELEMENTS: usize = 1 << 17;

pub(super) struct Lookup {
    pub table: Floats,
    pub indices: Pointer,
    pub sizes: Indexing,
}

/// The table of a kernel that runs as a [`Lookup`].
pub(super) fn table_of<'p>(kernel: &Kernel, plan: &'p Plan) -> Option<(Slot, &'p Floats)> {
    let Core::Gather { table, sizes, .. } = kernel.core else { return None };
    let storage = &plan.tensors[table];
    let suits = storage.len >= LEAST_ELEMENTS && sizes.inner >= CHUNK && !sizes.by_counter;
    storage.contents.as_ref().filter(|_| suits).map(|contents| (table, contents))
}

/// The constants that only lookups read, and whose buffers therefore stay untouched.
pub(super) fn tables_without_copy(plan: &Plan) -> HashSet<Slot> {
    let table = |kernel| table_of(kernel, plan).map(|(slot, _)| slot);
    let mut tables: HashSet<Slot> = plan.kernels().filter_map(table).collect();
    for kernel in plan.kernels() {
        // A gather's first read is its table.
        for slot in kernel.reads().into_iter().skip(usize::from(table(kernel).is_some())) {
            tables.remove(&slot);
        }
    }
    tables
}

impl Lines for Lookup {
    fn len(&self) -> usize {
        1
    }

    #[inline(always)]
    unsafe fn fill(&self, start: usize, count: usize, mut out: *mut f32) {
        for (line, column, len) in pieces(start, count, self.sizes.inner) {
            let to = unsafe { Pointer(out).slice_mut(0, len) };
            match unsafe { gathered_row(self.sizes, self.indices, line) } {
                Some(row) => self.table.read(row + column..row + column + len, to),
                None => to.fill(0.0),
            }
            out = out.wrapping_add(len);
        }
    }
}
