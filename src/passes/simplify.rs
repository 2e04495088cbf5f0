//! Drops arithmetic that changes nothing, and does arithmetic before a broadcast rather than after it.

use crate::graph::{Func, Graph, Op, Value};

pub(super) fn rule<'h>(graph: &'h Graph, old: Value, operands: &[Value<'h>]) -> Value<'h> {
    let is = |index: usize, number: f64| operands[index].as_scalar() == Some(number);
    match old.op() {
        Op::Detach | Op::ScaleLoss | Op::UnscaleLoss | Op::Promised(_) | Op::Map(Func::StraightThrough) => operands[0],
        Op::Map(Func::Mul | Func::Div) if is(1, 1.0) => operands[0],
        Op::Map(Func::Add | Func::Sub) if is(1, 0.0) => operands[0],
        Op::Map(Func::Mul | Func::Gate | Func::Select) if is(0, 1.0) => operands[1],
        Op::Map(Func::Add) if is(0, 0.0) => operands[1],
        Op::Map(Func::Select) if is(0, 0.0) => operands[2],
        Op::Map(Func::Neg) if operands[0].op() == Op::Map(Func::Neg) => operands[0].operand(0),
        Op::Map(func) => before_broadcast(func, operands),
        _ => graph.copy(&old.node(), operands),
    }
}

fn before_broadcast<'h>(func: Func, operands: &[Value<'h>]) -> Value<'h> {
    let (shape, mut small) = (operands[0].shape(), operands.to_vec());
    let views: Vec<_> = operands.iter().map(|operand| operand.view().1).collect();
    for axis in (0..shape.len()).filter(|&axis| views.iter().all(|view| view.strides[axis] == 0)) {
        small.iter_mut().for_each(|operand| *operand = operand.narrow(axis, 0, 1));
    }
    operands[0].graph.apply(Op::Map(func), &small).broadcast(&shape)
}
