//! The loop primitive: a body that runs a fixed number of times, with carried values and stacked results.
//!
//! A body is built in the graph around it, from placeholders, and is then frozen. What it reads that does not change
//! from one iteration to the next stays outside, and becomes an operand of the loop.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{Graph, Id, Node, Op, Shared, Value, ids};
use crate::error::error;
use crate::limits;

/// The inside of a loop. Its operands are the first value of all that it carries, then the sequences that it takes one
/// item of in each iteration, then what it captures whole.
pub(crate) struct Body {
    /// The first nodes are the parameters: one input for each operand.
    pub nodes: Vec<Node>,
    /// The node that each carried value becomes.
    pub next: Vec<Id>,
    pub sequences: Range<usize>,
    pub operands: usize,
    pub count: usize,
    /// Whether the last item is taken first. A result is stacked at the position of its item in either case.
    pub reversed: bool,
}

/// One result of a loop. Results with the same body and operands are computed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Yield {
    /// This carried value after the last iteration.
    Last(usize),
    /// This node of the body in every iteration, along a new first axis.
    Each(Id),
}

impl Body {
    pub fn shape_of(&self, result: Yield) -> Vec<usize> {
        match result {
            Yield::Last(carried) => self.nodes[carried].shape.clone(),
            Yield::Each(node) => [&[self.count], &self.nodes[node].shape[..]].concat(),
        }
    }

    /// The node that a result is taken from.
    pub fn node_of(&self, result: Yield) -> Id {
        match result {
            Yield::Last(carried) => self.next[carried],
            Yield::Each(node) => node,
        }
    }

    /// Every node, copied into `graph` with new inputs as the parameters.
    pub fn open<'g>(&self, graph: &'g Graph) -> Vec<Value<'g>> {
        self.open_with(
            graph,
            &self.nodes[..self.operands].iter().map(|node| graph.input(&node.shape)).collect::<Vec<_>>(),
        )
    }

    pub fn open_with<'g>(&self, graph: &'g Graph, parameters: &[Value<'g>]) -> Vec<Value<'g>> {
        let mut values = parameters.to_vec();
        for node in &self.nodes[self.operands..] {
            let operands: Vec<_> = node.operands.iter().map(|&operand| values[operand]).collect();
            values.push(graph.copy(node, &operands));
        }
        values
    }

    /// Whether each node is needed for `results`, in any iteration.
    pub fn needed(&self, results: impl IntoIterator<Item = Yield>) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        let first = |result| if let Yield::Last(carried) = result { carried } else { self.node_of(result) };
        let mut pending: Vec<Id> = results.into_iter().map(first).collect();
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut needed[node], true) {
                pending.extend(self.nodes[node].operands.iter().chain(self.next.get(node)));
            }
        }
        needed
    }

    /// Whether each node depends on the operands for which `is_source` holds, in any iteration.
    pub fn dependent(&self, is_source: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut depends: Vec<_> = (0..self.nodes.len()).map(|node| node < self.operands && is_source(node)).collect();
        loop {
            for (index, node) in self.nodes.iter().enumerate() {
                depends[index] |= node.operands.iter().any(|&operand| depends[operand]);
            }
            let is_new = |&carried: &usize| depends[self.next[carried]] && !depends[carried];
            let reached: Vec<_> = (0..self.next.len()).filter(is_new).collect();
            if reached.is_empty() {
                return depends;
            }
            reached.into_iter().for_each(|carried| depends[carried] = true);
        }
    }

    /// How often the innermost loop's body runs.
    fn iterations(&self) -> usize {
        let inner = |node: &Node| if let Op::Loop(body, _) = &node.op { body.iterations() } else { 1 };
        self.count.saturating_mul(self.nodes.iter().map(inner).max().unwrap_or(1))
    }
}

/// What the results of one loop have in common: the body and the operands.
pub(crate) type LoopKey = (Shared<Body>, Vec<Id>);

/// A node that the body takes as given, and the operand of the loop that it comes from.
#[derive(Clone, Copy)]
pub(crate) struct Parameter<'g> {
    pub inside: Value<'g>,
    pub outside: Value<'g>,
}

/// A loop that is being built.
pub(crate) struct Loop<'g> {
    graph: &'g Graph,
    count: usize,
    reversed: bool,
    pub carried: Vec<Parameter<'g>>,
    pub sequences: Vec<Parameter<'g>>,
    captured: Vec<Parameter<'g>>,
}

impl<'g> Loop<'g> {
    /// `count` must be at least 1.
    pub fn new(graph: &'g Graph, count: usize, reversed: bool) -> Self {
        Self { graph, count, reversed, carried: Vec::new(), sequences: Vec::new(), captured: Vec::new() }
    }

    /// A value that is `first` in the first iteration.
    pub fn carry(&mut self, first: Value<'g>) -> Value<'g> {
        let inside = self.graph.input(&first.shape());
        self.carry_as(inside, first);
        inside
    }

    /// The iteration's item along the first axis of `sequence`.
    pub fn item(&mut self, sequence: Value<'g>) -> Value<'g> {
        let inside = self.graph.input(sequence.shape().get(1..).unwrap_or_default());
        self.item_as(inside, sequence);
        inside
    }

    /// These three make any node a parameter. The body then does not compute it.
    pub fn carry_as(&mut self, inside: Value<'g>, first: Value<'g>) {
        self.carried.push(Parameter { inside, outside: first });
    }

    pub fn item_as(&mut self, inside: Value<'g>, sequence: Value<'g>) {
        if sequence.rank() == 0 || sequence.dim(0) != self.count {
            sequence.misfit(error!(Shape, "shape {:?} is no sequence of {} items", sequence.shape(), self.count));
        }
        self.sequences.push(Parameter { inside, outside: sequence });
    }

    pub fn capture_as(&mut self, inside: Value<'g>, whole: Value<'g>) {
        self.captured.push(Parameter { inside, outside: whole });
    }

    /// Freezes the body. `next` has what each carried value becomes, and `kept` all else that may be stacked.
    pub fn close(mut self, next: &[Value<'g>], kept: &[Value<'g>]) -> Closed<'g> {
        let graph = self.graph;
        for (carried, next) in self.carried.iter().zip(next).filter(|(old, new)| old.inside.shape() != new.shape()) {
            let [old, new] = [carried.inside, *next].map(Value::shape);
            next.misfit(error!(Shape, "a value that the loop carries changes its shape from {old:?} to {new:?}"));
        }
        // With no elements there is nothing to carry.
        let firsts: Vec<_> = self.carried.iter().map(|carried| carried.outside).collect();
        let next: Vec<_> =
            (firsts.iter().zip(next)).filter(|(first, _)| first.len() > 0).map(|(_, next)| *next).collect();
        self.carried.retain(|carried| carried.outside.len() > 0);

        let inner = self.separate(&[&next, kept].concat());
        let parameters: Vec<_> = self.carried.iter().chain(&self.sequences).chain(&self.captured).copied().collect();
        let mut places = HashMap::new();
        let mut nodes = Vec::new();
        for Parameter { inside, .. } in &parameters {
            places.insert(inside.id, nodes.len());
            nodes.push(Node {
                op: Op::Input(nodes.len()),
                operands: Vec::new(),
                shape: inside.shape(),
                constant: false,
            });
        }
        for (id, node) in inner.into_iter().map(|id| (id, graph.node(id))) {
            let operands = node.operands.iter().map(|operand| places[operand]).collect();
            places.insert(id, nodes.len());
            nodes.push(Node { op: node.op.clone(), operands, shape: node.shape.clone(), constant: node.constant });
        }
        let body = Body {
            nodes,
            next: next.iter().map(|next| places[&next.id]).collect(),
            sequences: self.carried.len()..self.carried.len() + self.sequences.len(),
            operands: parameters.len(),
            count: self.count,
            reversed: self.reversed,
        };
        if body.iterations() > limits::ITERATIONS {
            let error = error!(Limit, "{} iterations are past the limit of {}", body.iterations(), limits::ITERATIONS);
            graph.scalar(0.0).misfit(error);
        }
        let operands = parameters.iter().map(|parameter| parameter.outside).collect();
        Closed { body: Shared::new(body), operands, firsts, places }
    }

    /// The nodes that the body computes for `roots`, in order. Parameters that it does not read are dropped, and what
    /// it reads from outside is captured.
    fn separate(&mut self, roots: &[Value<'g>]) -> Vec<Id> {
        let graph = self.graph;
        let parameters = self.carried.iter().chain(&self.sequences).chain(&self.captured);
        let parameters: HashSet<Id> = parameters.map(|parameter| parameter.inside.id).collect();
        let oldest = parameters.iter().copied().min().unwrap_or(Id::MAX);
        let mut changing = parameters.clone();
        let mut roots = ids(roots);
        for id in graph.reachable_until(&roots, |id| id < oldest || parameters.contains(&id)) {
            if !parameters.contains(&id) && graph.node(id).operands.iter().any(|operand| changing.contains(operand)) {
                changing.insert(id);
                // A promise in an inner loop has to be seen from outside this one.
                let promises = ids(&graph.value(id).inner_promises());
                changing.extend(promises.iter().flat_map(|&promise| [promise, graph.node(promise).operands[0]]));
                roots.extend(promises);
            }
        }
        // Weights must stay constants to be packed, and a broadcast is not worth storing.
        let is_computed = |id: Id| {
            let node = graph.node(id);
            !parameters.contains(&id)
                && (changing.contains(&id) || node.constant || matches!(node.op, Op::Broadcast(_)))
        };
        let (inner, read): (Vec<_>, Vec<_>) =
            graph.reachable_until(&roots, |id| !is_computed(id)).into_iter().partition(|&id| is_computed(id));
        for parameters in [&mut self.sequences, &mut self.captured] {
            parameters.retain(|parameter| read.binary_search(&parameter.inside.id).is_ok());
        }
        for outside in read.into_iter().filter(|id| !parameters.contains(id)).map(|id| graph.value(id)) {
            self.capture_as(outside, outside);
        }
        inner
    }
}

/// A loop whose results can be asked for.
pub(crate) struct Closed<'g> {
    body: Shared<Body>,
    operands: Vec<Value<'g>>,
    firsts: Vec<Value<'g>>,
    /// Where each node that the body was built from is in it.
    places: HashMap<Id, Id>,
}

impl<'g> Closed<'g> {
    /// The carried value of this number after the last iteration.
    pub fn last(&self, carried: usize) -> Value<'g> {
        let first = self.firsts[carried];
        let place = self.firsts[..carried].iter().filter(|first| first.len() > 0).count();
        if first.len() == 0 {
            first
        } else {
            first.graph.apply(Op::Loop(self.body.clone(), Yield::Last(place)), &self.operands)
        }
    }

    /// A kept value in every iteration, along a new first axis.
    pub fn each(&self, kept: Value<'g>) -> Value<'g> {
        let node = self.places[&kept.id];
        let result = Yield::Each(node);
        match kept.is_constant() {
            true => kept.broadcast(&self.body.shape_of(result)),
            false if self.body.sequences.contains(&node) => self.operands[node],
            false => kept.graph.apply(Op::Loop(self.body.clone(), result), &self.operands),
        }
    }
}

impl<'g> Value<'g> {
    /// If this is a result of a loop: each promise that its body makes, for all iterations.
    pub fn inner_promises(self) -> Vec<Self> {
        let Op::Loop(body, _) = self.op() else { return Vec::new() };
        let promised = body.nodes.iter().filter(|node| matches!(node.op, Op::Promised(_)));
        let stacked =
            |node: &Node| self.graph.apply(Op::Loop(body.clone(), Yield::Each(node.operands[0])), &self.operands());
        promised.map(|node| self.graph.apply(node.op.clone(), &[stacked(node)])).collect()
    }
}
