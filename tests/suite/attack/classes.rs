//! Classes that are values or names, and a model's own label.

use backdrive::{Label, Monitor};
use rten_onnx::onnx::{DataType, TypeProto, TypeProtoTensor, ValueInfoProto};

use super::*;
use crate::model::sketch;

/// A sketch whose outputs are the whole numbers `label`, and `y`.
fn labelled(text: &str) -> Model {
    let mut proto = sketch::proto(text);
    let tensor_type = Some(TypeProtoTensor { elem_type: Some(DataType::INT64), shape: None });
    let label = ValueInfoProto { name: Some("label".into()), r#type: Some(TypeProto { tensor_type, sequence: None }) };
    proto.graph.as_mut().unwrap().output.insert(0, label);
    Model::from_bytes(&proto.write_buf().unwrap()).unwrap()
}

fn clean_numbers(outcome: &Attacked) -> Vec<i64> {
    outcome.verdicts().iter().map(|verdict| outcome.classes().number(verdict.clean.unwrap())).collect()
}

fn refusal(attack: Attack) -> String {
    attack.run(&Device::cpu()).unwrap_err().to_string()
}

/// Class 4 wins where `x[0] − x[1]` is above 0, and class 7 elsewhere.
const SVC: &str = "input x ?,2; label,y = ai.onnx.ml.SVMClassifier x classlabels_ints=4,7 vectors_per_class=1,1 \
    support_vectors=1.,0.,0.,1. coefficients=1.,-1. rho=0.";

#[test]
fn the_class_is_the_models_own_label_however_it_is_made() {
    let linear = "ai.onnx.ml.LinearClassifier x coefficients=1.,0.,0.,1. intercepts=0.,0. classlabels_ints=1,2";
    let lead = "input x ?,2; y = MatMul x [1.,-1.]@2,1";
    let cases = [
        (SVC.to_owned(), [4, 7]),
        (format!("{SVC} prob_a=-2. prob_b=3."), [4, 7]),
        (format!("input x ?,2; label,y = {linear}"), [1, 2]),
        ("input x ?,2; y = Identity x; i = ArgMax y axis=1; label = Gather [9,-3] i".into(), [9, -3]),
        ("input x ?,2; y = Identity x; i = ArgMin y axis=1; label = Add i 1".into(), [2, 1]),
        (format!("{lead}; s = Sign y; label = Cast s to=7"), [1, -1]),
        ("input x ?,2; y = Identity x; v,label = TopK y [1]".into(), [0, 1]),
        // The sigmoid has saturated at both samples.
        (format!("{lead}; z = Mul y 500.; p = Sigmoid z; b = Greater p 0.9; label = Cast b to=7"), [1, 0]),
        (format!("{lead}; p = Sigmoid y; r = Round p; label = Cast r to=7"), [1, 0]),
        (format!("{lead}; b = Less y 0.; i = Cast b to=7; label = Mul i 5"), [0, 5]),
    ];
    // The first sample falls within 0.15 and the second within 0.25.
    let x = rows(&[[0.65, 0.35], [0.25, 0.75]]);
    // Each case costs a GPU a compilation, and only the first has kernels of a new kind.
    for (device, cases) in devices().into_iter().zip([&cases[..], &cases[..1]]) {
        for (text, labels) in cases {
            let attack = Attack::new(&labelled(text), Norm::Linf, [0.14, 0.16, 0.26]).input("x", x.clone());
            let outcome = attack.labels(*labels).run(&device).unwrap();
            assert_eq!((clean_numbers(&outcome), standing(&outcome)), (labels.to_vec(), vec![2, 1, 0]), "{text}");
        }
    }
}

#[test]
fn a_vote_that_goes_in_a_circle_is_won_by_the_first_class() {
    // Class 5 beats 6 by x, 7 beats 5 by 3, and 6 beats 7 by 9. So the sums of the duels favour another class.
    let model = labelled(
        "input x ?,1; label,y = ai.onnx.ml.SVMClassifier x classlabels_ints=5,6,7 vectors_per_class=1,1,1 \
         support_vectors=1.,0.,0. coefficients=1.,0.,0.,0.,0.,0. rho=0.,-3.,9.",
    );
    let outcome =
        run(&Attack::new(&model, Norm::Linf, [0.4, 0.6]).bounds(-1.0..=1.0), &rows(&[[0.5]]), None, &Device::cpu());
    assert_eq!((clean_numbers(&outcome), standing(&outcome)), (vec![5], vec![1, 0]));
}

#[test]
fn a_goal_means_the_same_classes() {
    let goal = |text: &str| labelled(SVC).gradient(text).input("x", rows(&[[0.75, 0.25]])).run(&Device::cpu());
    assert_near(&[goal("margin(y, 4)").unwrap().value(), goal("margin(y, 7)").unwrap().value()], &[1.0, -1.0], 1e-6);
    assert!(goal("cross_entropy(y, 1)").unwrap_err().to_string().contains("[4, 7]"));
}

#[test]
fn an_explanation_means_the_same_classes() {
    use backdrive::explain::{Explain, Method};
    let explain = Explain::new(&labelled(SVC), Method::IntegratedGradients).input("x", rows(&[[0.75, 0.25]]));
    for (explain, class, credits) in [(explain.clone(), 4, [0.75, -0.25]), (explain.class(7), 7, [-0.75, 0.25])] {
        let explanation = explain.run(&Device::cpu()).unwrap();
        assert_eq!(explanation.class_numbers, [class]);
        assert_near(explanation.attributions.get("x").unwrap().data(), &credits, 1e-5);
    }
}

#[test]
fn a_place_is_no_value_and_a_label_that_cannot_be_followed_is_refused() {
    let attack = |text| Attack::new(&labelled(text), Norm::Linf, [0.1]).input("x", rows(&[[0.75, 0.25]]));
    assert!(refusal(attack(SVC).target(1)).contains("classes are 4, 7"));
    let odd = attack("input x ?,2; y = Identity x; s = ReduceSum x [1]; label = Cast s to=7");
    assert!(refusal(odd.clone()).contains("which scores decide the output `label`"));
    assert_eq!(standing(&odd.scores("y").run(&Device::cpu()).unwrap()), [1]);
}

#[test]
fn a_number_that_could_be_a_name_is_refused_unless_its_set_decides() {
    let identity = sketch::model("input x ?,3; y = Identity x");
    let x = [("x", rows(&[[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]))];
    let attack = |names: &[&str]| {
        Attack::new(&identity.clone().with_class_names(names.iter().copied()), Norm::Linf, [0.1]).inputs(x.clone())
    };
    let mut attacker = attack(&["1", "2", "3"]).compile(&Device::cpu()).unwrap();
    let mut places = |labels: [Label; 2]| {
        let outcome = attacker.run_labelled(&x, Some(&labels), 0, &mut Monitor::new());
        outcome.map(|outcome| [0, 1].map(|sample| outcome.verdicts()[sample].label.unwrap()))
    };
    assert!(places([1.into(), 2.into()]).unwrap_err().to_string().contains("could be"));
    assert_eq!(places([1.into(), 3.into()]).unwrap(), [0, 2]);
    assert_eq!(places([0.into(), 2.into()]).unwrap(), [0, 2]);
    assert_eq!(places(["1".into(), "+1".into()]).unwrap(), [0, 1]);
    assert!(refusal(attack(&["name", "cat", "dog", "bird"])).contains("4 class names"));
}

#[test]
fn a_sample_whose_label_is_the_target_stays_right_at_every_radius() {
    let x = rows(&[[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]);
    let attack = Attack::smallest(&sketch::model("input x ?,3; y = Identity x"), Norm::Linf).target(1);
    let outcome = run(&attack, &x, Some(&[0, 1, 0]), &Device::cpu());
    let last = *outcome.curve().last().unwrap();
    assert_eq!((last.robust_correct, last.on_target), (1, Some(3)));
    assert_near(&[outcome.median_distance().unwrap()], &[0.5], 0.01);
}

#[test]
fn a_first_axis_that_is_time_holds_no_samples() {
    let model = sketch::model("input x ?,1,2; y = ReduceSum x [0] keepdims=0");
    let attack = Attack::new(&model, Norm::Linf, [0.1]).input("x", Tensor::full([7, 1, 2], 0.5).unwrap());
    assert!(refusal(attack).contains("no axis of samples"));
}

#[test]
fn a_missing_value_stays_missing() {
    // The missing first feature counts as 0.5, so the second must rise by 0.2.
    let mut proto =
        sketch::proto("input x ?,2; y = ai.onnx.ml.Imputer x imputed_value_floats=0.5,0.5 replaced_value_float=0.");
    proto.graph.as_mut().unwrap().node[0].attribute[1].floats = vec![f32::NAN];
    let model = Model::from_bytes(&proto.write_buf().unwrap()).unwrap();
    for device in devices() {
        let outcome = run(&Attack::new(&model, Norm::L2, [0.19, 0.21]), &rows(&[[f32::NAN, 0.3]]), None, &device);
        assert!(standing(&outcome) == [1, 0] && points(&outcome)[0].is_nan());
    }
}
