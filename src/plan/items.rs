//! The graph with its views resolved: only what computes or holds data is left, and reads the rest through strides.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Weights;
use crate::error::Result;
use crate::graph::{Func, Id, Op, Port, Program, RowFunc, Value, View};
use crate::passes;

/// An index into [`Items::list`].
pub(super) type Index = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Read {
    pub item: Index,
    pub view: View,
}

pub(super) enum Kind {
    Input(Port),
    Scalar(f32),
    Constant(Arc<Vec<f32>>),
    /// An element-wise function; `None` copies.
    Map(Option<Func>),
    /// Writes to this log.
    Record(Index),
    Core(Op, Option<Weights>),
    /// The second result of this core: a pool's index, or the loss beside cross-entropy's slope.
    Side(Index),
}

pub(super) struct Item {
    pub kind: Kind,
    pub reads: Vec<Read>,
    pub shape: Vec<usize>,
    /// Whether it can change from step to step.
    pub varies: bool,
}

impl Item {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

#[derive(Default)]
pub(super) struct Items {
    /// What an item reads comes before it.
    pub list: Vec<Item>,
    /// Each has an item of its own, as has each update.
    pub outputs: Vec<(Index, Vec<usize>)>,
    /// `(input, next value)`
    pub updates: Vec<(Index, Index)>,
    nodes: HashMap<Id, Read>,
    copies: HashMap<Read, Index>,
    cores: HashMap<(Op, Vec<Id>), Index>,
}

impl Items {
    pub fn new(program: &Program) -> Result<Self> {
        let mut items = Self::default();
        let state: HashSet<Id> = program.updates.iter().map(|update| update.0).collect();
        for id in program.graph.reachable(&program.roots()) {
            // With no state nothing is worth keeping between steps, so all belongs to the step.
            let read = items.add(program.graph.value(id), state.is_empty() || state.contains(&id))?;
            items.nodes.insert(id, read);
        }
        for record in &program.records {
            let mut reads = [record.position, record.value, record.when].map(|id| items.nodes[&id].clone());
            // A counter is updated before the last kernel records anything; reading a copy lets that be in place.
            if matches!(items.list[reads[0].item].kind, Kind::Input(_)) {
                let whole = View::whole(&items.list[reads[0].item].shape);
                reads[0].item = items.stored(&Read { item: reads[0].item, view: whole }).item;
            }
            let (log, shape) = (items.nodes[&record.log].item, reads[2].view.shape.clone());
            let item = items.push(Kind::Record(log), reads.to_vec(), shape);
            items.list[item].varies = true;
        }
        let mut taken = HashSet::new();
        for &(state, next) in program.updates.iter().filter(|(state, next)| state != next) {
            let next = items.result(next, &mut taken);
            items.updates.push((items.nodes[&state].item, next));
        }
        for &output in &program.outputs {
            let item = items.result(output, &mut taken);
            items.outputs.push((item, program.graph.value(output).shape()));
        }
        Ok(items)
    }

    pub fn is_whole(&self, read: &Read) -> bool {
        read.view.is_whole(self.list[read.item].len())
    }

    fn add(&mut self, value: Value, is_state: bool) -> Result<Read> {
        let node = value.node();
        let reads: Vec<Read> = node.operands.iter().map(|operand| self.nodes[operand].clone()).collect();
        let item = match &node.op {
            op if op.is_view() => match reads[0].view.then(op) {
                Some(view) => return Ok(Read { item: reads[0].item, view }),
                None => self.stored(&reads[0]).item,
            },
            Op::Input(slot) => {
                let item = self.push(Kind::Input(Port::Input(*slot)), reads, value.shape());
                self.list[item].varies = is_state;
                item
            }
            Op::Scalar(bits) => self.push(Kind::Scalar(bits.get() as f32), reads, value.shape()),
            Op::Constant(data) => self.push(Kind::Constant(data.to_f32()), reads, value.shape()),
            Op::Map(func) => self.push(Kind::Map(Some(*func)), reads, value.shape()),
            Op::PoolIndex(window) => {
                let core = self.core(Op::MaxPool(*window), value, value.shape())?;
                self.side(core, value.shape())
            }
            Op::Row(RowFunc::CrossEntropy) => {
                let core = self.core(Op::Row(RowFunc::CrossEntropySlope), value, value.operand(0).shape())?;
                self.side(core, value.shape())
            }
            op => self.core(op.clone(), value, value.shape())?,
        };
        Ok(Read { item, view: View::whole(&node.shape) })
    }

    /// The core `op` over the operands of `value`.
    fn core(&mut self, op: Op, value: Value, shape: Vec<usize>) -> Result<Index> {
        let key = (op.clone(), value.node().operands.clone());
        if let Some(&item) = self.cores.get(&key) {
            return Ok(item);
        }
        let mut reads: Vec<Read> = key.1.iter().map(|operand| self.nodes[operand].clone()).collect();
        let frozen = match op {
            Op::Conv { .. } | Op::ConvTranspose { .. } => true,
            // Packing a broadcast would store it many times over.
            Op::MatMul => {
                let item = &self.list[reads[1].item];
                matches!(item.kind, Kind::Constant(_)) && reads[1].view.len() <= item.len()
            }
            _ => false,
        };
        let weights = frozen.then(|| passes::elements(value.operand(1))).transpose()?;
        reads.truncate(if frozen { 1 } else { reads.len() });
        for read in &mut reads {
            let in_memory = !matches!(self.list[read.item].kind, Kind::Scalar(_));
            if !(in_memory && (matches!(op, Op::MatMul | Op::Concat(_)) || self.is_whole(read))) {
                *read = self.stored(read);
            }
        }
        let item = self.push(Kind::Core(op, weights.map(|(data, view)| Weights { data, view })), reads, shape);
        self.cores.insert(key, item);
        Ok(item)
    }

    fn side(&mut self, core: Index, shape: Vec<usize>) -> Index {
        let item = self.push(Kind::Side(core), Vec::new(), shape);
        self.list[item].varies = self.list[core].varies;
        item
    }

    /// The same elements, copied into a tensor of their own.
    fn stored(&mut self, read: &Read) -> Read {
        let item = match self.copies.get(read) {
            Some(&item) => item,
            None => self.push(Kind::Map(None), vec![read.clone()], read.view.shape.clone()),
        };
        self.copies.insert(read.clone(), item);
        Read { item, view: View::whole(&read.view.shape) }
    }

    /// An item that the step computes, that holds just `node`, and that no other result has taken.
    fn result(&mut self, node: Id, taken: &mut HashSet<Index>) -> Index {
        let read = self.nodes[&node].clone();
        let item = &self.list[read.item];
        let computed = item.varies && matches!(item.kind, Kind::Map(_) | Kind::Core(..));
        if computed && self.is_whole(&read) && taken.insert(read.item) {
            return read.item;
        }
        let copy = self.push(Kind::Map(None), vec![read.clone()], read.view.shape);
        self.list[copy].varies = true;
        copy
    }

    fn push(&mut self, kind: Kind, reads: Vec<Read>, shape: Vec<usize>) -> Index {
        let varies = reads.iter().any(|read| self.list[read.item].varies);
        self.list.push(Item { kind, reads, shape, varies });
        self.list.len() - 1
    }
}
