//! Trained networks. Every source yields the same plain list of nodes and weights, which one lowering reads.

mod assign;
mod builder;
mod bytes;
mod choices;
mod classes;
mod cut;
mod decoder;
mod doubles;
mod element;
mod files;
mod formula;
#[cfg(feature = "hub")]
mod hub;
mod info;
mod join;
mod label;
mod layers;
mod load;
mod lower;
mod missing;
mod network;
mod onnx;
mod ops;
mod own_label;
mod package;
mod preprocess;
mod samples;
mod text;
mod timm;
mod transformer;
mod trees;
mod weights;

use std::path::PathBuf;
use std::sync::Arc;

pub use builder::{Layer, ModelBuilder};
pub use classes::{Classes, Label};
pub(crate) use cut::Inner;
pub(crate) use decoder::{Branches, Cache, Decoded, Decoder, EMBEDDINGS, POSITIONS};
pub(crate) use formula::Formula;
pub use info::{Layout, TensorInfo};
pub use layers::Sliding;
use network::Network;
pub(crate) use own_label::Stored;
pub use preprocess::Preprocess;
pub(crate) use samples::Lowering;
pub(crate) use text::{CHAT_MARK, Decoding, IGNORED_LABEL, SAID, continues_texts};
pub use text::{NextToken, Texts, Tokenized};

use crate::error::{Error, Remedy, Result, error};
use crate::identity::Identity;

#[cfg(not(feature = "hub"))]
mod hub {
    pub(super) fn load(id: &str, _: impl Fn(super::Download)) -> crate::error::Result<super::Model> {
        Err(crate::error::error!(
            Unsupported,
            "hf:{id} cannot be fetched: backdrive was built without its `hub` feature"
        ))
    }
}

/// A trained network with frozen weights. Clones share the weights.
///
/// ```no_run
/// let model = backdrive::Model::load("digits.onnx")?;
/// for tensor in model.tensors(&[])? {
///     println!("{tensor}");
/// }
/// # Ok::<(), backdrive::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    network: Arc<Network>,
    preprocess: Preprocess,
    seed: u64,
    class_names: Option<Arc<[String]>>,
    /// transformers' `problem_type`, if that says that the highest score is not the model's answer.
    other_problem: Option<Arc<str>>,
    /// Whether the caller gave those names, rather than the model's own files.
    names_are_given: bool,
    vocabulary: Option<Arc<text::Vocabulary>>,
    origin: Origin,
}

/// Where a model came from.
#[derive(Clone, Default)]
struct Origin {
    /// Every file that was read.
    files: Vec<PathBuf>,
    notices: Vec<String>,
}

/// How far the download of a model's weights has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Download {
    /// The bytes that have arrived.
    pub done: u64,
    /// The size of the file.
    pub total: u64,
}

impl Model {
    fn new(network: Network) -> Self {
        let mut origin = Origin::default();
        if network.uses(&ops::ROUNDING) || network.inputs.iter().any(|input| input.is_bytes) {
            origin.notices.push("the model rounds to integers; a gradient passes straight through the rounding".into());
        }
        if network.uses(&ops::DRAWING) {
            origin
                .notices
                .push("the model draws random numbers; they follow from the seed, and are new in each step".into());
        }
        let class_names = match network.labels.first().and_then(|label| label.decision.as_ref()) {
            Some(own_label::Decision { stored: Stored::Texts(texts), .. }) => Some(texts.clone()),
            _ => None,
        };
        Self {
            network: Arc::new(network),
            preprocess: Preprocess::default(),
            seed: 0,
            class_names,
            other_problem: None,
            names_are_given: false,
            vocabulary: None,
            origin,
        }
    }

    pub(crate) fn read_from(mut self, files: Vec<PathBuf>) -> Self {
        self.origin.files.extend(files);
        self
    }

    /// Every file that the model was read from.
    pub fn files(&self) -> &[PathBuf] {
        &self.origin.files
    }

    /// What messages call the model: its path or its name on the hub.
    pub fn name(&self) -> &str {
        &self.network.name
    }

    /// What is worth knowing about the load, such as that the hub did not answer and its cache was used.
    pub fn notices(&self) -> &[String] {
        &self.origin.notices
    }

    /// The inputs, without any weights that the file lists among them.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.network.inputs
    }

    /// The outputs, with the shapes that the model declares.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.network.outputs
    }

    /// The names of the inputs and of every tensor that is computed, in the order in which they are.
    pub fn tensor_names(&self) -> Vec<&str> {
        let made = self.network.nodes.iter().flat_map(|node| &node.outputs).filter(|name| !name.is_empty());
        self.inputs().iter().map(TensorInfo::name).chain(made.map(String::as_str)).collect()
    }

    /// The number of floating-point values in the weights.
    pub fn parameters(&self) -> usize {
        self.network
            .weights
            .values()
            .flatten()
            .filter(|weight| weight.kind == network::Kind::Float)
            .map(|weight| weight.shape.iter().product::<usize>())
            .sum()
    }

    /// What happens to a picture before the first layer. A timm model starts with that of its configuration.
    pub fn preprocess(&self) -> &Preprocess {
        &self.preprocess
    }

    /// Replaces the preprocessing.
    #[must_use]
    pub fn with_preprocess(self, preprocess: Preprocess) -> Self {
        Self { preprocess, ..self }
    }

    /// Sets the seed of the model's own random operators, which is 0 at first.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub(crate) fn draws_random_numbers(&self) -> bool {
        self.network.uses(&ops::DRAWING)
    }

    /// Whether it goes through a sequence step by step.
    pub(crate) fn is_recurrent(&self) -> bool {
        self.network.uses(&["GRU", "LSTM", "RNN"])
    }

    /// Adds the network and the preprocessing to a job's identity. The model's name and place do not count.
    pub(crate) fn identify(&self, identity: &mut Identity) {
        identity.set("model", self.network.digest());
        self.preprocess.identify(identity);
        if self.draws_random_numbers() {
            identity.option("model_seed", self.seed, 0);
        }
    }

    /// Whether `name` is an input, a weight or a computed tensor.
    pub(crate) fn has_tensor(&self, name: &str) -> bool {
        self.network.origin(name).is_some()
    }

    /// The error for a name that [`has_tensor`](Self::has_tensor) rejects. `others` are further names to suggest.
    pub(crate) fn unknown_tensor(&self, name: &str, others: &[&str]) -> Error {
        let guess = suggestion(name, self.tensor_names().into_iter().chain(others.iter().copied()));
        error!(UnknownTensor, "{} has no tensor `{name}`", self.name())
            .hint(format_args!("{guess}the name must be an input's, or that of a tensor that the model computes"))
            .remedy(Remedy::ListTensors { model: self.name().into() })
    }

    /// The input called `name`.
    pub(crate) fn input(&self, name: &str) -> Result<&TensorInfo> {
        self.inputs().iter().find(|input| input.name == name).ok_or_else(|| {
            let names: Vec<_> = self.inputs().iter().map(TensorInfo::name).collect();
            let guess = suggestion(name, names.iter().copied());
            error!(UnknownTensor, "{} has no input `{name}`", self.name())
                .hint(format_args!("{guess}its inputs are `{}`", names.join("`, `")))
        })
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("name", &self.name()).field("inputs", &self.inputs()).field("outputs", &self.outputs());
        fields.finish_non_exhaustive()
    }
}

/// "did you mean …? " for the closest of `known`, or nothing if none is close.
pub(crate) fn suggestion<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    // Comparing two names takes the product of their lengths.
    let start = |text: &str| text.chars().take(200).collect::<String>().to_lowercase();
    let name = start(name);
    let scored = known.map(|other| (strsim::jaro_winkler(&name, &start(other)), other));
    let best = scored.filter(|(score, _)| *score > 0.75).min_by(|a, b| b.0.total_cmp(&a.0));
    best.map(|(_, other)| format!("did you mean `{other}`? ")).unwrap_or_default()
}
