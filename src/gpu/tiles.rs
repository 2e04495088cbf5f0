//! The default shape of the product core for each class of adapter and size of work.

use super::lower::LONGEST_SUM;
use super::shader::Shader;
use super::{Cooperative, Profile, estimate};
use crate::plan::product::Product;

/// The most depth that a shape stages at once. Spans and packed weights are multiples of it.
pub(super) const PACKING: usize = 32;

/// Invocations that keep one of a GPU's units busy.
const BUSY: usize = 410;

/// Invocations that a software adapter runs as one vector.
const LANES: usize = 8;

/// Multiplications from which a software adapter gets its tallest tile, which is a fifth faster than the next but
/// takes twice as long to compile.
const TALL_TILE_WORK: usize = 1 << 26;

/// Partial sums that a split may make, unless the depth is too long for one invocation.
const MOST_PARTIAL_SUMS: usize = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// `product_tiled.wgsl`
    Tiled(Tiling),
    /// `product_uniform.wgsl`: an invocation's rows and columns, and whether a subgroup shares its loads.
    Uniform { own: [usize; 2], broadcasts: bool },
    /// `product_cooperative.wgsl`, with a workgroup's rows and columns.
    Cooperative { tile: [usize; 2], matrices: Cooperative },
    /// `product_vector.wgsl`. A software adapter runs a short branch with its lanes masked, so skipping only costs.
    Vector { columns: usize, lanes: usize, skips_zeros: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tiling {
    /// A workgroup's rows and columns, and an invocation's.
    pub tile: [usize; 2],
    pub own: [usize; 2],
    /// The depth that is staged at once, and the parts of the workgroup that share it out.
    pub slab: usize,
    pub slices: usize,
}

const fn tiled(tile: [usize; 2], own: [usize; 2], slab: usize, slices: usize) -> Shape {
    Shape::Tiled(Tiling { tile, own, slab, slices })
}

/// All fit wgpu's default limits of 256 invocations and 16 KiB of workgroup memory.
pub(super) const TILED: [Shape; 12] = [
    tiled([128, 128], [8, 8], 8, 1),
    tiled([128, 64], [8, 8], 8, 1),
    tiled([64, 128], [8, 8], 8, 1),
    tiled([64, 64], [8, 8], 8, 1),
    tiled([64, 64], [8, 4], 16, 1),
    tiled([128, 32], [8, 4], 16, 1),
    tiled([64, 16], [4, 4], 16, 1),
    tiled([64, 64], [8, 8], 16, 2),
    tiled([32, 128], [8, 8], 16, 2),
    tiled([32, 64], [8, 4], 16, 2),
    tiled([32, 64], [8, 8], 32, 4),
    tiled([16, 64], [4, 4], 32, 2),
];

/// How a product is to run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Choice {
    pub shape: Shape,
    /// The depth that one workgroup sums.
    pub span: usize,
    /// By [`estimate`]; 0 for the shapes that it does not know.
    pub seconds: f64,
}

/// What the rest of a kernel allows its product.
#[derive(Clone, Copy, Debug)]
pub(super) struct Freedom {
    pub may_split: bool,
    pub may_cooperate: bool,
}

pub(super) fn choose(product: &Product, profile: &Profile, freedom: Freedom) -> Choice {
    let all = choices(product, profile, freedom);
    all.iter().fold(all[0], |best, &choice| if choice.seconds < best.seconds { choice } else { best })
}

/// Every way in which the product may run. There is at least one, and among equals the first is the default.
pub(super) fn choices(product: &Product, profile: &Profile, freedom: Freedom) -> Vec<Choice> {
    let span = |splits: usize| {
        let splits = if freedom.may_split { splits.max(product.depth.div_ceil(LONGEST_SUM)).max(1) } else { 1 };
        product.depth.div_ceil(splits).max(1).next_multiple_of(PACKING)
    };
    if product.rows <= 2 || profile.software {
        let shape = if product.rows <= 2 { vector(product, profile) } else { uniform(product, profile) };
        let usual = splits_to_fill(shape, product, profile);
        let spans = [usual, 1, usual / 2, 2 * usual.max(1)].map(span);
        return spans.map(|span| Choice { shape, span, seconds: 0.0 }).into();
    }
    let cooperative = profile.cooperative.filter(|_| freedom.may_cooperate).into_iter().flat_map(cooperative_shapes);
    let results = product.batch * product.rows * product.columns;
    let most_splits = (MOST_PARTIAL_SUMS.min(profile.binding_bytes / 16) / results).clamp(1, 256);
    let shapes: Vec<_> = TILED.into_iter().chain(cooperative).collect();
    #[cfg(test)]
    let shapes = profile
        .only_shape
        .filter(|shape| TILED.contains(shape) || freedom.may_cooperate)
        .map_or(shapes, |shape| vec![shape]);
    let mut spans: Vec<usize> = (1..=most_splits.min(product.depth.div_ceil(PACKING)).max(1)).map(span).collect();
    spans.dedup();
    let priced = |shape, span| Choice { shape, span, seconds: estimate::product(product, shape, span, profile) };
    shapes.into_iter().flat_map(|shape| spans.iter().map(move |&span| priced(shape, span))).collect()
}

fn vector(product: &Product, profile: &Profile) -> Shape {
    let columns = product.columns.next_power_of_two().clamp(4, if profile.software { 4 * LANES } else { 64 });
    let lanes = if profile.software { 4 * LANES / columns } else { 1024 / columns };
    let lanes = lanes.min(product.depth.div_ceil(16).next_power_of_two()).min(32);
    Shape::Vector { columns, lanes, skips_zeros: !profile.software }
}

fn uniform(product: &Product, profile: &Profile) -> Shape {
    let least_waste = |sizes: &[usize], len: usize, unit: usize, overhead: usize| {
        sizes.iter().copied().min_by_key(|size| len.div_ceil(size * unit) * (size + overhead)).unwrap_or(1)
    };
    let work = product.batch * product.rows * product.depth * product.columns;
    let broadcasts = profile.subgroup.is_some_and(|size| size >= LANES);
    let heights: &[usize] = if profile.slow_compiler || work < TALL_TILE_WORK { &[2, 1] } else { &[4, 2, 1] };
    let widths: &[usize] = if profile.slow_compiler && !broadcasts { &[8, 4] } else { &[32, 16, 8, 4] };
    let own = [least_waste(heights, product.rows, LANES, 2), least_waste(widths, product.columns, 1, 16)];
    Shape::Uniform { own, broadcasts }
}

/// A subgroup keeps at most 4 × 4 matrices, and its quarter is at least one strip of 32 columns wide.
pub(super) fn cooperative_shapes(matrices: Cooperative) -> impl Iterator<Item = Shape> {
    let tiles = [[128, 128], [128, 64], [64, 128], [64, 64]];
    let fits = move |tile: &[usize; 2]| tile.iter().all(|&len| len <= 8 * matrices.side);
    tiles.into_iter().filter(fits).map(move |tile| Shape::Cooperative { tile, matrices })
}

/// Splits are added until the device is busy, while each keeps a fair depth.
fn splits_to_fill(shape: Shape, product: &Product, profile: &Profile) -> usize {
    let lanes = if let Shape::Vector { lanes, .. } = shape { lanes } else { 1 };
    let (busy, least) =
        if profile.software { (4 * LANES, 2048) } else { (BUSY * estimate::units(profile), 256.max(64 * lanes)) };
    (busy / (shape.tiles(product) * shape.threads())).min(product.depth / least)
}

impl Shape {
    pub fn file(self) -> &'static str {
        match self {
            Shape::Tiled(_) => "product_tiled.wgsl",
            Shape::Uniform { .. } => "product_uniform.wgsl",
            Shape::Cooperative { .. } => "product_cooperative.wgsl",
            Shape::Vector { .. } => "product_vector.wgsl",
        }
    }

    /// The width in which weights are packed. All tiled shapes read the same layout.
    pub fn panel(self, columns: usize) -> usize {
        if matches!(self, Shape::Tiled(_)) { columns.next_multiple_of(4) } else { self.tile()[1] }
    }

    /// If the shape finishes its results as `rounds.wgsl` does: how many elements an invocation has in one go, and
    /// whether eight neighbours hold 32 neighbouring columns.
    pub fn rounds(self) -> Option<(usize, bool)> {
        match self {
            Shape::Tiled(Tiling { tile, own, slices, .. }) => {
                Some((own[0] * own[1] / slices, tile[1] / own[1] % 8 == 0))
            }
            Shape::Cooperative { matrices, .. } => Some((4 * matrices.side * 32 / self.threads(), true)),
            Shape::Uniform { .. } | Shape::Vector { .. } => None,
        }
    }

    /// The shapes that the tuner may try instead. They sum in the same order.
    pub fn variants(self, product: &Product) -> Vec<Shape> {
        let order = |shape: Shape| match shape {
            Shape::Tiled(Tiling { slices: 1, .. }) => Some((1, 0)),
            Shape::Tiled(Tiling { slices, slab, .. }) => Some((slices, slab)),
            _ => None,
        };
        let area = |shape: Shape| shape.tiles(product) * shape.tile()[0] * shape.tile()[1];
        let sensible = |&shape: &Shape| shape != self && order(shape) == order(self) && area(shape) < 2 * area(self);
        TILED.into_iter().filter(sensible).collect()
    }

    pub fn configure(self, shader: &mut Shader, product: &Product, splits: usize) {
        shader.number("TILE_ROWS", self.tile()[0]).number("TILE_COLUMNS", self.tile()[1]);
        shader.set("whole_slabs", product.depth.is_multiple_of(self.slab()));
        match self {
            Shape::Tiled(Tiling { own, slab, slices, .. }) => {
                shader.number("OWN_ROWS", own[0]).number("OWN_COLUMNS", own[1]);
                shader.number("SLAB", slab).number("SLICES", slices)
            }
            Shape::Uniform { own, broadcasts } => shader.number("OWN_ROWS", own[0]).set("broadcasts", broadcasts),
            Shape::Cooperative { matrices, .. } => shader.cooperates(matrices).number("SLAB", self.slab()),
            Shape::Vector { lanes, skips_zeros, .. } => shader.number("LANES", lanes).set("skips_zeros", skips_zeros),
        }
        .launch(self.tiles(product) * splits, self.threads());
    }

    pub fn tile(self) -> [usize; 2] {
        match self {
            Shape::Tiled(Tiling { tile, .. }) | Shape::Cooperative { tile, .. } => tile,
            Shape::Uniform { own, .. } => [own[0] * LANES, own[1]],
            Shape::Vector { columns, .. } => [1, columns],
        }
    }

    /// The depth that is fetched at once, with no test between its steps.
    pub fn slab(self) -> usize {
        match self {
            Shape::Tiled(tiling) => tiling.slab,
            Shape::Cooperative { .. } => PACKING,
            Shape::Uniform { .. } | Shape::Vector { .. } => 4,
        }
    }

    pub fn threads(self) -> usize {
        match self {
            Shape::Tiled(Tiling { tile, own, slices, .. }) => tile[0] * tile[1] / (own[0] * own[1]) * slices,
            Shape::Uniform { .. } => LANES,
            Shape::Cooperative { matrices, .. } => 4 * matrices.subgroup,
            Shape::Vector { columns, lanes, .. } => columns / 4 * lanes,
        }
    }

    pub fn tiles(self, product: &Product) -> usize {
        product.batch * product.rows.div_ceil(self.tile()[0]) * product.columns.div_ceil(self.tile()[1])
    }
}
