//! Reads the rows that designs should be near.

use std::ops::Range;

use super::axis::{MISSING, Nature};
use super::space::Space;
use crate::data::table::{Table, find};
use crate::error::{Result, error};
use crate::model::{Model, suggestion};

/// The places of the variable `name`, or of all its elements if it is an array.
pub(super) fn places_of(name: &str, space: &Space) -> Result<Range<usize>> {
    if let Some(array) = space.arrays.iter().find(|array| array.name == name) {
        return Ok(array.place.clone());
    }
    let names = || space.axes.iter().map(|axis| axis.name.as_str());
    find(name, names())?.map(|at| at..at + 1).ok_or_else(|| {
        error!(Options, "`{name}` is to be fixed, but is no variable")
            .hint(format_args!("{}check the name", suggestion(name, names())))
    })
}

/// The values of the variables in each row. Other columns are left aside.
pub(super) fn rows_in(table: &Table, space: &Space, model: &Model) -> Result<Vec<Vec<f64>>> {
    each_row(table, 0..table.rows().len(), space, model)?.into_iter().collect()
}

/// The same for some of the rows, each of which may fail by itself.
pub(super) fn each_row(
    table: &Table,
    rows: impl Iterator<Item = usize>,
    space: &Space,
    model: &Model,
) -> Result<Vec<Result<Vec<f64>>>> {
    let is_bare = table.header().is_empty() && table.width() == space.axes.len();
    let column = |at: usize| {
        let name = &space.axes[at].name;
        let found = if is_bare { Some(at) } else { table.column(name)? };
        found.ok_or_else(|| table.at(error!(Input, "the rows have no column `{name}`")))
    };
    let columns = (0..space.axes.len()).map(column).collect::<Result<Vec<_>>>()?;
    let mut is_imputed = vec![false; space.axes.len()];
    for field in space.signature.fields.iter().filter(|field| field.input.texts().is_none()) {
        is_imputed[field.place.clone()].fill(model.imputes(&field.input));
    }
    let value = |row: usize, at: usize| match &space.axes[at].nature {
        _ if is_imputed[at] && table.is_missing(row, columns[at]) => Ok(MISSING),
        Nature::Choice { options, .. }
            if table.rows()[row][columns[at]].is_empty()
                && !options.iter().any(|option| option.0.to_string().is_empty()) =>
        {
            let error = error!(Input, "`{}` is empty, which is none of its choices", space.axes[at].name);
            Err(table.at_row(error.hint("fill it in, or list the empty text too, as in a|b||"), row))
        }
        _ if space.axes[at].is_text() => space.axes[at].text_in(table, row, columns[at]),
        Nature::Choice { options, .. } => {
            let texts: Vec<_> = options.iter().map(|option| option.0.to_string()).collect();
            // A number may be written in many ways, such as `10.0`.
            let number = table.number(row, columns[at]).ok();
            match options.iter().find(|option| Some(option.1) == number) {
                Some(option) => Ok(option.1),
                None => Ok(options[table.choice(row, columns[at], &texts)?].1),
            }
        }
        Nature::Real => table.number(row, columns[at]),
        _ => match table.number(row, columns[at])? {
            number if number.fract() == 0.0 => Ok(number),
            number => {
                let error = error!(Input, "`{}` is {number}, which is not whole", space.axes[at].name);
                Err(table.at_row(error.hint("if it need not be, list the variables, with the kind `real` for it"), row))
            }
        },
    };
    let row = |row: usize| {
        let values = (0..columns.len()).map(|at| value(row, at)).collect::<Result<Vec<f64>>>()?;
        for field in space.signature.fields.iter().filter(|field| values[field.place.clone()].contains(&MISSING)) {
            let gaps = values[field.place.clone()].iter().map(|&value| if value == MISSING { f32::NAN } else { 0.0 });
            model.check_missing(&field.input, &Vec::from_iter(gaps)).map_err(|error| table.at_row(error, row))?;
        }
        for group in space.groups() {
            let ones = group.members.iter().filter(|&&at| values[at] == 1.0).count();
            let zeros = group.members.iter().filter(|&&at| values[at] == 0.0).count();
            if ones + zeros < group.members.len() || ones > 1 || ones == 0 && !group.may_be_empty {
                let name = &space.axes[group.members[0]].name;
                let wanted = if group.may_be_empty { "at most" } else { "exactly" };
                let error = error!(Input, "the group of `{name}` must have {wanted} one 1, and 0 elsewhere");
                return Err(table.at_row(error, row));
            }
        }
        Ok(values)
    };
    Ok(rows.map(row).collect())
}
