//! The files that an attack by swapped words reads and writes.

use std::path::Path;

use super::{Origin, Swapped, Swaps};
use crate::data::files::{TextSet, read_labels};
use crate::data::io;
use crate::data::table::is_formula;
use crate::error::{Result, ensure};
use crate::search::Monitor;

impl Swaps {
    /// Takes the texts of a file: each line of a `.txt` file, or the column `text` of a table, with the columns `label`
    /// and `pair` if it has them.
    pub fn texts_from(self, path: impl AsRef<Path>, monitor: &mut Monitor) -> Result<Self> {
        let path = path.as_ref();
        ensure!(self.texts.is_empty(), Options, "texts come one by one or from one file, not from both or from two");
        let set = TextSet::read(path, &self.model.declared_classes(), monitor)?;
        ensure!(self.pairs.is_empty() || set.pairs.is_empty(), Options, "{} has its own pairs", path.display());
        let pairs = if set.pairs.is_empty() { self.pairs } else { set.pairs };
        let labels = if self.labels.is_empty() { set.labels } else { self.labels };
        let origin = Origin { file: path.into(), lines: set.lines, spare: set.spare, spare_texts: set.spare_texts };
        Ok(Self { texts: set.texts, pairs, labels, origin, ..self })
    }

    /// Takes the [`labels`](Self::labels) of the texts that have been given from a list, a table or an array.
    pub fn labels_from(self, path: impl AsRef<Path>, monitor: &mut Monitor) -> Result<Self> {
        let labels = read_labels(path.as_ref(), &self.model.declared_classes(), self.texts.len(), monitor)?;
        Ok(Self { labels, ..self })
    }
}

impl Swapped {
    /// Fails unless [`write`](Self::write) could write to `path`. Call it before the work.
    pub fn check_output(path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let is_known = matches!(&*io::extension(path), "csv" | "htm" | "html");
        ensure!(is_known, Options, "{}: swapped words are written as a .csv table or an .html page", path.display());
        io::check_writable(path)
    }

    /// Writes the [`table`](Self::table) or the [`page`](Self::page), as the extension says.
    pub fn write(&self, path: impl AsRef<Path>, monitor: &mut Monitor) -> Result<()> {
        let path = path.as_ref();
        Self::check_output(path)?;
        match &*io::extension(path) {
            "csv" => {
                let table = self.table()?;
                if let count @ 1.. = table.rows().iter().filter(|row| row.iter().any(|cell| is_formula(cell))).count() {
                    monitor.notice(format_args!(
                        "{count} rows of {} have a ' before a text, so that no spreadsheet computes it. \
                         Take that off before a model reads them, or use the report's texts",
                        path.display()
                    ));
                }
                table.write(path)
            }
            _ => io::write_bytes(path, self.page()?.as_bytes()),
        }
    }
}
