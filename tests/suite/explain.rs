//! Attributions and Jacobians, against values worked by hand.

#[cfg(feature = "cli")]
mod text;

use std::ops::ControlFlow;

use backdrive::explain::{Explain, Jacobian, Method};
use backdrive::{Device, ErrorKind, Model, ModelBuilder, Monitor, Sliding, Tensor, Tensors};

fn devices() -> [Device; 2] {
    [Device::cpu(), Device::gpu().unwrap()]
}

fn tensor(shape: &[usize], data: &[f32]) -> Tensor {
    Tensor::new(shape, data).unwrap()
}

#[track_caller]
fn assert_close(got: &[f32], want: &[f32], tolerance: f32) {
    assert!(
        got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() <= tolerance),
        "{got:?} {want:?}"
    );
}

fn values<'t>(arrays: &'t Tensors, name: &str) -> &'t [f32] {
    arrays.get(name).unwrap().data()
}

/// The logits are `a³ − 2b³` and `3b³`, behind a softmax.
fn cubic() -> Model {
    let net = ModelBuilder::new("cubic");
    let x = net.input("x", [2]);
    (x * x * x).dense(&[1.0, -2.0, 0.0, 3.0], &[0.0, 0.0]).named("logits").softmax().output("p");
    net.build().unwrap()
}

fn explain(method: Method) -> Explain {
    Explain::new(&cubic(), method).input("x", tensor(&[2, 2], &[2.0, -1.0, 1.0, 2.0]))
}

#[test]
fn saliency_reads_the_logit_of_each_predicted_class() {
    for device in devices() {
        let explanation = explain(Method::Saliency).run(&device).unwrap();
        assert_eq!(explanation.classes, [0, 1]);
        assert_close(&explanation.logits, &[10.0, 24.0], 1e-5);
        assert_close(values(&explanation.attributions, "x"), &[12.0, 6.0, 0.0, 36.0], 1e-5);
    }
}

#[test]
fn integrated_gradients_share_out_the_rise_from_the_baseline() {
    for device in devices() {
        let job = explain(Method::IntegratedGradients).class(0).baseline("x", tensor(&[2], &[1.0, 0.0]));
        let exact = job.run(&device).unwrap();
        assert_close(values(&exact.attributions, "x"), &[7.0, 2.0, 0.0, -16.0], 1e-4);
        assert_close(&exact.baseline_logits, &[1.0, 1.0], 1e-6);
        assert_close(&exact.completeness_errors, &[0.0, 0.0], 1e-4);
        // The midpoint alone gives 6.75 + 1.5 for a rise of 9, and −12 for one of −16.
        assert_close(&job.steps(1).run(&device).unwrap().completeness_errors, &[-0.75, 4.0], 1e-5);
    }
}

#[test]
fn points_that_share_a_step_each_count_once() {
    // The weights are nearly all of the memory, so 37 points go in two steps of 19.
    const WIDE: usize = 512;
    let weights: Vec<f32> = (0..WIDE * WIDE).map(|i| (i as f32).sin()).collect();
    let net = ModelBuilder::new("wide");
    let x = net.input("x", [WIDE]);
    (x * x * x).dense(&weights, &[0.0; WIDE]).output("logits");
    let model = net.build().unwrap();
    let job =
        |method| Explain::new(&model, method).input("x", Tensor::full([1, WIDE], 2.0).unwrap()).class(0).steps(37);
    let first_class = || weights[..WIDE].iter();
    for device in devices() {
        let integrated = job(Method::IntegratedGradients).run(&device).unwrap().attributions;
        assert_close(values(&integrated, "x"), &Vec::from_iter(first_class().map(|weight| 8.0 * weight)), 1e-4);
        let smooth = job(Method::SmoothGrad).run(&device).unwrap().attributions;
        assert_close(values(&smooth, "x"), &Vec::from_iter(first_class().map(|weight| 12.0 * weight.abs())), 1e-4);
    }
}

#[test]
fn integrated_gradients_take_more_points_only_for_samples_that_do_not_add_up() {
    let net = ModelBuilder::new("steep");
    net.input("x", [1]).dense(&[1.0], &[0.0]).tanh().output("y");
    let job = Explain::new(&net.build().unwrap(), Method::IntegratedGradients);
    // tanh has done all its rising before the first of 50 points on the way to 20,000.
    let job = job.input("x", tensor(&[3, 1], &[0.5, 2e4, -1.0]));
    for device in devices() {
        let explanation = job.run(&device).unwrap();
        assert_close(values(&explanation.attributions, "x"), &[0.5f32.tanh(), 1.0, -1f32.tanh()], 0.05);
        assert!(matches!(explanation.points[..], [50, (100..), 50]), "{:?}", explanation.points);
        let fixed = job.clone().steps(50).run(&device).unwrap();
        assert!(values(&fixed.attributions, "x")[1] < 0.01 && fixed.points == [50; 3]);
    }
    let error = job.input("x", tensor(&[2, 1], &[0.5, 1e12])).run(&Device::cpu()).unwrap_err().to_string();
    assert!(error.contains("sample 1 sum to 0, but its logit rises by 1"), "{error}");
}

#[test]
fn a_model_in_float64_is_explained_with_all_the_digits() {
    let model = crate::model::sketch::model("doubles x ?,1; y = Sub x 1700000000.d");
    let times = |times: &[f64]| Tensor::from_f64([times.len(), 1], times).unwrap();
    let job = Explain::new(&model, Method::IntegratedGradients).input("x", times(&[1_700_000_030.5, 1_700_000_002.0]));
    for device in devices() {
        let explanation = job.clone().baseline("x", times(&[1_700_000_001.0])).run(&device).unwrap();
        assert_close(values(&explanation.attributions, "x"), &[29.5, 1.0], 1e-5);
        assert!(explanation.attributions.get("x").unwrap().is_f64());
    }
}

#[test]
fn integrated_gradients_warn_when_their_sum_misses_the_rise() {
    let notices = |steps| {
        let job = explain(Method::IntegratedGradients).class(0).baseline("x", tensor(&[2], &[1.0, 0.0])).steps(steps);
        let mut notices = String::new();
        job.run_with(&Device::cpu(), &mut Monitor::new().on_notice(|notice| notices += notice)).unwrap();
        notices
    };
    // The midpoint alone misses the first rise by a twelfth and the second by a quarter. Two points are exact.
    assert!(notices(1).contains("1 of 2 samples miss"), "{}", notices(1));
    assert!(!notices(2).contains("miss"), "{}", notices(2));
}

#[test]
fn smoothgrad_averages_over_normal_noise() {
    for device in devices() {
        // The mean of 3(x + σz)² is 3(x² + σ²), and σ is half of the samples' ranges, 3 and 1.
        let job = explain(Method::SmoothGrad).class(0).noise(0.5).steps(2000);
        let smooth = job.run(&device).unwrap().attributions;
        assert_close(values(&smooth, "x"), &[18.75, 19.5, 3.75, 25.5], 1.6);
        assert_eq!(job.run(&device).unwrap().attributions, smooth);
        assert_ne!(job.seed(1).run(&device).unwrap().attributions, smooth);
    }
}

#[test]
fn grad_cam_weights_the_last_feature_map_by_its_mean_gradients() {
    let net = ModelBuilder::new("cam");
    let maps = net.input("x", [1, 2, 2]).conv2d([2, 1, 1, 1], &[1.0, -1.0], &[], Sliding::new()).relu().named("maps");
    maps.global_average_pool().dense(&[8.0, -4.0, 0.0, 0.0], &[0.0, 0.0]).output("y");
    let job =
        Explain::new(&net.build().unwrap(), Method::GradCam).input("x", tensor(&[1, 2, 2], &[1.0, -2.0, 3.0, 0.0]));
    for device in devices() {
        let heat = job.run(&device).unwrap().attributions;
        assert_eq!(heat.get("maps").unwrap().shape(), [1, 1, 2, 2]);
        assert_close(values(&heat, "maps"), &[2.0, 0.0, 6.0, 0.0], 1e-6);
    }
}

#[test]
fn smaller_batches_give_the_same_and_a_stop_keeps_finished_samples() {
    let many: Vec<f32> = (0..40_000).map(|i| (i as f32).sin()).collect();
    let job = Explain::new(&cubic(), Method::SmoothGrad).input("x", tensor(&[20_000, 2], &many)).steps(1);
    let (whole, small) = (job.run(&Device::cpu()).unwrap(), Device::cpu().with_max_memory(300_000));
    assert_close(values(&job.run(&small).unwrap().attributions, "x"), values(&whole.attributions, "x"), 1e-5);

    let stopped = job.run_with(&small, &mut Monitor::new().on_progress(|_| ControlFlow::Break(()))).unwrap();
    let finished = stopped.classes.len();
    assert!((1..20_000).contains(&finished), "{finished}");
    assert_close(values(&stopped.attributions, "x"), &values(&whole.attributions, "x")[..2 * finished], 1e-5);

    let error = job.run(&Device::cpu().with_max_memory(1)).unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("allow it"), "{error}");
}

#[test]
fn mistakes_are_named() {
    let cases = [
        (explain(Method::Saliency).class(2), ErrorKind::Options, "no class 2"),
        (explain(Method::Saliency).layer("logits"), ErrorKind::Options, "Grad-CAM"),
        (explain(Method::Saliency).scores("logit"), ErrorKind::UnknownTensor, "logits"),
        (explain(Method::Saliency).input("stray", 1.0), ErrorKind::Input, "stray"),
        (explain(Method::Saliency).input("x", tensor(&[0, 2], &[])), ErrorKind::Input, "empty"),
        (explain(Method::SmoothGrad).steps(0), ErrorKind::Options, "steps"),
        (explain(Method::GradCam), ErrorKind::Options, "no layer"),
        (explain(Method::GradCam).layer("logits"), ErrorKind::Shape, "positions"),
        (explain(Method::IntegratedGradients).baseline("x", f32::NAN), ErrorKind::Input, "baseline"),
        (explain(Method::IntegratedGradients).baseline("x", tensor(&[3], &[0.0; 3])), ErrorKind::Shape, "[3]"),
    ];
    for (job, kind, words) in cases {
        let error = job.run(&Device::cpu()).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    }
}

#[test]
fn a_jacobian_has_a_row_for_each_element_and_a_product_sums_them() {
    let jacobian = Jacobian::new(&cubic(), "logits").input("x", tensor(&[2, 2], &[2.0, -1.0, 1.0, 2.0]));
    let rows = [[12.0, -6.0, 0.0, 0.0], [0.0, 9.0, 0.0, 0.0], [0.0, 0.0, 3.0, -24.0], [0.0, 0.0, 0.0, 36.0]];
    for device in devices() {
        let whole = jacobian.run(&device).unwrap();
        assert_eq!(whole.get("x").unwrap().shape(), [2, 2, 2, 2]);
        assert_close(values(&whole, "x"), &rows.concat(), 1e-5);
        let product = jacobian.product(&tensor(&[2, 2], &[1.0, 2.0, -1.0, 0.5]), &device).unwrap();
        assert_close(values(&product, "x"), &[12.0, 12.0, -3.0, 42.0], 1e-5);
        assert_eq!(jacobian.product(&tensor(&[4], &[0.0; 4]), &device).unwrap_err().kind(), ErrorKind::Shape);
    }
}

#[test]
fn a_long_jacobian_is_joined_from_chunks_and_an_unused_input_gets_zeros() {
    const LEN: usize = 1031;
    let net = ModelBuilder::new("square");
    let (x, _) = (net.input("x", [LEN]), net.input("unused", [1]));
    (x * x).output("y");
    let ramp: Vec<f32> = (0..LEN).map(|i| i as f32).collect();
    let inputs = [("x", tensor(&[LEN], &ramp)), ("unused", tensor(&[1], &[1.0]))];
    let jacobian = Jacobian::new(&net.build().unwrap(), "y").inputs(inputs);
    let diagonal: Vec<f32> =
        (0..LEN * LEN).map(|at| if at / LEN == at % LEN { 2.0 * ramp[at % LEN] } else { 0.0 }).collect();
    for device in devices() {
        let mut notices = String::new();
        let whole = jacobian.run_with(&device, &mut Monitor::new().on_notice(|notice| notices += notice)).unwrap();
        assert!(
            values(&whole, "x") == diagonal && values(&whole, "unused") == [0.0; LEN] && notices.contains("unused")
        );
    }
    let error = jacobian.run(&Device::cpu().with_max_memory(1 << 20)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
}

#[test]
fn faithfulness_is_the_mean_fall_as_features_go() {
    let weights: Vec<_> = (1..=10).map(|weight| weight as f32).collect();
    let model = crate::attack::model(10, |x| x.dense(&weights, &[0.0]));
    let job = Explain::new(&model, Method::IntegratedGradients).input("x", Tensor::full([2, 10], 1.0).unwrap());
    for falls in job.faithfulness(true).run(&Device::cpu()).unwrap().faithfulness {
        // The weight w is gone at w of the ten points, and at 5.5 of them in a random order.
        assert!((falls.by_attribution - 38.5).abs() < 1e-4 && (falls.at_random - 30.25).abs() < 5.0, "{falls:?}");
    }
}
