//! Cores that gather: concatenation, resampling and the affine warp.

use super::lines::Lines;
use super::memory::Pointer;
use super::simd::{CHUNK, lanes, load, store};
use super::transfer::Strided;
use crate::graph::{Shared, Table};

/// Cuts `first..first + count` into `(row, column, length)` pieces of rows of `len` elements.
#[inline(always)]
pub(super) fn pieces(first: usize, count: usize, len: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    let (mut row, mut column, mut left) = (first / len, first % len, count);
    std::iter::from_fn(move || {
        let piece = (row, column, left.min(len - column));
        (row, column, left) = (row + 1, 0, left - piece.2);
        (piece.2 > 0).then_some(piece)
    })
}

pub(super) struct Concat {
    /// Each part, with the columns that it fills in every row.
    pub parts: Vec<(Strided, std::ops::Range<usize>)>,
    pub row: usize,
}

impl Lines for Concat {
    fn len(&self) -> usize {
        1
    }

    #[inline(always)]
    unsafe fn fill(&self, first: usize, count: usize, mut out: *mut f32) {
        for (row, column, len) in pieces(first, count, self.row) {
            let touched = &self.parts[self.parts.partition_point(|(_, columns)| columns.end <= column)..];
            for (part, columns) in touched.iter().take_while(|(_, columns)| columns.start < column + len) {
                let (from, to) = (column.max(columns.start), columns.end.min(column + len));
                unsafe { part.read_range(row * columns.len() + from - columns.start, to - from, out) };
                out = out.wrapping_add(to - from);
            }
        }
    }
}

pub(super) struct Resample {
    pub input: Pointer,
    pub table: Shared<Table>,
    /// Elements after the axis.
    pub inner: usize,
}

impl Lines for Resample {
    fn len(&self) -> usize {
        1
    }

    #[inline(always)]
    unsafe fn fill(&self, first: usize, count: usize, mut out: *mut f32) {
        let (inner, table) = (self.inner, &*self.table);
        let (mut outer, mut position) = (first / inner / table.rows(), first / inner % table.rows());
        for (_, column, len) in pieces(first, count, inner) {
            let (terms, from) = (table.row(position), self.input.at(outer * table.sources * inner + column));
            if inner == 1 {
                unsafe {
                    *out = terms.iter().fold(0.0, |sum, &(source, weight)| sum + weight * *from.add(source as usize))
                };
            }
            for at in (0..if inner == 1 { 0 } else { len }).step_by(CHUNK) {
                let mut sum = [0.0; CHUNK];
                for &(source, weight) in terms {
                    let x = unsafe { load(from.add(source as usize * inner + at)) };
                    sum = lanes(|lane| sum[lane] + weight * x[lane]);
                }
                unsafe { store(out.add(at), sum) };
            }
            out = out.wrapping_add(len);
            (outer, position) = if position + 1 == table.rows() { (outer + 1, 0) } else { (outer, position + 1) };
        }
    }
}

/// A line is a row of pixels.
pub(super) struct Warp {
    pub input: Pointer,
    pub matrices: Pointer,
    /// Height and width of the input, and the shape of the result.
    pub size: [usize; 2],
    pub shape: Vec<usize>,
    pub backward: bool,
}

impl Lines for Warp {
    fn len(&self) -> usize {
        self.shape[2] * self.shape[3]
    }

    #[inline(always)]
    unsafe fn fill(&self, first: usize, count: usize, mut out: *mut f32) {
        let ([height, width], channels) = (self.size, self.shape[3]);
        for line in first..first + count {
            let (picture, y) = (line / self.shape[1], (line % self.shape[1]) as f32);
            let m = unsafe { self.matrices.at(picture * 6).cast::<[f32; 6]>().read() };
            let sample = |x: f32, y: f32| [m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]];
            let inverse = [m[4], -m[1], -m[3], m[0]].map(|entry| entry / (m[0] * m[4] - m[1] * m[3]));
            for x in (0..self.shape[2]).map(|x| x as f32) {
                // The input pixels that matter lie within `reach` of `centre`.
                let (centre, reach) = match (self.backward, inverse) {
                    (false, _) => (sample(x, y), [1.0; 2]),
                    (true, [a, b, c, d]) => {
                        let (u, v) = (x - m[2], y - m[5]);
                        ([a * u + b * v, c * u + d * v], [a.abs() + b.abs(), c.abs() + d.abs()])
                    }
                };
                let span = |axis: usize, len: usize| {
                    (centre[axis] - reach[axis]).ceil().max(0.0) as usize
                        ..(centre[axis] + reach[axis] + 1.0).min(len as f32) as usize
                };
                for at in (0..channels).step_by(CHUNK) {
                    let mut sum = [0.0; CHUNK];
                    for row in span(1, height) {
                        for column in span(0, width) {
                            let pixel = [column as f32, row as f32];
                            let (a, b) =
                                if self.backward { (sample(pixel[0], pixel[1]), [x, y]) } else { (centre, pixel) };
                            let weight = (1.0 - (a[0] - b[0]).abs()).max(0.0) * (1.0 - (a[1] - b[1]).abs()).max(0.0);
                            let value = unsafe {
                                load(self.input.at(((picture * height + row) * width + column) * channels + at))
                            };
                            sum = lanes(|lane| sum[lane] + weight * value[lane]);
                        }
                    }
                    unsafe { store(out.add(at), sum) };
                }
                out = out.wrapping_add(channels);
            }
        }
    }
}
