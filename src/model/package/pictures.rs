//! What one of transformers' picture processors does, from the keys that it saved.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::processors::{Class, Habit, common_defaults};
use crate::error::{Result, error};
use crate::media::{Filter, Framing, Resize};
use crate::model::files::{Keys, PREPROCESSING};
use crate::model::preprocess::Source;
use crate::model::{Model, Preprocess};

/// Keys about labels, annotations, the processor's own origin and the form of what it returns.
const HARMLESS: &str = "_* data_format device disable_grouping do_convert_annotations do_reduce_labels \
    feature_extractor_type format image_processor_type image_seq_length input_data_format model_input_names num_labels \
    processor_class reduce_labels return_tensors transformers_version";

/// Keys that some classes obey, and that transformers passes over in the others.
const OF_OTHER_CLASSES: &str = "crop_pct do_flip_channel_order ensure_multiple_of include_top keep_aspect_ratio \
    max_size rescale_offset size_divisor";

/// By Pillow's numbers.
const FILTERS: [Filter; 6] =
    [Filter::Nearest, Filter::Lanczos, Filter::Bilinear, Filter::Bicubic, Filter::Box, Filter::Hamming];

/// The longest side that a processor may ask for.
const SIDE: usize = 1 << 16;

pub(super) struct Pictures {
    framing: Framing,
    values: Preprocess,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Size {
    Side(usize),
    Pair([usize; 2]),
    Both { height: usize, width: usize },
    Edges { shortest_edge: usize, longest_edge: Option<usize> },
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Numbers {
    One(f32),
    Each(Vec<f32>),
}

impl Pictures {
    /// `model_type` decides the class if `file` names none.
    pub fn read(file: &Value, model_type: Option<&str>) -> Result<Self> {
        let class = class_of(file, model_type)?;
        let mut keys = Keys::new(PREPROCESSING, file)?;
        keys.require("use_square_size", false)?;
        keys.default_to(class.defaults);
        keys.default_to(common_defaults());
        let framing = framing(&mut keys, class.habit)?;
        let values = values(&mut keys, class.habit)?;
        keys.pass_over(HARMLESS);
        if class.is_of_transformers {
            keys.pass_over(OF_OTHER_CLASSES);
        }
        keys.finish()?;
        Ok(Self { framing, values })
    }

    /// The height and the width that every picture ends with, if there are such.
    pub fn size(&self) -> Option<[usize; 2]> {
        self.framing.size()
    }

    pub fn apply(self, model: &mut Model) {
        let size = self.size();
        model.preprocess = self.values;
        if self.framing.resize != Resize::Never || self.framing.crop.is_some() {
            model.preprocess.source = Source::Photo(self.framing);
        }

        // An export leaves the size open. It becomes the usual one, and any other is still taken.
        let Some(size) = size else { return };
        let open = |input| {
            model.picture(input).filter(|picture| picture.size == [None; 2]).map(|picture| picture.layout.axes())
        };
        let axes: Vec<_> = model.inputs().iter().map(open).collect();
        let network = Arc::make_mut(&mut model.network);
        for (shape, axes) in
            network.inputs.iter_mut().zip(axes).filter_map(|(input, axes)| input.shape.as_mut().zip(axes))
        {
            (shape[axes[1]], shape[axes[2]]) = (Some(size[0]), Some(size[1]));
            network.any_size = true;
        }
    }
}

fn class_of(file: &Value, model_type: Option<&str>) -> Result<Class> {
    let named = file["image_processor_type"].as_str().or(file["feature_extractor_type"].as_str());
    match (named, model_type) {
        (Some(name), _) => Class::named(name)
            .ok_or_else(|| error!(Unsupported, "{PREPROCESSING} is that of {name}, which backdrive does not follow")),
        (None, Some(model_type)) => Class::of_model_type(model_type).ok_or_else(|| {
            error!(
                Unsupported,
                "{PREPROCESSING} has no `image_processor_type`, and that of `{model_type}` is not known"
            )
        }),
        (None, None) => Ok(Class::by_hand(file)),
    }
}

fn framing(keys: &mut Keys, habit: Habit) -> Result<Framing> {
    let filter: usize = keys.take("resample")?.unwrap_or_default();
    let mut framing = Framing {
        filter: *FILTERS.get(filter).ok_or_else(|| keys.refusal("resample", &json!(filter)))?,
        rounds: habit != Habit::Dinov3,
        lays_on_white: keys.is_on("do_convert_rgb")?,
        ..Framing::NONE
    };
    // Without rounding, nothing clamps what these filters overshoot, and an input could leave 0..1.
    if !framing.rounds && matches!(framing.filter, Filter::Bicubic | Filter::Lanczos) {
        return Err(keys.refusal("resample", &json!(filter)));
    }
    if keys.is_on("do_resize")? {
        (framing.resize, framing.crop) = resizing(keys, habit)?;
    }
    if keys.is_on("do_center_crop")? && !matches!(habit, Habit::Detr | Habit::Uncropped) {
        let crop = match size(keys, "crop_size", true)? {
            // A second crop after ConvNeXt's own would round its start twice.
            Some(Resize::Stretch(crop)) if framing.crop.is_none_or(|first| first == crop) => crop,
            _ => return Err(keys.refusal("do_center_crop", &json!(true))),
        };
        framing.crop = Some(crop);
    }
    // Without `pad_size`, pictures are padded only to the largest of their batch. DPT pads to a multiple instead.
    let pads = keys.is_on("do_pad")? || keys.is_on("pad_and_return_pixel_mask")?;
    if !pads {
        keys.pass_over("pad_size");
    } else if habit == Habit::Dpt {
        return Err(keys.refusal("do_pad", &json!(true)));
    }
    keys.pass_over("crop_size default_to_square pad_and_return_pixel_mask size");
    Ok(framing)
}

/// How `size` is reached, and the crop that belongs to that.
fn resizing(keys: &mut Keys, habit: Habit) -> Result<(Resize, Option<[usize; 2]>)> {
    let written: Value = keys.clone().take("size")?.unwrap_or_default();
    let is_square = keys.is_on("default_to_square")? && habit != Habit::Detr;
    let size = size(keys, "size", is_square)?.unwrap_or(Resize::Never);
    let shorter = |side: usize| Resize::Shorter { side, longer_limit: None };
    let share: f64 =
        if matches!(habit, Habit::ConvNext | Habit::PoolFormer) { keys.take("crop_pct")? } else { None }.unwrap_or(1.0);
    if !(0.01..=100.0).contains(&share) {
        return Err(keys.refusal("crop_pct", &json!(share)));
    }
    let enlarged = |side: usize| (side as f64 / share) as usize;
    let resize = match (habit, size) {
        (Habit::ConvNext, Resize::Shorter { side: side @ 384.., .. }) => Resize::Stretch([side; 2]),
        (Habit::ConvNext, Resize::Shorter { side, .. }) => return Ok((shorter(enlarged(side)), Some([side; 2]))),
        (Habit::Detr, Resize::Shorter { side, .. }) if written.is_number() => {
            Resize::Shorter { side, longer_limit: keys.take("max_size")?.or(Some(1333)) }
        }
        (Habit::Dpt, Resize::Stretch(size)) => {
            let multiple = keys.take::<std::num::NonZero<u16>>("ensure_multiple_of")?.map_or(1, |n| n.get().into());
            Resize::Towards { size, keeps_proportions: keys.is_on("keep_aspect_ratio")?, multiple }
        }
        (Habit::Levit, Resize::Shorter { side, .. }) => shorter((256.0 / 224.0 * side as f64) as usize),
        (Habit::PoolFormer, Resize::Shorter { side, .. }) => shorter(enlarged(side)),
        (Habit::PoolFormer, Resize::Stretch([height, width])) if height == width => shorter(enlarged(height)),
        (Habit::PoolFormer, Resize::Stretch(size)) => Resize::Stretch(size.map(enlarged)),
        (Habit::ConvNext | Habit::Dpt, _) => return Err(keys.refusal("size", &written)),
        _ => size,
    };
    Ok((resize, None))
}

/// A size, in any of its spellings. One number is a square's side if `is_square`, and else the shorter side.
fn size(keys: &mut Keys, key: &str, is_square: bool) -> Result<Option<Resize>> {
    let Some(mut written) = keys.take::<Value>(key)? else { return Ok(None) };
    if let Some(parts) = written.as_object_mut() {
        parts.retain(|_, part| !part.is_null());
    }
    let (resize, sides) = match Size::deserialize(&written).map_err(|_| keys.refusal(key, &written))? {
        Size::Side(side) if is_square => (Resize::Stretch([side; 2]), [side; 2]),
        Size::Side(side) => (Resize::Shorter { side, longer_limit: None }, [side; 2]),
        Size::Pair([height, width]) | Size::Both { height, width } => {
            (Resize::Stretch([height, width]), [height, width])
        }
        Size::Edges { shortest_edge: side, longest_edge } => {
            (Resize::Shorter { side, longer_limit: longest_edge }, [side, longest_edge.unwrap_or(side)])
        }
    };
    if sides.iter().all(|side| (1..=SIDE).contains(side)) { Ok(Some(resize)) } else { Err(keys.refusal(key, &written)) }
}

/// What happens to the values of the framed picture.
fn values(keys: &mut Keys, habit: Habit) -> Result<Preprocess> {
    let mut steps = Preprocess::new();
    let rescales = keys.is_on("do_rescale")?;
    let factor: Option<f64> = keys.take("rescale_factor")?;
    let white = 255.0 * factor.filter(|_| rescales).unwrap_or(1.0);
    if (white - 1.0).abs() > 1e-6 {
        steps = steps.pixel_max(white as f32);
    }
    let normalises = keys.is_on("do_normalize")?;
    let mut numbers = |key: &str| {
        keys.take(key).map(|numbers| match numbers {
            Some(Numbers::One(number)) => vec![number],
            Some(Numbers::Each(numbers)) => numbers,
            None => Vec::new(),
        })
    };
    let mean = numbers("image_mean")?;
    let std = numbers("image_std")?;
    Ok(match habit {
        Habit::MobileVit => steps.bgr(keys.is_on("do_flip_channel_order")?),
        Habit::EfficientNet => {
            let offset = f32::from(keys.is_on("rescale_offset")? && rescales);
            let divisions = i32::from(normalises) + i32::from(keys.is_on("include_top")?);
            let mean: Vec<_> = mean.iter().map(|&mean| offset + if normalises { mean } else { 0.0 }).collect();
            steps.mean(mean).std(std.iter().map(|std| std.powi(divisions)).collect::<Vec<_>>())
        }
        _ if normalises => steps.mean(mean).std(std),
        _ => steps,
    })
}
