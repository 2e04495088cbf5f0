//! Resize and Upsample, as one table of weights for each axis that changes.

use super::call::{self, Call, along, missing, resample, size};
use crate::error::{Result, ensure};
use crate::graph::Value;

const COORDINATES: [&str; 7] = [
    "half_pixel",
    "asymmetric",
    "align_corners",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

/// What becomes of one axis.
struct Stretch {
    axis: usize,
    from: usize,
    to: usize,
    scale: f64,
    /// The part of the axis that `tf_crop_and_resize` takes, as fractions.
    crop: [f64; 2],
}

struct Filter<'a> {
    mode: &'a str,
    coordinates: &'a str,
    rounding: &'a str,
    cubic: f64,
    antialias: bool,
    exclude_outside: bool,
}

pub(super) fn resize<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (mut x, early) = (c.operand(0)?, c.opset < 11 || c.node.op == "Upsample");
    let roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    let filter = Filter {
        mode: c.choice("mode", &["nearest", "linear", "bilinear", "cubic"])?,
        coordinates: if early { "asymmetric" } else { c.choice("coordinate_transformation_mode", &COORDINATES)? },
        rounding: if early { "early" } else { c.choice("nearest_mode", &roundings)? },
        cubic: c.float("cubic_coeff_a", -0.75),
        antialias: c.flag("antialias"),
        exclude_outside: c.flag("exclude_outside"),
    };
    let crops = filter.coordinates == "tf_crop_and_resize";
    let mut outside = Vec::new();
    for s in stretches(c, x, early, crops)? {
        if s.from == s.to && s.scale == 1.0 && s.crop == [0.0, 1.0] {
            continue;
        }
        ensure!(s.from > 0, Shape, "an empty axis cannot be resized");
        let taps = (2.0 * filter.reach(&s)) as usize;
        x = resample(x, s.axis, [s.to, taps.saturating_add(2)], |at| filter.weights(&s, at))?;
        if crops {
            let lies_outside = |at| f64::from(!(0.0..=(s.from - 1) as f64).contains(&filter.source(&s, at)));
            outside.push(c.graph.exact(&along(s.to, s.axis, x.rank()), (0..s.to).map(lies_outside).collect()));
        }
    }
    Ok(outside.into_iter().fold(x, |x, outside| outside.select(c.float("extrapolation_value", 0.0), x)))
}

fn stretches(c: &Call, x: Value, early: bool, crops: bool) -> Result<Vec<Stretch>> {
    let axes = c.ints("axes").map_or(Ok(x.axes(0)), |axes| call::axes(&axes, x.rank()))?;
    let given = |index| c.values(index).map(|values| values.filter(|values| !values.is_empty()));
    let scales = given(if early { 1 } else { 2 })?.or(c.node.numbers("scales").map(<[f64]>::to_vec));
    let (sizes, crop) = (given(3)?, if crops { given(1)? } else { None });
    let asked = sizes.as_ref().or(scales.as_ref()).ok_or_else(|| missing("scales"))?;
    let fits = asked.len() == axes.len() && crop.as_ref().is_none_or(|crop| crop.len() == 2 * axes.len());
    ensure!(fits, Shape, "its scales, sizes or region do not fit {} axes", axes.len());
    let ratios = || axes.iter().zip(asked).map(|(&axis, size)| size / x.dim(axis) as f64);
    let common = match c.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])? {
        "not_larger" => ratios().reduce(f64::min),
        "not_smaller" => ratios().reduce(f64::max),
        _ => None,
    };
    let stretch = |(i, &axis): (usize, &usize)| {
        let from = x.dim(axis);
        let (scale, to) = match (&sizes, common) {
            (Some(_), Some(scale)) => (scale, (scale * from as f64).round()),
            (Some(_), None) => (asked[i] / from as f64, asked[i]),
            (None, _) => (asked[i], f64::from(asked[i] as f32 * from as f32).floor()),
        };
        ensure!(scale > 0.0, Shape, "axis {axis} cannot be scaled by {scale}");
        let crop = crop.as_ref().map_or([0.0, 1.0], |crop| [crop[i], crop[axes.len() + i]]);
        Ok(Stretch { axis, from, to: size(to as i64)?, scale, crop })
    };
    axes.iter().enumerate().map(stretch).collect()
}

impl Filter<'_> {
    /// Where position `at` of the result lies on the old axis.
    fn source(&self, s: &Stretch, at: usize) -> f64 {
        let (at, from, to) = (at as f64, s.from as f64, s.to as f64);
        let (fraction, centred) = (if s.to > 1 { at / (to - 1.0) } else { 0.0 }, (at + 0.5) / s.scale - 0.5);
        let place = match self.coordinates {
            "asymmetric" => at / s.scale,
            "align_corners" => fraction * (from - 1.0),
            "half_pixel_symmetric" => centred + (from - to / s.scale) / 2.0,
            "pytorch_half_pixel" if s.to == 1 => 0.0,
            "tf_half_pixel_for_nn" => centred + 0.5,
            "tf_crop_and_resize" => {
                (s.crop[0] + if s.to > 1 { fraction } else { 0.5 } * (s.crop[1] - s.crop[0])) * (from - 1.0)
            }
            _ => centred,
        };
        // A scale is not exact, and a place that is meant to be a whole or a half must round as one.
        let half = (2.0 * place).round() / 2.0;
        if (place - half).abs() <= f64::from(f32::EPSILON) / 2.0 * place.abs().max(1.0) { half } else { place }
    }

    /// How much the kernel is widened, to average what a shrunken axis would skip.
    fn widening(&self, s: &Stretch) -> f64 {
        if self.antialias && self.mode != "nearest" { (1.0 / s.scale).max(1.0) } else { 1.0 }
    }

    fn reach(&self, s: &Stretch) -> f64 {
        self.widening(s) * if self.mode == "cubic" { 2.0 } else { 1.0 }
    }

    fn weights(&self, s: &Stretch, at: usize) -> Vec<(usize, f64)> {
        let (place, last) = (self.source(s, at), (s.from - 1) as f64);
        let clamped = |place: f64| place.clamp(0.0, last) as usize;
        if self.mode == "nearest" {
            let nearest = match self.rounding {
                "round_prefer_floor" => (place - 0.5).ceil(),
                "round_prefer_ceil" => (place + 0.5).floor(),
                "ceil" => place.ceil(),
                // The early opsets do not say how to round; this is what ONNX Runtime does.
                "early" if s.scale < 1.0 => place.ceil(),
                _ => place.floor(),
            };
            return vec![(clamped(nearest), 1.0)];
        }
        let first = (place - self.reach(s)).ceil();
        let taps = (0..=(2.0 * self.reach(s)) as usize).map(|tap| first + tap as f64);
        let counted = taps.filter(|tap| !self.exclude_outside || (0.0..=last).contains(tap));
        let terms: Vec<_> =
            counted.map(|tap| (clamped(tap), self.kernel((tap - place).abs() / self.widening(s)))).collect();
        let total: f64 = terms.iter().map(|term| term.1).sum();
        terms.into_iter().filter(|_| total != 0.0).map(|(source, weight)| (source, weight / total)).collect()
    }

    /// A triangle, or Keys' cubic.
    fn kernel(&self, distance: f64) -> f64 {
        let (a, d) = (self.cubic, distance);
        match self.mode {
            "cubic" if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            "cubic" if d < 2.0 => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
            _ => (1.0 - d).max(0.0),
        }
    }
}
