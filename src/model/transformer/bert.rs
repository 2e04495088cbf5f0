//! BERT, DistilBERT and RoBERTa, with their heads for sequences, tokens and masked words.

use super::Config;
use super::block::{Names, Stack, activate};
use crate::error::Result;
use crate::model::weights::Weights;
use crate::model::{Layer, ModelBuilder};

pub(super) const TYPES: [&str; 4] = ["bert", "distilbert", "roberta", "xlm-roberta"];
pub(super) const HEADS: [&str; 5] =
    ["", "SequenceClassification", "TokenClassification", "MaskedLM", "QuestionAnswering"];

/// What is added to the scores of a key that is masked.
const MASKED: f32 = -1e30;

const BERT: Names = Names {
    blocks: "encoder.layer",
    projections: &["attention.self.query", "attention.self.key", "attention.self.value"],
    mix: "attention.output.dense",
    widen: "intermediate.dense",
    narrow: "output.dense",
    norms: ["attention.output.LayerNorm", "output.LayerNorm"],
    scales: ["", ""],
    norms_first: false,
};

const DISTILBERT: Names = Names {
    blocks: "transformer.layer",
    projections: &["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    mix: "attention.out_lin",
    widen: "ffn.lin1",
    narrow: "ffn.lin2",
    norms: ["sa_layer_norm", "output_layer_norm"],
    ..BERT
};

pub(super) fn describe<'b>(config: &Config, builder: &'b ModelBuilder, weights: &mut Weights<'b>) -> Result<()> {
    let is_root = |root: &&str| weights.has(&format!("{root}embeddings.word_embeddings"));
    let root = ["bert.", "distilbert.", "roberta."].into_iter().find(is_root).unwrap_or("");
    let stack = config.stack(if config.model_type == "distilbert" { &DISTILBERT } else { &BERT }, root);
    let (ids, mask) = (builder.sequence("input_ids"), builder.sequence("attention_mask"));
    let words = weights.take(&format!("{root}embeddings.word_embeddings"), "weight")?;
    let embedded = embed(config, &stack, weights, ids, words)?;

    let added = (as_floats(mask) * -1.0 + 1.0) * MASKED;
    let added = builder.node("Unsqueeze", &[added, ids.integers([1.0, 2.0])], &[]);
    let hidden = stack.apply(weights, embedded, Some(added))?;
    let (first, pooler) = (hidden.part(1, 0.0, 1.0).flatten(), format!("{root}pooler.dense"));
    match (&*config.head, &*config.model_type) {
        ("", _) => {
            hidden.output("last_hidden_state");
            if weights.has(&pooler) {
                weights.dense(first, &pooler)?.tanh().output("pooler_output");
            }
        }
        ("SequenceClassification", family) => {
            let (pooled, last) = match family {
                "bert" => (weights.dense(first, &pooler)?.tanh(), "classifier"),
                "distilbert" => (weights.dense(first, "pre_classifier")?.relu(), "classifier"),
                _ => (weights.dense(first, "classifier.dense")?.tanh(), "classifier.out_proj"),
            };
            weights.dense(pooled, last)?.output("logits");
        }
        ("TokenClassification", _) => weights.dense(hidden, "classifier")?.output("logits"),
        ("QuestionAnswering", _) => {
            let both = weights.dense(hidden, "qa_outputs")?;
            both.part(2, 0.0, 1.0).flatten().output("start_logits");
            both.part(2, 1.0, 2.0).flatten().output("end_logits");
        }
        _ => masked_words(config, &stack, weights, hidden, words)?.output("logits"),
    }
    // What is left of pre-training.
    weights.ignore(&["pooler.", "cls.", "lm_head."]);
    Ok(())
}

fn as_floats(integers: Layer) -> Layer {
    integers.builder.node("Cast", &[integers], &[("to", &[1.0])])
}

fn embed<'b>(
    config: &Config,
    stack: &Stack,
    weights: &mut Weights<'b>,
    ids: Layer<'b>,
    words: Layer<'b>,
) -> Result<Layer<'b>> {
    let (builder, module) = (ids.builder, |part: &str| format!("{}embeddings.{part}", stack.root));
    let rows = |table, indices| builder.node("Gather", &[table, indices], &[]);
    let mut sum = rows(words, ids).named(&module("word_embeddings"));
    let types = module("token_type_embeddings");
    if weights.has(&types) {
        let has_several = weights.dim(&types, 0) > 1;
        let table = weights.take(&types, "weight")?;
        sum = sum + if has_several { rows(table, builder.sequence("token_type_ids")) } else { table };
    }
    let table = weights.take(&module("position_embeddings"), "weight")?;
    let positions = if config.model_type.ends_with("roberta") {
        // RoBERTa counts the tokens that are no padding, from the padding's number on.
        let padding = ids.integers([config.pad_token_id as f64]);
        let is_text = builder.node("Not", &[builder.node("Equal", &[ids, padding], &[])], &[]);
        let is_text = builder.node("Cast", &[is_text], &[("to", &[7.0])]);
        rows(table, builder.node("CumSum", &[is_text, ids.integers([1.0])], &[]) * is_text + padding)
    } else {
        builder.node("Slice", &[table, ids.integers([0.0]), ids.length(1)], &[])
    };
    Ok(weights
        .layer_norm(sum + positions, &module("LayerNorm"), stack.epsilon)?
        .named(&format!("{}embeddings", stack.root)))
}

/// The decoder is the table of `words` again, unless the file holds one of its own.
fn masked_words<'b>(
    config: &Config,
    stack: &Stack,
    weights: &mut Weights<'b>,
    hidden: Layer<'b>,
    words: Layer<'b>,
) -> Result<Layer<'b>> {
    let family = &*config.model_type;
    let [dense, norm, decoder, bias] = match family {
        "bert" => [
            "cls.predictions.transform.dense",
            "cls.predictions.transform.LayerNorm",
            "cls.predictions.decoder",
            "cls.predictions",
        ],
        "distilbert" => ["vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector"],
        _ => ["lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "lm_head"],
    };
    let activation = if family.ends_with("roberta") { "gelu" } else { stack.activation };
    let transformed = activate(weights.dense(hidden, dense)?, activation)?;
    let normalised = weights.layer_norm(transformed, norm, stack.epsilon)?;
    let table =
        if config.ties_embeddings && !weights.has(decoder) { words } else { weights.take(decoder, "weight")? };
    Ok(normalised.matmul(table.transpose(&[1, 0]))
        + weights.take(decoder, "bias").or_else(|_| weights.take(bias, "bias"))?)
}
