//! The file system, and files as people keep them: text with or without a byte-order mark, and gzipped files.
//!
//! In a browser every call here fails with an error, and none traps.

pub(crate) use std::fs::{File, OpenOptions, TryLockError, create_dir_all, read, remove_file, write};
#[cfg(feature = "hub")]
pub(crate) use std::fs::{read_to_string, rename};
use std::io::Read;
use std::path::Path;

use super::Source;
use crate::error::Result;

/// As [`Source::text`] reads it, but each line ends in a line feed, whichever system has saved it.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    Ok(Source::on_disk(path).text()?.replace("\r\n", "\n").replace('\r', "\n"))
}

/// A file without a name, which is gone when it is dropped.
pub(crate) fn temporary() -> std::io::Result<File> {
    tempfile::tempfile_in(super::process::temporary_folder().ok_or(std::io::ErrorKind::Unsupported)?)
}

/// Makes `link` stand for the file `target`. Windows lets only some users do that.
#[cfg(feature = "hub")]
pub(crate) fn symlink(target: impl AsRef<Path>, link: &Path) -> std::io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_file(target, link);
}

/// Lets the file's group write it too, where the system has such permissions.
#[cfg(feature = "hub")]
pub(crate) fn share_with_group(file: &File) {
    #[cfg(unix)]
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o664)).ok();
    let _ = file;
}

pub(crate) fn is_gzipped(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

/// What `file`, which is at `path`, holds.
pub(crate) fn unpacked<'a>(path: &Path, file: impl Read + 'a) -> Box<dyn Read + 'a> {
    if is_gzipped(path) { Box::new(flate2::read::MultiGzDecoder::new(file)) } else { Box::new(file) }
}
