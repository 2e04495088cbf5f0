//! What a fit found.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::data::table::Table;
use crate::error::Result;
use crate::tasks::design::Setting;

/// The result of a [`Fit`](super::Fit). If the job was stopped before its first draws, it has none, and no figures.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Posterior {
    /// The figures, which the command's `--report` holds.
    pub figures: Figures,
    /// The draws of each of [`Figures::unknowns`], one chain after the other.
    pub draws: Vec<Vec<Setting>>,
    /// The chain of each draw, counted from 0.
    pub chains: Vec<usize>,
    /// Each measurement beside what the model makes of it, output by output.
    pub predictions: Vec<Prediction>,
    /// The one known variable that differs between the rows of the data, if there is just one, with its value in each.
    pub(super) abscissa: Option<(String, Vec<f64>)>,
}

impl Posterior {
    /// The draws, with a column for each unknown and one called `chain`.
    pub fn table(&self) -> Result<Table> {
        let header = self.figures.unknowns.iter().cloned().chain([super::CHAIN_COLUMN.into()]);
        let row = |(draw, chain): (usize, &usize)| {
            self.draws.iter().map(move |column| column[draw].to_string()).chain([chain.to_string()])
        };
        Table::new(header, self.chains.iter().enumerate().map(row))
    }
}

/// The figures of a posterior. Each map is by an unknown's name, but for [`outputs`](Self::outputs).
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// In the order of the variables.
    pub unknowns: Vec<String>,
    /// Whether the chains have mixed. If not, no other figure can be trusted.
    pub mixed: bool,
    /// The most probable point that was found.
    pub best: BTreeMap<String, Setting>,
    /// The mean of the draws. A category has [`shares`](Self::shares) in place of this and the next two.
    pub mean: BTreeMap<String, f64>,
    /// Their standard deviation.
    pub std: BTreeMap<String, f64>,
    /// The central interval that holds 95% of them.
    pub interval: BTreeMap<String, [f64; 2]>,
    /// For a choice, the share of the draws that each of its options has.
    pub shares: BTreeMap<String, BTreeMap<String, f64>>,
    /// The rank-normalised split R-hat, which is near 1 if the chains agree.
    pub r_hat: BTreeMap<String, f64>,
    /// The effective number of draws: the least of the bulk's and both tails'.
    pub ess: BTreeMap<String, f64>,
    /// The unknowns that the data do not pin down: they vary nearly as widely as their priors.
    pub unconstrained: Vec<String>,
    /// Of the others, those whose draws are cut off by a limit.
    pub at_limit: BTreeMap<String, Limit>,
    /// The pairs of unknowns that can make up for each other, the most correlated first.
    pub correlated: Vec<Pair>,
    /// The separate modes, the heaviest first, if there are several.
    pub modes: Vec<Mode>,
    /// How well each output that was measured is fitted.
    pub outputs: BTreeMap<String, Residuals>,
    /// The number of draws.
    pub draws: usize,
    /// The number of chains that ran.
    pub chains: usize,
    /// How often the model was evaluated for a chain between two of its draws.
    pub thinning: usize,
}

/// One end of a variable's range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    /// The lower.
    Min,
    /// The upper.
    Max,
}

/// Two unknowns whose draws are strongly correlated.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pair {
    /// Their names.
    pub unknowns: [String; 2],
    /// Pearson's coefficient.
    pub correlation: f64,
}

/// A part of the posterior that a gap separates from the rest.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Mode {
    /// Its share of the draws.
    pub weight: f64,
    /// The value of each choice or integer on which its draws agree.
    pub choices: BTreeMap<String, Setting>,
    /// The mean of each real or integer unknown within it.
    pub mean: BTreeMap<String, f64>,
    /// Their standard deviations.
    pub std: BTreeMap<String, f64>,
}

/// How one output misses its measurements.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Residuals {
    /// The number of its measurements.
    pub measurements: usize,
    /// The root mean square of the residuals at the best point.
    pub rms: f64,
    /// The standard deviation of its noise.
    pub sigma: f64,
    /// Whether that was estimated from the residuals, and not given.
    pub sigma_is_estimated: bool,
}

/// One measurement, with the float64 interpreter's values for it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The output's name.
    pub output: String,
    /// The row of the data, counted from 0.
    pub row: usize,
    /// What the data have.
    pub measured: f64,
    /// The model's output at the best point.
    pub best: f64,
    /// The standard deviation of that output over some of the draws. It does not include the noise.
    pub std: f64,
}
