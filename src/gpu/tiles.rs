//! The default shape of the product core for each class of adapter and size of work.

use super::Profile;
use super::lower::LONGEST_SUM;
use super::shader::Shader;
use crate::plan::Format;
use crate::plan::product::{Product, Source};
use crate::plan::winograd::Winograd;

/// The most depth that a shape stages at once. Spans and packed weights are multiples of it.
pub(super) const SLAB: usize = 16;

/// Invocations that keep a large GPU busy.
const BUSY: usize = 1 << 15;

/// Invocations that a software adapter runs as one vector.
const LANES: usize = 8;

/// Multiplications from which a software adapter gets its tallest tile, which is a fifth faster than the next but
/// takes twice as long to compile.
const TALL_TILE_WORK: usize = 1 << 26;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// `product_tiled.wgsl`: a workgroup's rows and columns, an invocation's, and the depth staged at once.
    Tiled { tile: [usize; 2], own: [usize; 2], slab: usize },
    /// `product_uniform.wgsl`: an invocation's rows and columns, and whether a subgroup shares its loads.
    Uniform { own: [usize; 2], broadcasts: bool },
    /// `product_cooperative.wgsl`: a workgroup's rows and columns, the side of a matrix, and a subgroup's size.
    Cooperative { tile: [usize; 2], side: usize, subgroup: usize },
    /// `product_vector.wgsl`. A software adapter runs a short branch with its lanes masked, so skipping only costs.
    Vector { columns: usize, lanes: usize, skips_zeros: bool },
}

/// Largest first. All fit wgpu's default limits of 256 invocations and 16 KiB of workgroup memory.
pub(super) const TILED: [Shape; 6] = [
    Shape::Tiled { tile: [128, 128], own: [8, 8], slab: 8 },
    Shape::Tiled { tile: [128, 64], own: [8, 8], slab: 8 },
    Shape::Tiled { tile: [64, 64], own: [4, 4], slab: 16 },
    Shape::Tiled { tile: [128, 32], own: [8, 4], slab: 16 },
    Shape::Tiled { tile: [32, 32], own: [4, 4], slab: 16 },
    Shape::Tiled { tile: [64, 16], own: [4, 4], slab: 16 },
];

/// A mask is written with atomics, for which naga makes invalid SPIR-V in a shader that has cooperative matrices.
pub(super) fn choose(product: &Product, profile: &Profile, writes_mask: bool) -> Shape {
    let (rows, columns) = (product.rows, product.columns);
    if rows <= 2 {
        let columns = columns.next_power_of_two().clamp(4, if profile.software { 4 * LANES } else { 64 });
        let lanes = if profile.software { 4 * LANES / columns } else { 1024 / columns };
        let lanes = lanes.min(product.depth.div_ceil(16).next_power_of_two()).min(32);
        return Shape::Vector { columns, lanes, skips_zeros: !profile.software };
    }
    if profile.software {
        let least_waste = |sizes: &[usize], len: usize, unit: usize, overhead: usize| {
            sizes.iter().copied().min_by_key(|size| len.div_ceil(size * unit) * (size + overhead)).unwrap_or(1)
        };
        let work = product.batch * rows * product.depth * columns;
        let broadcasts = profile.subgroup.is_some_and(|size| size >= LANES);
        let (heights, widths): (&[usize], &[usize]) = (
            if profile.slow_compiler || work < TALL_TILE_WORK { &[2, 1] } else { &[4, 2, 1] },
            if profile.slow_compiler && !broadcasts { &[8, 4] } else { &[32, 16, 8, 4] },
        );
        let own = [least_waste(heights, rows, LANES, 2), least_waste(widths, columns, 1, 16)];
        return Shape::Uniform { own, broadcasts };
    }
    let halves = profile.weights == Format::F16 && matches!(product.source, Source::Frozen(_));
    if let Some(super::Cooperative { side, subgroup }) = profile.cooperative.filter(|_| halves && !writes_mask)
        && rows.min(columns) >= 2 * side
    {
        let tile = [if rows * columns >= 1 << 20 { 8 } else { 4 }, if columns >= 4 * side { 4 } else { 2 }];
        return Shape::Cooperative { tile: tile.map(|count| count * side), side, subgroup };
    }
    // Larger tiles load less for each product, but pad more and may leave the device idle.
    let cost = |shape: &Shape| {
        let ([m, n], threads) = (shape.tile(), shape.threads());
        let tiles = shape.tiles(product).max(BUSY / 256 * 64 / (m * n / threads) / (product.depth / 256).clamp(1, 4));
        tiles * (m * n + 16 * (m + n))
    };
    TILED.into_iter().min_by_key(cost).unwrap_or(TILED[0])
}

/// The tile size for Winograd's method, if the layer is wide enough to pay for the transforms.
pub(super) fn winograd(product: &Product, profile: &Profile) -> Option<Winograd> {
    let (channels, columns) = (product.depth / 9, product.columns);
    let fits = |shape: &Winograd| {
        let weights = 4 * shape.points() * channels.next_multiple_of(SLAB) * columns.next_multiple_of(64);
        weights <= profile.binding_bytes
            && channels <= LONGEST_SUM
            && shape.tiles >= if profile.software { 12 } else { 32 }
    };
    let wide = channels.min(columns) >= 64 && profile.weights == Format::F32;
    let shapes = [4, 2].into_iter().filter_map(|side| Winograd::new(product, side)).filter(fits);
    shapes
        .min_by_key(|shape| shape.points() * shape.tiles)
        .filter(|shape| wide && 3 * shape.points() * shape.tiles < 2 * 9 * product.rows)
}

impl Shape {
    pub fn file(self) -> &'static str {
        match self {
            Shape::Tiled { .. } => "product_tiled.wgsl",
            Shape::Uniform { .. } => "product_uniform.wgsl",
            Shape::Cooperative { .. } => "product_cooperative.wgsl",
            Shape::Vector { .. } => "product_vector.wgsl",
        }
    }

    /// The width in which weights are packed. All tiled shapes read the same layout.
    pub fn panel(self, columns: usize) -> usize {
        if matches!(self, Shape::Tiled { .. }) { columns.next_multiple_of(4) } else { self.tile()[1] }
    }

    /// The depth that one workgroup sums.
    pub fn span(self, product: &Product, profile: &Profile) -> usize {
        let lanes = if let Shape::Vector { lanes, .. } = self { lanes } else { 1 };
        let (busy, least) = if profile.software { (4 * LANES, 2048) } else { (BUSY, 256.max(64 * lanes)) };
        let wanted = (busy / (self.tiles(product) * self.threads())).min(product.depth / least);
        let splits = wanted.max(product.depth.div_ceil(LONGEST_SUM)).max(1);
        product.depth.div_ceil(splits).max(1).next_multiple_of(SLAB)
    }

    /// The shapes that the tuner may try instead. They sum in the same order.
    pub fn variants(self, product: &Product, profile: &Profile) -> Vec<Shape> {
        let area = |shape: &Shape| shape.tiles(product) * shape.tile()[0] * shape.tile()[1];
        let sensible = |shape: &Shape| *shape != self && area(shape) < 2 * area(&self);
        if profile.software || !TILED.contains(&self) {
            Vec::new()
        } else {
            TILED.into_iter().filter(sensible).collect()
        }
    }

    pub fn configure(self, shader: &mut Shader, product: &Product, splits: usize) {
        shader.number("TILE_ROWS", self.tile()[0]).number("TILE_COLUMNS", self.tile()[1]);
        match self {
            Shape::Tiled { own, slab, .. } => {
                shader.number("OWN_ROWS", own[0]).number("OWN_COLUMNS", own[1]).number("SLAB", slab)
            }
            Shape::Uniform { own, broadcasts } => shader.number("OWN_ROWS", own[0]).set("broadcasts", broadcasts),
            Shape::Cooperative { side, .. } => {
                shader.set("cooperative", true).number("SIDE", side).number("SLAB", SLAB)
            }
            Shape::Vector { lanes, skips_zeros, .. } => shader.number("LANES", lanes).set("skips_zeros", skips_zeros),
        }
        .launch(self.tiles(product) * splits, self.threads());
    }

    fn tile(self) -> [usize; 2] {
        match self {
            Shape::Tiled { tile, .. } | Shape::Cooperative { tile, .. } => tile,
            Shape::Uniform { own, .. } => [own[0] * LANES, own[1]],
            Shape::Vector { columns, .. } => [1, columns],
        }
    }

    fn threads(self) -> usize {
        match self {
            Shape::Tiled { tile, own, .. } => tile[0] * tile[1] / (own[0] * own[1]),
            Shape::Uniform { .. } => LANES,
            Shape::Cooperative { subgroup, .. } => 4 * subgroup,
            Shape::Vector { columns, lanes, .. } => columns / 4 * lanes,
        }
    }

    fn tiles(self, product: &Product) -> usize {
        product.batch * product.rows.div_ceil(self.tile()[0]) * product.columns.div_ceil(self.tile()[1])
    }
}
