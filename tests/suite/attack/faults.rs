//! Faults that users of other attack libraries have reported.

use super::*;

#[test]
fn success_is_judged_on_the_picture_as_written() {
    let model = model(1, |x| x.dense(&[255.0], &[-100.3]));
    let x = rows(&[[100.0 / 255.0]]);
    for (device, norm) in devices().iter().flat_map(|device| [(device, Norm::Linf), (device, Norm::L2)]) {
        let attack = Attack::new(&model, norm, [0.4 / 255.0, 0.99 / 255.0, 1.0 / 255.0]);
        assert_eq!(standing(&run(&attack, &x, None, device)), [0, 0, 0]);
        let outcome = run(&attack.eight_bit(true), &x, None, device);
        assert_eq!((standing(&outcome), points(&outcome)), (vec![1, 1, 0], &[101.0 / 255.0][..]));
    }
}

#[test]
fn an_eight_bit_l2_attack_fills_its_radius_with_whole_levels() {
    // Spread evenly, the change would be 0.3 of a level and round to nothing. Nine whole levels fit.
    let model = model(100, |x| x.dense(&[255.0; 100], &[-10_008.5]));
    for device in devices() {
        let attack = Attack::new(&model, Norm::L2, [2.9 / 255.0, 3.0 / 255.0]).eight_bit(true);
        let outcome = run(&attack, &rows(&[[100.0 / 255.0; 100]]), None, &device);
        let count = |level: f32| points(&outcome).iter().filter(|&&x| x == level / 255.0).count();
        assert_eq!((standing(&outcome), count(100.0), count(101.0)), (vec![1, 0], 91, 9));
    }
}

#[test]
fn a_radius_that_reaches_no_picture_breaks_nothing() {
    let model = model(2, |x| x.dense(&[255.0, 0.0], &[-100.5]));
    let x = rows(&[[100.45 / 255.0, 7.5 / 255.0]]);
    let attack = Attack::new(&model, Norm::Linf, [0.49 / 255.0, 0.6 / 255.0]).eight_bit(true);
    assert_eq!(standing(&run(&attack, &x, None, &Device::cpu())), [1, 0]);
}

#[test]
fn a_saturated_softmax_still_gives_a_direction() {
    let weights = [0.0, 0.0, 3e4, -4e4, -1e4, 0.0];
    let logits = model(2, |x| x.dense(&weights, &[0.0, -5e3, -9e3]));
    let probabilities = model(2, |x| x.dense(&weights, &[0.0, -5e3, -9e3]).softmax());
    for (device, method) in devices().iter().flat_map(|device| METHODS.map(|method| (device, method))) {
        for model in [&logits, &probabilities] {
            let attack = Attack::new(model, Norm::Linf, [0.144]).method(method);
            assert_eq!(standing(&run(&attack, &rows(&[[0.5; 2]]), None, device)), [0], "{method:?}");
        }
    }
}

#[test]
fn a_gradient_whose_norm_underflows_gives_a_full_l2_step() {
    let model = model(4, |x| x.dense(&[1e-25; 4], &[0.0]));
    for (device, method) in devices().iter().flat_map(|device| [(device, Method::Fgsm), (device, Method::Auto)]) {
        let outcome = run(&Attack::new(&model, Norm::L2, [0.2]).method(method), &rows(&[[0.5; 4]]), None, device);
        assert_near(points(&outcome), &[0.4; 4], 1e-3);
        assert_eq!(outcome.retired(), 0);
    }
}

#[test]
fn a_sample_that_is_not_finite_is_retired_alone() {
    // The score is NaN below 0.2, and its slope infinite at 0.2.
    let model = model(1, |x| x.dense(&[1.0], &[-0.2]).sqrt().dense(&[1.0], &[-0.7]));
    for (device, norm) in devices().iter().flat_map(|device| [(device, Norm::Linf), (device, Norm::L2)]) {
        let x = rows(&[[0.1], [0.65], [0.2], [0.5]]);
        let outcome = run(&Attack::new(&model, norm, [0.1]), &x, Some(&[0; 4]), device);
        let each: Vec<_> = outcome.verdicts().iter().map(|verdict| verdict.attacked[0]).collect();
        assert_eq!((each, outcome.clean_correct()), (vec![None, Some(1), Some(0), Some(0)], 3));
        // Whether the third meets a NaN depends on its random starts.
        assert_eq!([0, 1, 3].map(|sample| outcome.verdicts()[sample].retired), [true, false, false]);
        assert_near(points(&outcome), &[0.1, 0.75, 0.3, 0.6], 1e-6);
    }
}

#[test]
fn one_logit_or_one_probability_is_two_classes() {
    let logit = model(1, |x| x.dense(&[4000.0], &[-2000.0]));
    let probability = model(1, |x| x.dense(&[4000.0], &[-2000.0]).sigmoid());
    for (device, model) in devices().iter().flat_map(|device| [(device, &logit), (device, &probability)]) {
        let x = rows(&[[0.45], [0.65]]);
        let outcome = run(&Attack::new(model, Norm::Linf, [0.04, 0.1, 0.2]), &x, Some(&[0, 1]), device);
        assert_eq!(standing(&outcome), [2, 1, 0]);
    }
}

#[test]
fn radius_zero_returns_the_input_and_wrong_samples_are_counted_apart() {
    let x = rows(&[[0.5, 0.5], [0.9, 0.1], [0.123, 0.456]]);
    for (device, norm) in devices().iter().flat_map(|device| [(device, Norm::Linf), (device, Norm::L2)]) {
        let outcome = run(&Attack::new(&plane(), norm, [1.0, 0.0]), &x, Some(&[0, 0, 0]), device);
        assert_eq!((outcome.clean_correct(), standing(&outcome), points(&outcome)), (2, vec![0, 2], x.data()));
        assert_eq!(outcome.verdicts()[1].attacked, [Some(1); 2]);
    }
}

#[test]
fn normalised_data_is_an_error_but_rounding_is_not() {
    let data = |x: f32| [("x", rows(&[[0.5, 0.5], [0.5, x]]))];
    let mut attacker = Attack::new(&plane(), Norm::Linf, [0.0]).inputs(data(0.0)).compile(&Device::cpu()).unwrap();
    let error = attacker.run(&data(-1.7), None, 0).unwrap_err().to_string();
    assert!(["sample 1", "-1.7", "bounds 0..1", "normalised"].iter().all(|word| error.contains(word)), "{error}");
    assert_eq!(points(&attacker.run(&data(-3e-8), None, 0).unwrap())[3], 0.0);
}

#[test]
fn large_integers_beside_the_attacked_input_keep_their_digits() {
    // The two times are 30 seconds apart in the first sample and 31 in the second, which float32 cannot tell.
    let model = crate::model::sketch::model(
        "input x ?,1; integers start ?,1; integers end ?,1; d = Sub end start; e = Cast d to=1; s = Add e x; y = Sub s 31.",
    );
    let times = |seconds: [f64; 2]| Tensor::from_f64([2, 1], seconds.map(|second| 1.7e9 + second)).unwrap();
    let attack =
        Attack::new(&model, Norm::Linf, [0.2, 0.4]).input("start", times([1.0, 2.0])).input("end", times([31.0, 33.0]));
    for device in devices() {
        let outcome = run(&attack.clone().bounds(-1.0..=1.0), &rows(&[[0.25], [0.25]]), Some(&[0, 1]), &device);
        assert!(standing(&outcome) == [2, 1] && outcome.adversarial().get("x").unwrap().is_f64());
    }
}
