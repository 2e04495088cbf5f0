//! Texts as a caller has them: in a batch, in pairs, as chats, or with what the model should say next.

use super::{Encoded, Framing, SENTENCE_EMBEDDING};
use crate::error::{Result, ensure};
use crate::model::Model;
use crate::tensor::{Tensor, Tensors};

/// The label that PyTorch's losses pass over, and that transformers gives to padding.
pub(crate) const IGNORED_LABEL: f64 = -100.0;

/// The array that holds the labels for [`Texts::say`].
pub(crate) const SAID: &str = "said";

/// Its label where a model should go on with a text, but nothing is given to say. It is no token, so a loss refuses it.
const NOTHING_SAID: f32 = -1.0;

/// Whether the inputs that come with these labels hold tokens of what is said, behind their texts' own.
pub(crate) fn continues_texts(said: &Tensor) -> bool {
    let counts = |label: &&f32| f64::from(**label) != IGNORED_LABEL;
    let tokens = said.shape().last().map_or(1, |&len| len.max(1));
    said.data().chunks(tokens).any(|row| row.iter().filter(counts).count() > 1)
}

/// Texts for [`Model::tokenize_texts`].
///
/// Each of its lists has an entry for every row of the batch, or a single one that goes with all.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Texts {
    pub(crate) texts: Vec<String>,
    pub(crate) pairs: Vec<String>,
    pub(crate) says: Vec<String>,
    pub(crate) is_chat: bool,
    /// Unless it is 0, the batch is padded to a multiple of this many tokens.
    pub(crate) width_step: usize,
}

impl Texts {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a text.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.texts.push(text.into());
        self
    }

    /// Adds the second text of a pair, as for a cross-encoder.
    pub fn pair(mut self, text: impl Into<String>) -> Self {
        self.pairs.push(text.into());
        self
    }

    /// Adds what a language model should say after a text.
    ///
    /// Its tokens follow the text's, and the array `said` holds the next token wherever that is one of them. So
    /// `cross_entropy(logits, said)` is their mean negative log probability.
    pub fn say(mut self, text: impl Into<String>) -> Self {
        self.says.push(text.into());
        self
    }

    /// Whether each text is the user's turn in a [`chat`](Model::chat) of its own.
    pub fn chat(self, is_chat: bool) -> Self {
        Self { is_chat, ..self }
    }

    pub(super) fn rows(&self) -> Result<usize> {
        ensure!(!self.texts.is_empty(), Input, "no text is given");
        let rows = self.texts.len().max(self.pairs.len()).max(self.says.len());
        for (list, what) in [(&self.texts, "texts"), (&self.pairs, "second texts"), (&self.says, "texts to say")] {
            let count = list.len();
            ensure!(
                count <= 1 || count == rows,
                Input,
                "there are {count} {what} for {rows} rows; give one, or one each"
            );
        }
        let is_continued = self.is_chat || !self.says.is_empty();
        ensure!(self.pairs.is_empty() || !is_continued, Options, "a pair is no chat, and has nothing said after it");
        Ok(rows)
    }
}

fn entry(list: &[String], row: usize) -> Option<&str> {
    list.get(row).or(list.first()).map(String::as_str)
}

impl Model {
    /// Turns texts into one batch of the model's inputs, padded to the longest on the tokenizer's side.
    ///
    /// A language model is padded on the right if padding on the left would move its texts' positions.
    pub fn tokenize_texts(&self, texts: &Texts) -> Result<Tensors> {
        let mut rows = Vec::new();
        let mut labels = Vec::new();
        for row in 0..texts.rows()? {
            let (encoded, said) = self.encode_row(texts, row)?;
            let said = if said.is_empty() { vec![NOTHING_SAID] } else { said.iter().map(|&id| id as f32).collect() };
            let mut next = vec![IGNORED_LABEL as f32; encoded.ids.len().saturating_sub(said.len())];
            next.extend(said);
            labels.push(next);
            rows.push(encoded);
        }
        let longest = rows.iter().map(|row| row.ids.len()).max().unwrap_or(0);
        let rounded = longest.next_multiple_of(texts.width_step.max(1));
        let width = self.most_tokens()?.min(rounded as u64) as usize;
        let mut arrays = self.batch(&rows, width)?;
        if !texts.says.is_empty() || self.input(SAID).is_ok() {
            let padding = self.padding()?;
            let padded = labels.into_iter().flat_map(|row| padding.fill(row, width, IGNORED_LABEL as f32));
            arrays.0.push((SAID.into(), Tensor::new([rows.len(), width], padded.collect::<Vec<_>>())?));
        }
        Ok(arrays)
    }

    /// The tokens that the model reads in one row, and those that it should say.
    ///
    /// The tokens and pieces of the first are those of the text alone. Its numbers go on with all that is said but the
    /// last token, from which nothing is predicted.
    pub(super) fn encode_row(&self, texts: &Texts, row: usize) -> Result<(Encoded, Vec<u32>)> {
        let given = entry(&texts.texts, row).unwrap_or_default();
        let text = if texts.is_chat { self.chat(given)? } else { given.into() };
        // A chat template writes the special tokens itself.
        let framing = if texts.is_chat { Framing::Bare } else { Framing::Usual };
        let pair = entry(&texts.pairs, row);
        let say = entry(&texts.says, row);
        let mut encoded = self.encode(&text, pair, framing)?;
        // A language model should go on with the text, and not with what follows a token that ends it. An embedding
        // of the text may be read at just that token.
        let is_read_whole = pair.is_some() || say.is_none() && self.has_tensor(SENTENCE_EMBEDDING);
        if self.predicts_next_token() && !is_read_whole {
            encoded.leave_open();
        }
        let Some(say) = say else { return self.check_length(encoded.ids.len()).map(|()| (encoded, Vec::new())) };

        ensure!(self.predicts_next_token(), Options, "{} is no language model, so it says nothing", self.name());
        let said = self.token_ids_within(say)?;
        ensure!(!said.is_empty(), Input, "the text to say is empty");
        encoded.ids.extend(&said[..said.len() - 1]);
        encoded.types.resize(encoded.ids.len(), 0);
        self.check_length(encoded.ids.len())?;
        Ok((encoded, said))
    }
}
