//! The arguments that several commands share.

use std::path::{Path, PathBuf};

use backdrive::data::{Output, Sources};
use backdrive::{Device, DeviceOptions, Model, Monitor, Precision, Report, Result, Tensors, Texts, io};
use serde::Serialize;

use crate::claims::Claims;
use crate::models::ModelArgs;
use crate::terminal::{self, notice};

/// What every command that computes takes.
#[derive(clap::Args)]
pub(super) struct Common {
    /// Write the result to this file
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub out: Option<PathBuf>,
    /// Write the run's figures as JSON
    #[arg(long, value_name = "FILE.json", help_heading = "Results")]
    pub report: Option<PathBuf>,
    /// Seed of the random numbers, where a command draws any
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Running")]
    pub seed: u64,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Common {
    /// Fails unless `--out`, as arrays or a picture, and `--report` can be written. Call it before the work.
    pub fn check(&self) -> Result<()> {
        self.out.iter().try_for_each(io::check_output)?;
        self.check_writable()
    }

    /// The same for a command whose `--out` has a format of its own.
    pub fn check_writable(&self) -> Result<()> {
        self.out.iter().chain(&self.report).try_for_each(|path| io::check_writable(path))
    }

    /// Loads the model of a command that reads only `sources`, and makes sure that its results can be written safely.
    pub fn checked_model(&self, model: ModelArgs, sources: &Sources) -> Result<Model> {
        self.check()?;
        let model = model.load()?.with_seed(self.seed);
        self.claims(&model)?.reads("--input", sources.paths())?;
        Ok(model)
    }

    /// The model's files, `--out` and `--report`, to which a command adds every other file that it reads or writes.
    pub fn claims(&self, model: &Model) -> Result<Claims> {
        Claims::new(model)?.writes("--out", &self.out)?.writes("--report", &self.report)
    }

    /// Fails unless the format of `--out` can hold arrays of these names and shapes. Call it before the work.
    pub fn check_fits(&self, model: &Model, shapes: impl Fn() -> Result<Vec<(String, Vec<usize>)>>) -> Result<()> {
        self.out.iter().try_for_each(|path| Output::new(path, model).check(&shapes()?))
    }

    pub fn device(&self) -> Result<Device> {
        open(&self.device)
    }

    /// Writes `--report`, if it was asked for. Call it before writing `--out`, which a failed command must leave as it was.
    pub fn write_report(&self, mut report: Report<impl Serialize>) -> Result<()> {
        let Some(path) = &self.report else { return Ok(()) };
        // Ctrl-C may have come after the job's last look at it.
        report.interrupted |= terminal::interrupted();
        io::write_bytes(&terminal::spared(path), report.to_json().as_bytes())
    }

    /// `--out`, or after Ctrl-C the file that takes its place.
    pub fn spared_out(&self) -> Option<PathBuf> {
        self.out.as_deref().map(terminal::spared)
    }

    /// Writes `--out`, if it was asked for.
    pub fn write_arrays(&self, model: &Model, arrays: Tensors) -> Result<()> {
        self.spared_out()
            .map_or(Ok(()), |path| Output::new(path, model).write(&Vec::from_iter(arrays), &mut terminal::notices()))
    }
}

/// The device, with a notice if it lacks the precision that was asked for.
pub(super) fn open(options: &DeviceOptions) -> Result<Device> {
    let device = options.open()?;
    match options.precision {
        Some(Precision::F64) => notice("the job runs in float64, on the CPU"),
        Some(wanted @ (Precision::F16 | Precision::BF16)) if device.precision() != wanted => {
            let kind = if wanted == Precision::F16 { "half precision" } else { "bfloat16 instructions" };
            notice(format_args!("this device has no {kind}, so the job runs in f32"));
        }
        _ => {}
    }
    Ok(device)
}

#[derive(clap::Args)]
pub(super) struct InputArgs {
    /// Arrays by name from an .npz file, a .csv or .xlsx table, one .npy file, picture or WAV file, a folder of pictures, or NAME=1,2,3; repeat it for more
    #[arg(long, value_name = "[NAME=]FILE")]
    input: Vec<PathBuf>,
    /// A text for a model that comes with a tokenizer; repeat it for a batch
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    text: Vec<String>,
    /// The second text of each --text, or one for all
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true, requires = "text")]
    pair: Vec<String>,
    /// What a language model should say after each --text, or after all; a goal reads it as cross_entropy(logits, said)
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true, requires = "text")]
    say: Vec<String>,
    /// Each --text is the user's turn in the model's chat template
    #[arg(long, requires = "text")]
    chat: bool,
}

impl InputArgs {
    pub fn sources(&self) -> Sources {
        self.files().texts(self.texts())
    }

    /// The sources without the texts.
    pub fn files(&self) -> Sources {
        sources_in(&self.input)
    }

    pub fn texts(&self) -> Texts {
        let texts = self.text.iter().fold(Texts::new().chat(self.chat), Texts::text);
        let texts = self.pair.iter().fold(texts, Texts::pair);
        self.say.iter().fold(texts, Texts::say)
    }

    pub fn has_text(&self) -> bool {
        !self.text.is_empty()
    }
}

/// What arguments of the form `[NAME=]FILE` give.
pub(super) fn sources_in(arguments: impl IntoIterator<Item: AsRef<Path>>) -> Sources {
    arguments.into_iter().fold(Sources::new(), Sources::argument)
}

#[derive(clap::Args)]
pub(super) struct CheckpointArgs {
    /// Save the run here every few seconds and on Ctrl-C; the same command goes on from it
    #[arg(long, value_name = "FILE", help_heading = "Running")]
    pub checkpoint: Option<PathBuf>,
}

impl CheckpointArgs {
    /// [`terminal::monitor`] with the checkpoint.
    pub fn monitor(&self) -> Result<Monitor<'static>> {
        self.checkpoint.iter().try_for_each(|path| io::check_writable(path))?;
        Ok(self.checkpoint.iter().fold(terminal::monitor(), Monitor::checkpoint))
    }
}

/// Says that these options of an update rule do nothing.
pub(super) fn note_idle(options: Vec<&str>) {
    for option in options {
        notice(format_args!("--{option} has no effect on this --optimizer"));
    }
}

/// In lower case, or nothing.
pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
