//! A condition holds at the values that are written, in float64 and in float32.

use backdrive::design::{Design, Variable};
use backdrive::{Device, ModelBuilder, Table};

use super::{assert_near, linear, numbers, on_each_device};
use crate::model::sketch;

#[test]
fn a_counterfactual_is_on_the_other_side_in_either_precision() {
    let weights = [0.37f32, 1.91];
    let net = ModelBuilder::new("logistic");
    net.input("x", [2]).dense(&weights, &[-1.5]).sigmoid().output("p");
    let rows = (0..20).map(|row| [0.029 * f64::from(row), 0.6 - 0.023 * f64::from(row)].map(|x| x.to_string()));
    let variables = [Variable::real("a", 0.0..=1.0), Variable::real("b", 0.0..=1.0)];
    let design = Design::new(&net.build().unwrap(), variables).near(Table::new(["a", "b"], rows).unwrap());
    for condition in ["p >= 0.5", "0.5 < p"] {
        for found in design.clone().subject_to(condition).run(&Device::cpu()).unwrap().designs {
            let [a, b] = numbers(&found)[..] else { panic!("{found:?}") };
            let logit = f64::from(weights[0]) * a + f64::from(weights[1]) * b - 1.5;
            let single = weights[0] * a as f32 + weights[1] * b as f32 - 1.5;
            assert!(logit > 0.0 && logit < 1e-4 && 1.0 / (1.0 + (-single).exp()) > 0.5, "{found:?}");
        }
    }
}

#[test]
fn whole_numbers_may_sit_on_a_limit_unless_it_is_strict_or_a_last_bit_away() {
    let design = Design::new(&linear(&[1.0]), [Variable::integer("n", 0..=1000)]).maximize("y");
    // In float64, 0.1 × 3 is more than 0.3.
    for (condition, most) in [("y <= 500", 500.0), ("y < 500", 499.0), ("0.1 * n <= 0.3", 2.0)] {
        for designed in on_each_device(&design.clone().subject_to(condition)) {
            assert_eq!(numbers(&designed.designs[0]), [most], "{condition}");
        }
    }
}

#[test]
fn conditions_that_leave_no_room_are_met_without_it() {
    let variables = [Variable::real("a", 0.0..=1.0), Variable::real("b", 0.0..=1.0)];
    let design = Design::new(&linear(&[1.0, 1.0]), variables).maximize("a");
    for designed in on_each_device(&design.subject_to("y <= 0.7").subject_to("y >= 0.7").subject_to("a < 0.3")) {
        let [a, b] = numbers(&designed.designs[0])[..] else { panic!("{designed:?}") };
        assert!(a + b == 0.7 && (a as f32) < 0.3 && a > 0.2999, "{a} {b}");
    }
}

#[test]
fn an_equality_is_met_however_small_its_terms() {
    let variables = [Variable::real("a", 0.0..=1.0), Variable::real("b", 0.0..=1.0)];
    let net = ModelBuilder::new("balance");
    net.input("x", [2]).dense(&[3e-9, -7e-9], &[1e-9]).output("y");
    let design = Design::new(&net.build().unwrap(), variables).maximize("b");
    for (condition, b) in [("y == 0", 4.0 / 7.0), ("y == 1e-9", 3.0 / 7.0)] {
        for designed in on_each_device(&design.clone().subject_to(condition)) {
            assert_near(&numbers(&designed.designs[0]), &[1.0, b], 1e-6);
        }
    }
}

#[test]
fn a_design_keeps_clear_of_a_jump_that_float32_places_elsewhere() {
    let model = sketch::model("input x ?,1; z = Mul x 3.3; y = Floor z");
    let design = Design::new(&model, [Variable::real("a", 0.0..=10.0)]).maximize("a");
    for limit in 1..8 {
        let designed = design.clone().subject_to(format!("y <= {limit}")).run(&Device::cpu()).unwrap();
        let scaled = numbers(&designed.designs[0])[0] as f32 * 3.3;
        assert!(scaled.floor() == limit as f32 && scaled.fract() > 0.99, "{scaled}");
    }
}
