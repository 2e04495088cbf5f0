//! One variable, as it fits the input that it fills.

use std::collections::HashSet;

use super::Setting;
use super::variable::{Kind, Variable};
use crate::data::table::{Table, one_of, truth};
use crate::error::{Result, ensure, error, excerpt};
use crate::model::TensorInfo;

/// A variable whose range is less than this share of its size is searched as its difference from its lower limit.
const NARROW: f64 = 1e-2;

/// Stands for a value that a row lacks, and becomes NaN only on its way into the model. Unlike NaN it equals itself, so
/// the search holds it as it holds any fixed value. It is exact in float32, and no origin changes it.
pub(super) const MISSING: f64 = (1u128 << 126) as f64;

pub(crate) struct Axis {
    pub name: String,
    pub limits: [f64; 2],
    pub nature: Nature,
    /// What the search takes for 0, so that its float32 numbers tell the values apart.
    pub origin: f64,
    /// The whole numbers that a table of data has for it, in order.
    pub seen: Vec<f64>,
    /// All the texts that its input knows, of which it may offer only some.
    known_texts: Vec<String>,
}

pub(crate) enum Nature {
    Real,
    /// Only one that the model takes as a float can be relaxed.
    Integer {
        relaxes: bool,
    },
    OneHot,
    Choice {
        /// Each with the number that the model takes for it.
        options: Vec<(Setting, f64)>,
        /// Whether those are amounts, of which some lie nearer to each other, rather than the codes of categories.
        is_ordered: bool,
    },
}

impl Axis {
    pub fn new(variable: &Variable, input: &TensorInfo) -> Result<Self> {
        let name = input.name();
        let nature = match (&variable.kind, input.texts()) {
            (Kind::Choice(texts), Some(known)) => {
                let mut places = texts.iter().map(|text| one_of(text, known)).collect::<Result<Vec<_>>>()?;
                // Several spellings may mean one text.
                let mut taken = HashSet::new();
                places.retain(|&place| taken.insert(place));
                let options = places.into_iter().map(|place| (Setting::Text(known[place].clone()), place as f64));
                let choice = Self::choice(&variable.name, options.collect(), false)?;
                return Ok(Self { known_texts: known.to_vec(), ..choice });
            }
            (Kind::Choice(texts), None) => {
                let numbers = texts.iter().map(|text| number(text, input)).collect::<Result<Vec<_>>>()?;
                return Self::among(&variable.name, &numbers, variable.limits, true);
            }
            (_, Some(known)) => {
                return Err(error!(Input, "the input `{name}` takes texts")
                    .hint(format_args!("its kind may be {}", excerpt(&known.join("|")))));
            }
            (Kind::Integer, _) => Nature::Integer { relaxes: input.is_floating() },
            (Kind::OneHot { .. }, _) => Nature::OneHot,
            (Kind::Real, _) if input.is_floating() => Nature::Real,
            (Kind::Real, _) => {
                return Err(error!(Input, "the input `{name}` takes integers").hint("make its kind `integer`"));
            }
        };
        let limits = variable.checked_limits()?;
        let is_narrow = limits[1] - limits[0] < NARROW * limits[0].abs() && !matches!(nature, Nature::OneHot);
        let origin = if is_narrow { limits[0] } else { 0.0 };
        Ok(Self {
            name: variable.name.clone(),
            limits,
            nature,
            origin,
            seen: variable.seen.clone(),
            known_texts: Vec::new(),
        })
    }

    /// A choice among those of the `numbers` that lie within `limits`.
    pub fn among(name: &str, numbers: &[f64], [low, high]: [f64; 2], is_ordered: bool) -> Result<Self> {
        let within = numbers.iter().filter(|number| (low..=high).contains(number));
        let options: Vec<_> = within.map(|&number| (Setting::Number(number), number)).collect();
        ensure!(numbers.is_empty() || !options.is_empty(), Input, "none of its values lies between {low} and {high}");
        Self::choice(name, options, is_ordered)
    }

    fn choice(name: &str, options: Vec<(Setting, f64)>, is_ordered: bool) -> Result<Self> {
        ensure!(!options.is_empty(), Input, "it has nothing to choose from");
        let extreme = |pick: fn(f64, f64) -> f64| options.iter().map(|option| option.1).fold(options[0].1, pick);
        let limits = [extreme(f64::min), extreme(f64::max)];
        let origin = if limits[1] - limits[0] < NARROW * limits[0].abs() { limits[0] } else { 0.0 };
        Ok(Self {
            name: name.into(),
            limits,
            nature: Nature::Choice { options, is_ordered },
            origin,
            seen: Vec::new(),
            known_texts: Vec::new(),
        })
    }

    /// The value of the text in a cell. The model says which text that is, since it may tell apart two that look alike.
    pub fn text_in(&self, table: &Table, row: usize, column: usize) -> Result<f64> {
        let place = table.choice(row, column, &self.known_texts)?;
        if self.options().iter().any(|option| option.1 == place as f64) {
            return Ok(place as f64);
        }
        let error =
            error!(Input, "`{}` is {:?}, which is none of its choices", self.name, excerpt(&self.known_texts[place]));
        Err(table.at_row(error.hint("list it too, with any blanks that it has, or change the cell"), row))
    }

    pub fn range(&self) -> f64 {
        self.limits[1] - self.limits[0]
    }

    /// How far apart two values are, as a share of the range. Two categories are as far apart as can be.
    pub fn distance(&self, a: f64, b: f64) -> f64 {
        match self.range() {
            _ if self.is_category() => f64::from(a != b),
            0.0 => 0.0,
            range => (a - b).abs() / range,
        }
    }

    pub fn is_real(&self) -> bool {
        matches!(self.nature, Nature::Real)
    }

    pub fn is_category(&self) -> bool {
        matches!(self.nature, Nature::Choice { is_ordered: false, .. })
    }

    pub fn is_text(&self) -> bool {
        matches!(self.options().first(), Some((Setting::Text(_), _)))
    }

    /// Whether a descent may move it through values that it cannot take.
    pub fn relaxes(&self) -> bool {
        matches!(self.nature, Nature::Integer { relaxes: true } | Nature::OneHot)
    }

    /// Empty unless it is a choice.
    pub fn options(&self) -> &[(Setting, f64)] {
        if let Nature::Choice { options, .. } = &self.nature { options } else { &[] }
    }

    /// A value as the search holds it.
    pub fn searched(&self, value: f64) -> f32 {
        (value - self.origin) as f32
    }

    /// The value that the search means. A limit, an option and the value `given` get all their digits back.
    pub fn meant(&self, searched: f32, given: Option<f64>) -> f64 {
        let mut known = given.into_iter().chain(self.limits).chain(self.options().iter().map(|option| option.1));
        known.find(|&value| self.searched(value) == searched).unwrap_or(self.origin + f64::from(searched))
    }

    pub fn setting(&self, value: f64) -> Setting {
        if value == MISSING {
            return Setting::Missing;
        }
        let option = self.options().iter().find(|option| option.1 == value);
        // Adding 0 turns −0 into 0.
        option.map_or(Setting::Number(value + 0.0), |option| option.0.clone())
    }
}

/// One option of a choice, for an input that takes numbers.
fn number(text: &str, input: &TensorInfo) -> Result<f64> {
    let name = input.name();
    let Some(number) =
        truth(text.trim()).or(text.trim().parse().ok()).filter(|&number: &f64| (number as f32).is_finite())
    else {
        return Err(error!(Input, "`{}` is a text, but the input `{name}` takes numbers", excerpt(text)).hint(
            "list each text's column as `one-hot GROUP`, or put the encoder into the model; \
             a number in a choice has a decimal point",
        ));
    };
    ensure!(input.is_floating() || number.fract() == 0.0, Input, "the input `{name}` takes integers, not {number}");
    Ok(number)
}
