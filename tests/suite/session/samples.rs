//! Independent samples: each has its own loss, best point, line search and end.

use std::ops::ControlFlow;

use backdrive::{
    Adam, Device, ErrorKind, Lbfgs, ModelBuilder, Monitor, Optimization, Optimized, Optimizer, Precision, Sgd, Sign,
};

use super::batches::too_small;
use super::{assert_close, devices, plain, refusal, tensor};

/// A job on samples of one number each.
fn from(goal: &str, starts: &[f32]) -> Optimization {
    plain(&[1]).minimize(goal).input("x", tensor(&[starts.len(), 1], starts))
}

fn x(done: &Optimized) -> &[f32] {
    done.inputs.get("x").unwrap().data()
}

fn with_notices(job: &Optimization, device: &Device) -> (Optimized, String) {
    let mut notices = String::new();
    let done = job.run_with(device, &mut Monitor::new().on_notice(|text| notices += text)).unwrap();
    (done, notices)
}

#[test]
fn the_result_has_each_samples_term_and_the_outputs() {
    let start = tensor(&[2, 2], &[1.0, -2.0, 3.0, 4.0]);
    // One step takes x to [0, −1] and [2, 3].
    let goals: [(&str, &[f32]); 4] = [
        ("mean(x ^ 2)", &[0.25, 3.25]),
        ("6 + 2 * sum(x ^ 2) - (1 - sum(y)) / 2", &[3.0 + 2.0 - 0.25, 3.0 + 26.0 - 0.25 + 2.5]),
        ("sum(x[None] ^ 2)", &[1.0, 13.0]),
        ("sum(x ^ 2) ^ 2", &[196.0]),
    ];
    for (goal, terms) in goals {
        let job = plain(&[2]).minimize(goal).input("x", start.clone()).optimizer(Sign::new(1.0)).steps(1);
        let done = job.run(&Device::cpu()).unwrap();
        assert_close(&done.sample_losses, terms, 1e-6);
        assert_close(&[done.loss.unwrap()], &[terms.iter().sum()], 1e-6);
        assert_eq!(done.outputs.get("y"), Some(&tensor(&[2, 2], &[0.0, 0.0, 2.0, 3.0])));
    }
}

#[test]
fn outputs_that_cannot_be_computed_are_left_out_with_a_notice() {
    let net = ModelBuilder::new("two");
    (net.input("a", [1]).relu().named("inner") + net.input("b", [1])).output("y");
    let job = net.build().unwrap().minimize("inner").input("a", tensor(&[1], &[3.0])).optimizer(Sign::new(1.0));
    let (done, notices) = with_notices(&job.steps(1), &Device::cpu());
    assert!(done.loss == Some(2.0) && done.outputs.iter().count() == 0 && notices.contains("input `b`"), "{notices}");
}

#[test]
fn each_sample_keeps_its_own_best_point() {
    // They pass 0.25 after 0, 1 and 4 steps, and swing to −0.75 and back from there.
    let job = from("sum(x ^ 2)", &[0.25, 1.25, 4.25]).optimizer(Sign::new(1.0)).keep_best(true).steps(4);
    for device in devices() {
        assert_eq!(x(&job.run(device).unwrap()), [0.25; 3]);
        let mut run = job.compile(device).unwrap();
        run.steps(3).unwrap();
        assert_eq!(run.read("x").unwrap().data(), [0.25, 0.25, 1.25]);
    }
}

#[test]
fn each_sample_has_its_own_line_search() {
    // Under one line search, the last sample's valley would be lost in the rounding of the first one's loss.
    let goal = "sum(scale * (100 * (x[:, 1:] - x[:, :1] ^ 2) ^ 2 + (1 - x[:, :1]) ^ 2))";
    let starts = [-1.2, 1.0, 3.0, -4.0, 0.0, 0.0];
    let scales = [1e6, 1.0, 1e-9];
    let job = |starts: &[f32], scales: &[f32]| {
        let job = plain(&[2]).minimize(goal).input("x", tensor(&[scales.len(), 2], starts));
        job.input("scale", tensor(&[scales.len(), 1], scales)).optimizer(Lbfgs::new(0.01).history(4))
    };
    for device in devices() {
        assert_close(x(&job(&starts, &scales).steps(120).run(device).unwrap()), &[1.0; 6], 1e-3);
    }
    let early = |job: Optimization| x(&job.steps(8).run(&Device::cpu()).unwrap()).to_vec();
    let alone: Vec<_> = (0..3).flat_map(|i| early(job(&starts[2 * i..][..2], &scales[i..][..1]))).collect();
    assert_close(&early(job(&starts, &scales)), &alone, 1e-3);
}

/// The roots of 0.5 and 1.5 are lost after one and two steps, and the slope at 0 after three. −1 never has one.
fn leaving_the_domain() -> Optimization {
    from("sum(sqrt(x))", &[0.5, 9.0, 3.0, -1.0, 1.5, 3.5]).optimizer(Sign::new(1.0)).steps(4)
}

#[test]
fn a_sample_that_is_not_finite_is_retired_and_named_while_the_others_go_on() {
    for device in devices() {
        for keep_best in [false, true] {
            let (done, notices) = with_notices(&leaving_the_domain().keep_best(keep_best), device);
            assert_eq!(x(&done), [0.5, 5.0, 0.0, -1.0, 0.5, 0.5]);
            assert_eq!(done.retired, [0, 2, 3, 4, 5], "the last step takes the last sample out of the domain");
            assert!(notices.contains("sample 0: the loss is not finite at step 2"), "{notices}");
            assert!(notices.contains("sample 2: the gradient is not finite at step 4"), "{notices}");
            assert_close(&done.losses[3..], &[3.0 * 0.5f32.sqrt() + 6f32.sqrt()], 1e-6);
        }
    }
    let cpu = Device::cpu();
    let searched = from("sum(x - log(x))", &[-1.0, 5.0]).optimizer(Lbfgs::new(100.0)).steps(40).run(&cpu).unwrap();
    assert_close(x(&searched), &[-1.0, 1.0], 2e-3);
    assert_eq!(searched.retired, [0]);
    let all = from("sum(sqrt(x))", &[1.5, 0.5]).optimizer(Sign::new(1.0));
    assert_eq!(refusal(all.run(&cpu), &["every sample", "step 3"]).kind(), ErrorKind::NonFinite);
    refusal(from("sum(sqrt(x)) ^ 2", &[0.5, 9.0]).optimizer(Sign::new(1.0)).run(&cpu), &["the loss", "step 2"]);
}

#[test]
fn half_precision_retires_no_sample_because_all_share_a_loss_scale() {
    let half = Device::gpu().unwrap().with_precision(Precision::F16);
    match leaving_the_domain().run(&half) {
        Ok(done) => assert!(half.precision() == Precision::F32 && x(&done)[1] == 5.0),
        refused => assert!(refusal(refused, &["in f32"]).kind() == ErrorKind::NonFinite),
    }
}

#[test]
fn a_run_cannot_be_read_until_its_retired_samples_have_been_named() {
    for device in devices() {
        let mut run = leaving_the_domain().compile(device).unwrap();
        run.steps(2).unwrap();
        refusal(run.read("x"), &["sample 0", "sample 3", "`retired`"]);
        assert_eq!(run.retired().unwrap(), [0, 3]);
        assert_eq!(run.read("x").unwrap().data(), [0.5, 7.0, 1.0, -1.0, -0.5, 1.5]);
        run.steps(1).unwrap();
        refusal(run.losses(), &["sample 4"]);
        run.restart().unwrap();
        assert_eq!(run.retired().unwrap(), [0usize; 0]);
    }
}

#[test]
fn a_run_reads_outputs_at_its_result() {
    for device in devices() {
        let job = from("sum((x - 1) ^ 2)", &[-2.75, 3.25]).optimizer(Sign::new(1.0));
        let mut run = job.clone().compile(device).unwrap();
        assert_eq!(run.read("y").unwrap().data(), [0.0, 3.25]);
        run.steps(3).unwrap();
        assert_eq!(pollster::block_on(run.read_async("y")).unwrap().data(), [0.25, 0.25]);
        refusal(run.read("z"), &["`z`"]);
        let mut run = job.keep_best(true).compile(device).unwrap();
        run.steps(3).unwrap();
        assert_eq!(run.read("y").unwrap().data(), [0.25, 1.25]);
    }
}

/// Each sample walks to its bound at 0, which it reaches after as many steps as it is large.
fn walking(starts: &[f32]) -> Optimization {
    from("sum(x + 1)", starts).bounds("x", 0.0..=99.0).optimizer(Sign::new(1.0)).tolerance(1e-3).steps(1000)
}

#[test]
fn a_run_ends_when_every_sample_has_settled() {
    for device in devices() {
        let (done, notices) = with_notices(&walking(&[3.0, 20.0]), device);
        // The loss is first at its floor before step 21, and stays there for ten more.
        assert_eq!((done.losses.len(), x(&done), done.settled, &notices[..]), (31, &[0.0; 2][..], true, ""));
    }
    let cpu = Device::cpu();
    let (done, notices) = with_notices(&walking(&[3.0, 20.0]).steps(25), &cpu);
    assert!(!done.settled && notices.contains("1 of the 2 samples had not settled"), "{notices}");
    refusal(walking(&[3.0]).tolerance(f64::NAN).run(&cpu), &["tolerance", "NaN"]);

    // The first sample's loss changes by a millionth of itself in a step, so it stops while the other goes on.
    let slow = from("sum(x)", &[1e6, 90.0]).optimizer(Sign::new(1.0)).tolerance(1e-4).steps(50).run(&cpu).unwrap();
    assert_eq!(x(&slow), [1e6 - 10.0, 40.0]);
    for rule in [Optimizer::from(Sgd::new(0.1)), Adam::new(0.1).into(), Lbfgs::new(0.1).into()] {
        let done = from("sum(x ^ 2)", &[2.0]).optimizer(rule).tolerance(1e-4).steps(5000).run(&cpu).unwrap();
        assert!(done.settled && done.losses.len() < 500 && x(&done)[0].abs() < 1e-3, "{rule:?}: {done:?}");
    }
}

#[test]
fn samples_that_have_settled_go_on_when_the_loss_changes() {
    let job = from("mse(x, aim)", &[0.0, 1.0]).input("aim", 2.0).tolerance(1e-4);
    for rule in [Optimizer::from(Sgd::new(0.5)), Lbfgs::new(0.1).history(2).into()] {
        let mut run = job.clone().optimizer(rule).compile(&Device::cpu()).unwrap();
        for (aim, next) in [(2.0, -5.0), (-5.0, 0.0)] {
            run.steps(60).unwrap();
            assert!(run.settled().unwrap());
            run.set("aim", next).unwrap();
            assert!(!run.settled().unwrap());
            assert_close(run.read("x").unwrap().data(), &[aim; 2], 1e-4);
        }
    }
}

#[test]
fn batches_and_checkpoints_keep_what_became_of_each_sample() {
    let cpu = Device::cpu();
    let wide = |starts: &[f32]| {
        let values: Vec<_> = starts.iter().flat_map(|&start| [start; 4096]).collect();
        let job = plain(&[4096]).minimize("mean(sqrt(x + 1))").input("x", tensor(&[starts.len(), 4096], &values));
        job.bounds("x", -9.0..=99.0).linf("x", 6.0).optimizer(Sign::new(1.0)).tolerance(1e-3).steps(99)
    };
    // The first half is retired, so that a whole batch is.
    let job = wide(&[0.5, 1.5, 30.0, 20.0]);
    let small = too_small(&cpu, |device| job.compile(device));
    let whole = job.run(&cpu).unwrap();
    assert!(whole.retired == [0, 1] && whole.settled && whole.losses.len() == 17);

    let folder = tempfile::tempdir().unwrap();
    let until = |stop: usize| {
        let decide = |done| if done >= stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let monitor = Monitor::new().checkpoint(folder.path().join("run"));
        job.run_with(&small, &mut monitor.on_progress(|progress| decide(progress.done))).unwrap()
    };
    assert_eq!(until(1).loss, None);
    until(100);
    let parts = until(usize::MAX);
    assert!(parts.inputs == whole.inputs && parts.outputs == whole.outputs && parts.retired == [0, 1]);
    assert_close(&parts.losses, &whole.losses, 1e-5);
    assert_close(&parts.sample_losses, &whole.sample_losses, 1e-5);
}

#[test]
fn an_element_whose_step_rounds_away_is_named() {
    let cpu = Device::cpu();
    let job = |goal| plain(&[2]).minimize(goal).input("x", tensor(&[1, 2], &[1.0, 1e6])).fit_rate(false).steps(5);
    let goal = "x[0, 0] ^ 2 + x[0, 1] / 1e6";
    for rule in [Optimizer::from(Adam::new(0.01)), Sign::new(0.01).into(), Sgd::new(0.1).into()] {
        let notices = with_notices(&job(goal).optimizer(rule), &cpu).1;
        assert!(notices.contains("element 1 of `x` cannot move") && notices.contains("0.0625"), "{rule:?}: {notices}");
    }
    // It moves; the goal ignores it; a bound holds it.
    for job in [job(goal).optimizer(Adam::new(0.1)), job("x[0, 0] ^ 2"), job(goal).bounds("x", 0.0..=1e6)] {
        assert_eq!(with_notices(&job, &cpu).1, "");
    }
}

#[test]
fn the_default_rate_moves_elements_of_every_size() {
    // A pressure, a share and a concentration, whose best values are 1.5e6, 0.5 and 3e-5.
    let goal = "(x[0, 0] / 1e6 - 1.5) ^ 2 + (x[0, 1] - 0.5) ^ 2 + (x[0, 2] / 1e-4 - 0.3) ^ 2";
    let job = plain(&[3]).minimize(goal).input("x", tensor(&[1, 3], &[1e6, 0.2, 5e-5])).steps(400);
    let job = job.input("low", tensor(&[3], &[0.0; 3])).input("high", tensor(&[3], &[f32::MAX, 1.0, 1e-4]));
    let job = job.between("x", "low", "high");
    let fitted = |rule: Optimizer| job.clone().optimizer(rule).fit_rate(true);
    let rules = [Sign::new(0.01).into(), Sgd::new(0.01).into(), backdrive::Lbfgs::new(0.01).into()];
    for job in rules.map(fitted).into_iter().chain([job.clone()]) {
        let (done, notices) = with_notices(&job, &Device::cpu());
        let found = done.inputs.get("x").unwrap().data();
        assert_close(&[found[0] / 1e6, found[1], found[2] / 1e-4], &[1.5, 0.5, 0.3], 0.03);
        assert!(notices.contains("from 0.0001 to 1000000"), "{notices}");
    }

    // A rate that is given later is taken as it is.
    let mut run = job.compile(&Device::cpu()).unwrap();
    run.set_learning_rate(1000.0).unwrap();
    run.steps(1).unwrap();
    assert_close(&run.read("x").unwrap().data()[..1], &[1.001e6], 1e-4);
}

#[test]
fn a_run_that_ends_worse_than_it_began_says_so() {
    let job = plain(&[1]).minimize("sum(x ^ 2)").input("x", tensor(&[1, 1], &[0.1])).optimizer(Sign::new(1.0));
    assert!(with_notices(&job.steps(1), &Device::cpu()).1.contains("worse than its start"));
}

#[test]
fn a_tensor_inside_the_model_can_be_free() {
    let net = ModelBuilder::new("inner");
    net.input("x", [1]).dense(&[2.0], &[0.0]).named("hidden").dense(&[3.0], &[1.0]).output("y");
    let job = net.build().unwrap().minimize("sum(y)").input("x", tensor(&[2, 1], &[1.0, 5.0])).wrt("hidden");
    let job = job.linf("hidden", 1.5).optimizer(Sign::new(1.0)).steps(3);
    let done = job.run(&Device::cpu()).unwrap();
    assert_eq!(done.inputs.get("hidden").unwrap().data(), [0.5, 8.5]);
    assert_eq!(done.outputs.get("y").unwrap().data(), [2.5, 26.5]);
    let mut run = job.compile(&Device::cpu()).unwrap();
    run.steps(1).unwrap();
    assert_eq!(run.read("y").unwrap().data(), [4.0, 28.0]);
}
