//! Runs a plan on wgpu. The shaders are in `shaders/`.

mod adapter;
mod attention;
mod chain;
mod choice;
mod estimate;
mod executor;
mod expression;
mod faults;
mod fxc;
mod indexing;
mod lower;
mod pace;
mod phases;
mod pipeline;
mod product;
mod rounds;
mod rows;
mod shader;
mod sharing;
#[cfg(test)]
mod tests;
mod tiles;
mod transfer;
mod tuner;
mod winograd;

pub(crate) use adapter::{Gpu, Hardware};
pub(crate) use attention::has_attention;
pub(crate) use choice::describe_adapters;
pub(crate) use executor::Executor;
#[cfg(test)]
pub(crate) use tests::{each_hardware_shape, translate_all};
#[cfg(any(test, feature = "cli"))]
pub(crate) use tuner::take_notice;

use crate::error::Result;
use crate::plan::{Format, Plan};

/// What the choice of kernels depends on.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    /// Whether to use the shapes that suit a driver which emulates a GPU.
    pub software: bool,
    /// Whether the GPU is a small one that shares the processor's memory.
    pub integrated: bool,
    /// Storage buffers in one shader, and the most bytes in one.
    pub bindings: usize,
    pub binding_bytes: usize,
    pub workgroup_bytes: usize,
    /// The fewest invocations in a subgroup, where shaders may use them.
    pub subgroup: Option<usize>,
    /// Iterations after which the driver cuts an invocation's loops short.
    pub loop_limit: Option<usize>,
    /// Whether the driver takes minutes to compile a large tile, above all one with many loads.
    pub slow_compiler: bool,
    /// Whether the shaders may go to FXC, which gets some divisions wrong.
    pub may_use_fxc: bool,
    /// How packed weights are stored.
    pub weights: Format,
    pub cooperative: Option<Cooperative>,
    /// The shape that every product of more than two rows must take, if it can.
    #[cfg(test)]
    only_shape: Option<tiles::Shape>,
    pub tuning_cache: Option<std::path::PathBuf>,
}

/// An adapter's cooperative matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cooperative {
    pub side: usize,
    /// The most invocations in a subgroup, and whether the driver may choose fewer.
    pub subgroup: usize,
    pub subgroup_varies: bool,
    /// Whether a matrix can be loaded from an array of vectors. Metal needs one of numbers.
    pub loads_vectors: bool,
}

/// The memory that a plan takes, and the dispatches in one step.
pub(crate) fn cost(plan: &Plan, profile: &Profile) -> Result<(usize, usize)> {
    let lowered = lower::Lowered::new(plan, profile)?;
    let dispatches = plan.step_total(|index, _| lowered.kernels[plan.setup.len() + index].len() as u64);
    Ok((lowered.buffers().sum(), dispatches as usize))
}

/// The source of each dispatch of a plan, under a file name that starts with the numbers of its kernel and its own.
#[cfg(any(test, feature = "cli"))]
pub(crate) fn shaders(plan: &Plan, profile: &Profile) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for (kernel, dispatches) in lower::Lowered::new(plan, profile)?.kernels.into_iter().enumerate() {
        for (index, shader::Dispatch { file, label, groups, source, .. }) in dispatches.into_iter().enumerate() {
            let text = format!("// {label}\n// {} × {} workgroups\n{source}", groups[0], groups[1]);
            files.push((format!("{kernel:04}-{index}-{file}"), text));
        }
    }
    Ok(files)
}
