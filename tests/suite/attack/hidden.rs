//! Models that hide their gradient.

use backdrive::attack::Stage;

use super::*;
use crate::model::sketch;

const LEN: usize = 40;

/// Class 1 wins once `step`, which makes `s` from `x`, has turned every element from 0 to 1.
fn counting(step: &str) -> Model {
    sketch::model(&format!(
        "input x ?,{LEN}; {step}; n = ReduceSum s [1]; m = Mul n [0.,1.]; y = Add m [{}.5,0.]",
        LEN - 1
    ))
}

fn attack(model: &Model, method: Method, device: &Device) -> Attacked {
    let x = Tensor::full([1, LEN], 0.45).unwrap();
    run(&Attack::new(model, Norm::Linf, [0.04, 0.06]).method(method), &x, Some(&[0]), device)
}

#[test]
fn the_default_sees_through_every_kind_of_step() {
    let steps = [
        "s = Round x",
        "d = Add x 0.5; s = Floor d",
        "d = Sub x 0.5; g = Sign d; h = Add g 1.; s = Mul h 0.5",
        "c = Greater x 0.5; s = Cast c to=1",
        "c = LessOrEqual x 0.5; s = Where c 0. 1.",
    ];
    for (device, step) in devices().iter().flat_map(|device| steps.map(|step| (device, step))) {
        let outcome = attack(&counting(step), Method::Auto, device);
        assert_eq!((standing(&outcome), outcome.fell_to(Stage::CrossEntropy)), (vec![1, 0], 1), "{step}");
        assert_eq!(outcome.doubts(), [""; 0], "{step}");
    }
}

#[test]
fn a_plain_descent_says_that_it_found_no_slope_and_the_square_search_needs_none() {
    let model = counting("s = Round x");
    let outcome = attack(&model, Method::Pgd, &Device::cpu());
    assert_eq!(standing(&outcome), [1, 1]);
    assert!(outcome.doubts()[0].contains("gradient of zero"));
    for device in devices() {
        let outcome = attack(&model, Method::Square, &device);
        assert_eq!((standing(&outcome), outcome.doubts().len()), (vec![1, 0], 0));
    }
}

#[test]
fn the_black_box_stage_catches_what_no_slope_shows_and_raises_a_doubt() {
    let model = counting("r = Round x; i = Cast r to=7; s = Gather [0.,1.] i");
    let outcome = attack(&model, Method::Auto, &Device::cpu());
    assert_eq!((standing(&outcome), outcome.fell_to(Stage::Square)), (vec![1, 0], 1));
    assert!(outcome.doubts()[0].contains("only to the black-box search"));
}

#[test]
fn a_sample_that_no_radius_moves_raises_a_doubt() {
    let outcome = attack(&counting("s = Mul x 0.1"), Method::Auto, &Device::cpu());
    assert!(outcome.verdicts()[0].withstands_any_radius && outcome.doubts()[0].contains("huge radius"));
    let outcome = attack(&counting("s = Mul x 1."), Method::Auto, &Device::cpu());
    assert_eq!((standing(&outcome), outcome.doubts().len()), (vec![1, 1], 0));
}

#[test]
fn the_square_search_keeps_to_every_ball() {
    for (norm, radii) in [(Norm::Linf, [0.13, 0.16]), (Norm::L2, [0.19, 0.22]), (Norm::L1, [0.24, 0.3])] {
        let attack = Attack::new(&plane(), norm, radii).method(Method::Square).steps(10);
        assert_eq!(standing(&run(&attack, &rows(&[[0.5, 0.5]]), None, &Device::cpu())), [1, 0], "{norm:?}");
    }
}

#[test]
fn a_radius_is_spent_on_crossing_the_steps_of_a_model_that_rounds() {
    // Every fourth element lies 0.02 below a threshold, and the others 0.22 below. Crossing the ten near ones takes
    // √10 · 0.02 = 0.063, although their slope is the smaller.
    let each = |near: &'static str, far| Vec::from_iter((0..LEN).map(|at| if at % 4 == 0 { near } else { far }));
    let x: Vec<f32> = each("0.48", "0.28").iter().map(|number| number.parse().unwrap()).collect();
    let steps = [
        "m = Mul x 4.; s = Floor m; k = Sub s 1.",
        "c = Sub x 0.125; m = Div c 0.25; s = Round m; k = Sub s 1.",
        "s = Greater x 0.5; k = Cast s to=1",
    ];
    for step in steps {
        let weights = each("1.", "1.5").join(",");
        let model = sketch::model(&format!("input x ?,{LEN}; {step}; n = MatMul k [{weights}]@{LEN},1; y = Sub n 9.5"));
        for device in devices() {
            let attack = Attack::new(&model, Norm::L2, [0.06, 0.075]);
            assert_eq!(
                standing(&run(&attack, &Tensor::new([1, LEN], x.clone()).unwrap(), None, &device)),
                [1, 0],
                "{step}"
            );
        }
    }
}

#[test]
fn an_infinite_slope_or_an_impossible_class_does_not_end_the_search() {
    let cases = [
        "s = Sqrt x; n = MatMul s [1.,1.]@2,1; y = Sub n 1.",
        // The second class is impossible at the start, and the first one where the attack succeeds.
        "s = MatMul x [1.,1.]@2,1; b = Greater s 0.4; p = Cast b to=1; q = Sub 1. p; y = Concat q p axis=1",
    ];
    for (device, nodes) in devices().iter().flat_map(|device| cases.map(|nodes| (device, nodes))) {
        let attack = Attack::new(&sketch::model(&format!("input x ?,2; {nodes}")), Norm::Linf, [0.05, 0.2]);
        assert_eq!(standing(&run(&attack, &rows(&[[0.0, 0.25]]), None, device)), [1, 0], "{nodes}");
    }
}
