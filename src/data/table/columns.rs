//! What is known of a table apart from its rows: enough to find a column, to read a cell, and to say where one stands.

use super::numbers::Marks;
use super::{find, one_of};
use crate::error::{Error, Result, excerpt};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Columns {
    /// Empty for a file of nothing but numbers.
    pub header: Vec<String>,
    pub width: usize,
    /// `None` for a table that was made in memory. Its rows count as its lines.
    pub(super) file: Option<String>,
    pub(super) marks: Marks,
}

impl Columns {
    /// The column of this name or, failing that, the one whose name differs only in letter case and punctuation.
    pub fn find(&self, name: &str) -> Result<Option<usize>> {
        find(name, self.header.iter().map(String::as_str)).map_err(|error| self.at(error))
    }

    /// The number in `cell`, which stands in this line and column.
    pub fn number(&self, cell: &str, line: u64, column: usize) -> Result<f64> {
        self.marks.parse(cell).map_err(|error| self.at_cell(error, line, column))
    }

    /// The same for a cell that need not hold one.
    #[cfg(feature = "io")]
    pub fn try_number(&self, cell: &str) -> Option<f64> {
        self.marks.parse(cell).ok()
    }

    /// The place of the text in `cell` among `texts`.
    pub fn choice(&self, cell: &str, line: u64, column: usize, texts: &[String]) -> Result<usize> {
        one_of(cell, texts).map_err(|error| self.at_cell(error, line, column))
    }

    /// Puts the file's name before an error.
    pub fn at(&self, error: Error) -> Error {
        match &self.file {
            Some(file) => error.at(file),
            None => error,
        }
    }

    pub fn at_line(&self, error: Error, line: u64) -> Error {
        let word = if self.file.is_some() { "line" } else { "row" };
        self.at(error.at(format_args!("{word} {line}")))
    }

    fn at_cell(&self, error: Error, line: u64, column: usize) -> Error {
        let place = match self.header.get(column) {
            Some(name) => format!("`{}`", excerpt(name)),
            None => format!("column {}", column + 1),
        };
        self.at_line(error.at(place), line)
    }
}
