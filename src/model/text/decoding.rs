//! How transformers' `generate(do_sample=False)` picks a language model's tokens, as the model's own settings have it.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Result, ensure, error};
use crate::model::Model;
use crate::model::files::{CONFIG, Keys};

pub(super) const GENERATION: &str = "generation_config.json";

/// Keys about sampling, about searches that a single beam does not make, and about how long the answer may be.
const OF_OTHER_SEARCHES: &str = "*_cutoff diversity_penalty do_sample early_stopping length_penalty max_length \
    max_new_tokens max_time min_p num_beam_groups temperature top_h top_k top_p typical_p";

/// Keys about speed, about what is handed back, and about the file's origin.
const OF_RUNNING: &str = "_* *_lookbehind assistant_confidence_threshold attn_implementation bos_token_id cache_* \
    chat_format compile_config continuous_batching_config decoder_start_token_id disable_compile is_assistant \
    low_memory max_cache_len max_matching_ngram_size num_assistant_tokens* num_return_sequences output_* pad_token_id \
    prefill_chunk_size prompt_lookup_num_tokens remove_invalid_values renormalize_logits return_dict_in_generate \
    transformers_version trust_remote_code use_cache";

/// The keys that would change a token and are not followed, each with the number at which it does nothing.
const IDLE_NUMBERS: [(&str, f64); 8] = [
    ("encoder_no_repeat_ngram_size", 0.0),
    ("encoder_repetition_penalty", 1.0),
    ("guidance_scale", 1.0),
    ("min_length", 0.0),
    ("min_new_tokens", 0.0),
    ("no_repeat_ngram_size", 0.0),
    ("num_beams", 1.0),
    ("penalty_alpha", 0.0),
];

/// More such keys, which do nothing only where they are absent or an empty list.
const IDLE_IF_EMPTY: &str = "bad_words_ids begin_suppress_tokens constraints dola_layers \
    exponential_decay_length_penalty force_words_ids forced_bos_token_id forced_eos_token_id sequence_bias stop_strings \
    suppress_tokens watermarking_config";

/// What greedy decoding does besides taking the highest logit.
pub(crate) struct Decoding {
    /// The logit of a token that has been read is divided by this or, if it is negative, multiplied.
    pub repetition_penalty: f64,
    /// Nothing is said after one of these.
    pub end_tokens: Vec<u32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Ids {
    One(i64),
    Several(Vec<i64>),
}

impl Decoding {
    /// Takes the keys that could change a token.
    fn read(keys: &mut Keys) -> Result<Self> {
        for (key, idle) in IDLE_NUMBERS {
            if let Some(value) = keys.take::<Value>(key)?.filter(|value| value.as_f64() != Some(idle)) {
                return Err(keys.refusal(key, &value));
            }
        }
        IDLE_IF_EMPTY.split_whitespace().try_for_each(|key| keys.require(key, json!([])))?;
        keys.require("token_healing", false)?;
        let repetition_penalty = keys.take("repetition_penalty")?.unwrap_or(1.0);
        ensure!(repetition_penalty > 0.0, Model, "`repetition_penalty` must be above 0, not {repetition_penalty}");
        let end_tokens = match keys.take("eos_token_id")? {
            Some(Ids::One(id)) => vec![id],
            Some(Ids::Several(ids)) => ids,
            None => Vec::new(),
        };
        Ok(Self {
            repetition_penalty,
            end_tokens: end_tokens.into_iter().filter_map(|id| id.try_into().ok()).collect(),
        })
    }

    fn from_own_file(text: &str) -> Result<Self> {
        let file = serde_json::from_str(text).map_err(|cause| error!(Model, "{GENERATION} is no JSON: {cause}"))?;
        let mut keys = Keys::new(GENERATION, &file)?;
        let decoding = Self::read(&mut keys)?;
        keys.pass_over(OF_OTHER_SEARCHES);
        keys.pass_over(OF_RUNNING);
        keys.finish().map(|()| decoding)
    }

    /// The token that is said for these logits, after the tokens that have been `read`.
    pub fn pick(&self, logits: &[f32], read: &[u32]) -> u32 {
        let penalty = self.repetition_penalty as f32;
        let mut scores = logits.to_vec();
        for place in read.iter().map(|&token| token as usize).filter(|&place| place < logits.len()) {
            scores[place] = if logits[place] < 0.0 { logits[place] * penalty } else { logits[place] / penalty };
        }
        (0..scores.len()).fold(0, |best, place| if scores[place] > scores[best] { place } else { best }) as u32
    }

    /// `tokens` up to and including the first that ends an answer.
    pub fn until_end<'t>(&self, tokens: &'t [u32]) -> &'t [u32] {
        tokens.split_inclusive(|token| self.end_tokens.contains(token)).next().unwrap_or_default()
    }
}

impl Model {
    /// The settings in `generation_config.json` or, as in transformers, those in `config.json` if there is no such file.
    pub(crate) fn decoding(&self) -> Result<Decoding> {
        let vocabulary = self.vocabulary()?;
        let decoding = match vocabulary.generation.clone()? {
            Some(path) => Decoding::from_own_file(&path.text()?),
            None => Decoding::read(&mut Keys::new(CONFIG, &vocabulary.config)?),
        };
        decoding.map_err(|error| {
            error
                .at(self.name())
                .hint("for plain greedy decoding, take the setting out in a copy of the model's folder")
        })
    }
}
