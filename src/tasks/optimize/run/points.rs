//! Reads a run's result so far, and computes the model's tensors there.

use super::Run;
use crate::engine::Unchecked;
use crate::error::{Result, ensure};
use crate::graph::{Graph, Port};
use crate::search::job::{Inputs, Job};
use crate::search::{Status, not_finite};
use crate::tasks::optimize::step::FreePorts;
use crate::tensor::Tensor;

impl Run {
    /// The given arrays `names`, with the free ones as the collected steps have left them.
    pub(super) async fn points(&mut self, names: &[String]) -> Result<Vec<Tensor>> {
        let free: Vec<FreePorts> = names.iter().filter_map(|name| self.ports.free.get(name).copied()).collect();
        let kept: Vec<Port> = free.iter().filter_map(|ports| ports.kept).collect();
        let stepped = self.stepper.taken() > self.changed_at;
        let points = if self.settings.keep_best && stepped && !kept.is_empty() {
            // The last iterate has not been evaluated yet, and may be the best.
            self.stepper.read_ahead(&kept).await?
        } else {
            let ports: Vec<_> = free.iter().map(|ports| if stepped { ports.iterate } else { ports.input }).collect();
            let latest = self.stepper.machine.read_all(ports).await?;
            if kept.is_empty() || self.stepper.statuses().iter().all(|&status| status == Status::Running) {
                latest
            } else {
                let kept = self.stepper.machine.read_all(kept).await?;
                let merged = |(latest, kept)| with_ended_rows(latest, kept, self.stepper.statuses());
                latest.iter().zip(&kept).map(merged).collect::<Result<_>>()?
            }
        };
        let mut points = points.into_iter();
        let point = |name: &String| match self.ports.free.get(name).and_then(|_| points.next()) {
            Some(point) if point.data().iter().all(|value| value.is_finite()) => Ok(point),
            Some(_) => Err(not_finite(&format!("`{name}`"), self.stepper.taken())),
            None if self.stepper.machine.is_in_doubles() => Ok(self.inputs.get(name)?.tensor.clone()),
            None => Ok(self.inputs.get(name)?.tensor.rounded()),
        };
        names.iter().map(point).collect()
    }

    /// The model's tensor `name` at the inputs that [`points`](Self::points) gives.
    pub(super) async fn compute(&mut self, name: &str) -> Result<Tensor> {
        let is_input = |name: &&String| self.inputs.model.input(name).is_ok();
        let names: Vec<_> = self.inputs.given.keys().filter(is_input).cloned().collect();
        let points = self.points(&names).await?;
        // There is a second round only if the device has just become the CPU path. No graph may be held across an
        // await here, or the future of a read could not be sent to another thread.
        let (machine, inputs) = loop {
            if self.forward.contains_key(name) {
                break self.forward.get_mut(name).ok_or_else(|| self.inputs.model.unknown_tensor(name, &[]))?;
            }
            let (unchecked, inputs) = self.forward_pass(name, &names, &points)?;
            self.forward.extend(unchecked.check().await?.map(|machine| (name.into(), (machine, inputs))));
        };
        for (name, point) in names.iter().zip(points) {
            let given = inputs.get(name)?;
            ensure!(
                given.port.is_some() || given.tensor.data() == point.data(),
                Input,
                "`{name}` decides a shape, and has changed"
            );
            given.port.iter().try_for_each(|&port| machine.write_tensor(port, &point))?;
        }
        machine.submit(1).await?;
        machine.read(Port::Output(0)).await
    }

    /// A machine that computes the tensor `wanted` from inputs of the shapes of `arrays`, with those inputs' ports.
    fn forward_pass(&self, wanted: &str, names: &[String], arrays: &[Tensor]) -> Result<(Unchecked, Inputs)> {
        let mut job = Job::new(&self.inputs.model);
        job.arrays.extend(names.iter().cloned().zip(arrays.iter().cloned()));
        let graph = Graph::new();
        let job = job.tensors(&graph, &[wanted])?;
        Ok((Unchecked::new(&job.forward(), &self.device)?, job.inputs))
    }
}

/// `latest`, with the rows that have ended taken from `kept`.
fn with_ended_rows(latest: &Tensor, kept: &Tensor, statuses: &[Status]) -> Result<Tensor> {
    let each = latest.data().len() / statuses.len();
    let row = |(row, &status): (usize, &Status)| {
        let source = if status == Status::Running { latest } else { kept };
        source.part([each], row * each..(row + 1) * each)
    };
    Tensor::joined(latest.shape(), &statuses.iter().enumerate().map(row).collect::<Result<Vec<_>>>()?)
}
