//! A rough model of a hardware GPU, which tile sizes, splits and Winograd's method are chosen by.
//!
//! wgpu does not tell how large a GPU is, so there are two: a discrete card and an integrated one. The counts of
//! instructions are those that Mesa's compilers make; `scripts/isa` prints them.

use super::Profile;
use super::tiles::Shape;
use super::winograd::FUSED;
use crate::plan::product::{Left, Product};
use crate::plan::winograd::Winograd;

/// Seconds for a dispatch and the barrier behind it.
const LAUNCH: f64 = 3e-6;

/// Invocations that run in step, and how many such waves a unit issues instructions for at once.
const WAVE: usize = 32;
const SIMDS: usize = 4;

/// Instructions to fetch four elements of an operand and stage them, and what a convolution's padding adds.
const FETCH: usize = 33;
const PADDING: usize = 12;

/// Instructions to start an invocation, to end a slab, and to take four results through a typical epilogue.
const START: usize = 200;
const SLAB_END: usize = 20;
const FINISH: usize = 60;

/// The share of its time that a lone wave spends waiting for memory. More waves hide each other's waits.
const STALL: f64 = 0.3;

/// Multiply-adds that a SIMD's tensor cores do in a cycle.
const TENSOR_RATE: usize = 128;

struct Card {
    units: usize,
    hertz: f64,
    bytes_a_second: f64,
}

impl Card {
    fn like(profile: &Profile) -> Self {
        match profile.integrated {
            true => Self { units: 8, hertz: 1.3e9, bytes_a_second: 60e9 },
            false => Self { units: 80, hertz: 1.7e9, bytes_a_second: 800e9 },
        }
    }

    /// Seconds for a dispatch whose invocations each run `instructions`, and which moves `floats`.
    fn running(&self, groups: usize, threads: usize, instructions: usize, floats: usize) -> f64 {
        // The busiest unit sets the pace.
        let waves = groups.div_ceil(self.units) * threads.div_ceil(WAVE);
        let turns = waves.div_ceil(SIMDS) as f64;
        let computing = LAUNCH + (turns + STALL) * instructions as f64 / self.hertz;
        let moving = self.moving(floats);
        // The two overlap, but never wholly.
        computing.max(moving) + 0.1 * computing.min(moving)
    }

    /// Seconds for a dispatch that only moves this many floats.
    fn moving(&self, floats: usize) -> f64 {
        LAUNCH + 4.0 * floats as f64 / self.bytes_a_second
    }
}

/// Seconds for a product whose depth is cut into spans of `span`, with the dispatch that adds them up.
pub(super) fn product(product: &Product, shape: Shape, span: usize, profile: &Profile) -> f64 {
    let card = Card::like(profile);
    let splits = product.depth.div_ceil(span).max(1);
    let [rows, columns] = shape.tile();
    let threads = shape.threads();
    let (padding, row_floats) = match &product.left {
        Left::Patches(patches) => (PADDING, patches.channels),
        Left::Matrices(_) => (0, product.depth),
    };
    let fetching = shape.slab() / 4 * (rows * (FETCH + padding) + columns * FETCH) / threads;
    let multiply_adds = rows * columns * shape.slab() / threads;
    let slab = match shape {
        Shape::Tiled(tiling) => {
            let [down, across] = tiling.own;
            fetching + multiply_adds + multiply_adds / (down * across) * (down + across) / 4
        }
        // Halves come two to a word.
        _ => (fetching * 3 / 4 + multiply_adds / 16).max(multiply_adds * WAVE / TENSOR_RATE),
    };
    let slabs = span.min(product.depth).div_ceil(shape.slab());
    let instructions = START + fetching + slabs * (slab + SLAB_END) + rows * columns / 4 / threads * FINISH;

    let results = product.batch * product.rows * product.columns;
    let operands = product.batch * (product.rows * row_floats + product.depth * product.columns);
    let adding = if splits > 1 { card.moving((splits + 1) * results) } else { 0.0 };
    card.running(shape.tiles(product) * splits, threads, instructions, operands + splits * results) + adding
}

/// Seconds for `conv2d_winograd_fused.wgsl`.
pub(super) fn fused_winograd(shape: &Winograd, columns: usize, profile: &Profile) -> f64 {
    const OUTSIDE_THE_LOOP: usize = 1100;
    const EACH_SLAB: usize = 890;
    let channels = shape.patches.channels;
    let groups = shape.tiles.div_ceil(FUSED.tiles) * columns.div_ceil(FUSED.filters);
    let instructions = OUTSIDE_THE_LOOP + channels / FUSED.channels * EACH_SLAB;
    let floats = 4 * shape.tiles * (channels + columns) + shape.points() * channels * columns;
    Card::like(profile).running(groups, FUSED.threads, instructions, floats)
}

/// Seconds for the two transforms round Winograd's products.
pub(super) fn transforms(shape: &Winograd, columns: usize, profile: &Profile) -> f64 {
    let per_channel = shape.tiles * (shape.points() + shape.side * shape.side);
    let card = Card::like(profile);
    card.moving(per_channel * shape.patches.channels) + card.moving(per_channel * columns)
}
