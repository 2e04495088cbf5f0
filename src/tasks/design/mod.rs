//! Inverse design and counterfactuals: the best values of named variables, under conditions.
//!
//! The search descends from many starts at once. What it finds is refined and judged in float64, but never proven to be
//! the best.
//!
//! ```
//! use backdrive::design::{Design, Variable};
//! use backdrive::{Device, ModelBuilder};
//!
//! let net = ModelBuilder::new("sum");
//! net.input("x", [2]).dense(&[1.0, 2.0], &[0.0]).output("y");
//! let variables = [Variable::real("a", 0.0..=1.0), Variable::integer("b", 0..=5)];
//! let designed = Design::new(&net.build()?, variables)
//!     .outputs(["total"])
//!     .maximize("total")
//!     .subject_to("a + b <= 3.5")
//!     .run(&Device::cpu())?;
//! assert!((designed.designs[0].goals[0] - 6.5).abs() < 1e-3);
//! # Ok::<(), backdrive::Error>(())
//! ```

mod aim;
mod annealing;
mod arrays;
pub(crate) mod axis;
mod brief;
mod categories;
mod dummies;
mod front;
mod inferred;
mod inputs;
mod judge;
mod judged;
mod linear;
mod magnify;
mod measured;
mod nearest;
mod options;
mod outcome;
mod problem;
mod refine;
mod rows;
mod scope;
mod search;
mod select;
pub(crate) mod space;
mod step;
mod tangent;
mod trees;
pub(crate) mod variable;
mod wording;

pub use options::{Figures, Options, Report};
pub use outcome::{Designed, Found, Setting};
pub use variable::Variable;

use std::collections::BTreeMap;

use crate::data::table::Table;
use crate::engine::Device;
use crate::error::{Result, ensure};
use crate::host::BlockOn;
use crate::model::Model;
use crate::search::Monitor;
use crate::tensor::Tensor;

const CONDITIONS: usize = 200;
const TOP: usize = 1000;
const STARTS: usize = 100_000;
const NEAR_ROWS: usize = 100_000;

/// A design problem and its options.
///
/// Goals and conditions are written for one design, in the names of variables, outputs and the model's tensors.
#[derive(Clone, Debug)]
#[must_use]
pub struct Design {
    model: Model,
    variables: Variables,
    options: Options,
    /// Those of the options in the order in which they were added, each with the sign that makes it one to minimise.
    goals: Vec<(String, f64)>,
    near: Option<Table>,
    given: BTreeMap<String, Tensor>,
    /// A design that half of the starts begin around. It may be empty.
    around: Vec<f64>,
}

#[derive(Clone, Debug)]
enum Variables {
    Listed(Vec<Variable>),
    InTable(Table),
}

impl Design {
    /// The variables are the model's input features in order or, if it has an input for each, by name.
    pub fn new(model: &Model, variables: impl IntoIterator<Item = Variable>) -> Self {
        Self::with(model, Variables::Listed(variables.into_iter().collect()))
    }

    /// The variables are the rows of a table with the columns `name`, `min`, `max` and `kind`. Any other table is
    /// taken for data: its columns give the names, ranges and kinds, but for those that are named as outputs.
    pub fn from_table(model: &Model, table: Table) -> Self {
        Self::with(model, Variables::InTable(table))
    }

    fn with(model: &Model, variables: Variables) -> Self {
        Self {
            model: model.clone(),
            variables,
            options: Options::default(),
            goals: Vec::new(),
            near: None,
            given: BTreeMap::new(),
            around: Vec::new(),
        }
    }

    /// Gives one of the model's inputs, which the variables then leave out, or an array that a goal, a condition or a
    /// variable's limits name.
    pub fn input(mut self, name: impl Into<String>, array: impl Into<Tensor>) -> Self {
        self.given.insert(name.into(), array.into());
        self
    }

    /// Gives several arrays, each as [`input`](Self::input) does.
    pub fn inputs<N: Into<String>>(self, arrays: impl IntoIterator<Item = (N, Tensor)>) -> Self {
        arrays.into_iter().fold(self, |design, (name, array)| design.input(name, array))
    }

    /// Makes it the search of an optimisation that begins at `start`, a value for each variable.
    pub(crate) fn around(self, start: Vec<f64>) -> Self {
        Self { around: start, ..self }
    }

    /// Names the elements of the model's first floating-point output, which for a classifier are its probabilities.
    pub fn outputs(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.outputs = names.into_iter().map(Into::into).collect();
        self
    }

    /// Adds a goal to lower. With two goals, the result lies along their Pareto front.
    pub fn minimize(mut self, goal: impl Into<String>) -> Self {
        self.goals.push((goal.into(), 1.0));
        self
    }

    /// Adds a goal to raise.
    pub fn maximize(mut self, goal: impl Into<String>) -> Self {
        self.goals.push((goal.into(), -1.0));
        self
    }

    /// Adds a condition: two expressions joined by `<`, `<=`, `>`, `>=` or `==`. Between arrays, it holds for
    /// each element.
    ///
    /// An inequality holds exactly in float64, with room for float32's rounding wherever there is any. An equality
    /// holds to 1e-5 of the sum of its terms' sizes.
    pub fn subject_to(mut self, condition: impl Into<String>) -> Self {
        self.options.subject_to.push(condition.into());
        self
    }

    /// In place of a goal: finds for each row the nearest design that meets the conditions. Distance is the sum of
    /// each variable's change over its range. A row with no answer keeps its place, and says what it
    /// [`missed`](Found::missed).
    pub fn near(self, rows: Table) -> Self {
        Self { near: Some(rows), ..self }
    }

    /// Holds a variable at its value in each of the rows of [`near`](Self::near).
    pub fn fix(mut self, variable: impl Into<String>) -> Self {
        self.options.fix.push(variable.into());
        self
    }

    /// Sets the most designs in the result: by default 5 for one goal, and 20 for two.
    pub fn top(mut self, designs: usize) -> Self {
        self.options.top = Some(designs);
        self
    }

    /// Sets the number of starts: by default 512, or 64 for each row of [`near`](Self::near).
    pub fn starts(mut self, starts: usize) -> Self {
        self.options.starts = Some(starts);
        self
    }

    /// Sets the seed of the starts.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// Searches. If no design meets the conditions, for any row, the error is [`Infeasible`](crate::ErrorKind::Infeasible).
    pub fn run(&self, device: &Device) -> Result<Designed> {
        self.run_with(device, &mut Monitor::new())
    }

    /// [`run`](Self::run) under a monitor, whose progress counts descents. Its checkpoint is not used.
    pub fn run_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Designed> {
        self.run_async(device, monitor).block_on()
    }

    /// [`run_with`](Self::run_with), without blocking the calling thread.
    pub async fn run_async(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Designed> {
        self.check()?;
        let (variables, data) = match &self.variables {
            Variables::Listed(variables) => (variables.clone(), None),
            Variables::InTable(table) if variable::lists_variables(table)? => (variable::listed_in(table)?, None),
            Variables::InTable(table) => {
                (inferred::from_data(table, &self.model, &self.options.outputs, monitor)?, Some(table))
            }
        };
        select::solve(self, &variables, data, device, monitor).await
    }

    fn check(&self) -> Result<()> {
        let Self { goals, near, options: Options { subject_to: conditions, .. }, .. } = self;
        ensure!(
            goals.len() <= 2,
            Options,
            "there may be one goal or two, not {}; make the others conditions",
            goals.len()
        );
        ensure!(!goals.is_empty() || !conditions.is_empty(), Options, "a design needs a goal or a condition");
        ensure!(
            goals.is_empty() || near.is_none(),
            Options,
            "the nearest designs have their distance as their only goal"
        );
        ensure!(
            self.options.fix.is_empty() || near.is_some(),
            Options,
            "only given rows can fix a variable; make its limits equal"
        );
        ensure!(
            self.options.top.is_none() || near.is_none(),
            Options,
            "each given row gets one design, so there is no top"
        );
        ensure!(
            self.options.top != Some(0) && self.options.starts != Some(0),
            Options,
            "a search needs at least one design and one start"
        );
        let rows = near.as_ref().map_or(0, |rows| rows.rows().len());
        let counts = [
            (conditions.len(), CONDITIONS, "conditions"),
            (self.options.top.unwrap_or(0), TOP, "designs"),
            (self.options.starts.unwrap_or(0), STARTS, "starts"),
            (rows, NEAR_ROWS, "rows"),
        ];
        for (count, limit, what) in counts {
            ensure!(count <= limit, Limit, "{count} {what} are past the limit of {limit}");
        }
        Ok(())
    }
}
