//! The flags that carry out the library's ways out of an error.

use crate::error::Remedy;

/// What to type.
pub(super) fn flags(remedy: &Remedy) -> String {
    match remedy {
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
        Remedy::NameLayer => "--layer names it".into(),
        Remedy::NameStyleLayers => "--style-layer and --content-layer name them".into(),
        Remedy::PreprocessOrBound => "--mean and --std normalise within the model, and --bounds sets the bounds".into(),
    }
}
