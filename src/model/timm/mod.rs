//! Rebuilds timm's ResNets, VGGs and ViTs from `config.json` and `model.safetensors`.
//!
//! The configuration only names the architecture. Depths, widths and optional parts are read off the weights.

mod resnet;
mod vgg;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::files::WEIGHTS;
use super::transformer::{from_timm, timm_heads};
use super::weights::Weights;
use super::{Layer, Model, ModelBuilder, Preprocess};
use crate::error::{Result, ensure, error};
use crate::identity::Digest;

/// Arguments that only matter in training, or whose effect shows in the weights.
const HARMLESS_ARGUMENTS: &str = "avg_down base_width block_reduce_first cardinality channels down_kernel_size \
    drop_block_rate drop_path_rate drop_rate global_pool in_chans layers mlp_ratio num_classes replace_stem_pool \
    stem_type stem_width zero_init_last";
const HARMLESS_TO_VIT: &str = "depth drop_path_rate drop_rate embed_dim global_pool img_size in_chans init_values \
    mlp_ratio num_classes num_heads patch_size qkv_bias";

#[derive(Deserialize)]
pub(super) struct Config {
    architecture: String,
    global_pool: Option<String>,
    #[serde(default)]
    model_args: Map<String, Value>,
    pretrained_cfg: Pictures,
    #[serde(default)]
    label_names: Value,
}

#[derive(Deserialize)]
struct Pictures {
    input_size: [usize; 3],
    mean: Vec<f32>,
    std: Vec<f32>,
    crop_pct: Option<f32>,
    crop_mode: Option<String>,
}

impl Config {
    /// Fails for an architecture that cannot be rebuilt, so that its weights need not be fetched.
    pub fn check(&self) -> Result<()> {
        let (name, is_vit) = (&self.architecture, self.heads().is_some());
        ensure!(
            is_vit || vgg::is_member(name) || resnet::is_member(name),
            Unsupported,
            "the architecture `{name}` is not supported"
        );
        let harmless = if is_vit { HARMLESS_TO_VIT } else { HARMLESS_ARGUMENTS };
        match self.model_args.keys().find(|key| !harmless.split(' ').any(|known| known == *key)) {
            Some(key) => Err(error!(Unsupported, "the model argument `{key}` is not supported")),
            None if is_vit && self.pool("token") != "token" => {
                Err(error!(Unsupported, "a ViT must be read at its class token"))
            }
            None => Ok(()),
        }
    }

    /// Those of a ViT.
    fn heads(&self) -> Option<usize> {
        let given = self.model_args.get("num_heads").and_then(Value::as_u64).map(|heads| heads as usize);
        timm_heads(&self.architecture).map(|usual| given.unwrap_or(usual))
    }

    /// The model, with the weights in the file `path`.
    pub fn build(&self, name: &str, path: &Path) -> Result<Model> {
        let (builder, Pictures { input_size, mean, std, crop_pct, crop_mode }) =
            (ModelBuilder::new(name), &self.pretrained_cfg);
        let describe = || {
            let mut weights = Weights::read(&builder, path).map_err(|error| error.at(WEIGHTS))?;
            if let Some(heads) = self.heads() {
                from_timm(&builder, &mut weights, heads, [input_size[1], input_size[2]])?;
                return weights.check_all_used();
            }
            let image = builder.input("image", *input_size);
            let (features, head) = match vgg::is_member(&self.architecture) {
                true => (vgg::features(&mut weights, image, &self.architecture)?, "head."),
                false => (resnet::features(&mut weights, image, &self.architecture)?, ""),
            };
            self.classify(&mut weights, features, head)?;
            weights.check_all_used()
        };
        describe().map_err(|error| error.at(name))?;
        let mut model = builder.build()?;
        let network = Arc::make_mut(&mut model.network);
        network.any_size = self.heads().is_none();
        network.files = Some(self.digest(path).map_err(|cause| error!(File, "{WEIGHTS}: {cause}").at(name))?);
        model.class_names = Vec::<String>::deserialize(&self.label_names).ok().map(Arc::from);
        let mut preprocess = Preprocess::new().mean(mean.clone()).std(std.clone());
        // A ResNet's or a VGG's pictures are stretched unless the user says otherwise, as they always were.
        preprocess.crop =
            crop_pct.filter(|_| self.heads().is_some() && crop_mode.as_deref().is_none_or(|mode| mode == "center"));
        Ok(model.with_preprocess(preprocess))
    }

    /// The digest of the weights' file, and of as much of the configuration as shapes the network.
    fn digest(&self, weights: &Path) -> std::io::Result<String> {
        let mut digest = Digest::default();
        digest.text(&self.architecture).text(self.pool("avg")).shape(&self.pretrained_cfg.input_size);
        Ok(digest.stream(File::open(weights)?)?.to_string())
    }

    fn pool<'a>(&'a self, usual: &'a str) -> &'a str {
        let argument = self.model_args.get("global_pool").and_then(Value::as_str);
        argument.or(self.global_pool.as_deref()).unwrap_or(usual)
    }

    fn classify<'b>(&self, weights: &mut Weights<'b>, features: Layer<'b>, head: &str) -> Result<()> {
        let pool = self.pool("avg");
        ensure!(matches!(pool, "avg" | "max"), Unsupported, "the global pool `{pool}` is not supported");
        let op = if pool == "avg" { "GlobalAveragePool" } else { "GlobalMaxPool" };
        let pooled = features.builder.node(op, &[features], &[]).flatten().named(&format!("{head}global_pool"));
        match format!("{head}fc") {
            name if weights.has(&name) => weights.linear(pooled, &name)?.output("logits"),
            _ => pooled.output("pooled"),
        }
        Ok(())
    }
}
