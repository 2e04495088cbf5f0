//! A step: a map from state to state, with results on the side.

use super::{Graph, Id, Op, Value};
use crate::error::error;
use crate::tensor::Tensor;

/// Names a tensor of a compiled program for the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Port {
    /// An input, by its slot. It can be read and written, and starts as zeros.
    Input(usize),
    /// A result of the latest step.
    Output(usize),
}

/// `log[position] = value`, in each step in which some element of `when` is not 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record {
    pub log: Id,
    pub position: Id,
    pub value: Id,
    pub when: Id,
}

/// What one step computes. Every value in it is computed from the inputs as they were before the step.
///
/// Whatever depends on no updated input is computed once after the host writes an input, not in every step.
pub(crate) struct Program<'g> {
    pub graph: &'g Graph,
    /// Inputs that have a port even if nothing reads them, with their first values.
    pub inputs: Vec<(Id, Option<Tensor>)>,
    pub outputs: Vec<Id>,
    /// `(input, its value after the step)`
    pub updates: Vec<(Id, Id)>,
    pub records: Vec<Record>,
    /// The inputs that a checkpoint keeps. Files hold these names, so each must stay as it is in every release.
    pub names: Vec<(String, Port)>,
    /// Whether the outputs that depend on no state are ready after the set-up, before any step.
    pub early_outputs: bool,
}

impl<'g> Program<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        Self {
            graph,
            inputs: Vec::new(),
            outputs: Vec::new(),
            updates: Vec::new(),
            records: Vec::new(),
            names: Vec::new(),
            early_outputs: false,
        }
    }

    /// A new input that starts as `start`.
    pub fn input(&mut self, start: &Tensor) -> Value<'g> {
        let input = self.graph.input(start.shape());
        self.inputs.push((input.id, Some(start.clone())));
        input
    }

    /// A new input that starts as zeros.
    pub fn zeros(&mut self, shape: &[usize]) -> Value<'g> {
        let input = self.graph.input(shape);
        self.inputs.push((input.id, None));
        input
    }

    /// A new input that starts as zeros, and that a checkpoint keeps under `name`.
    pub fn state(&mut self, name: impl Into<String>, shape: &[usize]) -> Value<'g> {
        let state = self.zeros(shape);
        self.name(name, state);
        state
    }

    /// Makes a checkpoint keep `input` under `name`.
    pub fn name(&mut self, name: impl Into<String>, input: Value<'g>) {
        self.names.push((name.into(), input.port()));
    }

    pub fn output(&mut self, value: Value<'g>) -> Port {
        self.outputs.push(value.id);
        Port::Output(self.outputs.len() - 1)
    }

    /// Makes the input `state` hold `next` after each step.
    pub fn update(&mut self, state: Value<'g>, next: Value<'g>) {
        self.updates.push((state.id, next.broadcast(&state.shape()).id));
    }

    /// Writes one number into the input `log`, which only the host reads. See [`Record`].
    /// `position` and `value` have one element each, and `when` may have any shape.
    pub fn record(&mut self, log: Value<'g>, position: Value<'g>, value: Value<'g>, when: Value<'g>) {
        let [position, value] = [position, value].map(|number| number.reshape(&[]).broadcast(&when.shape()).id);
        self.records.push(Record { log: log.id, position, value, when: when.id });
    }

    /// Every node that the program names.
    pub fn roots(&self) -> Vec<Id> {
        let inputs = self.inputs.iter().map(|input| input.0);
        let updates = self.updates.iter().flat_map(|&(state, next)| [state, next]);
        let records = self.records.iter().flat_map(|r| [r.log, r.position, r.value, r.when]);
        inputs.chain(self.outputs.iter().copied()).chain(updates).chain(records).collect()
    }

    /// The same program over other nodes, given in the order of [`roots`](Self::roots).
    pub fn with_roots<'h>(&self, graph: &'h Graph, roots: &[Value<'h>]) -> Program<'h> {
        let mut roots = roots.iter();
        let mut next = || roots.next().map_or(0, |root| root.id);
        Program {
            graph,
            inputs: self.inputs.iter().map(|(_, start)| (next(), start.clone())).collect(),
            outputs: self.outputs.iter().map(|_| next()).collect(),
            updates: self.updates.iter().map(|_| (next(), next())).collect(),
            records: (self.records.iter())
                .map(|_| Record { log: next(), position: next(), value: next(), when: next() })
                .collect(),
            names: self.names.clone(),
            early_outputs: self.early_outputs,
        }
    }
}

impl Value<'_> {
    /// The port of an input.
    pub fn port(self) -> Port {
        match self.node().op {
            Op::Input(slot) => Port::Input(slot),
            _ => Port::Input(self.misfit(error!(Input, "{self:?} is no input")).id),
        }
    }
}
