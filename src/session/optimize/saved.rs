//! What an optimisation keeps in its checkpoint, beside the machine: its batch size and its finished batches.

use std::ops::Range;

use super::{BatchResult, Optimization, Rule};
use crate::engine::Device;
use crate::error::{Result, error};
use crate::identity::Identity;
use crate::session::Monitor;
use crate::session::checkpoint::{Checkpoint, HostState, misfit, version_1};
use crate::session::constraints::Constraints;
use crate::session::job::Lowered;

impl Optimization {
    pub(super) fn open_checkpoint(&self, job: &Lowered, device: &Device, monitor: &mut Monitor) -> Result<Checkpoint> {
        Checkpoint::open(monitor, device, || self.identity(job), |file| file.optimize(&self.in_version_1(job)))
    }

    /// The steps are no part of it, so that a run can be extended.
    fn identity(&self, lowered: &Lowered) -> Identity {
        let Self { job, goal, wrt: _, rule: Rule { sign, optimizer, constraints, keep_best }, steps: _ } = self;
        let mut identity = Identity::new("optimize");
        job.model.identify(&mut identity);
        for (name, array) in &job.arrays {
            identity.array(format!("array/{name}"), array);
        }
        identity.set(if *sign < 0.0 { "maximize" } else { "minimize" }, goal);
        identity.list("wrt", &lowered.wrt);
        optimizer.identify(&mut identity);
        for (name, constraints) in constraints {
            constraints.identify(name, &mut identity);
        }
        identity.option("keep_best", *keep_best, false);
        identity
    }

    fn in_version_1<'a>(&self, job: &'a Lowered) -> version_1::Optimization<'a> {
        let mut arrays = Vec::new();
        for (name, given) in &job.inputs.given {
            let input = self.job.model.input(name).ok();
            if input.is_none_or(|input| input.is_floating()) {
                arrays.push(version_1::Array { name, tensor: &given.tensor, is_input: input.is_some() });
            }
        }
        let free = job.wrt.iter().filter(|&name| !job.values[name].is_constant()).map(|name| {
            let Constraints { linf, l2, bounds } = self.rule.constraints.get(name).cloned().unwrap_or_default();
            version_1::FreeInput { name, linf, l2, bounds }
        });
        version_1::Optimization {
            arrays,
            results: &job.wrt,
            free: free.collect(),
            samples: job.samples(),
            optimizer: self.rule.optimizer,
            keep_best: self.rule.keep_best,
        }
    }

    /// Puts what the next saves must hold into `host`.
    pub(super) fn remember(&self, job: &Lowered, batch_size: usize, finished: &[BatchResult], host: &mut HostState) {
        host.set_number("batch_size", batch_size);
        host.set_number("steps", self.steps);
        host.set_number("finished_batches", finished.len());
        // Earlier calls have put the others there.
        if let Some(BatchResult { inputs, losses }) = finished.last() {
            let batch = finished.len() - 1;
            for (name, input) in job.wrt.iter().zip(inputs) {
                host.set_array(format!("batch/{batch}/result/{name}"), input.clone());
            }
            host.set_array(format!("batch/{batch}/losses"), losses.clone());
        }
    }

    /// Those of `batches` that the checkpoint holds as finished. Fails if it has gone past the steps asked for.
    pub(super) fn finished_batches(
        &self,
        job: &Lowered,
        batches: &[Range<usize>],
        checkpoint: &Checkpoint,
    ) -> Result<Vec<BatchResult>> {
        if !checkpoint.resumed {
            return Ok(Vec::new());
        }
        let host = &checkpoint.host;
        let finished = host.number("finished_batches")?;
        let planned = host.number("steps")?;
        let taken = checkpoint.machine.as_ref().map_or(0, |machine| machine.losses.len());
        if taken > self.steps || finished > 0 && planned != self.steps {
            return Err(error!(Checkpoint, "the checkpoint is of a run of {planned} steps, not {}", self.steps));
        }
        // The last batch stays in its machine, even when it has ended.
        if finished >= batches.len() {
            return Err(misfit("it has more samples"));
        }
        if batches.len() > 1 && self.coupled(job).is_some() {
            return Err(misfit("it has fewer samples"));
        }
        let array = |name: String, shape: Vec<usize>| match host.array(&name)? {
            array if array.shape() == shape => Ok(array.clone()),
            array => Err(misfit(format_args!("its `{name}` has shape {:?}, not {shape:?}", array.shape()))),
        };
        let result = |(batch, samples): (usize, &Range<usize>)| {
            let inputs = job.wrt.iter().map(|name| {
                let mut shape = job.values[name].shape();
                shape.iter_mut().take(1).for_each(|len| *len = samples.len());
                array(format!("batch/{batch}/result/{name}"), shape)
            });
            let losses = array(format!("batch/{batch}/losses"), vec![self.steps])?;
            Ok(BatchResult { inputs: inputs.collect::<Result<_>>()?, losses })
        };
        batches[..finished].iter().enumerate().map(result).collect()
    }
}

/// The size of the batches that a job resumes with. It is saved, because the free memory that it follows from changes.
pub(super) fn batch_size(job: &Lowered, checkpoint: &Checkpoint) -> Result<Option<usize>> {
    if !checkpoint.resumed {
        return Ok(None);
    }
    match checkpoint.host.number("batch_size")? {
        size if size == job.samples() || (1..job.samples()).contains(&size) => Ok(Some(size)),
        size => Err(misfit(format_args!("it has batches of {size}, and the job {} samples", job.samples()))),
    }
}
