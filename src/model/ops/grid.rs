//! Grids. GridSample is a weighted sum of gathered pixels. Both gradients follow from those of its parts.

use super::call::{self, Call};
use super::gather::positions;
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::tensor::checked_len;

/// The slope of the cubic kernel at a distance of one pixel, as in PyTorch and OpenCV.
const CUBIC_SLOPE: f64 = -0.75;

/// The pixels that each point reads, as `[samples, taps, points]`.
struct Taps<'g> {
    pixels: Value<'g>,
    weights: Value<'g>,
}

pub(super) fn sample<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, grid) = (c.operand(0)?, c.operand(1)?);
    let (shape, rank) = (x.shape(), x.rank());
    let fits = rank > 2 && grid.rank() == rank && grid.dim(0) == x.dim(0) && grid.dim(rank - 1) == rank - 2;
    ensure!(fits && x.len() > 0, Shape, "a grid of shape {:?} does not fit pictures of shape {shape:?}", grid.shape());
    let [samples, channels] = [shape[0], shape[1]];
    let size = grid.shape()[1..rank - 1].to_vec();
    let points = checked_len(&size)?;

    let mut all = Taps { pixels: c.graph.full(&[1; 3], 0.0), weights: c.graph.full(&[1; 3], 1.0) };
    for (axis, &len) in shape[2..].iter().enumerate() {
        // A point lists its coordinates from the last axis to the first.
        let coordinate = grid.narrow(rank - 1, rank - 3 - axis, 1).reshape(&[samples, 1, points]);
        let own = taps(c, coordinate, len)?;
        let count = all.pixels.dim(1) * own.pixels.dim(1);
        let pairs = |outer: Value<'g>, inner: Value<'g>, join: &dyn Fn(Value<'g>, Value<'g>) -> Value<'g>| {
            let outer = outer.reshape(&[outer.dim(0), outer.dim(1), 1, outer.dim(2)]);
            join(outer, inner.reshape(&[samples, 1, inner.dim(1), points])).reshape(&[samples, count, points])
        };
        let pixel = |outer: Value<'g>, inner| outer.min(inner).less(0.0).select(-1.0, outer * len as f64 + inner);
        all = Taps {
            pixels: pairs(all.pixels, own.pixels, &pixel),
            weights: pairs(all.weights, own.weights, &|a, b| a * b),
        };
        c.graph.check()?;
    }
    let count = all.pixels.dim(1);
    let table = x.reshape(&[samples, channels, x.len() / samples / channels]).transposed();
    let read =
        table.gather(all.pixels.reshape(&[samples, count * points])).reshape(&[samples, count, points, channels]);
    let sums = (read * all.weights.reshape(&[samples, count, points, 1])).sum(&[1]);
    Ok(sums.reshape(&[samples, points, channels]).transposed().reshape(&[&shape[..2], &size].concat()))
}

/// The taps along an axis of `len` pixels, for coordinates that span it from −1 to 1. A pixel of −1 reads as 0.
fn taps<'g>(c: &Call<'_, 'g>, coordinate: Value<'g>, len: usize) -> Result<Taps<'g>> {
    let len = len as f64;
    let corners = c.flag("align_corners");
    let place = if corners { (coordinate + 1.0) * ((len - 1.0) / 2.0) } else { ((coordinate + 1.0) * len - 1.0) * 0.5 };
    let t = place - place.floor();
    let near = |d: Value<'g>| ((CUBIC_SLOPE + 2.0) * d - (CUBIC_SLOPE + 3.0)) * d * d + 1.0;
    let far = |d: Value<'g>| CUBIC_SLOPE * (((d - 5.0) * d + 8.0) * d - 4.0);
    let (first, weights) = match c.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])? {
        "linear" | "bilinear" => (place.floor(), vec![1.0 - t, t]),
        "nearest" => (place.round(), vec![place.non_finite().select(f64::NAN, 1.0)]),
        _ => (place.floor() - 1.0, vec![far(t + 1.0), near(t), near(1.0 - t), far(2.0 - t)]),
    };
    let pixels = first + positions(c, weights.len(), 1, 3)?;
    let pixels = match c.choice("padding_mode", &["zeros", "border", "reflection"])? {
        "zeros" => pixels.less(len).select(pixels, -1.0),
        "border" => pixels.clamp(0.0, len - 1.0),
        _ => {
            // The mirrors stand on the outer pixels' centres if those are the corners, and else on their edges.
            let (period, shift) = if corners { ((2.0 * len - 2.0).max(1.0), 0.0) } else { (2.0 * len, 1.0) };
            let phase = pixels - (pixels / period).floor() * period;
            phase.min(period - shift - phase).clamp(0.0, len - 1.0)
        }
    };
    Ok(Taps { pixels, weights: c.graph.concat(&weights, 1) })
}

/// The grid that moves pictures of the given size by the affine maps `[samples, axes, axes + 1]`.
pub(super) fn affine<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let maps = c.operand(0)?;
    let lens = call::shape(&c.required("size", 1)?)?;
    let size = lens.get(2..).unwrap_or_default();
    let axes = size.len();
    let fits = axes > 0 && maps.rank() == 3 && maps.shape()[1..] == [axes, axes + 1];
    ensure!(fits, Shape, "maps of shape {:?} do not fit pictures of shape {lens:?}", maps.shape());
    let column =
        |index: usize| maps.narrow(2, index, 1).reshape(&[vec![maps.dim(0)], vec![1; axes], vec![axes]].concat());
    let mut grid = column(axes);
    for (axis, &len) in size.iter().enumerate() {
        let pixel = positions(c, len, axis + 1, axes + 2)?;
        let coordinate = match c.flag("align_corners") {
            true => pixel * (2.0 / (len.max(2) - 1) as f64) - 1.0,
            false => (2.0 * pixel + 1.0) / len as f64 - 1.0,
        };
        grid = grid + coordinate * column(axes - 1 - axis);
    }
    Ok(grid)
}
