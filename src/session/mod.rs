//! The public face: compile a job once, then evaluate it, differentiate it or take steps.

pub(crate) mod checkpoint;
pub(crate) mod fingerprint;
mod lbfgs;
mod monitor;
mod optimizer;
pub(crate) mod region;
pub(crate) mod rules;
pub(crate) mod stepper;

pub use monitor::{Monitor, Progress};
pub use optimizer::{Adam, Lbfgs, Optimizer, Sgd, Sign};
