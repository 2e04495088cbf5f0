//! The finished samples of a data set, in order, and how they outlive the process.
//!
//! Verdicts go into the checkpoint. Points, which may not fit in memory, are appended to a file beside it, and the
//! checkpoint holds their checksum.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

use super::Verdict;
use crate::error::{Error, Result, ensure, error};
use crate::session::checkpoint::Checkpoint;

/// Which points to keep.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keep {
    /// Those of this many samples, from the first on.
    pub samples: usize,
    /// Whether they may stay in memory.
    pub in_memory: bool,
}

trait Store: Read + Write + Seek {
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Store for Cursor<Vec<u8>> {}

impl Store for File {
    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

pub(crate) struct Journal {
    checkpoint: Checkpoint,
    pub(super) verdicts: Vec<Verdict>,
    points: RefCell<Box<dyn Store>>,
    checksum: Xxh3,
    keep: usize,
    /// The elements of a point.
    len: usize,
}

impl Journal {
    /// Takes over what `checkpoint`, whose file is `path`, has saved.
    pub(super) fn open(
        checkpoint: Checkpoint,
        path: Option<&Path>,
        keep: Keep,
        len: usize,
        radii: usize,
    ) -> Result<Self> {
        let saved = checkpoint.host.numbers.split_first();
        let verdicts: Vec<_> = saved.iter().flat_map(|(_, rest)| rest.chunks_exact(3 + radii)).map(decode).collect();
        let mut checksum = Xxh3::new();
        let points: Box<dyn Store> = match path.filter(|_| keep.samples > 0) {
            Some(path) => {
                let path = PathBuf::from([path.as_os_str(), "points".as_ref()].join(OsStr::new(".")));
                let bytes = (4 * len * verdicts.len().min(keep.samples)) as u64;
                let file = reopen(&path, bytes, saved.map(|saved| *saved.0), &mut checksum);
                Box::new(file.map_err(|error| checkpoint.refusal(error))?)
            }
            None if keep.in_memory => Box::new(Cursor::new(Vec::new())),
            None => Box::new(tempfile::tempfile().map_err(lost)?),
        };
        Ok(Self { checkpoint, verdicts, points: RefCell::new(points), checksum, keep: keep.samples, len })
    }

    pub(super) fn push(&mut self, (verdict, point): (Verdict, Vec<f32>)) -> Result<()> {
        if self.verdicts.len() < self.keep {
            let bytes: Vec<_> = point.iter().flat_map(|x| x.to_le_bytes()).collect();
            self.checksum.update(&bytes);
            self.points.get_mut().write_all(&bytes).map_err(lost)?;
        }
        self.verdicts.push(verdict);
        Ok(())
    }

    pub(super) fn save_if_due(&mut self) -> Result<()> {
        if self.checkpoint.due() { self.save() } else { Ok(()) }
    }

    pub(super) fn save(&mut self) -> Result<()> {
        if !self.checkpoint.wanted() {
            return Ok(());
        }
        self.points.get_mut().sync().map_err(lost)?;
        let verdicts = self.verdicts.iter().flat_map(encode);
        self.checkpoint.host.numbers = [self.checksum.digest()].into_iter().chain(verdicts).collect();
        self.checkpoint.save(None)
    }

    /// Elements of a point that was kept. Nothing may be pushed afterwards.
    pub fn point(&self, sample: usize, place: Range<usize>) -> Result<Vec<f32>> {
        let (mut points, mut bytes) = (self.points.borrow_mut(), vec![0; 4 * place.len()]);
        let start = 4 * (sample as u64 * self.len as u64 + place.start as u64);
        points.seek(SeekFrom::Start(start)).and_then(|_| points.read_exact(&mut bytes)).map_err(lost)?;
        Ok(bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect())
    }
}

/// Opens the points for appending after their first `bytes`, which must have the `expected` checksum.
fn reopen(path: &Path, bytes: u64, expected: Option<u64>, checksum: &mut Xxh3) -> Result<File> {
    let unusable = |cause| error!(Checkpoint, "its points in {} cannot be used: {cause}", path.display());
    let mut file = OpenOptions::new().read(true).write(true).create(bytes == 0).open(path).map_err(unusable)?;
    let mut block = [0; 1 << 16];
    for start in (0..bytes).step_by(block.len()) {
        let len = (bytes - start).min(block.len() as u64) as usize;
        file.read_exact(&mut block[..len]).map_err(unusable)?;
        checksum.update(&block[..len]);
    }
    let intact = expected.is_none_or(|expected| expected == checksum.digest());
    ensure!(intact, Checkpoint, "its points in {} are damaged", path.display());
    file.set_len(bytes).and_then(|()| file.seek(SeekFrom::End(0))).map_err(unusable)?;
    Ok(file)
}

fn lost(cause: io::Error) -> Error {
    error!(File, "the adversarial points cannot be stored: {cause}")
}

/// Classes count from 1, so that 0 can stand for none.
fn encode(verdict: &Verdict) -> impl Iterator<Item = u64> {
    let classes = [&verdict.label, &verdict.clean].into_iter().chain(&verdict.attacked);
    [verdict.retired.into()].into_iter().chain(classes.map(|class| class.map_or(0, |class| class as u64 + 1)))
}

fn decode(numbers: &[u64]) -> Verdict {
    let class = |number: &u64| (*number as usize).checked_sub(1);
    let attacked = numbers[3..].iter().map(class).collect();
    Verdict { retired: numbers[0] != 0, label: class(&numbers[1]), clean: class(&numbers[2]), attacked }
}
