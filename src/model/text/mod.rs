//! From a text to a model's inputs, through the tokenizer that comes with it.

mod batch;
#[cfg(feature = "text")]
mod chat;
#[cfg(feature = "text")]
mod classes;
mod decoding;
mod next;
#[cfg(feature = "text")]
mod special;
mod texts;
#[cfg(feature = "text")]
mod to_json;
#[cfg_attr(not(feature = "text"), path = "absent.rs")]
mod tokenizer;
mod tokens;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub(crate) use decoding::Decoding;
pub use next::NextToken;
use serde_json::{Value, json};
pub use texts::Texts;
pub(crate) use texts::{IGNORED_LABEL, SAID, continues_texts};
use tokenizer::Tokenizer;
pub(crate) use tokens::CHAT_MARK;

use super::Model;
use super::files::{Files, json};
use super::network::Kind;
use crate::error::{Result, ensure, error};
use crate::host::Source;
use crate::tensor::Tensors;

/// How the names of an export's inputs for the keys and values of earlier tokens begin.
pub(super) const PAST: &str = "past_key_values.";

/// The output of a model of sentence-transformers.
pub(super) const SENTENCE_EMBEDDING: &str = "sentence_embedding";

const SETTINGS: &str = "tokenizer_config.json";

/// The files that describe a model's tokenizer. It is built when a text is given, so that one which is refused leaves
/// the model usable with arrays.
#[cfg_attr(not(feature = "text"), allow(dead_code))]
pub(super) struct Vocabulary {
    format: Format,
    /// The file of that format.
    path: Source,
    /// `merges.txt`, for [`Format::Merges`].
    merges: Option<Source>,
    /// A language model's `chat_template.jinja`. Not knowing whether it has one is a fault only in a chat.
    chat_template: Result<Option<Source>>,
    /// Its `generation_config.json`. Not knowing whether it has one is a fault only where tokens are picked.
    generation: Result<Option<Source>>,
    /// `config.json`
    config: Value,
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
    /// What each token stands for, once that is needed.
    token_texts: OnceLock<Option<Arc<[String]>>>,
}

/// The ways in which a vocabulary is saved.
#[derive(Clone, Copy, PartialEq)]
enum Format {
    /// With all of the tokenizer's steps.
    Whole,
    /// BERT's, with a token on each line.
    List,
    /// GPT-2's, with the merges of byte-pair encoding in a second file.
    Merges,
}

impl Format {
    fn file(self) -> &'static str {
        match self {
            Self::Whole => "tokenizer.json",
            Self::List => "vocab.txt",
            Self::Merges => "vocab.json",
        }
    }
}

/// A text as a model reads it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tokenized {
    /// Each token as the vocabulary spells it, with those that the tokenizer adds.
    pub tokens: Vec<String>,
    /// The part of the text that each stands for, with the white space before it. It is empty for an added one,
    /// and for all but the first of the tokens that share a character.
    pub pieces: Vec<String>,
    /// Whether each is one that the tokenizer adds, such as `[CLS]`.
    pub is_framing: Vec<bool>,
    /// Whether each is one of the caller's text, and neither the tokenizer's nor a chat template's.
    pub(crate) is_given: Vec<bool>,
    /// The numbers of the tokens that the model should [`say`](Texts::say) after it, if any.
    pub said: Vec<u32>,
    /// The model's inputs, for one sample.
    pub inputs: Tensors,
}

/// What a tokenizer makes of a text, or of a pair.
struct Encoded {
    ids: Vec<u32>,
    types: Vec<u32>,
    tokens: Vec<String>,
    pieces: Vec<String>,
    is_framing: Vec<bool>,
}

impl Encoded {
    /// Takes off the tokens that the tokenizer has put behind the text.
    fn leave_open(&mut self) {
        let len = self.is_framing.iter().rposition(|is_framing| !is_framing).map_or(0, |last| last + 1);
        self.ids.truncate(len);
        self.types.truncate(len);
        self.tokens.truncate(len);
        self.pieces.truncate(len);
        self.is_framing.truncate(len);
    }

    /// Whether each token stands for some of these bytes of the text.
    fn overlaps(&self, bytes: Range<usize>) -> Vec<bool> {
        let mut end = 0;
        let overlaps = |piece: &String| {
            let start = end;
            end += piece.len();
            // An empty piece belongs to the character that ends where it stands.
            end > bytes.start && (start < bytes.end || end == bytes.end)
        };
        self.pieces.iter().map(overlaps).collect()
    }
}

/// Whether the tokenizer puts its special tokens around a text.
#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Usual,
    Bare,
}

/// How the shorter texts of a batch are filled up.
#[derive(Clone, Copy)]
struct Padding {
    id: Option<u32>,
    is_left: bool,
}

impl Padding {
    fn fill<T: Clone>(self, mut row: Vec<T>, width: usize, filler: T) -> Vec<T> {
        let added = width - row.len();
        row.resize(width, filler);
        row.rotate_right(if self.is_left { added } else { 0 });
        row
    }
}

impl Vocabulary {
    pub fn find(files: &mut dyn Files, config: &Value) -> Result<Option<Self>> {
        let mut formats = [Format::Whole, Format::List, Format::Merges].into_iter();
        let found = formats.find_map(|format| Some((format, files.find(format.file()).transpose()?)));
        let Some((format, path)) = found else { return Ok(None) };
        let path = path?;
        let merges = if format == Format::Merges { files.find("merges.txt")? } else { None };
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
        let is_causal = architecture.ends_with("LMHeadModel") || architecture.ends_with("ForCausalLM");
        Ok(Some(Self {
            format,
            path,
            merges,
            chat_template: if is_causal { files.find("chat_template.jinja") } else { Ok(None) },
            generation: if is_causal { files.find(decoding::GENERATION) } else { Ok(None) },
            config: config.clone(),
            longest: limits.into_iter().filter_map(Value::as_u64).min().unwrap_or(u64::MAX),
            settings,
            added_tokens,
            class: config["tokenizer_class"].as_str().map(String::from),
            model_type: config["model_type"].as_str().map(String::from),
            is_causal,
            built: OnceLock::new(),
            token_texts: OnceLock::new(),
        }))
    }

    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.built.get_or_init(|| Tokenizer::new(self)).as_ref().map_err(|error| {
            error.clone().at(&self.path).hint("tokenise with transformers, and give the ids as arrays")
        })
    }
}

impl Model {
    /// Turns a text into the model's inputs. The model must come from a folder or a repository that has a tokenizer.
    pub fn tokenize(&self, text: &str) -> Result<Tokenized> {
        self.tokenize_one(&Texts::new().text(text))
    }

    /// [`tokenize`](Self::tokenize), for one text with what may go with it.
    pub(crate) fn tokenize_one(&self, texts: &Texts) -> Result<Tokenized> {
        let rows = texts.rows()?;
        ensure!(rows == 1, Options, "this job takes one text at a time, not {rows}");
        let (encoded, said) = self.encode_row(texts, 0)?;
        let inputs = self.batch(std::slice::from_ref(&encoded), encoded.ids.len())?;
        let is_given = match texts.is_chat {
            true => encoded.overlaps(self.turn_in_chat(&texts.texts[0])?),
            false => encoded.is_framing.iter().map(|is_framing| !is_framing).collect(),
        };
        let Encoded { tokens, pieces, is_framing, .. } = encoded;
        Ok(Tokenized { tokens, pieces, is_framing, is_given, said, inputs })
    }

    /// [`tokenize_texts`](Self::tokenize_texts), for texts and their pairs.
    ///
    /// `pairs` is empty, or has the second text of each, as for a cross-encoder. A single one on either side goes with
    /// all on the other.
    pub fn tokenize_batch(&self, texts: &[&str], pairs: &[&str]) -> Result<Tensors> {
        let texts = texts.iter().copied().fold(Texts::new(), Texts::text);
        self.tokenize_texts(&pairs.iter().copied().fold(texts, Texts::pair))
    }

    fn encode(&self, text: &str, pair: Option<&str>, framing: Framing) -> Result<Encoded> {
        let encoded = self.vocabulary()?.tokenizer()?.encode(text, pair, framing)?;
        ensure!(encoded.is_framing.contains(&false), Input, "the text has no tokens");
        Ok(encoded)
    }

    fn check_length(&self, len: usize) -> Result<()> {
        let longest = self.vocabulary()?.longest;
        let name = self.name();
        ensure!(len as u64 <= longest, Limit, "the text has {len} tokens, past the limit of {longest} that {name} has");
        Ok(())
    }

    /// Whether it is a language model that comes with a tokenizer.
    pub(crate) fn predicts_next_token(&self) -> bool {
        self.vocabulary.as_ref().is_some_and(|vocabulary| vocabulary.is_causal)
    }

    /// Whether it has RMS norms. Such a model adds no positions to its embeddings, and does not see their lengths.
    pub(crate) fn has_rms_norms(&self) -> bool {
        self.network.uses(&["RMSNormalization", "SimplifiedLayerNormalization"])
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
