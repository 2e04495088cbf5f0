//! The trees that a problem reads, charted in terms of its variables.

use super::axis::{Axis, Nature};
use super::space::Space;
use crate::error::Result;
use crate::search::Function;
use crate::search::trees::{Digits, Domain, Exclusive, Freedom, Landscape};

/// What a problem knows of its trees.
pub(super) struct Trees<'g> {
    /// Its results are the goals, the excesses and the sizes.
    pub landscape: Landscape<'g>,
    /// For each condition, whether it reads trees.
    pub are_read: Vec<bool>,
}

impl<'g> Trees<'g> {
    /// `rows` are those that designs should be near.
    pub fn new(function: Function<'g>, are_read: Vec<bool>, space: &Space, rows: &[Vec<f64>]) -> Result<Self> {
        let is_single = function.x.graph.needs_doubles().is_none();
        let written = |at: usize, axis: &Axis| {
            let options = axis.options().iter().map(|option| option.1);
            let values = rows.iter().map(|row| row[at]).chain(axis.limits).chain(options);
            Digits::new(values.map(|value| value - axis.origin).collect())
        };
        let freedom = |(at, axis): (usize, &Axis)| Freedom {
            domain: match axis.nature {
                Nature::Real => Domain::Real,
                Nature::Integer { .. } | Nature::OneHot => Domain::Whole,
                Nature::Choice { .. } => {
                    Domain::Among(axis.options().iter().map(|option| axis.searched(option.1)).collect())
                }
            },
            limits: axis.limits.map(|limit| axis.searched(limit)),
            origin: if is_single { axis.origin } else { 0.0 },
            digits: if is_single { Digits::default() } else { written(at, axis) },
        };
        let freedoms: Vec<_> = space.axes.iter().enumerate().map(freedom).collect();
        let groups =
            space.groups().map(|group| Exclusive { members: group.members.clone(), may_be_empty: group.may_be_empty });
        Ok(Self { landscape: Landscape::new(function, &freedoms, groups.collect())?, are_read })
    }
}
