//! Jobs that float32 cannot carry.

use backdrive::{Device, ErrorKind, Lbfgs, Monitor, Precision, Sgd, Tensor};

use super::sketch::{array, model};
use super::{assert_refused, devices};

/// `y = x` from weights that cancel, and that float32 rounds to the same number.
const CANCELLING: &str =
    "doubles x ?,1; a = Mul x 1000000000.5d; b = Mul x [999999999.5,999999999.5]d; c = Sub a b; y = ReduceMean c [1]";

fn doubles(shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_f64(shape, values).unwrap()
}

#[track_caller]
fn assert_within(got: &Tensor, want: &[f64], tolerance: f64) {
    assert!(got.is_f64(), "{got:?} is not float64");
    let got = got.to_f64();
    let is_close = got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_close, "got {got:?}, want {want:?}");
}

#[test]
fn a_model_with_doubles_runs_in_float64_and_says_so_once() {
    let job = model(CANCELLING).evaluate().input("x", doubles(&[2, 1], &[0.1, 0.7]));
    for device in devices() {
        let mut notices = Vec::new();
        let results = job.run_with(&device, &mut Monitor::new().on_notice(|notice| notices.push(notice.to_owned())));
        assert_within(results.unwrap().get("y").unwrap(), &[0.1, 0.7], 1e-6);
        assert!(matches!(&notices[..], [only] if only.contains("float64")), "{notices:?}");
        assert_within(job.compile(&device).unwrap().run().unwrap().get("y").unwrap(), &[0.1, 0.7], 1e-6);
        assert!(!job.run(&device.with_precision(Precision::F32)).unwrap().get("y").unwrap().is_f64());
    }
}

#[test]
fn doubles_inside_a_model_count_and_those_that_are_folded_do_not() {
    let inside = model("input x 1; d = Cast x to=11; a = Add d 1000000000.d; b = Sub a 1000000000.d; y = Cast b to=1");
    let result = inside.evaluate().input("x", array("[0.25]")).run(&Device::cpu()).unwrap();
    assert_within(result.get("y").unwrap(), &[0.25], 0.0);

    let folded = model("input x 1; s = Shape x; d = Cast s to=11; f = Cast d to=1; y = Mul x f");
    let result = folded.evaluate().input("x", doubles(&[1], &[0.1])).run(&Device::cpu()).unwrap();
    assert!(!result.get("y").unwrap().is_f64());
}

#[test]
fn constants_of_a_model_with_doubles_are_folded_without_rounding() {
    let thirds = model("doubles x 1; t = Div [1.]d [3.]d; y = Mul x t");
    let result = thirds.evaluate().input("x", array("[1]")).run(&Device::cpu()).unwrap();
    assert_within(result.get("y").unwrap(), &[1.0 / 3.0], 0.0);
}

#[test]
fn float64_can_be_asked_for() {
    let job = model("input x 1; y = Mul x x").gradient("sum(y)").input("x", doubles(&[1], &[0.1]));
    for device in devices() {
        let found = job.run(&device.with_precision(Precision::F64)).unwrap();
        assert_eq!(found.value_f64(), 0.1 * 0.1);
        assert_within(found.get("x").unwrap(), &[0.2], 0.0);
    }
}

#[test]
fn a_jacobian_keeps_its_digits() {
    let job = backdrive::explain::Jacobian::new(&model("doubles x 2; y = Mul x x"), "y")
        .input("x", doubles(&[2], &[0.1, 0.3]));
    assert_within(job.run(&Device::cpu()).unwrap().get("x").unwrap(), &[0.2, 0.0, 0.0, 0.6], 0.0);
}

#[test]
fn large_integers_are_exact_wherever_they_come_from() {
    let check = |text: &str, given: f64, want: f64| {
        let result = model(text).evaluate().input("i", doubles(&[1], &[given])).run(&Device::cpu()).unwrap();
        assert_within(result.get("y").unwrap(), &[want], 0.0);
    };
    check("integers i 1; y = Mod i 3600", 1_700_000_030.0, (1_700_000_030 % 3600) as f64);
    check("integers i 1; y = Add i 1700000000", 1.0, 1_700_000_001.0);
    check("integers i 1; y = Gather [20240101,20240103] i", 1.0, 20_240_103.0);
    check("integers i 1; p = Mul i i; y = Mod p 10", 4097.0, 9.0);
}

#[test]
fn the_ends_of_the_integer_types_need_no_float64() {
    let masked = model("integers i 2; m = Less i 1; y = Where m -2147483648 i");
    assert!(!masked.evaluate().input("i", array("[0,5]")).run(&Device::cpu()).unwrap().get("y").unwrap().is_f64());
}

#[test]
fn a_job_in_float32_refuses_large_integers_later() {
    let job = model("integers i 1; y = Neg i").evaluate().input("i", array("[1]"));
    let large = doubles(&[1], &[16_777_217.0]);
    assert_refused(job.compile(&Device::cpu()).unwrap().set("i", large.clone()), ErrorKind::Limit, &["`i`", "f64"]);
    let mut compiled = job.compile(&Device::cpu().with_precision(Precision::F64)).unwrap();
    compiled.set("i", large).unwrap();
    assert_within(compiled.run().unwrap().get("y").unwrap(), &[-16_777_217.0], 0.0);
}

#[test]
fn batches_keep_their_digits() {
    let values: Vec<f64> = (0..3000).map(|sample| 1e9 + f64::from(sample)).collect();
    let job = model("doubles x ?,1; y = Neg x").evaluate().input("x", doubles(&[3000, 1], &values));
    let result = job.run(&Device::cpu().with_max_memory(10_000)).unwrap();
    assert_within(result.get("y").unwrap(), &values.iter().map(|value| -value).collect::<Vec<_>>(), 0.0);
}

#[test]
fn a_search_moves_by_less_than_float32_can_tell() {
    let offset = model("doubles x ?,1; y = Sub x 1700000000.25d");
    let job = offset.minimize("sum(y ^ 2)").input("x", doubles(&[2, 1], &[1_700_000_003.0, 1_699_999_990.0]));
    for job in [job.clone().optimizer(Sgd::new(0.25)).keep_best(true), job.clone().optimizer(Lbfgs::new(1.0))] {
        let result = job.run(&Device::cpu()).unwrap();
        assert_within(result.inputs.get("x").unwrap(), &[1_700_000_000.25; 2], 1e-5);
    }
    let [low, high] = [1_699_999_980.5, 1_700_000_003.5].map(backdrive::Side::Double);
    let rising = offset.maximize("sum(y)").input("x", doubles(&[1, 1], &[1_700_000_000.0])).between("x", low, high);
    assert_within(rising.run(&Device::cpu()).unwrap().inputs.get("x").unwrap(), &[1_700_000_003.5], 0.0);
    let result = job.optimizer(Sgd::new(0.25)).linf("x", 0.1).run(&Device::cpu()).unwrap();
    assert_within(result.inputs.get("x").unwrap(), &[1_700_000_002.9, 1_699_999_990.1], 1e-6);
}

#[test]
fn a_checkpoint_keeps_every_digit() {
    let folder = tempfile::tempdir().unwrap();
    let job = model("doubles x 1,1; y = Sub x 1700000000.25d").minimize("sum(y ^ 2)");
    let job = job.input("x", doubles(&[1, 1], &[1_700_000_003.0])).optimizer(backdrive::Adam::new(0.01));
    let resumed = |steps| {
        let mut monitor = Monitor::new().checkpoint(folder.path().join("run"));
        job.clone().steps(steps).run_with(&Device::cpu(), &mut monitor).unwrap().inputs
    };
    resumed(10);
    assert_eq!(resumed(20), job.clone().steps(20).run(&Device::cpu()).unwrap().inputs);
}
