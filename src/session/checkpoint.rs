//! A job's whole state in one file. `docs/formats.md` describes the format.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::Monitor;
use super::fingerprint::Fingerprint;
use crate::engine::Device;
use crate::error::{Error, Result, ensure, error};
use crate::tensor::{Tensor, checked_len};
use crate::whole;

const MAGIC: &[u8] = b"backdrive checkpoint\n";
const VERSION: u32 = 1;
const INTERVAL: Duration = Duration::from_secs(3);

/// What a task keeps on the host: a stage number, counts, finished samples.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct HostState {
    pub numbers: Vec<u64>,
    pub arrays: Vec<Tensor>,
}

/// A machine between two steps.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MachineState {
    /// One for each step that has been taken.
    pub losses: Tensor,
    /// In the order of `Machine::inputs`.
    pub inputs: Vec<Tensor>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    job: String,
    device: String,
    numbers: Vec<u64>,
    host_arrays: usize,
    shapes: Vec<Vec<usize>>,
}

/// The checkpoint of one job. If the caller asked for none, it is never due and saving does nothing.
pub(crate) struct Checkpoint {
    path: Option<PathBuf>,
    job: String,
    device: String,
    /// The task's own state: as it was saved when the job resumes, else empty. Each save stores it as it then is.
    pub host: HostState,
    /// The machine that was running, until a stepper takes it over.
    pub(super) machine: Option<MachineState>,
    next_save: Instant,
}

impl Checkpoint {
    /// Reads the monitor's checkpoint if it exists, and makes sure that it can be written.
    /// `describe` adds everything that decides the job's result. It is called only if there is a checkpoint.
    pub fn open(
        monitor: &mut Monitor,
        device: &Device,
        describe: impl FnOnce(&mut Fingerprint) -> Result<()>,
    ) -> Result<Self> {
        let mut checkpoint = Self {
            path: monitor.checkpoint_path().map(Path::to_owned),
            job: String::new(),
            device: format!("{} in {:?}", device.name(), device.precision()),
            host: HostState::default(),
            machine: None,
            next_save: Instant::now() + INTERVAL,
        };
        let Some(path) = checkpoint.path.clone() else { return Ok(checkpoint) };
        let mut fingerprint = Fingerprint::default();
        describe(&mut fingerprint)?;
        checkpoint.job = fingerprint.finish();
        if path.exists() {
            let saved_on = checkpoint.load(&path).map_err(|error| checkpoint.refusal(error))?;
            monitor.notice(format_args!("going on from the checkpoint {}", path.display()));
            if saved_on != checkpoint.device {
                monitor.notice(format_args!("it was saved on {saved_on}, so the last bits of the result may differ"));
            }
        }
        whole::check_writable(&path)?;
        Ok(checkpoint)
    }

    /// Whether the caller asked for a checkpoint.
    pub fn wanted(&self) -> bool {
        self.path.is_some()
    }

    /// Whether it is time to save.
    pub fn due(&self) -> bool {
        self.wanted() && Instant::now() >= self.next_save
    }

    /// Replaces the file, whole or not at all, with `host` and the state of a machine that is part-way.
    pub fn save(&mut self, machine: Option<&MachineState>) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let start = Instant::now();
        let running = machine.into_iter().flat_map(|machine| [&machine.losses].into_iter().chain(&machine.inputs));
        let arrays: Vec<&Tensor> = self.host.arrays.iter().chain(running).collect();
        let header = Header {
            job: self.job.clone(),
            device: self.device.clone(),
            numbers: self.host.numbers.clone(),
            host_arrays: self.host.arrays.len(),
            shapes: arrays.iter().map(|array| array.shape().to_vec()).collect(),
        };
        write(path, &header, &arrays).map_err(|error| error.at(path.display()))?;
        // A large state is saved less often, so that saving takes at most a tenth of the time.
        self.next_save = Instant::now() + INTERVAL.max(start.elapsed() * 9);
        Ok(())
    }

    /// Names the file in a reason not to resume from it, and gives the way out.
    pub fn refusal(&self, error: Error) -> Error {
        let Some(path) = &self.path else { return error };
        error
            .at(path.display())
            .hint("the file was left alone; name another checkpoint file, or delete it to start again")
    }

    /// Returns the device that saved the file.
    fn load(&mut self, path: &Path) -> Result<String> {
        let (header, mut arrays) = decode(&read(path)?)?;
        ensure!(
            header.job == self.job,
            Checkpoint,
            "the checkpoint is of another job: its model, inputs or options differ"
        );
        let mut running = arrays.split_off(header.host_arrays).into_iter();
        self.host = HostState { numbers: header.numbers, arrays };
        self.machine = running.next().map(|losses| MachineState { losses, inputs: running.collect() });
        Ok(header.device)
    }
}

/// Reads on only if the file starts as a checkpoint does, since a wrong path may name something huge.
fn read(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |cause| error!(File, "the checkpoint cannot be read: {cause}");
    ensure!(path.is_file(), Checkpoint, "this is no backdrive checkpoint, nor any ordinary file");
    let (mut file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
    (&mut file).take(MAGIC.len() as u64).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes == MAGIC {
        file.read_to_end(&mut bytes).map_err(unreadable)?;
    }
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> Result<(Header, Vec<Tensor>)> {
    let damaged = || error!(Checkpoint, "the checkpoint is damaged");
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| error!(Checkpoint, "this is no backdrive checkpoint"))?;
    let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let version = u32::from_le_bytes(*version);
    ensure!(
        version == VERSION,
        Checkpoint,
        "the checkpoint has format version {version}, but this build reads {VERSION}"
    );
    let (body, checksum) = rest.split_last_chunk().ok_or_else(damaged)?;
    ensure!(
        xxh3_64(body) == u64::from_le_bytes(*checksum),
        Checkpoint,
        "the checkpoint is damaged: its checksum is wrong"
    );
    let line = body.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)?;
    let header: Header = serde_json::from_slice(&body[..line]).map_err(|_| damaged())?;
    let (mut words, spare) = body[line + 1..].as_chunks();
    let mut arrays = Vec::new();
    for shape in &header.shapes {
        let values;
        (values, words) = checked_len(shape).ok().and_then(|len| words.split_at_checked(len)).ok_or_else(damaged)?;
        arrays
            .push(Tensor::new(shape.clone(), values.iter().map(|&word| f32::from_le_bytes(word)).collect::<Vec<_>>())?);
    }
    let whole = words.is_empty() && spare.is_empty() && header.host_arrays <= arrays.len();
    if whole { Ok((header, arrays)) } else { Err(damaged()) }
}

fn write(path: &Path, header: &Header, arrays: &[&Tensor]) -> Result<()> {
    whole::write(path, |file| {
        let mut checksum = Xxh3::new();
        file.write_all(&[MAGIC, &VERSION.to_le_bytes()].concat())?;
        let mut put = |bytes: &[u8]| {
            checksum.update(bytes);
            file.write_all(bytes)
        };
        put(&[serde_json::to_vec(header)?, vec![b'\n']].concat())?;
        for values in arrays.iter().flat_map(|array| array.data().chunks(1 << 16)) {
            put(values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().as_flattened())?;
        }
        file.write_all(&checksum.digest().to_le_bytes())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A checksum catches accidents, so the decoder behind it is reached here by making the sum right again.
    #[test]
    fn any_changed_byte_gives_whole_arrays_or_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let (path, array) = (folder.path().join("run"), Tensor::new([2, 1], [1.5, -0.0]).unwrap());
        let shapes = vec![array.shape().to_vec(); 2];
        let header = Header { job: "j".into(), device: "d".into(), numbers: vec![u64::MAX], host_arrays: 1, shapes };
        write(&path, &header, &[&array, &array]).unwrap();
        let good = read(&path).unwrap();
        assert_eq!(decode(&good).unwrap().1, [array.clone(), array]);

        let body = MAGIC.len() + 4..good.len() - 8;
        for (at, byte) in body.clone().flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
            let mut bytes = good.clone();
            bytes[at] = byte;
            let checksum = xxh3_64(&bytes[body.clone()]);
            bytes[body.end..].copy_from_slice(&checksum.to_le_bytes());
            if let Ok((header, arrays)) = decode(&bytes) {
                assert!(header.host_arrays <= arrays.len());
                assert_eq!(arrays.iter().map(|array| array.data().len()).sum::<usize>(), 4);
            }
        }
    }
}
