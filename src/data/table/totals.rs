//! A row of sums or means at a table's end, which must not pass for one more sample.

use std::collections::HashSet;
use std::ops::ControlFlow;

use super::Columns;
use super::line::Line;
use super::lines::Lines;
use crate::error::{Result, error};

/// The most cells of a table that is read once more to find a row of sums that has no name.
pub(super) const SMALL_TABLE: usize = 1_000_000;

/// What the rows below a table are called. Only sums and means are recognised, but the others may stand among them.
const STATISTICS: &str = "total,totals,grand total,subtotal,sum,mean,average,avg,summe,gesamt,mittelwert,moyenne,\
    median,std,sd,stdev,std dev,min,max,count";

/// The most rows of statistics that are looked at.
const TAIL: usize = 16;

/// The statistic that one of these cells names.
pub(super) fn statistic_in(cells: &[&str]) -> Option<&'static str> {
    let mut words = cells.iter().filter(|cell| cell.starts_with(|first: char| first.is_ascii_alphabetic()));
    words.find_map(|word| {
        STATISTICS.split(',').find(|name| word.trim_end_matches([':', '.']).eq_ignore_ascii_case(name))
    })
}

/// Fails if the table below `header_line` ends in a row that sums it up.
pub(super) fn check(lines: &Lines, header_line: u64, columns: &Columns) -> Result<()> {
    // The rows of such a table are variables, of which one may well be the total of the others.
    if ["min", "max"].iter().all(|name| matches!(columns.find(name), Ok(Some(_)))) {
        return Ok(());
    }
    let mut above = Vec::<Tally>::new();
    let mut last_row = None;
    // The named rows since the last plain one, and the names that stood before that, which are more likely categories.
    let mut tail = Vec::new();
    let mut categories = HashSet::new();
    lines.visit(&mut |line| {
        let Some(row) = Numbers::of(&line, columns).filter(|_| line.number > header_line) else {
            return Ok(ControlFlow::Continue(()));
        };
        if let Some(before) = last_row.take() {
            Numbers::add_to(&before, &mut above);
        }
        match statistic_in(&line.cells) {
            Some(name) if tail.len() < TAIL => tail.push((name, row)),
            Some(_) => {}
            None => {
                categories.extend(tail.drain(..).map(|(name, _)| name));
                last_row = Some(row);
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let named = tail.iter().find(|(name, row)| !categories.contains(name) && row.are_mostly_totals(&above));
    let nameless = last_row.as_ref().filter(|row| row.are_all_sums(&above));
    match named.map(|(_, row)| row).or(nameless) {
        Some(row) => Err(error!(Input, "line {} holds the sums or the means of the rows above it", row.line)
            .hint("delete it; if it is a sample after all, put it above another")),
        None => Ok(()),
    }
}

/// The numbers of one column so far.
#[derive(Clone, Copy, Default)]
struct Tally {
    sum: f64,
    count: usize,
    nonzero: usize,
}

/// The numbers of one line.
struct Numbers {
    line: u64,
    cells: Vec<Number>,
}

struct Number {
    column: usize,
    value: f64,
    /// How far it may have been rounded, to the digits that are written.
    rounding: f64,
}

impl Numbers {
    /// `None` for a line that has none, such as a footnote.
    fn of(line: &Line<&str>, columns: &Columns) -> Option<Self> {
        let number = |(column, cell): (usize, &&str)| {
            let value = columns.marks.parse(cell).ok()?;
            let decimals = cell.rsplit_once(['.', ',']).map_or(0, |(_, fraction)| fraction.len());
            Some(Number { column, value, rounding: 0.5 * 0.1f64.powi(decimals as i32) })
        };
        let cells: Vec<_> = line.cells.iter().enumerate().filter_map(number).collect();
        (!cells.is_empty()).then_some(Self { line: line.number, cells })
    }

    fn add_to(&self, tallies: &mut Vec<Tally>) {
        for &Number { column, value, .. } in &self.cells {
            tallies.resize(tallies.len().max(column + 1), Tally::default());
            let tally = &mut tallies[column];
            tally.sum += value;
            tally.count += 1;
            tally.nonzero += usize::from(value != 0.0);
        }
    }

    /// Each number with the tally of its column.
    fn under<'a>(&'a self, above: &'a [Tally]) -> impl Iterator<Item = (&'a Number, Tally)> + Clone {
        self.cells.iter().map(|number| (number, above.get(number.column).copied().unwrap_or_default()))
    }

    fn are_mostly_totals(&self, above: &[Tally]) -> bool {
        let is_total = |(number, tally): &(&Number, Tally)| {
            let totals = [tally.sum, tally.sum / tally.count as f64];
            tally.nonzero > 1 && totals.iter().any(|&total| number.is(total, number.rounding))
        };
        2 * self.under(above).filter(is_total).count() >= self.cells.len()
    }

    /// A row without a name needs more proof. It may even hold the means by design, as a centre point does.
    fn are_all_sums(&self, above: &[Tally]) -> bool {
        let telling = self.under(above).filter(|(number, tally)| number.value != 0.0 && tally.nonzero > 2);
        telling.count() > 1 && self.under(above).all(|(number, tally)| number.is(tally.sum, 0.0))
    }
}

impl Number {
    fn is(&self, total: f64, rounding: f64) -> bool {
        (self.value - total).abs() <= rounding + 1e-6 * total.abs()
    }
}
