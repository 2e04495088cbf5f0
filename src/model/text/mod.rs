//! From a text to a model's inputs, through the tokenizer that comes with it.

#[cfg(feature = "text")]
mod tokenizer;

use std::path::PathBuf;

use serde_json::Value;

use super::Model;
use super::files::{Files, json};
use super::network::Kind;
use crate::error::{Result, ensure, error};
use crate::{Tensor, Tensors};

/// Where a model's tokenizer is described. It is read when a text is given.
#[cfg_attr(not(feature = "text"), allow(dead_code))]
pub(super) struct Vocabulary {
    /// `tokenizer.json`, or else BERT's `vocab.txt`.
    path: PathBuf,
    /// `tokenizer_config.json`
    settings: Value,
    /// The most tokens that the model has positions for.
    longest: u64,
    /// Whether it is a language model, whose last scores are those of the next token.
    is_causal: bool,
}

/// A text as a model reads it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tokenized {
    /// Each token as the vocabulary spells it, with those that the tokenizer adds.
    pub tokens: Vec<String>,
    /// The part of the text that each stands for, with the white space before it. It is empty for an added one.
    pub pieces: Vec<String>,
    /// The model's inputs, for one sample.
    pub inputs: Tensors,
}

/// What a tokenizer makes of a text.
struct Encoded {
    ids: Vec<u32>,
    tokens: Vec<String>,
    pieces: Vec<String>,
}

impl Vocabulary {
    pub fn find(files: &mut dyn Files, config: Option<&Value>) -> Result<Option<Self>> {
        let found = ["tokenizer.json", "vocab.txt"].into_iter().find_map(|file| files.find(file).transpose());
        let Some(path) = found.transpose()? else { return Ok(None) };
        let settings = json(files, "tokenizer_config.json")?.unwrap_or_default();
        let config = config.unwrap_or(&Value::Null);
        let limits = [&settings["model_max_length"], &config["max_position_embeddings"], &config["n_positions"]];
        let longest = limits.into_iter().filter_map(Value::as_u64).min().unwrap_or(u64::MAX);
        let architecture = config["architectures"][0].as_str().unwrap_or_default();
        let is_causal = architecture.ends_with("LMHeadModel") || architecture.ends_with("ForCausalLM");
        Ok(Some(Self { path, settings, longest, is_causal }))
    }
}

#[cfg(not(feature = "text"))]
impl Vocabulary {
    fn encode(&self, _: &str) -> Result<Encoded> {
        Err(error!(Unsupported, "backdrive was built without its `text` feature"))
    }

    fn id(&self, token: &str) -> Result<u32> {
        self.encode(token).map(|_| 0)
    }

    fn tokens(&self) -> Result<Vec<String>> {
        self.encode("").map(|encoded| encoded.tokens)
    }
}

impl Model {
    /// Turns a text into the model's inputs. The model must come from a folder or a repository that has a tokenizer.
    pub fn tokenize(&self, text: &str) -> Result<Tokenized> {
        let vocabulary = self.vocabulary()?;
        let Encoded { ids, tokens, pieces } = vocabulary.encode(text)?;
        let (len, longest) = (ids.len(), vocabulary.longest);
        ensure!(pieces.iter().any(|piece| !piece.is_empty()), Input, "the text has no tokens");
        ensure!(
            len as u64 <= longest,
            Limit,
            "the text has {len} tokens, past the limit of {longest} that {} has",
            self.name()
        );
        let known: [(&str, &dyn Fn(usize) -> f32); 4] = [
            ("input_ids", &|place| ids[place] as f32),
            ("attention_mask", &|_| 1.0),
            ("token_type_ids", &|_| 0.0),
            ("position_ids", &|place| place as f32),
        ];
        let taken = known.into_iter().filter(|(name, _)| self.input(name).is_ok());
        let inputs =
            taken.map(|(name, each)| Ok((name.into(), Tensor::new([1, len], Vec::from_iter((0..len).map(each)))?)));
        Ok(Tokenized { tokens, pieces, inputs: Tensors(inputs.collect::<Result<_>>()?) })
    }

    /// The number of one token of the vocabulary.
    pub(crate) fn token_id(&self, token: &str) -> Result<u32> {
        self.vocabulary()?.id(token)
    }

    /// Every token as it reads, if the model's classes are its next tokens.
    pub fn next_tokens(&self) -> Result<Option<Vec<String>>> {
        self.vocabulary
            .as_ref()
            .filter(|_| self.predicts_next_token())
            .map(|vocabulary| vocabulary.tokens())
            .transpose()
    }

    pub(crate) fn predicts_next_token(&self) -> bool {
        self.vocabulary.as_ref().is_some_and(|vocabulary| vocabulary.is_causal)
    }

    /// The tensor that holds each token's row of the table of embeddings.
    pub(crate) fn embeddings(&self) -> Result<&str> {
        let mut ids = vec!["input_ids"];
        let mut quantised = None;
        for node in &self.network.nodes {
            let (operand, Some(result)) =
                (|place: usize| node.inputs.get(place).map_or("", String::as_str), node.outputs.first())
            else {
                continue;
            };
            match (&*node.op, self.network.weights.get(operand(0))) {
                ("Reshape" | "Cast" | "Identity", _) if ids.contains(&operand(0)) => ids.push(result),
                ("Gather", Some(Ok(table))) if ids.contains(&operand(1)) && table.kind == Kind::Float => {
                    return Ok(result);
                }
                ("Gather", Some(_)) if ids.contains(&operand(1)) => quantised = Some(result.as_str()),
                ("DequantizeLinear", _) if quantised == Some(operand(0)) => return Ok(result),
                _ => {}
            }
        }
        Err(error!(Model, "{} looks `input_ids` up in no table of embeddings", self.name())
            .hint("name the tensor to explain"))
    }

    fn vocabulary(&self) -> Result<&Vocabulary> {
        self.vocabulary.as_deref().ok_or_else(|| {
            error!(Model, "{} comes with no tokenizer, so it takes no text", self.name())
                .hint("name a folder or a repository that holds tokenizer.json or vocab.txt beside the model")
        })
    }
}
