//! Holds a program to its promises, such as that indices lie within their axes.
//!
//! No kernel can fail. A step writes a number that breaks a promise into a log, which is read before any result is.

use std::collections::HashSet;
use std::sync::Arc;

use super::Precision;
use crate::error::Result;
use crate::graph::{Bound, Node, Op, Port, Program, Promise, Value};

/// No other input has a slot near this: the loss scale's lie at the half, and all others at the ends.
const SLOT: usize = usize::MAX / 4;

/// One number for each promise: 0, or one that broke it.
pub(super) const LOG: Port = Port::Input(SLOT);

/// The promises of a program, in the order of its log.
#[derive(Clone)]
pub(super) struct Promises(Arc<[Arc<Promise>]>);

impl Promises {
    /// `None` if the program makes none.
    pub fn of(program: &Program, precision: Precision) -> Option<Self> {
        let all: Arc<[_]> = promised(program, precision).into_iter().map(|(_, promise)| promise).collect();
        (!all.is_empty()).then_some(Self(all))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Fails with the first promise that `log` shows as broken. Later ones may only follow from it.
    pub fn check(&self, log: &[f32]) -> Result<()> {
        let mut broken = self.0.iter().zip(log).filter(|(_, number)| **number != 0.0);
        broken.try_for_each(|(promise, &number)| promise.check(number.into()))
    }
}

/// `program` with the records that keep the log.
pub(super) fn logged<'g>(program: &Program<'g>, precision: Precision) -> Program<'g> {
    let graph = program.graph;
    let roots: Vec<_> = program.roots().into_iter().map(|id| graph.value(id)).collect();
    let mut logged = program.with_roots(graph, &roots);
    let all = promised(program, precision);
    for (position, (value, promise)) in all.iter().enumerate() {
        let log = Node { op: Op::Input(SLOT), operands: Vec::new(), shape: vec![all.len()], constant: false };
        let [low, high] = promise.range();
        let greatest = value.maximum(&value.axes(0)).reshape(&[]);
        let least = value.minimum(&value.axes(0)).reshape(&[]);
        let too_great = greatest.non_finite().max(greatest.greater(high));
        let worst = too_great.select(greatest, least);
        logged.record(graph.copy(&log, &[]), graph.scalar(position as f64), worst, too_great.max(least.less(low)));
    }
    logged
}

fn promised<'g>(program: &Program<'g>, precision: Precision) -> Vec<(Value<'g>, Arc<Promise>)> {
    let nodes = program.graph.reachable(&program.roots()).into_iter().map(|id| program.graph.value(id));
    let nodes: Vec<_> = nodes.flat_map(|node| [vec![node], node.inner_promises()].concat()).collect();
    let mut seen = HashSet::new();
    let nodes = nodes.into_iter().filter(|node| seen.insert(node.id));
    let promise = |node: Value| match node.op() {
        Op::Promised(promise) if promise.bound == Bound::Exact && precision == Precision::F64 => {
            Some(Arc::new(Promise { place: promise.place.clone(), bound: Bound::ExactInDoubles }))
        }
        Op::Promised(promise) => Some(promise),
        _ => None,
    };
    nodes.filter_map(|node| Some((node, promise(node)?))).collect()
}
