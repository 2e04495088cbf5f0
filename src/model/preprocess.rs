//! The step from a picture in RGB 0..1 to what a model was trained on.

mod source;

pub(super) use source::Source;

use super::Layout;
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::identity::Identity;

/// Turns RGB in 0..1 into what the model expects: scales, swaps channels, subtracts and divides, in that order.
///
/// It is part of the computation, so bounds, radii and gradients stay in RGB 0..1. It applies to the floating-point
/// inputs that have four axes, or to all floating-point inputs of a model that has no such input.
///
/// ```
/// let caffe = backdrive::Preprocess::new().pixel_max(255.0).bgr(true).mean([103.939, 116.779, 123.68]);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Preprocess {
    pub(super) pixel_max: Option<f32>,
    bgr: bool,
    mean: Option<Vec<f32>>,
    std: Option<Vec<f32>>,
    pub(super) layout: Option<Layout>,
    /// What is done to a photo or a recording before the computation begins.
    pub(super) source: Source,
    /// The share of a photo that is kept around its centre, in place of the framing that `source` has.
    pub(crate) crop: Option<f32>,
}

impl Preprocess {
    /// Changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies by the value that stands for white, such as 255.
    pub fn pixel_max(self, white: f32) -> Self {
        Self { pixel_max: Some(white), ..self }
    }

    /// Whether to reverse the three channels.
    pub fn bgr(self, bgr: bool) -> Self {
        Self { bgr, ..self }
    }

    /// Subtracts one number, or one for each channel in the model's order.
    pub fn mean(self, mean: impl Into<Vec<f32>>) -> Self {
        Self { mean: Some(mean.into()), ..self }
    }

    /// Divides by one number, or by one for each channel in the model's order.
    pub fn std(self, std: impl Into<Vec<f32>>) -> Self {
        Self { std: Some(std.into()), ..self }
    }

    /// Says where the channels are, for a model whose input shape leaves that open.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout: Some(layout), ..self }
    }

    pub(super) fn identify(&self, identity: &mut Identity) {
        let Self { pixel_max, bgr, mean, std, layout, source, crop } = self;
        // The release before this one cropped photos in a way of its own, and took sound as it came.
        match source {
            Source::Sound { .. } => identity.may_revise("sound", &["array/", "samples/", "model"]),
            Source::Unknown if crop.is_none() => {}
            _ => identity.may_revise("framing", &["array/", "samples/"]),
        }
        identity.optional("pixel_max", *pixel_max);
        identity.option("bgr", *bgr, false);
        identity.list("mean", mean.iter().flatten());
        identity.list("std", std.iter().flatten());
        let layout = layout.map(|layout| match layout {
            Layout::Nchw => "nchw",
            Layout::Nhwc => "nhwc",
        });
        identity.optional("layout", layout);
    }

    /// What [`apply`](Self::apply) does, as ONNX operators with their second operands, which run along the channels.
    pub(super) fn steps(&self) -> Vec<(&'static str, Vec<f64>)> {
        let numbers = |numbers: &[f32]| numbers.iter().copied().map(f64::from).collect();
        let steps = [
            self.pixel_max.map(|white| ("Mul", numbers(&[white]))),
            self.bgr.then(|| ("Gather", vec![2.0, 1.0, 0.0])),
            self.mean.as_deref().map(|mean| ("Sub", numbers(mean))),
            self.std.as_deref().map(|std| ("Div", numbers(std))),
        ];
        steps.into_iter().flatten().collect()
    }

    /// Unless a layout is set, the shape of `x` decides. With other than four axes, the channels come last.
    pub(crate) fn apply<'g>(&self, mut x: Value<'g>) -> Result<Value<'g>> {
        let layout = self.layout.unwrap_or_else(|| Layout::guess(&x.shape()));
        let axis = if x.rank() == 4 { layout.axes()[0] } else { x.rank().saturating_sub(1) };
        let (graph, channels, rank) = (x.graph, x.dim(axis), x.rank());
        let per_channel = |what: &str, values: &[f32]| {
            let given = values.len();
            ensure!(given == 1 || given == channels, Options, "the {what} has {given} values for {channels} channels");
            ensure!(values.iter().all(|value| value.is_finite()), Options, "the {what} {values:?} is not finite");
            let shape: Vec<_> = (0..rank).map(|i| if i == axis { given } else { 1 }).collect();
            Ok(graph.exact(&shape, values.iter().map(|&value| value.into()).collect()))
        };
        if let Some(white) = self.pixel_max {
            ensure!(white.is_finite() && white > 0.0, Options, "the pixel maximum must be above 0, not {white}");
            x = x * f64::from(white);
        }
        if self.bgr {
            ensure!(channels == 3, Options, "BGR order needs 3 channels, but there are {channels}");
            x = x.slice(axis, 2, -1, 3);
        }
        if let Some(mean) = &self.mean {
            x = x - per_channel("mean", mean)?;
        }
        if let Some(std) = &self.std {
            ensure!(!std.contains(&0.0), Options, "the std {std:?} would divide by 0");
            x = x / per_channel("std", std)?;
        }
        graph.check().map(|()| x)
    }
}
