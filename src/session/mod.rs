//! The public face: compile a job once, then evaluate it, differentiate it or take steps.

mod batches;
mod chain;
pub(crate) mod checkpoint;
mod differentiable;
mod doubles;
mod evaluate;
mod gradient;
pub(crate) mod job;
mod monitor;
mod optimize;
pub(crate) mod samples;
pub(crate) mod sizes;
mod tensors;

pub use differentiable::Differentiable;
pub use evaluate::{Evaluation, Evaluator};
pub use gradient::{Differentiation, Differentiator, Gradients};
pub(crate) use monitor::REPORT_INTERVAL;
pub use monitor::{Monitor, Progress};
pub use optimize::{Optimization, Optimized, Run, Side};
pub use tensors::Tensors;
