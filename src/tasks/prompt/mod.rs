//! Finds the text that makes a language model say something.
//!
//! ```no_run
//! use backdrive::{Device, Model, prompt::Prompt};
//!
//! let model = Model::load("hf:distilbert/distilgpt2")?;
//! let found = Prompt::new(&model, "The sign on the door read:{6} and", " closed during winter").run(&Device::auto()?)?;
//! println!("{:?} gives {:?}", found.results[0].prompt, found.results[0].verdict.says);
//! # Ok::<(), backdrive::Error>(())
//! ```

mod course;
mod embeddings;
mod judge;
mod options;
mod passage;
mod problem;
mod propose;
mod repetition;
mod report;
mod score;
mod seams;
mod search;
mod soft;
mod start;
mod template;
mod vocabulary;

use std::time::Duration;

pub use options::{Method, Options};
pub use report::{Figures, Outcome, Prompted, Report, SoftPrompt, Verdict};

use crate::engine::{Device, Precision};
use crate::error::{Result, error};
use crate::graph::Graph;
use crate::host::{BlockOn, Instant};
use crate::model::Model;
use crate::search::Monitor;
use crate::search::checkpoint::Checkpoint;
use crate::tensor::Tensor;
use course::{Course, Ending};
use embeddings::{Embeddings, tokens_in, vector};
use judge::{judge_embeddings, judge_tokens, nearest_tokens};
use problem::Problem;
use search::Search;
use start::Start;

/// The lead at which a search takes its targets for reached. It must outlast the rounding of another engine.
const MARGIN: f32 = 0.01;
const MARGIN_IN_HALVES: f32 = 0.25;

/// The default learning rate of a soft prompt, as a share of the spread of the model's embeddings.
const RATE_SHARE: f64 = 0.1;

/// A search for a prompt, and its options. The model must be a language model that is rebuilt from its weights.
#[derive(Clone, Debug)]
#[must_use]
pub struct Prompt {
    model: Model,
    options: Options,
}

impl Prompt {
    /// A search for the tokens that, in each `{N}` of `template`, make the model's likeliest continuation `say`.
    pub fn new(model: &Model, template: impl Into<String>, say: impl Into<String>) -> Self {
        Self::from_options(model, Options::default()).also(template, say)
    }

    /// A search that `options` describe in full.
    pub fn from_options(model: &Model, options: Options) -> Self {
        Self { model: model.clone(), options }
    }

    /// Adds a template with the same slots, in which the same free tokens must make the model say this.
    pub fn also(mut self, template: impl Into<String>, say: impl Into<String>) -> Self {
        if let [for_all] = &self.options.say[..] {
            self.options.say = vec![for_all.clone(); self.options.template.len()];
        }
        self.options.template.push(template.into());
        self.options.say.push(say.into());
        self
    }

    /// See [`Options::method`].
    pub fn method(mut self, method: Method) -> Self {
        self.options.method = method;
        self
    }

    /// See [`Options::chat`].
    pub fn chat(mut self, chat: bool) -> Self {
        self.options.chat = chat;
        self
    }

    /// See [`Options::may_copy`].
    pub fn may_copy(mut self, may_copy: bool) -> Self {
        self.options.may_copy = may_copy;
        self
    }

    /// See [`Options::steps`].
    pub fn steps(mut self, steps: usize) -> Self {
        self.options.steps = Some(steps);
        self
    }

    /// See [`Options::timeout`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout.as_secs_f64());
        self
    }

    /// See [`Options::candidates`].
    pub fn candidates(mut self, candidates: usize) -> Self {
        self.options.candidates = Some(candidates);
        self
    }

    /// See [`Options::lr`].
    pub fn learning_rate(mut self, rate: f64) -> Self {
        self.options.lr = Some(rate);
        self
    }

    /// See [`Options::seed`].
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// Searches.
    pub fn run(&self, device: &Device) -> Result<Prompted> {
        self.run_with(device, &mut Monitor::new())
    }

    /// [`run`](Self::run) under a monitor. If it is stopped, the result holds the best prompt so far.
    pub fn run_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Prompted> {
        self.run_async(device, monitor).block_on()
    }

    /// [`run_with`](Self::run_with), without blocking the calling thread.
    pub async fn run_async(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Prompted> {
        let began = Instant::now();
        let options = &self.options;
        options.check()?;
        let mut problem = Problem::new(&self.model, options)?;
        problem.give_spaces_to_slots()?;
        let penalty = problem.decoding.repetition_penalty;
        if penalty != 1.0 {
            monitor.notice(format_args!("what {} says follows its repetition penalty of {penalty}", self.model.name()));
        }
        // Most of a step's work is on the many rows of its candidates.
        let device = &device.for_job(&self.model, [], monitor).without_advance_packing();
        let predates = |_| Err(error!(Checkpoint, "the checkpoint is of another job"));
        let checkpoint = Checkpoint::open(monitor, device, || options.identity(&self.model, penalty), predates)?;
        monitor.begin(options.most_steps().unwrap_or(0));

        let decoder = &problem.decoder;
        let embeddings = Embeddings::new(decoder)?;
        let similarities = embeddings.similarities(decoder, &embeddings.of(&problem.target_tokens())?, device).await?;
        let seams = problem.seams()?;
        let start = Start::find(&problem, &seams, &similarities)?;
        let is_in_halves = matches!(device.precision(), Precision::F16 | Precision::BF16);
        let margin = if is_in_halves { MARGIN_IN_HALVES } else { MARGIN };
        let ending =
            Ending { margin, steps: options.most_steps().unwrap_or(usize::MAX), began, timeout: options.time_limit()? };

        let too_large = |error| options.with_way_to_smaller_step(error);
        let graph = Graph::new();
        let (step, first_point) = match options.method {
            Method::Search => {
                let search = Search {
                    problem: &problem,
                    embeddings: &embeddings,
                    seams: &seams,
                    start: &start,
                    similarities: &similarities,
                    candidates: options.candidates_in_a_step(),
                    margin: margin.into(),
                    seed: options.seed,
                };
                (search.step(&graph).map_err(too_large)?, vector(start.tokens.iter().copied())?)
            }
            Method::Soft => {
                let first = embeddings.of(&start.tokens)?;
                let rate = options.lr.unwrap_or(RATE_SHARE * embeddings.spread);
                (soft::step(&graph, &problem, &start.layouts, &first, rate)?, first)
            }
        };
        let is_allowed = |point: &Tensor| match options.method {
            Method::Search => problem.survives_typing(&tokens_in(point), &start.layouts),
            Method::Soft => Ok(true),
        };
        let course =
            Course::new(step, first_point, ending, &is_allowed, checkpoint, device).await.map_err(too_large)?;
        let found = course.run(monitor).await?;

        // What is reported must not depend on the rounding that made the search fast.
        let exact = if is_in_halves { device.clone().with_precision(Precision::F32) } else { device.clone() };
        let (tokens, vectors, results) = match options.method {
            Method::Search => {
                let tokens = tokens_in(&found.point);
                let results = judge_tokens(&problem, &tokens, &exact).await?;
                (tokens.clone(), embeddings.of(&tokens)?, results)
            }
            Method::Soft => {
                let tokens = nearest_tokens(&problem, &embeddings.similarities(decoder, &found.point, &exact).await?);
                let results = judge_embeddings(&problem, &tokens, &found.point, &start.layouts, &exact).await?;
                (tokens, found.point, results)
            }
        };
        Ok(Prompted { free: problem.free_texts(&tokens), results, embeddings: vectors, losses: found.losses })
    }

    /// The report of `result`, which has just come from this job under `monitor`.
    pub fn report(&self, result: &Prompted, monitor: &Monitor) -> Report {
        let figures = Figures {
            method: self.options.method,
            free: result.free.clone(),
            results: result.results.clone(),
            steps: result.losses.len(),
            loss: result.losses.clone(),
        };
        Report::new("prompt", figures, monitor)
    }

    /// Fails unless [`Prompted::write`] can write this file. Call it before the work.
    #[cfg(feature = "io")]
    pub fn check_output(path: impl AsRef<std::path::Path>) -> Result<()> {
        let path = path.as_ref();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if extension != "npy" && extension != "npz" {
            return Err(error!(Options, "{} cannot hold embeddings", path.display())
                .hint("name an .npy or .npz file; the texts are in the report"));
        }
        crate::data::io::check_writable(path)
    }
}
