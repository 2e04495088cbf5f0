//! What the operators on `[n, h, w, c]` pictures mean.

use super::Array;
use crate::graph::Window;

/// Calls `visit(output pixel, tap, input pixel)` wherever a tap lies inside one of `n` pictures.
fn each_tap(window: &Window, n: usize, mut visit: impl FnMut(usize, usize, usize)) {
    let ([oh, ow], [ih, iw]) = (window.output, window.input);
    for output in 0..n * oh * ow {
        for tap in 0..window.taps() {
            let y = window.source(0, output / ow % oh, tap / window.size[1]);
            let x = window.source(1, output % ow, tap % window.size[1]);
            if let (Some(y), Some(x)) = (y, x) {
                visit(output, tap, (output / ow / oh * ih + y) * iw + x);
            }
        }
    }
}

/// Convolution, or its adjoint.
pub(super) fn conv(window: &Window, groups: usize, x: Array, w: Array, shape: &[usize], forward: bool) -> Vec<f64> {
    let (depth, filters) = (w.shape[2], w.shape[3]);
    let mut result = vec![0.0; shape.iter().product()];
    each_tap(window, shape[0], |output, tap, input| {
        for c in 0..depth * groups {
            let first = c / depth * (filters / groups);
            for f in first..first + filters / groups {
                let (narrow, wide) = (input * depth * groups + c, output * filters + f);
                let (from, to) = if forward { (narrow, wide) } else { (wide, narrow) };
                result[to] += x.data[from] * w.data[(tap * depth + c % depth) * filters + f];
            }
        }
    });
    result
}

pub(super) fn fold(window: &Window, patches: Array, shape: &[usize]) -> Vec<f64> {
    let (mut result, channels) = (vec![0.0; shape.iter().product()], shape[3]);
    each_tap(window, shape[0], |output, tap, input| {
        for c in 0..channels {
            result[input * channels + c] += patches.data[(output * window.taps() + tap) * channels + c];
        }
    });
    result
}

/// Each window's maximum, and the first tap that holds it. NaN wins.
pub(super) fn pool(window: &Window, x: Array) -> (Vec<f64>, Vec<f64>) {
    let channels = x.shape[3];
    let len = x.shape[0] * window.output[0] * window.output[1] * channels;
    let (mut best, mut index) = (vec![f64::NEG_INFINITY; len], vec![0.0; len]);
    each_tap(window, x.shape[0], |output, tap, input| {
        for c in 0..channels {
            let (value, at) = (x.data[input * channels + c], output * channels + c);
            if value > best[at] || value.is_nan() {
                (best[at], index[at]) = (value, tap as f64);
            }
        }
    });
    (best, index)
}

pub(super) fn unpool(window: &Window, dy: Array, index: Array, shape: &[usize]) -> Vec<f64> {
    let (mut result, channels) = (vec![0.0; shape.iter().product()], shape[3]);
    each_tap(window, shape[0], |output, tap, input| {
        for c in (0..channels).filter(|c| index.data[output * channels + c] == tap as f64) {
            result[input * channels + c] += dy.data[output * channels + c];
        }
    });
    result
}

/// The affine warp, or its adjoint.
pub(super) fn warp(x: Array, matrices: Array, shape: &[usize], forward: bool) -> Vec<f64> {
    let (source, warped) = if forward { (x.shape, shape) } else { (shape, x.shape) };
    let (mut result, channels) = (vec![0.0; shape.iter().product()], shape[3]);
    for pixel in 0..warped[0] * warped[1] * warped[2] {
        let (n, row, column) = (pixel / warped[2] / warped[1], pixel / warped[2] % warped[1], pixel % warped[2]);
        let m = &matrices.data[n * 6..];
        let [u, v] = [0, 3].map(|i| m[i] * column as f64 + m[i + 1] * row as f64 + m[i + 2]);
        for (sx, sy) in [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 1.0)].map(|(i, j)| (u.floor() + i, v.floor() + j)) {
            if !(0.0..source[2] as f64).contains(&sx) || !(0.0..source[1] as f64).contains(&sy) {
                continue;
            }
            let weight = (1.0 - (u - sx).abs()) * (1.0 - (v - sy).abs());
            let sampled = (n * source[1] + sy as usize) * source[2] + sx as usize;
            let (from, to) = if forward { (sampled, pixel) } else { (pixel, sampled) };
            for c in 0..channels {
                result[to * channels + c] += weight * x.data[from * channels + c];
            }
        }
    }
    result
}
