//! The pictures in a folder.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::data::io;
use crate::error::{Result, error, excerpt};
use crate::search::Monitor;

/// In the natural order of their names, which is the order that labels must have. A folder that holds none itself
/// gives those of its subfolders.
pub(super) fn pictures(folder: &Path, monitor: &mut Monitor) -> Result<Vec<PathBuf>> {
    let (mut paths, mut left_out): (Vec<_>, Vec<_>) = entries(folder)?.into_iter().partition(|path| is_picture(path));
    if paths.is_empty() {
        for path in std::mem::take(&mut left_out) {
            let inner = if path.is_dir() { entries(&path)? } else { Vec::new() };
            let (pictures, others): (Vec<_>, Vec<_>) = inner.into_iter().partition(|path| is_picture(path));
            left_out.extend(if pictures.is_empty() { vec![path] } else { others });
            paths.extend(pictures);
        }
    } else {
        check_no_classes(folder, &paths, &left_out)?;
    }
    if paths.is_empty() {
        return Err(error!(Input, "the folder {} holds no pictures, nor do the folders in it", folder.display())
            .hint("pictures that lie deeper are not looked for; give the folder right above those of the classes"));
    }
    if !left_out.is_empty() {
        monitor.notice(format_args!(
            "{} holds {} pictures; {} of its entries are left out: {}",
            folder.display(),
            paths.len(),
            left_out.len(),
            listed(folder, &left_out)
        ));
    }
    if let Some([first, second]) = paths.windows(2).find(|pair| pair[0] > pair[1]) {
        let [first, second] = [first, second].map(|path| path.display());
        monitor.notice(format_args!(
            "numbers in the pictures' names count by their value, so {first} comes before {second}"
        ));
    }
    Ok(paths)
}

fn is_picture(path: &Path) -> bool {
    io::is_picture(path) && !path.is_dir()
}

/// Fails if the `pictures` that lie in `folder` itself could be strays, and its `other` entries the set.
fn check_no_classes(folder: &Path, pictures: &[PathBuf], others: &[PathBuf]) -> Result<()> {
    let stems: HashSet<_> = pictures.iter().map(|picture| picture.file_stem()).collect();
    let mut classes = Vec::new();
    let mut samples = 0;
    for other in others {
        // Results and thumbnails are named after the pictures that they were made from.
        let is_new = |path: &&PathBuf| is_picture(path) && !stems.contains(&path.file_stem());
        let new = entries(other).unwrap_or_default().iter().filter(is_new).count();
        classes.extend((new > 0).then(|| other.clone()));
        samples += new;
    }
    if classes.len() < 2 && samples < pictures.len() {
        return Ok(());
    }
    let [own, inner] = [pictures, &classes].map(|paths| listed(folder, paths));
    Err(error!(Input, "{} holds both pictures ({own}) and folders of pictures ({inner})", folder.display())
        .hint("either could be the set, so move the others elsewhere"))
}

/// The first of these `paths`, as seen from `folder`.
fn listed(folder: &Path, paths: &[PathBuf]) -> String {
    let names: Vec<_> = paths.iter().map(|path| path.strip_prefix(folder).unwrap_or(path).to_string_lossy()).collect();
    excerpt(&names.join(", "))
}

/// Those that are not hidden, in the natural order of their names: `2.png` comes before `10.png`.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> =
        entries.map_err(|cause: std::io::Error| error!(File, "{}: cannot be read: {cause}", folder.display()))?;
    // An archive from macOS unpacks with a folder of attributes.
    let is_hidden = |name: &[u8]| name.starts_with(b".") || name == b"__MACOSX";
    paths.retain(|path: &PathBuf| !is_hidden(path.file_name().unwrap_or_default().as_encoded_bytes()));
    paths.sort_by_cached_key(|path| (natural_key(path), path.clone()));
    Ok(paths)
}

/// The bytes of a file's name, with each run of digits padded to the same length. No name is longer than that.
fn natural_key(path: &Path) -> Vec<u8> {
    const WIDTH: usize = 255;
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let mut key = Vec::new();
    for run in name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.resize(key.len() + WIDTH.saturating_sub(run.len()), b'0');
        }
        key.extend(run);
    }
    key
}
