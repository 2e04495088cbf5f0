//! The one error type of the crate.

use std::fmt;

/// The result of every fallible function in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that react differently to different failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read, decoded, fetched or written.
    File,
    /// The model is damaged or contradicts itself.
    Model,
    /// The model needs an operator or an attribute that backdrive lacks.
    Unsupported,
    /// A name matches no tensor.
    UnknownTensor,
    /// Shapes do not fit together.
    Shape,
    /// A goal or a property is malformed.
    Goal,
    /// An input is missing, unused or holds values that cannot be used.
    Input,
    /// An option is out of range or contradicts another.
    Options,
    /// The job is past one of the stated limits.
    Limit,
    /// The job needs more memory than it may or can have.
    OutOfMemory,
    /// No adapter was found, or the device failed.
    Device,
    /// The loss or a gradient became NaN or infinite.
    NonFinite,
    /// A checkpoint is damaged or belongs to another job.
    Checkpoint,
    /// No design was found that meets the conditions.
    Infeasible,
}

/// The setting or the look-up that an error's hint points to.
///
/// The hint is in words that suit every caller. A front end can add its own way to do it, as the command adds its flag.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Take the CPU path.
    UseCpu,
    /// Look at the list of adapters.
    ListDevices,
    /// Allow the job more memory.
    AllowMemory {
        /// As much as it needs.
        mebibytes: u64,
    },
    /// Look at the list of a model's tensors.
    ListTensors {
        /// The model's name.
        model: String,
    },
    /// Give an input that is missing.
    GiveInput {
        /// Its name.
        name: String,
    },
    /// Name the tensor that holds the class scores.
    NameScores,
    /// Name the axis that holds the classes.
    NameClassAxis,
    /// Name a layer.
    NameLayer,
    /// Name the layers of a style and of a content.
    NameStyleLayers,
    /// Normalise within the model, or set the bounds.
    PreprocessOrBound,
    /// Have the model scale its pixels.
    ScalePixels,
    /// Make the attack an averaged one.
    Average,
    /// Give the names of the classes.
    NameClasses,
    /// Take fewer candidates in a step.
    FewerCandidates,
}

/// A failure. Its text names the file, node or tensor, the cause and, on a second line, the way out.
///
/// ```
/// let error = backdrive::Model::load("absent.onnx").unwrap_err();
/// assert_eq!(error.kind(), backdrive::ErrorKind::File);
/// assert!(error.to_string().contains("absent.onnx"));
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}{}", .hint.as_ref().map(|hint| format!("\n  {hint}")).unwrap_or_default())]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    remedy: Option<Remedy>,
}

impl Error {
    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// A failure of a front end or a callback, in the same form as the library's own.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), hint: None, remedy: None }
    }

    /// The text without the way out.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Sets the way out, in place of any other.
    #[must_use]
    pub fn hint(self, hint: impl fmt::Display) -> Self {
        Self { hint: Some(hint.to_string()), remedy: None, ..self }
    }

    /// Says which setting the hint is about, since the library's hints name no flag. Call it after [`hint`](Self::hint).
    pub(crate) fn remedy(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    /// The setting that the way out is about, if it is about one.
    pub fn suggested_remedy(&self) -> Option<&Remedy> {
        self.remedy.as_ref()
    }

    /// The same failure in another class, as where a wrong value came from a file and not from an option.
    pub(crate) fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Puts the place of the failure (a file, a node) in front of its cause.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// `error!(Shape, "…{x}")` builds an [`Error`] of that kind.
macro_rules! error {
    ($kind:ident, $($text:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($text)*))
    };
}

/// `ensure!(condition, Shape, "…{x}")` returns that error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($text:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($kind, $($text)*));
        }
    };
}

pub(crate) use {ensure, error};

/// The start of a text that may be too long for a message.
pub(crate) fn excerpt(text: &str) -> String {
    text.char_indices().nth(80).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}
