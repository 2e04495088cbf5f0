//! The dispatches of dense layers and convolutions.

use super::expression::{in_vectors, tensor, width};
use super::lower::Lowered;
use super::shader::{Array, Dispatch, Shader};
use super::tiles::{self, SLAB, Shape};
use crate::error::Result;
use crate::plan::product::{Left, Matrices, Patches, Product, Source};
use crate::plan::winograd::Winograd;
use crate::plan::{Expression, Format, Plan};

/// The right operand: a tensor that the product's strides describe, or weights in panels of this width.
#[derive(Clone, Copy)]
enum Right {
    Strided(Array),
    Packed(Array, usize),
}

/// Where the results go.
#[derive(Clone, Copy)]
enum Sink<'a> {
    Epilogue(&'a Expression),
    Raw(Array),
}

impl Sink<'_> {
    /// Defines `fn finish(i, core)`.
    fn define<'s>(self, shader: &'s mut Shader, plan: &Plan, width: usize) -> &'s mut Shader {
        match self {
            Sink::Epilogue(epilogue) => shader.finish(plan, epilogue, width),
            Sink::Raw(array) => shader.writes("finish", array, width),
        }
    }
}

impl Lowered<'_> {
    pub fn product(&mut self, product: Product, epilogue: &Expression) -> Result<Vec<Dispatch>> {
        let input = tensor(self.plan, product.input);
        if let (Some(patches), Source::Frozen(data)) = (product.depthwise(), product.source.clone()) {
            self.check_loop(product.depth)?;
            let width = width(&[patches.pitch]);
            let mut shader = self.each("conv2d_depthwise.wgsl", product.rows * patches.pitch, width);
            geometry(&mut shader, &patches).number("DEPTH", product.depth).rows("out_row", &product.out);
            let len = product.depth * patches.pitch;
            let weights =
                self.upload(len, Some(Format::F32), move |to| product.pack_depthwise(&data, patches.pitch, to));
            shader.reads("input", input, width).reads("weights", weights, width);
            return Ok(vec![shader.finish(self.plan, epilogue, width).build()?]);
        }
        if let Some(shape) = tiles::winograd(&product, self.profile) {
            return self.winograd(product, shape, epilogue);
        }
        let writes_mask = epilogue.writes().any(|slot| self.plan.tensors[slot].format == Format::Bit);
        let shape = tiles::choose(&product, self.profile, writes_mask);
        let right = match product.source.clone() {
            Source::Tensor(slot) => Right::Strided(tensor(self.plan, slot)),
            Source::Frozen(data) => {
                let (panel, depth, product) =
                    (shape.panel(product.columns), packed_depth(product.depth), product.clone());
                let len = product.batch * depth * product.columns.next_multiple_of(panel);
                Right::Packed(
                    self.upload(len, Some(self.profile.weights), move |to| product.pack(&data, panel, depth, to)),
                    panel,
                )
            }
        };
        self.multiply(&product, shape, (input, right), Sink::Epilogue(epilogue))
    }

    fn multiply(
        &mut self,
        product: &Product,
        shape: Shape,
        (a, right): (Array, Right),
        sink: Sink,
    ) -> Result<Vec<Dispatch>> {
        let &Product { batch, rows, depth, columns, .. } = product;
        let span = match sink {
            Sink::Epilogue(_) => shape.span(product, self.profile),
            Sink::Raw(_) => packed_depth(depth),
        };
        let (splits, plan) = (depth.div_ceil(span).max(1), self.plan);
        let width = if in_vectors(&product.out, columns) { 4 } else { 1 };
        let start = |file, finishes: bool| {
            let mut shader = Shader::new(file, width);
            shader.number("BATCH", batch).number("ROWS", rows).number("COLUMNS", columns).number("SPLITS", splits);
            if finishes {
                sink.define(&mut shader, plan, width).set("finishes", true).rows("out_row", &product.out);
            }
            shader
        };
        let results = batch * rows * columns.next_multiple_of(4);
        let partial = (splits > 1).then(|| self.scratch(0, splits * results));
        let core = |shape: Shape| {
            let mut shader = start(shape.file(), splits == 1);
            shape.configure(&mut shader, product, splits);
            operands(&mut shader, product, a, right).number("DEPTH", depth).number("SPAN", span);
            partial.map(|partial| shader.writes("store_split", partial, 4));
            shader
        };
        let variants = shape.variants(product, self.profile).into_iter().map(core).collect();
        let mut dispatches = vec![Dispatch { variants, ..core(shape).build()? }];
        if let Some(partial) = partial {
            let threads = self.threads(results / 4);
            let mut shader = start("product_splits.wgsl", true);
            dispatches
                .push(shader.launch((results / 4).div_ceil(threads), threads).reads("partial", partial, 4).build()?);
        }
        Ok(dispatches)
    }

    fn winograd(&mut self, product: Product, shape: Winograd, epilogue: &Expression) -> Result<Vec<Dispatch>> {
        let (points, depth, columns, patches) =
            (shape.points(), shape.patches.channels, product.columns, shape.patches);
        // The transformed tiles are larger than the tensors, and may need several rounds to fit a binding.
        let most = (self.profile.binding_bytes.min(1 << 28) / (4 * points * depth.max(columns))).max(1);
        let tiles = shape.tiles.div_ceil(shape.tiles.div_ceil(most));
        let stage = |tiles: usize| Product {
            batch: points,
            rows: tiles,
            depth,
            left: Left::Matrices(Matrices::whole([points, tiles, depth])),
            out: Matrices::whole([points, tiles, columns]),
            ..product.clone()
        };
        let tile = tiles::choose(&stage(tiles), self.profile, false);
        let (panel, source) = (tile.panel(columns), product.clone());
        let (block, panels) = (packed_depth(depth) * panel, columns.div_ceil(panel));
        let weights = self.upload(points * panels * block, Some(Format::F32), move |to| {
            let mut blocks: Vec<_> = to.chunks_mut(block).take(points * panels).enumerate().collect();
            blocks.sort_by_key(|(index, _)| index % panels);
            if let Source::Frozen(data) = &source.source {
                shape.pack(&source, data, panel, &mut blocks.into_iter().map(|(_, block)| block).collect::<Vec<_>>());
            }
        });
        let (inputs, sums) = (self.scratch(0, points * tiles * depth), self.scratch(1, points * tiles * columns));
        // A software adapter compiles slowly. With the epilogue apart, layers of one size share their transforms.
        let results = self.profile.software.then(|| self.scratch(2, product.rows * columns));
        let mut dispatches = Vec::new();
        for first in (0..shape.tiles).step_by(tiles) {
            let tiles = tiles.min(shape.tiles - first);
            // An invocation holds a whole tile, which is too many registers for four channels.
            let transform = |file, channels: usize| {
                let mut shader = self.each(file, tiles * channels, 1);
                shader.number("SIDE", shape.side).number("CHANNELS", channels).number("FIRST_TILE", first);
                shader.pair("TILES", shape.grid).clone()
            };
            let mut before = transform("conv2d_winograd_input.wgsl", depth);
            before.pair("SIZE", patches.size).pair("ORIGIN", patches.origin.map(isize::cast_unsigned));
            before.reads("input", tensor(self.plan, product.input), 1).writes("store_point", inputs, 1);
            let mut after = transform("conv2d_winograd_output.wgsl", columns);
            after.pair("GRID", patches.grid).reads("point", sums, 1);
            results.map_or(Sink::Epilogue(epilogue), Sink::Raw).define(&mut after, self.plan, 1);

            let operands = (inputs, Right::Packed(weights, panel));
            dispatches.push(before.build()?);
            dispatches.extend(self.multiply(&stage(tiles), tile, operands, Sink::Raw(sums))?);
            dispatches.push(after.build()?);
        }
        if let Some(results) = results {
            let (len, width) = (product.rows * columns, width(&[product.rows * columns]));
            let mut shader = self.each("map.wgsl", len, width);
            shader.set("has_core", true).reads("core", results, width);
            dispatches.push(shader.finish(self.plan, epilogue, width).build()?);
        }
        Ok(dispatches)
    }
}

/// Packed weights are padded with zeros, so that kernels need not test the depth.
fn packed_depth(depth: usize) -> usize {
    depth.max(1).next_multiple_of(SLAB)
}

fn geometry<'s>(shader: &'s mut Shader, p: &Patches) -> &'s mut Shader {
    shader
        .pair("SIZE", p.size)
        .pair("GRID", p.grid)
        .pair("STRIDE", p.stride)
        .pair("TAPS", p.taps.map(|taps| taps.max(1)));
    shader.pair("ORIGIN", p.origin.map(isize::cast_unsigned)).pair("STEP", p.step.map(isize::cast_unsigned));
    shader.number("PITCH", p.pitch).number("CHANNELS", p.channels)
}

/// Defines what `load_a` and `load_b` need.
fn operands<'s>(shader: &'s mut Shader, product: &Product, a: Array, right: Right) -> &'s mut Shader {
    let lanes = |vectors: bool| if vectors { 4 } else { 1 };
    let vectors = match &product.left {
        Left::Matrices(left) => {
            shader.set("left", "dense.wgsl").rows("a_row", left).number("A_STRIDE", left.column_stride.cast_unsigned());
            shader.set("a_transposed", left.column_stride != 1);
            in_vectors(left, product.depth)
        }
        Left::Patches(patches) => {
            geometry(shader, patches).set("left", "conv2d.wgsl");
            patches.channels % 4 == 0
        }
    };
    shader.set("a_in_vectors", vectors).reads("a", a, lanes(vectors));
    match right {
        Right::Packed(b, panel) => shader
            .set("packed", true)
            .number("PANEL", panel)
            .number("PACKED_DEPTH", packed_depth(product.depth))
            .reads("b", b, 4),
        Right::Strided(b) => {
            let vectors = in_vectors(&product.right, product.columns);
            shader.rows("b_row", &product.right).number("B_STRIDE", product.right.column_stride.cast_unsigned());
            shader.set("b_in_vectors", vectors).reads("b", b, lanes(vectors))
        }
    }
}
