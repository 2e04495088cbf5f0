//! What a search for a prompt can be told.

use std::time::Duration;

use crate::error::{Error, ErrorKind, Remedy, Result, ensure, error};
use crate::identity::Identity;
use crate::model::Model;
use crate::options::{options, spelling, words};

const STEPS: usize = 500;
const CANDIDATES: usize = 24;
const MOST_CANDIDATES: usize = 4096;

/// What is free in the slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Tokens, so that the result can be typed.
    #[default]
    Search,
    /// Embeddings, which need not be any token's.
    Soft,
}

words!(Method { Search => "search", Soft => "soft" });

options! {
    /// The options of a [`Prompt`](super::Prompt).
    pub struct Options {
        /// A text in which each {N} is a slot for N free tokens, and {{ and }} are braces; several share their free tokens.
        #[serde(with = "spelling::one_or_many")]
        #[arg(long, value_name = "TEXT", required = true, allow_hyphen_values = true)]
        pub template: Vec<String>,
        /// What the model should go on with, exactly, so with its leading space; one for each template, or one for all.
        #[serde(with = "spelling::one_or_many")]
        #[arg(long, value_name = "TEXT", required = true, allow_hyphen_values = true)]
        pub say: Vec<String>,
        /// Search for tokens, or tune embeddings.
        #[arg(long)]
        pub method: Method = Method::Search,
        /// Take a template as the user's turn in the model's chat template.
        #[arg(long)]
        pub chat: bool,
        /// Let a free text hold the target's words of four letters or more.
        #[arg(long)]
        pub may_copy: bool,
        /// The most steps, with those of a checkpoint [default: 500, or no limit with a timeout].
        #[arg(long, value_name = "N")]
        pub steps: Option<usize>,
        /// Begin no further step after this many seconds.
        #[arg(long, value_name = "SECONDS", value_parser = crate::options::parse::seconds, allow_negative_numbers = true)]
        pub timeout: Option<f64>,
        /// The least number of candidates in a step of the search [default: 24].
        #[arg(long, value_name = "N")]
        pub candidates: Option<usize>,
        /// Adam's learning rate for a soft prompt [default: a tenth of the spread of the model's embeddings].
        #[arg(long, value_name = "RATE")]
        pub lr: Option<f64>,
        /// The seed of the proposals.
        #[arg(skip)]
        pub seed: u64,
    }
}

impl Options {
    pub(super) fn check(&self) -> Result<()> {
        let candidates = self.candidates_in_a_step();
        ensure!(
            (1..=MOST_CANDIDATES).contains(&candidates),
            Options,
            "a step takes 1 to {MOST_CANDIDATES} candidates, not {candidates}"
        );
        if let Some(rate) = self.lr {
            ensure!(
                rate > 0.0 && rate <= 1e6,
                Options,
                "the learning rate must be above 0 and at most 1e6, not {rate}"
            );
        }
        let is_soft = self.method == Method::Soft;
        ensure!(is_soft || self.lr.is_none(), Options, "only a soft prompt has a learning rate");
        ensure!(!is_soft || self.candidates.is_none(), Options, "a soft prompt has no candidates");
        self.time_limit().map(drop)
    }

    pub(super) fn most_steps(&self) -> Option<usize> {
        self.steps.or(self.timeout.is_none().then_some(STEPS))
    }

    pub(super) fn candidates_in_a_step(&self) -> usize {
        self.candidates.unwrap_or(CANDIDATES)
    }

    /// Adds the way out to the error of a search whose step is too large.
    pub(super) fn with_way_to_smaller_step(&self, error: Error) -> Error {
        // A refusal for want of memory has its own way out, which names the amount.
        if self.method == Method::Soft || error.kind() != ErrorKind::Limit {
            return error;
        }
        let candidates = self.candidates_in_a_step();
        error
            .at(format_args!("a step of {candidates} candidates"))
            .hint("take fewer candidates or free tokens, or a shorter target")
            .remedy(Remedy::FewerCandidates)
    }

    pub(super) fn time_limit(&self) -> Result<Option<Duration>> {
        let limit = |seconds: f64| {
            Duration::try_from_secs_f64(seconds).map_err(|_| error!(Options, "a timeout cannot be {seconds} seconds"))
        };
        self.timeout.map(limit).transpose()
    }

    /// The steps and the time are no part of it, so that a search can be given more of either.
    pub(super) fn identity(&self, model: &Model, repetition_penalty: f64) -> Identity {
        let Self { template: templates, say, method, chat, may_copy, steps: _, timeout: _, candidates, lr, seed } =
            self;
        let mut identity = Identity::new("prompt");
        model.identify(&mut identity);
        for (index, (template, say)) in templates.iter().zip(say.iter().cycle()).enumerate() {
            identity.set(format!("template/{index}"), template);
            identity.set(format!("say/{index}"), say);
        }
        identity.option("soft", *method == Method::Soft, false);
        identity.option("chat", *chat, false);
        identity.option("may_copy", *may_copy, false);
        identity.optional("candidates", *candidates);
        identity.optional("learning_rate", *lr);
        identity.option("repetition_penalty", repetition_penalty, 1.0);
        identity.option("seed", *seed, 0);
        identity
    }
}
