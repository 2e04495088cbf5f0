//! The files of one revision of a repository: from the hub if it answers, and else from the cache.

use std::path::PathBuf;

use ureq::http::StatusCode;

use super::cache::Cache;
use super::client::Client;
use super::failure::{Failure, Retries};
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
    /// Whether to ask again if the hub does not say which version of a file is current.
    is_patient: bool,
    /// The commit that the hub gave for the first file.
    commit: Option<String>,
    files: Vec<PathBuf>,
    /// The files that the hub said are not there.
    missing: Vec<String>,
    failure: Option<Failure>,
    /// Whether that failure came in a download, which has had its retries.
    was_downloading: bool,
}

impl Repository {
    /// `id` is `OWNER/NAME`, or `OWNER/NAME@REVISION`.
    pub fn new(id: &str, settings: Settings) -> Result<Self> {
        let (path, revision) = id.split_once('@').unwrap_or((id, "main"));
        let (owner, name) = path.split_once('/').unwrap_or_default();
        if ![owner, name].into_iter().chain(revision.split('/')).all(is_plain) {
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
        // A missing file is an answer, which an old copy must not hide.
        if let (Err(_), Some(failure)) = (&model, current.failure.take().filter(|f| !matches!(f, Failure::Missing))) {
            if let Ok(mut cached) = from_cache() {
                cached.origin.notices.push(format!("using the cached copy of {}, because {failure}", self.name));
                return Ok(cached);
            }
            // Waiting for the hub is worth it only where there is nothing else.
            if failure.is_passing() && !current.was_downloading {
                current = Snapshot { is_patient: true, ..Snapshot::new(self, current.client) };
                model = current.build(&build);
            }
        }
        let mut model = model?;
        // The revision moves on only now, so a download that fails leaves the earlier commit usable.
        if let Err(cause) = current.record() {
            let failure = Failure::Cache(cause);
            model.origin.notices.push(format!("{} may not load without the hub: {failure}", self.name));
        }
        Ok(model)
    }

    fn cannot_fetch(&self, file: &str, failure: &Failure) -> Error {
        let way_out = match failure {
            Failure::Status { status: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, .. } => {
                "check the name; a private or gated model needs HF_TOKEN".into()
            }
            Failure::Missing => "check the name and the revision".into(),
            Failure::Proxy => "set HTTPS_PROXY to an http:// address, or NO_PROXY to the hub's host".into(),
            Failure::Cache(_) => format!("check {}, or set HF_HOME to another folder", self.cache.folder().display()),
            _ => "check the network and try again, or name a folder that holds the model's files".into(),
        };
        error!(File, "{}: {file} cannot be fetched: {failure}", self.name).hint(way_out)
    }

    fn not_cached(&self, file: &str) -> Error {
        error!(File, "{}: {file} is not in the cache, {}", self.name, self.cache.folder().display())
            .hint("unset HF_HUB_OFFLINE for one run, to fetch it or to learn that the model has none")
    }
}

impl<'a> Snapshot<'a> {
    fn new(repository: &'a Repository, client: Option<Client<'a>>) -> Self {
        Self {
            repository,
            client,
            is_patient: false,
            commit: None,
            files: Vec::new(),
            missing: Vec::new(),
            failure: None,
            was_downloading: false,
        }
    }

    fn build(&mut self, build: impl Fn(&mut Snapshot) -> Result<Model>) -> Result<Model> {
        Ok(build(self)?.read_from(std::mem::take(&mut self.files)))
    }

    /// Notes in the cache what the hub has said, for a time when it does not answer.
    fn record(&self) -> std::io::Result<()> {
        let Repository { cache, revision, .. } = self.repository;
        let Some(commit) = &self.commit else { return Ok(()) };
        self.missing.iter().try_for_each(|file| cache.set_missing(commit, file))?;
        cache.set_ref(revision, commit)
    }

    /// Whether the hub is not asked.
    pub fn keeps_to_cache(&self) -> bool {
        self.client.is_none()
    }

    /// [`fetch`](Self::fetch), for a file that the repository need not have.
    pub fn find(&mut self, file: &str, progress: &dyn Fn(Download)) -> Result<Option<PathBuf>> {
        let Repository { cache, revision, .. } = self.repository;
        match self.fetch(file, progress) {
            Err(_) if self.keeps_to_cache() && cache.is_missing(revision, file) => Ok(None),
            Err(_) if self.failure.take_if(|failure| matches!(failure, Failure::Missing)).is_some() => {
                self.missing.push(file.into());
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    /// The path in the cache of `file`, which may be in a folder of the repository, as `onnx/model.onnx` is.
    pub fn fetch(&mut self, file: &str, progress: &dyn Fn(Download)) -> Result<PathBuf> {
        let repository = self.repository;
        if !file.split('/').all(is_plain) {
            return Err(error!(File, "{}: `{file}` is no name of a file on the hub", repository.name));
        }
        let found =
            self.ask(file, progress).map_err(|failure| repository.cannot_fetch(file, self.failure.insert(failure)))?;
        let path = found.ok_or_else(|| repository.not_cached(file))?;
        self.files.push(path.clone());
        Ok(path)
    }

    /// The current version from the hub or, without a client, whatever the cache has.
    fn ask(&mut self, file: &str, progress: &dyn Fn(Download)) -> Result<Option<PathBuf>, Failure> {
        let Repository { path, revision, cache, .. } = self.repository;
        let Some(client) = &self.client else { return Ok(cache.find(revision, file)) };
        let mut retries = Retries::default();
        let version = loop {
            match client.version(path, revision, file) {
                Err(failure) if self.is_patient => retries.wait_after(failure)?,
                answer => break answer?,
            }
        };
        if *self.commit.get_or_insert_with(|| version.commit.clone()) != version.commit {
            return Err(Failure::Changed);
        }
        let stored = cache.store(file, &version, |part| client.download(&version, part, progress));
        self.was_downloading = stored.is_err();
        stored.map(Some)
    }
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.chars().all(|c| c.is_ascii_hexdigit())
}
