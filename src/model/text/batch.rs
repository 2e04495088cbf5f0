//! From the tokens of several texts to the arrays that a model takes.

use super::{Encoded, PAST, Padding};
use crate::error::{Result, error};
use crate::model::{Model, TensorInfo};
use crate::tensor::{Tensor, Tensors};

/// Families whose attention sees only how far two positions lie apart, so that a text may begin at any.
const ROTARY: [&str; 4] = ["llama", "mistral", "qwen2", "qwen3"];

impl Model {
    /// The tokenizer's padding, except where a model that reads from left to right would then give a text other
    /// results than it gives alone.
    pub(super) fn padding(&self) -> Result<Padding> {
        let vocabulary = self.vocabulary()?;
        let usual = vocabulary.tokenizer()?.padding;
        let family = vocabulary.model_type.as_deref().unwrap_or_default();
        let is_rotary = ROTARY.contains(&family);
        if !(vocabulary.is_causal || is_rotary || family == "gpt2") {
            return Ok(usual);
        }
        // A classifier finds a text's end by the padding that its configuration names. Else padding is only ever
        // masked, so any token will do.
        let config = &vocabulary.config;
        let classifies =
            config["architectures"][0].as_str().is_some_and(|name| name.ends_with("SequenceClassification"));
        let sought = config["pad_token_id"].as_u64().and_then(|id| u32::try_from(id).ok());
        Ok(Padding {
            id: if classifies { sought.or(usual.id) } else { usual.id.or(Some(0)) },
            is_left: usual.is_left && (is_rotary || self.input("position_ids").is_ok()),
        })
    }

    /// Those of the usual inputs of a text model that this one has, with `width` tokens in each row.
    pub(super) fn batch(&self, rows: &[Encoded], width: usize) -> Result<Tensors> {
        let padding = self.padding()?;
        if rows.iter().any(|row| row.ids.len() < width) {
            self.check_padding(padding.id)?;
        }
        let mut inputs = Vec::new();
        for name in ["input_ids", "attention_mask", "token_type_ids", "position_ids"] {
            if self.input(name).is_err() {
                continue;
            }
            let mut data = Vec::new();
            for row in rows {
                let len = row.ids.len();
                let (values, filler) = match name {
                    "input_ids" => (row.ids.clone(), padding.id.unwrap_or(0)),
                    "attention_mask" => (vec![1; len], 0),
                    "token_type_ids" => (row.types.clone(), 0),
                    _ => ((0..len as u32).collect(), 0),
                };
                data.extend(padding.fill(values, width, filler).into_iter().map(|value| value as f32));
            }
            inputs.push((name.into(), Tensor::new([rows.len(), width], data)?));
        }
        for input in self.inputs() {
            if let Some(shape) = empty_past(input, rows.len()) {
                inputs.push((input.name.clone(), Tensor::full(shape, 0.0)?));
            } else if input.name == "use_cache_branch" {
                inputs.push((input.name.clone(), Tensor::full([1], 0.0)?));
            }
        }
        Ok(Tensors(inputs))
    }

    /// Whether a text can be padded, and then keeps its positions.
    pub(crate) fn pads_on_the_right(&self) -> Result<bool> {
        let padding = self.padding()?;
        Ok(!padding.is_left && self.check_padding(padding.id).is_ok())
    }

    /// Fails unless texts can be filled up with no effect on their results.
    fn check_padding(&self, pad_token: Option<u32>) -> Result<()> {
        let lacking = if pad_token.is_none() {
            "its tokenizer has no `pad_token`"
        } else if self.input("attention_mask").is_err() {
            "it has no `attention_mask`, and would read the padding"
        } else {
            return Ok(());
        };
        let error = error!(Input, "{} takes no texts of different lengths at once: {lacking}", self.name());
        Err(error.hint("give one text at a time"))
    }
}

/// An exported language model takes the keys and values of earlier tokens, `[texts, heads, tokens, width]`. Before a
/// whole text there are none, and this is their shape.
fn empty_past(input: &TensorInfo, texts: usize) -> Option<Vec<usize>> {
    let &[_, Some(heads), None, Some(width)] = input.shape()? else { return None };
    input.name.starts_with(PAST).then(|| vec![texts, heads, 0, width])
}
