//! Every input that explains some measurements: draws from the posterior of a model's unknown features.
//!
//! ```
//! use backdrive::fit::Fit;
//! use backdrive::{Device, ModelBuilder, Table};
//!
//! let net = ModelBuilder::new("line");
//! net.input("x", [2]).dense(&[2.0, 1.0], &[0.0]).output("y");
//! let variables = Table::new(["name", "min", "max"], [["time", "0", "10"], ["offset", "-5", "5"]])?;
//! let data = Table::new(["time", "height"], [["1", "3.1"], ["2", "4.9"], ["3", "7.1"], ["4", "8.9"]])?;
//! let fit = Fit::new(&net.build()?, variables, data).outputs(["height"]).sigma(0.1);
//! let figures = fit.run(&Device::cpu())?.figures;
//! assert!(figures.mixed);
//! assert!((figures.mean["offset"] - 1.0).abs() < 0.01 && (figures.std["offset"] - 0.05).abs() < 0.005);
//! # Ok::<(), backdrive::Error>(())
//! ```

mod data;
mod machines;
mod marginal;
mod modes;
#[cfg(feature = "io")]
mod plot;
mod posterior;
mod problem;
mod programs;
mod run;
mod sampler;
mod saved;
mod summary;
mod unknowns;

use std::collections::BTreeMap;

pub use posterior::{Figures, Limit, Mode, Pair, Posterior, Prediction, Residuals};
use serde::{Deserialize, Serialize};

use crate::data::table::Table;
use crate::engine::Device;
use crate::error::{Result, ensure};
use crate::host::BlockOn;
use crate::model::Model;
use crate::options::{options, spelling};
use crate::search::Monitor;

const UNKNOWNS: usize = 200;
const DRAWS: usize = 1_000_000;
const CHAINS: std::ops::RangeInclusive<usize> = 100..=100_000;
const PATIENCE: std::ops::RangeInclusive<usize> = 20..=1_000_000;

/// The draws of all unknowns together.
const NUMBERS: usize = 10_000_000;

const CHAIN_COLUMN: &str = "chain";

options! {
    /// The options of a [`Fit`].
    pub struct Options {
        /// Names for the elements of the model's result. The data's columns with these names are the measurements.
        #[serde(with = "spelling::one_or_many")]
        #[arg(long, value_name = "A,B,…", value_delimiter = ',', value_parser = crate::options::parse::name, required = true)]
        pub outputs: Vec<String>,
        /// The standard deviation of the noise. An output that has none gets its own estimate.
        #[arg(skip)]
        pub sigma: Option<Sigma>,
        /// The number of draws.
        #[arg(long, value_name = "N")]
        pub draws: usize = 4000,
        /// The number of chains; more find smaller modes [default: 500, or 5 for each unknown if that is more].
        #[arg(long, value_name = "N")]
        pub chains: Option<usize>,
        /// The most evaluations of the model that a chain may take between two draws.
        #[arg(long, value_name = "N")]
        pub patience: usize = 2000,
        /// The seed of the random numbers.
        #[arg(skip)]
        pub seed: u64,
    }
}

/// The standard deviation of the noise, which is normal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "must be a number, or a number for each of some outputs by name")]
pub enum Sigma {
    /// That of every output.
    All(f64),
    /// Those of some outputs, by name.
    ByOutput(BTreeMap<String, f64>),
}

/// The report of a [`Fit`].
pub type Report = crate::Report<Figures>;

/// A model with measurements of its outputs, and what is known of its inputs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fit {
    model: Model,
    variables: Table,
    data: Table,
    options: Options,
}

impl Fit {
    /// `variables` lists the model's features as for a [`Design`](crate::design::Design): `name`, `min`, `max` and
    /// `kind`. One that is a column of `data` is known in each row. The others are unknown, and shared by the rows.
    ///
    /// An unknown's prior is uniform between its limits or, with the columns `mean` and `std`, a normal distribution
    /// that is cut off there.
    pub fn new(model: &Model, variables: Table, data: Table) -> Self {
        Self { model: model.clone(), variables, data, options: Options::default() }
    }

    /// Replaces all the options.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Names the elements of the model's first floating-point output, or several of its outputs. The columns of the data
    /// with these names are the measurements, and an empty cell is one that was not made.
    pub fn outputs(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.outputs = names.into_iter().map(Into::into).collect();
        self
    }

    /// Sets the standard deviation of the noise, which is normal. An output that has none gets its own estimate, from a
    /// prior that is uniform in its logarithm.
    pub fn sigma(mut self, sigma: f64) -> Self {
        self.options.sigma = Some(Sigma::All(sigma));
        self
    }

    /// Sets it for some outputs by name, in place of [`sigma`](Self::sigma).
    pub fn sigmas<N: Into<String>>(mut self, sigmas: impl IntoIterator<Item = (N, f64)>) -> Self {
        let by_name = sigmas.into_iter().map(|(name, sigma)| (name.into(), sigma));
        self.options.sigma = Some(Sigma::ByOutput(by_name.collect()));
        self
    }

    /// Sets the number of draws: 4,000 by default.
    pub fn draws(mut self, draws: usize) -> Self {
        self.options.draws = draws;
        self
    }

    /// Sets the number of chains: by default 500, or 5 for each unknown if that is more. More find smaller modes.
    pub fn chains(mut self, chains: usize) -> Self {
        self.options.chains = Some(chains);
        self
    }

    /// Sets the most evaluations of the model that a chain may take between two draws: 2,000 by default.
    pub fn patience(mut self, evaluations: usize) -> Self {
        self.options.patience = evaluations;
        self
    }

    /// Sets the seed of the random numbers.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// Draws from the posterior. Ask its figures whether the chains have [`mixed`](Figures::mixed).
    pub fn run(&self, device: &Device) -> Result<Posterior> {
        self.run_with(device, &mut Monitor::new())
    }

    /// [`run`](Self::run) under a monitor. Progress counts each chain's evaluations, anew in each phase, and has a total
    /// only while the draws are made.
    pub fn run_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Posterior> {
        self.run_async(device, monitor).block_on()
    }

    /// [`run_with`](Self::run_with), without blocking the calling thread.
    pub async fn run_async(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Posterior> {
        let Options { outputs, draws, chains, patience, .. } = &self.options;
        ensure!(!outputs.is_empty(), Options, "a fit needs the names of the model's outputs");
        let ranges =
            [("draws", Some(*draws), 1..=DRAWS), ("chains", *chains, CHAINS), ("patience", Some(*patience), PATIENCE)];
        for (name, value, range) in ranges {
            let value = value.unwrap_or(*range.start());
            ensure!(
                range.contains(&value),
                Options,
                "`{name}` must be from {} to {}, not {value}",
                range.start(),
                range.end()
            );
        }
        run::run(self, device, monitor).await
    }

    /// The report of `posterior`, which has just come from this job under `monitor`.
    pub fn report(&self, posterior: &Posterior, monitor: &Monitor) -> Report {
        Report::new("fit", posterior.figures.clone(), monitor)
    }
}
