//! Variables from a table of data.

use std::collections::BTreeSet;

use super::variable::{Kind, Variable};
use crate::error::{Result, ensure, error};
use crate::session::Monitor;
use crate::table::{Table, excerpt, find};

/// A variable for each column that is none of the `outputs`. A notice says which kinds were chosen.
pub(super) fn from_data(table: &Table, outputs: &[String], monitor: &mut Monitor) -> Result<Vec<Variable>> {
    if table.header().is_empty() || table.rows().is_empty() {
        return Err(table.at(error!(Input, "a table of data needs a header that names the variables, and rows")));
    }
    ensure!(
        table.width() <= super::VARIABLES + outputs.len(),
        Limit,
        "the columns are past the limit of {}",
        super::VARIABLES
    );
    let rows = 0..table.rows().len();
    let mut variables = Vec::new();
    let mut columns: Vec<Vec<f64>> = Vec::new();
    for (column, name) in table.header().iter().enumerate() {
        if find(name, outputs.iter().map(String::as_str))?.is_some() {
            continue;
        }
        // A stray text among numbers is an error, and does not make them choices.
        if rows.clone().any(|row| table.is_number(row, column)) {
            let numbers = rows.clone().map(|row| table.number(row, column)).collect::<Result<Vec<_>>>()?;
            let limits = [f64::min, f64::max].map(|extreme| numbers.iter().copied().fold(numbers[0], extreme));
            let is_whole =
                numbers.iter().all(|number| number.fract() == 0.0 && number.abs() <= crate::limits::EXACT as f64);
            variables.push(Variable {
                name: name.clone(),
                limits,
                kind: if is_whole { Kind::Integer } else { Kind::Real },
            });
            columns.push(numbers);
        } else {
            variables.push(Variable::choice(name, BTreeSet::from_iter(table.rows().iter().map(|row| &row[column]))));
            columns.push(Vec::new());
        }
    }
    group_one_hot(&mut variables, &columns);
    let described: Vec<_> = variables.iter().filter_map(describe).collect();
    let kinds = if described.is_empty() {
        "all are real".into()
    } else {
        format!("{}; any others are real", described.join(", "))
    };
    monitor.notice(format_args!("the {} variables and their ranges are taken from the data: {kinds}", variables.len()));
    Ok(variables)
}

/// Makes a group of each run of columns that have exactly one 1 in every row, and 0 elsewhere.
fn group_one_hot(variables: &mut [Variable], columns: &[Vec<f64>]) {
    let mut start = 0;
    while start < variables.len() {
        let flags = variables[start..]
            .iter()
            .take_while(|variable| variable.kind == Kind::Integer && variable.limits == [0.0, 1.0]);
        let mut sums = vec![0.0; columns[start].len()];
        let completes = |(_, column): (&Variable, &Vec<f64>)| {
            sums.iter_mut().zip(column).for_each(|(sum, flag)| *sum += flag);
            sums.iter().all(|&sum| sum == 1.0)
        };
        let len = flags.zip(&columns[start..]).position(completes).map_or(0, |last| last + 1);
        let group = variables[start].name.clone();
        variables[start..start + len].iter_mut().for_each(|variable| variable.kind = Kind::OneHot(group.clone()));
        start += len.max(1);
    }
}

fn describe(variable: &Variable) -> Option<String> {
    let kind = match &variable.kind {
        Kind::Real => return None,
        Kind::Integer => "an integer".into(),
        Kind::OneHot(group) => format!("one-hot in the group of `{group}`"),
        Kind::Choice(texts) => format!("one of {}", excerpt(&texts.join("|"))),
    };
    Some(format!("`{}` is {kind}", variable.name))
}
