//! Writes a table so that no cell is a formula.

use std::borrow::Cow;
use std::io;
use std::path::Path;

use crate::error::Result;
use crate::host::whole;

/// What makes a spreadsheet compute a cell that begins with it.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// The rows need not be in memory.
pub(crate) fn write_rows(
    path: &Path,
    header: &[String],
    rows: impl Iterator<Item = io::Result<Vec<String>>>,
) -> Result<()> {
    whole::write(path, |file| {
        let mut writer = csv::Writer::from_writer(file);
        for row in Some(Ok(header.to_vec())).filter(|_| !header.is_empty()).into_iter().chain(rows) {
            writer.write_record(row?.iter().map(|cell| guarded(cell).into_owned()))?;
        }
        writer.flush()
    })
}

pub(crate) fn is_formula(cell: &str) -> bool {
    cell.trim_start_matches(' ').starts_with(FORMULA_STARTS) && !cell.parse().is_ok_and(f64::is_finite)
}

fn guarded(cell: &str) -> Cow<'_, str> {
    if is_formula(cell) { format!("'{cell}").into() } else { cell.into() }
}

/// The text that a cell stood for before it was guarded.
pub(super) fn unguarded(cell: &str) -> &str {
    let guarded = cell.trim_start().strip_prefix('\'');
    guarded.filter(|rest| rest.trim_start_matches(' ').starts_with(FORMULA_STARTS)).unwrap_or(cell)
}
