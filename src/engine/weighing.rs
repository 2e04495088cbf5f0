//! Whether a step is worth a GPU.

use super::{Device, Machine};
use crate::graph::Program;

/// What one core does in the three microseconds that a GPU takes to launch a kernel, at 20 GFLOP/s.
const FLOPS_IN_A_LAUNCH: u64 = 60_000;

/// A step with more elements than this in its graph is not tiny, and is not planned just to find that out.
const MOST_ELEMENTS: usize = 1 << 22;

impl Device {
    /// This device, or the CPU path if that would end `step` before a GPU had launched its kernels.
    pub(crate) fn or_cpu_for(self, step: &Program) -> Self {
        let elements = step.graph.reachable(&step.roots()).into_iter().map(|id| step.graph.node(id).len());
        if self.kind() == super::DeviceKind::Cpu || elements.sum::<usize>() > MOST_ELEMENTS {
            return self;
        }
        match Machine::cost(step, &self) {
            Ok(cost) if cost.flops < FLOPS_IN_A_LAUNCH * cost.kernels as u64 => {
                let reason = format!("a step is so small that {} would take longer to launch it", self.name());
                Self { passed_over: Some(reason), ..Self::cpu() }
            }
            _ => self,
        }
    }
}
