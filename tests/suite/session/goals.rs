//! The goal language, against values worked by hand and finite differences.

use backdrive::{Device, ErrorKind, Gradients, ModelBuilder, Monitor, Result, Sliding, Tensor};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{assert_close, devices, plain, refusal, tensor};

const X: [f32; 6] = [1.0, -2.0, 3.0, 0.5, 4.0, -1.5];

/// `goal` at a `[2, 3]` input, with those of a few arrays that it names.
fn gradient(goal: &str, x: &[f32], device: &Device) -> Result<Gradients> {
    let arrays = [
        ("labels", tensor(&[2], &[2.0, 0.0])),
        ("soft", tensor(&[2, 3], &[0.5, 0.5, 0.0, 0.0, 0.25, 0.75])),
        ("row", tensor(&[3], &[1.0, 0.0, 2.0])),
        ("odd/name:0", 10.0.into()),
    ];
    let named = arrays.into_iter().filter(|(name, _)| goal.replace("softmax", "").contains(name));
    plain(&[3]).gradient(goal).input("x", tensor(&[2, 3], x)).inputs(named).run(device)
}

#[test]
fn values_are_right_and_gradients_match_finite_differences() {
    let log_sums = [&X[..3], &X[3..]].map(|row| row.iter().map(|x| x.exp()).sum::<f32>().ln());
    let log_sum = log_sums[0] + log_sums[1];
    let cases = [
        ("sum(x) - 2 * mean(x) / 5 + 1e1", 15.0 - 1.0 / 3.0),
        ("-x[0, 2] ^ 2 + 2 ^ -1 + 2 ** 3 ^ x[1, 0] ^ -1 / 512", -7.5),
        ("8 / 2 / x[1][1] - 1 - .5 - -x[-1, -3]", 0.0),
        ("max(x) * min(x) + sum(abs(x)) + sum(relu(x))", 12.5),
        ("sqrt(x[1, 1]) + log(exp(x[0, 1]))", 0.0),
        ("sum(x * row) * 'odd/name:0'", 45.0),
        ("sum(x[:, ::-2] * x[..., 1:]) + sum(x[None, 1, -9:2])", -6.0 + 3.0 - 6.0 - 0.75 + 4.5),
        ("sum(x[:, [2, 2, 0]] * row) + sum(x[:, 0, None] * row)", 5.0 - 0.5 + 4.5),
        ("mse(x, 1)", (9.0 + 4.0 + 0.25 + 9.0 + 6.25) / 6.0),
        ("cosine(x, row)", (7.0 / 70f32.sqrt() - 2.5 / 92.5f32.sqrt()) / 2.0),
        ("softmax(x)[0, 2]", (3.0 - log_sums[0]).exp()),
        ("cross_entropy(x, 1)", (log_sum - 2.0) / 2.0),
        ("cross_entropy(softmax(x), labels)", (log_sum - 3.5) / 2.0),
        ("cross_entropy(x[0], labels[1])", log_sums[0] - 1.0),
        ("cross_entropy(x, soft)", (log_sum + 0.5 + 0.125) / 2.0),
        ("margin(softmax(x), labels)", (2.0 - 3.5) / 2.0),
        ("sum(x, axis=0) @ [1, 10, 100] + mean(x, 1)[1] + max(x, axis=-1, keepdims=true)[1, 0]", 171.5 + 1.0 + 4.0),
        ("std(x[0]) + std(x[0], ddof=1)", (38.0f32 / 9.0).sqrt() + (38.0f32 / 6.0).sqrt()),
        ("norm(x[0]) + norm(x, axis=1, ord=1)[1] + norm(x, ord=inf)", 14f32.sqrt() + 6.0 + 4.0),
        ("sigmoid(x[0, 0]) + tanh(x[1, 0]) + sin(x[0, 2]) * cos(x[0, 1])", 0.731_058_6 + 0.462_117_2 - 0.058_726_6),
        ("sum(logsumexp(x, 1)) + log_softmax(x)[0, 0]", log_sums[1] + 1.0),
        ("softmax(x, axis=0)[0, 0]", 0.622_459_3),
        ("kl([0.5, 0.5, 0], softmax(x[0]))", 0.5f32.ln() + 0.5 + log_sums[0]),
        ("sum(clamp(x, -1, 2)) + sum(maximum(x, row - 0.25)) + minimum(x[0, 0], x[1, 0])", 3.5 + 10.25 + 0.5),
        ("sum((x > 0.75) * x) + sum(x <= -1) + sum(where(x < 0, x ^ 2, 1))", 8.0 + 2.0 + 10.25),
        ("mse(x[:, :1], [2, 4])", (1.0 + 12.25) / 2.0),
    ];
    for (goal, value) in cases {
        let at = |i: usize, shift: f32| {
            let mut x = X;
            x[i] += shift;
            gradient(goal, &x, &Device::cpu()).unwrap().value()
        };
        let slopes: Vec<_> = (0..6).map(|i| (at(i, 0.002) - at(i, -0.002)) / 0.004).collect();
        for device in devices() {
            println!("{goal} on {}", device.name());
            let got = gradient(goal, &X, device).unwrap();
            assert_close(&[got.value()], &[value], 1e-5);
            assert_close(got.get("x").unwrap().data(), &slopes, 1e-2);
        }
    }
}

#[test]
fn what_is_detached_has_no_slope() {
    let got = gradient("x[0, 2] * detach(x[1, 1])", &X, &Device::cpu()).unwrap();
    assert_eq!((got.value(), got.get("x").unwrap().data()), (12.0, &[0.0, 0.0, 4.0, 0.0, 0.0, 0.0][..]));
}

#[test]
fn a_functions_name_is_still_a_tensors_name() {
    let job = plain(&[3]).gradient("sum(x * std) + std(std)").input("x", tensor(&[1, 3], &X[..3]));
    assert_eq!(job.input("std", tensor(&[3], &[2.0; 3])).run(&Device::cpu()).unwrap().value(), 4.0);
}

#[test]
fn a_broadcast_beyond_both_operands_gets_a_notice() {
    let notices = |goal: &str| {
        let mut notices = Vec::new();
        let mut monitor = Monitor::new().on_notice(|text| notices.push(text.to_owned()));
        let job = plain(&[3]).gradient(goal).input("x", tensor(&[2, 3], &X));
        job.run_with(&Device::cpu(), &mut monitor).unwrap();
        drop(monitor);
        notices.concat()
    };
    assert!(notices("sum((x[:, :1] - x[:, 1]) ^ 2)").contains("[2, 1] and [2] to [2, 2]"));
    assert_eq!(notices("sum((x - x[0]) ^ 2)"), "");
}

#[test]
fn probabilities_that_underflow_keep_their_loss_and_gradient() {
    for device in devices() {
        // Class 1 of the first row is 500 below the top. In the mixture the other member adds e⁻¹⁰⁰⁰ to it.
        let single = gradient("cross_entropy(softmax(100 * x)[0:1], 1)", &X, device).unwrap();
        let mixed = gradient("cross_entropy((softmax(100 * x) + softmax(200 * x))[0:1] / 2, 1)", &X, device).unwrap();
        for (got, value) in [(single, 500.0), (mixed, 500.0 + 2f32.ln())] {
            assert_close(&[got.value()], &[value], 1e-6);
            assert_close(got.get("x").unwrap().data(), &[0.0, -100.0, 100.0, 0.0, 0.0, 0.0], 1e-4);
        }
    }
}

#[test]
fn the_layout_comes_from_a_convolution_where_the_shape_would_mislead() {
    // [1, 3, 2, 2] looks like three channels first, but the model reads three rows of two pixels with two channels.
    let net = ModelBuilder::new("channels last");
    let first = net.input("x", [3, 2, 2]).transpose(&[0, 3, 1, 2]);
    first.conv2d([2, 2, 1, 1], &[1.0, 0.0, 0.0, 1.0], &[], Sliding::new()).relu().transpose(&[0, 2, 3, 1]).output("y");
    let model = net.build().unwrap();
    let x = tensor(&[1, 3, 2, 2], &(0..12).map(|i| i as f32).collect::<Vec<_>>());
    for device in devices() {
        let value = |goal: &str| model.gradient(goal).input("x", x.clone()).run(device).unwrap().value();
        // Rows are 4 apart and columns 2. Channel 0 holds the even numbers, and channel 1 the odd ones.
        assert_close(&["tv(x)", "tv(x - 1)", "tv(y)"].map(value), &[6.0; 3], 1e-6);
        assert_close(&["gram(x)[0, 0, 1]", "gram(y)[0, 0, 0]"].map(value), &[250.0 / 6.0, 220.0 / 6.0], 1e-6);
    }
}

#[test]
fn a_list_apart_from_an_index_comes_first_as_in_numpy() {
    let x = tensor(&[1, 2, 3], &X);
    let job = plain(&[2, 3]).gradient("x[0, :, [0, 2]][0, 1] + 10 * x[0][:, [0, 2]][0, 1]").input("x", x);
    assert_eq!(job.run(&Device::cpu()).unwrap().value(), 0.5 + 30.0);
}

#[test]
fn mistakes_are_named() {
    let deep = format!("{}sum(x){}", "(".repeat(300), ")".repeat(300));
    let cases: [(&str, &[&str]); 22] = [
        ("1 − sum(x)", &["U+2212"]),
        ("", &["ends"]),
        ("sum(x", &["`)`", "^"]),
        ("sum(x) 3", &["`3`", "operator"]),
        ("sum('x)", &["quote"]),
        ("sum(x:0)", &["quotes"]),
        ("sum(x[1.5])", &["index"]),
        ("1e39", &["too large"]),
        ("Mean(x)", &["did you mean `mean`"]),
        ("sum(xx)", &["`xx`", "did you mean `x`"]),
        ("mse(x)", &["mse(a, b)"]),
        ("x[0]", &["one number", "[3]"]),
        ("1 + sum(x + labels)", &["`x + labels`", "[2, 3]", "[2]"]),
        ("x[2, 0]", &["no index 2"]),
        ("sum(x[:, 2:1])", &["nothing"]),
        ("tv(x)", &["four axes"]),
        ("cross_entropy(x, -1)", &["label -1"]),
        ("cross_entropy(x, labels + 1)", &["label 3"]),
        ("cross_entropy(x, row)", &["add up to 1"]),
        ("margin(x, soft)", &["single 1"]),
        ("log(-x[0, 0])", &["not finite"]),
        (&deep, &["nests"]),
    ];
    for (goal, words) in cases {
        refusal(gradient(goal, &X, &Device::cpu()), words);
    }
    assert_eq!(refusal(gradient(&"-".repeat(1 << 21), &X, &Device::cpu()), &["long"]).kind(), ErrorKind::Limit);
}

#[test]
fn long_and_deep_goals_within_the_limits_work() {
    let long = format!("sum(x){}", " + 1".repeat(20_000));
    let deep = format!("{}sum(x){}", "abs(".repeat(199), ")".repeat(199));
    for (goal, value) in [(long, 20_005.0), (deep, 5.0)] {
        assert_eq!(gradient(&goal, &X, &Device::cpu()).unwrap().value(), value);
    }
}

fn any_goal() -> impl Strategy<Value = String> {
    let leaf = "x|y|0|1|2|0\\.5|3e38";
    let index = "((-?[0-3]|-?[0-3]?:-?[0-3]?(:-?[0-2])?|None|\\.\\.\\.|\\[0,-1\\]|::-9223372036854775808),){1,3}";
    leaf.prop_recursive(4, 16, 2, move |inner| {
        let (one, two) =
            ("sum|mean|max|min|abs|relu|sqrt|exp|log|softmax|tv|gram|-", "cross_entropy|margin|mse|cosine");
        prop_oneof![
            (inner.clone(), "[-+*/^]", inner.clone()).prop_map(|(a, operator, b)| format!("({a}{operator}{b})")),
            (one, inner.clone()).prop_map(|(function, a)| format!("{function}({a})")),
            (two, inner.clone(), inner.clone()).prop_map(|(function, a, b)| format!("{function}({a},{b})")),
            (inner, index).prop_map(|(a, index)| format!("{a}[{index}]")),
        ]
    })
}

/// The property below says nothing of goals that are refused, so many must not be.
#[test]
fn many_random_goals_have_a_gradient() {
    let mut runner = TestRunner::deterministic();
    let has_gradient = |_: &usize| {
        let goal = any_goal().new_tree(&mut runner).unwrap().current();
        let job = plain(&[3, 2, 2]).gradient(format!("sum({goal})"));
        job.input("x", Tensor::full([2, 3, 2, 2], 0.5).unwrap()).run(&Device::cpu()).is_ok()
    };
    let accepted = (0..200).filter(has_gradient).count();
    assert!(accepted >= 50, "only {accepted} of 200 goals were accepted");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_goal_gives_a_finite_gradient_or_an_error(goal in any_goal(), noise in "\\PC{0,2}", cut in 0usize..60) {
        let model = plain(&[3, 2, 2]);
        let damaged = goal.chars().take(cut).chain(noise.chars()).chain(goal.chars().skip(cut + 1)).collect();
        for goal in [format!("sum({goal})"), damaged] {
            let job = model.gradient(goal).input("x", Tensor::full([2, 3, 2, 2], 0.5).unwrap());
            if let Ok(gradients) = job.run(&Device::cpu()) {
                let shape_fits = |gradient: &Tensor| gradient.shape() == [2, 3, 2, 2];
                prop_assert!(gradients.value().is_finite() && gradients.get("x").is_none_or(shape_fits));
            }
        }
    }
}
