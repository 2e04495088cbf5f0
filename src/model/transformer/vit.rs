//! ViT, DeiT and DINOv2, as transformers and timm store them.

use super::Config;
use super::block::{Names, Stack, activate};
use crate::error::{Result, ensure, error};
use crate::model::network::Attribute;
use crate::model::weights::Weights;
use crate::model::{Layer, ModelBuilder, Sliding};

pub(super) const TYPES: [&str; 3] = ["vit", "deit", "dinov2"];
pub(super) const HEADS: [&str; 3] = ["", "ImageClassification", "ImageClassificationWithTeacher"];

const VIT: Names = Names {
    blocks: "encoder.layer",
    projections: &["attention.attention.query", "attention.attention.key", "attention.attention.value"],
    mix: "attention.output.dense",
    widen: "intermediate.dense",
    narrow: "output.dense",
    norms: ["layernorm_before", "layernorm_after"],
    scales: ["layer_scale1.lambda1", "layer_scale2.lambda1"],
    norms_first: true,
};

const DINOV2: Names = Names { widen: "mlp.fc1", narrow: "mlp.fc2", norms: ["norm1", "norm2"], ..VIT };

const TIMM: Names = Names {
    blocks: "blocks",
    projections: &["attn.qkv"],
    mix: "attn.proj",
    scales: ["ls1.gamma", "ls2.gamma"],
    ..DINOV2
};

/// The names of what turns a picture into tokens.
struct Stem {
    projection: String,
    positions: String,
    /// The learnt tokens that may stand before the patches.
    leading: Vec<String>,
}

pub(super) fn describe<'b>(
    config: &Config,
    builder: &'b ModelBuilder,
    weights: &mut Weights<'b>,
    size: Option<[usize; 2]>,
) -> Result<()> {
    let is_root = |root: &&str| weights.shape(&format!("{root}embeddings.cls_token")).is_some();
    let root = ["vit.", "deit.", "dinov2."].into_iter().find(is_root).unwrap_or("");
    let name = |part: &str| format!("{root}embeddings.{part}");
    let stem = Stem {
        projection: name("patch_embeddings.projection"),
        positions: name("position_embeddings"),
        leading: vec![name("cls_token"), name("distillation_token")],
    };
    let is_dino = config.model_type == "dinov2";
    let stack = if is_dino { config.stack(&DINOV2, root, 1e-6) } else { config.stack(&VIT, root, 1e-12) };
    let tokens = stem.tokens(builder, weights, size)?.named(&format!("{root}embeddings"));
    let hidden = stack.apply(weights, tokens, None)?;
    let hidden = weights.layer_norm(hidden, &format!("{root}layernorm"), stack.epsilon)?;
    let pooler = format!("{root}pooler.dense");
    match config.head() {
        "" => {
            hidden.output("last_hidden_state");
            match config.pooler_act.as_deref() {
                _ if is_dino => token(hidden, 0).output("pooler_output"),
                _ if !weights.has(&pooler) => {}
                None | Some("tanh") => weights.dense(token(hidden, 0), &pooler)?.tanh().output("pooler_output"),
                Some(other) => activate(weights.dense(token(hidden, 0), &pooler)?, other)?.output("pooler_output"),
            }
        }
        "ImageClassification" if is_dino => {
            let patches = hidden.part(1, 1.0, f64::from(i32::MAX));
            let mean = builder.node("ReduceMean", &[patches, hidden.integers([1.0])], &[]).flatten();
            weights.dense(builder.concat(&[token(hidden, 0), mean], 1), "classifier")?.output("logits");
        }
        "ImageClassification" => weights.dense(token(hidden, 0), "classifier")?.output("logits"),
        _ => two_heads(weights, hidden, ["cls_classifier", "distillation_classifier"])?.output("logits"),
    }
    weights.ignore(&["mask_token", "pooler."]);
    Ok(())
}

/// The attention heads of one of timm's plain ViTs. Its other variants differ in ways that their weights do not show.
pub(in crate::model) fn timm_heads(architecture: &str) -> Option<usize> {
    let parts: Vec<_> = architecture.split('_').filter(|&part| part != "distilled").collect();
    let ["vit" | "deit" | "deit3", size, patch, rest] = parts[..] else { return None };
    let is_plain =
        patch.strip_prefix("patch")?.parse::<usize>().is_ok() && (rest == "dinov2" || rest.parse::<usize>().is_ok());
    let heads = [("tiny", 3), ("small", 6), ("base", 12), ("large", 16), ("huge", 16)];
    heads.into_iter().find(|heads| is_plain && heads.0 == size).map(|heads| heads.1)
}

pub(in crate::model) fn from_timm<'b>(
    builder: &'b ModelBuilder,
    weights: &mut Weights<'b>,
    heads: usize,
    size: [usize; 2],
) -> Result<()> {
    let leading = vec!["cls_token".into(), "dist_token".into()];
    let stem = Stem { projection: "patch_embed.proj".into(), positions: "pos_embed".into(), leading };
    let stack = Stack { names: &TIMM, root: "", heads, epsilon: 1e-6, activation: "gelu" };
    let tokens = stem.tokens(builder, weights, Some(size))?;
    let hidden = stack.apply(weights, tokens, None)?;
    let hidden = weights.layer_norm(hidden, "norm", stack.epsilon)?;
    match (weights.has("head"), weights.has("head_dist")) {
        (true, true) => two_heads(weights, hidden, ["head", "head_dist"])?.output("logits"),
        (true, false) => weights.dense(token(hidden, 0), "head")?.output("logits"),
        (false, _) => token(hidden, 0).output("pooled"),
    }
    Ok(())
}

fn token(tokens: Layer, place: usize) -> Layer {
    tokens.part(1, place as f64, place as f64 + 1.0).flatten()
}

/// A distilled DeiT answers with the mean of the heads on its first two tokens.
fn two_heads<'b>(weights: &mut Weights<'b>, hidden: Layer<'b>, heads: [&str; 2]) -> Result<Layer<'b>> {
    Ok((weights.dense(token(hidden, 0), heads[0])? + weights.dense(token(hidden, 1), heads[1])?) * 0.5)
}

impl Stem {
    /// Declares the input, whose size is by default the one that the positions were learnt for.
    fn tokens<'b>(
        &self,
        builder: &'b ModelBuilder,
        weights: &mut Weights<'b>,
        size: Option<[usize; 2]>,
    ) -> Result<Layer<'b>> {
        let [width, channels, tall, wide] = [0, 1, 2, 3].map(|axis| weights.dim(&self.projection, axis).max(1));
        let leading: Vec<_> = self.leading.iter().filter_map(|name| weights.take_named(name).ok()).collect();
        let Some(&[1, learnt, _]) = weights.shape(&self.positions) else {
            return Err(
                error!(Unsupported, "`{}` is no table of positions", self.positions).hint("export the model to ONNX")
            );
        };
        let size = size.unwrap_or([learnt.isqrt() * tall, learnt.isqrt() * wide]);
        let grid = [size[0] / tall, size[1] / wide];
        let image = builder.input("image", [channels, size[0], size[1]]);
        let patches = weights.conv_with(image, &self.projection, Sliding::new().stride([tall, wide]))?;
        let patches = patches.reshape(&[width, grid[0] * grid[1]]).transpose(&[0, 2, 1]);

        let each = builder.concat(&[image.length(0), image.integers([1.0, 1.0])], 0);
        let mut parts: Vec<_> = leading.iter().map(|&token| builder.node("Expand", &[token, each], &[])).collect();
        let positions = weights.take_named(&self.positions)?;
        // DeiT III gives its class token no position.
        if learnt == grid[0] * grid[1] {
            parts.push(patches + positions);
            return Ok(builder.concat(&parts, 1));
        }
        parts.push(patches);
        Ok(builder.concat(&parts, 1) + fitted(positions, [leading.len(), learnt, width], grid)?)
    }
}

/// `learnt` positions, of which the `leading` ones belong to no patch, for patches in another grid.
fn fitted(positions: Layer, [leading, learnt, width]: [usize; 3], grid: [usize; 2]) -> Result<Layer> {
    let patches = learnt.saturating_sub(leading);
    if patches == grid[0] * grid[1] {
        return Ok(positions);
    }
    let (builder, side) = (positions.builder, patches.isqrt());
    ensure!(
        side * side == patches,
        Unsupported,
        "the {patches} learnt positions make no square, so they cannot be resized"
    );
    let square =
        positions.part(1, leading as f64, learnt as f64).reshape(&[side, side, width]).transpose(&[0, 3, 1, 2]);
    let sizes = positions.integers([1, width, grid[0], grid[1]].map(|len| len as f64));
    let mode = vec![("mode".into(), Attribute::Text("cubic".into()))];
    let resized = builder.node_with("Resize", &[square, builder.absent(), builder.absent(), sizes], mode);
    let resized = resized.reshape(&[width, grid[0] * grid[1]]).transpose(&[0, 2, 1]);
    Ok(builder.concat(&[positions.part(1, 0.0, leading as f64), resized], 1))
}
