//! Moves strided and one-bit tensors to and from an expression's registers.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use pulp::Simd;

use super::functions::Operand;
use super::memory::Pointer;
use super::simd::{CHUNK, bits, copy_loosely, load, masked, store};
use crate::graph::View;
use crate::plan::product::Walk;

/// Rows of `columns` neighbouring elements of the kernel's tensor.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub starts: &'a [usize],
    pub columns: usize,
    /// The starts differ by multiples of this.
    pub pitch: usize,
}

/// A view, as lines along its fastest axis.
pub(super) struct Strided {
    data: Pointer,
    lines: Walk,
    len: usize,
    stride: isize,
    /// Whether all lines are the same, as for a bias.
    repeats: bool,
}

impl Strided {
    pub fn new(data: Pointer, view: &View) -> Self {
        let mut runs = view.runs();
        let (len, stride) = runs.pop().unwrap_or((1, 0));
        let repeats = runs.iter().all(|run| run.1 == 0);
        Self { data: Pointer(data.at(view.offset)), lines: Walk(runs), len, stride, repeats }
    }

    /// # Safety
    /// The block must lie in the view, and `out` must hold it with a chunk of slack.
    #[inline(always)]
    pub unsafe fn read(&self, block: Block, out: *mut f32) {
        let same_rows = self.repeats && block.pitch.is_multiple_of(self.len);
        let column = (block.starts[0] as u32 % self.len as u32) as usize;
        for (row, &start) in block.starts.iter().enumerate() {
            let out = out.wrapping_add(row * block.columns);
            if same_rows && self.stride == 1 && column + block.columns <= self.len {
                unsafe { copy_loosely(self.data.at(column), out, block.columns) };
            } else {
                unsafe { self.read_range(start, block.columns, out) };
            }
        }
    }

    /// # Safety
    /// As for [`read`](Self::read).
    #[inline(always)]
    pub unsafe fn read_range(&self, start: usize, len: usize, out: *mut f32) {
        let (line, column) = (start as u32 / self.len as u32, start as u32 % self.len as u32);
        let (mut line, mut column, mut done) = (line as usize, column as usize, 0);
        // The next line is usually one stride on, which saves the divisions.
        let (lines, line_stride) = self.lines.0.last().copied().unwrap_or((1, 0));
        let (mut offset, mut left) = (0, 0);
        while done < len {
            if left == 0 {
                (offset, left) = (self.lines.at(line), lines - (line as u32 % lines as u32) as usize);
            }
            let count = (self.len - column).min(len - done);
            unsafe {
                let (from, to) = (self.data.0.offset(offset + column as isize * self.stride), out.add(done));
                match self.stride {
                    1 => copy_loosely(from, to, count),
                    0 => {
                        for at in 0..count.div_ceil(CHUNK) {
                            store(to.add(at * CHUNK), [*from; CHUNK]);
                        }
                    }
                    stride => (0..count).for_each(|i| *to.add(i) = *from.offset(i as isize * stride)),
                }
            }
            (line, column, done, offset, left) = (line + 1, 0, done + count, offset + line_stride, left - 1);
        }
    }
}

/// Writes `x` to `out` where bits `start..start + len` are set, and 0 elsewhere.
///
/// # Safety
/// All three must have a chunk of slack.
#[inline(always)]
pub(super) unsafe fn gate_by_bits(simd: impl Simd, data: Pointer, start: usize, len: usize, x: Operand, out: *mut f32) {
    let mut at = 0;
    while at < len {
        let word = unsafe { data.0.cast::<u8>().add((start + at) / 8).cast::<u32>().read_unaligned() };
        let word = u32::from_le(word) >> (start % 8);
        unsafe { store(out.add(at), masked(simd, word, load(x.data.add(at & x.mask)))) };
        at += CHUNK;
    }
}

/// Sets bits `start..start + len` from `from`. Words at the ends may be shared with another thread.
///
/// # Safety
/// As for [`gate_by_bits`].
#[inline(always)]
pub(super) unsafe fn write_bits(simd: impl Simd, data: Pointer, start: usize, len: usize, from: Operand) {
    let word_at = |at: usize| data.0.cast::<u16>().wrapping_add((start + at) / CHUNK);
    let merge = |at: usize, count: usize, new: u16| {
        let word = unsafe { AtomicU16::from_ptr(word_at(at)) };
        let shift = (start + at) % CHUNK;
        let changed = (word.load(Relaxed) ^ (new << shift).to_le()) & (((1u16 << count) - 1) << shift).to_le();
        if changed != 0 {
            word.fetch_xor(changed, Relaxed);
        }
    };
    let mut at = (start.next_multiple_of(CHUNK) - start).min(len);
    if at > 0 {
        merge(0, at, bits(simd, unsafe { load(from.data) }));
    }
    while at + CHUNK <= len {
        unsafe { *word_at(at) = bits(simd, load(from.data.add(at & from.mask))).to_le() };
        at += CHUNK;
    }
    if at < len {
        merge(at, len - at, bits(simd, unsafe { load(from.data.add(at & from.mask)) }));
    }
}
