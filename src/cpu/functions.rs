//! The element-wise functions, each as a vector loop over a block.

use super::activations;
use super::math::{self, pick};
use super::simd::{CHUNK, lanes, load, store};
use crate::graph::Func;
use crate::reference::random;

/// Where a step's values are. With a `mask` of 0, one chunk stands for all of them.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub data: *const f32,
    pub mask: usize,
}

impl Operand {
    /// The same without its first elements.
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        Self { data: self.data.wrapping_add(count & self.mask), ..self }
    }
}

/// `out[i] = func(operands[..][i])` for whole chunks up to `len`.
///
/// # Safety
/// Every operand, and `out`, must reach to the end of the last chunk.
#[inline(always)]
pub(super) unsafe fn apply(func: Func, [x, y, z]: [Operand; 3], out: *mut f32, len: usize) {
    macro_rules! each {
        ($($name:ident = $operand:ident),+ => $value:expr) => {{
            let mut at = 0;
            while at < len {
                $(let $name = unsafe { load($operand.data.add(at & $operand.mask)) };)+
                let chunk = lanes(
                    #[inline(always)]
                    |lane| {
                        $(let $name = $name[lane];)+
                        $value
                    },
                );
                unsafe { store(out.add(at), chunk) };
                at += CHUNK;
            }
        }};
    }
    // These call the system's library, so no lane past the end is wasted on them.
    let scalar = |f: fn(f32, f32) -> f32| {
        (0..len).for_each(|i| unsafe { *out.add(i) = f(*x.data.add(i & x.mask), *y.data.add(i & y.mask)) });
    };
    match func {
        Func::Neg => each!(a = x => -a),
        Func::Abs => each!(a = x => a.abs()),
        Func::Sign => each!(a = x => pick(a > 0.0, 1.0, pick(a < 0.0, -1.0, 0.0))),
        Func::Floor => each!(a = x => a.floor()),
        Func::Round => each!(a = x => a.round_ties_even()),
        Func::Sqrt => each!(a = x => a.sqrt()),
        Func::Exp => each!(a = x => math::exp(a)),
        Func::Expm1 => each!(a = x => math::expm1(a)),
        Func::Log => each!(a = x => math::log(a)),
        Func::Log1p => each!(a = x => math::log1p(a)),
        Func::Sin => scalar(|a, _| a.sin()),
        Func::Cos => scalar(|a, _| a.cos()),
        Func::Atan => scalar(|a, _| a.atan()),
        Func::Tanh => each!(a = x => math::tanh(a)),
        Func::Erf => each!(a = x => math::erf(a)),
        Func::Sigmoid => each!(a = x => math::sigmoid(a)),
        Func::Softplus => each!(a = x => math::softplus(a)),
        Func::Gelu => each!(a = x => activations::gelu(a)[0]),
        Func::GeluTanh => each!(a = x => activations::gelu_tanh(a)[0]),
        Func::Silu => each!(a = x => activations::silu(a)[0]),
        Func::HardSwish => each!(a = x => activations::hard_swish(a)[0]),
        Func::GeluSlope => each!(a = x => activations::gelu(a)[1]),
        Func::GeluTanhSlope => each!(a = x => activations::gelu_tanh(a)[1]),
        Func::SiluSlope => each!(a = x => activations::silu(a)[1]),
        Func::HardSwishSlope => each!(a = x => activations::hard_swish(a)[1]),
        Func::Relu => each!(a = x => pick(a <= 0.0, 0.0, a)),
        Func::NonFinite => each!(a = x => pick(a.abs() < f32::INFINITY, 0.0, 1.0)),
        Func::Add => each!(a = x, b = y => a + b),
        Func::Sub => each!(a = x, b = y => a - b),
        Func::Mul => each!(a = x, b = y => a * b),
        Func::Div => each!(a = x, b = y => a / b),
        Func::Quotient => each!(a = x, b = y => (a / b).trunc()),
        Func::Pow => scalar(f32::powf),
        Func::Max => each!(a = x, b = y => math::max(a, b)),
        Func::Min => each!(a = x, b = y => pick((a < b) | a.is_nan(), a, b)),
        Func::Less => each!(a = x, b = y => pick(a < b, 1.0, 0.0)),
        Func::LessOrEqual => each!(a = x, b = y => pick(a <= b, 1.0, 0.0)),
        Func::Equal => each!(a = x, b = y => pick(a == b, 1.0, 0.0)),
        Func::StraightThrough => each!(a = x => a),
        Func::Gate => each!(a = x, b = y => pick(a != 0.0, b, 0.0)),
        Func::Random => each!(a = x, b = y => random(a, b)),
        Func::Select => each!(a = x, b = y, c = z => pick(a != 0.0, b, c)),
        Func::Moment => each!(a = x, b = y, c = z => a + c * (b - a)),
        Func::AdamDirection => each!(a = x, b = y, c = z => pick(a == 0.0, 0.0, a / (b.sqrt() + c))),
    }
}

/// Writes an activation of `x` to `values` and its slope to `slopes`, for whole chunks up to `len`.
///
/// # Safety
/// As for [`apply`].
#[inline(always)]
pub(super) unsafe fn apply_with_slope(func: Func, x: Operand, [values, slopes]: [*mut f32; 2], len: usize) {
    macro_rules! each {
        ($activation:path) => {{
            let mut at = 0;
            while at < len {
                let chunk = unsafe { load(x.data.add(at & x.mask)) };
                let (mut value, mut slope) = (chunk, chunk);
                for lane in 0..CHUNK {
                    [value[lane], slope[lane]] = $activation(chunk[lane]);
                }
                unsafe { store(values.add(at), value) };
                unsafe { store(slopes.add(at), slope) };
                at += CHUNK;
            }
        }};
    }
    match func {
        Func::Gelu => each!(activations::gelu),
        Func::GeluTanh => each!(activations::gelu_tanh),
        Func::Silu => each!(activations::silu),
        Func::HardSwish => each!(activations::hard_swish),
        _ => unreachable!("{func:?} has no function for its slope"),
    }
}
