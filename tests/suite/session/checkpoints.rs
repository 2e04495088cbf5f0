//! Stopping a job and going on from its checkpoint.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use backdrive::{
    Adam, Device, ErrorKind, Lbfgs, Model, ModelBuilder, Monitor, Optimization, Optimized, Preprocess, Result, Tensor,
};

use super::batches::{optimization, too_small};
use super::{assert_close, devices, digits, plain, refusal, tensor};

/// Runs until the first report of `stop` or more steps.
fn until(stop: usize, job: &Optimization, device: &Device, path: &Path) -> Result<Optimized> {
    let decide = |done| if done >= stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    job.run_with(device, &mut Monitor::new().checkpoint(path).on_progress(|progress| decide(progress.done)))
}

#[track_caller]
fn assert_same_bits(a: &Optimized, b: &Optimized) {
    let bits = |done: &Optimized| {
        let values = done.inputs.iter().flat_map(|(_, input)| input.data()).chain(&done.losses);
        values.map(|value| value.to_bits()).collect::<Vec<_>>()
    };
    assert!(bits(a) == bits(b));
}

#[test]
fn a_resumed_run_ends_on_the_same_bits() {
    for device in devices() {
        let job = plain(&[3]).minimize("sum(x ^ 4 * (x + 3))").input("x", tensor(&[3], &[1.0, -0.7, 2.0])).l2("x", 2.0);
        let adam = job.clone().optimizer(Adam::new(0.3)).keep_best(true);
        for job in [adam, job.optimizer(Lbfgs::new(0.01).history(2))] {
            let (folder, job) = (tempfile::tempdir().unwrap(), job.steps(20));
            let (path, unbroken) = (folder.path().join("run"), job.run(device).unwrap());
            assert_eq!(until(1, &job, device, &path).unwrap().losses.len(), 1);
            assert_eq!(until(usize::MAX, &job.clone().steps(9), device, &path).unwrap().losses.len(), 9);
            assert_eq!(until(1, &job, device, &path).unwrap().losses.len(), 9, "it must go on, not start again");
            assert_same_bits(&until(usize::MAX, &job, device, &path).unwrap(), &unbroken);
        }
    }
}

#[test]
fn a_run_goes_on_in_another_precision() {
    let Some(half) = crate::gpu_in_halves() else { return };
    let cpu = Device::cpu();
    let job = plain(&[2]).minimize("sum(x ^ 4)").input("x", tensor(&[2], &[1.0, -0.7])).optimizer(Adam::new(0.1));
    let folder = tempfile::tempdir().unwrap();
    let go_on = |steps, device| until(usize::MAX, &job.clone().steps(steps), device, &folder.path().join("run"));
    go_on(3, &cpu).unwrap();
    go_on(6, &half).unwrap();
    assert_close(&go_on(9, &cpu).unwrap().losses, &job.clone().steps(9).run(&cpu).unwrap().losses, 1e-5);
}

#[test]
fn a_run_in_batches_resumes_with_the_same_batches() {
    let (folder, job, cpu) = (tempfile::tempdir().unwrap(), optimization(7), Device::cpu());
    let (path, small) = (folder.path().join("run"), too_small(&cpu, |device| job.compile(device)));
    for stop in [1, 4, 5] {
        until(stop, &job, &small, &path).unwrap();
    }
    refusal(until(usize::MAX, &job.clone().steps(9), &small, &path), &["4 steps, not 9"]);
    assert_same_bits(&until(usize::MAX, &job, &cpu, &path).unwrap(), &job.run(&small).unwrap());
}

/// The device logs 16,384 losses in a ring, which a checkpoint does not hold.
#[test]
fn a_run_resumes_past_the_end_of_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let cpu = Device::cpu();
    let job = plain(&[1]).minimize("sum(x)").input("x", tensor(&[1], &[1.0]));
    until(usize::MAX, &job.clone().steps(16_390), &cpu, &path).unwrap();
    let job = job.steps(16_400);
    assert_same_bits(&until(usize::MAX, &job, &cpu, &path).unwrap(), &job.run(&cpu).unwrap());
}

/// Saves a job on `model`, which `same` must resume and each of `others` must refuse.
#[track_caller]
fn assert_told_apart(model: &Model, same: &Model, others: &[Model], shape: &[usize]) {
    let folder = tempfile::tempdir().unwrap();
    let run = |model: &Model| {
        let input = model.inputs()[0].name();
        let job = model.minimize(format!("sum({input})")).input(input, Tensor::full(shape, 0.5).unwrap());
        until(usize::MAX, &job.steps(1), &Device::cpu(), &folder.path().join("run"))
    };
    run(model).unwrap();
    run(same).unwrap();
    for other in others {
        refusal(run(other), &["another job"]);
    }
}

#[test]
fn a_built_model_is_known_by_its_layers_weights_and_preprocessing() {
    let build = |name: &str, weight: f32, slope: f32| {
        let net = ModelBuilder::new(name);
        net.input("x", [2]).dense(&[1.0, weight], &[0.0]).leaky_relu(slope).output("y");
        net.build().unwrap()
    };
    let model = build("one", 2.0, 0.1);
    let shifted = model.clone().with_preprocess(Preprocess::new().mean([0.5]));
    let others = [build("one", 3.0, 0.1), build("one", 2.0, 0.2), shifted];
    assert_told_apart(&model, &build("renamed", 2.0, 0.1), &others, &[1, 2]);
}

#[test]
fn a_timm_model_is_known_by_its_weights_and_configuration() {
    let source = Path::new("tests/data/timm/resnet");
    let config = fs::read_to_string(source.join("config.json")).unwrap();
    let weights = fs::read(source.join("model.safetensors")).unwrap();
    let load = |config: &str, weights: &[u8]| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.json"), config).unwrap();
        fs::write(folder.path().join("model.safetensors"), weights).unwrap();
        Model::load(folder.path()).unwrap()
    };
    let mut retrained = weights.clone();
    retrained[weights.len() - 4] ^= 1;
    let others = [load(&config, &retrained), load(&config.replace("\"avg\"", "\"max\""), &weights)];
    assert_told_apart(&Model::load(source).unwrap(), &load(&config, &weights), &others, &[1, 3, 8, 8]);
}

#[test]
fn foreign_and_damaged_files_are_refused_and_left_alone() {
    let (folder, job, cpu) = (tempfile::tempdir().unwrap(), optimization(1), Device::cpu());
    let path = folder.path().join("run");
    until(usize::MAX, &job, &cpu, &path).unwrap();
    let good = fs::read(&path).unwrap();
    let refused = |job: &Optimization, bytes: &[u8], words: &str| {
        fs::write(&path, bytes).unwrap();
        assert_eq!(refusal(until(usize::MAX, job, &cpu, &path), &[words, "left alone"]).kind(), ErrorKind::Checkpoint);
        assert!(fs::read(&path).unwrap() == bytes);
    };
    refused(&job.clone().optimizer(Adam::new(0.5)), &good, "another job, which differs in `momentum`, `optimizer`");
    refused(&job.clone().l2("image", 0.6), &good, "`l2/image`");
    refused(&job.clone().input("wanted", digits(1)), &good, "`array/wanted`");
    refused(&job.clone().steps(3), &good, "4 steps, not 3");
    refused(&job, b"", "no backdrive checkpoint");
    refused(&job, b"my notes", "no backdrive checkpoint");
    for (at, words) in [(21, "version"), (40, "damaged"), (good.len() / 2, "damaged"), (good.len() - 1, "damaged")] {
        let mut flipped = good.clone();
        flipped[at] ^= 4;
        refused(&job, &flipped, words);
        refused(&job, &good[..at], "damaged");
    }
    refusal(until(1, &job, &cpu, &folder.path().join("absent/run")), &["folder does not exist"]);
}
