//! Rebuilds timm's ResNets and VGGs from `config.json` and `model.safetensors`.
//!
//! The configuration only names the architecture. Depths, widths and optional parts are read off the weights.

mod resnet;
mod vgg;
mod weights;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use weights::Weights;

use super::{Layer, Model, ModelBuilder, Preprocess};
use crate::error::{Result, ensure, error};
use crate::identity::Digest;

pub(super) const CONFIG: &str = "config.json";
pub(super) const WEIGHTS: &str = "model.safetensors";

/// Arguments that only matter in training, or whose effect shows in the weights.
const HARMLESS_ARGUMENTS: &str = "avg_down base_width block_reduce_first cardinality channels down_kernel_size \
    drop_block_rate drop_path_rate drop_rate global_pool in_chans layers mlp_ratio num_classes replace_stem_pool \
    stem_type stem_width zero_init_last";

#[derive(Deserialize)]
pub(super) struct Config {
    architecture: String,
    global_pool: Option<String>,
    #[serde(default)]
    model_args: Map<String, Value>,
    pretrained_cfg: Pictures,
}

#[derive(Deserialize)]
struct Pictures {
    input_size: [usize; 3],
    mean: Vec<f32>,
    std: Vec<f32>,
}

impl Config {
    /// Fails for an architecture that cannot be rebuilt, so that its weights need not be fetched.
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|cause| {
            error!(File, "{CONFIG}: {cause}").hint(format_args!("a model's folder holds {CONFIG} and {WEIGHTS}"))
        })?;
        let export = "timm's ResNet and VGG families load by name; export any other model to ONNX";
        let config: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| error!(Model, "{CONFIG} is not one of timm's: {cause}").hint(export))?;
        if !vgg::is_member(&config.architecture) && !resnet::is_member(&config.architecture) {
            return Err(error!(Unsupported, "the architecture `{}` is not supported", config.architecture).hint(export));
        }
        match config.model_args.keys().find(|key| !HARMLESS_ARGUMENTS.split(' ').any(|known| known == *key)) {
            Some(key) => Err(error!(Unsupported, "the model argument `{key}` is not supported").hint(export)),
            None => Ok(config),
        }
    }

    /// The model, with the weights in the file `path`.
    pub fn build(&self, name: &str, path: &Path) -> Result<Model> {
        let (builder, Pictures { input_size, mean, std }) = (ModelBuilder::new(name), &self.pretrained_cfg);
        let describe = || {
            let mut weights = Weights::read(&builder, path).map_err(|error| error.at(WEIGHTS))?;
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
        network.any_size = true;
        network.files = Some(self.digest(path).map_err(|cause| error!(File, "{WEIGHTS}: {cause}").at(name))?);
        Ok(model.with_preprocess(Preprocess::new().mean(mean.clone()).std(std.clone())))
    }

    /// The digest of the weights' file, and of as much of the configuration as shapes the network.
    fn digest(&self, weights: &Path) -> std::io::Result<String> {
        let mut digest = Digest::default();
        digest.text(&self.architecture).text(self.pool()).shape(&self.pretrained_cfg.input_size);
        Ok(digest.stream(File::open(weights)?)?.to_string())
    }

    fn pool(&self) -> &str {
        let argument = self.model_args.get("global_pool").and_then(Value::as_str);
        argument.or(self.global_pool.as_deref()).unwrap_or("avg")
    }

    fn classify<'b>(&self, weights: &mut Weights<'b>, features: Layer<'b>, head: &str) -> Result<()> {
        let pool = self.pool();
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
