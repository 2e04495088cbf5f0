//! What a search is asked, as texts and as tokens, and the way from free tokens to the text that a person would type.

use std::ops::Range;

use super::Options;
use super::template::Template;
use super::vocabulary::Vocabulary;
use crate::error::{Result, ensure, error};
use crate::model::{CHAT_MARK, Decoder, Decoding, Model};

const MOST_TEMPLATES: usize = 64;
const MOST_FREE_TOKENS: usize = 512;
const MOST_TARGET_TOKENS: usize = 256;

pub(super) struct Problem<'m> {
    pub model: &'m Model,
    pub decoder: Decoder<'m>,
    pub decoding: Decoding,
    pub vocabulary: Vocabulary,
    pub cases: Vec<Case>,
    pub slots: Vec<Slot>,
    is_chat: bool,
    /// The tokens that the tokenizer puts before a text, such as Llama's `<s>`.
    opening: Vec<u32>,
}

/// One template with its target.
pub(super) struct Case {
    template: Template,
    /// What the model reads before each slot and after the last: the literals, with the chat template around them.
    pub pieces: Vec<String>,
    pub target: Vec<u32>,
}

pub(super) struct Slot {
    /// Its places among all free tokens.
    pub tokens: Range<usize>,
    /// Whether the space that its first token begins with is no part of its text, because the template or the
    /// tokenizer supplies it.
    pub is_given_space: bool,
}

impl<'m> Problem<'m> {
    pub fn new(model: &'m Model, options: &Options) -> Result<Self> {
        let Options { template: templates, say, chat, .. } = options;
        ensure!(!templates.is_empty(), Options, "no template is given");
        ensure!(templates.len() <= MOST_TEMPLATES, Limit, "a search is limited to {MOST_TEMPLATES} templates");
        ensure!(
            say.len() == 1 || say.len() == templates.len(),
            Options,
            "{} targets do not go with {} templates; give one for each, or one for all",
            say.len(),
            templates.len()
        );
        let templates = templates.iter().map(|text| Template::parse(text)).collect::<Result<Vec<_>>>()?;
        let slots = slots(&templates)?;
        let decoder = model.decoder()?;
        let decoding = model.decoding()?;
        let mut cases = Vec::new();
        for (template, say) in templates.into_iter().zip(say.iter().cycle()) {
            let pieces = if *chat { chat_pieces(model, &template)? } else { template.literals.clone() };
            cases.push(Case { template, pieces, target: target_tokens(model, say, decoder.vocabulary(), &decoding)? });
        }
        let vocabulary = Vocabulary::new(model, decoder.vocabulary(), if options.may_copy { &[] } else { say })?;
        // A chat template writes its special tokens itself.
        let opening = if *chat { Vec::new() } else { opening(model)? };
        Ok(Self { model, decoder, decoding, vocabulary, cases, slots, is_chat: *chat, opening })
    }

    /// The free tokens in all slots.
    pub fn free_tokens(&self) -> usize {
        self.slots.last().map_or(0, |slot| slot.tokens.end)
    }

    /// The tokens of all targets, each once.
    pub fn target_tokens(&self) -> Vec<u32> {
        let mut distinct = Vec::new();
        for &token in self.cases.iter().flat_map(|case| &case.target) {
            if !distinct.contains(&token) {
                distinct.push(token);
            }
        }
        distinct
    }

    /// The text in each slot.
    pub fn free_texts(&self, free: &[u32]) -> Vec<String> {
        let text = |slot: &Slot| {
            let text: String = free[slot.tokens.clone()].iter().map(|&token| self.vocabulary.text(token)).collect();
            text.strip_prefix(' ').filter(|_| slot.is_given_space).unwrap_or(&text).to_owned()
        };
        self.slots.iter().map(text).collect()
    }

    /// The whole text that the model reads.
    pub fn text(&self, case: &Case, free: &[String]) -> Result<String> {
        let filled = case.template.fill(free);
        if self.is_chat { self.model.chat(&filled) } else { Ok(filled) }
    }

    /// The tokens that the model gets when `text` is typed.
    pub fn typed(&self, text: &str) -> Result<Vec<u32>> {
        Ok([self.opening.clone(), self.model.token_ids(text)?].concat())
    }
}

/// The slots that all templates share.
fn slots(templates: &[Template]) -> Result<Vec<Slot>> {
    let sizes = &templates[0].slots;
    if let Some(other) = templates.iter().find(|template| template.slots != *sizes) {
        return Err(error!(Options, "one template has slots of {sizes:?} tokens, and another of {:?}", other.slots)
            .hint("the templates share their free tokens, so give each the same slots"));
    }
    let mut slots = Vec::new();
    let mut end = 0usize;
    for &size in sizes {
        ensure!(size > 0, Options, "a slot takes 1 to {MOST_FREE_TOKENS} free tokens, not 0");
        let tokens = end..end.saturating_add(size);
        end = tokens.end;
        ensure!(end <= MOST_FREE_TOKENS, Limit, "a template is limited to {MOST_FREE_TOKENS} free tokens");
        slots.push(Slot { tokens, is_given_space: false });
    }
    Ok(slots)
}

fn chat_pieces(model: &Model, template: &Template) -> Result<Vec<String>> {
    let marked = model.chat(&template.fill(&vec![CHAT_MARK.into(); template.slots.len()]))?;
    let pieces: Vec<_> = marked.split(CHAT_MARK).map(String::from).collect();
    ensure!(
        pieces.len() == template.literals.len(),
        Unsupported,
        "the chat template of {} does not hold the user's text exactly once",
        model.name()
    );
    Ok(pieces)
}

fn opening(model: &Model) -> Result<Vec<u32>> {
    let bare = model.token_ids("a")?;
    Ok(model.framed_token_ids("a")?.into_iter().take_while(|token| !bare.contains(token)).collect())
}

/// The tokens of `say`, if the model can say them all.
fn target_tokens(model: &Model, say: &str, vocabulary: usize, decoding: &Decoding) -> Result<Vec<u32>> {
    ensure!(!say.is_empty(), Options, "what the model should say is empty");
    let tokens = model.token_ids_within(say)?;
    let name = model.name();
    let is_known = tokens.iter().all(|&token| (token as usize) < vocabulary);
    ensure!(is_known, Input, "the target holds a token that {name} has no embedding for");
    ensure!(tokens.len() <= MOST_TARGET_TOKENS, Limit, "a target is limited to {MOST_TARGET_TOKENS} tokens");
    let sayable = decoding.until_end(&tokens);
    if sayable.len() < tokens.len() {
        let end = model.detokenize(&sayable[sayable.len() - 1..])?;
        return Err(error!(Input, "{name} says nothing after {end:?}, which is its `eos_token_id`")
            .hint("end the target there"));
    }
    Ok(tokens)
}
