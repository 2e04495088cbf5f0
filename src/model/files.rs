//! The files that make up a model in a folder or a repository.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Result, error};
use crate::source::read_text;

pub(super) const CONFIG: &str = "config.json";
pub(super) const WEIGHTS: &str = "model.safetensors";
pub(super) const PREPROCESSING: &str = "preprocessor_config.json";
/// Where a model keeps its ONNX file, unless it is named.
pub(super) const ONNX: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

/// The files of one model.
pub(super) trait Files {
    /// The path of a file that must exist.
    fn get(&mut self, file: &str) -> Result<PathBuf>;

    /// The path of one that need not.
    fn find(&mut self, file: &str) -> Result<Option<PathBuf>>;
}

pub(super) struct Folder<'a> {
    pub path: &'a Path,
    pub read: Vec<PathBuf>,
}

impl Files for Folder<'_> {
    fn get(&mut self, file: &str) -> Result<PathBuf> {
        let lacking = || error!(File, "{}: {file} is missing", self.path.display());
        let lacking = lacking().hint(format_args!("a model's folder holds {CONFIG} and {WEIGHTS}, or {}", ONNX[0]));
        self.find(file)?.ok_or(lacking)
    }

    fn find(&mut self, file: &str) -> Result<Option<PathBuf>> {
        let path = Some(self.path.join(file)).filter(|path| path.exists());
        self.read.extend(path.clone());
        Ok(path)
    }
}

pub(super) fn json(files: &mut dyn Files, file: &str) -> Result<Option<Value>> {
    let read = |path: PathBuf| {
        serde_json::from_str(&read_text(&path)?).map_err(|cause| error!(Model, "this is no JSON: {cause}"))
    };
    files.find(file)?.map(|path| read(path).map_err(|error| error.at(file))).transpose()
}
