//! From a file to a table: the separator, and which lines are the header and the rows.

use std::path::Path;

use super::numbers::{Marks, is_number};
use super::{BYTES, Table, check_size, write};
use crate::error::{Result, ensure, error};

/// The lines from which the separator is judged.
const SAMPLED: usize = 100;

/// A line that has a cell with something in it.
struct Line {
    number: u64,
    /// Without the empty ones at its end.
    cells: Vec<String>,
    /// With them.
    written: usize,
}

pub(super) fn file(path: &Path) -> Result<Table> {
    let unreadable = |cause| error!(File, "cannot be read: {cause}");
    ensure!(path.metadata().map_err(unreadable)?.len() <= BYTES, Limit, "the table is past the limit of {BYTES} bytes");
    let text = crate::source::read_text(path)?;
    let separator = separator(&text);
    let mut lines = Vec::new();
    for line in self::lines(&text, separator) {
        check_size(lines.len(), line.written)?;
        lines.push(line);
    }
    let header = take_header(&mut lines)?;
    let width = if header.is_empty() { lines[0].cells.len() } else { header.len() };
    ensure!(!lines.is_empty(), Input, "the table has a header but no rows");
    for Line { number, cells, .. } in &mut lines {
        if cells.len() > width || header.is_empty() && cells.len() < width {
            return Err(error!(Input, "line {number} has {} cells, but the table has {width} columns", cells.len())
                .hint("a cell that holds the separator, as a decimal comma may be, needs quotes"));
        }
        ensure!(*cells != header, Input, "line {number} repeats the header");
        cells.resize(width, String::new());
    }
    let (numbers, rows): (_, Vec<_>) = lines.into_iter().map(|line| (line.number, line.cells)).unzip();
    let marks = Marks::of(rows.iter().flatten(), separator == b';');
    without_nameless_columns(Table { header, rows, source: Some((path.display().to_string(), numbers)), marks })
}

fn lines(text: &str, separator: u8) -> impl Iterator<Item = Line> {
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Flexible records of valid text cannot fail.
    reader.into_records().flatten().filter_map(|record| {
        let mut cells: Vec<_> = record.iter().map(|cell| write::unguarded(cell.trim()).to_owned()).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        Some(Line { number: record.position()?.line(), cells, written: record.len() })
    })
}

/// The one that most lines have. Decimal commas can be in as many lines as semicolons are, so commas come last.
fn separator(text: &str) -> u8 {
    let lines_with = |&separator: &u8| lines(text, separator).take(SAMPLED).filter(|line| line.written > 1).count();
    let most = [b',', b';', b'\t'].into_iter().max_by_key(lines_with);
    let is_in_half = |separator: &u8| 2 * lines_with(separator) > most.as_ref().map_or(0, lines_with);
    [b'\t', b';'].into_iter().find(is_in_half).unwrap_or(b',')
}

/// Takes away the header and the titles above it. A table of nothing but numbers has neither.
fn take_header(lines: &mut Vec<Line>) -> Result<Vec<String>> {
    let filled = |line: &Line| line.cells.iter().filter(|cell| !cell.is_empty()).count();
    let width = lines.iter().take(SAMPLED).map(filled).max().ok_or_else(|| error!(File, "the table is empty"))?;
    let is_numbers = |line: &Line| line.cells.iter().all(|cell| cell.is_empty() || is_number(cell));
    // A header may lack only the name of an index, in front.
    let is_title = |line: &Line| filled(line) < width && !(line.cells[0].is_empty() && filled(line) + 1 == width);
    let first = lines.iter().position(|line| !is_title(line) || is_numbers(line)).unwrap_or(0);
    let line = &lines[first];
    let counts_up =
        || line.cells.len() > 1 && line.cells.iter().zip(0..).all(|(cell, place)| *cell == place.to_string());
    let is_row = is_numbers(line) && !line.cells[0].is_empty();
    // What seems a title over a header with numbers in it may be the header over a row that is too long.
    let may_be_header = |above: &&Line| is_row || filled(above) > 1 && line.cells.iter().any(|cell| is_number(cell));
    if let Some(above) = lines[..first].last().filter(may_be_header) {
        let (above, below) = ((above.number, above.cells.len()), (line.number, line.cells.len()));
        return Err(error!(Input, "line {} has {} cells, but line {} has {}", above.0, above.1, below.0, below.1)
            .hint("give each column a name; a decimal comma needs quotes or semicolons around it"));
    }
    if is_row {
        if counts_up() {
            return Err(error!(Input, "line {} counts up from 0, so it could be a header or a row", line.number)
                .hint("give the columns names"));
        }
        return Ok(Vec::new());
    }
    let mut header = lines.drain(..=first).next_back().map(|line| line.cells).unwrap_or_default();
    // numpy writes its header as a comment.
    header[0] = header[0].trim_start_matches("# ").to_owned();
    Ok(header)
}

/// Drops the index that pandas and R write in front, and columns with nothing in them.
fn without_nameless_columns(mut table: Table) -> Result<Table> {
    for column in (0..table.header.len()).rev() {
        if table.header[column].is_empty() {
            let is_empty = table.rows.iter().all(|row| row[column].is_empty());
            let counts = table.rows.iter().all(|row| !row[column].contains(['.', ',']));
            ensure!(is_empty || column == 0 && counts, Input, "column {} has no name", column + 1);
            table.rows.iter_mut().chain([&mut table.header]).for_each(|row| drop(row.remove(column)));
        }
    }
    Ok(table)
}
