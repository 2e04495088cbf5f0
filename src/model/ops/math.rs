//! Arithmetic, activations and casts.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::Typed;
use super::call::{Call, along, truncate};
use crate::error::{Result, ensure, error};
use crate::graph::Value;
use crate::model::network::Kind;

/// `rule` of two operands. Before opset 7, `axis` says where the second one's axes start.
pub(super) fn pair<'g>(c: &Call<'_, 'g>, rule: impl Fn(Value<'g>, Value<'g>) -> Value<'g>) -> Result<Value<'g>> {
    let (a, mut b) = (c.operand(0)?, c.operand(1)?);
    if c.flag("broadcast") && c.number("axis").is_some() {
        let trailing = a.rank().saturating_sub(c.axis(a, 0)? + b.rank());
        b = b.reshape(&[b.shape(), vec![1; trailing]].concat());
    }
    Ok(rule(a, b))
}

pub(super) fn combine<'g>(c: &Call<'_, 'g>, rule: impl Fn(Value<'g>, Value<'g>) -> Value<'g>) -> Result<Value<'g>> {
    let all = c.all()?;
    Ok(all[1..].iter().copied().fold(all[0], rule))
}

pub(super) fn gemm<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (a, b) = (c.operand(0)?, c.operand(1)?);
    ensure!(b.rank() == 2, Shape, "`{}` has shape {:?}, which is no matrix", c.node.inputs[1], b.shape());
    let turned = |x: Value<'g>, flag| if c.flag(flag) && x.rank() > 1 { x.transposed() } else { x };
    let scaled = |x: Value<'g>, name| if c.float(name, 1.0) == 1.0 { x } else { x * c.float(name, 1.0) };
    let product = scaled(turned(a, "transA").matmul(turned(b, "transB")), "alpha");
    Ok(match c.optional(2).filter(|_| c.float("beta", 1.0) != 0.0) {
        Some(bias) => product + scaled(bias, "beta").broadcast(&product.shape()),
        None => product,
    })
}

pub(super) fn modulo<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    pair(c, |a, b| {
        let remainder = a - b * truncate(c.divide(a, b));
        // C's remainder has the sign of the dividend, and Python's that of the divisor.
        if c.flag("fmod") { remainder } else { remainder + (remainder * b.sign()).less(0.0).gate(b) }
    })
}

/// The odd function is built from its positive half, where nothing cancels. `abs` would lose the slope at 0.
pub(super) fn asinh(x: Value) -> Value {
    let sign = x.less(0.0).select(-1.0, 1.0);
    let a = x * sign;
    sign * (a + a * (a / (1.0 + (1.0 + a * a).sqrt()))).log1p()
}

pub(super) fn elu<'g>(c: &Call<'_, 'g>, height: f64, rate: f64) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let positive = x.greater(0.0);
    // The exponential never sees a large x, where its slope would be 0 × ∞.
    Ok(positive.select(x, height * (positive.select(0.0, x) * rate).expm1()))
}

pub(super) fn leaky<'g>(x: Value<'g>, slope: Value<'g>) -> Value<'g> {
    x.greater(0.0).select(x, x * slope)
}

pub(super) fn parametric_relu<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, slope) = (c.operand(0)?, c.operand(1)?);
    let per_channel = c.opset < 7 && slope.rank() == 1 && x.rank() > 1;
    Ok(leaky(x, if per_channel { slope.reshape(&along(slope.len(), 1, x.rank())) } else { slope }))
}

pub(super) fn gelu<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let by_tanh = c.choice("approximate", &["none", "tanh"])? == "tanh";
    c.operand(0).map(if by_tanh { gelu_by_tanh } else { gelu_by_erf })
}

pub(super) fn gelu_by_erf(x: Value) -> Value {
    0.5 * x * (1.0 + (x * FRAC_1_SQRT_2).erf())
}

pub(super) fn gelu_by_tanh(x: Value) -> Value {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh())
}

pub(super) fn shrink<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    Ok(x.abs().greater(c.float("lambd", 0.5)).gate(c.settle(x - x.sign() * c.float("bias", 0.0))))
}

pub(super) fn is_nan(x: Value) -> Value {
    x.non_finite() * (1.0 - x.abs().greater(f64::from(f32::MAX)))
}

pub(super) fn clip<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let bound = |name, index| {
        c.optional(index).map(|bound| bound.reshape(&[])).or(c.number(name).map(|bound| c.graph.scalar(bound)))
    };
    let raised = match bound("min", 1) {
        // ReLU and ReLU6 are exported like this, and their slope at 0 is 0.
        Some(low) if low.as_scalar() == Some(0.0) => x.relu(),
        Some(low) => x.less(low).select(low, x),
        None => x,
    };
    Ok(bound("max", 2).map_or(raised, |high| raised.greater(high).select(high, raised)))
}

pub(super) fn is_infinite<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, largest) = (c.operand(0)?, f64::from(f32::MAX));
    let detects = |name| f64::from(c.int(name, 1) != 0);
    let beyond = x.greater(largest) * detects("detect_positive") + x.less(-largest) * detects("detect_negative");
    // A double can lie beyond float32's range and be finite.
    Ok(beyond * x.non_finite())
}

pub(super) fn cast<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let (x, code) = (c.operand(0)?, c.int("to", 0));
    let kind = c.optional(1).map(|_| c.kind(1)).or(Kind::from_onnx(code));
    let kind = kind.ok_or_else(|| error!(Unsupported, "a cast to type {code} is not supported"))?;
    let value = match (c.kind(0), kind) {
        (Kind::Float, Kind::Integer | Kind::Narrow { .. }) => truncate(x),
        (Kind::Float | Kind::Integer | Kind::Narrow { .. }, Kind::Boolean) => 1.0 - x.equal(0.0),
        _ => x,
    };
    Ok(vec![Typed { value, kind }])
}

pub(super) fn dropout<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let x = c.operand(0)?;
    if c.single(2)?.is_some_and(|training| training != 0.0) && c.single(1)? != Some(0.0) {
        return Err(super::norm::training());
    }
    Ok(vec![c.like(0, x), Typed { value: c.graph.full(&x.shape(), 1.0), kind: Kind::Boolean }])
}
