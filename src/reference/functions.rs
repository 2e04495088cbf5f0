//! What the functions of elements and of rows mean.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use crate::graph::{Func, GELU_CUBIC, GELU_RATE, RowFunc};

/// `func` of its operands; those past its arity are ignored.
#[inline(always)]
pub(crate) fn element(func: Func, [a, b, c]: [f64; 3]) -> f64 {
    let truth = |holds: bool| f64::from(u8::from(holds));
    let pick = |condition: bool, yes: f64, no: f64| if condition { yes } else { no };
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let normal = |x: f64| 0.5 * libm::erfc(-x * FRAC_1_SQRT_2);
    // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
    let twice_cubic = |x: f64| 2.0 * GELU_RATE * (x + GELU_CUBIC * x * x * x);
    match func {
        Func::Neg => -a,
        Func::Abs => a.abs(),
        Func::Sign => truth(a > 0.0) - truth(a < 0.0),
        Func::Floor => a.floor(),
        Func::Round => a.round_ties_even(),
        Func::Sqrt => a.sqrt(),
        Func::Exp => a.exp(),
        Func::Expm1 => a.exp_m1(),
        Func::Log => a.ln(),
        Func::Log1p => a.ln_1p(),
        Func::Sin => a.sin(),
        Func::Cos => a.cos(),
        Func::Atan => a.atan(),
        Func::Tanh => a.tanh(),
        Func::Erf => libm::erf(a),
        Func::Sigmoid => sigmoid(a),
        Func::Softplus => a.max(0.0) + (-a.abs()).exp().ln_1p(),
        Func::Gelu => a * normal(a),
        Func::GeluTanh => a * sigmoid(twice_cubic(a)),
        Func::Silu => a * sigmoid(a),
        Func::HardSwish => a * (a / 6.0 + 0.5).clamp(0.0, 1.0),
        Func::GeluSlope => normal(a) + a * (-0.5 * a * a).exp() / TAU.sqrt(),
        Func::GeluTanhSlope => {
            let rate = 2.0 * GELU_RATE * (1.0 + 3.0 * GELU_CUBIC * a * a);
            sigmoid(twice_cubic(a)) * (1.0 + a * rate * sigmoid(-twice_cubic(a)))
        }
        Func::SiluSlope => sigmoid(a) * (1.0 + a * sigmoid(-a)),
        Func::HardSwishSlope => pick(a < -3.0, 0.0, pick(a > 3.0, 1.0, a / 3.0 + 0.5)),
        Func::Relu => pick(a <= 0.0, 0.0, a),
        Func::NonFinite => truth(!a.is_finite()),
        Func::Add => a + b,
        Func::Sub => a - b,
        Func::Mul => a * b,
        Func::Div => a / b,
        Func::Quotient => (a / b).trunc(),
        Func::Pow => a.powf(b),
        Func::Max => pick(a > b || a.is_nan(), a, b),
        Func::Min => pick(a < b || a.is_nan(), a, b),
        Func::Less => truth(a < b),
        Func::LessOrEqual => truth(a <= b),
        Func::Equal => truth(a == b),
        Func::StraightThrough => a,
        Func::Gate => pick(a != 0.0, b, 0.0),
        Func::Random => random(a as f32, b as f32).into(),
        Func::Select => pick(a != 0.0, b, c),
        Func::Moment => a + c * (b - a),
        Func::AdamDirection => pick(a == 0.0, 0.0, a / (b.sqrt() + c)),
    }
}

/// One of 2²³ evenly spaced numbers in (0, 1). Each operand passes through MurmurHash3's finaliser.
#[inline(always)]
pub(crate) fn random(key: f32, counter: f32) -> f32 {
    let mix = |mut h: u32| {
        h = (h ^ h >> 16).wrapping_mul(0x85eb_ca6b);
        h = (h ^ h >> 13).wrapping_mul(0xc2b2_ae35);
        h ^ h >> 16
    };
    let bits = mix(mix(key.to_bits().wrapping_add(0x9e37_79b9)) ^ counter.to_bits());
    ((bits >> 9) as f32 + 0.5) / (1 << 23) as f32
}

/// `func` of one row; `y` is the second operand where there is one.
pub(super) fn row(func: RowFunc, x: &[f64], y: &[f64]) -> Vec<f64> {
    let n = x.len() as f64;
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let log_softmax = || {
        let top = x.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let log_total = x.iter().map(|x| (x - top).exp()).sum::<f64>().ln();
        x.iter().map(move |x| x - top - log_total)
    };
    let normalize = |epsilon: f64| {
        let mean = x.iter().sum::<f64>() / n;
        let deviation = (x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / n + epsilon).sqrt();
        (x.iter().map(|x| (x - mean) / deviation).collect::<Vec<_>>(), deviation)
    };
    match func {
        RowFunc::Softmax => log_softmax().map(f64::exp).collect(),
        RowFunc::LogSoftmax => log_softmax().collect(),
        RowFunc::SoftmaxBackward => {
            let inner = dot(x, y);
            x.iter().zip(y).map(|(p, dy)| p * (dy - inner)).collect()
        }
        RowFunc::CrossEntropy => vec![log_softmax().zip(y).filter(|(_, t)| **t != 0.0).map(|(l, t)| -t * l).sum()],
        RowFunc::CrossEntropySlope => {
            let total: f64 = y.iter().sum();
            log_softmax().zip(y).map(|(l, t)| l.exp() * total - t).collect()
        }
        RowFunc::Normalize(epsilon) => normalize(epsilon.get()).0,
        RowFunc::NormalizeBackward(epsilon) => {
            let (unit, deviation) = normalize(epsilon.get());
            let (mean, along) = (y.iter().sum::<f64>() / n, dot(&unit, y) / n);
            unit.iter().zip(y).map(|(unit, dy)| (dy - mean - unit * along) / deviation).collect()
        }
    }
}
