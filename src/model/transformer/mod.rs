//! Rebuilds transformers from their weights: the families of ViT, BERT, GPT-2 and Llama, from one block.

mod bert;
mod block;
mod config;
mod decoder;
mod layers;
mod rope;
mod vit;

pub(super) use config::Sides;
pub(super) use vit::{from_timm, timm_heads};

use serde_json::Value;

use super::ModelBuilder;
use super::files::{CONFIG, Keys};
use super::weights::Weights;
use crate::error::{Result, error};
use config::Encoder;

/// What the weights cannot show of a network.
pub(super) enum Config {
    Vit(Encoder),
    Bert(Encoder),
    Decoder(decoder::Config),
}

impl Config {
    /// Fails for a model that cannot be rebuilt, so that its weights need not be fetched. The defaults are those of
    /// transformers.
    pub fn read(file: &Value) -> Result<Self> {
        let mut keys = Keys::new(CONFIG, file)?;
        let model_type: String = keys.take("model_type")?.ok_or_else(|| {
            error!(Model, "{CONFIG} is not as timm or transformers writes it: it has no `model_type`")
        })?;
        let config = match &*model_type {
            family if vit::TYPES.contains(&family) => Self::Vit(Encoder::read(&mut keys, model_type, &vit::HEADS)?),
            family if bert::TYPES.contains(&family) => Self::Bert(Encoder::read(&mut keys, model_type, &bert::HEADS)?),
            family if decoder::TYPES.contains(&family) => {
                Self::Decoder(decoder::Config::read(&mut keys, family, file)?)
            }
            _ => {
                return Err(error!(
                    Unsupported,
                    "this `{model_type}` model is not one that is rebuilt from its weights"
                ));
            }
        };
        config::finish(keys).map(|()| config)
    }

    pub fn is_decoder(&self) -> bool {
        matches!(self, Self::Decoder(_))
    }

    pub fn takes_pictures(&self) -> bool {
        matches!(self, Self::Vit(_))
    }

    /// Adds the network to `builder`. `size` is that of its pictures, if their preprocessing gives one.
    pub fn describe<'b>(
        &self,
        builder: &'b ModelBuilder,
        weights: &mut Weights<'b>,
        size: Option<[usize; 2]>,
    ) -> Result<()> {
        match self {
            Self::Vit(config) => vit::describe(config, builder, weights, size),
            Self::Bert(config) => bert::describe(config, builder, weights),
            Self::Decoder(config) => decoder::describe(config, builder, weights),
        }
    }
}
