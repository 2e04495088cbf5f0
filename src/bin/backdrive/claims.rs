//! Keeps a command from writing over a file that it reads, or twice to one file.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use backdrive::{Model, Result, Table};

use crate::failure::error;

/// Links in a row that are followed, as on Linux.
const MOST_LINKS: usize = 40;

/// The files of one command. It names each of them here, in any order, before its work starts.
#[derive(Default)]
pub(super) struct Claims(HashMap<Place, Claim>);

struct Claim {
    /// The flag, or what else messages call the file.
    role: &'static str,
    path: PathBuf,
    is_written: bool,
}

impl Claims {
    /// Starts with the model's files, its external weights included.
    pub fn new(model: &Model) -> Result<Self> {
        Self::default().reads("the model", model.files())
    }

    pub fn reads(self, role: &'static str, paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self> {
        self.add(role, paths, false)
    }

    pub fn writes(self, role: &'static str, paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self> {
        self.add(role, paths, true)
    }

    /// For a command that does not know beforehand which files it will write in `folder`: any whose name is `possible`.
    pub fn writes_in(self, role: &'static str, folder: &Path, possible: impl Fn(&str) -> bool) -> Result<Self> {
        // Only a file that is there, or one that another flag is about to make, can be lost.
        let entries = resolve(folder, MOST_LINKS).and_then(|folder| folder.read_dir().ok());
        let present = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        let planned = self.0.keys().filter_map(|place| place.missing.last().cloned());
        let mut names: Vec<_> = present.chain(planned).filter(|name| name.to_str().is_some_and(&possible)).collect();
        names.sort();
        names.dedup();
        self.writes(role, [folder])?.writes(role, names.iter().map(|name| folder.join(name)))
    }

    fn add(
        mut self,
        role: &'static str,
        paths: impl IntoIterator<Item: AsRef<Path>>,
        is_written: bool,
    ) -> Result<Self> {
        for path in paths {
            let path = if is_written { path.as_ref() } else { Table::file_of(path.as_ref()) };
            let claim = Claim { role, path: path.into(), is_written };
            let Some(place) = Place::of(&claim.path) else { continue };
            if let Some(earlier) = self.0.get(&place) {
                earlier.allows(&claim)?;
            }
            self.0.insert(place, claim);
        }
        Ok(self)
    }
}

impl Claim {
    /// Fails unless both only read their file.
    fn allows(&self, other: &Self) -> Result<()> {
        let replaces = |output: &Self, input: &Self| {
            let (written, read) = (output.path.display(), input.path.display());
            error!(Options, "{} {written} would replace {read}, which is read as {}", output.role, input.role)
        };
        let error = match (self.is_written, other.is_written) {
            (false, false) => return Ok(()),
            (true, false) => replaces(self, other),
            (false, true) => replaces(other, self),
            (true, true) => error!(Options, "{} and {} both name {}", self.role, other.role, other.path.display()),
        };
        Err(error.hint("give the result another name"))
    }
}

/// Where a path leads, however it is spelt.
#[derive(PartialEq, Eq, Hash)]
struct Place {
    /// The file or, if it is yet to be made, the nearest folder above it that exists.
    existing: Identity,
    /// The way down from there.
    missing: Vec<OsString>,
}

impl Place {
    /// `None` for a pipe or a device, which holds nothing to lose, and for a path that leads nowhere.
    fn of(path: &Path) -> Option<Self> {
        if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) {
            return None;
        }
        let path = resolve(path, MOST_LINKS)?;
        let existing = path.ancestors().find(|path| path.exists())?;
        let missing = path.strip_prefix(existing).ok()?.iter();
        // The usual file systems of these two ignore case.
        let ignores_case = cfg!(any(windows, target_os = "macos"));
        let missing = missing.map(|name| if ignores_case { name.to_ascii_lowercase() } else { name.into() });
        Some(Self { existing: identity(existing)?, missing: missing.collect() })
    }
}

/// `canonicalize` for a path that need not exist. A folder on it, or a link's target, may be made during the run.
fn resolve(path: &Path, links_left: usize) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    if path.try_exists().ok()? {
        return path.canonicalize().ok();
    }
    let mut resolved = resolve(path.parent()?, links_left)?;
    match path.components().next_back()? {
        Component::ParentDir => drop(resolved.pop()),
        name => resolved.push(name),
    }
    match resolved.read_link() {
        Ok(target) => resolve(&resolved.parent()?.join(target), links_left.checked_sub(1)?),
        Err(_) => Some(resolved),
    }
}

/// The device and the inode, which also see through hard links and bind mounts.
#[cfg(unix)]
type Identity = [u64; 2];

#[cfg(unix)]
fn identity(path: &Path) -> Option<Identity> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|found| [found.dev(), found.ino()])
}

#[cfg(not(unix))]
type Identity = PathBuf;

#[cfg(not(unix))]
fn identity(path: &Path) -> Option<Identity> {
    path.canonicalize().ok()
}
