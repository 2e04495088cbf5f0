//! Small matrices in a thread's scratch, in the layout that the micro-kernel reads and writes.

use std::ops::Range;

use crate::cpu::memory::Pointer;
use crate::cpu::microkernel::{ROWS, Stretch, Tile, panel_width};
use crate::cpu::simd::{CHUNK, Vectors, copy_loosely, lanes, load, store};
use crate::cpu::{Tensors, simd};
use crate::plan::attention::Heads;
use crate::plan::product::Matrices;

/// An operand or a result, where it lies.
#[derive(Clone)]
pub(super) struct Matrix {
    data: Pointer,
    matrices: Matrices,
    pub row_stride: isize,
    pub column_stride: isize,
}

/// `[panel][row][width]`, where the width is whole chunks and a power of two.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub data: Pointer,
    pub columns: usize,
    pub width: usize,
    /// Floats from one panel to the next.
    pub pitch: usize,
}

/// The first rows of some panels as a left operand, as they are or transposed.
#[derive(Clone, Copy)]
pub(super) enum Left {
    Rows(Panels, usize),
    Turned(Panels, usize),
}

impl Matrix {
    pub fn new(heads: &Heads, tensors: &Tensors) -> Self {
        let matrices = heads.matrices.clone();
        let column_stride = matrices.column_stride;
        Self { data: tensors.at(heads.slot), matrices, row_stride: heads.row_stride(), column_stride }
    }

    /// Where each of these rows of a head starts.
    #[inline(always)]
    pub fn rows(&self, head: usize, rows: &Range<usize>) -> impl Iterator<Item = *mut f32> + use<> {
        let first = self.data.at(self.matrices.row(head, rows.start));
        let stride = self.row_stride;
        (0..rows.len() as isize).map(move |row| first.wrapping_offset(row * stride))
    }
}

impl Panels {
    /// Panels at `data` with room for `rows`, and for what the last tile and the last chunk spill.
    pub fn new(vectors: Vectors, data: Pointer, rows: usize, columns: usize) -> Self {
        let width = panel_width(vectors, columns).max(CHUNK);
        Self { data, columns, width, pitch: (rows + ROWS) * width }
    }

    /// The floats that they take.
    pub fn len(self) -> usize {
        self.columns.div_ceil(self.width) * self.pitch
    }

    /// The address of an element. Up to the next multiple of a chunk, the following columns lie behind it.
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut f32 {
        let panel = column >> self.width.trailing_zeros();
        self.data.at(panel * self.pitch + row * self.width + (column & (self.width - 1)))
    }

    /// The same without the first rows.
    pub fn skip(self, rows: usize) -> Self {
        Self { data: Pointer(self.at(rows, 0)), ..self }
    }

    /// Fills the first rows. Columns past the last get whatever follows in the source.
    ///
    /// # Safety
    /// Here and below, the rows must lie both in the matrix and in the panels.
    #[inline(always)]
    pub unsafe fn pack(self, source: &Matrix, head: usize, rows: &Range<usize>) {
        for first in (0..self.columns).step_by(self.width) {
            let len = self.width.min(self.columns - first);
            let to = self.at(0, first);
            for (row, from) in source.rows(head, rows).enumerate() {
                unsafe { copy_loosely(from.add(first), to.add(row * self.width), len) };
            }
        }
    }

    /// Makes the source's rows, of `len` elements times `factor`, the columns. Those past the last are 0.
    #[inline(always)]
    pub unsafe fn pack_turned(self, source: &Matrix, head: usize, rows: &Range<usize>, len: usize, factor: f32) {
        if !self.columns.is_multiple_of(self.width) {
            unsafe { self.clear() };
        }
        for (column, from) in source.rows(head, rows).enumerate() {
            let to = self.at(0, column);
            for row in 0..len {
                unsafe { *to.add(row * self.width) = *from.add(row) * factor };
            }
        }
    }

    /// Writes the first rows, each times its `factor`, to `rows` of the matrix.
    #[inline(always)]
    pub unsafe fn unpack(self, target: &Matrix, head: usize, rows: &Range<usize>, factor: impl Fn(usize) -> f32) {
        for first in (0..self.columns).step_by(CHUNK) {
            let len = CHUNK.min(self.columns - first);
            let from = self.at(0, first);
            for (row, to) in target.rows(head, rows).enumerate() {
                let sums = unsafe { load(from.add(row * self.width)) };
                let factor = factor(row);
                let chunk = lanes(|lane| sums[lane] * factor);
                match len {
                    CHUNK => unsafe { store(to.add(first), chunk) },
                    _ => unsafe { simd::copy(chunk.as_ptr(), to.add(first), len) },
                }
            }
        }
    }

    pub unsafe fn clear(self) {
        unsafe { self.data.slice_mut(0, self.len()) }.fill(0.0);
    }
}

/// Runs products on the micro-kernel.
pub(super) struct Multiplier<'a> {
    pub vectors: Vectors,
    pub stretches: &'a mut Vec<Stretch>,
}

impl Multiplier<'_> {
    /// `sums (+)= left · right`. The rows go in tiles, so up to five of the sums past the last are spoiled.
    ///
    /// # Safety
    /// All three must be as large as `left` says, and `right` and `sums` must have the same columns.
    pub unsafe fn multiply(&mut self, left: Left, right: Panels, sums: Panels, accumulate: bool) {
        let (len, stride) = match left {
            Left::Rows(_, rows) => (rows, 1),
            Left::Turned(panels, _) => (panels.columns, panels.width as isize),
        };
        for first in (0..len).step_by(ROWS) {
            let rows = ROWS.min(len - first);
            let row = |r: usize| first + r.min(rows - 1);
            match left {
                Left::Rows(panels, _) => {
                    self.stretches.extend((0..panels.columns).step_by(panels.width).map(|column| Stretch {
                        rows: std::array::from_fn(|r| panels.at(row(r), column).cast_const()),
                        depth: panels.width.min(panels.columns - column),
                    }));
                }
                Left::Turned(panels, depth) => {
                    let rows = std::array::from_fn(|r| panels.at(0, row(r)).cast_const());
                    self.stretches.push(Stretch { rows, depth });
                }
            }
            let (stretches, width) = (&self.stretches[..], right.width);
            for column in (0..right.columns).step_by(width) {
                let (panel, sums) = (right.at(0, column), sums.at(first, column));
                let tile = Tile { stretches, stride, panel, width, rows, sums, accumulate, upcoming: panel };
                unsafe { tile.run(self.vectors) };
            }
            self.stretches.clear();
        }
    }
}
