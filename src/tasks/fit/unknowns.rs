//! The variables that the data do not give, and the coordinates through which the sampler moves them.
//!
//! Every coordinate is a real number between two limits. An integer is its coordinate rounded, and a choice or a one-hot
//! group takes the option in whose unit interval its coordinate lies.

use super::sampler::{Normal, Prior};
use crate::data::table::Table;
use crate::error::{Result, ensure, error, excerpt};
use crate::search::Monitor;
use crate::tasks::design::axis::{Axis, Nature};
use crate::tasks::design::space::{Group, Space};

/// Past this many standard deviations, a normal distribution's tail is 0 in float64.
const FARTHEST_LIMIT: f64 = 30.0;

/// What other programs call a prior's columns. Leaving one aside would change the answer.
const PRIOR_WORDS: [&str; 12] =
    ["mu", "loc", "average", "sd", "sigma", "stdev", "stddev", "scale", "var", "variance", "prior", "distribution"];

pub(super) struct Unknown {
    /// Its place among the model's features.
    pub feature: usize,
    pub coordinate: usize,
    pub reading: Reading,
}

/// How an unknown follows from its coordinate.
pub(super) enum Reading {
    Real,
    Integer { limits: [f64; 2] },
    Lookup { values: Vec<f64> },
}

impl Unknown {
    pub fn value(&self, place: &[f64]) -> f64 {
        let coordinate = place[self.coordinate];
        match &self.reading {
            Reading::Real => coordinate,
            Reading::Integer { limits } => coordinate.round().clamp(limits[0], limits[1]),
            Reading::Lookup { values } => values[(coordinate as usize).min(values.len() - 1)],
        }
    }

    pub fn is_real(&self) -> bool {
        matches!(self.reading, Reading::Real)
    }
}

pub(super) struct Unknowns {
    /// In the order of the features.
    pub each: Vec<Unknown>,
    /// One for each coordinate.
    pub priors: Vec<Prior>,
}

impl Unknowns {
    /// All features but those that are `known`, and those that equal limits freeze. The elements of an array share its prior.
    pub fn new(space: &Space, variables: &Table, known: &[bool], monitor: &mut Monitor) -> Result<Self> {
        let normals = normals(variables, monitor)?;
        let mut unknowns = Self { each: Vec::new(), priors: Vec::new() };
        for (feature, axis) in space.axes.iter().enumerate() {
            if !known[feature] && axis.range() > 0.0 {
                let row = space.listed_at(feature);
                let at_its_row = |error: crate::Error| variables.at_row(error.at(format_args!("`{}`", axis.name)), row);
                unknowns.add(feature, axis, normals[row]).map_err(at_its_row)?;
            }
        }
        for group in space.groups() {
            unknowns.add_group(group, space, known)?;
        }
        unknowns.each.sort_by_key(|unknown| unknown.feature);
        if unknowns.priors.is_empty() {
            return Err(error!(
                Input,
                "nothing is unknown: each variable is a column of the data, or has equal limits"
            )
            .hint("leave out of the data the columns that are to be found"));
        }
        Ok(unknowns)
    }

    fn add(&mut self, feature: usize, axis: &Axis, normal: Option<Normal>) -> Result<()> {
        let [low, high] = axis.limits;
        let is_amount = matches!(axis.nature, Nature::Real | Nature::Integer { .. });
        ensure!(is_amount || normal.is_none(), Input, "only a real or an integer variable takes a mean and a std");
        if let Some(Normal { mean, std }) = normal {
            let is_near = (mean - mean.clamp(low, high)).abs() <= FARTHEST_LIMIT * std;
            ensure!(is_near, Input, "its mean, {mean}, lies over {FARTHEST_LIMIT} times its std outside its limits");
        }
        let (prior, reading) = match &axis.nature {
            Nature::Real => (Prior { low, high, normal, is_whole: false }, Reading::Real),
            Nature::Integer { .. } => (
                Prior { low: low - 0.5, high: high + 0.5, normal, is_whole: true },
                Reading::Integer { limits: axis.limits },
            ),
            Nature::Choice { options, .. } => {
                let mut values: Vec<f64> = options.iter().map(|option| option.1).collect();
                // An option that is listed twice is no likelier for that.
                values.sort_by(f64::total_cmp);
                values.dedup();
                (among(values.len()), Reading::Lookup { values })
            }
            Nature::OneHot => return Ok(()),
        };
        self.each.push(Unknown { feature, coordinate: self.priors.len(), reading });
        self.priors.push(prior);
        Ok(())
    }

    fn add_group(&mut self, group: &Group, space: &Space, known: &[bool]) -> Result<()> {
        let name = |member: &usize| &space.axes[*member].name;
        let given = group.members.iter().find(|&&member| known[member]).map(name);
        let lacking = group.members.iter().find(|&&member| !known[member]).map(name);
        match (given, lacking) {
            (_, None) => return Ok(()),
            (None, _) => {}
            (Some(given), Some(lacking)) => {
                return Err(error!(Input, "the data have `{given}`, but not `{lacking}` of the same one-hot group")
                    .hint("give all of its columns, or none"));
            }
        }
        let options = group.open(&space.bounds());
        for &feature in &group.members {
            let values = options.iter().map(|&hot| f64::from(hot == Some(feature))).collect();
            self.each.push(Unknown { feature, coordinate: self.priors.len(), reading: Reading::Lookup { values } });
        }
        self.priors.push(among(options.len()));
        Ok(())
    }
}

fn among(options: usize) -> Prior {
    Prior { low: 0.0, high: options as f64, normal: None, is_whole: false }
}

/// The columns `mean` and `std`, for each row that fills them.
fn normals(variables: &Table, monitor: &mut Monitor) -> Result<Vec<Option<Normal>>> {
    let own = ["name", "min", "max", "kind", "shape", "mean", "std"].map(|name| variables.column(name));
    let own = own.into_iter().collect::<Result<Vec<_>>>()?;
    let others = variables.header().iter().enumerate().filter(|(column, _)| !own.contains(&Some(*column)));
    let others: Vec<&str> = others.map(|(_, name)| name.as_str()).collect();
    let is_about_a_prior = |name: &&&str| {
        let mut words = name.split(|letter: char| !letter.is_alphanumeric());
        words.any(|word| PRIOR_WORDS.iter().chain(&["mean", "std"]).any(|known| known.eq_ignore_ascii_case(word)))
    };
    if let Some(name) = others.iter().find(is_about_a_prior) {
        return Err(variables.at(error!(Input, "the column `{}` seems to describe a prior", excerpt(name))
            .hint("a normal prior has the columns `mean` and `std`; if this is something else, rename it")));
    }
    if !others.is_empty() {
        monitor.notice(format_args!("these columns of the variables are left aside: {}", excerpt(&others.join(", "))));
    }
    let columns = [variables.column("mean")?, variables.column("std")?];
    let normal = |row: usize| {
        let filled = columns.map(|column| column.filter(|&column| !variables.is_missing(row, column)));
        match filled {
            [None, None] => Ok(None),
            [Some(mean), Some(std)] => match [variables.number(row, mean)?, variables.number(row, std)?] {
                [mean, std] if std > 0.0 => Ok(Some(Normal { mean, std })),
                [_, std] => Err(variables.at_row(
                    error!(Input, "a `std` must be above 0, not {std}").hint("equal limits hold a variable fixed"),
                    row,
                )),
            },
            _ => Err(variables.at_row(error!(Input, "a normal prior needs both a `mean` and a `std`"), row)),
        }
    };
    (0..variables.rows().len()).map(normal).collect()
}
