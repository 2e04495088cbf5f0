//! Choices among numbers, groups that may be empty, and what a table of data is taken for.

use backdrive::design::{Design, Setting, Variable};
use backdrive::{Device, Model, Table};

use super::{assert_near, linear, numbers, on_each_device};
use crate::model::sketch;
use crate::session::refusal;

/// y = dose + 3, 1 or 2 for the plants 10, 20 and 30. Any other plant adds nothing.
fn plants() -> Model {
    sketch::model(
        "input dose ?,1; integers plant ?,1; hot = ai.onnx.ml.OneHotEncoder plant cats_int64s=10,20,30; \
         flat = Flatten hot; y = Gemm flat [3.,1.,2.]@3,1 dose",
    )
}

fn best(design: Design) -> Vec<f64> {
    numbers(&design.run(&Device::cpu()).unwrap().designs[0])
}

#[test]
fn a_choice_among_numbers_keeps_their_digits_and_their_order() {
    let variables = [Variable::among("gauge", [0.1, 0.7, 0.4, 2.3]), Variable::real("b", 0.0..=1.0)];
    let design = Design::new(&linear(&[1.0, 0.0]), variables);
    for designed in on_each_device(&design.clone().maximize("y").subject_to("gauge < 2.3")) {
        assert_eq!(numbers(&designed.designs[0])[0], 0.7);
    }
    let row = Table::new(["gauge", "b"], [["0.10", "0.5"]]).unwrap();
    assert_eq!(best(design.subject_to("y >= 0.2").near(row)), [0.4, 0.5]);
}

#[test]
fn a_number_that_the_model_encodes_is_one_of_its_categories() {
    let listed = Design::new(&plants(), [Variable::real("dose", 0.25..=0.75), Variable::integer("plant", 10..=30)]);
    assert_eq!(best(listed.minimize("y")), [0.25, 20.0]);
    // The data also has gaps, and a column that the model does not take.
    let rows = [["a", "0.25", "10"], ["b", "", "20"], ["c", "NaN", "NA"], ["d", "0.75", "30"]];
    let data = Table::new(["id", "dose", "plant"], rows).unwrap();
    assert_eq!(best(Design::from_table(&plants(), data).minimize("y")), [0.25, 20.0]);
}

#[test]
fn a_number_that_the_model_also_computes_with_is_a_category_only_behind_an_encoder() {
    let tested = "input x ?,1; a = Equal x [1.]; b = Equal x [2.]; e = Or a b; f = Cast e to=1; y = Add f x";
    assert_eq!(best(Design::new(&sketch::model(tested), [Variable::integer("n", 0..=9)]).maximize("y")), [9.0]);
    let encoded = "input x ?,1; hot = ai.onnx.ml.OneHotEncoder x cats_int64s=10,20,30; flat = Flatten hot; \
                   y = Gemm flat [0.,50.,0.]@3,1 x";
    assert_eq!(best(Design::new(&sketch::model(encoded), [Variable::real("n", 0.0..=40.0)]).maximize("y")), [20.0]);
}

#[test]
fn a_number_whose_ends_are_treated_apart_is_no_category() {
    // As a quantile transformer has it. The parabola peaks at 3.
    let model = sketch::model(
        "input x ?,1; low = Equal x [1.]; high = Equal x [5.]; inner = Where high [5.] x; q = Where low [1.] inner; \
         rest = Sub [6.] q; y = Mul q rest",
    );
    let found = best(Design::new(&model, [Variable::real("x0", 0.0..=6.0)]).maximize("y"));
    assert!((found[0] - 3.0).abs() < 1e-3, "{found:?}");
}

#[test]
fn codes_with_decimals_are_found_and_written_as_they_were_typed() {
    let model =
        sketch::model("input x ?,1; y = ai.onnx.ml.LabelEncoder x keys_floats=0.1,0.7,1.2 values_floats=1.,3.,2.");
    for variable in [Variable::real("gauge", 0.1..=1.2), Variable::among("gauge", [0.1, 0.7, 1.2])] {
        let designed = Design::new(&model, [variable]).maximize("y").run(&Device::cpu()).unwrap();
        assert_eq!((numbers(&designed.designs[0]), &designed.designs[0].outputs[..]), (vec![0.7], &[3.0][..]));
    }
}

#[test]
fn names_and_columns_that_would_be_misread_are_refused() {
    let classifier = sketch::model("input x ?,2; y = Softmax x").with_class_names(["bad", "good"]);
    let variables = [Variable::real("a", 0.0..=1.0), Variable::real("b", 0.0..=1.0)];
    let design = Design::new(&classifier, variables).maximize("good");
    assert_eq!(best(design.clone().outputs(["bad", "good"])), [0.0, 1.0]);
    refusal(design.outputs(["good", "bad"]).run(&Device::cpu()), &["class `bad`", "bad,good"]);

    let stepped = Table::new(["name", "min", "max", "Step"], [["a", "0", "1", "0.25"]]).unwrap();
    refusal(Design::from_table(&linear(&[1.0]), stepped).maximize("y").run(&Device::cpu()), &["`step`", "10|20|30"]);
}

#[test]
fn dummies_without_their_first_level_are_never_both_set() {
    let model = linear(&[2.0, 1.0, 1.0]);
    let flags =
        [Variable::at_most_one("green", "c"), Variable::at_most_one("blue", "c"), Variable::integer("n", 0..=1)];
    // In so few rows, the last column excludes the others by chance.
    let rows = [["1", "0", "0"], ["0", "1", "0"], ["0", "0", "1"], ["0", "0", "0"]];
    let data = Table::new(["colour_green", "colour_blue", "member"], rows).unwrap();
    for design in [Design::new(&model, flags), Design::from_table(&model, data)] {
        assert_eq!(best(design.clone().maximize("y")), [1.0, 0.0, 1.0]);
        assert_eq!(best(design.minimize("y")), [0.0; 3]);
    }
}

#[test]
fn integers_and_doubles_keep_the_digits_that_float32_lacks() {
    let seconds = sketch::model("integers end ?,1; d = Sub end 1700000000; y = Cast d to=1");
    let design = Design::new(&seconds, [Variable::integer("end", 1_600_000_000..=1_800_000_000)]);
    assert_eq!(best(design.maximize("y").subject_to("y < 32")), [1_700_000_031.0]);

    let cancelling = sketch::model("doubles x ?,1; s = Add x 100000000.d; y = Sub s 100000000.d");
    let design = Design::new(&cancelling, [Variable::real("a", 0.0..=1.0)]).minimize("(y - 0.3) ^ 2");
    assert!((best(design)[0] - 0.3).abs() < 1e-4);
}

#[test]
fn a_gap_in_a_row_stays_for_the_model_to_impute() {
    // The sketch has no word for NaN, so the model tests for it itself: y = a + 2 b, where a gap counts as 30.
    let model = sketch::model("input x ?,2; gap = IsNaN x; full = Where gap 30. x; y = MatMul full [1.,2.]@2,1");
    let design = Design::new(&model, [Variable::real("a", 0.0..=100.0), Variable::real("b", 0.0..=10.0)]);
    let rows = Table::new(["a", "b"], [["", "1"], ["20", "1"]]).unwrap();
    for designed in on_each_device(&design.subject_to("y >= 40").near(rows)) {
        assert_eq!(designed.designs[0].settings[0], Setting::Missing);
        assert_near(&[designed.designs[0].goals[0], designed.designs[1].goals[0]], &[0.4, 0.18], 1e-4);
    }
}
