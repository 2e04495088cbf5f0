//! What an optimisation comes to: its batches joined, and the goal and the model's outputs at the result.

use crate::engine::Device;
use crate::error::Result;
use crate::graph::Value;
use crate::search::Monitor;
use crate::search::job::Lowered;
use crate::search::job::batches::Joined;
use crate::search::job::samples::Role;
use crate::search::{Fate, Status};
use crate::tensor::Tensor;
use crate::tensor::Tensors;

/// The most samples that a message names.
const NAMED: usize = 8;

/// The result of [`Optimization::run`](super::Optimization::run).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Optimized {
    /// The inputs that were free to change.
    pub inputs: Tensors,
    /// The goal's value before each step. A job that was stopped before its last batch began has none.
    pub losses: Vec<f32>,
    /// The time that this call spent on steps.
    pub seconds: f64,
    /// The goal's value at `inputs`. A job that ran in batches and was stopped has none, nor any outputs.
    pub loss: Option<f32>,
    /// Each sample's term of `loss`; a mean over the samples keeps its divisor. If there is one sample, or the samples
    /// depend on each other, this holds `loss` alone.
    pub sample_losses: Vec<f32>,
    /// The model's outputs at `inputs`. If they cannot be computed there are none, and a notice says why.
    pub outputs: Tensors,
    /// The samples whose loss or gradient became NaN or infinite. Each has its last point with a finite loss, or its
    /// best if that is kept, or its start if it had none.
    pub retired: Vec<usize>,
    /// Whether every other sample met the [tolerance](super::Optimization::tolerance).
    pub settled: bool,
}

/// What became of one batch of samples.
pub(super) struct Batch {
    /// In the order of `wrt`.
    pub inputs: Vec<Tensor>,
    pub losses: Vec<f32>,
    /// One for each row.
    pub fates: Vec<Fate>,
}

impl Batch {
    /// A batch of this many rows that stays as it was given.
    pub fn unbegun(job: &Lowered, rows: usize) -> Self {
        let inputs = job.wrt.iter().filter_map(|name| job.inputs.tensor(name)).cloned().collect();
        Self { inputs, losses: Vec::new(), fates: vec![Fate { status: Status::Running, steps: 0 }; rows] }
    }

    pub fn has_ended(&self) -> bool {
        self.fates.iter().all(|fate| fate.status != Status::Running)
    }
}

impl Optimized {
    /// The result of a search that has no steps of its own.
    pub(super) fn without_steps(inputs: Tensors, seconds: f64) -> Self {
        let outputs = Tensors::default();
        Self {
            inputs,
            losses: Vec::new(),
            seconds,
            loss: None,
            sample_losses: Vec::new(),
            outputs,
            retired: Vec::new(),
            settled: false,
        }
    }

    /// Puts the batches together. Fails if every sample was retired.
    pub(super) fn join(names: &[String], batches: Vec<Batch>, seconds: f64) -> Result<Self> {
        let fates: Vec<_> = batches.iter().flat_map(|batch| batch.fates.iter().copied()).collect();
        let retired: Vec<_> = (0..fates.len()).filter(|&row| fates[row].status.is_retired()).collect();
        if let Some(fault) = fates.first().and_then(|fate| fate.fault()).filter(|_| retired.len() == fates.len()) {
            return Err(if fates.len() > 1 { fault.at("every sample was retired; for the first") } else { fault });
        }
        // A batch that has ended goes on counting with its last loss.
        let cut_short = batches.iter().filter(|batch| !batch.has_ended()).map(|batch| batch.losses.len()).min();
        let steps = cut_short.or(batches.iter().map(|batch| batch.losses.len()).max()).unwrap_or(0);
        let term = |batch: &Batch, step: usize| batch.losses.get(step).or(batch.losses.last()).copied();
        let losses = (0..steps).map(|step| batches.iter().filter_map(|batch| term(batch, step)).sum()).collect();
        let settled = batches.iter().all(Batch::has_ended);

        let mut inputs = vec![Joined::default(); names.len()];
        for batch in batches {
            inputs.iter_mut().zip(batch.inputs).for_each(|(input, part)| input.add(part, Role::Along(0)));
        }
        let inputs = names.iter().zip(inputs).map(|(name, input)| Ok((name.clone(), input.finish()?)));
        let inputs = Tensors(inputs.collect::<Result<_>>()?);
        let outputs = Tensors::default();
        Ok(Self { inputs, losses, seconds, loss: None, sample_losses: Vec::new(), outputs, retired, settled })
    }

    /// Adds the losses and the outputs at the result. `losses` has one for each row.
    pub(super) async fn evaluate<'g>(
        &mut self,
        job: &Lowered<'g>,
        losses: Value<'g>,
        device: &Device,
        monitor: &mut Monitor<'_>,
    ) -> Result<()> {
        let mut job = job.clone();
        for (name, result) in self.inputs.iter() {
            if let Some(given) = job.inputs.given.get_mut(name) {
                given.tensor = result.clone();
            }
        }
        job.wrt.clear();
        let model = job.inputs.model.clone();
        let names: Vec<_> = model.outputs().iter().map(|output| output.name()).collect();
        let with_outputs = async {
            job.roots = [vec![losses], job.lower(&names)?].concat();
            job.evaluate(device).await
        };
        let results = match with_outputs.await {
            Ok(results) => results,
            // A goal on an inner tensor may need neither all of the inputs nor all of the operators.
            Err(error) => {
                let _ = job.graph.check();
                monitor.notice(format_args!("the result has none of the model's outputs: {}", error.message()));
                job.roots = vec![losses];
                job.evaluate(device).await?
            }
        };
        self.set_values(&job, results, monitor);
        Ok(())
    }

    /// `results` has the loss of each row, and then the model's outputs if they are known.
    pub(super) fn set_values(&mut self, job: &Lowered, mut results: Vec<Tensor>, monitor: &mut Monitor) {
        self.sample_losses = results.remove(0).into_data();
        let names = job.inputs.model.outputs().iter().map(|output| output.name().to_owned());
        self.outputs = Tensors(names.zip(results).collect());
        let loss = self.sample_losses.iter().copied().map(f64::from).sum::<f64>() as f32;
        if !loss.is_finite() && self.retired.is_empty() {
            monitor.notice(format_args!("the goal is {loss} at the result"));
        }
        self.loss = Some(loss);
    }
}

/// Names the samples that were retired, if there are any.
pub(super) fn describe_retired(fates: &[Fate]) -> Option<String> {
    let faults: Vec<_> = fates.iter().enumerate().filter_map(|(sample, fate)| Some((sample, fate.fault()?))).collect();
    let named = faults.iter().take(NAMED).map(|(sample, fault)| format!("sample {sample}: {}", fault.message()));
    let more = if faults.len() > NAMED { "; and more" } else { "" };
    let list = named.collect::<Vec<_>>().join("; ");
    (!faults.is_empty())
        .then(|| format!("{} of the {} samples had to be retired ({list}{more})", faults.len(), fates.len()))
}
