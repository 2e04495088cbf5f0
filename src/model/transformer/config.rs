//! transformers' `config.json`, for the families that are rebuilt.

use serde::Deserialize;

use super::block::{Depth, Options};
use super::layers::{Activation, NormKind};
use crate::error::{Result, ensure, error};
use crate::model::files::Keys;

/// Sizes, which the weights show too. transformers refuses a file in which the two disagree.
const SHOWN_BY_WEIGHTS: &str = "dim embedding_size hidden_dim hidden_size intermediate_size max_position_embeddings \
    mlp_ratio num_channels num_labels patch_size pooler_output_size type_vocab_size vocab_size";

/// Keys about training and the first values of the weights.
const OF_TRAINING: &str = "*dropout *dropout_prob *dropout_rate drop_path_rate finetuning_task \
    gradient_checkpointing initializer_range layerdrop layerscale_value sinusoidal_pos_embds use_mask_token";

/// Keys about generating text, which older releases saved with every model.
const OF_GENERATING: &str = "*_penalty *_token_id *_token_ids *suppress_tokens *no_repeat_ngram_size bad_words_ids \
    do_sample early_stopping max_length min_length num_beam_groups num_beams num_return_sequences output_scores prefix \
    remove_invalid_values return_dict_in_generate task_specific_params temperature top_k top_p typical_p use_cache";

/// Keys about how a result is computed or handed back, and about heads that are not rebuilt.
const OF_RUNNING: &str = "*dtype apply_layernorm attn_implementation chunk_size_feed_forward encoder_stride \
    is_encoder_decoder out_features out_indices output_attentions output_hidden_states output_past \
    reshape_hidden_states return_dict stage_names tf_legacy_loss tie_encoder_decoder torchscript use_bfloat16 xla_device";

/// Names that are read elsewhere, notes of other programs, and what the first BERTs brought with them.
const NOTES: &str = "_* directionality id2label image_processor_type label2id name_or_path pooler_fc_size \
    pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head pooler_type sbert_ce_default_activation_function \
    problem_type sentence_transformers tie_weights_ tokenizer_class transformers.js_config transformers_version";

/// The settings of a ViT or a BERT, in which each token sees all others.
pub(in crate::model) struct Encoder {
    pub(super) model_type: String,
    /// What follows "For" in the architecture's name, or nothing for a bare model.
    pub(super) head: String,
    pub(super) options: Options,
    pub(super) has_qkv_bias: bool,
    pub(super) ties_embeddings: bool,
    pub(super) pad_token_id: i64,
    pub(super) pooler_activation: String,
    /// That of the pictures for which the positions were learnt.
    pub(super) image_size: Option<[usize; 2]>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(in crate::model) enum Sides {
    Square(usize),
    Both([usize; 2]),
}

impl From<Sides> for [usize; 2] {
    fn from(sides: Sides) -> Self {
        match sides {
            Sides::Square(side) => [side; 2],
            Sides::Both(sides) => sides,
        }
    }
}

/// Accounts for the keys that all families share, and fails if any other is left.
pub(super) fn finish(mut keys: Keys) -> Result<()> {
    keys.require("add_cross_attention", false)?;
    keys.require("pruned_heads", serde_json::Map::new())?;
    for harmless in [SHOWN_BY_WEIGHTS, OF_TRAINING, OF_GENERATING, OF_RUNNING, NOTES] {
        keys.pass_over(harmless);
    }
    keys.finish()
}

impl Encoder {
    pub(super) fn read(keys: &mut Keys, model_type: String, heads: &[&str]) -> Result<Self> {
        let head = head(keys, heads)?;
        keys.require("is_decoder", false)?;
        keys.require("use_swiglu_ffn", false)?;
        keys.require("position_embedding_type", "absolute")?;

        let mut layers = keys.take("num_hidden_layers")?;
        let mut attention_heads = keys.take("num_attention_heads")?;
        let mut activation = keys.take("hidden_act")?;
        let mut epsilon = keys.take("layer_norm_eps")?;
        let is_distilled = model_type == "distilbert";
        // DistilBERT has names of its own. It takes BERT's for the two counts, and not for the rest.
        if is_distilled {
            layers = layers.or(keys.take("n_layers")?);
            attention_heads = attention_heads.or(keys.take("n_heads")?);
            activation = keys.take("activation")?;
            epsilon = None;
        }
        ensure!(attention_heads != Some(0), Model, "the configuration has no attention heads");
        keys.pass_over("activation n_heads n_layers");
        let options = Options {
            depth: layers.map_or(Depth::AtMost(if is_distilled { 6 } else { 12 }), Depth::Exactly),
            heads: attention_heads.unwrap_or(12),
            norm: NormKind::LayerNorm(epsilon.unwrap_or(if model_type == "dinov2" { 1e-6 } else { 1e-12 })),
            activation: Activation::named(&activation.unwrap_or("gelu".to_owned()))?,
        };
        Ok(Self {
            head,
            options,
            has_qkv_bias: keys.take("qkv_bias")?.unwrap_or(true),
            ties_embeddings: keys.take("tie_word_embeddings")?.unwrap_or(true),
            pad_token_id: keys.take("pad_token_id")?.unwrap_or(1),
            pooler_activation: keys.take("pooler_act")?.unwrap_or("tanh".into()),
            image_size: keys.take::<Sides>("image_size")?.map(Into::into),
            model_type,
        })
    }
}

/// What follows "For" in the name of the architecture, which must be one of `known`. It is empty for a bare model.
pub(super) fn head(keys: &mut Keys, known: &[&str]) -> Result<String> {
    let architectures: Vec<String> = keys.take("architectures")?.unwrap_or_default();
    let Some(name) = architectures.first() else { return Ok(String::new()) };
    let is_bare = name.ends_with("Model") && !name.contains("Head");
    let unnamed = if name == "GPT2LMHeadModel" { Some("CausalLM") } else { is_bare.then_some("") };
    match name.split_once("For").map(|(_, head)| head).or(unnamed) {
        Some(head) if known.contains(&head) => Ok(head.into()),
        _ => Err(error!(Unsupported, "a {name} is not a model that is rebuilt from its weights")),
    }
}
