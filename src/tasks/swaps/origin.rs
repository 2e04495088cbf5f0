//! What is known of the file that the texts came from.

use std::path::PathBuf;

use crate::data::SpareColumn;
use crate::error::{Result, error};
use crate::model::Classes;

/// The default is that of texts that were given one by one.
#[derive(Clone, Debug, Default)]
pub(super) struct Origin {
    pub file: PathBuf,
    /// The line of each text.
    pub lines: Vec<u64>,
    pub spare: Vec<SpareColumn>,
    /// The place among `spare` of a column that could be the second texts.
    pub spare_texts: Option<usize>,
}

impl Origin {
    /// What messages call the text at `index` among `count`.
    pub fn place(&self, index: usize, count: usize) -> String {
        match self.lines.get(index) {
            Some(line) => format!("{}: line {line}", self.file.display()),
            None => format!("text {} of {count}", index + 1),
        }
    }

    /// For a job without second texts. It fails if a spare column could be them.
    pub fn check_no_pairs(&self) -> Result<()> {
        let Some(column) = self.spare_texts.map(|place| &self.spare[place]) else { return Ok(()) };
        Err(error!(Input, "{} holds texts too, so it may or may not be the second of each pair", column.place)
            .hint("call it `pair` if it is, and else take it out"))
    }

    /// The same for a job without labels.
    pub fn check_no_labels(&self, classes: &Classes) -> Result<()> {
        self.spare.iter().try_for_each(|column| column.check_no_labels(classes))
    }
}
