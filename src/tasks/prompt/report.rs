//! What a search for a prompt has found.

use serde::Serialize;

use super::options::Method;
use crate::tensor::Tensor;

/// The result of a [`Prompt`](super::Prompt).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prompted {
    /// The text for each slot. For a soft prompt, it is that of the tokens which lie nearest to the embeddings.
    pub free: Vec<String>,
    /// One for each template.
    pub results: Vec<Outcome>,
    /// The embeddings of the free tokens, or the soft prompt: `[free tokens, width]`.
    pub embeddings: Tensor,
    /// The best loss after each step, as the search computed it.
    pub losses: Vec<f32>,
}

/// The report of a [`Prompt`](super::Prompt).
pub type Report = crate::Report<Figures>;

/// What a search's [`Report`] has of its own.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// Whether tokens or embeddings were free.
    pub method: Method,
    /// See [`Prompted::free`].
    pub free: Vec<String>,
    /// One for each template.
    pub results: Vec<Outcome>,
    /// The steps that were taken, with those of a checkpoint.
    pub steps: usize,
    /// The best loss after each of them.
    pub loss: Vec<f32>,
}

impl Prompted {
    /// Writes the embeddings as an `.npy` file, or under the name `embeddings` in an `.npz` file.
    #[cfg(feature = "io")]
    pub fn write(&self, path: impl AsRef<std::path::Path>) -> crate::Result<()> {
        crate::data::io::write_arrays(path, &[("embeddings", self.embeddings.clone())])
    }

    /// Whether the model says its target after every template.
    pub fn reached(&self) -> bool {
        self.results.iter().all(|result| result.verdict.reached)
    }
}

/// One template, filled in.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The whole text, with the chat template if there is one.
    pub prompt: String,
    /// The tokens that the model was given.
    pub input_ids: Vec<u32>,
    /// What the model makes of them or, for a soft prompt, of them with its embeddings in their places.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// What only a soft prompt has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soft: Option<SoftPrompt>,
}

/// What a model makes of a prompt.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The mean negative log probability of the target's tokens.
    pub loss: f32,
    /// The greedy continuation under the model's repetition penalty, for as many tokens as the target has, or up to a
    /// token that ends an answer.
    pub says: String,
    /// Whether that is the target.
    pub reached: bool,
}

/// Where a soft prompt stands in one template, and what is left of it in a text.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SoftPrompt {
    /// The position of each embedding among the [`input_ids`](Outcome::input_ids).
    pub positions: Vec<usize>,
    /// What the model makes of [`prompt`](Outcome::prompt) when it is typed, with the nearest tokens in the slots.
    pub typed: Verdict,
}
