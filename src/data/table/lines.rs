//! The lines of a table's file, one at a time, so that a large file is never held as text.

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::line::{Line, Visitor, unreadable};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::quotes::{Quoting, has_stray_quote};
use super::write::unguarded;
use crate::error::{Error, Result, ensure, error};
use crate::host::files::File;

/// The lines from which the separator and the header are judged.
pub(super) const SAMPLED: usize = 100;

/// Bytes in one line. A quotation mark that is never closed makes a line of the rest of the file.
const LINE_BYTES: usize = 64 << 20;

/// A file whose lines can be visited more than once.
pub(super) enum Lines {
    Text {
        bytes: Bytes,
        separator: u8,
        quoting: Quoting,
    },
    #[cfg(feature = "io")]
    Sheet(super::workbook::Sheet),
}

pub(super) enum Bytes {
    File(PathBuf),
    /// What the caller had in memory, or what came through a pipe, which can be read only once.
    Held(Vec<u8>),
}

impl Lines {
    /// Fails if the file is longer than `most_bytes`.
    pub fn open(path: &Path, most_bytes: u64) -> Result<Self> {
        #[cfg(feature = "io")]
        if let Some((file, sheet)) = super::sheet_in(path) {
            return super::workbook::Sheet::open(file, Some(sheet)).map(Self::Sheet);
        }
        let metadata = path.metadata().map_err(unreadable)?;
        let mut len = metadata.len();
        let bytes = if metadata.is_file() {
            Bytes::File(path.into())
        } else {
            let mut held = Vec::new();
            File::open(path).and_then(|file| file.take(most_bytes + 1).read_to_end(&mut held)).map_err(unreadable)?;
            len = held.len() as u64;
            Bytes::Held(held)
        };
        ensure!(len <= most_bytes, Limit, "the table is past the limit of {most_bytes} bytes");
        #[cfg(feature = "io")]
        if metadata.is_file() && super::workbook::is_workbook(path)? {
            return super::workbook::Sheet::open(path, None).map(Self::Sheet);
        }
        Self::of_text(bytes)
    }

    pub fn of_text(bytes: Bytes) -> Result<Self> {
        let separator = bytes.separator()?;
        let quoting = if separator == b'\t' && bytes.has_literal_quotes() { Quoting::Literal } else { Quoting::Strict };
        Ok(Self::Text { bytes, separator, quoting })
    }

    /// Visits the lines that have a separator, a quotation mark or a word.
    pub fn visit(&self, visitor: Visitor) -> Result<()> {
        match self {
            Self::Text { bytes, separator, quoting } => bytes.visit(*separator, *quoting, visitor),
            #[cfg(feature = "io")]
            Self::Sheet(sheet) => sheet.visit(visitor),
        }
    }

    /// The first lines that are not blank.
    pub fn first(&self, count: usize) -> Result<Vec<Line>> {
        let mut lines = Vec::new();
        self.visit(&mut |line| {
            super::check_size(0, line.written)?;
            if !line.cells.is_empty() {
                lines.push(line.to_owned());
            }
            Ok(if lines.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(lines)
    }

    pub fn has_semicolons(&self) -> bool {
        matches!(self, Self::Text { separator: b';', .. })
    }

    /// What messages call the table in the file at `path`.
    pub fn place(&self, path: &Path) -> String {
        let sheet: Option<&str> = match self {
            Self::Text { .. } => None,
            #[cfg(feature = "io")]
            Self::Sheet(sheet) => sheet.name_among_others(),
        };
        format!("{}{}", path.display(), sheet.map(|name| format!(", sheet `{name}`")).unwrap_or_default())
    }

    /// What was chosen, where the file could be read in another way.
    pub fn remark(&self) -> Option<String> {
        match self {
            Self::Text { quoting: Quoting::Literal, .. } => {
                Some("its quotation marks do not enclose cells, so they are read as part of the text".into())
            }
            Self::Text { .. } => None,
            #[cfg(feature = "io")]
            Self::Sheet(sheet) => sheet.remark(),
        }
    }
}

impl Bytes {
    /// The one that most lines have. Decimal commas can be in as many lines as semicolons are, so commas come last.
    fn separator(&self) -> Result<u8> {
        let tabs = self.lines_with(b'\t')?;
        let semicolons = self.lines_with(b';')?;
        let most = self.lines_with(b',')?.max(tabs).max(semicolons);
        Ok(match () {
            () if 2 * tabs > most => b'\t',
            () if 2 * semicolons > most => b';',
            () => b',',
        })
    }

    /// How many of the first lines `separator` divides.
    fn lines_with(&self, separator: u8) -> Result<usize> {
        let mut seen = 0;
        let mut divided = 0;
        self.visit(separator, Quoting::Lenient, &mut |line| {
            if !line.cells.is_empty() {
                seen += 1;
                divided += usize::from(line.written > 1);
            }
            Ok(if seen < SAMPLED { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(divided)
    }

    /// Whether a table with tabs was written without quoting, as GLUE's are. Its quotation marks then fail to enclose
    /// cells or swallow tabs and lines, whereas its lines all have the same number of tabs.
    fn has_literal_quotes(&self) -> bool {
        let holds_for_all = |quoting: Quoting, holds: &mut dyn FnMut(&Line<&str>) -> bool| {
            let mut all = true;
            let read = self.visit(b'\t', quoting, &mut |line| {
                all = line.cells.is_empty() || holds(&line);
                Ok(if all { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            });
            read.is_ok() && all
        };
        let swallows = |cell: &&str| cell.contains(['\t', '\n', '\r']);
        let mut width = None;
        !holds_for_all(Quoting::Strict, &mut |line| line.quotes == 0 || !line.cells.iter().any(swallows))
            && holds_for_all(Quoting::Literal, &mut |line| *width.get_or_insert(line.written) == line.written)
    }

    fn visit(&self, separator: u8, quoting: Quoting, visitor: Visitor) -> Result<()> {
        let file: Box<dyn Read> = match self {
            Self::File(path) => Box::new(File::open(path).map_err(unreadable)?),
            Self::Held(bytes) => Box::new(&bytes[..]),
        };
        // UTF-16 is decoded if a byte-order mark announces it. Anything else passes, and must then prove to be UTF-8.
        // A browser has only text that is decoded already, and need not fetch the decoder's tables.
        let text = match crate::host::IS_BROWSER {
            true => file,
            false => Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)),
        };
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .quoting(quoting != Quoting::Literal)
            .from_reader(Recorder { text, kept: Vec::new(), kept_from: 0, needed_from: 0 });
        let mut record = csv::StringRecord::new();
        let mut breaks = LineBreaks::default();
        loop {
            if !reader.read_record(&mut record).map_err(no_record)? {
                return Ok(());
            }
            let end = reader.position().byte();
            let raw = reader.get_mut().take_until(end);
            if raw.contains(&0) {
                return Err(no_text());
            }
            // The reader begins a record where the last one ended, before any empty lines.
            let (empty_lines, own) = raw.split_at(raw.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
            breaks.pass(empty_lines);
            let number = breaks.count + 1;
            breaks.pass(own);
            let quotes = raw.iter().filter(|&&byte| byte == b'"').count();
            if quoting == Quoting::Strict && quotes > 0 && has_stray_quote(own, separator) {
                return Err(error!(
                    Input,
                    "line {number}: a cell begins with a quotation mark, but does not end with one"
                )
                .hint("put the whole cell in quotes, and write each quotation mark within it twice"));
            }

            let line = Line::new(number, record.iter().map(unguarded), record.len(), quotes);
            let is_line = !line.cells.is_empty() || record.len() > 1 || quotes > 0;
            if is_line && visitor(line)?.is_break() {
                return Ok(());
            }
        }
    }
}

/// Counts the ends of lines, as Unix, Windows and the old Mac OS write them.
#[derive(Default)]
struct LineBreaks {
    count: u64,
    last_byte: u8,
}

impl LineBreaks {
    fn pass(&mut self, text: &[u8]) {
        for &byte in text {
            self.count += u64::from(byte == b'\r' || byte == b'\n' && self.last_byte != b'\r');
            self.last_byte = byte;
        }
    }
}

/// Keeps the text of the current line as it is written, of which the CSV reader gives only the cells.
struct Recorder<R> {
    text: R,
    kept: Vec<u8>,
    /// The places in the whole text of the first byte that is kept, and of the first that has not been taken.
    kept_from: u64,
    needed_from: u64,
}

impl<R> Recorder<R> {
    /// The text from the end of the last call up to the place `end`.
    fn take_until(&mut self, end: u64) -> &[u8] {
        let start = std::mem::replace(&mut self.needed_from, end);
        &self.kept[(start - self.kept_from) as usize..(end - self.kept_from) as usize]
    }
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.kept.drain(..(self.needed_from - self.kept_from) as usize);
        self.kept_from = self.needed_from;
        if self.kept.len() > LINE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let len = self.text.read(buffer)?;
        self.kept.extend(&buffer[..len]);
        Ok(len)
    }
}

fn no_record(cause: csv::Error) -> Error {
    match cause.kind() {
        csv::ErrorKind::Utf8 { .. } => no_text(),
        csv::ErrorKind::Io(cause) if cause.kind() == io::ErrorKind::FileTooLarge => {
            error!(Limit, "a line is past the limit of {LINE_BYTES} bytes").hint("is a quotation mark left open?")
        }
        _ => unreadable(cause),
    }
}

fn no_text() -> Error {
    error!(File, "this is no text in UTF-8").hint("save it as UTF-8; in a spreadsheet, as \"CSV UTF-8\" or as .xlsx")
}
