//! What goals, attacks and explanations take for a classifier's logits, against values worked by hand.

use backdrive::attack::{Attack, Norm};
use backdrive::explain::{Explain, Jacobian, Method};
use backdrive::{Device, ErrorKind, Model, Monitor};

use super::sketch::{array, model};
use super::{assert_close, assert_refused, devices};

/// The logits `z` are 200 times `x`, so every head saturates.
fn classifier(head: &str) -> Model {
    model(&format!("input x ?,3; z = MatMul x [200.,0.,-0.,0.,200.,0.,0.,0.,200.]@3,3; {head}"))
}

const HEADS: [&str; 6] = [
    "p = Softmax z; y = Log p",
    "p = Softmax z; y = Clip p 0.0000001 0.9999999",
    "p = Softmax z; y = Softmax p",
    "y = Sigmoid z",
    "y = LogSoftmax z",
    "e = Exp z; s = ReduceSum e [1]; y = Div e s",
];

#[test]
fn an_attack_finds_the_logits_behind_every_head() {
    // The leads are 0.15 and 0.3, and a radius of 0.1 closes a lead of 0.2.
    let x = array("[0.35,0.2,0.1,0.1,0.4,0.1]@2,3");
    for head in HEADS {
        let attack = Attack::new(&classifier(head), Norm::Linf, [0.1]).input("x", x.clone()).labels([0, 1]);
        let attacked = attack.run(&Device::cpu()).unwrap();
        assert_eq!((attacked.clean_correct(), attacked.results()[0].robust_correct), (2, 1), "{head}");
    }
}

#[test]
fn an_explanation_is_of_the_logit_and_not_of_a_saturated_probability() {
    for head in &HEADS[..5] {
        let explain = Explain::new(&classifier(head), Method::Saliency).input("x", array("[0.1,0.9,0.2]"));
        let explanation = explain.run(&Device::cpu()).unwrap();
        assert_close(&explanation.logits, &[180.0], 1e-5, head);
        assert_close(explanation.attributions.get("x").unwrap().data(), &[0.0, 200.0, 0.0], 1e-5, head);
    }
    let single = model("input x ?,2; z = MatMul x [30.,-5.]@2,1; y = Sigmoid z");
    let explanation = Explain::new(&single, Method::Saliency).input("x", array("[1,1]")).run(&Device::cpu()).unwrap();
    assert_eq!(
        (&explanation.logits[..], explanation.attributions.get("x").unwrap().data()),
        (&[25.0][..], &[30.0, 5.0][..])
    );
}

#[track_caller]
fn check_loss(nodes: &str, goal: &str, x: &str, loss: f32, slopes: &[f32]) {
    let job = model(nodes).gradient(goal).input("x", array(x));
    for device in devices() {
        let got = job.run(&device).unwrap();
        assert_close(&[got.value()], &[loss], 1e-4, nodes);
        assert_close(got.get("x").unwrap().data(), slopes, 1e-4, nodes);
    }
}

#[test]
fn cross_entropy_knows_probabilities_however_they_were_made() {
    let pair = "input x ?,1; p = Sigmoid x; q = Sub 1. p; y = Concat q p axis=1";
    check_loss(pair, "cross_entropy(y, 1)", "[-30]", 30.0, &[-1.0]);
    check_loss("input x ?,1; y = Sigmoid x", "cross_entropy(y, 0)", "[30]", 30.0, &[1.0]);
    let summed = "input x ?,2; p = Softmax x; a = Add [0.,0.]@1,2 p; b = Add a p; y = Div b 2.";
    check_loss(summed, "cross_entropy(y, 0)", "[0,200]", 200.0, &[-1.0, 1.0]);
    let masked = "input x ?,3; p = Softmax x; m = Mul p [1.,1.,0.]; s = ReduceSum m [1]; y = Div m s";
    check_loss(masked, "cross_entropy(y, 0)", "[0,0,5]", 2f32.ln(), &[-0.5, 0.5, 0.0]);
    let by_hand = "input x ?,2; a = Abs x; s = ReduceSum a [1]; y = Div a s";
    check_loss(by_hand, "cross_entropy(y, 0)", "[1,3]", 4f32.ln(), &[-0.75, 0.25]);
}

#[test]
fn a_reading_that_rests_on_values_is_said_aloud() {
    let mut said = String::new();
    let job = model("input x ?,2; y = Identity x").gradient("cross_entropy(y, 0)").input("x", array("[0.25,0.75]"));
    let loss = job.run_with(&Device::cpu(), &mut Monitor::new().on_notice(|text| said += text)).unwrap().value();
    assert_close(&[loss], &[4f32.ln()], 1e-5, "the loss");
    assert!(said.contains("values at the start are probabilities"), "{said}");
    let single = model("input x ?,1; y = Identity x").gradient("cross_entropy(y, 0)").input("x", array("[0.25]"));
    assert_refused(single.run(&Device::cpu()), ErrorKind::Shape, &["a probability or a logit", "sigmoid(t)"]);
}

#[test]
fn a_segmenters_classes_are_its_channels() {
    // Two classes with logits x and −x, on a row of three pixels.
    let convolved = "input x ?,1,1,3; z = Conv x [1.,-1.]@2,1,1,1";
    let slope = |x: f32, label: f32| 2.0 * (1.0 / (1.0 + (-2.0 * x).exp()) - (1.0 - label)) / 3.0;
    let loss = (2f32.ln() + (-2f32).exp().ln_1p() + 4f32.exp().ln_1p()) / 3.0;
    for head in ["y = Softmax z axis=1", "y = Identity z"] {
        let slopes = [slope(0.0, 1.0), slope(1.0, 0.0), slope(2.0, 1.0)];
        check_loss(&format!("{convolved}; {head}"), "cross_entropy(y, [1, 0, 1])", "[0,1,2]@1,1,1,3", loss, &slopes);
    }
}

#[test]
fn an_index_picks_a_part_of_a_tensor() {
    let tokens = model("input x ?,2,2; y = MatMul x [1.,2.,-3.,4.]@2,2");
    let (x, cpu) = (array("[1,0,0,1]@1,2,2"), Device::cpu());
    let last = tokens.evaluate().input("x", x.clone()).tensor("y[:, -1]").run(&cpu).unwrap();
    assert_eq!(last.get("y[:, -1]").unwrap().data(), [-3.0, 4.0]);
    let explain = Explain::new(&tokens, Method::Saliency).input("x", x.clone()).scores("y[:,-1]").class(0);
    assert_eq!(explain.run(&cpu).unwrap().attributions.get("x").unwrap().data(), [0.0, 0.0, 1.0, 3.0]);
    let jacobian = Jacobian::new(&tokens, "y[0, 0, 1]").input("x", x).run(&cpu).unwrap();
    assert_eq!(jacobian.get("x").unwrap().data(), [2.0, 4.0, 0.0, 0.0]);
}

#[test]
fn an_embedding_can_be_explained() {
    let text =
        model("integers ids ?,2; e = Gather [1.,2.,3.,4.]@2,2 ids; f = Flatten e; y = MatMul f [1.,-1.,2.,5.]@4,1");
    let explain = Explain::new(&text, Method::IntegratedGradients).input("ids", array("[1,0]")).wrt("e");
    let explanation = explain.run(&Device::cpu()).unwrap();
    assert_close(explanation.attributions.get("e").unwrap().data(), &[3.0, -4.0, 2.0, 10.0], 1e-5, "the credit");
    let jacobian = Jacobian::new(&text, "y").input("ids", array("[1,0]")).wrt("e").run(&Device::cpu()).unwrap();
    assert_eq!(jacobian.get("e").unwrap().data(), [1.0, -1.0, 2.0, 5.0]);
}
