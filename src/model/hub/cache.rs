//! One repository's part of the cache, in the layout of the hub's Python client:
//!
//! ```text
//! .locks/models--OWNER--NAME/ETAG.lock          held during a download
//! models--OWNER--NAME/blobs/ETAG                the bytes of a file
//! models--OWNER--NAME/snapshots/COMMIT/FILE     a link to its blob; the bytes, where links cannot be made
//! models--OWNER--NAME/refs/REVISION             the commit that a branch or a tag last stood for
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};

use super::client::{Failure, Version};
use super::is_plain;
use crate::whole;

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, owner: &str, name: &str) -> Self {
        let folder = format!("models--{owner}--{name}");
        Self { folder: root.join(&folder), locks: root.join(".locks").join(folder) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A file as it was when `revision` was last fetched.
    pub fn find(&self, revision: &str, file: &str) -> Option<PathBuf> {
        let recorded = fs::read_to_string(self.folder.join("refs").join(revision));
        let commit = recorded.as_deref().map_or(revision, str::trim);
        Some(self.in_snapshot(commit, file)).filter(|path| is_plain(commit) && path.is_file())
    }

    /// Records the commit that `revision` stands for.
    pub fn set_ref(&self, revision: &str, commit: &str) -> io::Result<()> {
        let path = self.folder.join("refs").join(revision);
        if revision == commit || fs::read(&path).is_ok_and(|recorded| recorded == commit.as_bytes()) {
            return Ok(());
        }
        create_parent(&path)?;
        whole::replace(&path, |out| out.write_all(commit.as_bytes()))
    }

    /// The path of a version of `file`. Unless the cache has it, `download` is asked for its bytes.
    pub fn store(
        &self,
        file: &str,
        version: &Version,
        download: impl FnOnce(&mut dyn Write) -> Result<(), Failure>,
    ) -> Result<PathBuf, Failure> {
        // Another client may have left an error page or half a file under the right name.
        let is_whole = |path: &Path| path.metadata().is_ok_and(|found| version.size.is_none_or(|n| n == found.len()));
        let path = self.in_snapshot(&version.commit, file);
        if is_whole(&path) {
            return Ok(path);
        }
        let _lock = self.lock(&version.etag);
        if is_whole(&path) {
            return Ok(path);
        }

        let blob = self.folder.join("blobs").join(&version.etag);
        let is_new = !blob.exists();
        if !is_whole(&blob) {
            create_parent(&blob)?;
            let written = whole::replace(&blob, |out| download(out).map_err(io::Error::other));
            written.map_err(|cause| cause.downcast().unwrap_or_else(Failure::Cache))?;
        }
        create_parent(&path)?;
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path)?;
        }
        // The link is relative, so that the cache can be moved.
        let mut target: PathBuf = std::iter::repeat_n("..", 1 + file.split('/').count()).collect();
        target.extend(["blobs", &version.etag]);
        if symlink(target, &path).is_err() {
            place_without_link(&blob, &path, is_new)?;
        }
        Ok(path)
    }

    fn in_snapshot(&self, commit: &str, file: &str) -> PathBuf {
        let mut path = self.folder.join("snapshots").join(commit);
        path.extend(file.split('/'));
        path
    }

    /// Waits for any other process that is fetching this blob, however long it takes.
    ///
    /// The lock only saves a second download, because every file appears whole. So where none can be had, as on some
    /// network file systems, the work goes on without.
    fn lock(&self, etag: &str) -> Option<Lock> {
        fs::create_dir_all(&self.locks).ok()?;
        let file = File::create(self.locks.join(format!("{etag}.lock"))).ok()?;
        // Python's client opens the file for writing, perhaps as another member of a group that shares the cache.
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o664)).ok();
        file.lock().ok()?;
        Some(Lock(file))
    }
}

struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing the file would not release the lock while a forked child has it open too.
        self.0.unlock().ok();
    }
}

/// Windows lets few users make links. A blob that was there before may belong to another snapshot, so it stays.
fn place_without_link(blob: &Path, path: &Path, is_new: bool) -> io::Result<()> {
    if is_new {
        return fs::rename(blob, path);
    }
    whole::replace(path, |out| io::copy(&mut File::open(blob)?, out).map(drop))
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_links_a_new_blob_is_moved_and_an_old_one_copied() {
        let folder = tempfile::tempdir().unwrap();
        let blob = folder.path().join("blob");
        fs::write(&blob, "weights").unwrap();
        for (name, is_new) in [("copied", false), ("moved", true)] {
            let path = folder.path().join(name);
            place_without_link(&blob, &path, is_new).unwrap();
            assert_eq!(fs::read_to_string(path).unwrap(), "weights");
            assert_eq!(blob.exists(), !is_new);
        }
    }
}
