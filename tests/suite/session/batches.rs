//! Jobs over the memory limit: the same results in smaller batches, or a refusal.

use std::ops::ControlFlow;

use backdrive::{Device, ErrorKind, Lbfgs, ModelBuilder, Monitor, Optimization, Result, Sgd, Tensor};

use super::{assert_close, devices, digit_model, digits, refusal, tensor};

const GOAL: &str = "cross_entropy(probabilities, labels) + 2 * mse(image, wanted) - sum(probabilities[:, 0]) / 9 + 5";

fn arrays(samples: usize) -> [(&'static str, Tensor); 3] {
    let labels: Vec<_> = (0..samples).map(|i| ((i + 3) % 10) as f32).collect();
    let wanted: Vec<_> = digits(samples).data().iter().rev().copied().collect();
    [
        ("image", digits(samples)),
        ("labels", tensor(&[samples], &labels)),
        ("wanted", tensor(&[samples, 28, 28, 1], &wanted)),
    ]
}

pub(super) fn optimization(samples: usize) -> Optimization {
    let top: Vec<_> = digits(samples).data().iter().map(|pixel| pixel + 0.02).collect();
    let job = digit_model().minimize(GOAL).inputs(arrays(samples)).input("top", tensor(&[samples, 28, 28, 1], &top));
    job.between("image", 0.0, "top").l2("image", 0.5).optimizer(Sgd::new(0.5).momentum(0.5)).steps(4)
}

/// The device with a limit that `compile` just exceeds.
pub(super) fn too_small<T>(device: &Device, compile: impl Fn(&Device) -> Result<T>) -> Device {
    let mut limits = std::iter::successors(Some(1 << 16), |bytes| Some(bytes + bytes / 8));
    let enough = limits.find(|&bytes| match compile(&device.clone().with_max_memory(bytes)) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => false,
        other => other.map(|_| true).unwrap(),
    });
    device.clone().with_max_memory(enough.unwrap() / 9 * 8)
}

/// The result of `run`, which must say that it worked in batches.
fn in_batches<T>(run: impl FnOnce(&mut Monitor) -> Result<T>) -> T {
    let mut notices = String::new();
    let result = run(&mut Monitor::new().on_notice(|text| notices += text)).unwrap();
    assert!(notices.contains("in batches"), "{notices}");
    result
}

#[test]
fn batches_give_what_the_whole_job_gives() {
    for device in devices() {
        let job = digit_model().evaluate().input("image", digits(7));
        let small = too_small(device, |device| job.compile(device));
        let (whole, parts) = (job.run(device).unwrap(), in_batches(|monitor| job.run_with(&small, monitor)));
        assert_eq!(parts.get("probabilities").unwrap().shape(), [7, 10]);
        assert_close(parts.get("probabilities").unwrap().data(), whole.get("probabilities").unwrap().data(), 1e-5);
    }

    // Jobs are split before a back end sees them, and a software adapter takes seconds to compile each of these.
    let device = &Device::cpu();
    let job = digit_model().gradient(GOAL).inputs(arrays(7));
    let small = too_small(device, |device| job.compile(device));
    let (whole, parts) = (job.run(device).unwrap(), in_batches(|monitor| job.run_with(&small, monitor)));
    assert_close(&[parts.value()], &[whole.value()], 1e-5);
    assert_close(parts.get("image").unwrap().data(), whole.get("image").unwrap().data(), 1e-5);

    for job in [optimization(7), optimization(7).keep_best(true), optimization(7).optimizer(Lbfgs::new(0.1).history(2))]
    {
        let small = too_small(device, |device| job.compile(device));
        let (whole, parts) = (job.run(device).unwrap(), in_batches(|monitor| job.run_with(&small, monitor)));
        assert_close(&parts.sample_losses, &whole.sample_losses, 1e-4);
        assert_close(&parts.losses, &whole.losses, 1e-4);
        assert_close(parts.inputs.get("image").unwrap().data(), whole.inputs.get("image").unwrap().data(), 1e-4);
    }
}

#[test]
fn samples_that_depend_on_each_other_are_not_split() {
    let cpu = Device::cpu();
    for goal in [
        "max(probabilities)",
        "sum(probabilities) ^ 2",
        "mse(probabilities, mean(probabilities))",
        "mse(probabilities[1:], probabilities[:-1])",
        "sum(probabilities[:, None] * probabilities[None, :])",
    ] {
        let job = digit_model().gradient(goal).input("image", digits(7));
        let error = refusal(job.run(&too_small(&cpu, |device| job.compile(device))), &["depend", "would fit"]);
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    }
    refusal(optimization(7).run(&cpu.with_max_memory(1000)), &["one sample", "allow it"]);
}

#[test]
fn a_stopped_job_keeps_the_samples_that_it_did_not_reach() {
    let job = optimization(7);
    let small = too_small(&Device::cpu(), |device| job.compile(device));
    let stop = |done| if done > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let done = job.run_with(&small, &mut Monitor::new().on_progress(|progress| stop(progress.done))).unwrap();
    let (image, start) = (done.inputs.get("image").unwrap().data(), digits(7));
    assert!(image[..784] != start.data()[..784] && image[6 * 784..] == start.data()[6 * 784..]);
}

#[test]
fn a_batch_past_the_limit_of_elements_names_the_samples_that_fit() {
    // A sample's outer product has 2²⁴ elements, and a tensor may have 2³¹ − 1.
    let net = ModelBuilder::new("outer");
    let x = net.input("x", [4096]);
    (x.reshape(&[4096, 1]) * x.reshape(&[1, 4096])).output("y");
    let (model, x) = (net.build().unwrap(), Tensor::full([200, 4096], 1.0).unwrap());
    refusal(model.evaluate().input("x", x.clone()).run(&Device::cpu()), &["limit", "127 samples"]);
    refusal(model.gradient("sum(y)").input("x", x).run(&Device::cpu()), &["limit", "127 samples"]);
}
