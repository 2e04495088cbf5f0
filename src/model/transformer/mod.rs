//! Rebuilds two families of transformers from their weights: ViT and BERT.

mod bert;
mod block;
mod config;
mod vit;

pub(super) use config::{Config, Sides};
pub(super) use vit::{from_timm, timm_heads};

use super::ModelBuilder;
use super::weights::Weights;
use crate::error::Result;
use block::{Names, Stack};

impl Config {
    /// Adds the network to `builder`. `size` is that of its pictures, if their preprocessing gives one.
    pub fn describe<'b>(
        &self,
        builder: &'b ModelBuilder,
        weights: &mut Weights<'b>,
        size: Option<[usize; 2]>,
    ) -> Result<()> {
        if self.takes_pictures() {
            vit::describe(self, builder, weights, size)
        } else {
            bert::describe(self, builder, weights)
        }
    }

    fn stack<'a>(&'a self, names: &'a Names, root: &'a str) -> Stack<'a> {
        let Self { layers, attention_heads: heads, epsilon, .. } = *self;
        Stack { names, root, layers, heads, epsilon, activation: &self.activation }
    }
}
