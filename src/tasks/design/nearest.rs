//! The nearest design to each of the given rows.

use super::aim::Aim;
use super::axis::{Axis, MISSING};
use super::brief::Brief;
use super::outcome::Found;
use super::select::{PARENTS, Solver};
use super::space::Space;
use crate::data::table::Table;
use crate::error::{Result, excerpt};
use crate::search::Monitor;

const STARTS_FOR_A_ROW: usize = 64;

/// The rows that are searched together.
const ROWS_AT_ONCE: usize = 64;

impl Solver<'_, '_> {
    /// A row with no answer keeps its place. Only if none has one is that an error.
    pub async fn nearest(
        &mut self,
        table: &Table,
        rows: &[Vec<f64>],
        fixed: &[usize],
        monitor: &mut Monitor<'_>,
    ) -> Result<()> {
        let space = self.search.space;
        remark_on_outliers(space, rows, monitor);
        let starts = self.design.options.starts.unwrap_or(self.search.affordable(STARTS_FOR_A_ROW));
        let mut first_failure = None;
        for first in (0..rows.len()).step_by(ROWS_AT_ONCE) {
            let numbers = first..rows.len().min(first + ROWS_AT_ONCE);
            let quest = |number: usize| {
                let mut aim = Aim { row: space.searched(&rows[number]), ..self.aim.clone() };
                let gaps = (0..space.axes.len()).filter(|&at| rows[number][at] == MISSING);
                fixed.iter().copied().chain(gaps).for_each(|at| aim.bounds.hold(at, aim.row[at]));
                self.quest(vec![aim], number)
            };
            let mut quests: Vec<_> = numbers.clone().map(quest).collect();
            self.search.start(&mut quests, starts, monitor).await?;
            self.search.improve(&mut quests, starts.div_ceil(2), PARENTS / 2, monitor).await?;
            for (number, quest) in numbers.zip(&quests) {
                let brief = Brief::new(space, &quest.aims[0], &rows[number]);
                let settled = self.settled(&brief, quest, 1, monitor).map_err(|error| table.at_row(error, number))?;
                let found = match settled.met.first() {
                    Some(nearest) => self.found(&brief, nearest),
                    // A search that was cut short says nothing about the row.
                    None if monitor.interrupted() => return Ok(()),
                    None => {
                        let closest = settled.closest.as_ref();
                        first_failure.get_or_insert_with(|| table.at_row(self.infeasible(closest), number));
                        Found::unanswered(self.shortfalls(closest))
                    }
                };
                self.result.designs.push(found);
                self.result.starts += quest.starts;
            }
        }
        let unanswered = self.result.designs.iter().filter(|design| !design.missed.is_empty()).count();
        match first_failure {
            Some(error) if unanswered == rows.len() => return Err(error),
            Some(_) => monitor.notice(format_args!("{unanswered} of {} rows have no answer", rows.len())),
            None => {}
        }
        Ok(())
    }
}

/// A value that moves only to get within its limits would pass for a change that the conditions need.
fn remark_on_outliers(space: &Space, rows: &[Vec<f64>], monitor: &mut Monitor) {
    let has_outlier = |&(at, axis): &(usize, &Axis)| {
        rows.iter().any(|row| row[at] != MISSING && !(axis.limits[0]..=axis.limits[1]).contains(&row[at]))
    };
    let names = Vec::from_iter(space.axes.iter().enumerate().filter(has_outlier).map(|(_, axis)| axis.name.as_str()));
    if !names.is_empty() {
        monitor.notice(format_args!(
            "some rows lie outside the limits of {}; such a value is moved within them, unless it is fixed",
            excerpt(&names.join(", "))
        ));
    }
}
