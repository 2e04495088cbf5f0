//! Fourier transforms, as products with small matrices. A complex number is a last axis of length 2.

use std::f64::consts::{PI, TAU};

use super::call::{self, Call, budget, missing, resample, size};
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::tensor::around;

/// Up to this length, one product with the whole matrix is the fastest transform.
const DIRECT: usize = 256;

/// The largest factor that a longer transform splits off at a time, if it has one so small.
const RADIX: usize = 32;

pub(super) fn dft<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = signal(c)?;
    let usual = c.int("axis", if c.opset >= 20 { -2 } else { 1 });
    let axis = call::axis(c.single(2)?.map_or(usual, |axis| axis as i64), x.rank())?;
    ensure!(axis + 1 < x.rank(), Shape, "the last axis holds the real and imaginary parts, and is not transformed");
    let (inverse, one_sided) = (c.flag("inverse"), c.flag("onesided"));
    let whole = if inverse && one_sided { 2 * x.dim(axis).saturating_sub(1) } else { x.dim(axis) };
    let len = c.single(1)?.map_or(Ok(whole), |len| size(len as i64))?;
    ensure!(len > 0, Shape, "a transform needs a length of at least 1");
    budget(len, 8)?;

    let place = x.rank() - 2;
    let moved = x.move_axis(axis, place);
    let rows = moved.reshape(&around(&moved.shape(), place..place + 1));
    let half = len / 2 + 1;
    let y = match (inverse, one_sided) {
        (false, false) => transform(fitted(rows, len), -1.0),
        (false, true) => transform(fitted(rows, len), -1.0).narrow(1, 0, half),
        (true, false) => transform(fitted(rows, len), 1.0) / len as f64,
        (true, true) => {
            // Each frequency that has a mirror image stands for both.
            let weight = |k: usize| if k == 0 || 2 * k == len { 1.0 } else { 2.0 } / len as f64;
            let weights = c.graph.exact(&[half, 1], (0..half).map(weight).collect());
            transform(fitted(fitted(rows, half) * weights, len), 1.0).narrow(2, 0, 1)
        }
    };
    Ok(y.reshape(&[&moved.shape()[..place], &y.shape()[1..]].concat()).move_axis(place, axis))
}

pub(super) fn short_time<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    // PyTorch's older exporter leaves out the axis of the parts.
    let x = if x.rank() == 2 { x.reshape(&[x.dim(0), x.dim(1), 1]) } else { signal(c)? };
    let step = size(c.single(1)?.ok_or_else(|| missing("frame_step"))? as i64)?;
    let window = c.optional(2);
    let len = c.single(3)?.map_or(Ok(window.map_or(x.dim(1), Value::len)), |len| size(len as i64))?;
    let fits = x.rank() == 3 && step > 0 && (1..=x.dim(1)).contains(&len);
    ensure!(fits, Shape, "frames of {len}, {step} apart, do not fit a signal of shape {:?}", x.shape());
    let frames = (x.dim(1) - len) / step + 1;
    let cut = resample(x, 1, [frames * len, 1], |i| [(i / len * step + i % len, 1.0)])?;
    let rows = cut.reshape(&[x.dim(0) * frames, len, x.dim(2)]);
    let spectra = transform(window.map_or(rows, |window| rows * window.reshape(&[len, 1])), -1.0);
    let kept = if c.int("onesided", 1) != 0 { len / 2 + 1 } else { len };
    Ok(spectra.narrow(1, 0, kept).reshape(&[x.dim(0), frames, kept, 2]))
}

fn signal<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let fits = x.rank() >= 2 && x.len() > 0 && x.dim(x.rank() - 1) <= 2;
    ensure!(fits, Shape, "shape {:?} does not end in an axis of 1 real or 2 complex parts", x.shape());
    Ok(x)
}

/// `[rows, n, parts]`, cut or padded to `len`.
fn fitted(x: Value, len: usize) -> Value {
    x.narrow(1, 0, len.min(x.dim(1))).pad(1, 0, len.saturating_sub(x.dim(1)), x.graph.scalar(0.0))
}

/// `Σⱼ x[j]·exp(sign·2πi·jk/n)` along the middle axis of `[rows, n, parts]`.
fn transform(x: Value, sign: f64) -> Value {
    let n = x.dim(1);
    if n <= DIRECT {
        return direct(x, sign);
    }
    match (2..=RADIX).rev().chain(RADIX..=DIRECT).find(|&factor| n.is_multiple_of(factor)) {
        Some(factor) => cooley_tukey(x, factor, sign),
        None => bluestein(x, sign),
    }
}

fn direct(x: Value, sign: f64) -> Value {
    let [rows, n, parts] = [0, 1, 2].map(|axis| x.dim(axis));
    let mut matrix = Vec::with_capacity(n * parts * n * 2);
    for (j, part) in (0..n * parts).map(|row| (row / parts, row % parts)) {
        for k in 0..n {
            let (sin, cos) = (sign * TAU * (j * k % n) as f64 / n as f64).sin_cos();
            matrix.extend(if part == 0 { [cos, sin] } else { [-sin, cos] });
        }
    }
    x.reshape(&[rows, n * parts]).matmul(x.graph.exact(&[n * parts, 2 * n], matrix)).reshape(&[rows, n, 2])
}

/// With n = a·b: b transforms of length a, a twiddle, and a transforms of length b.
fn cooley_tukey(x: Value, a: usize, sign: f64) -> Value {
    let [rows, n, parts] = [0, 1, 2].map(|axis| x.dim(axis));
    let b = n / a;
    let first = direct(x.reshape(&[rows, a, b, parts]).swap_axes(1, 2).reshape(&[rows * b, a, parts]), sign);
    let twiddled = turned(first.reshape(&[rows, n, 2]), |i| sign * TAU * (i / a * (i % a)) as f64 / n as f64);
    let second = transform(twiddled.reshape(&[rows, b, a, 2]).swap_axes(1, 2).reshape(&[rows * a, b, 2]), sign);
    second.reshape(&[rows, a, b, 2]).swap_axes(1, 2).reshape(&[rows, n, 2])
}

/// A transform of any length is a convolution with a chirp, which transforms of a power of two compute.
fn bluestein(x: Value, sign: f64) -> Value {
    let n = x.dim(1);
    let padded = (2 * n - 1).next_power_of_two();
    let chirp = |j: usize| sign * PI * (j * j % (2 * n)) as f64 / n as f64;
    let tap = |j: usize| match j.min(padded - j) {
        distance if distance < n => [chirp(distance).cos(), -chirp(distance).sin()],
        _ => [0.0; 2],
    };
    let filter = transform(x.graph.exact(&[1, padded, 2], (0..padded).flat_map(tap).collect()), -1.0) / padded as f64;
    let complex = x.pad(2, 0, 2 - x.dim(2), x.graph.scalar(0.0));
    let spectrum = transform(fitted(turned(complex, chirp), padded), -1.0);
    turned(transform(times(spectrum, filter), 1.0).narrow(1, 0, n), chirp)
}

/// Each number of `[rows, n, 2]`, turned by the angle of its position.
fn turned(x: Value, angle: impl Fn(usize) -> f64) -> Value {
    let factors = (0..x.dim(1)).map(angle).flat_map(|angle| [angle.cos(), angle.sin()]);
    times(x, x.graph.exact(&[1, x.dim(1), 2], factors.collect()))
}

fn times<'g>(x: Value<'g>, factor: Value<'g>) -> Value<'g> {
    let [real, imaginary] = [0, 1].map(|part| factor.narrow(2, part, 1));
    x * real + x.slice(2, 1, -1, 2) * (imaginary * x.graph.exact(&[2], vec![-1.0, 1.0]))
}

/// `Σ terms[k]·cos(2πk·i/N)`, the form of Hann's, Hamming's and Blackman's windows.
pub(super) fn window<'g>(c: &Call<'_, 'g>, terms: &[f64]) -> Result<Value<'g>> {
    let len = size(c.single(0)?.ok_or_else(|| missing("size"))? as i64)?;
    budget(len, 1)?;
    let period = if c.int("periodic", 1) != 0 { len } else { len.saturating_sub(1).max(1) } as f64;
    let sample = |i: usize| terms.iter().zip(0..).map(|(term, k)| term * (TAU * (k * i) as f64 / period).cos()).sum();
    Ok(c.graph.exact(&[len], (0..len).map(sample).collect()))
}

pub(super) fn hamming<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let usual = if c.opset >= 29 { 0.54 } else { 25.0 / 46.0 };
    window(c, &[c.float("alpha", usual), -c.float("beta", 1.0 - usual)])
}

/// A triangle for each band, with its corners on whole bins.
pub(super) fn mel_weights<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let number = |index: usize| c.single(index)?.ok_or_else(|| missing("an operand"));
    let bands = size(number(0)? as i64)?;
    let len = size(number(1)? as i64)?;
    let (rate, bins) = (number(2)?, len / 2 + 1);
    budget(bins, bands + 2)?;
    // The mel scale, but for a factor that cancels.
    let [low, high] = [number(3)?, number(4)?].map(|hertz| (hertz / 700.0).ln_1p());
    let corner = |index: usize| {
        let hertz = 700.0 * (low + (high - low) * index as f64 / (bands + 2) as f64).exp_m1();
        ((len + 1) as f64 * hertz / rate).floor()
    };
    let corners: Vec<f64> = (0..bands + 2).map(corner).collect();
    let weight = |i: usize| {
        let bin = (i / bands) as f64;
        let [left, top, right] = [0, 1, 2].map(|corner| corners[i % bands + corner]);
        match bin {
            _ if bin == top => 1.0,
            _ if bin < top => ((bin - left) / (top - left)).max(0.0),
            _ => ((right - bin) / (right - top)).max(0.0),
        }
    };
    Ok(c.graph.exact(&[bins, bands], (0..bins * bands).map(weight).collect()))
}
