//! Activations that multiply x by a smooth step of x: both GELUs, SiLU and hard swish.

use std::f64::consts::FRAC_1_SQRT_2;

use super::terms::{close, cubic, is_cubic, number, operands_of, scaled, scalings, unscaled};
use crate::graph::{Func, GELU_CUBIC, GELU_RATE, Op, Value};

pub(super) fn activation(node: Value) -> Option<Value> {
    let (product, outer) = unscaled(node);
    let [a, b] = operands_of(Func::Mul, product)?;
    [(a, b), (b, a)].into_iter().find_map(|(carrier, gate)| {
        let step = behind_constants(gate)?;
        let [offset, height, 0.0, 0.0] = cubic(gate, step)? else { return None };
        scalings(carrier).find_map(|(x, inner)| {
            let (activation, gain) = times_step(x, step, offset / height)?;
            Some(scaled(activation, outer * inner * height * gain))
        })
    })
}

/// The first function behind a few sums and products with constants, if it can be a step.
fn behind_constants(gate: Value) -> Option<Value> {
    let chain = std::iter::successors(Some(gate), |value| match value.op() {
        Op::Map(Func::Add | Func::Mul | Func::Div) => value.operands().into_iter().find(|x| !x.is_constant()),
        _ => None,
    });
    chain.take(4).find(|value| matches!(value.op(), Op::Map(Func::Erf | Func::Tanh | Func::Sigmoid | Func::Select)))
}

/// `x · (offset + step)` as an activation and a factor.
fn times_step<'g>(x: Value<'g>, step: Value<'g>, offset: f64) -> Option<(Value<'g>, f64)> {
    let Op::Map(func) = step.op() else { return None };
    let argument = step.operand(0);
    let of = |func: Func, x: Value<'g>| x.graph.map(func, &[x]);
    match func {
        Func::Erf if close(offset, 1.0) && is_cubic(argument, x, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]) => {
            Some((of(Func::Gelu, x), 2.0))
        }
        Func::Tanh if close(offset, 1.0) && is_cubic(argument, x, [0.0, GELU_RATE, 0.0, GELU_RATE * GELU_CUBIC]) => {
            Some((of(Func::GeluTanh, x), 2.0))
        }
        // With a rate of 1.702 this is CLIP's "quick" GELU.
        Func::Sigmoid if offset == 0.0 => {
            let (_, rate) = scalings(argument).find(|scaling| scaling.0 == x)?;
            Some((of(Func::Silu, argument), 1.0 / rate))
        }
        Func::Select if offset == 0.0 && is_cubic(clamped_to_unit(step)?, x, [0.5, 1.0 / 6.0, 0.0, 0.0]) => {
            Some((of(Func::HardSwish, x), 1.0))
        }
        _ => None,
    }
}

/// The x of `x.clamp(0, 1)`.
fn clamped_to_unit(value: Value) -> Option<Value> {
    let [is_above, high, raised] = operands_of(Func::Select, value)?;
    let [is_below, low, x] = operands_of(Func::Select, raised)?;
    let clamps = operands_of(Func::Less, is_above)? == [high, raised] && operands_of(Func::Less, is_below)? == [x, low];
    (clamps && number(low)? == 0.0 && number(high)? == 1.0).then_some(x)
}
