//! What a step may cost the host.

use std::sync::atomic::Ordering::Relaxed;

use crate::benchmark::Workload;
use crate::engine::device::Processor;
use crate::engine::{Device, Machine};
use crate::graph::Graph;

#[test]
fn many_steps_take_two_passes_and_no_readback_or_allocation() {
    let device = Device::gpu().unwrap();
    let Processor::Gpu(gpu) = &device.processor else { panic!("not a GPU") };
    let counts =
        || [&gpu.counters.passes, &gpu.counters.readbacks, &gpu.counters.buffers].map(|count| count.load(Relaxed));
    // The first two submits are sized before any is timed, so a busy machine cannot change the count.
    for (name, steps) in [("mlp-1", 50), ("cnn-1", 20)] {
        let mut run = Workload::named(name).unwrap().compile(&device).unwrap();
        let before = counts();
        run.steps(steps).unwrap();
        let after = counts();
        assert!((1..=2).contains(&(after[0] - before[0])), "{name}: {} passes", after[0] - before[0]);
        assert_eq!(after[1..], before[1..]);
        let losses = run.losses().unwrap();
        assert!(losses.len() == steps && losses[steps - 1] < losses[0]);
        assert!(counts()[1] > after[1], "the counter misses readbacks");
    }
}

#[test]
fn a_small_classifier_takes_three_dispatches() {
    for software in [true, false] {
        let (graph, device) =
            (Graph::new(), super::gpu(|profile| (profile.software, profile.bindings) = (software, 24)));
        let program = Workload::named("mlp-1").unwrap().optimization().unwrap().program(&graph).unwrap();
        let plan = crate::engine::compile::plan(&program, &device).unwrap().0;
        assert!(Machine::cost(&program, &device).unwrap().kernels <= 3, "{plan}");
    }
}

#[test]
fn only_a_tiny_step_is_taken_from_the_gpu() {
    for (name, is_tiny) in [("mlp-1", true), ("mlp-4096", false), ("cnn-1", false)] {
        let graph = Graph::new();
        let program = Workload::named(name).unwrap().optimization().unwrap().program(&graph).unwrap();
        let device = super::gpu(|profile| profile.software = false).or_cpu_for(&program);
        assert_eq!(device.kind() == crate::DeviceKind::Cpu, is_tiny, "{name}");
        assert_eq!(device.why_no_gpu().is_some_and(|why| why.contains("so small")), is_tiny, "{name}");
    }
}
