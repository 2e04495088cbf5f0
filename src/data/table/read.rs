//! From a file's lines to a table's rows.
//!
//! The file is read twice. A survey settles what depends on all of its lines: the width, the decimal mark and the
//! columns to drop. Its rows can then be turned into numbers one at a time.

use std::ops::ControlFlow;
use std::path::Path;

use super::header::{self, Header};
use super::line::Line;
use super::lines::{Lines, SAMPLED};
use super::numbers::Evidence;
use super::{Columns, check_size, totals};
use crate::error::{Result, ensure, error, excerpt};

/// A table whose rows are still in its file.
pub(crate) struct TableFile {
    pub columns: Columns,
    lines: Lines,
    /// Where the header stands, or 0.
    header_line: u64,
    /// The place in a line of each column.
    places: Vec<usize>,
    /// The rows that have a cell.
    filled_rows: usize,
    last_filled_line: u64,
    /// The lines below the header that have cells, all of them empty.
    blank_lines: Vec<u64>,
    blank_lines_are_rows: bool,
    /// How the file was read, where it could have been read in another way.
    remarks: Vec<String>,
}

/// The cells of one row.
pub(crate) struct Row<'a> {
    pub line: u64,
    cells: &'a [&'a str],
    padded: &'a [(usize, &'a str)],
    places: &'a [usize],
}

impl Row<'_> {
    /// Without the blanks around it.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(self.places[column]).copied().unwrap_or_default()
    }

    /// With them, since a model may have learnt `steel` and `steel ` as two categories.
    pub fn as_written(&self, column: usize) -> &str {
        let found = self.padded.binary_search_by_key(&self.places[column], |&(place, _)| place);
        found.map_or(self.cell(column), |at| self.padded[at].1)
    }
}

impl TableFile {
    /// Fails if the file is longer than `most_bytes`.
    pub fn open(path: &Path, most_bytes: u64) -> Result<Self> {
        let lines = Lines::open(path, most_bytes).map_err(|error| error.at(path.display()))?;
        let place = lines.place(path);
        // The fault may be that of a wrong choice, such as a sheet of notes.
        let choice = lines.remark().map(|remark| format!(" ({remark})")).unwrap_or_default();
        Self::survey(lines, Some(place.clone())).map_err(|error| error.at(format_args!("{place}{choice}")))
    }

    /// The same for a file's contents.
    pub fn of_text(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        Self::survey(Lines::of_text(super::lines::Bytes::Held(text.into()))?, None)
    }

    fn survey(lines: Lines, file: Option<String>) -> Result<Self> {
        // The header is among the first sample of lines, and is judged by a sample of those below it.
        let Header { names, line: header_line, remark } = header::find(&lines.first(2 * SAMPLED)?)?;
        let mut survey = Survey::new(&names);
        lines.visit(&mut |line| {
            if line.number > header_line {
                survey.add(&line)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        ensure!(survey.filled_rows > 0, Input, "the table has a header but no rows");

        // A table without a header may begin in any column of a sheet.
        let margin = if names.is_empty() { survey.margin } else { 0 };
        let is_kept = |&place: &usize| names.get(place).is_none_or(|name| !name.is_empty());
        let places: Vec<_> = (margin..survey.width()?).filter(is_kept).collect();
        let Survey { filled_rows, last_filled_line, blank_lines, evidence, names_statistic, .. } = survey;
        let columns = Columns {
            header: names.into_iter().filter(|name| !name.is_empty()).collect(),
            width: places.len(),
            file,
            marks: evidence.marks(lines.has_semicolons()),
        };
        if names_statistic || filled_rows * columns.width <= totals::SMALL_TABLE {
            totals::check(&lines, header_line, &columns)?;
        }
        let remarks = lines.remark().into_iter().chain(remark).collect();
        let blank_lines_are_rows = false;
        Ok(Self {
            columns,
            lines,
            header_line,
            places,
            filled_rows,
            last_filled_line,
            blank_lines,
            blank_lines_are_rows,
            remarks,
        })
    }

    /// Keeps the rows of empty cells, for a model to which they are samples whose values are all missing.
    #[cfg(feature = "io")]
    pub fn keep_blank_rows(&mut self) {
        self.blank_lines_are_rows = true;
    }

    pub fn rows(&self) -> usize {
        self.filled_rows + if self.blank_lines_are_rows { self.blank_lines.len() } else { 0 }
    }

    /// What a user should be told about how the file was read.
    pub fn notices(&self) -> Vec<String> {
        let (fate, blank_lines) = match self.blank_lines_are_rows {
            true => ("samples whose values are all missing", &self.blank_lines[..]),
            // Spreadsheets leave empty rows at the end.
            false => ("skipped", &self.blank_lines[..self.blank_lines.partition_point(|&n| n < self.last_filled_line)]),
        };
        let of_blank_lines = (!blank_lines.is_empty())
            .then(|| format!("these lines are empty, and are {fate}: {}", excerpt(&format!("{blank_lines:?}"))));
        let file = self.columns.file.as_deref().unwrap_or_default();
        self.remarks.iter().chain(&of_blank_lines).map(|remark| format!("{file}: {remark}")).collect()
    }

    /// Hands each row to `visitor`, whose errors must name their own place.
    pub fn visit(&self, mut visitor: impl FnMut(Row) -> Result<()>) -> Result<()> {
        let mut visited = Ok(());
        let mut rows = 0;
        let read = self.lines.visit(&mut |line| {
            if line.number > self.header_line && (self.blank_lines_are_rows || !line.cells.is_empty()) {
                rows += 1;
                visited =
                    visitor(Row { line: line.number, cells: &line.cells, padded: &line.padded, places: &self.places });
            }
            Ok(if visited.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        });
        read.map_err(|error| self.columns.at(error))?;
        visited?;
        match rows == self.rows() {
            true => Ok(()),
            false => Err(self.columns.at(error!(File, "the file changed while it was read"))),
        }
    }
}

/// What the lines below the header have shown so far.
struct Survey<'h> {
    header: &'h [String],
    /// The places of the columns whose name is empty.
    nameless: Vec<usize>,
    filled_rows: usize,
    last_filled_line: u64,
    blank_lines: Vec<u64>,
    evidence: Evidence,
    /// Whether a cell is a word such as "Total".
    names_statistic: bool,
    /// The most cells that a line may fill: those of the header, or else those that the first row writes.
    room: usize,
    most_filled: usize,
    /// The columns in front that no line fills.
    margin: usize,
    /// The first of the lines that write the fewest cells.
    shortest: Option<ShortLine>,
}

struct ShortLine {
    number: u64,
    filled: usize,
    written: usize,
}

impl<'h> Survey<'h> {
    fn new(header: &'h [String]) -> Self {
        Self {
            header,
            nameless: (0..header.len()).filter(|&place| header[place].is_empty()).collect(),
            filled_rows: 0,
            last_filled_line: 0,
            blank_lines: Vec::new(),
            evidence: Evidence::default(),
            names_statistic: false,
            room: header.len(),
            most_filled: 0,
            margin: usize::MAX,
            shortest: None,
        }
    }

    fn add(&mut self, line: &Line<&str>) -> Result<()> {
        let Line { number, ref cells, written, .. } = *line;
        check_size(self.filled_rows + self.blank_lines.len() + 1, written)?;
        if cells.is_empty() {
            self.blank_lines.push(number);
            return Ok(());
        }
        if self.room == 0 {
            self.room = written;
        }
        if cells.len() > self.room {
            return Err(misfit(number, cells.len(), self.room));
        }
        ensure!(*cells != self.header, Input, "line {number} repeats the header");
        for &place in &self.nameless {
            // Such a column is dropped, so it must be empty, or the index that pandas and R write in front.
            let cell = cells.get(place).copied().unwrap_or_default();
            let is_index = place == 0 && !cell.contains(['.', ',']);
            ensure!(cell.is_empty() || is_index, Input, "column {} has no name", place + 1);
        }
        cells.iter().for_each(|cell| self.evidence.add(cell));
        self.names_statistic |= totals::statistic_in(cells).is_some();
        self.filled_rows += 1;
        self.margin = self.margin.min(cells.iter().take_while(|cell| cell.is_empty()).count());
        self.last_filled_line = number;
        self.most_filled = self.most_filled.max(cells.len());
        if self.shortest.as_ref().is_none_or(|shortest| written < shortest.written) {
            self.shortest = Some(ShortLine { number, filled: cells.len(), written });
        }
        Ok(())
    }

    /// Without a header, the empty cells at the end of the first row count if any other row fills them.
    fn width(&self) -> Result<usize> {
        match &self.shortest {
            _ if !self.header.is_empty() => Ok(self.header.len()),
            Some(line) if line.written < self.most_filled => Err(misfit(line.number, line.filled, self.most_filled)),
            _ => Ok(self.most_filled),
        }
    }
}

fn misfit(line: u64, cells: usize, width: usize) -> crate::Error {
    error!(Input, "line {line} has {cells} cells, but the table has {width} columns")
        .hint("a cell that holds the separator, as a decimal comma may be, needs quotes")
}
