//! Variables from a table of data.

use std::collections::BTreeSet;

use super::arrays::VARIABLES;
use super::dummies::{self, Flag};
use super::inputs::takes_columns;
use super::variable::{Kind, Variable};
use crate::data::table::{Table, find, one_of};
use crate::error::{Result, ensure, error, excerpt};
use crate::limits;
use crate::model::{Model, TensorInfo};
use crate::search::Monitor;

/// A variable for each column that the model takes. A notice says which kinds were chosen.
pub(super) fn from_data(
    table: &Table,
    model: &Model,
    outputs: &[String],
    monitor: &mut Monitor,
) -> Result<Vec<Variable>> {
    if table.header().is_empty() || table.rows().is_empty() {
        return Err(table.at(error!(Input, "a table of data needs a header that names the variables, and rows")));
    }
    let columns = taken_columns(table, model, outputs, monitor)?;
    ensure!(columns.len() <= VARIABLES, Limit, "the columns are past the limit of {}", VARIABLES);
    let mut variables = Vec::new();
    let mut flags = Vec::new();
    for (at, (column, input)) in columns.into_iter().enumerate() {
        let name = &table.header()[column];
        let rows = 0..table.rows().len();
        let is_gap = |row: usize| table.is_missing(row, column);
        // Digits are texts where the model takes texts. Elsewhere a stray text among numbers is an error.
        let takes_texts = input.is_some_and(|input| input.texts().is_some());
        if takes_texts || !rows.clone().any(|row| table.is_number(row, column) && !is_gap(row)) {
            // A gap is a choice like any other for a model that has learnt what it means.
            let is_known =
                |text: &str| input.and_then(TensorInfo::texts).is_some_and(|known| one_of(text, known).is_ok());
            let cells = rows.map(|row| (table.as_written(row, column), is_gap(row)));
            let texts = cells.filter(|&(text, is_gap)| !is_gap || is_known(text));
            variables.push(Variable::choice(name, BTreeSet::from_iter(texts.map(|(text, _)| text))));
            continue;
        }
        let cells = rows.map(|row| (!is_gap(row)).then(|| table.number(row, column)).transpose());
        let cells = cells.collect::<Result<Vec<_>>>()?;
        let numbers = || cells.iter().flatten().copied();
        let limits = [numbers().fold(f64::INFINITY, f64::min), numbers().fold(f64::NEG_INFINITY, f64::max)];
        // A large amount for an input of floats is whole only because it was rounded.
        let takes_integers = input.is_some_and(|input| !input.is_floating());
        let largest = if takes_integers { limits::EXACT_IN_DOUBLES } else { limits::EXACT as f64 };
        let is_whole = numbers().all(|number| number.fract() == 0.0 && number.abs() <= largest);
        if is_whole && limits[0] == 0.0 && limits[1] <= 1.0 {
            flags.push(Flag { at, name, is_set: cells.iter().map(|&cell| cell == Some(1.0)).collect() });
        }
        let seen = BTreeSet::from_iter(numbers().filter(|_| is_whole).map(|number| number as i64));
        let variable = Variable::new(name.clone(), limits, if is_whole { Kind::Integer } else { Kind::Real });
        variables.push(Variable { seen: seen.into_iter().map(|number| number as f64).collect(), ..variable });
    }
    for group in dummies::groups(&flags) {
        let kind = Kind::OneHot { group: group.members[0].name.into(), may_be_empty: !group.is_complete() };
        group.members.iter().for_each(|member| variables[member.at].kind = kind.clone());
    }
    let described: Vec<_> = variables.iter().filter_map(describe).collect();
    let kinds = if described.is_empty() {
        "all are real".into()
    } else {
        format!("{}; any others are real", described.join(", "))
    };
    monitor.notice(format_args!("the {} variables and their ranges are taken from the data: {kinds}", variables.len()));
    Ok(variables)
}

/// The columns that become variables, each with the input that it fills if that is known already.
fn taken_columns<'m>(
    table: &Table,
    model: &'m Model,
    outputs: &[String],
    monitor: &mut Monitor,
) -> Result<Vec<(usize, Option<&'m TensorInfo>)>> {
    let inputs = model.inputs();
    let mut named = Vec::new();
    for input in inputs.iter().filter(|_| takes_columns(model)) {
        named.extend(table.column(input.name())?.map(|column| (column, input)));
    }
    let mut taken = Vec::new();
    let mut spare = Vec::new();
    for (column, name) in table.header().iter().enumerate() {
        if let Some(&(_, input)) = named.iter().find(|named| named.0 == column) {
            taken.push((column, Some(input)));
        } else if find(name, outputs.iter().map(String::as_str))?.is_none() {
            match named.is_empty() {
                true => taken.push((column, inputs.first().filter(|_| inputs.len() == 1))),
                false => spare.push(name.as_str()),
            }
        }
    }
    if !spare.is_empty() {
        monitor.notice(format_args!("these columns are no inputs, and are left aside: {}", excerpt(&spare.join(", "))));
    }
    Ok(taken)
}

fn describe(variable: &Variable) -> Option<String> {
    let kind = match &variable.kind {
        Kind::Real => return None,
        Kind::Integer => "an integer".into(),
        Kind::OneHot { group, may_be_empty: false } => format!("one-hot in the group of `{group}`"),
        Kind::OneHot { group, may_be_empty: true } => format!("at-most-one in the group of `{group}`"),
        Kind::Choice(texts) => {
            let shown = Vec::from_iter(texts.iter().map(|text| if text.is_empty() { "(empty)" } else { text }));
            format!("one of {}", excerpt(&shown.join("|")))
        }
    };
    Some(format!("`{}` is {kind}", variable.name))
}
