//! The command's own errors, and the flags that carry out the library's ways out of one.

use backdrive::{Error, Remedy};

use crate::terminal;

/// `error!(Options, "…{x}")` builds an [`Error`] of that kind.
macro_rules! error {
    ($kind:ident, $($text:tt)*) => {
        backdrive::Error::new(backdrive::ErrorKind::$kind, format_args!($($text)*))
    };
}

/// `ensure!(condition, Options, "…{x}")` returns that error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($text:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::failure::error!($kind, $($text)*));
        }
    };
}

pub(super) use {ensure, error};

pub(super) fn complain(error: &Error) {
    match error.suggested_remedy().and_then(flags) {
        Some(flags) => terminal::say("error", format_args!("{error}\n  {flags}")),
        None => terminal::say("error", error),
    }
}

/// What to type.
fn flags(remedy: &Remedy) -> Option<String> {
    Some(match remedy {
        Remedy::UseCpu => "`--device cpu` takes the CPU path".into(),
        Remedy::ListDevices => "`backdrive devices` lists the adapters".into(),
        Remedy::AllowMemory { mebibytes } => format!("--max-memory {mebibytes}MiB allows that much"),
        Remedy::ListTensors { model } => format!("`backdrive inspect {model}` lists all tensors"),
        Remedy::GiveInput { name } => format!("write --input {name}=FILE"),
        Remedy::ScalePixels => "--pixel-max 255 does that".into(),
        Remedy::NameScores => "--tensor names the scores".into(),
        Remedy::NameClassAxis => "in `attack` and `explain`, --class-axis names it".into(),
        Remedy::Average => "--per-pixel makes it one".into(),
        Remedy::NameClasses => "--classes FILE names them, one on each line".into(),
        Remedy::FewerCandidates => "--candidates sets their number".into(),
        Remedy::NameLayer => "--layer names it".into(),
        Remedy::NameStyleLayers => "--style-layer and --content-layer name them".into(),
        Remedy::PreprocessOrBound => "--mean and --std normalise within the model, and --bounds sets the bounds".into(),
        _ => return None,
    })
}
