//! Arithmetic that shows how far rounding can move a result.
//!
//! Each inexact operation is disturbed at random, by far more than any device's rounding. If a device's result lies
//! among those of a few such runs, rounding explains it, also where it has tipped a ReLU or a comparison the other way.
//! This is the stochastic arithmetic of CESTAC. The runs come in pairs with opposite disturbances, so that a number
//! close to a kink falls on each side of it in one of them.

use crate::graph::Func;
use crate::plan::Format;
use crate::reference::{element, random};

/// The largest relative disturbance of a single and of a half: about 300 and 8 times what rounding does to them.
const SINGLE: f64 = 2e-5;
const HALF: f64 = 4e-3;

/// The absolute error that the functions may have which are computed as a difference, or by a table.
const LOOSE: f64 = 2e-6;

/// The least normal half, the spacing below it, and the largest half.
const LEAST_HALF: f64 = 6.104e-5;
const HALF_SPACING: f64 = 6e-8;
const LARGEST_HALF: f64 = 65_000.0;

/// Whole numbers up to this are exact in single precision.
const EXACT: f64 = (1 << 24) as f64;

/// What a device's kernel does to a product beyond rounding its terms.
#[derive(Clone, Copy, Default)]
pub(crate) struct Liberties {
    /// It may round the operands to halves.
    pub halves: bool,
    /// It may mix neighbouring pixels, and with them their rounding, as Winograd's method does.
    pub mixes_pixels: bool,
}

pub(crate) struct Rounding {
    pub(super) liberties: Liberties,
    /// 0 is the run that is not disturbed. Each odd run and the next are a pair.
    run: usize,
    draws: u32,
}

impl Rounding {
    pub fn new(liberties: Liberties, run: usize) -> Self {
        Self { liberties, run, draws: 0 }
    }

    pub(super) fn is_disturbed(&self) -> bool {
        self.run > 0
    }

    /// A number between −1 and 1, or 0 in the run that is not disturbed.
    fn draw(&mut self) -> f64 {
        if !self.is_disturbed() {
            return 0.0;
        }
        self.draws = self.draws.wrapping_add(1);
        let uniform = 2.0 * f64::from(random(self.run.div_ceil(2) as f32, f32::from_bits(self.draws))) - 1.0;
        if self.run.is_multiple_of(2) { -uniform } else { uniform }
    }

    /// One of the numbers below `len`. Each run has its own.
    pub(super) fn any_below(&mut self, len: usize) -> usize {
        self.draws = self.draws.wrapping_add(1);
        (f64::from(random(-(self.run as f32), f32::from_bits(self.draws))) * len as f64) as usize
    }

    /// A device may take numbers below the normal range for 0, or not. Every other pair of runs does.
    fn flushes(&self) -> bool {
        self.run.div_ceil(2) % 2 == 1
    }

    /// `value` as a single, with a disturbance in proportion to `size`. What overflows may be anything, since a
    /// compiler may assume that nothing does.
    pub(super) fn around(&mut self, value: f64, size: f64) -> f64 {
        let single = (value + SINGLE * size * self.draw()) as f32;
        match single {
            _ if !single.is_finite() => f64::NAN,
            _ if single.is_subnormal() && self.flushes() => 0.0,
            _ => single.into(),
        }
    }

    pub(super) fn single(&mut self, value: f64) -> f64 {
        self.around(value, value.abs())
    }

    pub(super) fn half(&mut self, value: f64) -> f64 {
        let spacing = if value == 0.0 { 0.0 } else { HALF_SPACING };
        let disturbed = value + (HALF * value.abs() + spacing) * self.draw();
        match value.abs() {
            size if size > LARGEST_HALF => f64::NAN,
            size if size < LEAST_HALF && self.flushes() => 0.0,
            _ => disturbed,
        }
    }

    /// An operand of a product.
    pub(super) fn factor(&mut self, value: f64) -> f64 {
        if self.liberties.halves { self.half(value) } else { value }
    }

    pub(super) fn loaded(&self, value: f32, format: Format) -> f64 {
        let least = if format == Format::F16 { LEAST_HALF as f32 } else { f32::MIN_POSITIVE };
        if self.flushes() && value.abs() < least { 0.0 } else { value.into() }
    }

    /// The sum of `terms`, in any order.
    pub(super) fn sum(&mut self, terms: impl IntoIterator<Item = f64>) -> f64 {
        let (mut total, mut squares, mut count) = (0.0, 0.0, 0.0);
        if !self.is_disturbed() {
            return self.single(terms.into_iter().sum());
        }
        let mut are_whole = true;
        for term in terms {
            total += term;
            squares += term * term;
            count += 1.0;
            are_whole &= term.fract() == 0.0;
        }
        if are_whole && f64::sqrt(squares * count) <= EXACT {
            return total;
        }
        // Equal terms are all rounded the same way, so their error grows with their number. Tiny ones underflow.
        let drift = (1.0 + count.min(8192.0) / 512.0) * total.abs();
        self.around(total, squares.sqrt() + drift + count * f64::from(f32::MIN_POSITIVE) / SINGLE)
    }

    pub(super) fn dot(&mut self, a: &[f64], b: &[f64]) -> f64 {
        self.sum(a.iter().zip(b).map(|(a, b)| a * b))
    }

    /// `func` of its operands. What depends on a result that may be anything may be anything too.
    pub(super) fn apply(&mut self, func: Func, operands: [f64; 3]) -> f64 {
        use Func::*;
        // It is defined for whole numbers, which noise is not.
        let operands = if func == Quotient { operands.map(f64::trunc) } else { operands };
        let [a, b, c] = operands;
        let exact = element(func, operands);
        // Every function draws, so that the runs of a pair stay in step.
        let (relative, absolute) = (self.draw(), self.draw());
        let size = match func {
            Select | Gate | StraightThrough => return if a.is_nan() { a } else { exact },
            _ if operands.iter().any(|operand| operand.is_nan()) => return f64::NAN,
            // Numbers that differ by no more than rounding may be equal on a device.
            Equal
                if (a - b).abs() <= 4.0 * SINGLE * a.abs() && a.is_finite() && (a.fract(), b.fract()) != (0.0, 0.0) =>
            {
                return if relative > 0.0 { 1.0 } else { exact };
            }
            Neg | Abs | Sign | Floor | Round | Relu | NonFinite | Max | Min | Less | LessOrEqual | Equal | Random => {
                return exact;
            }
            _ if operands.iter().any(|operand| operand.is_infinite()) => {
                return if matches!(func, Add | Sub | Mul) { exact } else { f64::NAN };
            }
            // A device may multiply by the reciprocal, which underflows. WGSL promises nothing there.
            Div if (1.0 / b).abs() < 2.0 * f64::from(f32::MIN_POSITIVE) => return f64::NAN,
            Add | Sub | Mul | Div | Sqrt | Quotient if is_exact(exact) && is_exact(a) && is_exact(b) => return exact,
            // A compiler may fuse a product into a sum, which then keeps digits that the product would have lost.
            Add | Sub => a.abs().max(b.abs()) / 16.0 + exact.abs(),
            Moment => a.abs() + (c * b).abs(),
            Pow => exact.abs() * (1.0 + (b * a.abs().max(1e-38).ln()).abs() / 16.0),
            _ => exact.abs(),
        };
        let loose = match func {
            Log | Sin | Cos | Erf | GeluSlope | GeluTanhSlope | SiluSlope | HardSwishSlope => LOOSE,
            Gelu | GeluTanh | HardSwish => LOOSE * a.abs(),
            _ => 0.0,
        };
        self.around(exact + SINGLE * size * relative + loose * absolute, 0.0)
    }
}

fn is_exact(value: f64) -> bool {
    value.fract() == 0.0 && value.abs() <= EXACT
}
