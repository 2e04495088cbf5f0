//! The files that make up a model in a folder or a repository.

mod keys;

pub(super) use keys::Keys;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result, ensure, error};
use crate::host::Source;

pub(super) const CONFIG: &str = "config.json";
pub(super) const WEIGHTS: &str = "model.safetensors";
/// Says which file holds each weight, where they lie in several.
const SHARDS: &str = "model.safetensors.index.json";
/// Describes the weights that PEFT adds to those of a model.
const ADAPTER: &str = "adapter_config.json";
pub(super) const PREPROCESSING: &str = "preprocessor_config.json";
/// Where a model keeps its ONNX file, unless it is named.
pub(super) const ONNX: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

/// The files of one model.
pub(super) trait Files {
    /// A file that must exist.
    fn get(&mut self, file: &str) -> Result<Source>;

    /// One that need not. It fails if there is no telling whether the model has it.
    fn find(&mut self, file: &str) -> Result<Option<Source>>;

    /// Whether the model is known to have a file. It is not, if there is no telling.
    fn is_known(&mut self, file: &str) -> Result<bool> {
        Ok(self.find(file)?.is_some())
    }

    /// Whether [`get`](Self::get) can have a file now, for a caller that may do without knowing if it exists.
    fn is_at_hand(&mut self, file: &str) -> Result<bool> {
        self.is_known(file)
    }
}

pub(super) struct Folder<'a> {
    pub path: &'a Path,
    pub read: Vec<PathBuf>,
}

impl Files for Folder<'_> {
    fn get(&mut self, file: &str) -> Result<Source> {
        self.find(file)?.ok_or_else(|| lacks(self.path.display(), file))
    }

    fn find(&mut self, file: &str) -> Result<Option<Source>> {
        let path = Some(self.path.join(file)).filter(|path| path.exists());
        self.read.extend(path.clone());
        Ok(path.map(Source::on_disk))
    }
}

/// Gives the contents of a model's file, if it has one of that name.
type ReadFile<'a> = &'a mut dyn FnMut(&str) -> io::Result<Option<Arc<[u8]>>>;

/// Files that the caller hands over as they are asked for.
pub(super) struct HandedOver<'a> {
    model: &'a str,
    read: ReadFile<'a>,
    /// The answers so far, so that the caller is asked for each file once.
    known: BTreeMap<String, Option<Source>>,
}

impl<'a> HandedOver<'a> {
    pub fn new(model: &'a str, read: ReadFile<'a>) -> Self {
        Self { model, read, known: BTreeMap::new() }
    }
}

impl Files for HandedOver<'_> {
    fn get(&mut self, file: &str) -> Result<Source> {
        self.find(file)?.ok_or_else(|| lacks(self.model, file))
    }

    fn find(&mut self, file: &str) -> Result<Option<Source>> {
        if !self.known.contains_key(file) {
            let bytes = (self.read)(file).map_err(|cause| error!(File, "{file} cannot be read: {cause}"))?;
            self.known.insert(file.into(), bytes.map(|bytes| Source::in_memory(file, bytes)));
        }
        Ok(self.known[file].clone())
    }

    /// Nothing needs fetching ahead: an ONNX file asks for its weights' files by their names.
    fn is_at_hand(&mut self, _: &str) -> Result<bool> {
        Ok(false)
    }
}

fn lacks(model: impl std::fmt::Display, file: &str) -> Error {
    error!(File, "{model}: {file} is missing")
        .hint(format_args!("a model's folder holds {CONFIG} and {WEIGHTS}, or {}", ONNX[0]))
}

/// Fails for a model with an adapter, since transformers would apply that, and the weights alone are another model.
pub(super) fn check_no_adapter(name: &str, files: &mut dyn Files) -> Result<()> {
    if files.is_known(ADAPTER)? {
        return Err(error!(Unsupported, "{name} has a PEFT adapter ({ADAPTER}), which backdrive does not apply").hint(
            "load it with peft, and save `model.merge_and_unload()` and the tokenizer or processor to a new folder",
        ));
    }
    Ok(())
}

/// The files of the model's weights, if it has any: one, or the shards that an index lists.
pub(super) fn weights(name: &str, files: &mut dyn Files) -> Result<Option<Vec<Source>>> {
    check_no_adapter(name, files)?;
    if let Some(whole) = files.find(WEIGHTS)? {
        return Ok(Some(vec![whole]));
    }
    let Some(index) = json(files, SHARDS)? else { return Ok(None) };
    let places = BTreeMap::<String, String>::deserialize(&index["weight_map"])
        .map_err(|cause| error!(Model, "{SHARDS}: `weight_map` is not as transformers writes it: {cause}"))?;
    let shard = |name: &String| {
        let is_beside = Path::new(name).file_name() == Some(name.as_ref());
        ensure!(is_beside, Model, "{SHARDS} names `{}`, which is no file beside it", name.escape_debug());
        files.get(name)
    };
    BTreeSet::from_iter(places.values()).into_iter().map(shard).collect::<Result<_>>().map(Some)
}

pub(super) fn json(files: &mut dyn Files, file: &str) -> Result<Option<Value>> {
    let read = |source: Source| {
        serde_json::from_str(&source.text()?).map_err(|cause| error!(Model, "this is no JSON: {cause}"))
    };
    files.find(file)?.map(|source| read(source).map_err(|error| error.at(file))).transpose()
}

/// The names in a list, or in an object whose keys count from 0. A name that is a number stands for its digits.
pub(super) fn class_names(names: &Value) -> Result<Option<Vec<String>>> {
    let by_place = match names {
        Value::Null => return Ok(None),
        Value::Array(names) => names.iter().cloned().enumerate().collect(),
        _ => BTreeMap::<usize, Value>::deserialize(names)
            .map_err(|cause| error!(Model, "the class names are not as timm or transformers writes them: {cause}"))?,
    };
    let text = |name: &Value| name.as_str().map_or_else(|| name.to_string(), String::from);
    let is_complete = !by_place.is_empty() && by_place.keys().copied().eq(0..by_place.len());
    Ok(is_complete.then(|| by_place.values().map(text).collect()))
}
