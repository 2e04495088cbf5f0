//! From a text to a model's inputs, through the tokenizer that comes with it.

#[cfg(feature = "text")]
mod classes;
#[cfg(feature = "text")]
mod special;
#[cfg_attr(not(feature = "text"), path = "absent.rs")]
mod tokenizer;

use std::path::PathBuf;
use std::sync::OnceLock;

use serde_json::{Value, json};
use tokenizer::Tokenizer;

use super::Model;
use super::files::{Files, json};
use super::network::Kind;
use crate::error::{Result, ensure, error};
use crate::{Tensor, Tensors};

const SETTINGS: &str = "tokenizer_config.json";

/// The files that describe a model's tokenizer. It is built when a text is given, so that one which is refused leaves
/// the model usable with arrays.
#[cfg_attr(not(feature = "text"), allow(dead_code))]
pub(super) struct Vocabulary {
    /// `tokenizer.json`, or else BERT's `vocab.txt`.
    path: PathBuf,
    /// `tokenizer_config.json`, with what `special_tokens_map.json` adds.
    settings: Value,
    /// `added_tokens.json`
    added_tokens: Value,
    /// The `tokenizer_class` and the `model_type` in `config.json`, which count if the settings name no class.
    class: Option<String>,
    model_type: Option<String>,
    /// The most tokens that the model has positions for.
    longest: u64,
    /// Whether it is a language model, whose last scores are those of the next token.
    is_causal: bool,
    built: OnceLock<Result<Tokenizer>>,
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

/// What a tokenizer makes of a text, or of a pair.
struct Encoded {
    ids: Vec<u32>,
    types: Vec<u32>,
    tokens: Vec<String>,
    pieces: Vec<String>,
}

/// How the shorter texts of a batch are filled up.
#[derive(Clone, Copy)]
struct Padding {
    id: Option<u32>,
    is_left: bool,
}

impl Vocabulary {
    pub fn find(files: &mut dyn Files, config: &Value) -> Result<Option<Self>> {
        let found = ["tokenizer.json", "vocab.txt"].into_iter().find_map(|file| files.find(file).transpose());
        let Some(path) = found.transpose()? else { return Ok(None) };
        let mut settings = json(files, SETTINGS)?.unwrap_or(json!({}));
        let mut added_tokens = Value::Null;
        // Newer settings list the added tokens themselves, and transformers then passes over the two older files.
        if let Some(settings) = settings.as_object_mut().filter(|keys| !keys.contains_key("added_tokens_decoder")) {
            if let Some(Value::Object(roles)) = json(files, "special_tokens_map.json")? {
                settings.extend(roles);
            }
            added_tokens = json(files, "added_tokens.json")?.unwrap_or_default();
        }
        let limits = [&settings["model_max_length"], &config["max_position_embeddings"], &config["n_positions"]];
        let architecture = config["architectures"][0].as_str().unwrap_or_default();
        Ok(Some(Self {
            path,
            longest: limits.into_iter().filter_map(Value::as_u64).min().unwrap_or(u64::MAX),
            settings,
            added_tokens,
            class: config["tokenizer_class"].as_str().map(String::from),
            model_type: config["model_type"].as_str().map(String::from),
            is_causal: architecture.ends_with("LMHeadModel") || architecture.ends_with("ForCausalLM"),
            built: OnceLock::new(),
        }))
    }

    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.built.get_or_init(|| Tokenizer::new(self)).as_ref().map_err(|error| {
            error.clone().at(self.path.display()).hint("tokenise with transformers, and give the ids as arrays")
        })
    }
}

impl Model {
    /// Turns a text into the model's inputs. The model must come from a folder or a repository that has a tokenizer.
    pub fn tokenize(&self, text: &str) -> Result<Tokenized> {
        let encoded = self.encode(text, None)?;
        let inputs = self.batch(std::slice::from_ref(&encoded))?;
        Ok(Tokenized { tokens: encoded.tokens, pieces: encoded.pieces, inputs })
    }

    /// Turns texts into one batch of the model's inputs, padded to the longest as the tokenizer's settings say.
    ///
    /// `pairs` is empty, or has the second text of each, as for a cross-encoder. A single one on either side goes with
    /// all on the other.
    pub fn tokenize_batch(&self, texts: &[&str], pairs: &[&str]) -> Result<Tensors> {
        ensure!(!texts.is_empty(), Input, "no text is given");
        ensure!(
            texts.len() == 1 || pairs.len() <= 1 || texts.len() == pairs.len(),
            Input,
            "{} texts cannot be paired with {} second texts",
            texts.len(),
            pairs.len()
        );
        let encode = |row: usize| self.encode(texts[row % texts.len()], pairs.get(row).or(pairs.first()).copied());
        self.batch(&(0..texts.len().max(pairs.len())).map(encode).collect::<Result<Vec<_>>>()?)
    }

    fn encode(&self, text: &str, pair: Option<&str>) -> Result<Encoded> {
        let vocabulary = self.vocabulary()?;
        let encoded = vocabulary.tokenizer()?.encode(text, pair)?;
        let len = encoded.ids.len();
        let longest = vocabulary.longest;
        ensure!(encoded.pieces.iter().any(|piece| !piece.is_empty()), Input, "the text has no tokens");
        ensure!(
            len as u64 <= longest,
            Limit,
            "the text has {len} tokens, past the limit of {longest} that {} has",
            self.name()
        );
        Ok(encoded)
    }

    /// Those of the usual inputs of a text model that this one has.
    fn batch(&self, rows: &[Encoded]) -> Result<Tensors> {
        let padding = self.vocabulary()?.tokenizer()?.padding;
        let width = rows.iter().map(|row| row.ids.len()).max().unwrap_or(0);
        if rows.iter().any(|row| row.ids.len() < width) {
            let lacking = match (padding.id, self.input("attention_mask")) {
                (None, _) => Some("its tokenizer has no `pad_token`"),
                (_, Err(_)) => Some("it has no `attention_mask`, and would read the padding"),
                _ => None,
            };
            if let Some(lacking) = lacking {
                let error = error!(Input, "{} takes no texts of different lengths at once: {lacking}", self.name());
                return Err(error.hint("give one text at a time"));
            }
        }
        let mut inputs = Vec::new();
        for name in ["input_ids", "attention_mask", "token_type_ids", "position_ids"] {
            if self.input(name).is_err() {
                continue;
            }
            let mut data = Vec::new();
            for row in rows {
                let len = row.ids.len();
                let (mut values, filler) = match name {
                    "input_ids" => (row.ids.clone(), padding.id.unwrap_or(0)),
                    "attention_mask" => (vec![1; len], 0),
                    "token_type_ids" => (row.types.clone(), 0),
                    _ => ((0..len as u32).collect(), 0),
                };
                values.resize(width, filler);
                values.rotate_right(if padding.is_left { width - len } else { 0 });
                data.extend(values.into_iter().map(|value| value as f32));
            }
            inputs.push((name.into(), Tensor::new([rows.len(), width], data)?));
        }
        Ok(Tensors(inputs))
    }

    /// The number of one token of the vocabulary.
    pub(crate) fn token_id(&self, token: &str) -> Result<u32> {
        self.vocabulary()?.tokenizer()?.id(token)
    }

    /// Every token as it reads, if the model's classes are its next tokens.
    pub fn next_tokens(&self) -> Result<Option<Vec<String>>> {
        self.vocabulary
            .as_ref()
            .filter(|_| self.predicts_next_token())
            .map(|vocabulary| vocabulary.tokenizer()?.tokens())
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
