//! The files of one revision of a repository: from the hub if it answers, and else from the cache.

use std::path::PathBuf;

use ureq::http::StatusCode;

use super::cache::Cache;
use super::client::{Client, Failure};
use super::is_plain;
use super::settings::Settings;
use crate::error::{Error, Result, error};
use crate::model::{Download, Model};

pub(super) struct Repository {
    /// `OWNER/NAME`
    path: String,
    revision: String,
    /// What the user called it.
    name: String,
    cache: Cache,
    settings: Settings,
}

/// A repository's files, all of one commit.
pub(super) struct Snapshot<'a> {
    repository: &'a Repository,
    /// `None` keeps to the cache.
    client: Option<Client<'a>>,
    /// The commit that the hub gave for the first file.
    commit: Option<String>,
    files: Vec<PathBuf>,
    failure: Option<Failure>,
}

impl Repository {
    /// `id` is `OWNER/NAME`, or `OWNER/NAME@REVISION`.
    pub fn new(id: &str, settings: Settings) -> Result<Self> {
        let (path, revision) = id.split_once('@').unwrap_or((id, "main"));
        let (owner, name) = path.split_once('/').unwrap_or_default();
        if ![owner, name, revision].into_iter().all(is_plain) {
            return Err(error!(File, "hf:{id} is no name on the hub").hint("one looks like hf:timm/resnet18.a1_in1k"));
        }
        let cache = Cache::new(&settings.cache, owner, name);
        Ok(Self { path: path.into(), revision: revision.into(), name: format!("hf:{id}"), cache, settings })
    }

    /// The model that `build` makes from the files that it fetches.
    ///
    /// If the hub fails, `build` starts again on the cache alone, so that it never sees files of two commits.
    pub fn load(&self, build: impl Fn(&mut Snapshot) -> Result<Model>) -> Result<Model> {
        let from_cache = || Snapshot::new(self, None).build(&build);
        if self.settings.offline {
            return from_cache();
        }
        // The files of a commit never change, so the hub has nothing to add to them.
        if is_commit(&self.revision)
            && let Ok(model) = from_cache()
        {
            return Ok(model);
        }

        let mut current = Snapshot::new(self, Some(Client::new(&self.settings)));
        let mut model = current.build(&build);
        match (&mut model, current.commit, current.failure) {
            // The revision moves on only now, so a download that fails leaves the earlier commit usable.
            (Ok(model), Some(commit), _) => {
                if let Err(cause) = self.cache.set_ref(&self.revision, &commit) {
                    let failure = Failure::Cache(cause);
                    model.origin.notices.push(format!("{} may not load without the hub: {failure}", self.name));
                }
            }
            // That is an answer, which an old copy must not hide.
            (_, _, Some(Failure::Status(StatusCode::NOT_FOUND))) => {}
            (Err(_), _, Some(failure)) => {
                if let Ok(mut cached) = from_cache() {
                    cached.origin.notices.push(format!("using the cached copy of {}, because {failure}", self.name));
                    return Ok(cached);
                }
            }
            _ => {}
        }
        model
    }

    fn cannot_fetch(&self, file: &str, failure: &Failure) -> Error {
        let way_out = match failure {
            Failure::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                "check the name; a private or gated model needs HF_TOKEN".into()
            }
            Failure::Status(StatusCode::NOT_FOUND) => "check the name and the revision".into(),
            Failure::Cache(_) => format!("check {}, or set HF_HOME to another folder", self.cache.folder().display()),
            _ => "check the network and try again, or name a folder that holds the model's files".into(),
        };
        error!(File, "{}: {file} cannot be fetched: {failure}", self.name).hint(way_out)
    }

    fn not_cached(&self, file: &str) -> Error {
        error!(File, "{}: {file} is not in the cache, {}", self.name, self.cache.folder().display())
            .hint("unset HF_HUB_OFFLINE to fetch it")
    }
}

impl<'a> Snapshot<'a> {
    fn new(repository: &'a Repository, client: Option<Client<'a>>) -> Self {
        Self { repository, client, commit: None, files: Vec::new(), failure: None }
    }

    fn build(&mut self, build: impl Fn(&mut Snapshot) -> Result<Model>) -> Result<Model> {
        Ok(build(self)?.read_from(std::mem::take(&mut self.files)))
    }

    /// Whether the latest [`fetch`](Self::fetch) failed only because there is no such file, which is then forgiven.
    pub fn lacks_latest(&mut self) -> bool {
        self.client.is_none()
            || self.failure.take_if(|failure| matches!(failure, Failure::Status(StatusCode::NOT_FOUND))).is_some()
    }

    /// The path in the cache of `file`, which may be in a folder of the repository, as `onnx/model.onnx` is.
    pub fn fetch(&mut self, file: &str, progress: &dyn Fn(Download)) -> Result<PathBuf> {
        let repository = self.repository;
        if !file.split('/').all(is_plain) {
            return Err(error!(File, "{}: `{file}` is no name of a file on the hub", repository.name));
        }
        let path = match &self.client {
            None => repository.cache.find(&repository.revision, file).ok_or_else(|| repository.not_cached(file))?,
            Some(client) => fetch_current(repository, client, &mut self.commit, file, progress)
                .map_err(|failure| repository.cannot_fetch(file, self.failure.insert(failure)))?,
        };
        self.files.push(path.clone());
        Ok(path)
    }
}

fn fetch_current(
    repository: &Repository,
    client: &Client,
    commit: &mut Option<String>,
    file: &str,
    progress: &dyn Fn(Download),
) -> Result<PathBuf, Failure> {
    let version = client.version(&repository.path, &repository.revision, file)?;
    if *commit.get_or_insert_with(|| version.commit.clone()) != version.commit {
        return Err(Failure::Changed);
    }
    repository.cache.store(file, &version, |out| client.download(&version, out, progress))
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.chars().all(|c| c.is_ascii_hexdigit())
}
