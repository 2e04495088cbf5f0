//! Finds the fastest tile size for each product, on hardware whose speed cannot be known in advance.
//!
//! All candidates sum in the same order and so give the same bits. That lets the tuner work in the middle of a long
//! job, a little at a time, without changing its result; a short job ends before the tuner starts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Gpu;
use super::pipeline::Launch;
use super::shader::Dispatch;
use crate::error::{ErrorKind, Result};
use crate::host::{self, BlockOn, Instant, files};
use crate::order::Order;

/// The tuner starts when a job has run this long, and then takes at most a tenth of its time.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
struct Cache {
    version: u32,
    /// For each hash of adapter, driver and source: 0 for the default, else the variant's number.
    choices: BTreeMap<String, usize>,
}

/// A launch that has not been tuned on this adapter.
pub(super) struct Candidate {
    pub dispatch: Dispatch,
    pub buffers: Vec<wgpu::Buffer>,
    /// The kernel, among those of the set-up and the step, and the launch within it.
    pub place: [usize; 2],
    pub work: f64,
}

/// A sum of times, which reads add to through a shared reference.
#[derive(Default)]
pub(super) struct Stopwatch {
    nanoseconds: AtomicU64,
}

impl Stopwatch {
    pub fn add(&self, time: Duration) {
        self.nanoseconds.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let start = Instant::now();
        let outcome = work.await;
        self.add(start.elapsed());
        outcome
    }

    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Relaxed))
    }
}

pub(super) struct Tuner {
    path: Option<PathBuf>,
    cache: Cache,
    adapter: String,
    pub pending: Vec<Candidate>,
    /// The time that the job has spent on steps, and the tuner on its trials.
    pub worked: Stopwatch,
    spent: Duration,
}

impl Tuner {
    pub fn new(gpu: &Gpu) -> Self {
        let (path, pending) = (gpu.profile.cache.as_ref().map(|cache| cache.join("tuning.json")), Vec::new());
        let mut tuner = Self {
            path,
            cache: Cache::default(),
            adapter: gpu.name(),
            pending,
            worked: Stopwatch::default(),
            spent: Duration::ZERO,
        };
        match tuner
            .path
            .as_ref()
            .filter(|path| path.exists())
            .map(|path| Ok(serde_json::from_slice(&files::read(path)?)?))
        {
            Some(Ok(cache @ Cache { version: 1, .. })) => tuner.cache = cache,
            Some(Err(cause)) => tuner.complain("read", cause),
            _ => {}
        }
        tuner
    }

    /// If `dispatch` has been tuned, makes it the variant that was found best, with none left to try.
    pub fn recall(&self, dispatch: &mut Dispatch) -> Result<()> {
        if let Some(choice) = self.cache.choices.get(&self.key(dispatch))
            && let Some(best) = std::mem::take(&mut dispatch.variants).get(choice.wrapping_sub(1))
        {
            *dispatch = Dispatch { label: dispatch.label.clone(), ..best.build()? };
        }
        Ok(())
    }

    /// A timing blocks its thread, so in a browser it never is.
    pub fn is_due(&self) -> bool {
        host::CAN_BLOCK && self.worked.total() >= PATIENCE && 10 * self.spent < self.worked.total()
    }

    /// Tunes the heaviest launch that is left, and gives its place and its replacement.
    pub fn tune_next(&mut self, gpu: &Gpu) -> Result<Option<([usize; 2], Launch)>> {
        self.pending.order_by(|a, b| a.work.total_cmp(&b.work));
        let (Some(Candidate { mut dispatch, buffers, place, .. }), start) = (self.pending.pop(), Instant::now()) else {
            return Ok(None);
        };
        if !self.cache.choices.contains_key(&self.key(&dispatch)) {
            match fastest(gpu, &dispatch, &buffers) {
                Ok(choice) => {
                    self.cache.choices.insert(self.key(&dispatch), choice);
                    self.save().unwrap_or_else(|cause| self.complain("written", cause));
                }
                // The job itself fits, and goes on with the default.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                Err(error) => return Err(error),
            }
        }
        self.recall(&mut dispatch)?;
        self.spent += start.elapsed();
        Ok(Some((place, gpu.launch(&dispatch, &buffers)?)))
    }

    fn key(&self, dispatch: &Dispatch) -> String {
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(format!("{}\n{}", self.adapter, dispatch.source).as_bytes()))
    }

    fn save(&mut self) -> std::io::Result<()> {
        let Some((path, folder)) = self.path.as_ref().and_then(|path| Some((path, path.parent()?))) else {
            return Ok(());
        };
        files::create_dir_all(folder)?;
        self.cache.version = 1;
        host::whole::replace(path, |file| Ok(serde_json::to_writer(file, &self.cache)?))
    }

    fn complain(&self, verb: &str, cause: std::io::Error) {
        let path = self.path.clone().unwrap_or_default();
        let notice =
            format!("the tuning cache {} cannot be {verb} ({cause}); results are not affected", path.display());
        super::notices::post(notice);
    }
}

/// 0 if the default is the fastest, else the variant's number.
fn fastest(gpu: &Gpu, dispatch: &Dispatch, buffers: &[wgpu::Buffer]) -> Result<usize> {
    let (mut least, expected) = trial(gpu, dispatch, buffers)?;
    let mut choice = 0;
    for (index, variant) in dispatch.variants.iter().enumerate() {
        // A variant that fails, or that gives other bits, is simply not chosen.
        if let Ok((seconds, results)) = variant.build().and_then(|variant| trial(gpu, &variant, buffers))
            && results == expected
            && seconds < 0.97 * least
        {
            least = seconds;
            choice = index + 1;
        }
    }
    Ok(choice)
}

/// Times a dispatch on stand-ins for the buffers that it writes, and gives a hash of what it wrote to each.
fn trial(gpu: &Gpu, dispatch: &Dispatch, buffers: &[wgpu::Buffer]) -> Result<(f64, Vec<u64>)> {
    let written: Vec<usize> = (0..buffers.len()).filter(|&binding| dispatch.bindings[binding].1).collect();
    let needed = written.iter().map(|&binding| buffers[binding].size()).sum();
    if gpu.allowance(needed) < needed {
        return Err(gpu.out_of_memory());
    }
    let mut buffers = buffers.to_vec();
    for &binding in &written {
        buffers[binding] = gpu.guarded(|| Ok(gpu.storage("trial", buffers[binding].size() as usize)))?;
    }
    let launch = [gpu.launch(dispatch, &buffers)?];
    gpu.time(&launch)?;
    let hash = |&binding: &usize| {
        let bytes = gpu.read(&buffers[binding], buffers[binding].size() as usize).block_on()?;
        Ok(xxhash_rust::xxh3::xxh3_64(&bytes))
    };
    let hashes = written.iter().map(hash).collect::<Result<_>>()?;
    Ok((gpu.time(&launch)?.min(gpu.time(&launch)?).min(gpu.time(&launch)?), hashes))
}
