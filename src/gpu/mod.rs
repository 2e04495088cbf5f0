//! Runs a plan on wgpu. The shaders are in `shaders/`.

mod adapter;
mod chain;
mod choice;
mod executor;
mod expression;
mod faults;
mod lower;
mod pace;
mod pipeline;
mod product;
mod rows;
mod shader;
#[cfg(test)]
mod tests;
mod tiles;
mod transfer;
mod tuner;

pub(crate) use adapter::{Gpu, Hardware};
pub(crate) use choice::describe_adapters;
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
    pub cooperative: Option<Cooperative>,
    pub tuning_cache: Option<std::path::PathBuf>,
}

/// An adapter's cooperative matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cooperative {
    pub side: usize,
    /// Invocations in a subgroup.
    pub subgroup: usize,
}

/// The memory that a plan takes, and the dispatches in one step.
pub(crate) fn cost(plan: &Plan, profile: &Profile) -> Result<(usize, usize)> {
    let lowered = lower::Lowered::new(plan, profile)?;
    Ok((lowered.buffers().sum(), lowered.kernels[plan.setup.len()..].iter().map(Vec::len).sum()))
}
