//! Runs a trained network backwards: the weights stay frozen and the input is optimised.

#![warn(missing_docs)]

mod autodiff;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod benchmark;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod cpu;
mod engine;
mod error;
mod gpu;
mod graph;
#[cfg(feature = "io")]
pub mod io;
mod limits;
mod model;
mod objective;
mod passes;
mod plan;
mod reference;
mod session;
mod tasks;
mod tensor;

pub use engine::{Device, DeviceKind, Precision};
pub use error::{Error, ErrorKind, Result};
pub use model::*;
pub use session::*;
pub use tasks::{attack, dream, explain, falsify, style};
pub use tensor::Tensor;
