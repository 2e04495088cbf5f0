//! Holds the model against a table of data that has the outputs' measurements too.
//!
//! Outputs are named by their position, and so are the features of most models. Only such a table can show a wrong order.

use super::Design;
use super::axis::MISSING;
use super::problem::Problem;
use super::rows::each_row;
use super::space::Space;
use crate::data::table::Table;
use crate::error::{Result, error};
use crate::search::Monitor;

/// The most rows that are compared, and the fewest that tell anything.
const MOST_ROWS: usize = 48;
const FEWEST_ROWS: usize = 8;

/// An output follows a column if it explains this share of its variance.
const FOLLOWS: f64 = 0.5;

/// Fails if an output follows another's column and not its own. One that follows none may be in other units.
pub(super) fn compare(
    table: &Table,
    design: &Design,
    space: &Space,
    problem: &Problem,
    monitor: &mut Monitor,
) -> Result<()> {
    let names = &design.options.outputs;
    let columns = names.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
    if columns.iter().all(Option::is_none) {
        return Ok(());
    }
    let rows = (0..table.rows().len()).step_by(table.rows().len().div_ceil(MOST_ROWS));
    let mut predictions = Vec::new();
    for (row, point) in rows.clone().zip(each_row(table, rows, space, &design.model)?) {
        // A row with gaps has done its part for the ranges, and need not be a design.
        if let Some(point) = point.ok().filter(|point| !point.contains(&MISSING)) {
            predictions.push((row, problem.function.oracle(&point)?[problem.outputs.clone()].to_vec()));
        }
    }
    let explained = |output: usize, column: Option<usize>| {
        let pair = |(row, predicted): &(usize, Vec<f64>)| Some([predicted[output], table.number(*row, column?).ok()?]);
        r_squared(&Vec::from_iter(predictions.iter().filter_map(pair)))
    };
    for (output, name) in names.iter().enumerate() {
        let Some(own) = explained(output, columns[output]).filter(|&share| share < FOLLOWS) else { continue };
        let is_followed = |&other: &usize| explained(output, columns[other]).is_some_and(|share| share >= FOLLOWS);
        // Two measurements may go together, so the other column must also lack an output that follows it.
        let is_free = |&other: &usize| explained(other, columns[other]).is_none_or(|share| share < FOLLOWS);
        if let Some(other) = (0..names.len()).filter(is_followed).find(is_free) {
            let error = error!(Options, "the output that is named `{name}` follows the column `{}`", names[other]);
            return Err(table.at(error.hint("name the outputs in the model's order")));
        }
        if own < 0.0 {
            monitor.notice(format_args!(
                "the model misses the data's `{name}` by more than that column's mean does; check its units, and the \
                 order of the columns and of the outputs"
            ));
        }
    }
    Ok(())
}

/// The share of the variance of the measurements that the predictions explain. Each pair has the prediction first.
fn r_squared(pairs: &[[f64; 2]]) -> Option<f64> {
    let mean = pairs.iter().map(|[_, measured]| measured).sum::<f64>() / pairs.len() as f64;
    let spread: f64 = pairs.iter().map(|[_, measured]| (measured - mean).powi(2)).sum();
    let misses: f64 = pairs.iter().map(|[predicted, measured]| (predicted - measured).powi(2)).sum();
    Some(1.0 - misses / spread).filter(|share| share.is_finite() && pairs.len() >= FEWEST_ROWS)
}
