//! `backdrive attack --swaps`

use std::path::{Path, PathBuf};

use backdrive::swaps::{self, Swapped, Swaps, Synonyms};
use backdrive::{Result, attack, io};

use crate::arguments::Common;
use crate::models::ModelArgs;
use crate::terminal;

const HEADING: &str = "Swapped words";

/// The texts that are printed.
const TEXTS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(super) struct WordArgs {
    #[command(flatten)]
    options: swaps::Options,
    /// A text to attack; repeat it for more
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true, requires = "swaps", help_heading = HEADING)]
    text: Vec<String>,
    /// The second text of each, or one for all; it stays as it is
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true, requires = "swaps", help_heading = HEADING)]
    pair: Vec<String>,
    /// On each line a word and then its stand-ins, with commas [default: the nearest words by the model's embeddings]
    #[arg(long, value_name = "FILE", requires = "swaps", help_heading = HEADING)]
    synonyms: Option<PathBuf>,
}

/// What `--input` and `--labels` name.
pub(super) struct TextFiles<'a> {
    pub texts: &'a [PathBuf],
    pub labels: Option<&'a Path>,
}

impl WordArgs {
    pub fn are_swapped(&self) -> bool {
        self.options.swaps.is_some()
    }

    /// `shared` has the options that other attacks have too.
    pub fn run(&self, model: &ModelArgs, shared: &attack::Options, files: &TextFiles, common: &Common) -> Result<()> {
        common.out.iter().try_for_each(Swapped::check_output)?;
        common.report.iter().try_for_each(|path| io::check_writable(path))?;
        let synonyms = self.synonyms.as_ref().map(Synonyms::read).transpose()?;
        let model = model.load()?.with_seed(common.seed);
        let claims = common.claims(&model)?.reads("--input", files.texts)?;
        claims.reads("--labels", files.labels)?.reads("--synonyms", &self.synonyms)?;

        let mut options = self.options.clone();
        options.target = shared.target.clone();
        options.scores = shared.scores.clone();
        let mut job = self.text.iter().fold(Swaps::from_options(&model, options), Swaps::text);
        job = self.pair.iter().fold(job, Swaps::pair);
        job = synonyms.into_iter().fold(job, Swaps::synonyms);
        for path in files.texts {
            job = job.texts_from(path, &mut terminal::notices())?;
        }
        if let Some(path) = files.labels {
            job = job.labels_from(path, &mut terminal::notices())?;
        }

        let mut monitor = terminal::monitor();
        let swapped = job.run_with(&common.device()?, &mut monitor)?;
        print(&swapped)?;
        common.write_report(job.report(&swapped, &monitor))?;
        common.spared_out().map_or(Ok(()), |path| swapped.write(path, &mut monitor))
    }
}

fn print(swapped: &Swapped) -> Result<()> {
    for text in swapped.texts.iter().take(TEXTS_SHOWN) {
        terminal::print(format_args!("{:?}: {}", text.text, swapped.class_name(text.label)))?;
        match text.adversarial.as_ref().filter(|_| text.swaps != Some(0)) {
            Some(adversarial) => terminal::print(format_args!("  {adversarial:?}: {}", swapped.verdict(text)))?,
            None => terminal::print(format_args!("  {}", swapped.verdict(text)))?,
        }
    }
    if swapped.texts.len() > TEXTS_SHOWN {
        terminal::notice("--out FILE.html or FILE.csv holds all the texts");
    }
    terminal::print(swapped.summary())
}
