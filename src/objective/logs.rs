//! Logarithms of numbers that may be 0, and sums of numbers that are known by their logarithms.

use crate::graph::Value;

/// `log(x)`, where an element that is 0 gives −∞ and has no gradient.
pub(super) fn log_or_minus_infinity(x: Value) -> Value {
    let zero = x.equal(0.0);
    zero.select(f64::NEG_INFINITY, zero.select(1.0, x).log())
}

/// `log(Σ exp(x))` over `axes`, which keep length 1.
pub(super) fn log_sum_exp<'g>(x: Value<'g>, axes: &[usize]) -> Value<'g> {
    shifted_log(x.maximum(axes), |shift| (x - shift).exp().sum(axes))
}

/// `log(exp(a) + exp(b))`
pub(super) fn log_add_exp<'g>(a: Value<'g>, b: Value<'g>) -> Value<'g> {
    shifted_log(a.max(b), |shift| (a - shift).exp() + (b - shift).exp())
}

/// The logarithm of a `sum` of exponentials whose largest exponent is `top`. That is taken out first, because `exp`
/// overflows at 89.
fn shifted_log<'g>(top: Value<'g>, sum: impl FnOnce(Value<'g>) -> Value<'g>) -> Value<'g> {
    let top = top.detach();
    let infinite = top.non_finite();
    let shift = infinite.select(0.0, top);
    infinite.select(top, shift + infinite.select(1.0, sum(shift)).log())
}
