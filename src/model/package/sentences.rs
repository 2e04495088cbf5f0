//! The modules that sentence-transformers puts behind a transformer, which make one embedding of a text.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::error::{Result, ensure, error};
use crate::graph::Value;
use crate::model::files::{Files, Keys, WEIGHTS, json};
use crate::model::formula::Formula;
use crate::model::join::node;
use crate::model::network::{Kind, Node};
use crate::model::text::SENTENCE_EMBEDDING;
use crate::model::weights::Weights;
use crate::model::{Layer, Model, ModelBuilder, TensorInfo};

const MODULES: &str = "modules.json";
const SETTINGS: &str = "config_sentence_transformers.json";
const TRANSFORMER_SETTINGS: &str = "sentence_bert_config.json";
const POOLED: &str = "sentence.pooled";

/// What `torch.nn.functional.normalize` takes for the length of a vector of zeros.
const SHORTEST: f32 = 1e-12;

#[derive(Deserialize)]
struct Module {
    /// Its folder.
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    /// Releases keep the same class in different Python modules.
    fn is(&self, name: &str) -> bool {
        self.class.starts_with("sentence_transformers.") && self.class.rsplit('.').next() == Some(name)
    }

    fn file(&self, name: &str) -> Result<String> {
        let is_plain = self.path.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        ensure!(is_plain && !self.path.is_empty(), Model, "{MODULES} names no folder of the model: {:?}", self.path);
        Ok(format!("{}/{name}", self.path))
    }

    fn settings(&self, called: &'static str, files: &mut dyn Files) -> Result<Keys> {
        let mut keys = Keys::new(called, &json(files, &self.file("config.json")?)?.unwrap_or(json!({})))?;
        keys.require("module_input_name", SENTENCE_EMBEDDING)?;
        keys.require("module_output_name", SENTENCE_EMBEDDING)?;
        Ok(keys)
    }
}

/// Gives a model of sentence-transformers the output `sentence_embedding`. If its modules are not followed, only the
/// jobs that ask for that output are refused.
pub(super) fn add(model: &mut Model, files: &mut dyn Files) -> Result<()> {
    if model.has_tensor(SENTENCE_EMBEDDING) {
        return Ok(());
    }
    // A cache may not know whether there is such a file, which is a fault only for a job that asks for the output.
    let Some(modules) = json(files, MODULES).transpose() else { return Ok(()) };
    let is_known = modules.is_ok();
    let mut network = (*model.network).clone();
    match modules.and_then(|modules| head(model, modules, files)) {
        Ok(None) => return Ok(()),
        Ok(Some((pooling, rest))) => {
            network.nodes.push(Node::of_formula(Arc::new(pooling), POOLED));
            let renamed = |name: &String| format!("sentence.{name}");
            network.append(&rest.network, renamed)?;
            network.nodes.push(node("Identity", [renamed(&rest.outputs()[0].name)], SENTENCE_EMBEDDING.into()));
            network.outputs.push(TensorInfo::new(
                SENTENCE_EMBEDDING.into(),
                rest.outputs()[0].shape.clone(),
                Kind::Float,
            ));
        }
        Err(cause) => {
            if is_known {
                model.origin.notices.push(format!("{} gives no `{SENTENCE_EMBEDDING}`: {cause}", model.name()));
            }
            network.weights.insert(SENTENCE_EMBEDDING.into(), Err(cause.at(format_args!("`{SENTENCE_EMBEDDING}`"))));
        }
    }
    model.network = Arc::new(network.linked()?);
    Ok(())
}

/// The pooling, and the modules behind it as a model whose input is `pooled`. A cross-encoder has none.
fn head(model: &Model, modules: Json, files: &mut dyn Files) -> Result<Option<(Pooling, Model)>> {
    let modules = Vec::<Module>::deserialize(modules)
        .map_err(|cause| error!(Model, "{MODULES} is not as sentence-transformers writes it: {cause}"))?;
    let (pooling, rest) = match &modules[..] {
        [] | [_] => return Ok(None),
        [first, pooling, rest @ ..] if first.is("Transformer") && first.path.is_empty() && pooling.is("Pooling") => {
            (pooling, rest)
        }
        _ => return Err(error!(Unsupported, "{MODULES} does not begin with the model itself and a Pooling")),
    };
    let truncated = read_settings(files)?;
    let pooling = Pooling::read(model, pooling, files)?;

    let builder = ModelBuilder::new(model.name());
    let mut width = pooling.width * pooling.modes.len();
    let mut x = builder.input("pooled", [width]);
    for module in rest {
        x = if module.is("Dense") {
            dense(&builder, x, module, &mut width, files)?
        } else if module.is("Normalize") {
            module.settings("the config.json of its Normalize", files)?.finish()?;
            let length = builder.node("ReduceL2", &[x, x.integers([1.0])], &[]);
            x / builder.node("Max", &[length, builder.constant(&SHORTEST.into())], &[])
        } else {
            return Err(error!(Unsupported, "{MODULES} has a {}, which is not followed", module.class));
        };
    }
    truncated.map_or(x, |width| x.part(1, 0.0, width as f64)).output("result");
    Ok(Some((pooling, builder.build()?)))
}

/// Reads the settings of the whole, and returns the width that an embedding is cut to.
fn read_settings(files: &mut dyn Files) -> Result<Option<u32>> {
    let mut keys = Keys::new(SETTINGS, &json(files, SETTINGS)?.unwrap_or(json!({})))?;
    let prompts: Json = keys.take("prompts")?.unwrap_or_default();
    if let Some(name) = keys.take::<String>("default_prompt_name")?.filter(|name| prompts[name] != "") {
        return Err(keys.refusal("default_prompt_name", &name.into()));
    }
    keys.require("model_type", "SentenceTransformer")?;
    keys.pass_over("__version__ similarity_fn_name");
    let truncated = keys.take("truncate_dim")?;
    keys.finish().map(|()| truncated)
}

fn dense<'b>(
    builder: &'b ModelBuilder,
    x: Layer<'b>,
    module: &Module,
    width: &mut usize,
    files: &mut dyn Files,
) -> Result<Layer<'b>> {
    let mut keys = module.settings("the config.json of its Dense", files)?;
    let activation = keys.take("activation_function")?.unwrap_or_else(|| "torch.nn.Tanh".to_owned());
    let has_bias = keys.take("bias")?.unwrap_or(true);
    keys.require("use_residual", false)?;
    keys.require("in_features", *width)?;
    let mut weights = Weights::read(builder, &[files.get(&module.file(WEIGHTS)?)?])?;
    *width = weights.dim("linear", 0);
    keys.require("out_features", *width)?;
    keys.finish()?;

    let product = x.matmul(weights.take("linear", "weight")?.transpose(&[1, 0]));
    let sum = if has_bias { product + weights.take("linear", "bias")? } else { product };
    weights.check_all_used()?;
    match activation.rsplit('.').next().filter(|_| activation.starts_with("torch.nn.")) {
        Some("Identity") => Ok(sum),
        Some("ReLU") => Ok(sum.relu()),
        Some("Sigmoid") => Ok(sum.sigmoid()),
        Some("Tanh") => Ok(sum.tanh()),
        Some("GELU") => Ok(builder.node("Gelu", &[sum], &[])),
        _ => Err(keys.refusal("activation_function", &activation.into())),
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Cls,
    Max,
    Mean,
    MeanSqrtLenTokens,
    Weightedmean,
    Lasttoken,
}

/// Older settings have a flag for each mode. Their results are joined in this order.
const FLAGS: [(&str, Mode); 6] = [
    ("pooling_mode_cls_token", Mode::Cls),
    ("pooling_mode_max_tokens", Mode::Max),
    ("pooling_mode_mean_tokens", Mode::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Mode::MeanSqrtLenTokens),
    ("pooling_mode_weightedmean_tokens", Mode::Weightedmean),
    ("pooling_mode_lasttoken", Mode::Lasttoken),
];

#[derive(Deserialize)]
#[serde(untagged)]
enum Modes {
    One(Mode),
    Several(Vec<Mode>),
}

/// From the embeddings of a text's tokens to one vector for each mode, side by side.
struct Pooling {
    /// The tensor with the tokens' embeddings.
    tokens: &'static str,
    width: usize,
    modes: Vec<Mode>,
    /// sentence-transformers cuts a text that has more tokens.
    longest: Option<usize>,
}

impl Pooling {
    fn read(model: &Model, module: &Module, files: &mut dyn Files) -> Result<Self> {
        let tokens = ["last_hidden_state", "token_embeddings"].into_iter().find(|name| model.has_tensor(name));
        let tokens = tokens.ok_or_else(|| error!(Unsupported, "it has no `last_hidden_state` to pool"))?;
        model.input("attention_mask")?;

        let mut keys = Keys::new(TRANSFORMER_SETTINGS, &json(files, TRANSFORMER_SETTINGS)?.unwrap_or(json!({})))?;
        let longest = keys.take("max_seq_length")?;
        let text = json!({"method": "forward", "method_output_name": "last_hidden_state"});
        keys.require("modality_config", json!({"text": text}))?;
        keys.require("module_output_name", "token_embeddings")?;
        keys.require("transformer_task", "feature-extraction")?;
        keys.require("do_lower_case", false)?;
        keys.finish()?;

        let mut keys = module.settings("the config.json of its Pooling", files)?;
        let width = keys.take("embedding_dimension")?.or(keys.take("word_embedding_dimension")?);
        let width = width.ok_or_else(|| error!(Model, "its Pooling has no `embedding_dimension`"))?;
        let mut flagged = Vec::new();
        for (flag, mode) in FLAGS {
            flagged.extend(keys.is_on(flag)?.then_some(mode));
        }
        let modes = match keys.take("pooling_mode")? {
            Some(Modes::One(mode)) => vec![mode],
            Some(Modes::Several(modes)) => modes,
            None if flagged.is_empty() => vec![Mode::Mean],
            None => flagged,
        };
        ensure!(!modes.is_empty() && width <= crate::limits::EXACT, Model, "its Pooling is damaged");
        // It concerns only the prompts that sentence-transformers is asked to put before a text.
        keys.pass_over("include_prompt");
        keys.finish()?;
        Ok(Self { tokens, width, modes, longest })
    }
}

impl Formula for Pooling {
    fn text(&self) -> String {
        format!("{:?}", self.modes)
    }

    fn operands(&self) -> Vec<String> {
        vec![self.tokens.into(), "attention_mask".into()]
    }

    fn lower<'g>(&self, operands: &[Value<'g>]) -> Result<Value<'g>> {
        let tokens = operands[0];
        let &[texts, len, width] = &tokens.shape()[..] else {
            return Err(error!(Shape, "`{}` of shape {:?} cannot be pooled", self.tokens, tokens.shape()));
        };
        if let Some(longest) = self.longest.filter(|&longest| len > longest) {
            return Err(error!(Limit, "a text has {len} tokens, and sentence-transformers would cut it to {longest}")
                .hint("shorten it, or ask for `last_hidden_state` alone"));
        }
        let mask = operands[1].reshape(&[texts, len, 1]);
        let places = tokens.graph.range(len).reshape(&[len, 1]);
        let first = mask.select(places, len as f64).minimum(&[1]);
        let last = mask.gate(places).maximum(&[1]);
        let sum = |weights: Value<'g>| (tokens * weights).sum(&[1]);
        let total = |weights: Value<'g>| weights.sum(&[1]).max(1e-9);
        let pooled = |mode: &Mode| match mode {
            Mode::Cls => sum(places.equal(first)),
            Mode::Max => mask.select(tokens, f64::NEG_INFINITY).maximum(&[1]),
            Mode::Mean => sum(mask) / total(mask),
            Mode::MeanSqrtLenTokens => sum(mask) / total(mask).sqrt(),
            Mode::Weightedmean => {
                let weights = mask * (places - first + 1.0);
                sum(weights) / total(weights)
            }
            Mode::Lasttoken => sum(places.equal(last)),
        };
        let parts: Vec<_> = self.modes.iter().map(|mode| pooled(mode).reshape(&[texts, width])).collect();
        Ok(tokens.graph.concat(&parts, 1))
    }
}
