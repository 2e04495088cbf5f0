//! From a program to a plan for one device.

use super::device::{Device, Precision, Processor};
use super::promises;
use crate::error::Result;
use crate::graph::{AttentionSizes, Graph, Program};
use crate::passes::{self, Parts};
use crate::plan::{Plan, Target, band};
use crate::{cpu, gpu};

/// What one step takes on a device. See [`Preview::cost`](crate::Preview::cost).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Cost {
    /// Peak memory: buffers, packed weights and scratch.
    pub bytes: u64,
    /// Floating-point operations.
    pub flops: u64,
    /// Kernels on the CPU, dispatches on a GPU.
    pub kernels: usize,
}

/// The plan, and which of its ports make up each of the program's.
pub(super) fn plan(program: &Program, device: &Device) -> Result<(Plan, Parts)> {
    if let Processor::Gpu(gpu) = &device.processor {
        gpu.check_limits()?;
    }
    let (bindings, elements) = match &device.processor {
        Processor::Cpu(_) => (64, usize::MAX),
        // A sixteenth is left for the padding of packed weights.
        Processor::Gpu(gpu) => (gpu.profile.bindings, gpu.profile.binding_bytes / 4 / 16 * 15),
    };
    let (half, [scaled, optimized, cut]): (_, [Graph; 3]) = (device.precision() == Precision::F16, Default::default());
    let program = &mut promises::logged(program, device.precision());
    let steps = program.graph.steps_taken();
    if program.graph.reachable(&program.roots()).contains(&steps.id) {
        program.update(steps, steps + 1.0);
    }
    program.graph.check()?;
    let has_core = |sizes: AttentionSizes| match &device.processor {
        Processor::Cpu(vectors) => cpu::has_attention(*vectors, sizes),
        // Attention is cut only between heads.
        Processor::Gpu(gpu) => gpu::has_attention(&gpu.profile, sizes) && sizes.head_len().max(sizes.mask) <= elements,
    };
    let program = match half {
        true => passes::optimize(&passes::scale_losses(program, &scaled)?, &optimized, &has_core)?,
        false => passes::optimize(program, &optimized, &has_core)?,
    };
    let (program, parts) = passes::split(&program, &cut, elements)?;
    let bands = match &device.processor {
        Processor::Gpu(gpu) if device.fuse && gpu.profile.bands => Some(&gpu.profile as &dyn band::Costs),
        _ => None,
    };
    let plan = Plan::new(&program, Target { bindings, fuse: device.fuse, half, bands, has_attention: &has_core })?;
    #[cfg(test)]
    let plan = if device.poisons { plan.poisoned() } else { plan };
    Ok((plan, parts))
}

impl Cost {
    pub(super) fn new(plan: &Plan, device: &Device) -> Result<Self> {
        let (bytes, kernels) = match &device.processor {
            Processor::Cpu(vectors) => (cpu::bytes(plan, *vectors), plan.step_total(|_, _| 1) as usize),
            Processor::Gpu(gpu) => gpu::cost(plan, &gpu.profile).map(|cost| (cost.bytes, cost.dispatches))?,
        };
        Ok(Self { bytes, flops: plan.step_total(|_, kernel| kernel.flops()), kernels })
    }
}
