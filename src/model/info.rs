//! What a model declares about its inputs and outputs.

use std::collections::HashSet;
use std::fmt;

use super::Model;
use super::network::Kind;

/// The name, shape and type of one of a model's tensors. It prints as `image [?, 3, 224, 224]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    pub(super) name: String,
    pub(super) shape: Option<Vec<Option<usize>>>,
    pub(super) kind: Kind,
    pub(super) texts: Option<Vec<String>>,
    pub(super) is_double: bool,
    /// Whether it is a picture that is declared as bytes.
    pub(super) is_bytes: bool,
}

impl TensorInfo {
    pub(super) fn new(name: String, shape: Option<Vec<Option<usize>>>, kind: Kind) -> Self {
        Self { name, shape, kind, texts: None, is_double: false, is_bytes: false }
    }

    /// For an input of texts, those that the model knows. It is fed each text's place in this list.
    pub fn texts(&self) -> Option<&[String]> {
        self.texts.as_deref()
    }

    /// The name by which inputs and goals refer to the tensor.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The length of each axis, `None` where it is left open. The whole is `None` if not even the rank is known.
    pub fn shape(&self) -> Option<&[Option<usize>]> {
        self.shape.as_deref()
    }

    /// Whether the elements are floating-point numbers, rather than integers or truth values. A picture that is
    /// declared as bytes counts as floating-point, since it can be optimised.
    pub fn is_floating(&self) -> bool {
        self.kind == Kind::Float
    }

    /// `shape`, with a batch axis of length 1 in front if that is what it lacks.
    pub(crate) fn with_batch_axis(&self, shape: &[usize]) -> Vec<usize> {
        match self.shape() {
            Some([None | Some(1), rest @ ..]) if rest.len() == shape.len() => [&[1], shape].concat(),
            _ => shape.to_vec(),
        }
    }

    pub(super) fn shape_text(&self) -> String {
        let Some(shape) = self.shape() else { return "?".into() };
        let axes: Vec<_> = shape.iter().map(|len| len.map_or("?".into(), |len| len.to_string())).collect();
        format!("[{}]", axes.join(", "))
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.shape_text())
    }
}

/// The order of the axes of a batch of pictures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Batch, channels, height, width, as in PyTorch.
    Nchw,
    /// Batch, height, width, channels, as in Keras.
    Nhwc,
}

impl Layout {
    /// The axes that hold the channels, the height and the width.
    pub(crate) fn axes(self) -> [usize; 3] {
        match self {
            Layout::Nchw => [1, 2, 3],
            Layout::Nhwc => [3, 1, 2],
        }
    }

    /// The shape of `batch` pictures of this height and width.
    pub(crate) fn shape(self, batch: usize, channels: usize, [height, width]: [usize; 2]) -> [usize; 4] {
        match self {
            Layout::Nchw => [batch, channels, height, width],
            Layout::Nhwc => [batch, height, width, channels],
        }
    }

    /// The layout that a shape suggests: channels come last only if that axis alone could be a picture's channels.
    pub(crate) fn guess(shape: &[usize]) -> Self {
        Self::evident(&shape.iter().copied().map(Some).collect::<Vec<_>>()).unwrap_or(Layout::Nchw)
    }

    fn evident(shape: &[Option<usize>]) -> Option<Self> {
        match [1, 3].map(|axis| matches!(shape.get(axis), Some(Some(1 | 3 | 4)))) {
            [true, false] => Some(Layout::Nchw),
            [false, true] => Some(Layout::Nhwc),
            _ => None,
        }
    }
}

/// The pictures that an input takes. `None` stands for any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Picture {
    pub layout: Layout,
    pub channels: Option<usize>,
    /// Height and width.
    pub size: [Option<usize>; 2],
}

impl Model {
    /// How `input` takes pictures, unless it is declared with other than four axes.
    pub(crate) fn picture(&self, input: &TensorInfo) -> Option<Picture> {
        let shape = Some(input.shape().unwrap_or(&[None; 4])).filter(|shape| shape.len() == 4)?;
        let layout = self.preprocess.layout.or(Layout::evident(shape)).unwrap_or_else(|| self.layout_in_use(input));
        let [channels, height, width] = layout.axes().map(|axis| shape[axis]);
        Some(Picture { layout, channels, size: [height, width] })
    }

    /// ONNX convolves with channels first, so a model that takes them last transposes before it convolves.
    fn layout_in_use(&self, input: &TensorInfo) -> Layout {
        let mut derived = HashSet::from([input.name()]);
        for node in &self.network.nodes {
            if node.inputs.iter().any(|name| derived.contains(name.as_str())) {
                match node.op.as_str() {
                    "Transpose" if node.numbers("perm") == Some(&[0.0, 3.0, 1.0, 2.0]) => return Layout::Nhwc,
                    "Conv" => break,
                    _ => derived.extend(node.outputs.iter().map(String::as_str)),
                }
            }
        }
        Layout::Nchw
    }
}
