//! A model with the files beside it, in a folder or on the hub: its configuration, preprocessing and tokenizer.

mod pictures;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pictures::Pictures;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::files::{CONFIG, Files, ONNX, PREPROCESSING, WEIGHTS, json};
use super::text::Vocabulary;
use super::weights::Weights;
use super::{Model, ModelBuilder, onnx, timm, transformer};
use crate::error::{Error, Result, error};
use crate::identity::Digest;

/// The model called `name`: rebuilt from its weights if it is of a known family, or else from its ONNX file.
/// The configuration is read first, so that an unsupported architecture costs no download.
pub(super) fn load(name: &str, files: &mut dyn Files, onnx_file: Option<&str>) -> Result<Model> {
    let config = json(files, CONFIG).map_err(|error| error.at(name))?;
    let onnx_path =
        |files: &mut dyn Files| ONNX.iter().find_map(|file| onnx_with_data(files, file).transpose()).transpose();
    let model = match (onnx_file, &config) {
        (Some(file), _) => {
            onnx_with_data(files, file)?;
            from_onnx(name, &files.get(file)?)?
        }
        (None, Some(config)) if config.get("pretrained_cfg").is_some() => {
            let timm: timm::Config = parsed(config, CONFIG).map_err(|error| error.at(name))?;
            match timm.check() {
                Ok(()) => return timm.build(name, &files.get(WEIGHTS)?),
                Err(cause) => return Err(cause.hint(export(name, "--library timm ")).at(name)),
            }
        }
        (None, Some(config)) => {
            let family = parsed::<transformer::Config>(config, CONFIG);
            let weights =
                if family.as_ref().is_ok_and(|family| family.is_supported()) { files.find(WEIGHTS)? } else { None };
            match (family, weights) {
                (Ok(family), Some(weights)) => from_weights(name, &family, config, &weights, files)?,
                (family, _) => match onnx_path(files)? {
                    Some(path) => from_onnx(name, &path)?,
                    None => return Err(unsupported(name, family, files)),
                },
            }
        }
        (None, None) => match onnx_path(files)? {
            Some(path) => from_onnx(name, &path)?,
            None => {
                return Err(files.get(CONFIG).err().unwrap_or_else(|| error!(File, "{name} has changed; try again")));
            }
        },
    };
    accompanied(model, config.as_ref(), files).map_err(|error| error.at(name))
}

fn export(name: &str, flags: &str) -> String {
    let source = name.strip_prefix("hf:").unwrap_or(name);
    format!(
        "export it to ONNX, and give backdrive that folder: optimum-cli export onnx {flags}--model {source} exported/"
    )
}

fn unsupported(name: &str, family: Result<transformer::Config>, files: &mut dyn Files) -> Error {
    let cause = match family {
        Ok(family) if family.is_supported() => {
            return files.get(WEIGHTS).err().unwrap_or_else(|| error!(File, "{name} has changed"));
        }
        Ok(family) => error!(
            Unsupported,
            "this `{}` model is not one that is rebuilt from its weights, and has no ONNX file", family.model_type
        ),
        Err(cause) => cause,
    };
    cause.hint(export(name, "")).at(name)
}

/// Fetches an ONNX file, and the file of weights that may lie beside it.
fn onnx_with_data(files: &mut dyn Files, file: &str) -> Result<Option<PathBuf>> {
    let path = files.find(file)?;
    for suffix in ["_data", ".data"].into_iter().filter(|_| path.is_some()) {
        files.find(&format!("{file}{suffix}"))?;
    }
    Ok(path)
}

fn from_onnx(name: &str, path: &Path) -> Result<Model> {
    let (mut network, files) = onnx::read_file(path).map_err(|error| error.at(path.display()))?;
    network.name = name.into();
    Ok(Model::new(network).read_from(files))
}

fn from_weights(
    name: &str,
    family: &transformer::Config,
    config: &Value,
    path: &Path,
    files: &mut dyn Files,
) -> Result<Model> {
    let size = if family.takes_pictures() { pictures(files)?.and_then(|pictures| pictures.size()) } else { None };
    let builder = ModelBuilder::new(name);
    let describe = || {
        let mut weights = Weights::read(&builder, path).map_err(|error| error.at(WEIGHTS))?;
        family.describe(&builder, &mut weights, size)?;
        weights.check_all_used()
    };
    describe().map_err(|error| error.hint(export(name, "")).at(name))?;
    let mut model = builder.build()?;
    let mut digest = Digest::default();
    let digest = File::open(path).and_then(|file| Ok(digest.text(&config.to_string()).stream(file)?.to_string()));
    Arc::make_mut(&mut model.network).files =
        Some(digest.map_err(|cause| error!(File, "{WEIGHTS}: {cause}").at(name))?);
    Ok(model)
}

/// The model with its class names, and its preprocessing or its tokenizer.
fn accompanied(mut model: Model, config: Option<&Value>, files: &mut dyn Files) -> Result<Model> {
    if let Some(names) = config.and_then(|config| config.get("id2label")) {
        let names: BTreeMap<usize, String> = parsed(names, "the class names")?;
        model.class_names = names.keys().copied().eq(0..names.len()).then(|| names.into_values().collect());
    }
    if model.input("input_ids").is_ok() {
        model.vocabulary = Vocabulary::find(files, config)?.map(Arc::new);
    }
    if !model.inputs().iter().any(|input| input.is_floating()) {
        return Ok(model);
    }
    match pictures(files)? {
        Some(pictures) => pictures.apply(&mut model),
        None => model
            .origin
            .notices
            .push(format!("{} has no {PREPROCESSING} for pictures, so inputs go in as they are", model.name())),
    }
    Ok(model)
}

fn pictures(files: &mut dyn Files) -> Result<Option<Pictures>> {
    let config = json(files, PREPROCESSING)?.filter(|config| config.get("sampling_rate").is_none());
    config.map(|config| parsed(&config, PREPROCESSING)).transpose()
}

fn parsed<T: DeserializeOwned>(value: &Value, what: &str) -> Result<T> {
    T::deserialize(value).map_err(|cause| error!(Model, "{what} is not as timm or transformers writes it: {cause}"))
}
