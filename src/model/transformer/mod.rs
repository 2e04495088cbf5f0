//! Rebuilds two families of transformers from their weights: ViT and BERT.
//!
//! The configuration gives what the weights cannot show: the heads, the activation and the norms' epsilon.

mod bert;
mod block;
mod vit;

use serde::Deserialize;
pub(super) use vit::{from_timm, timm_heads};

use super::ModelBuilder;
use super::weights::Weights;
use crate::error::{Result, ensure};
use block::{Names, Stack};

/// The part of transformers' `config.json` that shapes a network. The defaults are those of transformers.
#[derive(Deserialize)]
pub(super) struct Config {
    pub model_type: String,
    #[serde(default)]
    architectures: Vec<String>,
    #[serde(alias = "n_heads")]
    num_attention_heads: Option<usize>,
    #[serde(alias = "activation")]
    hidden_act: Option<String>,
    layer_norm_eps: Option<f64>,
    pad_token_id: Option<usize>,
    position_embedding_type: Option<String>,
    pooler_act: Option<String>,
    #[serde(default)]
    is_decoder: bool,
}

impl Config {
    pub fn is_supported(&self) -> bool {
        let is_plain =
            !self.is_decoder && self.position_embedding_type.as_deref().is_none_or(|kind| kind == "absolute");
        let has_head = |heads: &[&str]| heads.contains(&self.head());
        is_plain
            && (self.takes_pictures() && has_head(&vit::HEADS)
                || bert::TYPES.contains(&&*self.model_type) && has_head(&bert::HEADS))
    }

    pub fn takes_pictures(&self) -> bool {
        vit::TYPES.contains(&&*self.model_type)
    }

    /// Adds the network to `builder`. `size` is that of its pictures, if their preprocessing gives one.
    pub fn describe<'b>(
        &self,
        builder: &'b ModelBuilder,
        weights: &mut Weights<'b>,
        size: Option<[usize; 2]>,
    ) -> Result<()> {
        ensure!(self.num_attention_heads != Some(0), Model, "the configuration has no attention heads");
        if self.takes_pictures() {
            vit::describe(self, builder, weights, size)
        } else {
            bert::describe(self, builder, weights)
        }
    }

    /// What follows "For" in the architecture's name, or nothing for a bare model.
    fn head(&self) -> &str {
        self.architectures.first().and_then(|name| name.split_once("For")).map_or("", |(_, head)| head)
    }

    fn stack<'a>(&'a self, names: &'a Names, root: &'a str, epsilon: f64) -> Stack<'a> {
        let (heads, activation) =
            (self.num_attention_heads.unwrap_or(12), self.hidden_act.as_deref().unwrap_or("gelu"));
        Stack { names, root, heads, epsilon: self.layer_norm_eps.unwrap_or(epsilon), activation }
    }
}
