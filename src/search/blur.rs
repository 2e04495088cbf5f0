//! A gradient that sees past the nearest kinks.
//!
//! A ReLU that is off hides whatever lies behind it, so a plain descent stops at the first of many shallow minima.
//! Here each ReLU keeps its value, but its slope rises smoothly from 0 to 1 over a width that the search narrows.

use std::collections::HashMap;

use crate::autodiff::backward;
use crate::engine::{Device, Machine};
use crate::error::Result;
use crate::graph::{Func, Id, Op, Program, Value};
use crate::passes::batch;
use crate::tensor::Tensor;

/// For one row: the gradient of `sum(seed · y)`.
#[derive(Clone, Copy)]
pub(super) struct Blurred<'g> {
    x: Value<'g>,
    seed: Value<'g>,
    focus: Value<'g>,
    gradient: Value<'g>,
}

impl<'g> Blurred<'g> {
    /// `corners` are values of `x`, `[an even number, inputs]`, which show how widely each layer varies.
    pub fn new(x: Value<'g>, y: Value<'g>, corners: &Tensor, device: &Device) -> Result<Self> {
        let (graph, spreads) = (x.graph, spreads(x, y, corners, device)?);
        let (seed, focus, mut stand_ins) = (graph.input(&y.shape()), graph.input(&[1]), Vec::new());
        let soft = graph.rewrite(&[y.id], |old, operands: &[Value<'g>]| match spreads.get(&old.id) {
            Some(&spread) => {
                let z = operands[0];
                let stand_in = z * (z * (focus.reshape(&[]) / spread)).sigmoid().detach();
                stand_ins.push((stand_in, old));
                stand_in
            }
            None => graph.copy(&old.node(), operands),
        });
        let gradient = backward(soft[0], seed, &[x])[0].unwrap_or(graph.full(&x.shape(), 0.0));
        // The stand-ins have given their slopes. The values that those are taken at are the model's own.
        Ok(Self { x, seed, focus, gradient: graph.substitute(&[gradient], &stand_ins)[0] })
    }

    /// The gradient for rows of `x` and of the seed. `focus`, `[rows, 1]`, is one over the slopes' width, which is
    /// measured in the spread of each layer: the larger, the truer.
    pub fn gradient(self, x: Value<'g>, seed: Value<'g>, focus: Value<'g>) -> Value<'g> {
        batch(&[self.gradient], &[(self.x, x), (self.seed, seed), (self.focus, focus)])[0].broadcast(&x.shape())
    }
}

/// For each ReLU whose operand varies, the mean change of that operand from one corner to another.
fn spreads<'g>(x: Value<'g>, y: Value<'g>, corners: &Tensor, device: &Device) -> Result<HashMap<Id, f64>> {
    let (graph, pairs) = (x.graph, corners.shape()[0] / 2);
    let nodes = graph.reachable(&[y.id]).into_iter().map(|id| graph.value(id));
    let relus: Vec<_> = nodes.filter(|node| node.op() == Op::Map(Func::Relu) && !node.is_constant()).collect();
    if relus.is_empty() {
        return Ok(HashMap::new());
    }
    let mut program = Program::new(graph);
    let operands: Vec<_> = relus.iter().map(|relu| relu.operand(0)).collect();
    let changes = batch(&operands, &[(x, program.input(corners))]).into_iter().map(|z| {
        let change = (z.narrow(0, 0, pairs) - z.narrow(0, pairs, pairs)).abs();
        change.mean(&change.axes(0)).reshape(&[1])
    });
    let port = program.output(graph.concat(&changes.collect::<Vec<_>>(), 0));
    let mut machine = Machine::compile(&program, device)?;
    machine.run(1)?;
    let spreads = relus.iter().map(|relu| relu.id).zip(machine.read(port)?.into_data());
    Ok(spreads.filter(|(_, spread)| (1e-20..1e20).contains(spread)).map(|(id, spread)| (id, spread.into())).collect())
}
