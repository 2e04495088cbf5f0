//! A compiled optimisation, stepped by its caller.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::constraints::Constraints;
use super::job::{Inputs, Lowered};
use super::optimize::Rule;
use super::optimizer::check_size;
use super::step::{FreePorts, Step};
use super::stepper::{Stepper, Wait, not_finite};
use super::{Monitor, Side};
use crate::engine::Device;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;

/// A compiled optimisation with its state, all of which stays on the device. See [`Model::minimize`].
///
/// The arrays, the learning rate, the bounds and the radii can change between steps without compiling again.
///
/// [`Model::minimize`]: crate::Model::minimize
pub struct Run {
    pub(super) stepper: Stepper,
    step: Step,
    inputs: Inputs,
    wrt: Vec<String>,
    rate: f64,
    constraints: BTreeMap<String, Constraints>,
    /// The number of steps that had been taken when the loss last changed its meaning.
    changed_at: usize,
}

impl Run {
    pub(super) fn new(job: &Lowered, rule: &Rule, device: &Device) -> Result<Self> {
        let (program, step) = Step::build(job, rule);
        let mut run = Self {
            stepper: Stepper::compile(&program, step.trace, device)?,
            step,
            inputs: job.inputs.clone(),
            wrt: job.wrt.clone(),
            rate: rule.optimizer.learning_rate(),
            constraints: rule.constraints.clone(),
            changed_at: 0,
        };
        run.write_settings()?;
        Ok(run)
    }

    /// Takes `steps` steps. A GPU may still be working on them when this returns, so a loss or gradient that is not
    /// finite may be reported only by the next read.
    pub fn steps(&mut self, steps: usize) -> Result<()> {
        self.stepper.submit(steps)
    }

    /// [`steps`](Self::steps), which waits for them and reports their progress. If the monitor stops it, the run is
    /// intact and [`steps_taken`](Self::steps_taken) tells how far it came. The monitor's checkpoint is not used.
    pub fn steps_with(&mut self, steps: usize, monitor: &mut Monitor) -> Result<()> {
        let until = self.steps_taken().saturating_add(steps);
        monitor.begin(steps);
        while self.steps_taken() < until && !monitor.interrupted() {
            self.stepper.take_chunk(until - self.steps_taken(), monitor)?;
        }
        Ok(())
    }

    /// The number of steps so far.
    pub fn steps_taken(&self) -> usize {
        self.stepper.taken()
    }

    /// The goal's value before each step so far. Waits for the device.
    pub fn losses(&mut self) -> Result<&[f32]> {
        self.stepper.collect()?;
        Ok(self.stepper.losses())
    }

    /// An input after the steps so far, or at its best if the job keeps that. Waits for the device.
    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        Ok(pollster::block_on(self.fetch(&[name], Wait::Blocking))?.remove(0))
    }

    /// [`read`](Self::read), without blocking the calling thread. Dropping the future leaves the run as it was.
    pub async fn read_async(&mut self, name: &str) -> Result<Tensor> {
        Ok(self.fetch(&[name], Wait::Yielding).await?.remove(0))
    }

    /// Replaces an input, or an array that the goal or the bounds read, by one of the same shape.
    ///
    /// An input that changes gets this as its new start, around which its radii then lie. The optimiser keeps its
    /// momentum; the best iterate so far, and the history of L-BFGS, are forgotten.
    pub fn set(&mut self, name: &str, array: impl Into<Tensor>) -> Result<()> {
        let inputs = self.inputs.with(name, array.into())?;
        for (input, constraints) in &self.constraints {
            if input == name || constraints.arrays().any(|side| side == name) {
                constraints.check(input, &inputs, input == name)?;
            }
        }
        self.forget()?;
        self.inputs = inputs;
        self.inputs.write(name, &mut self.stepper.machine)?;
        self.write_center(name)
    }

    /// Sets the learning rate for the steps to come.
    pub fn set_learning_rate(&mut self, rate: f64) -> Result<()> {
        check_size("the learning rate", rate)?;
        self.rate = rate;
        self.stepper.machine.write(self.step.rate, &[rate as f32])
    }

    /// Changes bounds that were compiled as numbers. The next step clamps to them.
    pub fn set_bounds(&mut self, input: &str, range: RangeInclusive<f32>) -> Result<()> {
        self.constrain(input, "bounds that are numbers", |constraints| {
            let sides = constraints.bounds.as_mut().filter(|sides| sides.iter().all(|side| side.name().is_none()))?;
            *sides = [*range.start(), *range.end()].map(Side::Number);
            Some(())
        })
    }

    /// Changes a radius that was compiled with [`linf`](crate::Optimization::linf).
    pub fn set_linf(&mut self, input: &str, radius: f32) -> Result<()> {
        self.constrain(input, "a linf radius", |constraints| constraints.linf.replace(radius).map(drop))
    }

    /// Changes a radius that was compiled with [`l2`](crate::Optimization::l2).
    pub fn set_l2(&mut self, input: &str, radius: f32) -> Result<()> {
        self.constrain(input, "an l2 radius", |constraints| constraints.l2.replace(radius).map(drop))
    }

    /// Starts again from the arrays as they were last given, with a fresh optimiser and no losses.
    /// It is also the way on after a loss or gradient that was not finite.
    pub fn restart(&mut self) -> Result<()> {
        self.stepper.clear()?;
        self.changed_at = 0;
        self.inputs.given.keys().try_for_each(|name| self.inputs.write(name, &mut self.stepper.machine))?;
        self.write_settings()
    }

    /// The GPU buffer that the steps update in place: the input's elements as `f32`, last axis fastest. Commands that
    /// are submitted to the device's queue after [`steps`](Self::steps) see those steps, and later steps see them.
    ///
    /// It holds the latest point, which is not the result under L-BFGS or when the best iterate is kept. There is none
    /// on the CPU path, for an input that does not change, or for one that is too large for a single binding.
    #[cfg(feature = "wgpu-31")]
    pub fn buffer(&self, input: &str) -> Option<wgpu::Buffer> {
        self.stepper.machine.buffer(self.step.free.get(input)?.input)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn machine(&mut self) -> &mut crate::engine::Machine {
        &mut self.stepper.machine
    }

    /// The inputs that were asked for, as [`read`](Self::read) gives them.
    pub(super) fn results(&mut self) -> Result<Vec<Tensor>> {
        let names = self.wrt.clone();
        pollster::block_on(self.fetch(&names.iter().map(String::as_str).collect::<Vec<_>>(), Wait::Blocking))
    }

    async fn fetch(&mut self, names: &[&str], wait: Wait) -> Result<Vec<Tensor>> {
        let mut tensors =
            names.iter().map(|name| Ok(self.inputs.get(name)?.tensor.clone())).collect::<Result<Vec<_>>>()?;
        self.stepper.collect_as(wait).await?;
        let (places, free): (Vec<usize>, Vec<FreePorts>) =
            names.iter().enumerate().filter_map(|(place, &name)| Some((place, *self.step.free.get(name)?))).unzip();
        let stepped = self.stepper.taken() > self.changed_at;
        let values = match free.iter().map(|ports| ports.best).collect::<Option<Vec<_>>>() {
            // The last iterate has not been evaluated yet, and may be the best.
            Some(best) if stepped && !best.is_empty() => self.stepper.read_ahead(&best, wait).await?,
            _ => {
                let ports: Vec<_> = free.iter().map(|x| if stepped { x.iterate } else { x.input }).collect();
                self.stepper.read_all(&ports, wait).await?
            }
        };
        for (place, value) in places.into_iter().zip(values) {
            if !value.data().iter().all(|value| value.is_finite()) {
                return Err(not_finite(&format!("`{}`", names[place]), self.stepper.taken()));
            }
            tensors[place] = value;
        }
        Ok(tensors)
    }

    /// Drops what the step knows of the loss, which is about to change, and leaves the inputs at the iterate.
    fn forget(&mut self) -> Result<()> {
        if self.stepper.taken() > self.changed_at {
            let machine = &mut self.stepper.machine;
            for ports in self.step.free.values().filter(|ports| ports.iterate != ports.input) {
                let iterate = machine.read(ports.iterate)?;
                machine.write(ports.input, iterate.data())?;
            }
            self.step.memories.iter().try_for_each(|&port| machine.write(port, &[0.0]))?;
            self.changed_at = self.stepper.taken();
        }
        Ok(())
    }

    fn constrain(
        &mut self,
        input: &str,
        what: &str,
        change: impl FnOnce(&mut Constraints) -> Option<()>,
    ) -> Result<()> {
        let mut constraints = self.constraints.get(input).cloned().unwrap_or_default();
        ensure!(change(&mut constraints).is_some(), Options, "the job was not compiled with {what} for `{input}`");
        constraints.check(input, &self.inputs, false)?;
        self.forget()?;
        self.constraints.insert(input.into(), constraints);
        self.write_constraints(input)
    }

    fn write_settings(&mut self) -> Result<()> {
        for name in self.constraints.keys().cloned().collect::<Vec<_>>() {
            self.write_center(&name)?;
            self.write_constraints(&name)?;
        }
        self.set_learning_rate(self.rate)
    }

    fn write_center(&mut self, name: &str) -> Result<()> {
        let Some(center) = self.step.free.get(name).and_then(|ports| ports.center) else { return Ok(()) };
        self.stepper.machine.write(center, self.inputs.get(name)?.tensor.data())
    }

    fn write_constraints(&mut self, name: &str) -> Result<()> {
        let (ports, constraints) = (self.step.free[name], &self.constraints[name]);
        for (port, radius) in [ports.linf.zip(constraints.linf), ports.l2.zip(constraints.l2)].into_iter().flatten() {
            self.stepper.machine.write(port, &[radius])?;
        }
        for (port, side) in ports.sides.into_iter().zip(constraints.bounds.iter().flatten()) {
            if let Some(port) = port {
                self.stepper.machine.write(port, side.tensor(&self.inputs)?.data())?;
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("wrt", &self.wrt).field("steps_taken", &self.steps_taken()).finish_non_exhaustive()
    }
}
