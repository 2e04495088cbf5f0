//! Fetches models from the Hugging Face hub, into the cache that its Python client uses.

mod cache;
mod client;
mod repository;
mod settings;

use std::path::PathBuf;

use super::files::Files;
use super::package;
use super::{Download, Model};
use crate::error::Result;
use repository::{Repository, Snapshot};
use settings::Settings;

/// `id` is `OWNER/NAME`, which may go on with `/FILE.onnx` and with `@REVISION`.
pub(super) fn load(id: &str, progress: impl Fn(Download)) -> Result<Model> {
    let (path, revision) = id.split_at(id.find('@').unwrap_or(id.len()));
    let cut = path.match_indices('/').nth(1).filter(|_| path.ends_with(".onnx"));
    let (repository, file) = cut.map_or((path, None), |(at, _)| (&path[..at], Some(&path[at + 1..])));
    let repository = Repository::new(&format!("{repository}{revision}"), Settings::from_environment()?)?;
    repository
        .load(|snapshot| package::load(&format!("hf:{id}"), &mut Fetching { snapshot, progress: &progress }, file))
}

struct Fetching<'s, 'r> {
    snapshot: &'s mut Snapshot<'r>,
    progress: &'s dyn Fn(Download),
}

impl Files for Fetching<'_, '_> {
    fn get(&mut self, file: &str) -> Result<PathBuf> {
        let is_small = file.ends_with(".json") || file.ends_with(".txt");
        self.snapshot.fetch(file, if is_small { &|_| {} } else { self.progress })
    }

    fn find(&mut self, file: &str) -> Result<Option<PathBuf>> {
        match self.get(file) {
            Err(_) if self.snapshot.lacks_latest() => Ok(None),
            found => found.map(Some),
        }
    }
}

/// Whether `part` may be one step of a URL and of a path in the cache.
fn is_plain(part: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !part.is_empty() && !part.starts_with('.') && part.chars().all(is_allowed)
}
