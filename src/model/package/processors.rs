//! The picture processors of transformers that are followed, each with the defaults of its class.
//!
//! `python/tests/test_processors.py` compares this table with transformers.

use serde_json::{Value, json};

/// How a class departs from the common steps: resize, crop, rescale and normalise.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Habit {
    Common,
    /// Below 384 pixels it crops by `crop_pct`, and from there on it stretches.
    ConvNext,
    /// Its size has a longest edge too. It does not crop, and pads only to make a batch.
    Detr,
    /// It rescales first, and so does not round what it resizes.
    Dinov3,
    /// It may keep proportions, and round the size to a multiple.
    Dpt,
    /// It may subtract 1, and divide by the deviation twice.
    EfficientNet,
    /// It resizes to 256/224 of its shortest edge.
    Levit,
    /// It may reverse the channels, and never normalises.
    MobileVit,
    /// It resizes to its size divided by `crop_pct`.
    PoolFormer,
    /// It never crops.
    Uncropped,
}

pub(super) struct Class {
    pub habit: Habit,
    /// Those that differ from [`common_defaults`].
    pub defaults: Value,
    /// Whether it is one of transformers' own, which pass over the keys of other classes.
    pub is_of_transformers: bool,
}

const BILINEAR: u8 = 2;
const BICUBIC: u8 = 3;

/// The class for each `model_type` of `config.json`, which decides if the processor's file names none.
const MODEL_TYPES: [(&str, &str); 24] = [
    ("Beit", "beit data2vec-vision"),
    ("Bit", "bit dinov2 focalnet hiera"),
    ("Blip", "blip blip-2"),
    ("ChineseCLIP", "chinese_clip"),
    ("CLIP", "clip altclip git groupvit"),
    ("ConditionalDetr", "conditional_detr"),
    ("ConvNext", "convnext convnextv2 cvt regnet resnet"),
    ("DeformableDetr", "deformable_detr"),
    ("DeiT", "deit"),
    ("Detr", "detr table-transformer"),
    ("DINOv3ViT", "dinov3_vit"),
    ("DPT", "dpt depth_anything"),
    ("EfficientNet", "efficientnet align"),
    ("Levit", "levit"),
    ("MobileNetV1", "mobilenet_v1"),
    ("MobileNetV2", "mobilenet_v2"),
    ("MobileViT", "mobilevit mobilevitv2"),
    ("OwlViT", "owlvit"),
    ("PoolFormer", "poolformer"),
    ("Pvt", "pvt pvt_v2"),
    ("RTDetr", "rt_detr"),
    ("Segformer", "segformer upernet"),
    ("Siglip", "siglip"),
    ("ViT", "vit clipseg dinat ijepa swiftformer swin swinv2 trocr vit_mae vit_msn"),
];

pub(super) fn common_defaults() -> Value {
    json!({
        "do_resize": true, "size": 224, "default_to_square": true, "resample": BICUBIC,
        "do_rescale": true, "rescale_factor": 1.0 / 255.0,
        "do_normalize": true, "image_mean": 0.5, "image_std": 0.5,
    })
}

impl Class {
    /// By a name such as `ViTImageProcessor`, in any of the spellings that transformers has saved.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim_end_matches("Fast").trim_end_matches("Pil");
        Self::of_family(name.strip_suffix("ImageProcessor").or(name.strip_suffix("FeatureExtractor"))?)
    }

    pub fn of_model_type(model_type: &str) -> Option<Self> {
        let (family, _) = MODEL_TYPES.iter().find(|(_, types)| types.split(' ').any(|known| known == model_type))?;
        Self::of_family(family)
    }

    /// For a file that was written by hand and names no class: it does what its keys say, and nothing more.
    pub fn by_hand(file: &Value) -> Self {
        let has = |key: &str| !file[key].is_null();
        let defaults = json!({
            "do_resize": has("size"), "do_center_crop": has("crop_size"),
            "do_normalize": has("image_mean") || has("image_std"), "image_mean": 0, "image_std": 1,
        });
        Self { habit: Habit::Common, defaults, is_of_transformers: false }
    }

    fn of_family(family: &str) -> Option<Self> {
        let imagenet = json!({"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]});
        let clip = json!({
            "image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711],
            "do_convert_rgb": true,
        });
        let bilinear = json!({"resample": BILINEAR});
        let square = |side: usize| json!({"size": [side, side]});
        let shortest = |side: usize| json!({"size": {"shortest_edge": side}, "default_to_square": false});
        let crop = |side: usize| json!({"do_center_crop": true, "crop_size": side});
        let (habit, parts) = match family {
            "Beit" => (Habit::Common, vec![json!({"crop_size": 224})]),
            "Bit" | "ChineseCLIP" | "CLIP" => (Habit::Common, vec![clip, shortest(224), crop(224)]),
            "Blip" => (Habit::Common, vec![clip, square(384)]),
            "ConvNext" => (Habit::ConvNext, vec![shortest(384), json!({"crop_pct": 0.875})]),
            "DeiT" => (Habit::Common, vec![square(256), crop(224)]),
            "ConditionalDetr" | "DeformableDetr" | "Detr" => {
                let size = json!({"size": {"shortest_edge": 800, "longest_edge": 1333}, "default_to_square": false});
                (Habit::Detr, vec![imagenet, bilinear, size])
            }
            "DINOv3ViT" => (Habit::Dinov3, vec![imagenet, bilinear]),
            "DPT" => (Habit::Dpt, vec![square(384)]),
            "EfficientNet" => (Habit::EfficientNet, vec![square(346), json!({"crop_size": 289, "include_top": true})]),
            "Levit" => (Habit::Levit, vec![imagenet, shortest(224), crop(224)]),
            "MobileNetV1" | "MobileNetV2" => (Habit::Common, vec![bilinear, shortest(256), crop(224)]),
            "MobileViT" => (Habit::MobileVit, vec![shortest(224), crop(256), json!({"do_flip_channel_order": true})]),
            "OwlViT" => (Habit::Common, vec![clip, square(768), json!({"crop_size": 768})]),
            "PoolFormer" => (Habit::PoolFormer, vec![imagenet, shortest(224), crop(224), json!({"crop_pct": 0.9})]),
            "Pvt" => (Habit::Common, vec![imagenet]),
            "RTDetr" => {
                let own = json!({"default_to_square": false, "do_normalize": false});
                (Habit::Uncropped, vec![imagenet, bilinear, square(640), own])
            }
            "Segformer" => (Habit::Uncropped, vec![imagenet, bilinear, square(512)]),
            "Siglip" => (Habit::Common, vec![square(224), json!({"default_to_square": false, "do_convert_rgb": true})]),
            "ViT" => (Habit::Common, vec![bilinear]),
            _ => return None,
        };
        let defaults = parts.iter().filter_map(Value::as_object).flatten().map(|(key, value)| (key, value.clone()));
        Some(Self { habit, defaults: defaults.collect(), is_of_transformers: true })
    }
}
