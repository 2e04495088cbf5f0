//! LSTM, GRU and RNN. Each direction is one product for the input's share of all gates, and then a loop.

use super::Typed;
use super::call::Call;
use super::gather::positions;
use super::math::leaky;
use crate::error::{Result, ensure, error};
use crate::graph::{Bound, Loop, Value};
use crate::model::network::Attribute;
use crate::tensor::around;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Plain,
    Gru,
    Lstm,
}

impl Cell {
    fn gates(self) -> usize {
        match self {
            Cell::Plain => 1,
            Cell::Gru => 3,
            Cell::Lstm => 4,
        }
    }

    fn usual_activations(self) -> &'static [&'static str] {
        match self {
            Cell::Plain => &["Tanh"],
            Cell::Gru => &["Sigmoid", "Tanh"],
            Cell::Lstm => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

/// The sequence of hidden states, the last of them and, for an LSTM, the last memory.
pub(super) fn layer<'g>(c: &Call<'_, 'g>, cell: Cell) -> Result<Vec<Typed<'g>>> {
    let (x, weights, recurrence) = (c.operand(0)?, c.operand(1)?, c.operand(2)?);
    let reversals: &[bool] = match c.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let hidden = recurrence.dim(2);
    let rows = cell.gates() * hidden;
    let fits = x.rank() == 3
        && weights.shape() == [reversals.len(), rows, x.dim(2)]
        && recurrence.shape() == [reversals.len(), rows, hidden]
        && c.int("hidden_size", hidden as i64) == hidden as i64;
    let shapes = [x, weights, recurrence].map(Value::shape);
    ensure!(fits && x.len() > 0, Shape, "the input and the weights have shapes {shapes:?}, which do not fit");

    let batch_first = c.flag("layout");
    let batch_second = |x: Value<'g>| if batch_first { x.swap_axes(0, 1) } else { x };
    let x = batch_second(x);
    let [steps, samples] = [x.dim(0), x.dim(1)];
    let activations = Activation::all(c, cell, reversals.len())?;
    let mut results = vec![Vec::new(); if cell == Cell::Lstm { 3 } else { 2 }];
    for (index, &reversed) in reversals.iter().enumerate() {
        let own = |operand: Value<'g>, shape: &[usize]| operand.narrow(0, index, 1).reshape(shape);
        let biases = c.optional(3).map_or(c.graph.full(&[2 * rows], 0.0), |biases| own(biases, &[2 * rows]));
        let direction = Direction {
            cell,
            hidden,
            recurrence: own(recurrence, &[rows, hidden]).transposed(),
            late_bias: (cell == Cell::Gru && c.flag("linear_before_reset")).then(|| biases.narrow(0, rows, rows)),
            peepholes: c.optional(7).map(|peepholes| own(peepholes, &[3 * hidden])),
            activations: activations.chunks(cell.usual_activations().len()).nth(index).unwrap_or_default(),
            clip: c.number("clip"),
            couples_gates: c.flag("input_forget"),
        };
        let early = biases.narrow(0, 0, rows);
        let bias = if direction.late_bias.is_some() { early } else { early + biases.narrow(0, rows, rows) };
        let shares = x.matmul(own(weights, &[rows, x.dim(2)]).transposed()) + bias;

        let mut open = Loop::new(c.graph, steps, reversed);
        let first = |operand: usize| match c.optional(operand) {
            Some(states) => own(batch_second(states), &[samples, hidden]),
            None => c.graph.full(&[samples, hidden], 0.0),
        };
        let states: Vec<_> = (5..4 + results.len()).map(|operand| open.carry(first(operand))).collect();
        let mut next = direction.step(open.item(shares), &states);
        let mut shown = next[0];
        if let Some(lens) = c.optional(4) {
            let goes_on = open.item(positions(c, steps, 0, 3)?.less(lens.reshape(&[1, samples, 1])));
            shown = goes_on.gate(shown);
            next.iter_mut().zip(&states).for_each(|(next, &state)| *next = goes_on.select(*next, state));
        }
        let closed = open.close(&next, &[shown]);
        results[0].push(closed.each(shown).reshape(&[steps, 1, samples, hidden]));
        (0..states.len()).for_each(|state| results[1 + state].push(closed.last(state).reshape(&[1, samples, hidden])));
    }
    let sequence = c.graph.concat(&results[0], 1);
    let sequence = if batch_first { sequence.move_axis(2, 0) } else { sequence };
    let lasts = results[1..].iter().map(|directions| batch_second(c.graph.concat(directions, 0)));
    Ok([sequence].into_iter().chain(lasts).map(|value| c.like(0, value)).collect())
}

/// The cell of one direction.
struct Direction<'a, 'g> {
    cell: Cell,
    hidden: usize,
    /// `[hidden, gates × hidden]`
    recurrence: Value<'g>,
    /// The bias of the recurrence, if a GRU's reset gate comes after it.
    late_bias: Option<Value<'g>>,
    peepholes: Option<Value<'g>>,
    activations: &'a [Activation],
    clip: Option<f64>,
    /// Whether an LSTM forgets as much as it takes in.
    couples_gates: bool,
}

impl<'g> Direction<'_, 'g> {
    /// The next states, from the input's `share` of the gates.
    fn step(&self, share: Value<'g>, states: &[Value<'g>]) -> Vec<Value<'g>> {
        let (h, hidden) = (states[0], self.hidden);
        let part = |gates: Value<'g>, gate: usize| gates.narrow(gates.rank() - 1, gate * hidden, hidden);
        let activate = |index: usize, x: Value<'g>| {
            self.activations[index].apply(self.clip.map_or(x, |clip| x.clamp(-clip, clip)))
        };
        match (self.cell, self.late_bias) {
            (Cell::Plain, _) => vec![activate(0, h.matmul(self.recurrence) + share)],
            (Cell::Gru, Some(bias)) => {
                let own = h.matmul(self.recurrence) + bias;
                let [update, reset] = [0, 1].map(|gate| activate(0, part(own, gate) + part(share, gate)));
                let candidate = activate(1, reset * part(own, 2) + part(share, 2));
                vec![candidate + update * (h - candidate)]
            }
            (Cell::Gru, None) => {
                let gates = h.matmul(self.recurrence.narrow(1, 0, 2 * hidden)) + share.narrow(1, 0, 2 * hidden);
                let [update, reset] = [0, 1].map(|gate| activate(0, part(gates, gate)));
                let candidate = activate(1, (reset * h).matmul(part(self.recurrence, 2)) + part(share, 2));
                vec![candidate + update * (h - candidate)]
            }
            (Cell::Lstm, _) => {
                // ONNX's order is input, output, forget, candidate.
                let gates = h.matmul(self.recurrence) + share;
                let gate = |gate: usize, memory: Value<'g>| match self.peepholes {
                    Some(peepholes) => activate(0, part(gates, gate) + part(peepholes, gate) * memory),
                    None => activate(0, part(gates, gate)),
                };
                let input = gate(0, states[1]);
                let forget = if self.couples_gates { 1.0 - input } else { gate(2, states[1]) };
                let memory = forget * states[1] + input * activate(1, part(gates, 3));
                vec![gate(1, memory) * self.activations[2].apply(memory), memory]
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Activation {
    function: for<'g> fn(Value<'g>, f64, f64) -> Value<'g>,
    alpha: f64,
    beta: f64,
}

impl Activation {
    /// Those of every direction. Each takes the next alpha and the next beta, if it has a use for them.
    fn all(c: &Call, cell: Cell, directions: usize) -> Result<Vec<Self>> {
        let wanted = directions * cell.usual_activations().len();
        let names = match c.node.attribute("activations") {
            Some(Attribute::Texts(names)) => names.iter().map(String::as_str).collect(),
            _ => cell.usual_activations().repeat(directions),
        };
        ensure!(names.len() >= wanted, Model, "it names {} activations, but needs {wanted}", names.len());
        let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
            .map(|name| c.node.numbers(name).unwrap_or_default().iter().copied());
        let mut named = |name: &str| {
            let (function, alpha, beta): (for<'g> fn(Value<'g>, f64, f64) -> Value<'g>, _, _) =
                match name.to_lowercase().as_str() {
                    "relu" => (|x, _, _| x.relu(), None, None),
                    "tanh" => (|x, _, _| x.tanh(), None, None),
                    "sigmoid" => (|x, _, _| x.sigmoid(), None, None),
                    "softsign" => (|x, _, _| x / (1.0 + x.abs()), None, None),
                    "softplus" => (|x, _, _| x.softplus(), None, None),
                    "affine" => (|x, a, b| a * x + b, Some(1.0), Some(0.0)),
                    "leakyrelu" => (|x, a, _| leaky(x, x.graph.scalar(a)), Some(0.01), None),
                    "thresholdedrelu" => (|x, a, _| x.greater(a).gate(x), Some(1.0), None),
                    "scaledtanh" => (|x, a, b| a * (b * x).tanh(), Some(1.0), Some(1.0)),
                    "hardsigmoid" => (|x, a, b| (a * x + b).clamp(0.0, 1.0), Some(0.2), Some(0.5)),
                    "elu" => (|x, a, _| x.relu() + a * x.greater(0.0).select(0.0, x).expm1(), Some(1.0), None),
                    _ => return Err(error!(Unsupported, "the activation `{name}` is not supported")),
                };
            let alpha = alpha.map_or(0.0, |usual| alphas.next().unwrap_or(usual));
            let beta = beta.map_or(0.0, |usual| betas.next().unwrap_or(usual));
            Ok(Self { function, alpha, beta })
        };
        names[..wanted].iter().map(|name| named(name)).collect()
    }

    fn apply(self, x: Value) -> Value {
        (self.function)(x, self.alpha, self.beta)
    }
}

/// Reverses the first `lens` steps of each sample.
pub(super) fn reverse_sequence<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (x, lens) = (c.operand(0)?, c.operand(1)?);
    let (batch, time) = (c.int("batch_axis", 1), c.int("time_axis", 0));
    ensure!(matches!((batch, time), (0, 1) | (1, 0)), Model, "its batch and time must be the first two axes");
    let (batch, time) = (batch as usize, time as usize);
    ensure!(x.rank() >= 2 && lens.shape() == [x.dim(batch)], Shape, "the lengths do not fit shape {:?}", x.shape());
    let steps = x.dim(time);
    if x.len() == 0 || lens.is_constant() && super::call::known(lens)?.iter().all(|&len| len == steps as f64) {
        return Ok(x.slice(time, steps.saturating_sub(1), -1, steps));
    }
    let lens = c.promised(lens, 1, Bound::Index(steps + 1)).reshape(&[lens.len(), 1]);
    let step = positions(c, steps, 1, 2)?;
    let samples = x.move_axis(batch, 0);
    let table = samples.reshape(&around(&samples.shape(), 1..2));
    Ok(table.gather(step.less(lens).select(lens - 1.0 - step, step)).reshape(&samples.shape()).move_axis(0, batch))
}
