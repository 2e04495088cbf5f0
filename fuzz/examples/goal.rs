//! Any text as a goal, which is then differentiated and run.
#![no_main]

use backdrive::{Device, ModelBuilder, Result, Sliding, Tensor};

libfuzzer_sys::fuzz_target!(|goal: &str| {
    let _ = differentiate(goal);
});

fn differentiate(goal: &str) -> Result<()> {
    let net = ModelBuilder::new("tiny");
    let features = net.input("x", [1, 4, 4]).conv2d([3, 1, 2, 2], &[0.5; 12], &[0.0; 3], Sliding::new()).named("f");
    features.global_average_pool().named("y").softmax().output("p");
    let job = net.build()?.gradient(goal).input("x", Tensor::full([2, 1, 4, 4], 0.5)?);
    let job = if goal.contains("labels") { job.input("labels", Tensor::new([2], [0.0, 2.0])?) } else { job };
    job.run(&Device::cpu().with_max_memory(1 << 24)).map(drop)
}
