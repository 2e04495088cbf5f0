//! A sheet of an `.xlsx` workbook, as the lines that its export to CSV would have.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::line::{Line, Visitor, unreadable};
use super::{COLUMNS, check_size, one_of};
use crate::error::{Error, Result, ensure, error, excerpt};
use crate::host::files::File;

/// Bytes that a workbook may expand to. Its texts are held in memory.
const EXPANDED_BYTES: u128 = 2 << 30;

pub(super) struct Sheet {
    path: PathBuf,
    name: String,
    /// The later sheets that have cells too, unless the user has chosen this one.
    others: Vec<String>,
    /// The cells that are merged down over rows, by their first row.
    merged: HashMap<usize, Vec<Merged>>,
}

struct Merged {
    column: usize,
    last_row: usize,
}

/// A workbook is a zip archive.
pub(super) fn is_workbook(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(4).read_to_end(&mut start)).map_err(unreadable)?;
    Ok(start == b"PK\x03\x04")
}

impl Sheet {
    /// The `chosen` one among the sheets that are not hidden and have a cell, or else the first.
    pub fn open(path: &Path, chosen: Option<&str>) -> Result<Self> {
        let archive = zip::ZipArchive::new(open(path)?).map_err(damaged)?;
        let expanded = archive.decompressed_size().unwrap_or(0);
        ensure!(expanded <= EXPANDED_BYTES, Limit, "the workbook expands past the limit of {EXPANDED_BYTES} bytes");

        let mut workbook = Xlsx::new(open(path)?).map_err(damaged)?;
        let mut filled = Vec::new();
        for sheet in workbook.sheets_metadata().to_vec() {
            if sheet.typ != SheetType::WorkSheet || sheet.visible != SheetVisible::Visible {
                continue;
            }
            let mut cells = workbook.worksheet_cells_reader(&sheet.name).map_err(damaged)?;
            while let Some(cell) = cells.next_cell().map_err(damaged)? {
                if *cell.get_value() != DataRef::Empty {
                    filled.push(sheet.name);
                    break;
                }
            }
        }
        ensure!(!filled.is_empty(), File, "the workbook is empty");
        let place = chosen.map_or(Ok(0), |name| one_of(name, &filled).map_err(|error| error.at("the sheet")))?;
        let name = filled.remove(place);
        let others = if chosen.is_some() { Vec::new() } else { filled };

        let mut merged = HashMap::<_, Vec<_>>::new();
        for range in workbook.merge_cells_by_sheet_name(&name).map_err(damaged)? {
            let cell = Merged { column: range.start.1 as usize, last_row: range.end.0 as usize };
            merged.entry(range.start.0 as usize).or_default().push(cell);
        }
        Ok(Self { path: path.into(), name, others, merged })
    }

    pub fn remark(&self) -> Option<String> {
        let next = format!("{}#{}", self.path.display(), self.others.first()?);
        let others = excerpt(&self.others.join(", "));
        Some(format!("these later sheets are not read: {others}. To read one, name it as in `{next}`"))
    }

    /// Its name, if the workbook has others that a message could be about.
    pub fn name_among_others(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|_| !self.others.is_empty())
    }

    /// A line's number is that of its row. The rows between two that have cells are blank lines.
    ///
    /// A cell that is merged down counts in each of its rows that is not blank.
    pub fn visit(&self, visitor: Visitor) -> Result<()> {
        let mut workbook = Xlsx::new(open(&self.path)?).map_err(damaged)?;
        let mut reader = workbook.worksheet_cells_reader(&self.name).map_err(damaged)?;
        let mut row = 0;
        let mut cells: Vec<String> = Vec::new();
        // By column, the text that reaches down from an earlier row, and its last row.
        let mut from_above = BTreeMap::<usize, (String, usize)>::new();
        let mut visit = |row: usize, cells: &mut Vec<String>| {
            if !cells.is_empty() {
                from_above.retain(|_, (_, last_row)| *last_row >= row);
                for (&column, (text, _)) in &from_above {
                    cells.resize(cells.len().max(column + 1), String::new());
                    cells[column].clone_from(text);
                }
            }
            for &Merged { column, last_row } in self.merged.get(&row).into_iter().flatten() {
                from_above.extend(cells.get(column).map(|text| (column, (text.clone(), last_row))));
            }
            // A sheet stores no empty cells, so each of its rows is as wide as the table needs.
            visitor(Line::new(row as u64 + 1, cells.iter().map(String::as_str), COLUMNS, 0))
        };
        while let Some(cell) = reader.next_cell_with_formula().map_err(damaged)? {
            let own_row = cell.pos.0 as usize;
            let column = cell.pos.1 as usize;
            if cell.value == DataRef::Empty && cell.formula.is_some() {
                return Err(error!(Input, "line {}: the formula in column {} has no value", own_row + 1, column + 1)
                    .hint("open the workbook in a spreadsheet and save it, so that its formulas are computed"));
            }
            let text = text_of(cell.value);
            if text.trim().is_empty() {
                continue;
            }
            check_size(own_row, column + 1)?;
            ensure!(
                (own_row, column) >= (row, cells.len()),
                File,
                "the workbook is damaged: its cells are out of order"
            );
            while row < own_row {
                if visit(row, &mut cells)? == ControlFlow::Break(()) {
                    return Ok(());
                }
                cells.clear();
                row += 1;
            }
            cells.resize(column, String::new());
            cells.push(text);
        }
        visit(row, &mut cells).map(drop)
    }
}

/// The stored value with all its digits, however the cell shows it.
fn text_of(value: DataRef) -> String {
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(truth) => if truth { "TRUE" } else { "FALSE" }.into(),
        DataRef::SharedString(text) => text.into(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text,
        DataRef::Error(error) => error.to_string(),
        // Its count of days must not pass for a measurement.
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
        }
    }
}

fn open(path: &Path) -> Result<BufReader<File>> {
    File::open(path).map(BufReader::new).map_err(unreadable)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(File, "this is no .xlsx workbook, or a damaged one: {cause}")
}
