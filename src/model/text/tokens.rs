//! Between texts and the numbers of tokens, for the tasks that work on single tokens.

use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::Framing;
use crate::error::{Result, error, excerpt};
use crate::model::Model;

/// Stands for a text while the chat template is applied. Unicode keeps this character out of texts.
pub(crate) const CHAT_MARK: &str = "\u{fdd0}";

impl Model {
    /// The numbers of a text's tokens, without those that the tokenizer would put around it.
    pub fn token_ids(&self, text: &str) -> Result<Vec<u32>> {
        self.vocabulary()?.tokenizer()?.ids(text, Framing::Bare)
    }

    /// The numbers of a text's tokens, with those that the tokenizer puts around it, such as Llama's `<s>`.
    pub fn framed_token_ids(&self, text: &str) -> Result<Vec<u32>> {
        self.vocabulary()?.tokenizer()?.ids(text, Framing::Usual)
    }

    /// The numbers of the tokens that stand for `text` in the middle of another. For a language model they must stand
    /// for exactly that, with no space added, no letter changed and no word unknown.
    pub(crate) fn token_ids_within(&self, text: &str) -> Result<Vec<u32>> {
        // Some tokenizers put a space before a text that stands alone. The other readings undo that.
        let mut readings = Vec::new();
        for before in ["\n", ",", "."] {
            let both = self.token_ids(&[before, text].concat())?;
            readings.extend(both.strip_prefix(&self.token_ids(before)?[..]).map(<[u32]>::to_vec));
        }
        readings.push(self.token_ids(text)?);
        if !self.predicts_next_token() {
            return Ok(readings.swap_remove(0));
        }
        readings.push(self.token_ids(text.strip_prefix(' ').unwrap_or(text))?);
        let is_exact = |ids: &&Vec<u32>| self.detokenize(ids).is_ok_and(|spelt| spelt == text);
        if let Some(exact) = readings.iter().filter(is_exact).min_by_key(|ids| ids.len()) {
            return Ok(exact.clone());
        }
        let spelt = self.detokenize(&readings[0])?;
        let way_out = if spelt.strip_prefix(' ') == Some(text) {
            "a word that follows another needs its leading space"
        } else {
            "give a text that its tokens can spell"
        };
        let name = self.name();
        Err(error!(Input, "{name} cannot say {:?}: its tokenizer turns that into {:?}", excerpt(text), excerpt(&spelt))
            .hint(way_out))
    }

    /// What tokens stand for in the middle of a text, so that a first word keeps the space before it.
    ///
    /// A part of a character becomes U+FFFD, and a number past the vocabulary stands for nothing.
    pub fn detokenize(&self, ids: &[u32]) -> Result<String> {
        self.vocabulary()?.tokenizer()?.decode(ids)
    }

    /// What [`detokenize`](Self::detokenize) makes of each token of the vocabulary.
    pub fn token_texts(&self) -> Result<Vec<String>> {
        let tokenizer = self.vocabulary()?.tokenizer()?;
        (0..tokenizer.len() as u32).map(|id| tokenizer.decode(&[id])).collect()
    }

    /// [`token_texts`](Self::token_texts), if the model's classes are its next tokens.
    pub fn next_tokens(&self) -> Result<Option<Vec<String>>> {
        self.predicts_next_token().then(|| self.token_texts()).transpose()
    }

    /// The names of a language model's classes. Where its tokenizer is refused, they are known by their numbers alone.
    pub(in crate::model) fn token_classes(&self) -> Option<Arc<[String]>> {
        let vocabulary = self.vocabulary.as_ref().filter(|vocabulary| vocabulary.is_causal)?;
        vocabulary.token_texts.get_or_init(|| self.token_texts().ok().map(Arc::from)).clone()
    }

    /// Whether it is a language model whose tokens can be named.
    pub(crate) fn has_token_classes(&self) -> bool {
        self.vocabulary.as_ref().is_some_and(|vocabulary| vocabulary.is_causal && vocabulary.tokenizer().is_ok())
    }

    /// The special tokens, and the others that were added to the vocabulary, in order.
    pub(crate) fn added_token_ids(&self) -> Result<Vec<u32>> {
        Ok(self.vocabulary()?.tokenizer()?.added_ids())
    }

    /// The token that ends a text, as the vocabulary spells it.
    pub(crate) fn end_token(&self) -> Result<Option<&str>> {
        Ok(self.vocabulary()?.tokenizer()?.end_token())
    }

    /// The most tokens that a text may have.
    pub(crate) fn most_tokens(&self) -> Result<u64> {
        Ok(self.vocabulary()?.longest)
    }

    /// The number of one token, as the vocabulary spells it or by the text that it stands for.
    pub(crate) fn token_id(&self, token: &str) -> Result<u32> {
        self.vocabulary()?.tokenizer()?.id(token).or_else(|unknown| {
            let place = self.token_texts()?.iter().rposition(|text| text == token);
            place.map(|place| place as u32).ok_or(unknown)
        })
    }

    /// The text that a chat model reads when a user says `message`, up to where its answer begins.
    ///
    /// It has its special tokens already, so [`token_ids`](Self::token_ids) gives what the model is fed.
    pub fn chat(&self, message: &str) -> Result<String> {
        let vocabulary = self.vocabulary()?;
        let template = match vocabulary.chat_template.clone()? {
            Some(path) => path.text()?,
            None => template_in(&vocabulary.settings).map(String::from).ok_or_else(|| {
                error!(Model, "{} has no chat template", self.name())
                    .hint("give it a plain text, or name a model that was trained to chat")
            })?,
        };
        vocabulary.tokenizer()?.chat(&template, message).map_err(|error| error.at(self.name()))
    }

    /// The bytes of the [`chat`](Self::chat) that come from `message`, which the template may have trimmed.
    pub(super) fn turn_in_chat(&self, message: &str) -> Result<Range<usize>> {
        let chat = self.chat(message)?;
        let marked = self.chat(CHAT_MARK)?;
        let before = marked.split(CHAT_MARK).next().filter(|before| chat.starts_with(before));
        let after = marked.rsplit(CHAT_MARK).next().filter(|after| chat.ends_with(after));
        Ok(before.map_or(0, str::len)..chat.len() - after.map_or(0, str::len))
    }
}

/// Settings hold one template, or a list of them with names.
fn template_in(settings: &Value) -> Option<&str> {
    match &settings["chat_template"] {
        Value::Array(named) => named.iter().find(|entry| entry["name"] == "default")?["template"].as_str(),
        single => single.as_str(),
    }
}
