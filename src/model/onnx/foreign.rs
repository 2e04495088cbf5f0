//! Names the files that people mistake for ONNX models, and the way to convert each.

use crate::error::{Error, error};

const TENSORFLOW_GRAPH: &str = "convert it: python -m tf2onnx.convert --graphdef FILE.pb --inputs INPUT:0 \
                                --outputs OUTPUT:0 --output model.onnx";
const KERAS: &str = "in Python, backdrive.from_keras(FILE) loads it; or keras.saving.load_model(FILE).export('saved') \
                     and then python -m tf2onnx.convert --saved-model saved --output model.onnx convert it";
const PYTORCH: &str = "load it in Python and export it: torch.onnx.export(model.eval(), (example,), \"model.onnx\")";
const SCIKIT_LEARN: &str = "load it in Python and convert it: onnx.save(skl2onnx.to_onnx(model, X[:1].astype(\"float32\")), \
                            \"model.onnx\")";
const DATA: &str = "name the model here, and give this file as an input";

/// The error for a file that is no ONNX model and begins with `start`, if it is of a known kind.
pub(super) fn recognise(start: &[u8]) -> Option<Error> {
    let has = |text: &str| start.windows(text.len()).any(|window| window == text.as_bytes());
    let (kind, way_out) = match start {
        _ if has("git-lfs.github.com/spec") && start.len() < 1024 => ("a Git LFS pointer", "fetch it: git lfs pull"),
        [0x89, b'H', b'D', b'F', ..] => ("a Keras (HDF5) file", KERAS),
        [b'P', b'K', ..] if has("metadata.json") || has("config.json") => ("a Keras file", KERAS),
        [b'P', b'K', ..] if has(".pkl") || has("/data/") || has("archive_format") => ("a PyTorch file", PYTORCH),
        [0x80, 2..=5, ..] if has("sklearn") => ("a pickle of a scikit-learn model", SCIKIT_LEARN),
        [0x80, 2..=5, ..] => ("a PyTorch file or another pickle", PYTORCH),
        [b'P', b'K', ..] if has(".npy") => ("a file of arrays", DATA),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => ("an array", DATA),
        [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, 0xff, ..] => ("a picture", DATA),
        [b'P', b'K', ..] | [0x1f, 0x8b, ..] => ("an archive", "unpack it first"),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            ("a TensorFlow Lite file", "convert it: python -m tf2onnx.convert --tflite FILE --output model.onnx")
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            ("a safetensors file of weights", "for a timm model, name the folder that holds it and config.json")
        }
        // A SavedModel starts with its schema version and a MetaGraphDef, and a GraphDef with a node.
        [0x08, 1, 0x12, ..] if has("serve") || has("Placeholder") || has("Const") => return Some(saved_model()),
        [0x0a, ..] if has("dtype") => ("a TensorFlow graph", TENSORFLOW_GRAPH),
        [b'<', ..] => ("a web page", "download the raw file, not the page that shows it"),
        _ => return None,
    };
    Some(error!(Model, "this is {kind}, not an ONNX model").hint(way_out))
}

pub(in crate::model) fn saved_model() -> Error {
    error!(Model, "this is a TensorFlow SavedModel, not an ONNX model")
        .hint("convert it: python -m tf2onnx.convert --saved-model FOLDER --output model.onnx")
}
