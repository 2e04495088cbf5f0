//! Compiles a program for a device and runs it. Nothing above this module knows a back end.

mod device;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

pub use device::{Device, DeviceKind, Precision};

use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Port, Program};
use crate::plan::{Plan, Slot, Target};
use crate::tensor::Tensor;
use crate::{cpu, passes};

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

enum Executor {
    Cpu(cpu::Executor),
}

/// A compiled program with its state.
pub(crate) struct Machine {
    executor: Executor,
    ports: BTreeMap<Port, (Slot, Vec<usize>)>,
    /// The inputs that the set-up kernels read, and whether one has been written since they ran.
    setup_reads: HashSet<Slot>,
    stale: bool,
    kernels: Vec<KernelTime>,
}

fn plan(program: &Program, device: &Device) -> Result<Plan> {
    let graph = Graph::new();
    Plan::new(&passes::optimize(program, &graph)?, Target { bindings: 64, fuse: device.fuse })
}

impl Cost {
    fn new(plan: &Plan, device: &Device) -> Self {
        let bytes = cpu::bytes(plan, device.vectors) as u64;
        Self { bytes, flops: plan.step.iter().map(|kernel| kernel.flops()).sum(), kernels: plan.step.len() }
    }
}

impl Machine {
    /// What `program` would take, without allocating it.
    pub fn cost(program: &Program, device: &Device) -> Result<Cost> {
        Ok(Cost::new(&plan(program, device)?, device))
    }

    /// Fails with `OutOfMemory`, before allocating, if the program needs more than the device allows.
    pub fn compile(program: &Program, device: &Device) -> Result<Self> {
        let plan = plan(program, device)?;
        let (needed, allowed) = (Cost::new(&plan, device).bytes, device.max_memory());
        let megabytes = |bytes: u64| bytes as f64 / 1e6;
        ensure!(needed <= allowed, OutOfMemory, "the job needs {:.1} MB of memory, but the limit is {:.1} MB", megabytes(needed), megabytes(allowed));
        let kernels = plan.step.iter().map(|kernel| KernelTime {
            name: kernel.to_string(),
            seconds: 0.0,
            flops: kernel.flops(),
            bytes: kernel.bytes(&plan),
        });
        let mut machine = Self {
            executor: Executor::Cpu(cpu::Executor::new(&plan, device.vectors)?),
            setup_reads: plan.setup.iter().flat_map(|kernel| kernel.reads()).collect(),
            stale: true,
            kernels: kernels.collect(),
            ports: plan.ports,
        };
        for (input, start) in &program.inputs {
            if let Some(start) = start {
                machine.write(program.graph.value(*input).port(), start.data())?;
            }
        }
        Ok(machine)
    }

    /// Every input, in a fixed order. Together they are the whole state of a run.
    pub fn inputs(&self) -> Vec<Port> {
        self.ports.keys().copied().filter(|port| matches!(port, Port::Input(_))).collect()
    }

    pub fn write(&mut self, port: Port, data: &[f32]) -> Result<()> {
        let (slot, shape) = self.port(port)?;
        ensure!(shape.iter().product::<usize>() == data.len(), Shape, "{} values do not fill {shape:?}", data.len());
        self.stale |= self.setup_reads.contains(&slot);
        match &mut self.executor {
            Executor::Cpu(executor) => executor.write(slot, data),
        }
        Ok(())
    }

    /// Takes `steps` steps and waits for them.
    pub fn run(&mut self, steps: usize) -> Result<()> {
        self.submit(steps)
    }

    /// Takes `steps` steps. A GPU may still be working on the last of them when this returns.
    pub fn submit(&mut self, steps: usize) -> Result<()> {
        let setup = std::mem::take(&mut self.stale);
        match &mut self.executor {
            Executor::Cpu(executor) => executor.run(setup, steps),
        }
        Ok(())
    }

    pub fn read(&self, port: Port) -> Result<Tensor> {
        let (slot, shape) = self.port(port)?;
        let data = match &self.executor {
            Executor::Cpu(executor) => executor.read(slot, shape.iter().product()),
        };
        Tensor::new(shape, data)
    }

    /// Reads without blocking the calling thread.
    pub async fn read_async(&self, port: Port) -> Result<Tensor> {
        self.read(port)
    }

    /// Times each kernel of a step: the median of a few. The state is put back afterwards.
    pub fn profile(&mut self) -> Result<Vec<KernelTime>> {
        let state = self.ports.keys().map(|&port| Ok((port, self.read(port)?))).collect::<Result<Vec<_>>>()?;
        self.run(1)?;
        let (mut runs, start) = (Vec::new(), std::time::Instant::now());
        while runs.len() < 3 || runs.len() < 101 && start.elapsed().as_secs_f64() < 1.0 {
            runs.push(match &mut self.executor {
                Executor::Cpu(executor) => executor.time_step(),
            });
        }
        state.iter().try_for_each(|(port, tensor)| self.write(*port, tensor.data()))?;
        let timed = self.kernels.iter().enumerate().map(|(index, kernel)| {
            runs.sort_by(|a: &Vec<f64>, b| a[index].total_cmp(&b[index]));
            KernelTime { seconds: runs[runs.len() / 2][index], ..kernel.clone() }
        });
        Ok(timed.collect())
    }

    fn port(&self, port: Port) -> Result<(Slot, Vec<usize>)> {
        self.ports.get(&port).cloned().ok_or_else(|| error!(Input, "the program has no {port:?}"))
    }
}
