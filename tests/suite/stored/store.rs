//! Writes a job's checkpoint. It uses only what the first release had, so any release can write its own format.

use std::ops::ControlFlow;
use std::path::Path;

use backdrive::{Device, Monitor, Precision};

use super::jobs::{Job, Saved, Task};

pub fn store(job: &Job, path: &Path) {
    let task = (job.task)().unwrap();
    let (device, stop) = match job.saved {
        Saved::At(stop) => (Device::cpu(), stop),
        Saved::InBatchesAt(stop) => (just_too_small(&task), stop),
        Saved::InHalfAt(stop) => (Device::gpu().unwrap().with_precision(Precision::F16), stop),
        Saved::Finished(_) => return drop(task.run(&Device::cpu(), &mut Monitor::new().checkpoint(path)).unwrap()),
    };
    assert_eq!(device.precision() == Precision::F16, job.saved == Saved::InHalfAt(stop), "the adapter lacks f16");
    // A run's first report comes after one step, and its later ones at no fixed step. So go on one step at a time.
    let mut reached = 0;
    while reached < stop {
        let before = reached;
        let mut monitor = Monitor::new().checkpoint(path).on_progress(|progress| {
            reached = progress.done.max(reached);
            if progress.done > before { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        task.run(&device, &mut monitor).unwrap();
    }
}

/// The CPU path with one byte less than the whole job needs.
fn just_too_small(task: &Task) -> Device {
    let Task::Optimize(job) = task else { panic!("only `optimize` is cut by memory here") };
    let limits: Vec<u64> = (0..1 << 20).collect();
    let enough = limits.partition_point(|&bytes| job.compile(&Device::cpu().with_max_memory(bytes)).is_err());
    Device::cpu().with_max_memory(limits[enough - 1])
}
