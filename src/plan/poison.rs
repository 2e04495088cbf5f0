//! Makes a kernel's omissions show in tests. A fresh buffer holds zeros, which is often the right answer.

use std::collections::BTreeSet;

use super::{Core, Expression, Format, Kernel, Plan, Step, Storage};

impl Plan {
    /// The plan with NaN written all over each buffer, just before a kernel of the step is to fill it.
    pub fn poisoned(mut self) -> Self {
        for kernel in std::mem::take(&mut self.step) {
            let logs = kernel.partly_written();
            let kept: Vec<_> = kernel.reads().into_iter().chain(logs).map(|slot| self.tensors[slot].buffer).collect();
            let buffers: BTreeSet<_> = kernel.writes().into_iter().map(|slot| self.tensors[slot].buffer).collect();
            for buffer in buffers.into_iter().filter(|buffer| !kept.contains(buffer)) {
                let len = self.buffers[buffer] / 4;
                let stores = vec![(self.tensors.len(), 0)];
                self.tensors.push(Storage { len, format: Format::F32, buffer, contents: None });
                let epilogue = Expression { steps: vec![Step::Scalar(f32::NAN)], stores, records: Vec::new() };
                self.step.push(Kernel { core: Core::Map, shape: vec![len], epilogue });
            }
            self.step.push(kernel);
        }
        self
    }
}
