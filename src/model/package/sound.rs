//! What one of transformers' feature extractors does to sound.

use std::sync::Arc;

use serde_json::Value;

use crate::error::{Result, error};
use crate::graph::{Data, Shared};
use crate::model::Model;
use crate::model::builder::OPSET;
use crate::model::files::{Keys, PREPROCESSING};
use crate::model::network::{Attribute, Kind, Network, Node, Weight};
use crate::model::preprocess::Source;

/// The one extractor that gives a model the samples themselves. HuBERT, WavLM and their like share it.
const SAMPLES: &str = "Wav2Vec2FeatureExtractor";

/// Keys about padding a batch, and about the extractor's own origin.
const HARMLESS: &str =
    "_* feature_extractor_type padding_side processor_class return_attention_mask transformers_version";

/// What transformers adds to a recording's variance.
const EPSILON: f64 = 1e-7;

/// Whether a processor's file is one for sound.
pub(super) fn is_for_sound(file: &Value) -> bool {
    file.get("sampling_rate").is_some() || file["feature_extractor_type"] == SAMPLES
}

pub(super) fn apply(file: &Value, model: &mut Model) -> Result<()> {
    let class = file["feature_extractor_type"].as_str();
    if let Some(extractor) = class.filter(|class| *class != SAMPLES) {
        model.preprocess.source = Source::SoundFeatures { extractor: extractor.into() };
        return Ok(());
    }
    let mut keys = Keys::new(PREPROCESSING, file)?;
    let rate = keys.take("sampling_rate")?.unwrap_or(16_000);
    // A file that was written by hand, and names no class, does only what it says.
    let normalises = keys.take("do_normalize")?.unwrap_or(class.is_some());
    let padding = keys.take("padding_value")?.unwrap_or(0.0);
    keys.require("feature_size", 1)?;
    keys.pass_over(HARMLESS);
    keys.finish()?;
    model.preprocess.source = Source::Sound { rate };
    if normalises {
        let network = Arc::make_mut(&mut model.network);
        *network = normalising(std::mem::take(network), padding)?;
    }
    Ok(())
}

/// The network behind nodes that give each recording the mean 0 and the variance 1, over the part that is not masked.
///
/// As part of the model, they leave radii, bounds and written files in the units of the WAV file.
fn normalising(mut network: Network, padding: f64) -> Result<Network> {
    let floating = || network.inputs.iter().filter(|input| input.is_floating());
    let input = floating().find(|input| input.name == "input_values").or(floating().next());
    let input = input.ok_or_else(|| error!(Model, "no input takes sound"))?.name.clone();
    let is_masked = network.inputs.iter().any(|input| input.name == "attention_mask");
    let name = |part: &str| match part {
        "samples" => input.clone(),
        "attention_mask" => part.into(),
        _ => format!("{input}:{part}"),
    };
    let reads = network.nodes.iter_mut().flat_map(|node| &mut node.inputs);
    reads.filter(|tensor| **tensor == input).for_each(|tensor| *tensor = name("normalised"));

    let constants =
        [("time", Kind::Integer, -1.0), ("epsilon", Kind::Float, EPSILON), ("padding", Kind::Float, padding)];
    for (part, kind, value) in constants {
        let data = Shared::new(Data::Double(vec![value]));
        network.weights.insert(name(part), Ok(Weight { shape: vec![1], kind, data }));
    }
    let plain: &[(&str, &str, &[&str])] = &[
        ("mean", "ReduceMean", &["samples", "time"]),
        ("centred", "Sub", &["samples", "mean"]),
        ("square", "Mul", &["centred", "centred"]),
        ("variance", "ReduceMean", &["square", "time"]),
        ("widened", "Add", &["variance", "epsilon"]),
        ("deviation", "Sqrt", &["widened"]),
        ("normalised", "Div", &["centred", "deviation"]),
    ];
    let masked: &[(&str, &str, &[&str])] = &[
        ("weights", "CastLike", &["attention_mask", "samples"]),
        ("count", "ReduceSum", &["weights", "time"]),
        ("heard", "Mul", &["samples", "weights"]),
        ("sum", "ReduceSum", &["heard", "time"]),
        ("mean", "Div", &["sum", "count"]),
        ("shifted", "Sub", &["samples", "mean"]),
        ("centred", "Mul", &["shifted", "weights"]),
        ("squares", "ReduceSumSquare", &["centred", "time"]),
        ("variance", "Div", &["squares", "count"]),
        ("widened", "Add", &["variance", "epsilon"]),
        ("deviation", "Sqrt", &["widened"]),
        ("scaled", "Div", &["centred", "deviation"]),
        ("is_heard", "Cast", &["attention_mask"]),
        ("normalised", "Where", &["is_heard", "scaled", "padding"]),
    ];
    for &(result, op, operands) in if is_masked { masked } else { plain } {
        let to_truth = (op == "Cast").then(|| ("to".into(), Attribute::Numbers(vec![9.0])));
        network.nodes.push(Node {
            name: name(result),
            op: op.into(),
            inputs: operands.iter().copied().map(name).collect(),
            outputs: vec![name(result)],
            attributes: to_truth.into_iter().collect(),
            opset: Some(OPSET),
            ..Node::default()
        });
    }
    // A checkpoint of the network without these nodes is one of another job.
    network.files = network.files.map(|digest| format!("{digest} normalised"));
    network.linked()
}
