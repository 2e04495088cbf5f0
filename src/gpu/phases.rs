//! The products of one kernel as a single dispatch; see `phases.wgsl`.

use super::lower::Lowered;
use super::shader::{Array, Shader};
use super::sharing::Packing;
use crate::order::Order;
use crate::plan::Format;
use crate::plan::product::{Left, Patches, Product};

/// One product, or the phases of a strided backward pass.
pub(super) struct Phases {
    /// The deepest first, so that the workgroups that take longest start first.
    list: Vec<Product>,
    /// The first phase's grid, which is the largest, with the deepest one's depth and the batches of all.
    pub whole: Product,
}

/// Packed weights, and for several phases the table that tells them apart.
#[derive(Clone, Copy)]
pub(super) struct Packed {
    pub weights: Array,
    pub table: Option<Array>,
}

/// The right operand: a tensor that the product's strides describe, or weights in panels of this width.
#[derive(Clone, Copy)]
pub(super) enum Right {
    Strided(Array),
    Packed(Packed, usize),
}

impl Phases {
    /// There must be a product. Several must all read patches.
    pub fn new(mut list: Vec<Product>) -> Self {
        let mut whole = list[0].clone();
        list.order_by_key(|phase| std::cmp::Reverse(phase.depth));
        whole.batch *= list.len();
        whole.depth = list[0].depth;
        if let Left::Patches(frame) = &mut whole.left {
            // The step is 0 in a phase with one tap, and the same in all others.
            let steps = |axis: usize| list.iter().filter_map(patches).map(move |phase| phase.step[axis]);
            frame.step = [0, 1].map(|axis| steps(axis).find(|&step| step != 0).unwrap_or(0));
        }
        Self { list, whole }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// One of the phases, for what they have in common.
    pub fn any(&self) -> &Product {
        &self.list[0]
    }

    /// The multiply-adds of the phases as a share of those of `whole`, in thousandths.
    fn share(&self) -> usize {
        let work = |product: &Product| (product.batch * product.rows) as u64 * product.depth as u64;
        (1000 * self.list.iter().map(work).sum::<u64>() / work(&self.whole).max(1)) as usize
    }

    /// Defines what `phases.wgsl` needs, and a convolution's geometry. `groups` are the matrices in each phase.
    pub fn describe(&self, shader: &mut Shader, groups: usize, table: Option<Array>) {
        shader.number("DEPTH", self.whole.depth).rows("out_row", &self.whole.out);
        let Some(frame) = patches(&self.whole) else { return };
        shader.pair("SIZE", frame.size).pair("GRID", frame.grid).pair("STRIDE", frame.stride);
        shader.pair("STEP", frame.step.map(isize::cast_unsigned));
        shader.number("PITCH", frame.pitch).number("CHANNELS", frame.channels);
        match table {
            Some(table) => {
                shader.set("phased", true).reads("phases", table, 1).number("GROUPS", groups);
                shader.number("WORK_PER_MILLE", self.share())
            }
            None => {
                shader.number("TAPS_ACROSS", frame.taps[1].max(1));
                shader.pair("ORIGIN", frame.origin.map(isize::cast_unsigned))
            }
        };
    }
}

pub(super) fn patches(product: &Product) -> Option<Patches> {
    if let Left::Patches(patches) = product.left { Some(patches) } else { None }
}

impl Lowered<'_> {
    /// Has `pack` put each phase's weights, which take `len` elements, behind those of the one before.
    pub fn pack_phases(
        &mut self,
        phases: &Phases,
        packing: Packing,
        format: Format,
        len: impl Fn(&Product) -> usize,
        pack: impl Fn(&Product, &mut [f32]) + 'static,
    ) -> Packed {
        let mut parts = Vec::new();
        let mut words = Vec::new();
        let mut total = 0;
        for phase in &phases.list {
            if let Some(Patches { taps, origin, grid, .. }) = patches(phase) {
                let [down, across] = origin.map(isize::cast_unsigned);
                let row = [phase.depth, taps[1].max(1), down, across, grid[0], grid[1], total, phase.out.offset];
                words.extend(row.map(|number| number as u32));
            }
            parts.push((phase.clone(), total..total + len(phase)));
            total += len(phase);
        }
        let fill = move |to: &mut [f32]| parts.into_iter().for_each(|(phase, place)| pack(&phase, &mut to[place]));
        let weights = self.packed_once(packing, &phases.list, (total, format), fill);
        Packed { weights, table: (phases.len() > 1).then(|| self.table(words)) }
    }
}
