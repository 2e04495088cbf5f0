//! What timm's `pretrained_cfg` does to a photo for inference.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::media::{Filter, Framing, Resize};
use crate::model::Preprocess;
use crate::model::files::{CONFIG, Keys};
use crate::model::preprocess::Source;
use crate::model::transformer::Sides;

/// Notes on the weights and their origin, and the larger test size, which timm uses only when it is asked to.
const HARMLESS: &str = "architecture classifier custom_load description file first_conv hf_hub_* \
    label_descriptions label_names license min_input_size notes num_classes origin_url paper_* pool_size source tag \
    test_* url";

pub(in crate::model) struct Pictures {
    /// Channels, height and width.
    pub shape: [usize; 3],
    mean: Vec<f32>,
    std: Vec<f32>,
    framing: Framing,
}

impl Pictures {
    /// The defaults are timm's. The `arguments` of the model may change its pictures' size and channels.
    pub fn read(pretrained: &Value, arguments: &Value) -> Result<Self> {
        let mut keys = Keys::new(CONFIG, pretrained)?;
        let [mut channels, mut height, mut width] = keys.take("input_size")?.unwrap_or([3, 224, 224]);
        channels = usize::deserialize(&arguments["in_chans"]).unwrap_or(channels);
        if keys.is_on("fixed_input_size")?
            && let Ok(sides) = Sides::deserialize(&arguments["img_size"])
        {
            [height, width] = sides.into();
        }
        if ![height, width].iter().all(|side| (1..=1 << 16).contains(side)) {
            return Err(keys.refusal("input_size", &json!([channels, height, width])));
        }
        let filter = match &*keys.take("interpolation")?.unwrap_or(String::from("bicubic")) {
            "nearest" => Filter::Nearest,
            "box" => Filter::Box,
            "bilinear" => Filter::Bilinear,
            "hamming" => Filter::Hamming,
            "bicubic" => Filter::Bicubic,
            "lanczos" => Filter::Lanczos,
            other => return Err(keys.refusal("interpolation", &json!(other))),
        };
        let share = keys.take("crop_pct")?.unwrap_or(0.875);
        if !(0.01..=100.0).contains(&share) {
            return Err(keys.refusal("crop_pct", &json!(share)));
        }
        let mut framing = Framing { filter, ..Framing::NONE }.central([height, width], share);
        match keys.take::<String>("crop_mode")?.as_deref() {
            None | Some("center") => {}
            Some("squash") => {
                framing.resize = Resize::Stretch([height, width].map(|side| (side as f64 / share) as usize))
            }
            Some(other) => return Err(keys.refusal("crop_mode", &json!(other))),
        }
        let mean = keys.take("mean")?.unwrap_or(vec![0.485, 0.456, 0.406]);
        let std = keys.take("std")?.unwrap_or(vec![0.229, 0.224, 0.225]);
        keys.require("label_offset", 0)?;
        keys.pass_over(HARMLESS);
        keys.finish()?;
        Ok(Self { shape: [channels, height, width], mean, std, framing })
    }

    pub fn preprocess(&self) -> Preprocess {
        let mut steps = Preprocess::new().mean(self.mean.clone()).std(self.std.clone());
        steps.source = Source::Photo(self.framing);
        steps
    }
}
