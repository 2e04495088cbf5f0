//! The dispatches that gather, scatter and sort at indices that a step computes.

use super::expression::{tensor, width};
use super::lower::Lowered;
use super::shader::{Dispatch, Shader};
use crate::error::Result;
use crate::plan::{Indexing, Kernel, Slot};

/// Sorted runs that one dispatch merges. More of them save dispatches, and cost each element more searches.
const WAYS: usize = 8;

/// Up to this many terms, one invocation may sum them all.
const FEW_PICKS: usize = 256;

impl Lowered<'_> {
    pub fn gather(&self, kernel: &Kernel, [table, indices]: [Slot; 2], sizes: Indexing) -> Result<Vec<Dispatch>> {
        let width = width(&[sizes.inner]);
        let mut shader = self.indexing("gather.wgsl", kernel.len(), [table, indices], sizes);
        Ok(vec![shader.finish(self.plan, &kernel.epilogue, width).build()?])
    }

    pub fn scatter_add(
        &mut self,
        kernel: &Kernel,
        [terms, indices, order]: [Slot; 3],
        sizes: Indexing,
    ) -> Result<Vec<Dispatch>> {
        let Indexing { rows, picks, inner, .. } = sizes;
        let width = width(&[inner]);
        // With blocks of √picks terms, no invocation loops more than a few times that, however the indices fall.
        let block = picks.isqrt();
        let start = |lowered: &Self, file, len| {
            let mut shader = lowered.indexing(file, len, [terms, indices], sizes);
            shader.number("BLOCK", block).number("BLOCKS", picks / block);
            shader.reads("order", tensor(lowered.plan, order), 1);
            shader
        };
        let mut dispatches = Vec::new();
        let mut shader = start(self, "scatter_add.wgsl", kernel.len());
        if picks > FEW_PICKS {
            let len = kernel.len() / rows * (picks / block);
            let sums = self.scratch(0, len);
            dispatches.push(start(self, "scatter_blocks.wgsl", len).writes("finish", sums, width).build()?);
            shader.set("has_blocks", true).reads("block_sum", sums, width);
        }
        shader.number("LONGEST_STRIDE", 1 << picks.ilog2());
        dispatches.push(shader.finish(self.plan, &kernel.epilogue, width).build()?);
        Ok(dispatches)
    }

    pub fn argsort(&mut self, kernel: &Kernel, input: Slot, descending: bool) -> Result<Vec<Dispatch>> {
        let row = kernel.shape.last().copied().unwrap_or(1);
        let mut dispatches = Vec::new();
        let mut sorted_runs = None;
        let mut run = 1;
        loop {
            let mut shader = self.each("argsort.wgsl", kernel.len(), 1);
            shader.number("ROW", row).number("RUN", run).number("WAYS", WAYS).set("descending", descending);
            shader.reads("input", tensor(self.plan, input), 1);
            if let Some(positions) = sorted_runs {
                shader.reads("positions", positions, 1);
            }
            run *= WAYS;
            if run >= row {
                dispatches.push(shader.finish(self.plan, &kernel.epilogue, 1).build()?);
                return Ok(dispatches);
            }
            let merged = self.scratch(dispatches.len() % 2, kernel.len());
            dispatches.push(shader.writes("finish", merged, 1).build()?);
            sorted_runs = Some(merged);
        }
    }

    fn indexing(&self, file: &'static str, len: usize, [input, indices]: [Slot; 2], sizes: Indexing) -> Shader {
        let Indexing { first, rows, lists, picks, inner, .. } = sizes;
        let mut shader = self.each(file, len, width(&[inner]));
        shader.number("FIRST_ROW", first).number("TABLE_ROWS", rows).number("INNER", inner);
        shader.number("LISTS", lists).number("PICKS", picks);
        shader.reads("input", tensor(self.plan, input), width(&[inner]));
        shader.reads("indices", tensor(self.plan, indices), 1);
        shader
    }
}
