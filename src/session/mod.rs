//! The public face: compile a job once, then evaluate it, differentiate it or take steps.

mod batches;
pub(crate) mod checkpoint;
mod constraints;
mod evaluate;
mod gradient;
pub(crate) mod job;
mod lbfgs;
mod monitor;
mod optimize;
mod optimizer;
pub(crate) mod region;
pub(crate) mod rules;
mod run;
mod samples;
pub(crate) mod sizes;
mod step;
pub(crate) mod stepper;
mod tensors;

pub use constraints::Side;
pub use evaluate::{Evaluation, Evaluator};
pub use gradient::{Differentiation, Differentiator, Gradients};
pub(crate) use monitor::REPORT_INTERVAL;
pub use monitor::{Monitor, Progress};
pub use optimize::{Optimization, Optimized};
pub use optimizer::{Adam, Lbfgs, Optimizer, Sgd, Sign};
pub use run::Run;
pub use tensors::Tensors;
