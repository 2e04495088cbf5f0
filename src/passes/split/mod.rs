//! Cuts tensors that are too large for one binding into pieces: by batch, by rows with halos, or along a sum.
//!
//! A node that is too large, or reads one that is, is halved until every piece and all that the piece reads fits.
//! Its readers then assemble the box that they need from those pieces.

mod regions;
mod rules;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regions::{Region, narrow, volume, whole};

use crate::error::Result;
use crate::graph::{Graph, Id, Node, Op, Port, Program, Record, Reduction, Value};
use crate::tensor::Tensor;

/// The ports that together hold a tensor that was cut, in order, with its shape.
pub(crate) type Parts = HashMap<Port, (Vec<Port>, Vec<usize>)>;

enum Pieces<'h> {
    One(Value<'h>),
    /// The positions of `axis` before `at`, and the rest.
    Two {
        axis: usize,
        at: usize,
        halves: Box<[Pieces<'h>; 2]>,
    },
}

struct Splitter<'h> {
    graph: &'h Graph,
    /// The most elements in a piece.
    limit: usize,
    /// Views of pieces are not listed. They are resolved for each box that is asked of them.
    nodes: HashMap<Id, Rc<Pieces<'h>>>,
    /// The boxes that have been copied out of constants, so that all readers of one share it.
    constants: RefCell<HashMap<(Id, Region), Value<'h>>>,
    /// The slot of the next piece of an input. They count down, so that they meet no other.
    next_slot: usize,
}

/// `program`, in `into`, with no tensor of more than `limit` elements wherever that can be done.
pub(crate) fn split<'h>(program: &Program, into: &'h Graph, limit: usize) -> Result<(Program<'h>, Parts)> {
    let mut splitter =
        Splitter { graph: into, limit, nodes: HashMap::new(), constants: RefCell::default(), next_slot: usize::MAX };
    for id in program.graph.reachable(&program.roots()) {
        splitter.add(program.graph.value(id));
    }
    let (mut new, mut parts) = (Program { early_outputs: program.early_outputs, ..Program::new(into) }, Parts::new());
    let value = |id: Id| program.graph.value(id);
    // Inputs and results are cut along their first axes, so that each piece is a run of the elements.
    let pieces = |id: Id| -> Vec<Value<'h>> {
        regions::runs(whole(&value(id).shape()), limit)
            .iter()
            .map(|region| splitter.extract(value(id), region))
            .collect()
    };
    for id in program.graph.reachable(&program.roots()).into_iter().filter(|&id| matches!(value(id).op(), Op::Input(_)))
    {
        let inputs = pieces(id);
        new.inputs.extend(inputs.iter().map(|input| (input.id, None)));
        parts.insert(value(id).port(), (inputs.iter().map(|input| input.port()).collect(), value(id).shape()));
    }
    for (number, &output) in program.outputs.iter().enumerate() {
        let ports = pieces(output).into_iter().map(|piece| new.output(piece)).collect();
        parts.insert(Port::Output(number), (ports, value(output).shape()));
    }
    for &(state, next) in &program.updates {
        pieces(state).into_iter().zip(pieces(next)).for_each(|(state, next)| new.update(state, next));
    }
    for record in &program.records {
        let log = splitter.extract(value(record.log), &whole(&value(record.log).shape())).id;
        let [positions, values, whens] = [record.position, record.value, record.when].map(pieces);
        let each = positions.into_iter().zip(values).zip(whens);
        new.records.extend(each.map(|((position, value), when)| Record {
            log,
            position: position.id,
            value: value.id,
            when: when.id,
        }));
    }
    into.check()?;
    Ok((new, parts))
}

impl<'h> Splitter<'h> {
    fn add(&mut self, old: Value) {
        let (node, operands) = (old.node(), old.operands());
        let small = rules::stored(old, &whole(&node.shape)) <= self.limit;
        let uncut: Option<Vec<_>> = operands.iter().map(|operand| self.uncut(*operand)).collect();
        let pieces = match uncut {
            Some(operands) if small => Pieces::One(self.graph.copy(&node, &operands)),
            _ if node.op.is_view() || matches!(node.op, Op::Constant(_)) => return,
            _ => self.halve(old, whole(&node.shape)),
        };
        self.nodes.insert(old.id, Rc::new(pieces));
    }

    fn uncut(&self, old: Value) -> Option<Value<'h>> {
        self.nodes.get(&old.id).and_then(|pieces| if let Pieces::One(value) = **pieces { Some(value) } else { None })
    }

    /// Computes `region` of a node, in as many pieces as it takes.
    fn halve(&mut self, old: Value, region: Region) -> Pieces<'h> {
        let summed = rules::summed(old);
        let own_fits = rules::stored(old, &region) <= self.limit && !self.straddles(old, &region);
        let axis = (0..region.len()).find(|&axis| region[axis].len() > 1 && rules::can_cut(old, axis));
        // A sum that is longer than the result is wide is cut instead, which keeps its operands' rows whole.
        let cut_sum = own_fits && volume(&summed) > region.iter().map(|range| range.len()).max().unwrap_or(1);
        match axis {
            Some(axis) if !(cut_sum || own_fits && self.operands_fit(old, &region, &summed)) => {
                let at = region[axis].len().div_ceil(2);
                Pieces::Two {
                    axis,
                    at,
                    halves: Box::new(regions::halves(&region, axis).map(|half| self.halve(old, half))),
                }
            }
            _ => Pieces::One(self.sum(old, &region, summed)),
        }
    }

    /// Computes `region` of a node from the terms in `summed`, halving those until they fit.
    fn sum(&mut self, old: Value, region: &Region, summed: Region) -> Value<'h> {
        if let Some(axis) =
            summed.iter().position(|range| range.len() > 1).filter(|_| !self.operands_fit(old, region, &summed))
        {
            let [a, b] = regions::halves(&summed, axis).map(|half| self.sum(old, region, half));
            return if matches!(old.op(), Op::Reduce { kind: Reduction::Max, .. }) { a.max(b) } else { a + b };
        }
        if let Op::Input(_) = old.op() {
            self.next_slot -= 1;
            let input = Node {
                op: Op::Input(self.next_slot),
                operands: Vec::new(),
                shape: regions::shape(region),
                constant: false,
            };
            return self.graph.copy(&input, &[]);
        }
        let (op, needs) = rules::restrict(old, region, &summed);
        let operands = old.operands().into_iter().zip(&needs).filter(|(_, need)| volume(need) > 0);
        self.graph.apply(op, &operands.map(|(operand, need)| self.extract(operand, need)).collect::<Vec<_>>())
    }

    fn operands_fit(&self, old: Value, region: &Region, summed: &Region) -> bool {
        rules::restrict(old, region, summed).1.iter().all(|need| volume(need) <= self.limit)
    }

    /// Whether an element-wise node would span several pieces of an operand, and so could not fuse with them.
    fn straddles(&self, old: Value, region: &Region) -> bool {
        let pieces = old.operands().into_iter().filter_map(|operand| self.nodes.get(&operand.id));
        matches!(old.op(), Op::Map(_)) && { pieces }.any(|pieces| pieces.cover(region.clone()).len() > 1)
    }

    /// The box `region` of a node as one value.
    fn extract(&self, old: Value, region: &Region) -> Value<'h> {
        if let Some(pieces) = self.nodes.get(&old.id) {
            return pieces.assemble(region.clone());
        }
        if old.is_constant() && matches!(old.view().0.op(), Op::Constant(_)) {
            return *self.constants.borrow_mut().entry((old.id, region.clone())).or_insert_with(|| {
                let piece = super::elements(narrow(old, region))
                    .and_then(|(data, view)| Tensor::new(view.shape.clone(), view.gather(&data)));
                piece.map_or_else(|error| self.graph.scalar(0.0).misfit(error), |piece| self.graph.constant(&piece))
            });
        }
        regions::through_view(old, region, &|region| self.extract(old.operand(0), region))
    }
}

impl<'h> Pieces<'h> {
    /// The halves that `region` reaches into, each with the part of the region that lies in it.
    fn within(&self, region: &Region) -> Vec<(&Self, Region)> {
        let Pieces::Two { axis, at, halves } = self else { return Vec::new() };
        let (start, end) = (region[*axis].start, region[*axis].end);
        let ranges = [start..end.min(*at), start.max(*at) - at..end.max(*at) - at];
        let parts = halves.iter().zip(ranges).filter(|(_, range)| !range.is_empty());
        parts.map(|(half, range)| (half, regions::with(region, *axis, range))).collect()
    }

    fn cover(&self, region: Region) -> Vec<Value<'h>> {
        match self {
            Pieces::One(value) => vec![*value],
            Pieces::Two { .. } => {
                self.within(&region).into_iter().flat_map(|(half, region)| half.cover(region)).collect()
            }
        }
    }

    fn assemble(&self, region: Region) -> Value<'h> {
        match self {
            Pieces::One(value) => narrow(*value, &region),
            Pieces::Two { axis, .. } => {
                let parts: Vec<_> =
                    self.within(&region).into_iter().map(|(half, region)| half.assemble(region)).collect();
                parts[0].graph.concat(&parts, *axis)
            }
        }
    }
}
