//! A model with the files beside it, in a folder or on the hub: its configuration, preprocessing and tokenizer.

mod pictures;
mod processors;
mod sentences;
mod sound;

use std::sync::Arc;

use pictures::Pictures;
use serde_json::Value;

use super::files::{self, CONFIG, Files, ONNX, PREPROCESSING, WEIGHTS, class_names, json};
use super::text::{PAST, Vocabulary};
use super::weights::{self, Weights};
use super::{Model, ModelBuilder, onnx, timm, transformer};
use crate::error::{Error, ErrorKind, Result, error};
use crate::host::Source;
use crate::identity::Digest;

/// Where a processor of several parts, such as CLIP's, keeps the settings of each.
const PROCESSOR: &str = "processor_config.json";

/// The model called `name`: rebuilt from its weights if it is of a known family, or else from its ONNX file.
/// The configuration is read first, so that an unsupported architecture costs no download.
pub(super) fn load(name: &str, files: &mut dyn Files, onnx_file: Option<&str>) -> Result<Model> {
    let config = json(files, CONFIG).map_err(|error| error.at(name))?;
    let timm = config.as_ref().filter(|config| config.get("pretrained_cfg").is_some()).map(timm::Config::read);
    let mut model = match (onnx_file, timm, &config) {
        (Some(file), ..) => {
            onnx_with_data(files, file)?;
            from_onnx(name, &files.get(file)?, files)?
        }
        (None, Some(timm), _) => {
            let timm = timm.map_err(|cause| cause.hint(export(name, "--library timm ")).at(name))?;
            return timm.build(name, &files::weights(name, files)?.ok_or_else(|| missing(name, WEIGHTS, files))?);
        }
        (None, None, Some(config)) => {
            let family = transformer::Config::read(config);
            let weights = if family.is_ok() { files::weights(name, files)? } else { None };
            match (family, weights) {
                (Ok(family), Some(weights)) => from_weights(name, &family, config, &weights, files)?,
                (family, _) => match (usual_onnx(files)?, family) {
                    (Some(source), _) => from_onnx(name, &source, files)?,
                    (None, Ok(_)) => return Err(missing(name, WEIGHTS, files)),
                    (None, Err(cause)) => return Err(cause.hint(export(name, "")).at(name)),
                },
            }
        }
        (None, None, None) => {
            let Some(source) = usual_onnx(files)? else {
                files::check_no_adapter(name, files)?;
                return Err(missing(name, CONFIG, files));
            };
            from_onnx(name, &source, files)?
        }
    };
    accompany(&mut model, config.as_ref().unwrap_or(&Value::Null), files).map_err(|error| error.at(name))?;
    Ok(model)
}

fn export(name: &str, flags: &str) -> String {
    let source = name.strip_prefix("hf:").unwrap_or(name);
    format!(
        "export it to ONNX, and give backdrive that folder: optimum-cli export onnx {flags}--model {source} exported/"
    )
}

/// The error for a file that was not found, in the words of the folder or of the hub.
fn missing(name: &str, file: &str, files: &mut dyn Files) -> Error {
    files.get(file).err().unwrap_or_else(|| error!(File, "{name} has changed; try again"))
}

fn usual_onnx(files: &mut dyn Files) -> Result<Option<Source>> {
    ONNX.iter().find_map(|file| onnx_with_data(files, file).transpose()).transpose()
}

/// Fetches an ONNX file, and the file of weights that may lie beside it.
fn onnx_with_data(files: &mut dyn Files, file: &str) -> Result<Option<Source>> {
    let source = files.find(file)?;
    for suffix in ["_data", ".data"].into_iter().filter(|_| source.is_some()) {
        // If the ONNX file needs one that is not there, reading it says so.
        files.is_at_hand(&format!("{file}{suffix}"))?;
    }
    Ok(source)
}

fn from_onnx(name: &str, source: &Source, files: &mut dyn Files) -> Result<Model> {
    let (mut network, files) = onnx::read_file(source, Some(files)).map_err(|error| error.at(source))?;
    network.name = name.into();
    Ok(Model::new(network).read_from(files))
}

fn from_weights(
    name: &str,
    family: &transformer::Config,
    config: &Value,
    sources: &[Source],
    files: &mut dyn Files,
) -> Result<Model> {
    let mut size = None;
    if family.takes_pictures()
        && let Some(file) = processor(files)?
    {
        size = pictures(&file, config).map_err(|error| error.at(name))?.size();
    }
    let builder = ModelBuilder::new(name);
    let describe = || {
        let mut weights = Weights::read(&builder, sources)?;
        family.describe(&builder, &mut weights, size)?;
        weights.check_all_used()
    };
    let way_out =
        |error: Error| if error.kind() == ErrorKind::Unsupported { error.hint(export(name, "")) } else { error };
    describe().map_err(|error| way_out(error).at(name))?;
    let mut model = builder.build()?;
    if family.is_decoder() && config["architectures"][0].is_null() {
        model.origin.notices.push(format!(
            "{CONFIG} of {name} names no `architectures`, so the model has no head and no logits; for a language \
             model, set it to a list of its class, such as [\"LlamaForCausalLM\"]"
        ));
    }
    Arc::make_mut(&mut model.network).files =
        Some(weights::digest(Digest::default().text(&config.to_string()), sources)?);
    Ok(model)
}

/// Gives the model its class names, its tokenizer and its preprocessing.
fn accompany(model: &mut Model, config: &Value, files: &mut dyn Files) -> Result<()> {
    model.class_names = class_names(&config["id2label"])?.map(Arc::from).or(model.class_names.take());
    model.other_problem =
        config["problem_type"].as_str().filter(|&kind| kind != "single_label_classification").map(Arc::from);
    if model.input("input_ids").is_ok() {
        model.vocabulary = Vocabulary::find(files, config)?.map(Arc::new);
        sentences::add(model, files)?;
    }
    // A language model's classes are its tokens. Its configuration may still hold labels from another head.
    if model.predicts_next_token() {
        model.class_names = None;
    }
    if !model.inputs().iter().any(|input| input.is_floating() && !input.name().starts_with(PAST)) {
        return Ok(());
    }
    // An ONNX export of a timm model has timm's configuration.
    if let Some(pictures) = config.get("pretrained_cfg") {
        model.preprocess = timm::Pictures::read(pictures, &config["model_args"])?.preprocess();
        return Ok(());
    }
    match processor(files)? {
        Some(file) if sound::is_for_sound(&file) => sound::apply(&file, model)?,
        Some(file) => pictures(&file, config)?.apply(model),
        None => {
            let notice = format!("{} has no {PREPROCESSING}, so inputs go in as they are", model.name());
            model.origin.notices.push(notice);
        }
    }
    Ok(())
}

/// The settings of the model's processor for pictures or sound, from where transformers looks for them.
fn processor(files: &mut dyn Files) -> Result<Option<Value>> {
    let whole = json(files, PROCESSOR)?.unwrap_or_default();
    match ["image_processor", "feature_extractor", "audio_processor"].into_iter().find_map(|part| whole.get(part)) {
        Some(part) => Ok(Some(part.clone())),
        None => json(files, PREPROCESSING),
    }
}

fn pictures(file: &Value, config: &Value) -> Result<Pictures> {
    Pictures::read(file, config["model_type"].as_str()).map_err(|error| {
        error.hint("name the model's ONNX file by its own path, and give it arrays that the processor has prepared")
    })
}
