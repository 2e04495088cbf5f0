//! One line of a table, whatever file it comes from.

use std::ops::ControlFlow;

use crate::error::{Error, Result, error};

pub(super) struct Line<Cell = String> {
    /// Counted from 1.
    pub number: u64,
    /// Without the blanks around them, and without the empty ones at its end.
    pub cells: Vec<Cell>,
    /// The cells that have blanks around them, as they are written, by their place.
    pub padded: Vec<(usize, Cell)>,
    /// The number of cells with those.
    pub written: usize,
    /// How many quotation marks it has.
    pub quotes: usize,
}

impl<'a> Line<&'a str> {
    pub fn new(number: u64, as_written: impl Iterator<Item = &'a str>, written: usize, quotes: usize) -> Self {
        let mut line = Self { number, cells: Vec::new(), padded: Vec::new(), written, quotes };
        for (place, cell) in as_written.enumerate() {
            let trimmed = cell.trim();
            line.cells.push(trimmed);
            line.padded.extend((trimmed.len() < cell.len()).then_some((place, cell)));
        }
        line.cells.truncate(line.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
        line
    }

    pub fn to_owned(&self) -> Line {
        let cells = self.cells.iter().map(|&cell| cell.to_owned()).collect();
        let padded = self.padded.iter().map(|&(place, cell)| (place, cell.to_owned())).collect();
        Line { number: self.number, cells, padded, written: self.written, quotes: self.quotes }
    }
}

/// Takes a line, and says whether it wants the next.
pub(super) type Visitor<'v> = &'v mut dyn FnMut(Line<&str>) -> Result<ControlFlow<()>>;

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!(File, "cannot be read: {cause}")
}
