//! Fetches models from the Hugging Face hub, into the cache that its Python client uses.

mod cache;
mod client;
mod failure;
mod proxy;
mod repository;
mod settings;

use super::files::Files;
use super::package;
use super::{Download, Model};
use crate::error::Result;
use crate::host::Source;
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

impl<'s> Fetching<'s, '_> {
    /// Settings arrive too soon to be worth a bar.
    fn progress_of(&self, file: &str) -> &'s dyn Fn(Download) {
        if file.ends_with(".json") || file.ends_with(".txt") { &|_| {} } else { self.progress }
    }
}

impl Files for Fetching<'_, '_> {
    fn get(&mut self, file: &str) -> Result<Source> {
        self.snapshot.fetch(file, self.progress_of(file)).map(Source::on_disk)
    }

    fn find(&mut self, file: &str) -> Result<Option<Source>> {
        Ok(self.snapshot.find(file, self.progress_of(file))?.map(Source::on_disk))
    }

    fn is_known(&mut self, file: &str) -> Result<bool> {
        if self.snapshot.keeps_to_cache() { Ok(self.get(file).is_ok()) } else { Ok(self.find(file)?.is_some()) }
    }
}

/// Whether `part` may be one step of a URL and of a path in the cache.
fn is_plain(part: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !part.is_empty() && !part.starts_with('.') && part.chars().all(is_allowed)
}
