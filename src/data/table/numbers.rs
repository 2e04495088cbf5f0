//! Numbers with a decimal point or a decimal comma. Where `1,234` could be either of two numbers, it is refused.

use super::excerpt;
use crate::error::{Result, error};

/// Which mark a table has before its fractions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Marks {
    Point,
    Comma,
    /// Nothing in the table tells, or it has both.
    Unknown,
}

/// The marks that the cells of a table have proven: those without which one of them would be no number.
#[derive(Default)]
pub(super) struct Evidence {
    point: bool,
    comma: bool,
}

impl Evidence {
    pub fn add(&mut self, cell: &str) {
        // Most cells of a large table can tell nothing new, and are not worth reading twice.
        let mut marks = cell.bytes().filter(|byte| !matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'e' | b'E'));
        match (marks.next(), marks.next()) {
            (None, _) => return,
            (Some(b'.'), None) if self.point => return,
            (Some(b','), None) if self.comma => return,
            _ => {}
        }
        match [read(cell, '.', ','), read(cell, ',', '.')] {
            [Some(_), None] => self.point = true,
            [None, Some(_)] => self.comma = true,
            _ => {}
        }
    }

    /// If the cells have shown nothing, a table with semicolons stays undecided, and any other has points.
    pub fn marks(&self, has_semicolons: bool) -> Marks {
        match (self.point, self.comma) {
            (true, false) => Marks::Point,
            (false, true) => Marks::Comma,
            (false, false) if !has_semicolons => Marks::Point,
            _ => Marks::Unknown,
        }
    }
}

impl Marks {
    pub fn parse(self, cell: &str) -> Result<f64> {
        match self.plain_number(cell) {
            Some(number) if (number as f32).is_finite() => Ok(number),
            _ => self.parse_with_care(cell),
        }
    }

    /// The number in a cell that has no mark but the table's own decimal one, as nearly all cells do.
    fn plain_number(self, cell: &str) -> Option<f64> {
        match self {
            Self::Point => cell.parse().ok(),
            _ if cell.contains('.') => None,
            Self::Comma => cell.replacen(',', ".", 1).parse().ok(),
            Self::Unknown => cell.parse().ok(),
        }
    }

    fn parse_with_care(self, cell: &str) -> Result<f64> {
        let shown = excerpt(cell);
        let number = match (read(cell, '.', ','), read(cell, ',', '.')) {
            _ if cell.is_empty() => return Err(error!(Input, "the cell is empty")),
            (None, None) => return Err(error!(Input, "`{shown}` is no number").hint("write it plainly, with no unit")),
            (Some(number), None) | (None, Some(number)) => number,
            (Some(a), Some(b)) if a.total_cmp(&b).is_eq() => a,
            // The mark is taken for the table's decimal mark, but never for a separator of thousands.
            (Some(number), _) if self == Self::Point && cell.contains('.') => number,
            (_, Some(number)) if self == Self::Comma && cell.contains(',') => number,
            (Some(a), Some(b)) => {
                return Err(error!(Input, "`{shown}` could be {a} or {b}")
                    .hint("write thousands without a separator, and such a fraction with one more 0"));
            }
        };
        match (number as f32).is_finite() {
            true => Ok(number),
            false => Err(error!(Input, "`{shown}` is no finite number in float32")),
        }
    }
}

pub(super) fn is_number(cell: &str) -> bool {
    read(cell, '.', ',').or(read(cell, ',', '.')).is_some()
}

/// 1 or 0, if the cell is a spreadsheet's `TRUE` or `FALSE`.
pub(crate) fn truth(cell: &str) -> Option<f64> {
    ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)).map(|truth| truth as f64)
}

/// The number, if the cell is one with this `decimal` mark and this separator of `thousands`.
fn read(cell: &str, decimal: char, thousands: char) -> Option<f64> {
    if let Some(truth) = truth(cell) {
        return Some(truth);
    }
    let cell = cell.replace('\u{2212}', "-");
    let (whole, fraction) = cell.split_once(decimal).unwrap_or((&cell, ""));
    let separators = [thousands, ' ', '\u{a0}', '\u{202f}', '\''];
    if let [first, rest @ ..] = &whole.trim_start_matches(['-', '+']).split(separators).collect::<Vec<_>>()[..]
        && !rest.is_empty()
    {
        let is_group = |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
        ((1..=3).contains(&first.len()) && !first.starts_with('0') && rest.iter().all(is_group)).then_some(())?;
    }
    let point = if cell.contains(decimal) { "." } else { "" };
    fraction.find('.').is_none().then_some(())?;
    format!("{}{point}{fraction}", whole.replace(separators, "")).parse().ok()
}
