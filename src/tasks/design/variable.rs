//! What may vary, and the table that lists it.

use std::ops::RangeInclusive;

use crate::data::table::Table;
use crate::error::{Result, ensure, error, excerpt};
use crate::limits;

/// The limits of a choice for which none are given.
const UNLIMITED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

/// One of the model's input features, or an array of them, with the values that it may take. Equal limits freeze it.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub(super) name: String,
    pub(super) limits: [f64; 2],
    pub(super) kind: Kind,
    /// It has no axes if it is one number.
    pub(super) shape: Vec<usize>,
    /// The given arrays that take the place of its limits.
    pub(super) limit_names: [Option<String>; 2],
    /// The whole numbers that a table of data has for it, in order.
    pub(super) seen: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Real,
    Integer,
    OneHot {
        group: String,
        may_be_empty: bool,
    },
    /// The model's input decides whether these are texts or numbers.
    Choice(Vec<String>),
}

impl Variable {
    pub(super) fn new(name: impl Into<String>, limits: [f64; 2], kind: Kind) -> Self {
        Self { name: name.into(), limits, kind, shape: Vec::new(), limit_names: [None, None], seen: Vec::new() }
    }

    /// Any number in the range.
    pub fn real(name: impl Into<String>, range: RangeInclusive<f64>) -> Self {
        Self::new(name, range.into_inner().into(), Kind::Real)
    }

    /// A whole number in the range.
    pub fn integer(name: impl Into<String>, range: RangeInclusive<i64>) -> Self {
        Self::new(name, [*range.start() as f64, *range.end() as f64], Kind::Integer)
    }

    /// 0 or 1, with exactly one 1 among the variables of `group`.
    pub fn one_hot(name: impl Into<String>, group: impl Into<String>) -> Self {
        Self::new(name, [0.0, 1.0], Kind::OneHot { group: group.into(), may_be_empty: false })
    }

    /// 0 or 1, with at most one 1 among the variables of `group`: dummies whose first level was dropped.
    pub fn at_most_one(name: impl Into<String>, group: impl Into<String>) -> Self {
        Self::new(name, [0.0, 1.0], Kind::OneHot { group: group.into(), may_be_empty: true })
    }

    /// One of these numbers.
    pub fn among(name: impl Into<String>, numbers: impl IntoIterator<Item = f64>) -> Self {
        Self::choice(name, numbers.into_iter().map(|number| number.to_string()))
    }

    /// One of these texts, for an input that the model encodes itself.
    pub fn choice(name: impl Into<String>, texts: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(name, UNLIMITED, Kind::Choice(texts.into_iter().map(Into::into).collect()))
    }

    /// Makes it an array of such values. Goals read it by its name, and results list its elements as `u[0]`, `u[1]`, ….
    #[must_use]
    pub fn shaped(self, shape: impl Into<Vec<usize>>) -> Self {
        Self { shape: shape.into(), ..self }
    }

    /// Takes each element's limits from the [given arrays](super::Design::input) of these names, which are broadcast.
    #[must_use]
    pub fn between(self, low: impl Into<String>, high: impl Into<String>) -> Self {
        Self { limit_names: [Some(low.into()), Some(high.into())], ..self }
    }

    /// One of its elements.
    pub(super) fn element(&self, name: String, limits: [f64; 2]) -> Self {
        Self { seen: self.seen.clone(), ..Self::new(name, limits, self.kind.clone()) }
    }

    /// The limits of the values that it can really take, unless it is a choice.
    pub(super) fn checked_limits(&self) -> Result<[f64; 2]> {
        let [low, high] = self.limits;
        ensure!(
            [low, high, high - low].iter().all(|&x| (x as f32).is_finite()),
            Input,
            "its limits must be finite in float32"
        );
        ensure!(low <= high, Input, "its min, {low}, is above its max, {high}");
        let [least, most] = match self.kind {
            Kind::Real | Kind::Choice(_) => return Ok(self.limits),
            Kind::Integer => [low.ceil(), high.floor()],
            Kind::OneHot { .. } => [low.ceil().max(0.0), high.floor().min(1.0)],
        };
        ensure!(least <= most, Input, "none of its values lies between {low} and {high}");
        ensure!(
            most.max(-least) <= limits::EXACT_IN_DOUBLES,
            Limit,
            "whole numbers are exact only up to {}",
            limits::EXACT_IN_DOUBLES
        );
        Ok([least, most])
    }
}

/// Whether a table lists variables, rather than holding data.
pub(super) fn lists_variables(table: &Table) -> Result<bool> {
    let has = |name| table.column(name).map(|column| column.is_some());
    Ok(has("min")? && has("max")? || has("name")? && (has("min")? || has("max")? || has("kind")?))
}

pub(crate) fn listed_in(table: &Table) -> Result<Vec<Variable>> {
    let required = |name| {
        let missing = error!(Input, "the table has no column `{name}`");
        table
            .column(name)?
            .ok_or_else(|| table.at(missing.hint("list each variable in a row, under name, min and max")))
    };
    let [name, min, max] = [required("name")?, required("min")?, required("max")?];
    let kind = table.column("kind")?;
    let shape = table.column("shape")?;
    let is_own = |column: &usize| [Some(name), Some(min), Some(max), kind, shape].contains(&Some(*column));
    let holds_kinds =
        |column: &usize| table.rows().iter().any(|row| kind_of(&row[*column]).is_some_and(|kind| kind != Kind::Real));
    if let (None, Some(other)) = (kind, (0..table.width()).filter(|column| !is_own(column)).find(holds_kinds)) {
        return Err(table.at(
            error!(Input, "the column `{}` seems to hold the kinds", table.header()[other]).hint("call it `kind`")
        ));
    }
    for spacing in ["step", "steps", "increment", "resolution"] {
        if table.column(spacing)?.is_some_and(|column| (0..table.rows().len()).any(|row| table.is_number(row, column)))
        {
            let error = error!(Input, "the column `{spacing}` would be passed over, since a variable has no step");
            return Err(table.at(error.hint("give such a variable the kind `integer`, or a choice such as 10|20|30")));
        }
    }
    let variable = |(row, cells): (usize, &Vec<String>)| {
        let text = kind.map_or("", |kind| table.as_written(row, kind));
        let unknown = || {
            error!(Input, "`{}` is no kind", excerpt(text))
                .hint("write real, integer, one-hot GROUP, at-most-one GROUP, or a choice such as a|b or 10|20")
        };
        let kind = kind_of(text).ok_or_else(|| table.at_row(unknown(), row))?;
        let shape = shape_of(shape.map_or("", |shape| &cells[shape])).map_err(|error| table.at_row(error, row))?;
        let is_named = |column: usize| !shape.is_empty() && !cells[column].is_empty() && !table.is_number(row, column);
        let limit_names = [min, max].map(|column| is_named(column).then(|| cells[column].clone()));
        let limit = |column: usize, side: usize| match kind {
            _ if is_named(column) => Ok(UNLIMITED[side]),
            Kind::Choice(_) if !table.is_number(row, column) => Ok(UNLIMITED[side]),
            Kind::OneHot { .. } if cells[column].is_empty() => Ok(side as f64),
            _ => table.number(row, column),
        };
        match cells[name].is_empty() {
            true => Err(table.at_row(error!(Input, "the variable has no name"), row)),
            false => Ok(Variable {
                name: cells[name].clone(),
                limits: [limit(min, 0)?, limit(max, 1)?],
                kind,
                shape,
                limit_names,
                seen: Vec::new(),
            }),
        }
    };
    table.rows().iter().enumerate().map(variable).collect()
}

/// Lengths with an `x` between them, as in `20x3`. An empty text has no axes.
fn shape_of(text: &str) -> Result<Vec<usize>> {
    let length = |text: &str| {
        // A column of a data frame that has empty cells holds its whole numbers as `20.0`.
        let text = text.trim();
        text.strip_suffix(".0").unwrap_or(text).parse().ok()
    };
    let lengths = if text.is_empty() { Some(Vec::new()) } else { text.split(['x', 'X', '×']).map(length).collect() };
    lengths.ok_or_else(|| {
        error!(Input, "`{}` is no shape", excerpt(text)).hint("write a length such as 20, or several such as 20x3")
    })
}

fn kind_of(text: &str) -> Option<Kind> {
    if text.contains('|') {
        // Blanks belong to the texts, since a model may have learnt them, unless they set off every bar.
        let is_spaced = text.matches(" | ").count() == text.matches('|').count();
        let texts = text.split('|').map(|text| if is_spaced { text.trim() } else { text });
        // A bar may end the list, as it must for one option. Two in a row stand for the empty text.
        let texts = texts.filter(|text| !text.trim().is_empty());
        return Some(Kind::Choice(texts.chain(text.contains("||").then_some("")).map(String::from).collect()));
    }
    match &text.to_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
        [] | ["real"] => Some(Kind::Real),
        ["integer"] => Some(Kind::Integer),
        [word @ ("one-hot" | "at-most-one"), group @ ..] if !group.is_empty() => {
            Some(Kind::OneHot { group: group.join(" "), may_be_empty: *word == "at-most-one" })
        }
        _ => None,
    }
}
