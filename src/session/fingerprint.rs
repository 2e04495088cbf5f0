//! A hash of everything that decides a job's result, which tells its checkpoint from those of other jobs.

use std::fmt::Debug;

use xxhash_rust::xxh3::Xxh3;

use crate::graph::{Data, Graph, Id, Op, Program};
use crate::tensor::Tensor;

#[derive(Default)]
pub(crate) struct Fingerprint(Xxh3);

impl Fingerprint {
    /// Adds settings by their `Debug` text.
    pub fn settings(&mut self, settings: impl Debug) -> &mut Self {
        self.bytes(format!("{settings:?}").as_bytes())
    }

    pub fn tensor(&mut self, tensor: &Tensor) -> &mut Self {
        self.settings(tensor.shape()).bytes(bytemuck::cast_slice(tensor.data()))
    }

    /// Adds the nodes that `roots` depend on, with their weights.
    pub fn nodes(&mut self, graph: &Graph, roots: &[Id]) -> &mut Self {
        for id in graph.reachable(roots) {
            let node = graph.node(id);
            self.settings((id, &node));
            match &node.op {
                Op::Constant(data) => match &**data {
                    Data::Single(values) => self.bytes(bytemuck::cast_slice(values)),
                    Data::Double(values) => self.bytes(bytemuck::cast_slice(values)),
                },
                Op::Resample { table, .. } => self.settings(&**table),
                _ => self,
            };
        }
        self.settings(roots)
    }

    /// Adds a step, with the first values of its inputs.
    pub fn program(&mut self, program: &Program) -> &mut Self {
        for start in program.inputs.iter().filter_map(|(_, start)| start.as_ref()) {
            self.tensor(start);
        }
        self.nodes(program.graph, &program.roots())
    }

    pub(super) fn finish(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.update(&(bytes.len() as u64).to_le_bytes());
        self.0.update(bytes);
        self
    }
}
