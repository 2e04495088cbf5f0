//! The columns of a table that have no part in a job.

use crate::error::{Result, error};
use crate::model::{Classes, Label};

#[derive(Clone, Debug)]
pub(crate) struct SpareColumn {
    /// The file and the column's name, for messages.
    pub place: String,
    /// What its cells would say as labels.
    pub labels: Vec<Label>,
}

impl SpareColumn {
    /// For a set without labels. It fails if this column could be them, as every answer would then count as right.
    pub fn check_no_labels(&self, classes: &Classes) -> Result<()> {
        if classes.places(&self.labels).is_err() {
            return Ok(());
        }
        Err(error!(Input, "{} holds only the model's classes, so it may or may not be the labels", self.place)
            .hint("call it `label` if it is, and else take it out"))
    }
}
