//! The library as a guest in a process that forks, and that uses rayon itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use backdrive::{Device, ErrorKind, Model, Result, Run, Tensor};

unsafe extern "C" {
    fn fork() -> i32;
    fn waitpid(process: i32, status: *mut i32, options: i32) -> i32;
    safe fn alarm(seconds: u32) -> u32;
    safe fn _exit(status: i32) -> !;
}

/// Only a child that hangs takes this long.
const PATIENCE_SECONDS: u32 = 120;

/// Starts the calling test again in a process of its own, where no other test can hold a lock during a fork.
fn in_a_process_of_its_own(test: impl FnOnce()) {
    const MARK: &str = "BACKDRIVE_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    let output = command.env(MARK, "1").env("RAYON_NUM_THREADS", "3").output().unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains("1 passed");
    assert!(passed, "{}", String::from_utf8_lossy(&output.stderr));
}

#[track_caller]
fn in_a_forked_child(work: impl FnOnce()) {
    // SAFETY: no other test runs in this process.
    let child = unsafe { fork() };
    if child == 0 {
        alarm(PATIENCE_SECONDS);
        _exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
    }
    let mut status = -1;
    // SAFETY: `status` may be written.
    unsafe { waitpid(child, &mut status, 0) };
    assert_eq!(status, 0, "the child failed or hung");
}

fn compile(device: &Device, batch: usize) -> Result<Run> {
    let model = Model::from_bytes(include_bytes!("../../assets/digits.onnx"))?;
    let images = Tensor::full([batch, 28, 28, 1], 0.1)?;
    model.minimize("cross_entropy(probabilities, 3)").input("image", images).compile(device)
}

fn after(steps: usize, run: &mut Run) -> Tensor {
    run.steps(steps).unwrap();
    run.read("image").unwrap()
}

#[test]
fn the_cpu_path_works_in_a_forked_child() {
    in_a_process_of_its_own(|| {
        // This batch is enough work to be shared among threads.
        let compiled = || compile(&Device::cpu(), 64).unwrap();
        let expected = after(3, &mut compiled());
        let mut inherited = compiled();
        inherited.steps(1).unwrap();
        in_a_forked_child(|| {
            assert!(Device::cpu().name().contains("3 threads"));
            assert!(after(2, &mut inherited) == expected);
            in_a_forked_child(|| assert!(after(3, &mut compiled()) == expected));
        });
        assert!(after(2, &mut inherited) == expected);
        rayon::ThreadPoolBuilder::new().build_global().expect("the global pool is left for the host to make");
    });
}

#[test]
fn the_gpu_path_tells_a_forked_child_to_spawn() {
    in_a_process_of_its_own(|| {
        let device = Device::gpu().expect("the tests need an adapter");
        let mut run = compile(&device, 1).unwrap();
        run.steps(1).unwrap();
        let mut parents = Some((device, run));
        in_a_forked_child(|| {
            let (device, mut run) = parents.take().unwrap();
            let image = Tensor::full([1, 28, 28, 1], 0.5).unwrap();
            let errors = [
                run.read("image").err(),
                run.set("image", image).err(),
                run.steps(1).err(),
                compile(&device, 1).err(),
                Device::gpu().err(),
            ];
            for error in errors.map(Option::unwrap) {
                assert!(error.kind() == ErrorKind::Device && error.to_string().contains("spawn"), "{error}");
            }
            drop((run, device));
            after(1, &mut compile(&Device::cpu(), 1).unwrap());
        });
        after(1, &mut parents.unwrap().1);
    });
}

#[test]
fn a_forked_child_may_open_a_gpu_if_its_parent_has_only_listed_them() {
    in_a_process_of_its_own(|| {
        assert!(!Device::adapters().is_empty());
        in_a_forked_child(|| drop(after(1, &mut compile(&Device::gpu().unwrap(), 1).unwrap())));
    });
}
