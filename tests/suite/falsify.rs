//! Searches on networks whose unsafe points are known.

#[cfg(feature = "cli")]
mod command;
mod properties;

use std::ops::ControlFlow;
use std::time::Duration;

use backdrive::falsify::{Answer, Falsify, Property};
use backdrive::{Device, ErrorKind, Model, Monitor};

use crate::attack::{devices, model, noise};

/// `assertions`, after the declarations of so many inputs and outputs.
fn text(inputs: usize, outputs: usize, assertions: &str) -> String {
    let declare = |letter: char, count| (0..count).map(move |i| format!("(declare-const {letter}_{i} Real) "));
    declare('X', inputs).chain(declare('Y', outputs)).collect::<String>() + assertions
}

fn unit_box(inputs: usize) -> String {
    (0..inputs).map(|i| format!("(assert (>= X_{i} 0)) (assert (<= X_{i} 1)) ")).collect()
}

fn identity(len: usize) -> Model {
    model(len, |x| x)
}

/// Searches for a violation that exists.
#[track_caller]
fn find(model: &Model, text: &str, device: &Device) -> Answer {
    let answer = Falsify::new(model, text.parse().unwrap()).run(device).unwrap();
    assert!(answer.violated && answer.margin <= 0.0, "{answer:?}");
    answer
}

/// Judges the first starts, which include the centre and corners, and stops.
fn glance(model: &Model, text: &str, device: &Device) -> Answer {
    Falsify::new(model, text.parse().unwrap()).timeout(Duration::ZERO).run(device).unwrap()
}

#[test]
fn a_descent_finds_a_small_region_that_several_conditions_bound() {
    let centre = noise(1, 6);
    let near = |(i, c): (usize, &f32)| format!("(assert (<= {} Y_{i} {}))", c - 0.001, c + 0.001);
    let assertions = unit_box(6) + &centre.iter().enumerate().map(near).collect::<String>();
    for device in devices() {
        let answer = find(&identity(6), &text(6, 6, &assertions), &device);
        assert!(answer.inputs.iter().zip(&centre).all(|(x, c)| (x - c).abs() <= 0.001_001), "{answer:?}");
    }
}

#[test]
fn corners_and_faces_are_tried_where_no_gradient_leads_to_them() {
    // The output is flat but within 1e-6 of the face on which the first two inputs are 1 and 0.
    let model = model(3, |x| x.dense(&[1e6, -1e6, 0.0], &[-999_999.0]).relu());
    let assertions = unit_box(3) + "(assert (>= Y_0 0.5))";
    assert!(devices().iter().all(|device| glance(&model, &text(3, 1, &assertions), device).violated));
}

#[test]
fn the_search_sees_past_units_that_are_off() {
    // Each unit is on only in the top 2% of its input's range, and meanwhile the plain gradient points away.
    const LEN: usize = 48;
    let model = model(LEN, |x| {
        let diagonal: Vec<_> = (0..LEN * LEN).map(|at| f32::from(at % (LEN + 1) == 0)).collect();
        let signs: Vec<_> = noise(2, LEN).iter().map(|x| (x - 0.5).signum()).collect();
        let weights: Vec<_> = diagonal.iter().enumerate().map(|(at, one)| one * signs[at / LEN]).collect();
        let bias: Vec<_> = signs.iter().map(|sign| if *sign > 0.0 { -0.98 } else { 0.02 }).collect();
        x.dense(&weights, &bias).relu().dense(&[50.0; LEN], &[0.0])
            + x.dense(&signs.iter().map(|s| -0.01 * s).collect::<Vec<_>>(), &[0.0])
    });
    let raised = noise(2, LEN).iter().filter(|&&x| x > 0.5).count() as f32;
    let assertions = format!("{} (assert (>= Y_0 {}))", unit_box(LEN), LEN as f32 - 0.01 * raised - 0.1);
    for device in devices() {
        // Selection among restarts would need many rounds to turn every unit on.
        assert!(find(&model, &text(LEN, 1, &assertions), &device).starts <= 4096);
    }
}

#[test]
fn each_box_of_a_union_keeps_its_own_conditions() {
    // The gap between the boxes, and the first box with the second's condition, would be easier.
    let union = "(assert (or (and (>= X_0 0) (<= X_0 1) (>= Y_0 1.5)) (and (>= X_0 2) (<= X_0 3) (<= Y_0 2.001))))";
    for device in devices() {
        let x = find(&identity(1), &text(1, 1, union), &device).inputs[0];
        assert!((2.0..=2.001).contains(&x), "{x}");
    }
}

#[test]
fn forty_ors_are_not_multiplied_out() {
    let either = |i| format!("(assert (or (>= Y_{i} 2) (<= Y_{i} 0.1)))");
    let answer =
        find(&identity(40), &text(40, 40, &(unit_box(40) + &(0..40).map(either).collect::<String>())), &Device::cpu());
    assert!(answer.inputs.iter().all(|&x| x <= 0.1));
}

#[test]
fn bounds_round_inwards_and_a_pinned_input_takes_the_nearest_float() {
    // 0.1 as a float32 is above 0.1, and 0.7 is below 0.7.
    let cube = "(assert (<= 0 X_0 0.1)) (assert (<= 0.7 X_1 1)) (assert (= X_2 0.3))";
    for device in devices() {
        let answer = |condition| glance(&identity(3), &text(3, 3, &format!("{cube} (assert {condition})")), &device);
        let edge = answer("(and (>= Y_0 0.09999999) (<= Y_1 0.7000001))");
        assert_eq!((edge.violated, &edge.inputs[..]), (true, &[0.1f32.next_down(), 0.7f32.next_up(), 0.3][..]));
        assert!(!answer("(>= Y_0 0.1)").violated && !answer("(<= Y_1 0.7)").violated);
    }
}

#[test]
fn what_only_rounding_makes_unsafe_is_not_claimed() {
    // In float32, 1 + x is 1 throughout.
    let model = model(1, |x| x.dense(&[1.0], &[1.0]));
    let text = text(1, 1, "(assert (<= 1e-9 X_0 2e-9)) (assert (<= Y_0 1))");
    for device in devices() {
        let answer = glance(&model, &text, &device);
        assert!(!answer.violated && answer.margin > 0.0 && answer.to_string() == "unknown", "{answer:?}");
    }
}

#[test]
fn a_safe_property_is_unknown_with_its_closest_margin() {
    let property: Property = text(2, 2, &(unit_box(2) + "(assert (>= (+ Y_0 (* 2 Y_1)) 3.25))")).parse().unwrap();
    for device in devices() {
        let mut monitor = Monitor::new().on_progress(|progress| match progress.loss {
            Some(_) => ControlFlow::Break(()),
            None => ControlFlow::Continue(()),
        });
        let search = Falsify::new(&identity(2), property.clone()).timeout(Duration::MAX);
        let answer = search.run_with(&device, &mut monitor).unwrap();
        assert_eq!((answer.violated, answer.margin, &answer.inputs[..]), (false, 0.25, &[1.0; 2][..]));
    }
}

#[test]
fn starts_that_are_not_finite_are_retired_and_the_rest_go_on() {
    let model = model(1, |x| x.sqrt());
    for device in devices() {
        let answer = find(&model, &text(1, 1, "(assert (<= -1 X_0 1)) (assert (<= 0.5 Y_0 0.501))"), &device);
        assert!(answer.retired > 0 && answer.retired < answer.starts, "{answer:?}");
        let hopeless = glance(&model, &text(1, 1, "(assert (<= -2 X_0 -1)) (assert (<= Y_0 1))"), &device);
        assert_eq!((hopeless.violated, hopeless.retired, hopeless.margin), (false, hopeless.starts, f64::INFINITY));
    }
}

#[test]
fn the_answer_prints_in_the_competition_format() {
    let model = model(2, |x| x.dense(&[2.0, 1.0], &[0.0]));
    let answer =
        find(&model, &text(2, 1, "(assert (= X_0 0.5)) (assert (= X_1 (- 3))) (assert (< Y_0 0))"), &Device::cpu());
    assert_eq!(answer.to_string(), "sat\n((X_0 0.5)\n (X_1 -3)\n (Y_0 -2))");
}

#[test]
fn a_property_that_does_not_suit_the_model_is_refused() {
    for (text, kind, words) in [
        (text(3, 2, &unit_box(3)), ErrorKind::Shape, "3 inputs, but test has 2"),
        (text(2, 1, &unit_box(2)), ErrorKind::Shape, "1 outputs, but test has 2"),
        (text(2, 2, &(unit_box(2) + "(assert (>= X_1 2))")), ErrorKind::Goal, "X_1 must be at least 2 and at most 1"),
    ] {
        let error = Falsify::new(&identity(2), text.parse().unwrap()).run(&Device::cpu()).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn conditions_may_join_inputs_with_each_other_and_with_outputs() {
    let conditions = "(assert (<= (* 2 X_1) X_0)) (assert (>= (+ Y_0 X_1) 1.49))";
    for device in devices() {
        let x = find(&identity(2), &text(2, 2, &(unit_box(2) + conditions)), &device).inputs;
        assert!(2.0 * x[1] <= x[0] && x[0] + x[1] >= 1.49, "{x:?}");
    }
}

#[test]
fn a_model_in_float64_is_judged_at_the_propertys_own_number() {
    let model = crate::model::sketch::model("doubles x ?,1; y = Sub x 1700000000.d");
    let with = |condition: &str| text(1, 1, &format!("(assert (= X_0 1700000030)) (assert {condition})"));
    // The nearest float32 is 1,700,000,000.
    assert!(!glance(&model, &with("(<= Y_0 1)"), &Device::cpu()).violated);
    assert_eq!(find(&model, &with("(<= Y_0 31)"), &Device::cpu()).to_string(), "sat\n((X_0 1700000030)\n (Y_0 30))");
}

#[test]
fn version_two_names_elements_of_tensors() {
    let network =
        "(vnnlib-version <2.0>) (declare-network f (declare-input In float32 [1, 2]) (declare-output Out Real [1,2]))";
    let with =
        |condition: &str| format!("{network} (assert (<= 0 In[0,0] 1)) (assert (== In[0, 1] 3)) (assert {condition})");
    let x = find(&identity(2), &with("(>= (+ Out[0,0] Out[0,1]) 3.9)"), &Device::cpu()).inputs;
    assert!(x[0] >= 0.9 && x[1] == 3.0, "{x:?}");
    let answer = find(&identity(2), &with("(>= Out[0,0] 1)"), &Device::cpu());
    assert_eq!(answer.to_string(), "sat\nIn float32 [1,2]\n1\n3\nOut Real [1,2]\n1\n3");
    assert!(!glance(&identity(2), &with("(!= Out[0,1] 3)"), &Device::cpu()).violated);
    assert!(with("(>= Out[0,2] 0)").parse::<Property>().unwrap_err().to_string().contains("no element [0, 2]"));
}

#[test]
fn signs_and_a_saturated_softmax_do_not_stop_the_search() {
    let flips: Vec<_> = noise(3, 64).into_iter().map(|share| if share < 0.5 { "1." } else { "-1." }).collect();
    let model = crate::model::sketch::model(&format!(
        "input x 1,64; c = Sub x 0.5; f = Mul c [{}]; s = Sign f; n = ReduceSum s [1]; m = Mul n [0.,500.]; \
         z = Add m [31500.,0.]; y = Softmax z",
        flips.join(",")
    ));
    let answer = find(&model, &text(64, 2, &(unit_box(64) + "(assert (> Y_1 Y_0))")), &Device::cpu());
    assert!(answer.inputs.iter().zip(flips).all(|(&x, flip)| (x > 0.5) == (flip == "1.")));
}

#[test]
fn gzipped_files_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let packed = |name: &str, bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, bytes).unwrap();
        std::fs::write(folder.path().join(name), encoder.finish().unwrap()).unwrap();
        folder.path().join(name)
    };
    assert_eq!(Property::load(packed("p.vnnlib.gz", text(3, 1, &unit_box(3)).as_bytes())).unwrap().inputs(), 3);
    let model = Model::load(packed("m.onnx.gz", include_bytes!("../../assets/digits.onnx"))).unwrap();
    assert_eq!(model.parameters(), Model::load("assets/digits.onnx").unwrap().parameters());
}
