//! What transformers' `preprocessor_config.json` does to a picture.

use std::sync::Arc;

use serde::Deserialize;

use crate::model::{Model, Preprocess};

#[derive(Deserialize)]
pub(super) struct Pictures {
    do_resize: Option<bool>,
    size: Option<Size>,
    do_center_crop: Option<bool>,
    crop_size: Option<Size>,
    crop_pct: Option<f32>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<Numbers>,
    image_std: Option<Numbers>,
    do_flip_channel_order: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Size {
    Side(usize),
    Both { height: usize, width: usize },
    Shortest { shortest_edge: usize },
    Other {},
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
enum Numbers {
    One(f32),
    Each(Vec<f32>),
}

impl Size {
    fn sides(self) -> Option<[usize; 2]> {
        match self {
            Self::Side(side) | Self::Shortest { shortest_edge: side } => Some([side; 2]),
            Self::Both { height, width } => Some([height, width]),
            Self::Other {} => None,
        }
    }
}

impl From<Numbers> for Vec<f32> {
    fn from(numbers: Numbers) -> Self {
        match numbers {
            Numbers::One(number) => vec![number],
            Numbers::Each(numbers) => numbers,
        }
    }
}

impl Pictures {
    fn cropped_size(&self) -> Option<[usize; 2]> {
        self.crop_size.filter(|_| self.do_center_crop != Some(false))?.sides()
    }

    /// The height and the width that every picture ends with, if there are such.
    pub fn size(&self) -> Option<[usize; 2]> {
        let keeps_proportions = matches!(self.size, Some(Size::Shortest { .. })) && self.crop_pct.is_none();
        self.cropped_size()
            .or_else(|| self.size.filter(|_| self.do_resize != Some(false) && !keeps_proportions)?.sides())
    }

    pub fn apply(self, model: &mut Model) {
        let mut steps = Preprocess::new().bgr(self.do_flip_channel_order == Some(true));
        let white = if self.do_rescale == Some(false) {
            255.0
        } else {
            self.rescale_factor.map_or(1.0, |factor| 255.0 * factor)
        };
        if (white - 1.0).abs() > 1e-6 {
            steps = steps.pixel_max(white as f32);
        }
        if self.do_normalize != Some(false) {
            steps = self.image_mean.clone().into_iter().fold(steps, Preprocess::mean);
            steps = self.image_std.clone().into_iter().fold(steps, Preprocess::std);
        }
        let resized = self.size.and_then(Size::sides);
        let kept = self.cropped_size().zip(resized).map(|(cropped, resized)| cropped[0] as f32 / resized[0] as f32);
        steps.crop = kept.or(self.crop_pct).map(|share| share.min(1.0));
        model.preprocess = steps;

        // An export leaves the size open. It becomes the usual one, and any other is still taken.
        let Some(size) = self.size() else { return };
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
