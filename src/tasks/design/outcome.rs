//! What a search for designs found.

use std::fmt;

use super::Design;
use super::aim::Aim;
use super::check::Checked;
use super::problem::Problem;
use super::space::{Axis, Nature, Space};
use crate::error::Result;
use crate::table::Table;

/// An inequality is active within this share of its spread.
const ACTIVE: f64 = 1e-3;

/// The value of one variable.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Setting {
    /// That of a real, integer or one-hot variable.
    Number(f64),
    /// That of a choice.
    Text(String),
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// One design. Its numbers come from the float64 interpreter.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Found {
    /// In the order of [`Designed::variables`].
    pub settings: Vec<Setting>,
    /// In the order of [`Designed::outputs`].
    pub outputs: Vec<f64>,
    /// In the order of [`Designed::goals`]. For a design near a row, it is the distance.
    pub goals: Vec<f64>,
    /// The limits that the design lies on, such as `max of pressure`, and the conditions that it only just meets.
    pub active: Vec<String>,
    /// For a design near a row: the place of each variable that differs, with its value in the row.
    pub changes: Vec<(usize, Setting)>,
}

/// The result of a [`Design`]. After an interruption it has what was found so far, which may be nothing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Designed {
    /// The names of the variables.
    pub variables: Vec<String>,
    /// The names of the outputs.
    pub outputs: Vec<String>,
    /// The goals as they were written, or `distance`.
    pub goals: Vec<String>,
    /// The best first; along a front, from the first goal's best on; or one for each given row.
    pub designs: Vec<Found>,
    /// The fresh starts.
    pub starts: usize,
    /// With at most one goal and no rows: how many of them led to a design as good as the best.
    pub reached_best: Option<usize>,
}

impl Designed {
    pub(super) fn empty(design: &Design, problem: &Problem, space: &Space) -> Self {
        let goals = design.goals.iter().map(|goal| goal.0.trim().to_owned());
        Self {
            variables: space.axes.iter().map(|axis| axis.name.clone()).collect(),
            outputs: problem.output_names.clone(),
            goals: goals.chain(design.near.as_ref().map(|_| "distance".into())).collect(),
            designs: Vec::new(),
            starts: 0,
            reached_best: None,
        }
    }

    /// A row for each design, with a column for each variable, output and goal, and one for what is active.
    /// A goal that is just the name of a variable or an output has no column of its own.
    pub fn table(&self) -> Result<Table> {
        let mut header: Vec<_> = self.variables.iter().chain(&self.outputs).cloned().collect();
        let is_distance = self.reached_best.is_none() && self.goals.len() == 1;
        let own: Vec<usize> =
            (0..self.goals.len()).filter(|&goal| is_distance || !header.contains(&self.goals[goal])).collect();
        for name in own.iter().map(|&goal| self.goals[goal].as_str()).chain(["active"]) {
            let mut name = name.to_owned();
            while header.contains(&name) {
                name.push('_');
            }
            header.push(name);
        }
        let row = |design: &Found| {
            let numbers = design.outputs.iter().chain(own.iter().map(|&goal| &design.goals[goal]));
            let cells = design.settings.iter().map(Setting::to_string).chain(numbers.map(f64::to_string));
            cells.chain([design.active.join("; ")]).collect::<Vec<_>>()
        };
        Table::new(header, self.designs.iter().map(row))
    }
}

impl Found {
    pub(super) fn new(
        design: &Design,
        problem: &Problem,
        space: &Space,
        aim: &Aim,
        checked: &Checked,
        row: &[f64],
    ) -> Self {
        let Checked { point, results } = checked;
        let values = || space.axes.iter().zip(point.iter().copied());
        let on_limit = |(axis, x): (&Axis, f64)| {
            let is_ordered = matches!(axis.nature, Nature::Real | Nature::Integer { .. }) && axis.range() > 0.0;
            let side = axis.limits.iter().position(|&limit| is_ordered && limit == x)?;
            Some(format!("{} of {}", ["min", "max"][side], axis.name))
        };
        let is_tight = |&condition: &usize| {
            let excess = results[problem.excesses.start + condition];
            problem.equalities[condition] || excess.abs() <= ACTIVE * f64::from(aim.condition_units[condition])
        };
        let tight =
            (0..design.conditions.len()).filter(is_tight).map(|condition| design.conditions[condition].trim().into());
        let goals = problem.goals.clone().zip(&design.goals).map(|(result, (_, sign))| sign * results[result]);
        let distance = values().zip(row).map(|((axis, x), &given)| axis.distance(x, given)).reduce(|a, b| a + b);
        let changed = (0..row.len()).filter(|&at| row[at] != point[at]);
        Self {
            settings: values().map(|(axis, x)| setting(axis, x)).collect(),
            outputs: results[problem.outputs.clone()].to_vec(),
            goals: goals.chain(distance).collect(),
            active: values().filter_map(on_limit).chain(tight).collect(),
            changes: changed.map(|at| (at, setting(&space.axes[at], row[at]))).collect(),
        }
    }
}

fn setting(axis: &Axis, x: f64) -> Setting {
    let text = if let Nature::Choice(choices) = &axis.nature {
        choices.iter().find(|choice| f64::from(choice.1) == x)
    } else {
        None
    };
    // Adding 0 turns −0 into 0.
    text.map_or(Setting::Number(x + 0.0), |choice| Setting::Text(choice.0.clone()))
}
