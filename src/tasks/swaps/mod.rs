//! Attacks on a text classifier: the fewest swapped words that change its answer.
//!
//! ```no_run
//! use backdrive::swaps::{Swaps, Synonyms};
//! use backdrive::{Device, Model};
//!
//! let model = Model::load("hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english")?;
//! let swapped = Swaps::new(&model, 2)
//!     .text("the story is slow and long.")
//!     .synonyms(Synonyms::parse("slow,leisurely,unhurried\nlong,lengthy,epic")?)
//!     .run(&Device::auto()?)?;
//! println!("{:?}", swapped.texts[0].adversarial);
//! # Ok::<(), backdrive::Error>(())
//! ```

#[cfg(feature = "io")]
mod files;
mod nearest;
mod options;
mod origin;
mod outcome;
mod scorer;
mod search;
mod words;
mod work;

pub use options::{Options, Report};
use origin::Origin;
pub use outcome::{Change, Swapped, SwappedText};
use scorer::Scorer;
pub use words::Synonyms;
use work::Attacking;

use crate::engine::Device;
use crate::error::{Result, ensure, error};
use crate::host::BlockOn;
use crate::model::{Label, Model, Texts};
use crate::search::{Driver, Monitor};

const NEIGHBORS: usize = 10;
const MOST_NEIGHBORS: usize = 1000;
const WIDTH: usize = 1000;

/// An attack by swapped words, and its options.
#[derive(Clone, Debug)]
#[must_use]
pub struct Swaps {
    model: Model,
    options: Options,
    texts: Vec<String>,
    pairs: Vec<String>,
    labels: Vec<Label>,
    synonyms: Option<Synonyms>,
    origin: Origin,
}

impl Swaps {
    /// Changes at most `most_swaps` words of each text, and as few as it can. All between the words stays.
    pub fn new(model: &Model, most_swaps: usize) -> Self {
        Self::from_options(model, Options { swaps: Some(most_swaps), ..Options::default() })
    }

    /// The job that `options` describe.
    pub fn from_options(model: &Model, options: Options) -> Self {
        Self {
            model: model.clone(),
            options,
            texts: Vec::new(),
            pairs: Vec::new(),
            labels: Vec::new(),
            synonyms: None,
            origin: Origin::default(),
        }
    }

    /// Adds a text.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.texts.push(text.into());
        self
    }

    /// Adds the second text of a pair, which stays as it is. Give one for each text, or one for all.
    pub fn pair(mut self, text: impl Into<String>) -> Self {
        self.pairs.push(text.into());
        self
    }

    /// Each text's true class. Without labels, it is the one that the model gives it.
    pub fn labels(self, labels: impl IntoIterator<Item = impl Into<Label>>) -> Self {
        Self { labels: labels.into_iter().map(Into::into).collect(), ..self }
    }

    /// The class that the model must give, rather than any wrong one.
    pub fn target(mut self, class: impl Into<Label>) -> Self {
        self.options.target = Some(class.into());
        self
    }

    /// What may stand in for each word. By default it is its nearest whole words by the model's embeddings, which need
    /// not mean the same.
    pub fn synonyms(self, synonyms: Synonyms) -> Self {
        Self { synonyms: Some(synonyms), ..self }
    }

    /// How many nearest words may stand in for a word, where there are no synonyms. The default is 10.
    pub fn neighbors(mut self, count: usize) -> Self {
        self.options.neighbors = Some(count);
        self
    }

    /// The most choices of two swaps that are tried for a text, and of three, and so on. The default is 1,000.
    /// Every single swap is tried.
    pub fn width(mut self, width: usize) -> Self {
        self.options.width = Some(width);
        self
    }

    /// The tensor that holds the classes' scores, or a part of it such as `logits[:, 0]`.
    pub fn scores(mut self, tensor: impl Into<String>) -> Self {
        self.options.scores = Some(tensor.into());
        self
    }

    /// Attacks every text.
    pub fn run(&self, device: &Device) -> Result<Swapped> {
        self.run_with(device, &mut Monitor::new())
    }

    /// [`run`](Self::run), with progress in texts. If it is stopped, the result holds those that are finished.
    pub fn run_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Swapped> {
        self.run_async(device, monitor).block_on()
    }

    /// [`run_with`](Self::run_with), without blocking the calling thread.
    pub async fn run_async(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Swapped> {
        self.check()?;
        ensure!(monitor.checkpoint_path().is_none(), Options, "an attack by swapped words keeps no checkpoint");
        let device = device.for_job(&self.model, [], monitor);
        let mut scorer = Scorer::new(&self.model, self.options.scores.as_deref(), &device)?;
        // The first text shows what the classes are, so that a wrong label is refused before any search.
        scorer.alone(&self.texts[0], self.pair_of(0)).await?;
        let reading = scorer.reading.as_ref().ok_or_else(|| error!(Model, "{} has no scores", self.model.name()))?;
        monitor.remark(&reading.remark);
        let classes = reading.classes.clone();
        if self.labels.is_empty() {
            self.origin.check_no_labels(&classes)?;
        }
        let at_text = |(index, place): (usize, Result<usize>)| {
            place.map_err(|error| error.at("its label").at(self.place_of(index)))
        };
        let labels = classes.each_place(&self.labels).enumerate().map(at_text).collect::<Result<_>>()?;
        let target = self.options.target.clone().map(|target| classes.place(target)).transpose()?;

        let nearest;
        let synonyms = match &self.synonyms {
            Some(listed) => {
                listed.remark(&self.texts, monitor);
                listed
            }
            None => {
                let count = self.options.neighbors.unwrap_or(NEIGHBORS);
                monitor.notice(format_args!(
                    "with no synonyms given, a word's stand-ins are its {count} nearest words, which may mean its opposite"
                ));
                nearest = nearest::synonyms(&self.model, &self.texts, count).await?;
                &nearest
            }
        };

        let target_number = target.map(|place| classes.number(place));
        let done = Swapped { texts: Vec::new(), most_swaps: self.most_swaps(), target: target_number, classes };
        let mut work = Attacking { job: self, synonyms, scorer, labels, target, current: None, done };
        monitor.begin(self.texts.len());
        Driver::new().drive(&mut work, monitor).await?;
        let finished = work.done.texts.len();
        if finished < self.texts.len() {
            monitor
                .notice(format_args!("stopped early: the result covers {finished} of the {} texts", self.texts.len()));
        }
        Ok(work.done)
    }

    fn check(&self) -> Result<()> {
        let count = self.texts.len();
        ensure!(count > 0, Input, "no text is given");
        ensure!(self.most_swaps() > 0, Options, "at least 1 swap must be allowed");
        ensure!(self.options.width != Some(0), Options, "the width must be at least 1");
        self.synonyms.iter().try_for_each(Synonyms::check)?;
        let pairs = self.pairs.len();
        ensure!(pairs <= 1 || pairs == count, Input, "there are {pairs} second texts for {count} texts");
        if pairs == 0 {
            self.origin.check_no_pairs()?;
        }
        let labels = self.labels.len();
        ensure!(labels == 0 || labels == count, Input, "there are {labels} labels for {count} texts");
        if let Some(neighbors) = self.options.neighbors {
            ensure!(self.synonyms.is_none(), Options, "give synonyms or a number of neighbors, not both");
            let is_valid = (1..=MOST_NEIGHBORS).contains(&neighbors);
            ensure!(is_valid, Options, "there must be 1 to {MOST_NEIGHBORS} neighbors, not {neighbors}");
        }
        // A text that the model cannot read must not end the job after hours.
        for index in 0..count {
            self.model.tokenize_one(&self.row(index)).map_err(|error| error.at(self.place_of(index)))?;
        }
        Ok(())
    }

    fn most_swaps(&self) -> usize {
        self.options.swaps.unwrap_or(0)
    }

    fn place_of(&self, index: usize) -> String {
        self.origin.place(index, self.texts.len())
    }

    fn pair_of(&self, index: usize) -> Option<&str> {
        self.pairs.get(index).or(self.pairs.first()).map(String::as_str)
    }

    fn row(&self, index: usize) -> Texts {
        self.pair_of(index).into_iter().fold(Texts::new().text(&self.texts[index]), Texts::pair)
    }
}
