//! Fetches models from the Hugging Face hub, into the cache that its Python client uses.

mod cache;
mod client;
mod repository;
mod settings;

use super::timm::{CONFIG, Config, WEIGHTS};
use super::{Download, Model};
use crate::error::Result;
use repository::{Repository, Snapshot};
use settings::Settings;

/// `id` is `OWNER/NAME`, or `OWNER/NAME@REVISION`.
pub(super) fn load(id: &str, progress: impl Fn(Download)) -> Result<Model> {
    let name = format!("hf:{id}");
    let repository = Repository::new(id, Settings::from_environment()?)?;
    repository.load(|snapshot| timm(&name, snapshot, &progress))
}

fn timm(name: &str, snapshot: &mut Snapshot, progress: &dyn Fn(Download)) -> Result<Model> {
    // The configuration is read first, so that an unsupported architecture costs no download.
    let config = snapshot.fetch(CONFIG, &|_| {})?;
    let config = Config::read(&config).map_err(|error| error.at(name))?;
    config.build(name, &snapshot.fetch(WEIGHTS, progress)?)
}

/// Whether `part` may be one step of a URL and of a path in the cache.
fn is_plain(part: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !part.is_empty() && !part.starts_with('.') && part.chars().all(is_allowed)
}
