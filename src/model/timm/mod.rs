//! Rebuilds timm's ResNets, VGGs and ViTs from `config.json` and `model.safetensors`.
//!
//! The configuration only names the architecture. Depths, widths and optional parts are read off the weights.

mod pictures;
mod resnet;
mod vgg;

use std::sync::Arc;

pub(super) use pictures::Pictures;
use serde_json::{Map, Value};

use super::files::class_names;
use super::files::{CONFIG, Keys};
use super::transformer::{from_timm, timm_heads};
use super::weights::{self, Weights};
use super::{Layer, Model, ModelBuilder};
use crate::error::{Result, ensure, error};
use crate::host::Source;
use crate::identity::Digest;

/// Keys that the weights show too, and the notes of transformers, which can wrap a timm model.
const HARMLESS: &str = "_* architectures do_pooling *dtype initializer_range label_descriptions model_type num_classes \
    num_features transformers_version";

/// Arguments that only matter in training, or whose effect shows in the weights.
const HARMLESS_ARGUMENTS: &str = "avg_down base_width block_reduce_first cardinality channels down_kernel_size \
    drop_block_rate drop_path_rate drop_rate global_pool in_chans layers mlp_ratio num_classes replace_stem_pool \
    stem_type stem_width zero_init_last";
const HARMLESS_TO_VIT: &str = "attn_drop_rate depth drop_path_rate drop_rate embed_dim global_pool img_size in_chans \
    init_values mlp_ratio num_classes num_heads patch_size pos_drop_rate proj_drop_rate qkv_bias";

pub(super) struct Config {
    architecture: String,
    global_pool: Option<String>,
    model_args: Map<String, Value>,
    pictures: Pictures,
    class_names: Option<Vec<String>>,
}

impl Config {
    /// Fails for an architecture that cannot be rebuilt, so that its weights need not be fetched.
    pub fn read(file: &Value) -> Result<Self> {
        let mut keys = Keys::new(CONFIG, file)?;
        let names = file.get("label_names").unwrap_or(&file["pretrained_cfg"]["label_names"]);
        let config = Self {
            architecture: keys.take("architecture")?.ok_or_else(|| error!(Model, "{CONFIG} has no `architecture`"))?,
            global_pool: keys.take("global_pool")?,
            model_args: keys.take("model_args")?.unwrap_or_default(),
            pictures: Pictures::read(&file["pretrained_cfg"], &file["model_args"])?,
            class_names: class_names(names)?,
        };
        config.check()?;
        // These are read above, or with the rest of the model's folder.
        keys.pass_over("label_names pretrained_cfg problem_type");
        keys.pass_over(HARMLESS);
        keys.finish().map(|()| config)
    }

    fn check(&self) -> Result<()> {
        let name = &self.architecture;
        let is_vit = self.heads().is_some();
        ensure!(
            is_vit || vgg::is_member(name) || resnet::is_member(name),
            Unsupported,
            "the architecture `{name}` is not supported"
        );
        let harmless = if is_vit { HARMLESS_TO_VIT } else { HARMLESS_ARGUMENTS };
        match self.model_args.keys().find(|key| !harmless.split(' ').any(|known| known == *key)) {
            Some(key) => Err(error!(Unsupported, "the model argument `{key}` is not supported")),
            None if is_vit && self.pool("token") != "token" => {
                Err(error!(Unsupported, "a ViT's `global_pool` must be `token`, not `{}`", self.pool("token")))
            }
            None => Ok(()),
        }
    }

    /// Those of a ViT.
    fn heads(&self) -> Option<usize> {
        let given = self.model_args.get("num_heads").and_then(Value::as_u64).map(|heads| heads as usize);
        timm_heads(&self.architecture).map(|usual| given.unwrap_or(usual))
    }

    /// The model, with the weights in these files.
    pub fn build(&self, name: &str, sources: &[Source]) -> Result<Model> {
        let builder = ModelBuilder::new(name);
        let shape @ [_, height, width] = self.pictures.shape;
        let describe = || {
            let mut weights = Weights::read(&builder, sources)?;
            if let Some(heads) = self.heads() {
                from_timm(&builder, &mut weights, heads, [height, width])?;
                return weights.check_all_used();
            }
            let image = builder.input("image", shape);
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
        // The digest covers as much of the configuration as shapes the network.
        let mut digest = Digest::default();
        digest.text(&self.architecture).text(self.pool("avg")).shape(&shape);
        network.files = Some(weights::digest(&mut digest, sources)?);
        model.class_names = self.class_names.clone().map(Arc::from);
        Ok(model.with_preprocess(self.pictures.preprocess()))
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
