//! Whole steps and single kernels, on the GPU path beside the CPU path.

use std::time::{Duration, Instant};

use backdrive::benchmark::Workload;
use backdrive::{Device, DeviceKind};
use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};

fn workloads(criterion: &mut Criterion) {
    let (gpu, cpu) = (Device::gpu().expect("the benchmark needs an adapter"), Device::cpu());
    let hardware = gpu.kind() == DeviceKind::Gpu;
    println!("gpu: {}{}\ncpu: {}\n", gpu.name(), if hardware { "" } else { ", a software adapter" }, cpu.name());
    for workload in Workload::ALL.iter().filter(|workload| hardware || workload.name != "style-full") {
        let mut group = criterion.benchmark_group(format!(
            "{}/{}",
            if workload.is_kernel { "kernel" } else { "step" },
            workload.name
        ));
        group.sampling_mode(SamplingMode::Flat).sample_size(10);
        group.warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
        for (label, device) in [("gpu", &gpu), ("cpu", &cpu)] {
            // Compiled on first use, so that a filtered run pays only for what it times.
            let mut run = None;
            group.bench_function(label, |bencher| {
                let run = run.get_or_insert_with(|| {
                    let mut run = workload.compile(device).unwrap();
                    run.steps(1).and_then(|()| run.losses().map(drop)).unwrap();
                    run
                });
                bencher.iter_custom(|steps| {
                    let start = Instant::now();
                    run.steps(steps as usize).and_then(|()| run.losses().map(drop)).unwrap();
                    start.elapsed()
                });
            });
        }
    }
}

criterion_group!(benches, workloads);
criterion_main!(benches);
