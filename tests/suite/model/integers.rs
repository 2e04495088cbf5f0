//! Integer inputs, which are data like any other unless a shape depends on them.

use backdrive::{Device, ErrorKind, Monitor, Tensor};

use super::sketch::{array, model};
use super::{assert_close, assert_refused, devices, tensor};

const LOOKUP: &str = "input x 1,1; integers i 1; e = Gather [10.,20.,30.]@3,1 i name=lookup; y = Mul e x";

#[test]
fn indices_change_without_compiling_and_are_checked_each_time() {
    for device in devices() {
        let job = model(LOOKUP).gradient("sum(y)").input("x", array("[1,1]@2,1")).input("i", array("[0,1]"));
        let mut compiled = job.compile(&device).unwrap();
        let mut slopes = |indices| {
            compiled.set("i", array(indices))?;
            compiled.run().map(|found| found.get("x").unwrap().data().to_vec())
        };
        assert_eq!(slopes("[2,-3]").unwrap(), [30.0, 10.0]);
        assert_refused(slopes("[0,3]"), ErrorKind::Shape, &["`lookup`", "`i`", "index 3 ", "length 3"]);
        assert_refused(slopes("[-4,0]"), ErrorKind::Shape, &["index -4 "]);
        assert_refused(slopes("[0.5,0]"), ErrorKind::Input, &["whole numbers"]);
        assert_eq!(slopes("[1,1]").unwrap(), [20.0, 20.0]);
    }
}

#[test]
fn an_index_that_leaves_its_axis_during_a_run_is_an_error() {
    let model = model("input x 1; i = Cast x to=7; e = Gather [1.,1.,1.] i; y = Mul e x");
    let job = model.maximize("sum(y)").input("x", array("[0.5]")).optimizer(backdrive::Sgd::new(1.0));
    for device in devices() {
        assert_eq!(job.clone().steps(2).run(&device).unwrap().inputs.get("x").unwrap().data(), [2.5]);
        assert_refused(job.clone().steps(4).run(&device), ErrorKind::Shape, &["index 3 "]);
    }
}

#[test]
fn samples_with_their_own_indices_run_in_batches() {
    const SAMPLES: usize = 20_000;
    let kinds: Vec<f32> = (0..SAMPLES).map(|sample| (sample * 7 % 3) as f32).collect();
    let want: Vec<f32> = kinds.iter().map(|kind| 10.0 * kind + 10.0).collect();
    for text in [LOOKUP.to_owned(), LOOKUP.replace(" 1,1", " ?,1").replace("i 1;", "i ?;")] {
        let job = model(&text).gradient("sum(y)").input("x", Tensor::full([SAMPLES, 1], 1.0).unwrap());
        let mut notices = String::new();
        let mut monitor = Monitor::new().on_notice(|notice| notices += notice);
        let small = Device::cpu().with_max_memory(100_000);
        let found = job.input("i", tensor(&[SAMPLES], &kinds)).run_with(&small, &mut monitor).unwrap();
        drop(monitor);
        assert!(notices.contains("in batches of"), "{notices}");
        assert_close(found.get("x").unwrap().data(), &want, 0.0, &text);
    }
}

#[test]
fn a_remainder_of_a_rounded_product_is_refused() {
    let hash = model("integers i 2; p = Mul i 4097; r = Mod p 10; y = Cast r to=1");
    for device in devices() {
        let device = device.with_precision(backdrive::Precision::F32);
        let run = |indices| hash.evaluate().input("i", array(indices)).run(&device);
        assert_eq!(run("[1,4093]").unwrap().get("y").unwrap().data(), [7.0, 1.0]);
        assert_refused(run("[1,4097]"), ErrorKind::Limit, &["`p`", "exact"]);
    }
}

#[test]
fn only_samples_that_differ_in_a_shape_get_copies_of_the_model() {
    const SAMPLES: usize = 30_000;
    let model = model("input x 1,3; integers n 1; s = Slice x [0] n [1]; y = ReduceSum s [1]");
    let run = |lengths: &[f32]| {
        let job = model.evaluate().input("x", Tensor::full([lengths.len(), 3], 1.0).unwrap());
        job.input("n", tensor(&[lengths.len()], lengths)).run(&Device::cpu()).map(|y| y.get("y").unwrap().clone())
    };
    assert_eq!(run(&[1.0, 3.0]).unwrap(), array("[1,3]@2,1"));
    let mut lengths = vec![2.0; SAMPLES];
    assert_eq!(run(&lengths).unwrap(), Tensor::full([SAMPLES, 1], 2.0).unwrap());
    lengths[SAMPLES - 1] = 1.0;
    assert_refused(run(&lengths), ErrorKind::Limit, &["`n`", "at most 25000 samples"]);
}

#[test]
fn a_slice_moves_with_an_input_and_may_not_leave_its_axis() {
    let text = "input x 2,4; integers at 1; to = Add at 2; s = Concat [1] at axis=0; e = Concat [2] to axis=0";
    let job = model(&format!("{text}; y = Slice x s e")).evaluate().input("x", array("[0,0,0,0,1,2,3,4]@2,4"));
    for device in devices() {
        let mut compiled = job.clone().input("at", array("[0]")).compile(&device).unwrap();
        let mut from = |start| {
            compiled.set("at", array(start))?;
            compiled.run().map(|results| results.get("y").unwrap().data().to_vec())
        };
        assert_eq!(from("[2]").unwrap(), [3.0, 4.0]);
        assert_eq!(from("[-3]").unwrap(), [2.0, 3.0]);
        assert_refused(from("[3]"), ErrorKind::Shape, &["length 2 from 3 "]);
        assert_refused(from("[-2]"), ErrorKind::Shape, &["from -2 "]);
    }
}

#[test]
fn a_slice_that_is_cut_short_gives_what_is_there() {
    let window = "input x 4; integers at 1; to = Add at 2; s = Slice x at to";
    let written = "p = Slice [0,1,2,3] at to; i = Unsqueeze p [1]; n = Shape s; z = Expand 0. n; y = ScatterND x i z";
    for (reader, start, want, slopes) in [
        ("e = Add s 10.; y = ReduceSum e", "[3]", "[14]", "[0,0,0,1]"),
        ("e = Add s 10.; y = ReduceSum e", "[9]", "[0]", "[0,0,0,0]"),
        ("y = ReduceMean s", "[-5]", "[1]", "[1,0,0,0]"),
        ("n = Shape s; f = Cast n to=1; y = Mul x f", "[3]", "[1,2,3,4]", "[1,1,1,1]"),
        (written, "[1]", "[1,0,0,4]", "[1,0,0,1]"),
        (written, "[3]", "[1,2,3,0]", "[1,1,1,0]"),
        (written, "[62]", "[1,2,3,4]", "[1,1,1,1]"),
    ] {
        let model = model(&format!("{window}; {reader}"));
        let inputs = [("x", array("[1,2,3,4]")), ("at", array(start))];
        for device in devices() {
            let results = model.evaluate().inputs(inputs.clone()).run(&device).unwrap();
            assert_eq!(results.get("y"), Some(&array(want)), "{reader} from {start}");
            let gradients = model.gradient("sum(y)").inputs(inputs.clone()).run(&device).unwrap();
            assert_eq!(gradients.get("x"), Some(&array(slopes)), "{reader} from {start}");
        }
    }
    let counting = model(&format!("{window}; n = Size s; r = Range 0 n 1; y = ReduceSum r")).evaluate();
    let job = counting.input("x", array("[1,2,3,4]")).input("at", array("[3]"));
    assert_refused(job.run(&Device::cpu()), ErrorKind::Shape, &["Range", "leaves its axis"]);
}

#[test]
fn integer_inputs_may_say_which_elements_are_kept() {
    let kept = model("input x 3; integers mask 3; n = NonZero mask; y = Gather x n").gradient("sum(y ^ 2)");
    let found = kept.input("x", array("[1,2,3]")).input("mask", array("[1,0,1]")).run(&Device::cpu()).unwrap();
    assert_eq!(found.get("x").unwrap().data(), [2.0, 0.0, 6.0]);
}

#[test]
fn a_run_restarts_after_its_index_is_corrected() {
    for optimizer in [backdrive::Optimizer::from(backdrive::Sgd::new(0.5)), backdrive::Lbfgs::new(15.0).into()] {
        let job = model(LOOKUP).minimize("sum(y)").input("x", array("[0,0]@2,1")).input("i", array("[0,7]"));
        let mut run = job.optimizer(optimizer).bounds("x", -5.0..=5.0).compile(&Device::cpu()).unwrap();
        run.steps(1).unwrap();
        assert_refused(run.read("x"), ErrorKind::Shape, &["index 7 "]);
        run.set("i", array("[0,2]")).unwrap();
        assert!(run.read("x").is_err(), "the steps so far are still wrong");
        run.restart().unwrap();
        run.steps(2).unwrap();
        assert_eq!(run.read("x").unwrap().data(), [-5.0, -5.0]);
    }
}
