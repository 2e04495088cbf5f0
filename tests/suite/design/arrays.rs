//! Variables that are arrays, given data, and conditions on each element.

use backdrive::design::{Design, Variable};
use backdrive::{Device, ErrorKind, Model, Table, Tensor};

use super::{assert_near, numbers};
use crate::model::sketch::model;

/// A level that starts at `level`, and to which each step adds its `u`.
fn tank() -> Model {
    model("input level ?,1; input u ?,6; sums = CumSum u 1; y = Add sums level")
}

fn array(values: &[f32]) -> Tensor {
    Tensor::new([values.len()], values).unwrap()
}

/// The level should follow a wish that rises too fast and too far. So it rises at the full rate until it is at its limit.
const WISH: [f32; 6] = [2.0, 3.0, 4.0, 4.0, 4.0, 4.0];
const BEST: [f64; 6] = [0.5, 0.5, 0.5, 0.25, 0.0, 0.0];

fn following(variable: Variable) -> Design {
    let design = Design::new(&tank(), [variable]).input("level", array(&[1.0])).input("wish", array(&WISH));
    design.minimize("sum((y - wish) ^ 2)").starts(8).top(1)
}

#[track_caller]
fn assert_best(got: &[f64]) {
    assert!(got.len() == 6 && got.iter().zip(BEST).all(|(got, want)| (got - want).abs() < 1e-4), "got {got:?}");
}

#[test]
fn a_control_sequence_is_one_variable_under_one_condition() {
    let design = following(Variable::real("u", -0.5..=0.5).shaped([6])).subject_to("y <= 2.75");
    let found = design.run(&Device::cpu()).unwrap();
    let best = &found.designs[0];
    assert_eq!(found.variables[..2], ["u[0]", "u[1]"]);
    assert_best(&found.arrays(best).get("u").unwrap().to_f64());
    assert!(best.outputs.iter().all(|&level| level <= 2.75));
    assert_eq!(best.active.last().unwrap(), "y <= 2.75 at [0, 3] [0, 4] [0, 5]");
}

#[test]
fn a_table_gives_the_shape_and_names_arrays_as_limits() {
    let table = Table::new(["name", "min", "max", "shape"], [["flow", "-1", "most", "2x3"]]).unwrap();
    let design =
        Design::from_table(&tank(), table).input("level", array(&[0.0])).input("most", array(&[1.0, 2.0, 3.0]));
    let design = design.maximize("y[0, 5]").subject_to("flow[1] <= flow[0] - 0.5").starts(8);
    let found = design.run(&Device::cpu()).unwrap();
    assert_eq!(found.variables[4], "flow[1, 1]");
    assert_near(&numbers(&found.designs[0]), &[1.0, 2.0, 3.0, 0.5, 1.5, 2.5], 1e-5);
}

#[test]
fn arrays_find_their_inputs_by_name() {
    let variables = [Variable::integer("u", 0..=2).shaped([6]), Variable::real("level", 0.0..=0.5)];
    let found = Design::new(&tank(), variables).maximize("y[0, 0] - sum(u[1:])").starts(8).run(&Device::cpu()).unwrap();
    assert_eq!(numbers(&found.designs[0]), [2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.5]);
}

#[test]
fn what_does_not_fit_is_refused() {
    let controls = Variable::real("u", -0.5..=0.5).shaped([6]);
    let misplaced = [controls.clone(), Variable::real("start", 0.0..=1.0)];
    let cases = [
        (
            following(controls.clone()).subject_to("y <= 0.25"),
            ErrorKind::Infeasible,
            "y <= 0.25 at [0, 0]: missed by 2.5",
        ),
        (following(controls.clone()).input("spare", 1.0), ErrorKind::Input, "nothing else uses it"),
        (following(controls.clone().shaped([5])), ErrorKind::Shape, "the variable `u`"),
        (following(controls.clone().shaped([1 << 40, 1 << 40])), ErrorKind::Limit, "past the limit of 1000"),
        (following(controls.clone().between("wish", "top")), ErrorKind::Input, "`top` is neither"),
        (Design::new(&tank(), misplaced).maximize("y[0, 0]"), ErrorKind::Input, "does not fill the input `u`"),
        (
            following(controls).input("cap", Tensor::full([6, 1], 3.0).unwrap()).subject_to("y <= cap"),
            ErrorKind::Goal,
            "do not pair up",
        ),
    ];
    for (design, kind, words) in cases {
        let error = design.run(&Device::cpu()).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn optimize_meets_conditions_in_the_array_that_it_returns() {
    let job = tank().minimize("sum((y - wish) ^ 2)").wrt("u").subject_to("y <= cap");
    let job =
        job.input("level", array(&[1.0])).input("u", array(&[0.0; 6])).input("wish", array(&WISH)).input("cap", 2.75);
    let result = job.clone().linf("u", 0.5).run(&Device::cpu()).unwrap();
    let controls = result.inputs.get("u").unwrap();
    assert_eq!(controls.shape(), [1, 6]);
    assert_best(&controls.to_f64());
    assert!(result.outputs.get("y").unwrap().data().iter().all(|&level| level <= 2.75));
    assert_near(&[result.loss.unwrap().into()], &[0.25 + 1.0 + 2.25 + 3.0 * 1.5625], 1e-4);
    assert!(!result.settled, "the job has no tolerance that it could have met");
    assert!(job.run(&Device::cpu()).unwrap_err().to_string().contains("no bounds"));
}
