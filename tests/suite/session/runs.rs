//! Compiled jobs: changing them between steps, reading them, and how they stop.

use std::ops::ControlFlow;
use std::task::Poll;

use backdrive::{Device, Differentiator, ErrorKind, Evaluator, Lbfgs, ModelBuilder, Monitor, Run, Sgd, Sign};
use backdrive::{attack, dream, explain, falsify, style};

use super::{assert_close, devices, plain, refusal, tensor};

#[test]
fn compiled_jobs_can_move_between_threads() {
    fn send<T: Send>() {}
    send::<(Run, Evaluator, Differentiator, attack::Attacker, Monitor)>();
}

#[test]
fn models_builders_and_results_can_be_shared_between_threads() {
    fn share<T: Send + Sync + Clone>() {}
    share::<(backdrive::Model, backdrive::Device, backdrive::Error, backdrive::Tensors)>();
    share::<(backdrive::Evaluation, backdrive::Differentiation, backdrive::Optimization)>();
    share::<(attack::Attack, attack::Attacked, falsify::Falsify, explain::Explain, dream::Dream, style::Style)>();
}

#[test]
fn an_input_that_the_goal_ignores_has_no_gradient() {
    let net = ModelBuilder::new("two");
    net.input("a", [1]).relu().output("y");
    net.input("b", [1]).relu().output("z");
    let one = |value| tensor(&[1, 1], &[value]);
    let job = net.build().unwrap().gradient("y ^ 2").input("a", one(3.0)).input("b", one(1.0));
    for device in devices() {
        let mut compiled = job.compile(device).unwrap();
        assert_eq!(compiled.run().unwrap().iter().collect::<Vec<_>>(), [("a", Some(&one(6.0))), ("b", None)]);
        compiled.set("a", one(-1.0)).unwrap();
        assert_eq!(compiled.run().unwrap().get("a"), Some(&one(0.0)), "a flat goal still depends on its input");
    }
}

#[test]
fn labels_change_without_compiling_and_are_checked_each_time() {
    let job = plain(&[2]).gradient("cross_entropy(x, label)").input("x", tensor(&[2], &[0.0; 2])).input("label", 0.0);
    for device in devices() {
        let mut compiled = job.compile(device).unwrap();
        assert_close(compiled.run().unwrap().get("x").unwrap().data(), &[-0.5, 0.5], 1e-6);
        compiled.set("label", 1.0).unwrap();
        refusal(compiled.set("label", 2.0), &["label 2"]);
        refusal(compiled.set("lable", 0.0), &["did you mean `label`"]);
        refusal(compiled.set("x", tensor(&[2, 2], &[0.0; 4])), &["[1, 2]", "[2, 2]"]);
        assert_close(compiled.run().unwrap().get("x").unwrap().data(), &[0.5, -0.5], 1e-6);
    }
}

#[test]
fn the_rate_the_constraints_and_the_start_change_between_steps() {
    let job = plain(&[1]).maximize("x").input("x", tensor(&[1], &[0.0])).linf("x", 2.5).bounds("x", 0.0..=20.0);
    for device in devices() {
        let mut run = job.clone().optimizer(Sign::new(1.0)).compile(device).unwrap();
        let after = |run: &mut Run, steps| run.steps(steps).and_then(|()| run.read("x")).unwrap().data()[0];
        assert_eq!(after(&mut run, 4), 2.5);
        run.set_linf("x", 6.0).unwrap();
        run.set_learning_rate(0.25).unwrap();
        assert_eq!(after(&mut run, 2), 3.0);
        refusal(run.set("x", tensor(&[1], &[21.0])), &["outside its bounds"]);
        refusal(run.set_l2("x", 1.0), &["not compiled with"]);
        run.set("x", tensor(&[1], &[10.0])).unwrap();
        assert_eq!(after(&mut run, 30), 16.0);
        run.set_bounds("x", 0.0..=12.0).unwrap();
        assert_eq!(after(&mut run, 1), 12.0);
        run.restart().unwrap();
        assert_eq!(after(&mut run, 2), 10.5);
        assert_eq!(run.losses().unwrap(), [10.0, 10.25]);
        assert_eq!(pollster::block_on(run.read_async("x")).unwrap().data(), [10.5]);
    }
}

#[test]
fn lbfgs_follows_a_goal_that_changes() {
    let job = plain(&[2]).minimize("mse(x, aim)").input("x", tensor(&[2], &[0.0, 1.0])).input("aim", 2.0);
    for device in devices() {
        let mut run = job.clone().optimizer(Lbfgs::new(0.1)).compile(device).unwrap();
        for (aim, next) in [(2.0, -5.0), (-5.0, 0.0)] {
            run.steps(8).unwrap();
            run.set("aim", next).unwrap();
            assert_close(run.read("x").unwrap().data(), &[aim; 2], 1e-4);
        }
    }
}

#[test]
fn no_point_is_kept_from_outside_new_constraints() {
    let job = plain(&[2]).minimize("sum((x - 2) ^ 2)").input("x", tensor(&[2], &[0.0; 2]));
    let by_numbers = job.clone().bounds("x", -5.0..=5.0).linf("x", 9.0).l2("x", 9.0);
    let by_array = job.input("top", 5.0).between("x", -5.0, "top");
    type Change = fn(&mut Run) -> backdrive::Result<()>;
    let changes: [(_, Change, f32); 5] = [
        (&by_numbers, |run| run.set_bounds("x", 0.0..=0.25), 0.25),
        (&by_numbers, |run| run.set_linf("x", 0.5), 0.5),
        (&by_numbers, |run| run.set_l2("x", 2f32.sqrt()), 1.0),
        (&by_numbers, |run| run.set_bounds("x", 4.5..=5.0).and_then(|()| run.restart()), 4.5),
        (&by_array, |run| run.set("top", 0.75), 0.75),
    ];
    for (job, change, nearest) in changes {
        for job in [job.clone().optimizer(Sgd::new(0.25)).keep_best(true), job.clone().optimizer(Lbfgs::new(0.1))] {
            let mut run = job.compile(&Device::cpu()).unwrap();
            run.steps(30).unwrap();
            change(&mut run).unwrap();
            run.steps(10).unwrap();
            assert_close(run.read("x").unwrap().data(), &[nearest; 2], 1e-5);
        }
    }
}

#[test]
fn lbfgs_moves_when_the_goal_changes_before_every_step() {
    let job = plain(&[1]).minimize("mse(x, aim)").input("x", tensor(&[1], &[0.0])).input("aim", 0.0);
    let mut run = job.optimizer(Lbfgs::new(0.1)).compile(&Device::cpu()).unwrap();
    for frame in 0..40u8 {
        run.set("aim", 1.0 + f32::from(frame) / 39.0).unwrap();
        run.steps(1).unwrap();
    }
    assert_close(run.read("x").unwrap().data(), &[2.0], 0.1);
}

#[test]
fn the_history_is_whole_when_it_outgrows_the_devices_log() {
    let job = plain(&[1]).maximize("x").input("x", tensor(&[1], &[0.0])).optimizer(Sign::new(1.0));
    for device in devices() {
        let mut run = job.compile(device).unwrap();
        run.steps(3).unwrap();
        assert_eq!(run.losses().unwrap().len(), 3);
        run.steps(16_500).unwrap();
        assert!(run.losses().unwrap().iter().copied().eq((0..16_503).map(|step| step as f32)));
    }
}

#[test]
fn the_first_step_that_is_not_finite_is_named() {
    let from_three = |goal| plain(&[1]).minimize(goal).input("x", tensor(&[1], &[3.0])).optimizer(Sign::new(1.0));
    for device in devices() {
        // x is 0 at step 4, where the root is finite and its slope is not.
        refusal(from_three("sqrt(x)").run(device), &["the gradient", "step 4"]);
        refusal(from_three("log(x - 0.5)").run(device), &["the loss", "step 4"]);
        refusal(from_three("-1e30 * x").optimizer(Sgd::new(1e30)).steps(1).run(device), &["`x`", "step 1"]);

        let mut run = from_three("sqrt(x)").compile(device).unwrap();
        assert_eq!(run.steps(9).and_then(|()| run.read("x")).unwrap_err().kind(), ErrorKind::NonFinite);
        run.restart().unwrap();
        assert_eq!(run.steps(2).and_then(|()| run.read("x")).unwrap().data(), [1.0]);
    }
}

#[test]
fn a_stopped_job_returns_its_result_so_far() {
    let job = plain(&[1]).maximize("x").input("x", tensor(&[1], &[0.0])).optimizer(Sign::new(1.0)).steps(usize::MAX);
    for device in devices() {
        let stop = |done| if done >= 5 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let mut monitor = Monitor::new().on_progress(|progress| stop(progress.done));
        let done = job.run_with(device, &mut monitor).unwrap();
        assert!(monitor.interrupted() && done.losses.len() >= 5);
        assert_eq!(done.inputs.get("x").unwrap().data(), [done.losses.len() as f32]);
    }
}

#[test]
fn a_standstill_is_explained() {
    let notices = |start: f32, high: f32| {
        let mut all = String::new();
        let job = plain(&[1]).maximize("y").input("x", tensor(&[1], &[start])).bounds("x", -9.0..=high).steps(3);
        job.run_with(&devices()[0], &mut Monitor::new().on_notice(|text| all += text)).unwrap();
        ["exactly zero", "has not moved"].map(|words| all.contains(words))
    };
    assert_eq!(
        [notices(-1.0, 9.0), notices(1.0, 1.0), notices(1.0, 9.0)],
        [[true, true], [false, true], [false, false]]
    );
}

#[cfg(feature = "wgpu-31")]
#[test]
fn a_caller_with_its_own_device_works_on_the_inputs_buffer() {
    let adapter = pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default())).unwrap();
    let (gpu, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    let job = plain(&[2]).maximize("sum(x)").input("x", tensor(&[2], &[0.0; 2])).optimizer(Sign::new(1.0));
    let mut run = job.compile(&backdrive::Device::from_wgpu(gpu, queue.clone())).unwrap();
    run.steps(2).unwrap();
    queue.write_buffer(&run.buffer("x").unwrap(), 4, &10f32.to_le_bytes());
    run.steps(3).unwrap();
    assert_eq!(run.read("x").unwrap().data(), [5.0, 13.0]);
    assert!(job.compile(&backdrive::Device::cpu()).unwrap().buffer("x").is_none());
}

#[cfg(feature = "wgpu-31")]
#[test]
fn a_callers_device_that_is_too_small_or_lost_is_named_as_such() {
    let open = |required_limits| {
        let adapter = pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default())).unwrap();
        let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
        let (gpu, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        (Device::from_wgpu(gpu.clone(), queue), gpu)
    };
    let job = plain(&[2]).maximize("sum(x)").input("x", tensor(&[2], &[0.0; 2])).steps(1);
    let (webgl, _) = open(wgpu::Limits::downlevel_webgl2_defaults());
    assert_eq!(refusal(job.run(&webgl), &["max_storage_buffers", "default limits"]).kind(), ErrorKind::Device);

    let (device, gpu) = open(wgpu::Limits::downlevel_defaults());
    job.run(&device).unwrap();
    assert!(!device.is_lost());
    gpu.destroy();
    refusal(job.run(&device), &["was lost"]);
    assert!(device.is_lost());
}

#[test]
fn watched_steps_stop_when_asked_and_the_run_goes_on() {
    let job = plain(&[1]).maximize("x").input("x", tensor(&[1], &[0.0])).optimizer(Sign::new(1.0));
    for device in devices() {
        let (mut run, mut last) = (job.compile(device).unwrap(), None);
        run.steps_with(usize::MAX, &mut Monitor::new().on_progress(|_| ControlFlow::Break(()))).unwrap();
        assert_eq!(run.steps_taken(), 1);
        let note = |progress: backdrive::Progress| {
            last = Some((progress.done, progress.total, progress.loss));
            ControlFlow::Continue(())
        };
        run.steps_with(40, &mut Monitor::new().on_progress(note)).unwrap();
        assert_eq!(last, Some((40, 40, Some(40.0))));
        assert_eq!(run.read("x").unwrap().data(), [41.0]);
    }
}

#[test]
fn a_read_that_is_dropped_part_way_leaves_the_run_as_it_was() {
    // The best iterate is found by a trial step, which must be undone.
    let job = plain(&[1]).maximize("x").input("x", tensor(&[1], &[0.0])).optimizer(Sign::new(1.0)).keep_best(true);
    let mut run = job.compile(&devices()[1]).unwrap();
    for most_waits in 0..24 {
        run.steps(1).unwrap();
        let (mut read, mut waits) = (Box::pin(run.read_async("x")), 0);
        pollster::block_on(std::future::poll_fn(|context| {
            waits += 1;
            if read.as_mut().poll(context).is_ready() || waits > most_waits { Poll::Ready(()) } else { Poll::Pending }
        }));
    }
    assert!(run.losses().unwrap().iter().copied().eq((0..24).map(|step| step as f32)));
    assert_eq!(run.read("x").unwrap().data(), [24.0]);
}
