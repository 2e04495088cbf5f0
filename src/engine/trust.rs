//! What becomes of a job whose kernels a GPU computes wrongly.

use super::{Device, Executor, Machine};
use crate::error::Result;
use crate::gpu::{Verdict, notices};
use crate::graph::{Port, Program};
use crate::plan::Plan;

impl Machine {
    /// This machine, if its kernels are right. Otherwise one on the CPU path if `auto` chose the GPU, or else an error.
    pub(super) fn checked(mut self, program: &Program, plan: &Plan, device: &Device) -> Result<Self> {
        let Executor::Gpu(executor) = &mut self.executor else { return Ok(self) };
        let started = program.inputs.iter().filter(|(_, start)| start.is_some());
        let started: Vec<Port> = started.map(|(input, _)| program.graph.value(*input).port()).collect();
        let unset = self.ports.iter().filter(|(port, _)| matches!(port, Port::Input(_)) && !started.contains(port));
        let unset = unset.flat_map(|(_, place)| &place.pieces).map(|piece| piece.0);
        let settings: Vec<_> = unset.filter(|slot| !self.step_writes.contains(slot)).collect();
        match (executor.check(plan, &settings)?, &device.distrust) {
            (Verdict::NotNeeded, _) => Ok(self),
            (Verdict::Passed, _) => self.write_starts(program).map(|()| self),
            (Verdict::Failed(fault), None) => Err(fault.into_error()),
            (Verdict::Failed(fault), Some(distrust)) => {
                notices::post(format!("the job runs on the CPU path instead, because {}", fault.summary));
                distrust.get_or_init(|| fault.summary);
                drop(self);
                Self::compile(program, device)
            }
        }
    }
}
