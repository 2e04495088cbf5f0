//! Runs a trained network backwards: the weights stay frozen and the input is optimised.
//!
//! A job starts from a [`Model`], is compiled once for a [`Device`], and then runs on any GPU or on the CPU.
//!
//! ```
//! use backdrive::{Adam, Device, Model, Tensor};
//!
//! let model = Model::load("assets/digits.onnx")?;
//! let mut run = model
//!     .minimize("cross_entropy(probabilities, 3)")
//!     .input("image", Tensor::full([1, 28, 28, 1], 0.1)?)
//!     .bounds("image", 0.0..=1.0)
//!     .optimizer(Adam::new(0.01))
//!     .compile(&Device::auto()?)?;
//! run.steps(200)?;
//! let three = run.read("image")?;
//! # assert!(run.losses()?[199] < 0.01);
//! # Ok::<(), backdrive::Error>(())
//! ```
//!
//! [`design`], [`fit`], [`attack`], [`falsify`], [`explain`], [`dream`] and [`style`] are whole jobs. Each has a builder that is
//! made from a model, and ends in `run(&device)`, or in `run_with(&device, &mut monitor)` under a [`Monitor`].
//!
//! Every task's module also has its `Options` and its [`Report`], which are plain serde data. The command's flags and
//! Python's keywords are those same options. [`data`] turns files into a model's inputs as the command does.
//!
//! | Feature | Adds |
//! |---|---|
//! | `io` | the `io` module, and what [`data`] does with files: arrays, workbooks, pictures, sound, plots |
//! | `hub` | `hf:OWNER/NAME` as a model's source |
//! | `text` | the tokenizers that come with text models |
//! | `clap` | `clap::Args` for each task's options |
//! | `cli` (default) | the command, with all of the above |
//! | `wgpu-31` | `Device::from_wgpu` and `Run::buffer`, for a program that uses wgpu 31 itself |

#![warn(missing_docs, missing_debug_implementations)]

mod autodiff;
pub mod benchmark;
mod cpu;
pub mod data;
mod doubles;
mod engine;
mod error;
mod gpu;
mod graph;
mod host;
mod identity;
mod limits;
mod media;
mod model;
mod objective;
mod options;
mod order;
mod passes;
mod plan;
mod reference;
mod search;
mod tasks;
mod tensor;

#[cfg(feature = "io")]
pub use data::io;
pub use data::{ModelOptions, Table};
pub use engine::{Cost, Device, DeviceChoice, DeviceKind, DeviceOptions, KernelTime, Precision, Tuned};
pub use error::{Error, ErrorKind, Remedy, Result};
pub use model::{
    Classes, Download, Label, Layer, Layout, Model, ModelBuilder, NextToken, Preprocess, Sliding, TensorInfo, Texts,
    Tokenized,
};
pub use search::{Adam, Lbfgs, Monitor, Optimizer, Progress, RuleName, RuleOptions, Sgd, Sign};
pub use tasks::{
    Differentiable, Differentiation, Differentiator, Evaluation, Evaluator, Gradients, Optimization, Optimized,
    Preview, Report, Run, Side,
};
pub use tasks::{
    attack, design, dream, evaluate, explain, falsify, fit, gradient, jacobian, optimize, prompt, style, swaps,
};
pub use tensor::{Tensor, Tensors};
#[cfg(feature = "wgpu-31")]
pub use wgpu;

/// The Rust programs of these pages run as doc tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/tutorial.md")]
struct Manual;
