//! Activations that multiply x by a smooth step of x, and their slopes. Each takes one exponential and one division.

use std::f32::consts::LOG2_E;

use super::math::{exp2_negative, pick, polynomial};
use crate::graph::{GELU_CUBIC, GELU_RATE};

struct Step {
    height: f32,
    slope: f32,
}

/// Φ, by formula 26.2.17 of Abramowitz and Stegun, which is good to 7.5e-8.
#[inline(always)]
fn normal(x: f32) -> Step {
    let density = 0.398_942_3 * exp2_negative(-0.5 * LOG2_E * x * x);
    let t = 1.0 / (1.0 + 0.231_641_9 * x.abs());
    let tail = density * t * polynomial(t, [0.319_381_53, -0.356_563_78, 1.781_477_9, -1.821_256, 1.330_274_5]);
    Step { height: pick(x < 0.0, tail, 1.0 - tail), slope: density }
}

#[inline(always)]
fn logistic(x: f32) -> Step {
    let e = exp2_negative(-LOG2_E * x.abs());
    let upper = 1.0 / (1.0 + e);
    Step { height: pick(x < 0.0, e * upper, upper), slope: e * upper * upper }
}

/// `(1 + tanh(u)) / 2` is the logistic function of `2u`.
#[inline(always)]
fn cubic(x: f32) -> Step {
    const LINEAR: f32 = (2.0 * GELU_RATE) as f32;
    const CUBIC: f32 = (2.0 * GELU_RATE * GELU_CUBIC) as f32;
    let inner = logistic(x * (LINEAR + CUBIC * x * x));
    Step { height: inner.height, slope: inner.slope * (LINEAR + 3.0 * CUBIC * x * x) }
}

macro_rules! times_step {
    ($($value:ident, $slope:ident: $step:ident;)*) => {$(
        #[inline(always)]
        pub(super) fn $value(x: f32) -> f32 {
            x * $step(x).height
        }

        #[inline(always)]
        pub(super) fn $slope(x: f32) -> f32 {
            let step = $step(x);
            step.height + x * step.slope
        }
    )*};
}

times_step! {
    gelu, gelu_slope: normal;
    gelu_tanh, gelu_tanh_slope: cubic;
    silu, silu_slope: logistic;
}

#[inline(always)]
pub(super) fn hard_swish(x: f32) -> f32 {
    x * pick(x <= -3.0, 0.0, pick(x >= 3.0, 1.0, x * (1.0 / 6.0) + 0.5))
}

#[inline(always)]
pub(super) fn hard_swish_slope(x: f32) -> f32 {
    pick(x < -3.0, 0.0, pick(x > 3.0, 1.0, x * (1.0 / 3.0) + 0.5))
}
