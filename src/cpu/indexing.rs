//! Cores that gather, scatter and sort at indices that a step computes.

use super::lines::Lines;
use super::memory::Pointer;
use super::movement::pieces;
use super::simd::{CHUNK, copy_loosely, lanes, load, store};
use crate::plan::Indexing;

/// Terms that are summed apart and then added to the total, so that rounding errors grow slowly in a long sum.
const BATCH: usize = 1024;

pub(super) struct Gather {
    pub table: Pointer,
    pub indices: Pointer,
    pub sizes: Indexing,
}

/// Where in the table a line of a gather's result begins, unless its index leads outside.
///
/// # Safety
/// `indices` must hold all the indices that `sizes` describes.
#[inline(always)]
pub(super) unsafe fn gathered_row(sizes: Indexing, indices: Pointer, line: usize) -> Option<usize> {
    let Indexing { first, rows, lists, picks, inner, .. } = sizes;
    let outer = line / picks;
    let row = unsafe { *indices.at(outer % lists * picks + line % picks) } - first as f32;
    // NaN fails the test too.
    (row >= 0.0 && (row as usize) < rows).then(|| (outer * rows + row as usize) * inner)
}

impl Lines for Gather {
    fn len(&self) -> usize {
        1
    }

    #[inline(always)]
    unsafe fn fill(&self, start: usize, count: usize, mut out: *mut f32) {
        for (line, column, len) in pieces(start, count, self.sizes.inner) {
            match unsafe { gathered_row(self.sizes, self.indices, line) } {
                Some(row) => unsafe { copy_loosely(self.table.at(row + column), out, len) },
                None => unsafe { out.write_bytes(0, len) },
            }
            out = out.wrapping_add(len);
        }
    }
}

/// Each row of the result finds its terms among the sorted indices, so that no two tasks add to one sum.
pub(super) struct ScatterAdd {
    pub terms: Pointer,
    pub indices: Pointer,
    pub order: Pointer,
    pub sizes: Indexing,
}

impl Lines for ScatterAdd {
    fn len(&self) -> usize {
        1
    }

    #[inline(always)]
    unsafe fn fill(&self, start: usize, count: usize, mut out: *mut f32) {
        let Indexing { first, rows, lists, picks, inner, .. } = self.sizes;
        // The sorted picks that no earlier row has taken, once a row has searched for them.
        let mut ahead: Option<&[f32]> = None;
        for (line, column, len) in pieces(start, count, inner) {
            let (outer, row) = (line / rows, line % rows);
            let indices = unsafe { self.indices.slice(outer % lists * picks, picks) };
            let order = unsafe { self.order.slice(outer % lists * picks, picks) };
            let is_before = |row: usize, pick: f32| indices[pick as usize] < (first + row) as f32;
            let rest = match ahead {
                Some(rest) if row > 0 => rest,
                _ => &order[order.partition_point(|&pick| is_before(row, pick))..],
            };
            let (own, later) = rest.split_at(rest.iter().take_while(|&&pick| is_before(row + 1, pick)).count());
            ahead = Some(later);
            for at in (0..len).step_by(CHUNK) {
                let terms = self.terms.at(outer * picks * inner + column + at);
                let mut total = [0.0; CHUNK];
                for batch in own.chunks(BATCH) {
                    let mut sum = [0.0; CHUNK];
                    for &pick in batch {
                        let term = unsafe { load(terms.add(pick as usize * inner)) };
                        sum = lanes(|lane| sum[lane] + term[lane]);
                    }
                    total = lanes(|lane| total[lane] + sum[lane]);
                }
                unsafe { store(out.add(at), total) };
            }
            out = out.wrapping_add(len);
        }
    }
}

/// A line is a row.
pub(super) struct Argsort {
    pub input: Pointer,
    pub len: usize,
    pub descending: bool,
}

impl Lines for Argsort {
    fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    unsafe fn fill(&self, first: usize, count: usize, out: *mut f32) {
        let flip = if self.descending { u32::MAX } else { 0 };
        for line in 0..count {
            let row = unsafe { self.input.slice((first + line) * self.len, self.len) };
            let positions = unsafe { Pointer(out).slice_mut(line * self.len, self.len) };
            positions.iter_mut().enumerate().for_each(|(position, slot)| *slot = position as f32);
            // The position breaks ties, because a stable sort would allocate.
            positions.sort_unstable_by_key(|&position| (rank(row[position as usize]) ^ flip, position as u32));
        }
    }
}

/// An integer in the order of the floats, with the two zeros equal and NaN above all.
fn rank(x: f32) -> u32 {
    const ZERO: u32 = 1 << 31;
    match x.abs().to_bits() {
        _ if x.is_nan() => u32::MAX,
        magnitude if x.is_sign_negative() => ZERO - magnitude,
        magnitude => ZERO + magnitude,
    }
}
