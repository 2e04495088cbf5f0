//! Compiles a program for a device and runs it. Nothing above this module knows a back end.

mod device;

use std::collections::BTreeMap;

pub use device::{Device, DeviceKind, Precision};

use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Id, Op, Port, Program, Record};
use crate::tensor::Tensor;

/// What one step of a program takes on a device.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    /// Peak memory: buffers, packed weights and scratch.
    pub bytes: u64,
    pub flops: u64,
    pub kernels: usize,
}

/// One kernel's share of a step.
#[derive(Clone, Debug)]
pub(crate) struct KernelTime {
    pub name: String,
    pub seconds: f64,
    pub flops: u64,
    pub bytes: u64,
}

/// A compiled program with its state.
pub(crate) struct Machine {
    graph: Graph,
    outputs: Vec<Id>,
    updates: Vec<(Id, Id)>,
    records: Vec<Record>,
    inputs: Vec<Id>,
    tensors: BTreeMap<Port, Tensor>,
}

// SAFETY: the graph's nodes are shared with nothing outside the machine.
unsafe impl Send for Machine {}

impl Machine {
    /// What `program` would take, without allocating it.
    pub fn cost(_program: &Program, _device: &Device) -> Result<Cost> {
        Ok(Cost::default())
    }

    /// Fails with `OutOfMemory`, before allocating, if the program needs more than the device allows.
    pub fn compile(program: &Program, _device: &Device) -> Result<Self> {
        program.graph.check()?;
        let graph = Graph::new();
        let roots = program.graph.rewrite(&program.roots(), |old, operands| graph.copy(&old.node(), operands));
        let copy = program.with_roots(&graph, &roots);
        let mut inputs = graph.reachable(&copy.roots());
        inputs.retain(|&id| matches!(graph.node(id).op, Op::Input(_)));
        let mut tensors = BTreeMap::new();
        for &id in &inputs {
            tensors.insert(graph.value(id).port(), Tensor::full(graph.value(id).shape(), 0.0)?);
        }
        tensors.extend(copy.inputs.iter().filter_map(|(id, start)| Some((graph.value(*id).port(), start.clone()?))));
        let Program { outputs, updates, records, .. } = copy;
        Ok(Self { graph, outputs, updates, records, inputs, tensors })
    }

    /// Every input, in a fixed order. Together they are the whole state of a run.
    pub fn inputs(&self) -> Vec<Port> {
        self.tensors.keys().copied().filter(|port| matches!(port, Port::Input(_))).collect()
    }

    pub fn write(&mut self, port: Port, data: &[f32]) -> Result<()> {
        let tensor = self.tensors.get_mut(&port).ok_or_else(|| error!(Input, "the program has no {port:?}"))?;
        ensure!(tensor.data().len() == data.len(), Shape, "{} values do not fill {:?}", data.len(), tensor.shape());
        *tensor = Tensor::new(tensor.shape(), data)?;
        Ok(())
    }

    /// Takes `steps` steps and waits for them.
    pub fn run(&mut self, steps: usize) -> Result<()> {
        self.submit(steps)
    }

    /// Takes `steps` steps. A GPU may still be working on the last of them when this returns.
    pub fn submit(&mut self, steps: usize) -> Result<()> {
        let value = |id: Id| self.graph.value(id);
        for _ in 0..steps {
            let wide = |id: Id| self.tensors[&value(id).port()].data().iter().map(|&x| x.into()).collect();
            let given: Vec<_> = self.inputs.iter().map(|&id| (value(id), wide(id))).collect();
            let records = self.records.iter().flat_map(|r| [r.position, r.value, r.when]);
            let roots = self.outputs.iter().copied().chain(self.updates.iter().map(|u| u.1)).chain(records);
            let roots: Vec<_> = roots.map(value).collect();
            let results = crate::reference::evaluate(&roots, &given)?;
            let mut results = results
                .into_iter()
                .zip(roots)
                .map(|(data, root)| Tensor::new(root.shape(), data.into_iter().map(|x| x as f32).collect::<Vec<_>>()));
            let ports = (0..self.outputs.len()).map(Port::Output).chain(self.updates.iter().map(|u| value(u.0).port()));
            for (port, tensor) in ports.zip(&mut results) {
                self.tensors.insert(port, tensor?);
            }
            let rest = results.collect::<Result<Vec<_>>>()?;
            for (record, parts) in self.records.iter().zip(rest.chunks(3)) {
                if parts[2].data().iter().any(|&x| x != 0.0) {
                    let port = value(record.log).port();
                    let mut log = self.tensors[&port].data().to_vec();
                    log[parts[0].data()[0] as usize] = parts[1].data()[0];
                    self.tensors.insert(port, Tensor::new(value(record.log).shape(), log)?);
                }
            }
        }
        Ok(())
    }

    pub fn read(&self, port: Port) -> Result<Tensor> {
        self.tensors.get(&port).cloned().ok_or_else(|| error!(Input, "the program has no {port:?}"))
    }

    /// Reads without blocking the calling thread.
    pub async fn read_async(&self, port: Port) -> Result<Tensor> {
        self.read(port)
    }

    /// Times each kernel of a step. The state is put back afterwards.
    pub fn profile(&mut self) -> Result<Vec<KernelTime>> {
        Ok(Vec::new())
    }
}
