//! The one transformer block that every family here is made of. They differ in its names and in where its norms stand.

use super::config::Layers;
use crate::error::{Result, ensure, error};
use crate::model::Layer;
use crate::model::network::Attribute;
use crate::model::weights::Weights;

/// A family's names for the modules of a block.
pub(super) struct Names {
    /// Of the list of blocks.
    pub blocks: &'static str,
    /// One module for queries, keys and values together, or three.
    pub projections: &'static [&'static str],
    pub mix: &'static str,
    pub widen: &'static str,
    pub narrow: &'static str,
    /// For the attention and for the feed-forward part. The scales are whole names of weights that may be missing.
    pub norms: [&'static str; 2],
    pub scales: [&'static str; 2],
    /// Whether a norm comes before each part, rather than after its sum with the input.
    pub norms_first: bool,
}

pub(super) struct Stack<'a> {
    pub names: &'a Names,
    /// What all names begin with.
    pub root: &'a str,
    pub layers: Layers,
    pub heads: usize,
    pub epsilon: f64,
    pub activation: &'a str,
}

impl Stack<'_> {
    /// `mask` is added to the attention's scores.
    pub fn apply<'b>(&self, weights: &mut Weights<'b>, mut x: Layer<'b>, mask: Option<Layer<'b>>) -> Result<Layer<'b>> {
        let names = self.names;
        let block = |index: usize| format!("{}{}.{index}", self.root, names.blocks);
        let stored = (0..).take_while(|&index| weights.has(&format!("{}.{}", block(index), names.mix))).count();
        let count = match self.layers {
            Layers::Exactly(count) => count,
            Layers::AtMost(count) => count.min(stored),
        };
        ensure!(count <= stored, Model, "the configuration has {count} layers, but there are weights for {stored}");
        // People cut a network short in its configuration, and leave its file as it is.
        (count..stored).for_each(|index| weights.ignore(&[&format!("{}.", block(index))]));
        for block in (0..count).map(block) {
            for part in 0..2 {
                let norm = format!("{block}.{}", names.norms[part]);
                let read = if names.norms_first { weights.layer_norm(x, &norm, self.epsilon)? } else { x };
                let made = match part {
                    0 => self.attend(weights, &block, read, mask)?,
                    _ => self.feed_forward(weights, &block, read)?,
                };
                x = x + weights.take(&block, names.scales[part]).map_or(made, |scale| made * scale);
                x = if names.norms_first { x } else { weights.layer_norm(x, &norm, self.epsilon)? };
            }
            x = x.named(&block);
        }
        Ok(x)
    }

    fn attend<'b>(
        &self,
        weights: &mut Weights<'b>,
        block: &str,
        x: Layer<'b>,
        mask: Option<Layer<'b>>,
    ) -> Result<Layer<'b>> {
        let width = weights.dim(&format!("{block}.{}", self.names.mix), 1) as f64;
        let projected = self.names.projections.iter().map(|module| weights.dense(x, &format!("{block}.{module}")));
        let mut operands = projected.collect::<Result<Vec<_>>>()?;
        if let [all] = operands[..] {
            operands = [0.0, 1.0, 2.0].map(|place| all.part(2, place * width, (place + 1.0) * width)).to_vec();
        }
        operands.extend(mask);
        let heads = [self.heads as f64];
        let attended = x.builder.node("Attention", &operands, &[("q_num_heads", &heads), ("kv_num_heads", &heads)]);
        weights.dense(attended, &format!("{block}.{}", self.names.mix))
    }

    fn feed_forward<'b>(&self, weights: &mut Weights<'b>, block: &str, x: Layer<'b>) -> Result<Layer<'b>> {
        let wide = weights.dense(x, &format!("{block}.{}", self.names.widen))?;
        weights.dense(activate(wide, self.activation)?, &format!("{block}.{}", self.names.narrow))
    }
}

/// By transformers' name for the function.
pub(super) fn activate<'b>(x: Layer<'b>, name: &str) -> Result<Layer<'b>> {
    match name {
        "gelu" => Ok(x.gelu()),
        "gelu_new" | "gelu_pytorch_tanh" => {
            Ok(x.builder.node_with("Gelu", &[x], vec![("approximate".into(), Attribute::Text("tanh".into()))]))
        }
        "quick_gelu" => Ok(x * (x * 1.702).sigmoid()),
        "tanh" => Ok(x.tanh()),
        "relu" => Ok(x.relu()),
        "silu" | "swish" => Ok(x.silu()),
        other => Err(error!(Unsupported, "the activation `{other}` is not supported").hint("export the model to ONNX")),
    }
}
