//! Tables of named columns, as CSV files and workbooks hold them.

mod columns;
mod header;
mod line;
mod lines;
mod numbers;
mod quotes;
mod read;
mod totals;
#[cfg(feature = "io")]
mod workbook;
mod write;

use std::collections::{HashMap, HashSet};
use std::path::Path;

pub(crate) use columns::Columns;
use numbers::Marks;
pub(crate) use numbers::truth;
pub(crate) use read::TableFile;
#[cfg(feature = "io")]
pub(crate) use write::is_formula;
pub(crate) use write::write_rows;

use crate::error::{Error, Result, ensure, error, excerpt};

/// Bytes in the file of a [`Table`], all of whose cells are held as text.
const BYTES: u64 = 1 << 28;

/// Rows and columns in any table.
const ROWS: usize = 1_000_000;
const COLUMNS: usize = 16_384;

/// Rows of cells under a header. A cell stays text until a job asks for its number.
///
/// ```
/// let table = backdrive::Table::new(["name", "min", "max"], [["pressure", "1e5", "5e6"]])?;
/// assert_eq!(table.rows()[0][2], "5e6");
/// # Ok::<(), backdrive::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    columns: Columns,
    rows: Vec<Vec<String>>,
    /// By row and column, the cells that the file writes with blanks around them.
    padded: HashMap<[usize; 2], String>,
    /// The line of each row, for messages.
    lines: Vec<u64>,
    notices: Vec<String>,
}

impl Table {
    /// Each row must be as long as the header. Numbers have a decimal point.
    pub fn new<Row: IntoIterator<Item: Into<String>>>(
        header: impl IntoIterator<Item: Into<String>>,
        rows: impl IntoIterator<Item = Row>,
    ) -> Result<Self> {
        let header: Vec<String> = header.into_iter().map(Into::into).collect();
        let rows: Vec<Vec<String>> = rows.into_iter().map(|row| row.into_iter().map(Into::into).collect()).collect();
        check_size(rows.len(), header.len())?;
        if let Some(row) = rows.iter().position(|row| row.len() != header.len()) {
            return Err(error!(
                Input,
                "row {} has {} cells, but the header {}",
                row + 1,
                rows[row].len(),
                header.len()
            ));
        }
        let columns = Columns { width: header.len(), header, file: None, marks: Marks::Point };
        let lines = (1..=rows.len() as u64).collect();
        Ok(Self { columns, rows, padded: HashMap::new(), lines, notices: Vec::new() })
    }

    /// Reads a file whose cells are apart by commas, semicolons or tabs or, with the `io` feature, an `.xlsx` workbook.
    /// `docs/files.md` has the rules.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::of_file(TableFile::open(path.as_ref(), BYTES)?)
    }

    /// The file that [`read`](Self::read) opens for `path`. That of `runs.xlsx#March`, a workbook's sheet, is `runs.xlsx`.
    pub fn file_of(path: &Path) -> &Path {
        sheet_in(path).map_or(path, |(file, _)| file)
    }

    /// [`read`](Self::read), for the text of such a file.
    ///
    /// ```
    /// let table = backdrive::Table::from_text("name;min;max\npressure;1;5\n")?;
    /// assert_eq!(table.header(), ["name", "min", "max"]);
    /// # Ok::<(), backdrive::Error>(())
    /// ```
    pub fn from_text(text: &str) -> Result<Self> {
        if text.len() as u64 > BYTES {
            return Err(error!(Limit, "the table is past the limit of {BYTES} bytes"));
        }
        Self::of_file(TableFile::of_text(text)?)
    }

    fn of_file(file: TableFile) -> Result<Self> {
        // A short file with a wide header, or a packed workbook, can stand for far more cells than it has bytes.
        let cells = file.rows() as u64 * file.columns.width as u64;
        if cells > BYTES {
            return Err(file.columns.at(error!(Limit, "{cells} cells are past the limit of {BYTES}")));
        }
        let mut rows = Vec::with_capacity(file.rows());
        let mut lines = Vec::with_capacity(file.rows());
        let mut padded = HashMap::new();
        file.visit(|row| {
            for column in (0..file.columns.width).filter(|&column| row.as_written(column) != row.cell(column)) {
                padded.insert([rows.len(), column], row.as_written(column).to_owned());
            }
            rows.push((0..file.columns.width).map(|column| row.cell(column).to_owned()).collect());
            lines.push(row.line);
            Ok(())
        })?;
        Ok(Self { notices: file.notices(), columns: file.columns, rows, padded, lines })
    }

    /// Writes a file, whole or not at all. A text that a spreadsheet would take for a formula gets a `'` in front.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        write_rows(path.as_ref(), self.header(), self.rows.iter().cloned().map(Ok))
            .map_err(|error| error.at(path.as_ref().display()))
    }

    /// Fails unless a table could be written to `path`. Call it before the work starts; it changes nothing.
    pub fn check_output(path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let is_csv = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
        ensure!(is_csv, Options, "{}: a table is written to a .csv file", path.display());
        crate::host::whole::check_writable(path)
    }

    /// The names of the columns. A file of nothing but numbers has none.
    pub fn header(&self) -> &[String] {
        &self.columns.header
    }

    /// The cells, without the blanks around them.
    pub fn rows(&self) -> &[Vec<String>] {
        &self.rows
    }

    /// How the file was read, where it could have been read in another way.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub(crate) fn is_missing(&self, row: usize, column: usize) -> bool {
        is_missing(&self.rows[row][column])
    }

    pub(crate) fn width(&self) -> usize {
        self.columns.width
    }

    /// See [`Columns::find`].
    pub(crate) fn column(&self, name: &str) -> Result<Option<usize>> {
        self.columns.find(name)
    }

    /// Whether a cell is written as a number, in any convention.
    pub(crate) fn is_number(&self, row: usize, column: usize) -> bool {
        numbers::is_number(&self.rows[row][column])
    }

    pub(crate) fn number(&self, row: usize, column: usize) -> Result<f64> {
        self.columns.number(&self.rows[row][column], self.lines[row], column)
    }

    /// The place of a cell's text among `texts`.
    pub(crate) fn choice(&self, row: usize, column: usize, texts: &[String]) -> Result<usize> {
        self.columns.choice(self.as_written(row, column), self.lines[row], column, texts)
    }

    /// A cell with the blanks around it, which may be what tells two of a model's categories apart.
    pub(crate) fn as_written(&self, row: usize, column: usize) -> &str {
        self.padded.get(&[row, column]).unwrap_or(&self.rows[row][column])
    }

    /// Puts the file's name before an error.
    pub(crate) fn at(&self, error: Error) -> Error {
        self.columns.at(error)
    }

    pub(crate) fn at_row(&self, error: Error, row: usize) -> Error {
        self.columns.at_line(error, self.lines[row])
    }
}

/// The workbook and the sheet that `runs.xlsx#March` names, unless a file has that very name.
fn sheet_in(path: &Path) -> Option<(&Path, &str)> {
    const END: &str = ".xlsx";
    let text = path.to_str()?;
    let (file, sheet) = text.split_at(text.to_ascii_lowercase().rfind(&format!("{END}#"))? + END.len());
    (!path.exists()).then(|| (Path::new(file), &sheet[1..]))
}

/// Whether a cell is empty, or holds what pandas, R or a spreadsheet writes for a missing number.
pub(crate) fn is_missing(cell: &str) -> bool {
    ["", "nan", "na", "n/a", "#n/a", "<na>", "null"].iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

pub(crate) fn check_size(rows: usize, columns: usize) -> Result<()> {
    ensure!(rows <= ROWS, Limit, "the table is past the limit of {ROWS} rows");
    ensure!(columns <= COLUMNS, Limit, "the table is past the limit of {COLUMNS} columns");
    Ok(())
}

/// The place of `name` among `names`. If it is not there as it is, letter case and punctuation may differ.
pub(crate) fn find<'a>(name: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<Option<usize>> {
    let plain = |text: &str| text.trim().to_lowercase().replace([' ', '\u{a0}', '/', '(', ')', '.', '-'], "_");
    let places =
        |same: &dyn Fn(&str) -> bool| Vec::from_iter(names.clone().enumerate().filter(|(_, other)| same(other)));
    let wanted = plain(name);
    let found = Some(places(&|other| other == name)).filter(|exact| !exact.is_empty());
    match found.unwrap_or_else(|| places(&|other| plain(other) == wanted))[..] {
        [] => Ok(None),
        [(place, _)] => Ok(Some(place)),
        [(_, a), (_, b), ..] => {
            Err(error!(Input, "`{name}` could mean `{a}` or `{b}`").hint("give them different names"))
        }
    }
}

/// The place of `text` among `texts`. If it is not there as it is, letter case and surrounding blanks may differ.
pub(crate) fn one_of(text: &str, texts: &[String]) -> Result<usize> {
    if let Some(place) = texts.iter().position(|known| known == text) {
        return Ok(place);
    }
    let alike = |plain: fn(&str) -> String| {
        let wanted = plain(text);
        let places = Vec::from_iter((0..texts.len()).filter(|&place| plain(&texts[place]) == wanted));
        if let [only] = places[..] { Some(only) } else { None }
    };
    let place = alike(|text| text.trim().into()).or_else(|| alike(|text| text.trim().to_lowercase()));
    // pandas reads these as gaps, so a model that was fitted through it knows them as the empty text.
    let is_gap = is_missing(text.trim()) || text.trim() == "None";
    let place = place.or_else(|| texts.iter().position(String::is_empty).filter(|_| is_gap));
    place.ok_or_else(|| {
        let is_padded = |known: &String| known.trim().len() < known.len();
        let listed = if texts.iter().any(is_padded) { format!("{texts:?}") } else { texts.join(", ") };
        error!(Input, "`{}` is none of {}", excerpt(text), excerpt(&listed))
    })
}

/// The first name that comes twice.
pub(crate) fn repeated<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = HashSet::new();
    names.find(|&name| !seen.insert(name))
}
