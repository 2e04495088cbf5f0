//! Language models that read from left to right: GPT-2, and Llama with its relatives Mistral, Qwen2 and Qwen3.

mod config;

pub(super) use config::{Config, TYPES};

use super::block::{Block, Context, Family, Qkv, padding_mask};
use super::layers::{Norm, Stored, as_floats, embedding, linear, unsqueeze};
use crate::error::{Result, ensure};
use crate::model::weights::Weights;
use crate::model::{EMBEDDINGS, Layer, ModelBuilder, POSITIONS};
use config::{Head, Positions};

/// The names of a family's modules.
struct Modules {
    /// What the names begin with, unless the model was saved without its head.
    root: &'static str,
    embed_tokens: &'static str,
    family: Family,
    norm: &'static str,
}

const GPT2: Modules = Modules {
    root: "transformer.",
    embed_tokens: "wte",
    family: Family {
        blocks: "h",
        qkv_proj: Qkv::Fused("attn.c_attn"),
        qk_norm: None,
        o_proj: "attn.c_proj",
        gate_proj: None,
        up_proj: "mlp.c_fc",
        down_proj: "mlp.c_proj",
        attention_norm: "ln_1",
        mlp_norm: "ln_2",
        parts: Some(["attn", "mlp"]),
        layer_scales: None,
        is_pre_norm: true,
        stored: Stored::RowPerInput,
    },
    norm: "ln_f",
};

const LLAMA: Modules = Modules {
    root: "model.",
    embed_tokens: "embed_tokens",
    family: Family {
        blocks: "layers",
        qkv_proj: Qkv::Separate { q_proj: "self_attn.q_proj", k_proj: "self_attn.k_proj", v_proj: "self_attn.v_proj" },
        qk_norm: None,
        o_proj: "self_attn.o_proj",
        gate_proj: Some("mlp.gate_proj"),
        up_proj: "mlp.up_proj",
        down_proj: "mlp.down_proj",
        attention_norm: "input_layernorm",
        mlp_norm: "post_attention_layernorm",
        parts: Some(["self_attn", "mlp"]),
        layer_scales: None,
        is_pre_norm: true,
        stored: Stored::RowPerOutput,
    },
    norm: "norm",
};

const QWEN3: Modules =
    Modules { family: Family { qk_norm: Some(["self_attn.q_norm", "self_attn.k_norm"]), ..LLAMA.family }, ..LLAMA };

pub(super) fn describe<'b>(config: &Config, builder: &'b ModelBuilder, weights: &mut Weights<'b>) -> Result<()> {
    let modules = config.modules;
    // The tensors have the names that they have in transformers, whether or not the file's names have the root.
    let root = if config.head == Head::None { "" } else { modules.root };
    weights.reroot(modules.root, root, &["lm_head.", "score."]);
    weights.ignore(&config.unused_weights);

    let input_ids = builder.sequence("input_ids");
    let attention_mask = builder.sequence("attention_mask");
    let embed_tokens = format!("{root}{}", modules.embed_tokens);
    let words = weights.take(&embed_tokens, "weight")?;
    let inputs_embeds = embedding(words, input_ids).named(EMBEDDINGS);
    let position_ids = positions(input_ids).named(POSITIONS);

    let blocks = modules.family.load(weights, root, config.options)?;
    let mut hidden = inputs_embeds.named(&embed_tokens);
    let mut rotation = None;
    match (config.positions, blocks.first()) {
        (Positions::Learnt, _) => {
            hidden = hidden + embedding(weights.take(&format!("{root}wpe"), "weight")?, position_ids);
        }
        (Positions::Rotary(rope), Some(block)) => rotation = Some(rope.at(position_ids, block.attention.head_dim)?),
        (Positions::Rotary(_), None) => {}
    }
    let mask = Some(padding_mask(attention_mask));
    for (index, block) in blocks.iter().enumerate() {
        check_heads(config, block)?;
        let window = config.window(index);
        let scale = Some(config.scale(index, block.attention.head_dim));
        hidden = block.forward(hidden, Context { mask, is_causal: true, window, scale, rotation });
    }
    let hidden = Norm::load(weights, &format!("{root}{}", modules.norm), config.options.norm)?.forward(hidden);

    match config.head {
        Head::None => hidden.output("last_hidden_state"),
        Head::NextToken => {
            // A file that holds a head of its own is followed, whatever its configuration says. So does transformers.
            let is_tied = config.ties_embeddings && !weights.has("lm_head");
            let lm_head = if is_tied { words } else { weights.take("lm_head", "weight")? };
            hidden.named("last_hidden_state").matmul(lm_head.transpose(&[1, 0])).output("logits");
        }
        Head::Classes => {
            let is_text = match config.pad_token_id {
                Some(padding) => {
                    let is_padding = builder.node("Equal", &[input_ids, input_ids.integers([padding as f64])], &[]);
                    builder.node("Not", &[is_padding], &[])
                }
                None => attention_mask,
            };
            let pooled = last_token(hidden.named("last_hidden_state"), position_ids, is_text);
            linear(weights, pooled, "score")?.output("logits");
        }
    }
    weights.ignore(&["lm_head."]);
    Ok(())
}

/// `0, 1, …` for the tokens, as `[1, tokens]`. Padding counts, as it does in transformers.
fn positions(input_ids: Layer) -> Layer {
    let [zero, one] = [0.0, 1.0].map(|number| input_ids.integers([number]));
    unsqueeze(input_ids.builder.node("Range", &[zero, input_ids.length(1), one], &[]), &[0])
}

/// Each sample's row of `hidden` at the last position where `is_text`.
fn last_token<'b>(hidden: Layer<'b>, position_ids: Layer<'b>, is_text: Layer<'b>) -> Layer<'b> {
    let builder = hidden.builder;
    let last = builder.node("ArgMax", &[as_floats(position_ids) * as_floats(is_text)], &[("axis", &[1.0])]);
    builder.node("GatherND", &[hidden, last], &[("batch_dims", &[1.0])])
}

/// The weights show the sizes of the heads, given their number. A configuration that says otherwise is another model's.
fn check_heads(config: &Config, block: &Block) -> Result<()> {
    let sizes = [
        ("head_dim", config.head_dim, block.attention.head_dim),
        ("num_key_value_heads", config.kv_heads, block.attention.kv_heads),
    ];
    for (key, configured, stored) in sizes {
        let configured = configured.unwrap_or(stored);
        ensure!(
            configured == stored,
            Model,
            "`{key}` is {configured}, but the weights of `{}` have {stored}",
            block.name
        );
    }
    Ok(())
}
