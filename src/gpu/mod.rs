//! Runs a plan on wgpu. The shaders are in `shaders/`.

mod adapter;
mod chain;
mod executor;
mod expression;
mod lower;
mod pipeline;
mod product;
mod rows;
mod shader;
#[cfg(test)]
mod tests;
mod tiles;
mod transfer;
mod tuner;

pub(crate) use adapter::{Gpu, describe_adapters};
pub(crate) use executor::Executor;
#[cfg(test)]
pub(crate) use tests::translate_all;
#[cfg(any(test, feature = "cli"))]
pub(crate) use tuner::take_notice;

use crate::error::Result;
use crate::plan::{Format, Plan};

/// What the choice of kernels depends on.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    /// Whether to use the shapes that suit a driver which emulates a GPU.
    pub software: bool,
    /// Storage buffers in one shader, and the most bytes in one.
    pub bindings: usize,
    pub binding_bytes: usize,
    /// The fewest invocations in a subgroup, where shaders may use them.
    pub subgroup: Option<usize>,
    /// Iterations after which the driver cuts an invocation's loops short.
    pub loop_limit: Option<usize>,
    /// Whether the driver takes minutes to compile a large tile, above all one with many loads.
    pub slow_compiler: bool,
    /// How packed weights are stored.
    pub weights: Format,
    /// The side of the cooperative matrices, and the invocations in a subgroup, where the adapter has them.
    pub cooperative: Option<[usize; 2]>,
    pub tuning_cache: Option<std::path::PathBuf>,
}

/// The memory that a plan takes, and the dispatches in one step.
pub(crate) fn cost(plan: &Plan, profile: &Profile) -> Result<(usize, usize)> {
    let lowered = lower::Lowered::new(plan, profile)?;
    Ok((lowered.buffers().sum(), lowered.kernels[plan.setup.len()..].iter().map(Vec::len).sum()))
}
