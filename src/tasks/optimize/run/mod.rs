//! A compiled optimisation, stepped by its caller.

mod bounds;
mod points;

use std::collections::BTreeMap;

use super::outcome::{Batch, describe_retired};
use super::step::{Grouping, Ports, Settings};
use crate::engine::{Device, Machine};
use crate::error::{ErrorKind, Result, error};
use crate::graph::{Port, Value};
use crate::host::BlockOn;
use crate::search::Monitor;
use crate::search::job::{Inputs, Lowered};
use crate::search::{Fate, Status, Stepper, check_size};
use crate::tensor::Tensor;

/// A compiled optimisation with its state, all of which stays on the device. See [`Model::minimize`].
///
/// The arrays, the learning rate, the bounds and the radii can change between steps without compiling again.
///
/// [`Model::minimize`]: crate::Model::minimize
pub struct Run {
    pub(super) stepper: Stepper,
    ports: Ports,
    shown: Vec<Port>,
    inputs: Inputs,
    wrt: Vec<String>,
    /// As they now are.
    settings: Settings,
    device: Device,
    /// The number of steps that had been taken when the loss last changed its meaning.
    changed_at: usize,
    /// How many retired samples the caller knows of.
    known_retired: usize,
    /// A forward pass for each of the model's tensors that has been read, with its arrays' ports.
    forward: BTreeMap<String, (Machine, Inputs)>,
}

impl Run {
    /// Each step also leaves the values `shown` for the host; see [`shown_at`](Self::shown_at).
    pub(super) async fn new<'g>(
        job: &Lowered<'g>,
        settings: &Settings,
        grouping: Grouping,
        shown: &[Value<'g>],
        device: &Device,
    ) -> Result<Self> {
        let (mut step, ports) = settings.step(job, grouping);
        let shown = shown.iter().map(|&value| step.program.output(value)).collect();
        let mut run = Self {
            stepper: Stepper::compile(&step, device).await?,
            ports,
            shown,
            inputs: job.inputs.clone(),
            wrt: job.wrt.clone(),
            settings: settings.clone(),
            device: device.clone(),
            changed_at: 0,
            known_retired: 0,
            forward: BTreeMap::new(),
        };
        run.write_settings()?;
        Ok(run)
    }

    /// Takes `steps` steps. A GPU may still be working on them when this returns, so a loss or gradient that is not
    /// finite may be reported only by the next read.
    pub fn steps(&mut self, steps: usize) -> Result<()> {
        self.stepper.submit(steps).block_on()
    }

    /// [`steps`](Self::steps), which waits for them and reports their progress. If the monitor stops it, the run is
    /// intact and [`steps_taken`](Self::steps_taken) tells how far it came. The monitor's checkpoint is not used.
    pub fn steps_with(&mut self, steps: usize, monitor: &mut Monitor) -> Result<()> {
        self.steps_async(steps, monitor).block_on()
    }

    /// [`steps_with`](Self::steps_with), without blocking the calling thread. Stop it through the monitor: if
    /// the future is dropped, the run may need a [`restart`](Self::restart).
    pub async fn steps_async(&mut self, steps: usize, monitor: &mut Monitor<'_>) -> Result<()> {
        monitor.begin(steps);
        if self.steps_taken() == 0 {
            self.inputs.announce(&self.stepper.machine, monitor);
            self.inputs.remark(monitor);
            self.settings.announce_units(&self.wrt, &self.inputs, monitor);
        }
        self.stepper.drive_on(steps, monitor).await?;
        self.check_retired().await
    }

    /// The device that the run was compiled for: the CPU path, if the job needed float64.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The number of steps so far.
    pub fn steps_taken(&self) -> usize {
        self.stepper.taken()
    }

    /// The goal's value before each step so far. Waits for the device.
    pub fn losses(&mut self) -> Result<&[f32]> {
        self.losses_async().block_on()
    }

    /// [`losses`](Self::losses), without blocking the calling thread.
    pub async fn losses_async(&mut self) -> Result<&[f32]> {
        self.collect().await.map(|()| self.stepper.losses())
    }

    /// The independent samples whose loss or gradient has become NaN or infinite. Each stays at its last point with a
    /// finite loss, until a [`restart`](Self::restart), while the others go on. Waits for the device.
    ///
    /// So that no such sample passes for a result, reading the run fails until this call has named it.
    pub fn retired(&mut self) -> Result<Vec<usize>> {
        self.retired_async().block_on()
    }

    /// [`retired`](Self::retired), without blocking the calling thread.
    pub async fn retired_async(&mut self) -> Result<Vec<usize>> {
        self.stepper.collect().await?;
        let retired = self.retired_rows();
        self.known_retired = retired.len();
        Ok(retired)
    }

    /// Whether every sample that is not retired has met the [tolerance](crate::Optimization::tolerance), so that more
    /// steps change nothing until the loss does. Waits for the device.
    pub fn settled(&mut self) -> Result<bool> {
        self.settled_async().block_on()
    }

    /// [`settled`](Self::settled), without blocking the calling thread.
    pub async fn settled_async(&mut self) -> Result<bool> {
        self.collect().await.map(|()| self.stepper.all_have_ended())
    }

    /// An input after the steps so far, or at its best if the job keeps that. Waits for the device.
    ///
    /// `name` may also be an output or any other tensor of the model, which is then computed at those inputs. The first
    /// read of each such tensor compiles a forward pass.
    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        self.read_async(name).block_on()
    }

    /// [`read`](Self::read), without blocking the calling thread on the device. Dropping the future leaves the run as
    /// it was.
    pub async fn read_async(&mut self, name: &str) -> Result<Tensor> {
        let is_computed = !self.inputs.given.contains_key(name) && self.inputs.model.has_tensor(name);
        if !is_computed {
            self.inputs.get(name)?;
        }
        self.collect().await?;
        if is_computed { self.compute(name).await } else { Ok(self.points(&[name.into()]).await?.remove(0)) }
    }

    /// Replaces an input, or an array that the goal or the bounds read, by one of the same shape.
    ///
    /// An input that changes gets this as its new start, around which its radii then lie. The optimiser keeps its
    /// momentum; the best iterate so far, and the history of L-BFGS, are forgotten, and samples that had settled go on.
    /// It may wait for the queued steps, and so may a change of bounds or of a radius.
    pub fn set(&mut self, name: &str, array: impl Into<Tensor>) -> Result<()> {
        self.set_async(name, array).block_on()
    }

    /// [`set`](Self::set), without blocking the calling thread.
    pub async fn set_async(&mut self, name: &str, array: impl Into<Tensor>) -> Result<()> {
        let array = array.into();
        self.inputs.check_carried(name, &array, &self.stepper.machine)?;
        let inputs = self.inputs.with(name, array)?;
        for (input, constraints) in &self.settings.constraints {
            if input == name || constraints.arrays().any(|side| side == name) {
                constraints.check(input, &inputs, input == name)?;
            }
        }
        self.forget().await?;
        self.inputs = inputs;
        self.inputs.write(name, &mut self.stepper.machine)?;
        self.write_center(name)?;
        let constraints = self.settings.constraints.iter();
        let bounded = constraints.filter(|(_, constraints)| constraints.arrays().any(|side| side == name));
        for input in Vec::from_iter(bounded.map(|(input, _)| input.clone())) {
            self.move_inside(&input).await?;
        }
        // A loop that sets an array before each step should not pay for a write that changes nothing.
        if self.ports.free.values().any(|ports| ports.units.is_some()) { self.write_rate() } else { Ok(()) }
    }

    /// Sets the learning rate for the steps to come. It is taken as it is, not [fitted](crate::Optimization::fit_rate).
    /// It does not wait for the device, and samples that have settled stay so.
    pub fn set_learning_rate(&mut self, rate: f64) -> Result<()> {
        check_size("the learning rate", rate)?;
        self.settings.optimizer.set_learning_rate(rate);
        self.settings.fits_rate = Some(false);
        self.write_rate()
    }

    fn write_rate(&mut self) -> Result<()> {
        for (name, port) in self.ports.free.iter().filter_map(|(name, ports)| Some((name, ports.units?))) {
            let ones = || Tensor::full(self.inputs.get(name)?.tensor.shape(), 1.0);
            let units = self.settings.units(name, &self.inputs).map_or_else(ones, Ok)?;
            self.stepper.machine.write(port, units.data())?;
        }
        let rate = self.settings.optimizer.learning_rate();
        self.stepper.machine.write_tensor(self.ports.rate, &Tensor::from_f64([], [rate])?)
    }

    /// Starts again from the arrays as they were last given, with a fresh optimiser and no losses.
    /// It is also the way on after a loss or gradient that was not finite, or an index outside its axis.
    pub fn restart(&mut self) -> Result<()> {
        self.stepper.clear()?;
        self.changed_at = 0;
        self.known_retired = 0;
        self.inputs.given.keys().try_for_each(|name| self.inputs.write(name, &mut self.stepper.machine))?;
        if self.settings.keeps_earlier_points() {
            // The bounds may have changed since the start was checked against them.
            for name in Vec::from_iter(self.settings.constraints.keys().cloned()) {
                let start = self.inputs.get(&name)?.tensor.clone();
                self.write_inside(&name, &start)?;
            }
        }
        self.write_settings()
    }

    /// The GPU buffer that the steps update in place: the input's elements as `f32`, last axis fastest. Commands that
    /// are submitted to the device's queue after [`steps`](Self::steps) see those steps, and later steps see them.
    ///
    /// It is padded to 16 bytes, and has the usages `STORAGE`, `COPY_SRC` and `COPY_DST`. Under L-BFGS a write to it
    /// counts only as a trial, and a sample that has ended ignores it: use [`set`](Self::set) for those.
    ///
    /// It holds the latest point, which is not the result under L-BFGS, when the best iterate is kept, or for a sample
    /// that has settled or is retired. There is none on the CPU path, for an input that does not change, or for one
    /// that is too large for a single binding.
    #[cfg(feature = "wgpu-31")]
    pub fn buffer(&self, input: &str) -> Option<wgpu::Buffer> {
        self.stepper.machine.buffer(self.ports.free.get(input)?.input)
    }

    pub(crate) fn machine(&mut self) -> &mut Machine {
        &mut self.stepper.machine
    }

    /// What the steps so far have come to, for `rows` rows.
    pub(super) async fn finish(&mut self, rows: usize) -> Result<Batch> {
        self.stepper.collect().await?;
        let mut losses = self.stepper.losses().to_vec();
        let mut fates = self.stepper.fates().await?;
        if self.stepper.all_have_ended() {
            // The steps after the last row's end depend on timing, and changed nothing.
            losses.truncate(fates.iter().map(|fate| fate.steps).max().unwrap_or(0));
        } else if !fates.is_empty() && self.ports.free.values().any(|ports| ports.kept.is_some()) {
            // The last step may have left the goal's domain. One more shows that, and `kept` then holds each result.
            self.stepper.submit(1).await?;
            self.stepper.collect().await?;
            let ahead = fates.iter_mut().zip(self.stepper.fates().await?);
            ahead.filter(|(_, ahead)| ahead.status == Status::LossNotFinite).for_each(|(fate, ahead)| *fate = ahead);
            self.ports.free.values_mut().for_each(|ports| ports.iterate = ports.kept.take().unwrap_or(ports.iterate));
        }
        fates.resize(rows, Fate { status: Status::Running, steps: losses.len() });
        let names = self.wrt.clone();
        let inputs = self.points(&names).await?;
        Ok(Batch { inputs, losses, fates })
    }

    pub(super) fn has_shown_values(&self) -> bool {
        !self.shown.is_empty()
    }

    /// The values that a step shows when the inputs that change are `points`. That step ends the run.
    pub(super) async fn shown_at(mut self, points: &[Tensor]) -> Result<Vec<Tensor>> {
        let machine = &mut self.stepper.machine;
        for (name, point) in self.wrt.iter().zip(points) {
            self.inputs.get(name)?.port.iter().try_for_each(|&port| machine.write_tensor(port, point))?;
        }
        machine.submit(1).await?;
        machine.read_all(self.shown).await
    }

    fn retired_rows(&self) -> Vec<usize> {
        let statuses = self.stepper.statuses();
        (0..statuses.len()).filter(|&row| statuses[row].is_retired()).collect()
    }

    /// Waits for the steps so far, and fails if they have.
    async fn collect(&mut self) -> Result<()> {
        self.stepper.collect().await?;
        self.check_retired().await
    }

    /// Fails if no sample is left, or if one has been retired that the caller does not know of.
    async fn check_retired(&self) -> Result<()> {
        if self.retired_rows().len() == self.known_retired && !self.stepper.all_are_retired() {
            return Ok(());
        }
        let fates = self.stepper.fates().await?;
        let fault = match (&fates[..], describe_retired(&fates)) {
            ([only], _) => only.fault(),
            (_, Some(list)) if self.stepper.all_are_retired() => {
                Some(error!(NonFinite, "{list}").hint("restart the run"))
            }
            (_, list) => list.map(|list| {
                error!(NonFinite, "{list}").hint("the others go on, and can be read once `retired` has been asked")
            }),
        };
        fault.map_or(Ok(()), Err)
    }

    /// Drops what the step knows of the loss, which is about to change, and leaves the inputs at the iterate.
    async fn forget(&mut self) -> Result<()> {
        match self.return_to_iterate().await {
            // A step that failed goes on failing every read until a restart. The change may be what corrects it.
            Err(error) if error.kind() != ErrorKind::Device => Ok(()),
            other => other,
        }
    }

    async fn return_to_iterate(&mut self) -> Result<()> {
        if self.stepper.taken() > self.changed_at {
            // A line search spends its first step on its start. If it went back there each time, a loop that changes
            // the loss before every step would never move, so its first trial stands.
            let has_judged_a_trial = self.stepper.taken() > self.changed_at + 1;
            let machine = &mut self.stepper.machine;
            for ports in self.ports.free.values().filter(|ports| has_judged_a_trial && ports.iterate != ports.input) {
                let iterate = machine.read(ports.iterate).await?;
                machine.write_tensor(ports.input, &iterate)?;
            }
            self.stepper.forget_loss().await?;
            self.changed_at = self.stepper.taken();
        }
        Ok(())
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("wrt", &self.wrt).field("steps_taken", &self.steps_taken()).finish_non_exhaustive()
    }
}
