//! The part of `data` that reads, writes and draws files.

mod class_folders;
mod column;
mod folder;
mod labels;
mod output;
mod pictures;
pub(crate) mod plot;
pub(crate) mod sample;
mod set;
mod sheet;
mod sources;
mod tables;
mod texts;

pub(crate) use super::batch::{PictureBatch, picture_of};
pub(crate) use column::Column;
pub use output::Output;
pub(crate) use pictures::read_fitted;
pub use plot::Plot;
pub use set::{DataSet, Shard};
pub use sheet::contact_sheet;
pub(crate) use sheet::sheet_in_columns;
pub use sources::Sources;
pub(crate) use texts::{TextSet, read_labels};

use std::path::Path;

use crate::error::{Result, error};
use crate::model::{Model, TensorInfo};

/// Bytes in the file of a table whose cells become numbers as they are read.
const TABLE_BYTES: u64 = 4 << 30;

fn is_table(path: &Path) -> bool {
    matches!(super::io::extension(super::Table::file_of(path)).as_str(), "csv" | "tsv" | "xlsx")
}

/// What the single array in the file at `path` is called: the `name` that it was given, or that of the only input.
fn array_name<'a>(name: Option<&'a str>, model: &'a Model, path: &Path) -> Result<&'a str> {
    name.or(model.only_input().map(TensorInfo::name)).ok_or_else(|| {
        let path = path.display();
        let inputs: Vec<_> = model.inputs().iter().map(TensorInfo::name).collect();
        error!(Options, "{path} names no input, and {} has {}", model.name(), inputs.len())
            .hint(format_args!("give it as NAME={path} with one of `{}`", inputs.join("`, `")))
    })
}
