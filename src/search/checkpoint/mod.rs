//! A job's whole state in one file. `docs/formats.md` describes the format.

mod file;
mod lock;
mod replay;
mod state;
mod values;
pub(crate) mod version_1;

use std::path::{Path, PathBuf};
use std::time::Duration;

use file::Contents;
use lock::Lock;
pub(crate) use state::{HostState, MachineState, Saved, misfit};

use crate::engine::Device;
use crate::error::{Error, Result, error};
use crate::host::{Instant, files, whole};
use crate::identity::Identity;
use crate::search::monitor::Monitor;

const INTERVAL: Duration = Duration::from_secs(3);

/// How many of the differences from another job a refusal names.
const DIFFERENCES: usize = 4;

/// The checkpoint of one job. If the caller asked for none, it is never due and saving does nothing.
#[derive(Default)]
pub(crate) struct Checkpoint {
    target: Option<Target>,
    /// Whether the job goes on from a file.
    pub resumed: bool,
    /// If that file does not name its job, the device that it names. The task must then judge what it holds again, or
    /// do that work anew.
    pub unconfirmed_from: Option<String>,
    /// Whether just one of that file and this job is in float64, so that their losses cannot be compared.
    pub changed_precision: bool,
    /// The task's own state: as it was saved when the job resumes, else empty. Each save stores it as it then is.
    pub host: HostState,
    /// The machine that was running, until a stepper takes it over.
    pub machine: Option<MachineState>,
}

/// The file that a job saves to.
struct Target {
    path: PathBuf,
    job: Identity,
    device: String,
    next_save: Instant,
    /// `None` on a file system that has no locks.
    _lock: Option<Lock>,
}

impl Checkpoint {
    /// Takes the monitor's checkpoint for this job alone, makes sure that it can be written, and reads it if it exists.
    ///
    /// `identify` gives everything that decides the job's result, and is called only if there is a checkpoint.
    /// `migrate` names the state in a file of version 1.
    pub fn open(
        monitor: &mut Monitor,
        device: &Device,
        identify: impl FnOnce() -> Identity,
        migrate: impl FnOnce(version_1::Unnamed) -> Result<Saved>,
    ) -> Result<Self> {
        let Some(path) = monitor.checkpoint_path().map(PathBuf::from) else { return Ok(Self::default()) };
        if path.exists() && !path.is_file() {
            return Err(left_alone(
                &path,
                error!(Checkpoint, "this is no backdrive checkpoint, nor any ordinary file"),
            ));
        }
        whole::check_writable(&path)?;
        let _lock = Lock::take(&path, monitor)?;
        let precision = device.precision().name().to_uppercase();
        let device = format!("{} in {precision}", device.name());
        let target = Target { path, job: identify(), device, next_save: Instant::now() + INTERVAL, _lock };
        if !target.path.exists() {
            return Ok(Self { target: Some(target), ..Self::default() });
        }
        let loaded = target.load(migrate, monitor).map_err(|error| left_alone(&target.path, error))?;
        Ok(Self { target: Some(target), ..loaded })
    }

    /// Whether the caller asked for a checkpoint.
    pub fn wanted(&self) -> bool {
        self.target.is_some()
    }

    /// Whether it is time to save.
    pub fn due(&self) -> bool {
        self.target.as_ref().is_some_and(|target| Instant::now() >= target.next_save)
    }

    /// Replaces the file, whole or not at all, with `host` and the state of a machine that is part-way.
    pub fn save(&mut self, machine: Option<&MachineState>) -> Result<()> {
        let Some(target) = &mut self.target else { return Ok(()) };
        let start = Instant::now();
        file::write(&target.path, &target.job, &target.device, &self.host, machine)
            .map_err(|error| error.at(target.path.display()))?;
        // A large state is saved less often, so that saving takes at most a tenth of the time.
        target.next_save = Instant::now() + INTERVAL.max(start.elapsed() * 9);
        Ok(())
    }

    /// Names the file in a reason not to resume from it, and gives the way out.
    pub fn refusal(&self, error: Error) -> Error {
        match &self.target {
            Some(target) => left_alone(&target.path, error),
            None => error,
        }
    }
}

impl Target {
    /// Copies the file to a new name beside it, since a job that begins again will replace it.
    fn keep_aside(&self) -> Result<PathBuf> {
        let named = |number: usize| {
            let mut name = self.path.clone().into_os_string();
            name.push(format!(".earlier-{number}"));
            PathBuf::from(name)
        };
        let free = (1..).map(named).find(|path| !path.exists()).unwrap_or_default();
        let copied = whole::write(&free, |to| std::io::copy(&mut files::File::open(&self.path)?, to).map(drop));
        copied.map_err(|error| error.at(free.display()))?;
        Ok(free)
    }

    /// What the file holds, or an empty checkpoint if the job must begin again.
    fn load(
        &self,
        migrate: impl FnOnce(version_1::Unnamed) -> Result<Saved>,
        monitor: &mut Monitor,
    ) -> Result<Checkpoint> {
        let (saved_on, contents) = file::read(&self.path)?;
        let confirmed = matches!(contents, Contents::Named { .. });
        let Saved { host, machine } = match contents {
            Contents::Named { job, saved } if self.job.differences(&job).is_empty() => saved,
            Contents::Named { job, .. } if self.job.is_revision_of(&job) => {
                let kept = self.keep_aside()?;
                monitor.notice(format_args!(
                    "the checkpoint {} is from a release that read this job's classes or samples differently, so \
                     the job starts again; the old file is kept as {}",
                    self.path.display(),
                    kept.display()
                ));
                return Ok(Checkpoint::default());
            }
            Contents::Named { job, .. } => return Err(another_job(&self.job.differences(&job))),
            Contents::Unnamed(unnamed) => migrate(unnamed)?,
        };
        monitor.notice(format_args!("going on from the checkpoint {}", self.path.display()));
        if !confirmed {
            monitor.notice(
                "it has format version 1, so its job could not be confirmed: \
                 what it holds counts only as far as this job gives it again",
            );
        }
        if saved_on != self.device {
            monitor.notice(format_args!("it was saved on {saved_on}, so the last bits of the result may differ"));
        }
        let is_double = |device: &str| device.ends_with(" in F64");
        let changed_precision = is_double(&saved_on) != is_double(&self.device);
        let unconfirmed_from = (!confirmed).then_some(saved_on);
        Ok(Checkpoint { target: None, resumed: true, unconfirmed_from, changed_precision, host, machine })
    }
}

fn another_job(differences: &[&str]) -> Error {
    let shown = differences[..differences.len().min(DIFFERENCES)].join("`, `");
    let more = if differences.len() > DIFFERENCES { " and more" } else { "" };
    error!(Checkpoint, "the checkpoint is of another job, which differs in `{shown}`{more}")
}

fn left_alone(path: &Path, error: Error) -> Error {
    error.at(path.display()).hint("the file was left alone; name another checkpoint file, or delete it to start again")
}
