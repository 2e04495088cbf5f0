//! Compiles a program for a device and runs it. Nothing above this module knows a back end.

mod allowance;
mod compile;
mod device;
mod fork;
mod in_doubles;
mod options;
mod promises;
mod reading;
mod state;
#[cfg(test)]
mod tests;
mod trust;
mod tuning;
mod weighing;

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use allowance::Allowance;
pub use compile::Cost;
use device::Processor;
pub use device::{Device, DeviceKind, Precision};
pub use options::{DeviceChoice, DeviceOptions};
use promises::Promises;
pub(crate) use state::{State, store_array, stored_array};
pub(crate) use trust::Unchecked;

use crate::error::{Result, ensure, error};
pub use crate::gpu::tune::Tuned;
use crate::graph::{Port, Program, STEPS_TAKEN};
use crate::host::{self, BlockOn, Instant, ProcessBound};
use crate::order::Order;
use crate::passes::{LOSS_SCALE, Parts};
use crate::plan::{Plan, Slot};
use crate::tensor::Tensor;
use crate::{cpu, doubles, gpu};

/// One kernel's share of a step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// What it computes, for people to read.
    pub name: String,
    /// Its median time.
    pub seconds: f64,
    /// Its floating-point operations.
    pub flops: u64,
    /// The bytes that it reads and writes.
    pub bytes: u64,
}

enum Executor {
    Cpu(cpu::Executor),
    Doubles(Box<doubles::Executor>),
    Gpu(ProcessBound<Box<gpu::Executor>>),
}

impl Executor {
    /// Fails in a forked child, unless this is the CPU path.
    fn check_process(&self) -> Result<()> {
        match self {
            Self::Cpu(_) | Self::Doubles(_) => Ok(()),
            Self::Gpu(executor) => fork::check(executor),
        }
    }
}

/// Where a port's elements are: one tensor, or several in turn if it was too large for a binding.
struct Place {
    shape: Vec<usize>,
    pieces: Vec<(Slot, usize)>,
}

/// A compiled program with its state.
pub(crate) struct Machine {
    executor: Executor,
    ports: BTreeMap<Port, Place>,
    /// See [`Program::names`].
    names: Vec<(String, Port)>,
    /// The inputs that the set-up kernels read, and whether one has been written since they ran.
    setup_reads: HashSet<Slot>,
    stale: bool,
    step_writes: HashSet<Slot>,
    /// In half precision: whether the loss scale has yet to be fitted to the inputs.
    unscaled: bool,
    /// Whether the program has no state, so that each step may meet quite other gradients.
    stateless: bool,
    promises: Option<Promises>,
    /// Whether the steps so far have been seen to keep the promises.
    promises_kept: AtomicBool,
    kernels: Vec<KernelTime>,
}

impl Machine {
    /// What `program` would take, without allocating it.
    pub fn cost(program: &Program, device: &Device) -> Result<Cost> {
        if device.runs_in_doubles(program.graph) {
            return Cost::in_doubles(program);
        }
        let device = &*device.active();
        Cost::new(&compile::plan(program, device)?.0, device)
    }

    /// The plan and, on a GPU, its shaders, as the names and texts of files.
    pub fn describe(program: &Program, device: &Device) -> Result<Vec<(String, String)>> {
        if device.runs_in_doubles(program.graph) {
            return Ok(vec![("plan.txt".into(), in_doubles::executor(program)?.operations().join("\n") + "\n")]);
        }
        let device = &*device.active();
        let plan = compile::plan(program, device)?.0;
        let mut files = vec![("plan.txt".into(), plan.to_string())];
        if let Processor::Gpu(gpu) = &device.processor {
            files.extend(gpu::shaders(&plan, &gpu.profile)?);
        }
        Ok(files)
    }

    /// Fails with `OutOfMemory`, before allocating, if the program needs more than the device allows. A GPU's kernels
    /// are checked first.
    pub async fn compile(program: &Program<'_>, device: &Device) -> Result<Self> {
        // There is a second round only if the device has just become the CPU path.
        loop {
            if let Some(machine) = Unchecked::new(program, device)?.check().await? {
                return Ok(machine);
            }
        }
    }

    /// The outputs of one step. The program's memory is free again afterwards.
    pub async fn outputs(program: &Program<'_>, device: &Device) -> Result<Vec<Tensor>> {
        let mut machine = Self::compile(program, device).await?;
        machine.submit(1).await?;
        machine.read_all((0..program.outputs.len()).map(Port::Output)).await
    }

    /// A machine for `plan`, whose inputs are zeros.
    fn new(program: &Program, plan: &Plan, parts: Parts, device: &Device) -> Result<Self> {
        let fits = |bytes: u64| {
            let allowance = device.allowance(bytes);
            if allowance.suffices() {
                Ok(())
            } else {
                Err(allowance.refusal("the job", "", Some("use smaller inputs")))
            }
        };
        let executor = match &device.processor {
            Processor::Cpu(vectors) => {
                fits(cpu::bytes(plan, *vectors))?;
                Executor::Cpu(cpu::Executor::new(plan, *vectors)?)
            }
            Processor::Gpu(gpu) => {
                fork::check(gpu)?;
                Executor::Gpu(ProcessBound::new(Box::new(gpu::Executor::new(plan, &gpu.for_a_job(), fits)?)))
            }
        };
        let piece = |port: &Port| (plan.ports[port].0, plan.ports[port].1.iter().product());
        let place = |(ports, shape): (Vec<Port>, _)| Place { shape, pieces: ports.iter().map(piece).collect() };
        let kernels =
            plan.step.iter().zip(crate::plan::schedule(&plan.step).repeats()).map(|(kernel, repeats)| KernelTime {
                name: kernel.to_string(),
                seconds: 0.0,
                flops: repeats as u64 * kernel.flops(),
                bytes: repeats as u64 * kernel.bytes(&plan.tensors),
            });
        let steps = Some(Port::Input(STEPS_TAKEN)).filter(|port| parts.contains_key(port));
        let names = program.names.iter().cloned().chain(steps.map(|port| ("model/steps_taken".into(), port))).collect();
        Ok(Self {
            executor,
            ports: parts.into_iter().map(|(port, parts)| (port, place(parts))).collect(),
            names,
            setup_reads: plan.setup.iter().flat_map(|kernel| kernel.reads()).collect(),
            stale: true,
            step_writes: plan.step.iter().flat_map(|kernel| kernel.writes()).collect(),
            unscaled: true,
            stateless: program.updates.is_empty(),
            promises: Promises::of(program, device.precision()),
            promises_kept: AtomicBool::new(true),
            kernels: kernels.collect(),
        })
    }

    /// Every input, in a fixed order. Together they are the whole state of a run.
    pub fn inputs(&self) -> Vec<Port> {
        self.ports.keys().copied().filter(|port| matches!(port, Port::Input(_))).collect()
    }

    /// Sets every input to zeros. A broken promise is forgotten with them.
    pub fn clear(&mut self) -> Result<()> {
        self.inputs().into_iter().try_for_each(|port| {
            let len = place(&self.ports, port)?.shape.iter().product();
            self.write(port, &vec![0.0; len])
        })
    }

    pub fn write(&mut self, port: Port, data: &[f32]) -> Result<()> {
        // Without state, nothing is left of a step that broke a promise once the inputs are new.
        if let Some(promises) = self.promises.as_ref().filter(|_| self.stateless) {
            self.store(promises::LOG, &vec![0.0; promises.len()])?;
        }
        self.store(port, data)?;
        self.unscaled = !LOSS_SCALE.contains(&port) && (self.unscaled || self.stateless);
        Ok(())
    }

    /// [`write`](Self::write), which keeps the array's float64 values if the machine can.
    pub fn write_tensor(&mut self, port: Port, tensor: &Tensor) -> Result<()> {
        self.write(port, tensor.data())?;
        if let Executor::Doubles(executor) = &mut self.executor {
            executor.write(place(&self.ports, port)?.pieces[0].0, tensor.to_f64().into());
        }
        Ok(())
    }

    fn store(&mut self, port: Port, mut data: &[f32]) -> Result<()> {
        self.executor.check_process()?;
        let Place { shape, pieces } = place(&self.ports, port)?;
        ensure!(shape.iter().product::<usize>() == data.len(), Shape, "{} values do not fill {shape:?}", data.len());
        for &(slot, len) in pieces {
            self.stale |= self.setup_reads.contains(&slot);
            match &mut self.executor {
                Executor::Cpu(executor) => executor.write(slot, &data[..len]),
                Executor::Doubles(executor) => executor.write(slot, data.iter().copied().map(f64::from).collect()),
                Executor::Gpu(executor) => executor.write(slot, &data[..len])?,
            }
            data = &data[len..];
        }
        Ok(())
    }

    /// Computes the first `outputs` for new inputs, without a step if they are [early](Program::early_outputs). Only a
    /// step checks promises, so a program with any takes one.
    pub async fn prepare(&mut self, outputs: usize) -> Result<()> {
        let promises = self.promises.as_ref().map(Promises::len);
        promises.iter().try_for_each(|&len| self.store(promises::LOG, &vec![0.0; len]))?;
        let mut pieces =
            (0..outputs).filter_map(|index| self.ports.get(&Port::Output(index))).flat_map(|place| &place.pieces);
        let needs_step = promises.is_some() || pieces.any(|(slot, _)| self.step_writes.contains(slot));
        self.submit(usize::from(needs_step)).await
    }

    /// Says that the next step's gradients may be of quite another size than the last one's.
    pub fn forget_loss_scale(&mut self) {
        self.unscaled = true;
    }

    /// Takes `steps` steps and waits for them.
    pub async fn run(&mut self, steps: usize) -> Result<()> {
        self.submit(steps).await?;
        if let Executor::Gpu(executor) = &mut self.executor { executor.wait().await } else { Ok(()) }
    }

    /// Takes `steps` steps. A GPU may still be working on the last of them when this returns.
    pub async fn submit(&mut self, steps: usize) -> Result<()> {
        self.executor.check_process()?;
        host::cooperate().await;
        if steps > 0 && std::mem::take(&mut self.unscaled) && self.ports.contains_key(&LOSS_SCALE[0]) {
            self.fit_loss_scale().await?;
        }
        self.take_steps(steps).await
    }

    async fn take_steps(&mut self, steps: usize) -> Result<()> {
        let setup = std::mem::take(&mut self.stale);
        self.promises_kept.store(false, Relaxed);
        match &mut self.executor {
            Executor::Cpu(executor) => executor.run(setup, steps),
            Executor::Doubles(executor) => executor.run(setup, steps)?,
            Executor::Gpu(executor) => executor.submit(setup, steps).await?,
        }
        Ok(())
    }

    /// The buffer that holds a port, if it is on a GPU and in one piece.
    #[cfg(feature = "wgpu-31")]
    pub fn buffer(&self, port: Port) -> Option<wgpu::Buffer> {
        match (&self.executor, &self.ports.get(&port)?.pieces[..]) {
            (Executor::Gpu(executor), [(slot, _)]) => Some(executor.buffer(*slot).clone()),
            _ => None,
        }
    }

    /// Lets the tuner finish now, rather than in the course of a long job.
    pub fn settle_tiles(&mut self) -> Result<()> {
        if let Executor::Gpu(executor) = &mut self.executor { executor.settle() } else { Ok(()) }
    }

    /// Times each kernel of a step: the median of a few. The state is put back afterwards.
    pub fn profile(&mut self) -> Result<Vec<KernelTime>> {
        let state = self.save(|_| true).block_on()?;
        let unscaled = self.unscaled;
        self.run(1).block_on()?;
        let (mut runs, start) = (Vec::new(), Instant::now());
        while runs.len() < 3 || runs.len() < 101 && start.elapsed().as_secs_f64() < 1.0 {
            runs.push(match &mut self.executor {
                Executor::Cpu(executor) => executor.time_step(),
                Executor::Doubles(_) => return Err(error!(Options, "a job in float64 has no kernels to time")),
                Executor::Gpu(executor) => executor.time_step()?,
            });
        }
        self.restore(&state)?;
        self.unscaled = unscaled;
        let timed = self.kernels.iter().enumerate().map(|(index, kernel)| {
            runs.order_by(|a: &Vec<f64>, b| a[index].total_cmp(&b[index]));
            KernelTime { seconds: runs[runs.len() / 2][index], ..kernel.clone() }
        });
        Ok(timed.collect())
    }

    /// Takes trial steps until the loss scale has settled, and undoes all else that they did.
    async fn fit_loss_scale(&mut self) -> Result<()> {
        let state = self.save(|port| !self.stateless && !LOSS_SCALE.contains(&port)).await?;
        // New inputs start from the last exponent, but with the aim afresh.
        let [exponent, aim @ ..] = LOSS_SCALE;
        aim.into_iter().try_for_each(|port| self.write(port, &[0.0]))?;
        for _ in 0..32 {
            let before = self.read(exponent).await?;
            self.take_steps(1).await?;
            self.restore(&state)?;
            if self.read(exponent).await? == before {
                break;
            }
        }
        Ok(())
    }

    async fn save(&self, wanted: impl Fn(Port) -> bool) -> Result<Vec<(Port, Tensor)>> {
        let ports: Vec<Port> = self.ports.keys().copied().filter(|&port| wanted(port)).collect();
        let tensors = self.read_all(ports.clone()).await?;
        Ok(ports.into_iter().zip(tensors).collect())
    }

    fn restore(&mut self, state: &[(Port, Tensor)]) -> Result<()> {
        state.iter().try_for_each(|(port, tensor)| self.write_tensor(*port, tensor))
    }
}

fn place(ports: &BTreeMap<Port, Place>, port: Port) -> Result<&Place> {
    ports.get(&port).ok_or_else(|| error!(Input, "the program has no {port:?}"))
}
