//! A model's tokenizer, put together from its files as transformers does it.

use serde_json::{Value, json};
use tokenizers::processors::bert::BertProcessing;
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::{
    Decoder, NormalizedString, Normalizer, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer,
};

use super::chat;
use super::classes::Class;
use super::special::Special;
use super::{Encoded, Format, Framing, Padding, SETTINGS, Vocabulary};
use crate::error::{Error, Result, error};
use crate::model::files::Keys;

/// Keys about decoding, truncation, offsets, chats and the files' origin. A text that is too long is refused, not cut.
const HARMLESS: &str = "_* *_file backend chat_template clean_up_tokenization_spaces errors from_slow is_local \
    local_files_only max_len max_length model_max_length name_or_path pad_to_multiple_of padding processor_class \
    response_* return_* spaces_between_special_tokens stride transformers_version trim_offsets truncation* \
    use_default_system_prompt use_fast vocab_size";

/// Keys that a class has either obeyed by now, or passes over in transformers too.
const OF_OTHER_CLASSES: &str = "add_bos_token add_eos_token add_prefix_space do_basic_tokenize do_lower_case \
    extra_ids keep_accents legacy never_split remove_space sp_model_kwargs strip_accents tokenize_chinese_chars unk_id \
    vocab_type";

pub(super) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    pub padding: Padding,
    /// Whether the model is told which text of a pair each token belongs to.
    gives_types: bool,
    special: Special,
}

impl Tokenizer {
    pub fn new(vocabulary: &Vocabulary) -> Result<Self> {
        let mut description = describe(vocabulary)?;
        if !description["model"].is_object() {
            return Err(damaged("it has no model"));
        }
        let mut keys = Keys::new(SETTINGS, &vocabulary.settings)?;
        let name: Option<String> = keys.take("tokenizer_class")?.or(vocabulary.class.clone());
        let class = Class::choose(name.as_deref(), vocabulary.model_type.as_deref(), vocabulary.format, &description)?;
        // DPR's classes drop this setting, and always lower the case.
        if name.as_ref().map_or(vocabulary.model_type.as_deref() == Some("dpr"), |name| name.starts_with("DPR")) {
            keys.pass_over("do_lower_case");
        }
        let mut usual_tokens = class.special_tokens();
        // A role that the settings set to null has no token.
        if let Some(roles) = usual_tokens.as_object_mut() {
            roles.retain(|role, _| vocabulary.settings.get(role) != Some(&Value::Null));
        }
        keys.default_to(usual_tokens);
        let special = Special::read(&mut keys, &vocabulary.added_tokens, &description["added_tokens"])?;
        class.rebuild(&mut description, &mut keys, special.get("unk_token").unwrap_or_default())?;

        let saved_padding = description["padding"].take();
        description["truncation"].take();
        let mut inner = tokenizers::Tokenizer::from_bytes(description.to_string()).map_err(damaged)?;
        inner.add_tokens(&special.tokens);
        inner.set_encode_special_tokens(keys.is_on("split_special_tokens")?);
        frame(&mut inner, class, &special)?;
        if class == Class::Saved {
            check_agreement(&inner, &mut keys)?;
        }

        let side: Option<String> = keys.take("padding_side")?;
        let is_left_class = class == Class::Llama || class == Class::Saved && is_left_padded(&name);
        let usually_left = saved_padding["direction"].as_str().map_or(is_left_class, |side| side == "Left");
        let pad_token = special.get("pad_token").or(saved_padding["pad_token"].as_str());
        let padding = Padding {
            id: pad_token.and_then(|token| inner.token_to_id(token)),
            is_left: side.map_or(usually_left, |side| side == "left"),
        };
        let gives_types = match keys.take::<Vec<String>>("model_input_names")? {
            Some(names) => names.iter().any(|name| name == "token_type_ids"),
            None => !name.is_some_and(|name| name.starts_with("DistilBert")),
        };
        keys.require("pad_token_type_id", 0)?;
        keys.require("fix_mistral_regex", false)?;
        // These two count only where no `tokenizer.json` says what surrounds a text.
        if vocabulary.format == Format::Merges && class != Class::Roberta {
            keys.require("add_bos_token", false)?;
            keys.require("add_eos_token", false)?;
        }
        keys.require("init_inputs", json!([]))?;
        keys.pass_over(HARMLESS);
        keys.pass_over(OF_OTHER_CLASSES);
        keys.finish()?;
        Ok(Self { inner, padding, gives_types, special })
    }

    pub fn encode(&self, text: &str, pair: Option<&str>, framing: Framing) -> Result<Encoded> {
        let is_framed = framing == Framing::Usual;
        let encoding = match pair {
            Some(pair) => self.inner.encode((text, pair), is_framed),
            None => self.inner.encode(text, is_framed),
        };
        let encoding = encoding.map_err(failure)?;
        let texts = [text, pair.unwrap_or_default()];
        let mut done = [0, 0];
        let piece = |(&(_, end), sequence): (&(usize, usize), Option<usize>)| {
            let which = sequence.unwrap_or(0).min(1);
            let piece = texts[which].get(done[which]..end).unwrap_or_default();
            done[which] += piece.len();
            piece.into()
        };
        Ok(Encoded {
            ids: encoding.get_ids().into(),
            types: encoding.get_type_ids().iter().map(|&kind| if self.gives_types { kind } else { 0 }).collect(),
            tokens: encoding.get_tokens().into(),
            is_framing: encoding.get_sequence_ids().iter().map(Option::is_none).collect(),
            pieces: encoding.get_offsets().iter().zip(encoding.get_sequence_ids()).map(piece).collect(),
        })
    }

    pub fn id(&self, token: &str) -> Result<u32> {
        self.inner.token_to_id(token).ok_or_else(|| error!(Model, "the tokenizer has no token `{token}`"))
    }

    /// The tokens alone, which is faster than [`encode`](Self::encode).
    pub fn ids(&self, text: &str, framing: Framing) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, framing == Framing::Usual).map_err(failure)?.get_ids().into())
    }

    /// What the tokens stand for in the middle of a text.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        // Decoders drop the space before a text's first word, so a letter goes first, and is taken off again.
        const LEAD: &str = "a";
        let mut tokens = vec![LEAD.to_owned()];
        tokens.extend(ids.iter().filter_map(|&id| self.inner.id_to_token(id)));
        let text = match self.inner.get_decoder() {
            Some(decoder) => decoder.decode(tokens).map_err(damaged)?,
            None => tokens.join(" "),
        };
        Ok(text.strip_prefix(LEAD).unwrap_or(&text).into())
    }

    pub fn len(&self) -> usize {
        self.inner.get_vocab_size(true)
    }

    pub fn added_ids(&self) -> Vec<u32> {
        let mut ids: Vec<_> = self.inner.get_added_tokens_decoder().into_keys().collect();
        ids.sort_unstable();
        ids
    }

    pub fn end_token(&self) -> Option<&str> {
        self.special.get("eos_token")
    }

    pub fn chat(&self, template: &str, message: &str) -> Result<String> {
        chat::render(template, message, self.special.roles())
    }
}

/// The vocabulary's files, in the form of `tokenizer.json`.
fn describe(vocabulary: &Vocabulary) -> Result<Value> {
    let text = vocabulary.path.text()?;
    let model = match vocabulary.format {
        Format::Whole => return serde_json::from_str(&text).map_err(damaged),
        Format::List => {
            let vocab: Value = text.lines().enumerate().map(|(id, token)| (token.trim_end(), id)).collect();
            json!({"vocab": vocab})
        }
        Format::Merges => {
            let vocab: Value = serde_json::from_str(&text).map_err(damaged)?;
            let path = vocabulary.merges.as_ref().ok_or_else(|| damaged("merges.txt is missing"))?;
            let merges = path.text()?;
            let merges: Vec<_> = merges.lines().filter(|line| !line.starts_with("#version")).collect();
            json!({"vocab": vocab, "merges": merges})
        }
    };
    Ok(json!({"version": "1.0", "model": model}))
}

fn is_left_padded(class_name: &Option<String>) -> bool {
    class_name.as_ref().is_some_and(|name| ["Gemma", "Llama", "XLNet"].iter().any(|family| name.starts_with(family)))
}

/// Sets the tokens that the class puts around a text and between the two of a pair.
fn frame(tokenizer: &mut tokenizers::Tokenizer, class: Class, special: &Special) -> Result<()> {
    let token = |role: &str| {
        let found = special.get(role).and_then(|token| Some((token.to_owned(), tokenizer.token_to_id(token)?)));
        found.ok_or_else(|| error!(Model, "the tokenizer has no `{role}`"))
    };
    let roberta = |end, start| RobertaProcessing::new(end, start).trim_offsets(false);
    let processor: tokenizers::PostProcessorWrapper = match class {
        Class::Bert => BertProcessing::new(token("sep_token")?, token("cls_token")?).into(),
        Class::MpNet | Class::Roberta => roberta(token("sep_token")?, token("cls_token")?).into(),
        Class::XlmRoberta => roberta(token("eos_token")?, token("bos_token")?).into(),
        Class::Gpt2 | Class::Llama | Class::Qwen2 | Class::Generic | Class::Saved => return Ok(()),
    };
    tokenizer.with_post_processor(Some(processor));
    Ok(())
}

/// Fails if a setting asks for other steps than `tokenizer.json` has, since transformers would follow the setting.
fn check_agreement(tokenizer: &tokenizers::Tokenizer, keys: &mut Keys) -> Result<()> {
    let normalised = |text: &str| {
        let mut text = NormalizedString::from(text);
        tokenizer.get_normalizer().map_or(Ok(()), |step| step.normalize(&mut text)).map(|()| text).map_err(damaged)
    };
    let mut word = PreTokenizedString::from(normalised("a")?);
    tokenizer.get_pre_tokenizer().map_or(Ok(()), |step| step.pre_tokenize(&mut word)).map_err(damaged)?;
    let splits = word.get_splits(OffsetReferential::Original, OffsetType::Byte);
    let keeps_accents = !normalised("é")?.get().ends_with('e');

    keys.require("add_prefix_space", splits.first().is_some_and(|(first, ..)| first.starts_with(['Ġ', '▁'])))?;
    keys.require("do_lower_case", normalised("A")?.get().ends_with('a'))?;
    keys.require("keep_accents", keeps_accents)?;
    keys.require("strip_accents", !keeps_accents)?;
    keys.require("tokenize_chinese_chars", normalised("a字")?.get().contains("a 字"))?;
    keys.require("clean_text", true)?;
    keys.require("remove_space", true)?;
    keys.require("split_by_punct", false)?;
    keys.require("wordpieces_prefix", "##")
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Model, "this is no tokenizer: {cause}")
}

fn failure(cause: impl std::fmt::Display) -> Error {
    error!(Model, "the tokenizer fails on this text: {cause}")
}
