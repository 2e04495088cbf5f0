//! The matrix product of dense layers and convolutions, in blocks that fit the second-level cache.

use super::expression::{BLOCK, Block, Interpreter};
use super::memory::{Buffer, Pointer};
use super::microkernel::{ROWS, Stretch, Tile, panel_width};
use super::simd::{CHUNK, Vectors, copy_loosely, vectorized};
use super::{Job, Scratch, Tensors};
use crate::error::Result;
use crate::plan::product::{Left, Patches, Product, Source};

/// The most rows in a task, and the most depth between two visits to its sums.
const TASK_ROWS: usize = 16 * ROWS;
const DEPTH: usize = 576;

/// Patches of fewer channels than this are copied out, because a tap is too short a stretch.
const FEW_CHANNELS: usize = 8;

/// A product's right operand.
pub(super) enum Right {
    /// `[batch][panel][depth][width]`
    Packed(Buffer),
    /// It changes from step to step, so each task packs the part that it needs.
    Tensor(Pointer),
}

impl Right {
    pub fn new(product: &Product, width: usize, tensors: &Tensors) -> Result<Self> {
        match &product.source {
            Source::Tensor(slot) => Ok(Right::Tensor(tensors.at(*slot))),
            Source::Frozen(data) => {
                let mut packed = Buffer::new(product.batch * product.columns.next_multiple_of(width) * product.depth)?;
                product.pack(data, width, product.depth, packed.as_mut());
                Ok(Right::Packed(packed))
            }
        }
    }
}

pub(super) struct Blocked {
    vectors: Vectors,
    product: Product,
    input: Pointer,
    right: Right,
    /// What a tap outside the picture reads.
    zeros: Buffer,
    width: usize,
    task_rows: usize,
    chunk_depth: usize,
    /// The length of the last axis of the kernel's tensor.
    pitch: usize,
    epilogue: Interpreter,
}

impl Blocked {
    pub fn new(product: Product, pitch: usize, epilogue: Interpreter, tensors: &Tensors) -> Result<Self> {
        let width = panel_width(tensors.vectors, product.columns);
        let (right, zeros) = (Right::new(&product, width, tensors)?, Buffer::new(DEPTH)?);
        let most = if product.depth <= 32 { 4 * TASK_ROWS } else { TASK_ROWS };
        let others = product.batch * product.columns.div_ceil(width);
        let blocks = product.rows.div_ceil(most).max(tensors.threads.div_ceil(others));
        let task_rows = product.rows.div_ceil(blocks).next_multiple_of(ROWS);
        // The rows of a transposed left operand share cache lines, but each step of the depth needs a new one.
        let most = if matches!(&product.left, Left::Matrices(left) if left.column_stride != 1) { 96 } else { DEPTH };
        let chunk_depth = product.depth.div_ceil(product.depth.div_ceil(most).max(1)).max(1);
        let (vectors, input) = (tensors.vectors, tensors.at(product.input));
        Ok(Self { vectors, product, input, right, zeros, width, task_rows, chunk_depth, pitch, epilogue })
    }

    fn panels(&self) -> usize {
        self.product.columns.div_ceil(self.width)
    }

    /// Copies part of a right operand that is not frozen into `to`, as a panel.
    #[inline(always)]
    unsafe fn pack(&self, data: Pointer, [batch, first_k, first_column]: [usize; 3], depth: usize, to: Pointer) {
        let (right, columns) = (&self.product.right, self.width.min(self.product.columns - first_column));
        for k in 0..depth {
            let from =
                data.at(right.row(batch, first_k + k)).wrapping_offset(first_column as isize * right.column_stride);
            let to = to.at(k * self.width);
            match right.column_stride {
                1 => unsafe { copy_loosely(from, to, columns) },
                stride => (0..columns).for_each(|n| unsafe { *to.add(n) = *from.offset(n as isize * stride) }),
            }
        }
    }

    /// The stretches of `depth` from `first_k` on, for a tile whose rows have these corners.
    fn patches(&self, p: &Patches, corners: &[Corner], first_k: usize, depth: usize, stretches: &mut Vec<Stretch>) {
        let (tap, mut channel) = (first_k / p.channels, first_k % p.channels);
        let (mut ty, mut tx, mut left) = ((tap / p.taps[1]) as isize, (tap % p.taps[1]) as isize, depth);
        while left > 0 {
            let (dy, dx, depth) = (ty * p.step[0], tx * p.step[1], left.min(p.channels - channel));
            let shift = (dy * p.size[1] as isize + dx) * p.pitch as isize + channel as isize;
            let rows = std::array::from_fn(|r| {
                let corner = corners[r.min(corners.len() - 1)];
                let inside = ((corner.y + dy) as usize) < p.size[0] && ((corner.x + dx) as usize) < p.size[1];
                if inside { self.input.0.wrapping_offset(corner.offset + shift) } else { self.zeros.start().0 }
                    .cast_const()
            });
            stretches.push(Stretch { rows, depth });
            (left, channel, tx) = (left - depth, 0, tx + 1);
            if tx == p.taps[1] as isize {
                (ty, tx) = (ty + 1, 0);
            }
        }
    }

    /// Whether each task copies its patches out as a plain matrix.
    fn copies_patches(&self) -> bool {
        matches!(self.product.left, Left::Patches(p) if p.channels < FEW_CHANNELS) && self.product.depth <= DEPTH
    }

    #[inline(always)]
    unsafe fn copy_patches(&self, p: &Patches, corners: &[Corner], mut to: *mut f32) {
        let (line, whole_lines) = (p.taps[1] * p.channels, p.step[1] == 1 && p.pitch == p.channels);
        for corner in corners {
            let inside = whole_lines && corner.x >= 0 && corner.x as usize + p.taps[1] <= p.size[1];
            for dy in (0..p.taps[0] as isize).map(|ty| ty * p.step[0]) {
                let from = self.input.0.wrapping_offset(corner.offset + dy * (p.size[1] * p.pitch) as isize);
                if (corner.y + dy) as usize >= p.size[0] {
                    unsafe { copy_loosely(self.zeros.start().0, to, line) };
                } else if inside {
                    unsafe { copy_loosely(from, to, line) };
                } else {
                    for (tx, dx) in (0..p.taps[1]).map(|tx| (tx, tx as isize * p.step[1])) {
                        let inside = ((corner.x + dx) as usize) < p.size[1];
                        let from =
                            if inside { from.wrapping_offset(dx * p.pitch as isize) } else { self.zeros.start().0 };
                        unsafe { copy_loosely(from, to.add(tx * p.channels), p.channels) };
                    }
                }
                to = to.wrapping_add(line);
            }
        }
    }
}

/// Where a row's first tap is: its offset in the input, and its pixel.
#[derive(Clone, Copy)]
pub(super) struct Corner {
    pub offset: isize,
    pub y: isize,
    pub x: isize,
}

/// The corners of the rows from `first` on, in group `group`.
#[inline]
pub(super) fn corners(p: &Patches, group: usize, first: usize) -> impl Iterator<Item = Corner> {
    let (mut picture, mut row, mut column) =
        (first / (p.grid[0] * p.grid[1]), first / p.grid[1] % p.grid[0], first % p.grid[1]);
    std::iter::repeat_with(move || {
        let (y, x) = (p.origin[0] + (row * p.stride[0]) as isize, p.origin[1] + (column * p.stride[1]) as isize);
        let pixel = ((picture * p.size[0]) as isize + y) * p.size[1] as isize + x;
        column += 1;
        if column == p.grid[1] {
            (picture, row, column) = if row + 1 == p.grid[0] { (picture + 1, 0, 0) } else { (picture, row + 1, 0) };
        }
        Corner { offset: pixel * p.pitch as isize + (group * p.channels) as isize, y, x }
    })
}

impl Job for Blocked {
    fn tasks(&self) -> usize {
        self.product.batch * self.product.rows.div_ceil(self.task_rows) * self.panels()
    }

    fn scratch(&self) -> usize {
        let patches = if self.copies_patches() { self.task_rows * self.product.depth } else { 0 };
        (self.task_rows + self.chunk_depth) * self.width + CHUNK + patches
    }

    fn expressions(&self) -> Vec<&Interpreter> {
        vec![&self.epilogue]
    }

    unsafe fn run(&self, task: usize, scratch: &mut Scratch) {
        let (product, width, panels) = (&self.product, self.width, self.panels());
        let blocks = product.rows.div_ceil(self.task_rows);
        let (batch, within) = (task / (blocks * panels), task % (blocks * panels));
        // Neighbouring tasks share whichever operand is the larger, so that it is fetched once.
        let share_rows = product.rows >= product.columns && product.depth * product.columns <= 1 << 17;
        let (block, panel) =
            if share_rows { (within / panels, within % panels) } else { (within % blocks, within / blocks) };
        let (first_row, first_column) = (block * self.task_rows, panel * width);
        let rows = self.task_rows.min(product.rows - first_row);
        let (sums, packing) = (scratch.floats, Pointer(scratch.floats.at(self.task_rows * width)));
        let patches = Pointer(packing.at(self.chunk_depth * width + CHUNK));
        if let Left::Patches(p) = &product.left {
            scratch.corners.clear();
            scratch.corners.extend(corners(p, batch, first_row).take(rows));
            if self.copies_patches() {
                vectorized!(self.vectors, unsafe { self.copy_patches(p, &scratch.corners, patches.0) });
            }
        }
        for first_k in (0..product.depth.max(1)).step_by(self.chunk_depth) {
            let depth = self.chunk_depth.min(product.depth - first_k);
            let right = match &self.right {
                Right::Packed(packed) => {
                    packed.start().at(((batch * panels + panel) * product.depth + first_k) * width)
                }
                Right::Tensor(data) => {
                    vectorized!(self.vectors, unsafe {
                        self.pack(*data, [batch, first_k, first_column], depth, packing)
                    });
                    packing.0
                }
            };
            for (index, first) in (0..rows).step_by(ROWS).enumerate() {
                let count = ROWS.min(rows - first);
                let mut plain = |start: *const f32, pitch: isize| {
                    let rows = std::array::from_fn(|r| start.wrapping_offset(r.min(count - 1) as isize * pitch));
                    scratch.stretches.push(Stretch { rows, depth });
                };
                let mut stride = 1;
                match &product.left {
                    Left::Matrices(left) => {
                        stride = left.column_stride;
                        let start = self.input.at(left.row(batch, first_row + first));
                        plain(start.wrapping_offset(first_k as isize * stride), left.rows.at(1));
                    }
                    Left::Patches(_) if self.copies_patches() => {
                        plain(patches.at(first * product.depth + first_k), product.depth as isize);
                    }
                    Left::Patches(_) if depth == 0 => {}
                    Left::Patches(p) => {
                        self.patches(p, &scratch.corners[first..first + count], first_k, depth, &mut scratch.stretches)
                    }
                }
                let upcoming = upcoming(right, depth, width, index);
                let (stretches, sums, accumulate) = (&scratch.stretches[..], sums.at(first * width), first_k > 0);
                unsafe {
                    Tile { stretches, stride, panel: right, width, rows: count, sums, accumulate, upcoming }
                        .run(self.vectors)
                };
                scratch.stretches.clear();
            }
        }
        let columns = width.min(product.columns - first_column);
        scratch.starts.clear();
        scratch.starts.extend(product.out.rows_from(batch, first_row).take(rows).map(|start| start + first_column));
        for (index, starts) in scratch.starts.chunks(BLOCK / width).enumerate() {
            let block = Block { starts, columns, pitch: self.pitch };
            unsafe {
                self.epilogue.run(block, sums.at(index * (BLOCK / width) * width), width, &mut scratch.registers)
            };
        }
    }
}

/// What tile number `tile` prefetches: the first few share out the weights that follow `panel`.
pub(super) fn upcoming(panel: *const f32, depth: usize, width: usize, tile: usize) -> *const f32 {
    if tile * CHUNK < width { panel.wrapping_add(depth * (width + tile * CHUNK)) } else { panel }
}
