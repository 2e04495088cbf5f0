//! 3×3 convolution by Winograd's method. A task takes its tiles through all three stages while they are in cache.

use super::expression::{BLOCK, Block, Interpreter};
use super::memory::{Buffer, Pointer};
use super::microkernel::{ROWS, Stretch, Tile, panel_width};
use super::product::upcoming;
use super::simd::{CHUNK, Chunk, Vectors, lanes, load, prefetch, store, vectorized};
use super::{Job, Scratch, Tensors};
use crate::error::Result;
use crate::plan::product::{Product, Source};
use crate::plan::winograd::Winograd;

pub(super) struct Transformed {
    vectors: Vectors,
    shape: Winograd,
    input: Pointer,
    /// `[panel][point][channel][width]`
    weights: Buffer,
    zeros: Buffer,
    columns: usize,
    width: usize,
    task_tiles: usize,
    task_panels: usize,
    epilogue: Interpreter,
}

/// The tile size that is estimated to be fastest, if any beats the direct method.
pub(super) fn choose(product: &Product, vectors: Vectors) -> Option<Winograd> {
    let (channels, columns) = (product.depth as f64 / 9.0, product.columns as f64);
    let wide = channels >= 16.0 && columns >= 16.0 && panel_width(vectors, product.columns) >= CHUNK;
    // In multiply-adds. Fetching a weight from memory takes as long as 20 of them, and can overlap with them.
    let product_cost = |points: f64, rows: usize| points * channels * columns * (rows as f64).hypot(20.0);
    let cost = |shape: &Winograd| {
        let transforms = (shape.points() * shape.tiles) as f64 * (channels + columns) * 12.0;
        product_cost(shape.points() as f64, shape.tiles) + transforms
    };
    // Large tiles quadruple the weights, which is too much memory for the widest layers.
    let sides = [2, 4].into_iter().filter(|&side| side == 2 || channels * columns <= 256.0 * 256.0);
    let best = sides.filter_map(|side| Winograd::new(product, side)).min_by(|a, b| cost(a).total_cmp(&cost(b)));
    best.filter(|shape| wide && cost(shape) < 0.9 * product_cost(9.0, product.rows))
}

impl Transformed {
    pub fn new(product: &Product, shape: Winograd, epilogue: Interpreter, tensors: &Tensors) -> Result<Self> {
        let (channels, columns) = (shape.patches.channels, product.columns);
        let width = panel_width(tensors.vectors, columns);
        let panels = columns.div_ceil(width);
        let mut weights = Buffer::new(panels * shape.points() * channels * width)?;
        if let Source::Frozen(data) = &product.source {
            shape.pack(product, data, width, &mut weights.as_mut().chunks_mut(channels * width).collect::<Vec<_>>());
        }
        // Weights that stay in cache need few tiles to pay for them; the others are streamed past many.
        let most = if shape.points() * channels * columns <= 160_000 { 3 * ROWS } else { 11 * ROWS };
        let mut groups = shape.tiles.div_ceil(most);
        let mut splits = 1;
        if groups < 4 * tensors.threads && !groups.is_multiple_of(tensors.threads) {
            splits = tensors.threads.min(panels);
            groups = groups.next_multiple_of(tensors.threads.div_ceil(splits));
        }
        let (task_tiles, task_panels) = (shape.tiles.div_ceil(groups).next_multiple_of(2), panels.div_ceil(splits));
        let (vectors, input, zeros) = (tensors.vectors, tensors.at(product.input), Buffer::new(channels)?);
        Ok(Self { vectors, shape, input, weights, zeros, columns, width, task_tiles, task_panels, epilogue })
    }

    /// Floats from one point's tiles to the next's, with `len` for each tile. The slack staggers them in the cache.
    fn plane(&self, len: usize) -> usize {
        self.task_tiles.next_multiple_of(ROWS) * len.next_multiple_of(CHUNK) + CHUNK
    }

    /// The picture of a tile, and its first row and column of results.
    #[inline(always)]
    fn locate(&self, tile: usize) -> [usize; 3] {
        let ([down, across], tile) = (self.shape.grid.map(|len| len as u32), tile as u32);
        let side = self.shape.side as u32;
        [tile / (down * across), tile / across % down * side, tile % across * side].map(|i| i as usize)
    }

    /// `Bᵀ d B` for each channel of a tile of `N × N` pixels.
    #[inline(always)]
    unsafe fn transform_input<const N: usize>(&self, tile: usize, to: *mut f32) {
        let (p, [picture, top, left]) = (&self.shape.patches, self.locate(tile));
        let mut pixels = [[self.zeros.start().0; N]; N];
        for i in 0..N {
            for j in 0..N {
                let (y, x) = ((top + i).wrapping_add_signed(p.origin[0]), (left + j).wrapping_add_signed(p.origin[1]));
                if y < p.size[0] && x < p.size[1] {
                    pixels[j][i] = self.input.at(((picture * p.size[0] + y) * p.size[1] + x) * p.pitch);
                }
            }
        }
        let (plane, mut half) = (self.plane(p.channels), [[[0.0; CHUNK]; N]; N]);
        for channel in (0..p.channels).step_by(CHUNK) {
            for j in 0..N {
                let mut column = [[0.0; CHUNK]; N];
                for i in 0..N {
                    column[i] = unsafe { load(pixels[j][i].add(channel)) };
                    prefetch(pixels[j][i].wrapping_add(channel + N * p.pitch));
                }
                let column = input_line(column);
                for i in 0..N {
                    half[i][j] = column[i];
                }
            }
            for i in 0..N {
                let row = input_line(half[i]);
                for j in 0..N {
                    unsafe { store(to.add((i * N + j) * plane + channel), row[j]) };
                }
            }
        }
    }

    /// `Aᵀ m A` for a panel's columns of one tile. The results go to `to`, a pixel after the other, as far as they
    /// are inside `rows` and `columns`.
    #[inline(always)]
    unsafe fn transform_output<const N: usize>(&self, from: *const f32, [rows, columns]: [usize; 2], to: *mut f32) {
        let (plane, mut half) = (self.plane(self.width), [[[0.0; CHUNK]; N]; 4]);
        for channel in (0..self.width).step_by(CHUNK) {
            for j in 0..N {
                let mut m = [[0.0; CHUNK]; N];
                for i in 0..N {
                    m[i] = unsafe { load(from.add((i * N + j) * plane + channel)) };
                }
                let column = output_line(m);
                for i in 0..N - 2 {
                    half[i][j] = column[i];
                }
            }
            for i in 0..rows.min(N - 2) {
                let row = output_line(half[i]);
                for j in 0..N - 2 {
                    if j < columns {
                        unsafe { store(to.add((i * columns + j) * self.width + channel), row[j]) };
                    }
                }
            }
        }
    }

    /// The last stage for `count` tiles from `first` on.
    unsafe fn finish(&self, first: usize, count: usize, panel: usize, sums: Pointer, scratch: &mut Scratch) {
        let ([height, across], side, width) = (self.shape.patches.grid, self.shape.side, self.width);
        let (results, starts) = (scratch.floats, &mut scratch.starts);
        starts.clear();
        for tile in 0..count {
            let [picture, top, left] = self.locate(first + tile);
            let size = [side.min(height - top), side.min(across - left)];
            let (from, to) = (sums.at(tile * width), results.at(starts.len() * width));
            match side {
                2 => vectorized!(self.vectors, unsafe { self.transform_output::<4>(from, size, to) }),
                _ => vectorized!(self.vectors, unsafe { self.transform_output::<6>(from, size, to) }),
            }
            for y in top..top + size[0] {
                let pixels = (picture * height + y) * across + left..;
                starts.extend(pixels.take(size[1]).map(|pixel| pixel * self.columns + panel * width));
            }
            if tile + 1 == count || (starts.len() + side * side) * width > BLOCK {
                let block = Block { starts, columns: width.min(self.columns - panel * width), pitch: self.columns };
                unsafe { self.epilogue.run(block, results.0, width, &mut scratch.registers) };
                starts.clear();
            }
        }
    }
}

/// Applies a formula over chunks to each lane.
macro_rules! lanewise {
    ($($name:ident)+ => $value:expr) => {
        lanes(
            #[inline(always)]
            |lane| {
                $(let $name = $name[lane];)+
                $value
            },
        )
    };
}

/// `Bᵀ d`
#[inline(always)]
fn input_line<const N: usize>(line: [Chunk; N]) -> [Chunk; N] {
    let (a, b, c, d, e, f) = (line[0], line[1], line[2], line[3], line[4 % N], line[5 % N]);
    let mut out = line;
    if N == 4 {
        out[0] = lanewise!(a c => a - c);
        out[1] = lanewise!(b c => b + c);
        out[2] = lanewise!(b c => c - b);
        out[3] = lanewise!(b d => b - d);
    } else {
        out[0] = lanewise!(a c e => 4.0 * (a - c) + (e - c));
        out[1] = lanewise!(b c d e => (e - 4.0 * c) + (d - 4.0 * b));
        out[2] = lanewise!(b c d e => (e - 4.0 * c) - (d - 4.0 * b));
        out[3] = lanewise!(b c d e => (e - c) + 2.0 * (d - b));
        out[4 % N] = lanewise!(b c d e => (e - c) - 2.0 * (d - b));
        out[5 % N] = lanewise!(b d f => (f - d) - 4.0 * (d - b));
    }
    out
}

/// `Aᵀ m`, of which the first `N − 2` count.
#[inline(always)]
fn output_line<const N: usize>(line: [Chunk; N]) -> [Chunk; 4] {
    let (a, b, c, d, e, f) = (line[0], line[1], line[2], line[3], line[4 % N], line[5 % N]);
    if N == 4 {
        return [lanewise!(a b c => a + b + c), lanewise!(b c d => b - c - d), a, a];
    }
    [
        lanewise!(a b c d e => a + (b + c) + (d + e)),
        lanewise!(b c d e => (b - c) + 2.0 * (d - e)),
        lanewise!(b c d e => (b + c) + 4.0 * (d + e)),
        lanewise!(b c d e f => (b - c) + 8.0 * (d - e) + f),
    ]
}

impl Job for Transformed {
    fn tasks(&self) -> usize {
        self.shape.tiles.div_ceil(self.task_tiles) * self.columns.div_ceil(self.width * self.task_panels)
    }

    fn scratch(&self) -> usize {
        BLOCK + CHUNK + self.shape.points() * (self.plane(self.shape.patches.channels) + self.plane(self.width))
    }

    fn expressions(&self) -> Vec<&Interpreter> {
        vec![&self.epilogue]
    }

    unsafe fn run(&self, task: usize, scratch: &mut Scratch) {
        let (points, depth, width) = (self.shape.points(), self.shape.patches.channels, self.width);
        let (groups, pitch) = (self.shape.tiles.div_ceil(self.task_tiles), depth.next_multiple_of(CHUNK));
        let (first, first_panel) = (task % groups * self.task_tiles, task / groups * self.task_panels);
        let count = self.task_tiles.min(self.shape.tiles - first);
        let inputs = Pointer(scratch.floats.at(BLOCK + CHUNK));
        let sums = Pointer(inputs.at(points * self.plane(depth)));
        for tile in 0..count {
            let to = inputs.at(tile * pitch);
            match self.shape.side {
                2 => vectorized!(self.vectors, unsafe { self.transform_input::<4>(first + tile, to) }),
                _ => vectorized!(self.vectors, unsafe { self.transform_input::<6>(first + tile, to) }),
            }
        }
        for panel in (first_panel..self.columns.div_ceil(width)).take(self.task_panels) {
            for point in 0..points {
                let weights = self.weights.start().at((panel * points + point) * depth * width);
                for (index, tile) in (0..count).step_by(ROWS).enumerate() {
                    let rows =
                        std::array::from_fn(|r| inputs.at(point * self.plane(depth) + (tile + r) * pitch).cast_const());
                    let product = Tile {
                        stretches: &[Stretch { rows, depth }],
                        stride: 1,
                        panel: weights,
                        width,
                        rows: count - tile,
                        sums: sums.at(point * self.plane(width) + tile * width),
                        accumulate: false,
                        upcoming: upcoming(weights, depth, width, index),
                    };
                    unsafe { product.run(self.vectors) };
                }
            }
            unsafe { self.finish(first, count, panel, sums, scratch) };
        }
    }
}
