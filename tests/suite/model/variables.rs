//! Free variables, assignments, and expressions between two models.

use backdrive::{Device, ErrorKind, Lbfgs, Model, ModelBuilder, Preprocess, Tensor};

/// `h = 2x` and `y = h + 1`, on two features.
fn doubler() -> Model {
    let net = ModelBuilder::new("doubler");
    let h = net.input("x", [2]).dense(&[2.0, 0.0, 0.0, 2.0], &[0.0; 2]).named("h");
    h.dense(&[1.0, 0.0, 0.0, 1.0], &[1.0; 2]).output("y");
    net.build().unwrap()
}

fn array(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}

/// Two samples, as many as a variable for the features has elements.
fn samples() -> Tensor {
    array(&[2, 2], &[1.0, 2.0, 3.0, 6.0])
}

fn output(model: &Model, name: &str, x: Tensor) -> Vec<f32> {
    model.evaluate().input("x", x).tensor(name).run(&Device::cpu()).unwrap().get(name).unwrap().data().to_vec()
}

fn assert_near(got: &[f32], want: &[f32]) {
    assert!(got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() < 1e-4), "{got:?}, {want:?}");
}

#[test]
fn one_variable_serves_all_samples() {
    let cpu = Device::cpu();
    let model = doubler().with_variable("v", array(&[2], &[0.0; 2])).unwrap().with_assignment("h = h + v").unwrap();
    let gradients = model.gradient("sum(y ^ 2)").input("x", samples()).run(&cpu).unwrap();
    assert_near(gradients.get("v").unwrap().data(), &[2.0 * (3.0 + 7.0), 2.0 * (5.0 + 13.0)]);

    // The least squares lie at minus the mean of 2x + 1.
    let job = model.minimize("sum(y ^ 2)").input("x", samples()).optimizer(Lbfgs::new(1.0)).steps(30);
    let fitted = job.run(&cpu).unwrap().inputs;
    assert_eq!(fitted.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["v"]);
    assert_near(fitted.get("v").unwrap().data(), &[-5.0, -9.0]);

    let replayed = model.evaluate().input("x", samples()).input("v", fitted.get("v").unwrap().clone());
    assert_near(replayed.run(&cpu).unwrap().get("y").unwrap().data(), &[-2.0, -4.0, 2.0, 4.0]);
}

#[test]
fn an_input_is_set_before_its_preprocessing_and_assignments_follow_each_other() {
    let mut model = doubler().with_preprocess(Preprocess::new().std([0.5]));
    model = model.with_variable("v", array(&[2], &[10.0, 20.0])).unwrap();
    for assignment in ["x = x + v", "x = -x", "h = h + 1", "'h' = h * 10"] {
        model = model.with_assignment(assignment).unwrap();
    }
    let x = array(&[1, 2], &[1.0, 2.0]);
    assert_near(&output(&model, "y", x), &[(-44.0 + 1.0) * 10.0 + 1.0, (-88.0 + 1.0) * 10.0 + 1.0]);
}

#[test]
fn a_model_that_takes_one_sample_shares_its_variable_too() {
    let digits = Model::load("assets/digits.onnx").unwrap();
    let shifted = digits.with_variable("shift", Tensor::full([1, 28, 28, 1], 0.25).unwrap()).unwrap();
    let shifted = shifted.with_assignment("image = image + shift").unwrap();
    let pictures = |offset: f32| {
        Tensor::new([3, 28, 28, 1], Vec::from_iter((0..3 * 784).map(|i| (i % 11) as f32 / 16.0 + offset))).unwrap()
    };
    let gradient = |model: &Model, offset| {
        model.gradient("cross_entropy(probabilities, 3)").input("image", pictures(offset)).run(&Device::cpu()).unwrap()
    };
    let each = gradient(&digits, 0.25);
    let each = each.get("image").unwrap().data();
    let summed: Vec<_> = (0..784).map(|pixel| each[pixel..].iter().step_by(784).sum()).collect();
    assert_near(gradient(&shifted, 0.0).get("shift").unwrap().data(), &summed);
}

#[test]
fn an_inner_tensor_may_be_given() {
    let job = doubler().evaluate().input("x", samples()).input("h", samples());
    assert_near(job.run(&Device::cpu()).unwrap().get("y").unwrap().data(), &[2.0, 3.0, 4.0, 7.0]);
    let job = doubler().gradient("sum(y ^ 2)").input("x", samples()).input("h", samples()).wrt("h");
    assert_near(job.run(&Device::cpu()).unwrap().get("h").unwrap().data(), &[4.0, 6.0, 8.0, 14.0]);
}

#[test]
fn an_expression_stands_between_two_models() {
    let first = ModelBuilder::new("first");
    first.input("x", [1, 1, 2]).output("picture");
    let second = ModelBuilder::new("second");
    second.input("pixels", [2, 4, 1]).output("seen");
    let [first, second] = [first, second].map(|net| net.build().unwrap());
    let between = first.via("reshape(transpose(resize(picture, 2, 4), (0, 2, 3, 1)), (-1, 2, 4, 1))").unwrap();
    let both = between.then_from("second", &second, 0.0..=1.0).unwrap();
    let seen = output(&both, "second.seen", array(&[1, 1, 1, 2], &[0.0, 4.0]));
    assert_near(&seen, &[0.0, 1.0, 3.0, 4.0, 0.0, 1.0, 3.0, 4.0]);

    let misfit = first.via("resize(picture, 5)").unwrap().then_from("second", &second, 0.0..=1.0);
    assert_eq!(misfit.unwrap_err().kind(), ErrorKind::Shape);
}

#[test]
fn mistakes_are_refused_by_name() {
    let model = doubler().with_variable("v", array(&[3, 1, 2], &[0.0; 6])).unwrap();
    let refusal = |assignment: &str| {
        let run = |model: Model| model.evaluate().input("x", samples()).run(&Device::cpu());
        model.with_assignment(assignment).and_then(run).unwrap_err().to_string()
    };
    for (assignment, words) in [
        ("h == h", "no assignment"),
        ("hh = 1", "no tensor `hh`"),
        ("h = h + w", "no tensor `w`"),
        ("h = y", "`y` is computed from `h`"),
        ("v = 1", "is a variable"),
        ("h = h + v", "but `h` has [2, 2]"),
        ("h = reshape(h, 3)", "cannot become"),
    ] {
        assert!(refusal(assignment).contains(words), "{}", refusal(assignment));
    }
    assert!(model.with_variable("h", 0.0).unwrap_err().to_string().contains("another name"));
    let ball = model.with_assignment("h = h + v[0]").unwrap().minimize("sum(y)").input("x", samples()).l2("v", 1.0);
    assert!(ball.run(&Device::cpu()).unwrap_err().to_string().contains("first axis"));
}

#[test]
fn a_variable_past_the_limit_is_refused_before_it_is_copied() {
    let huge = backdrive::Tensor::full([(1 << 26) + 1], 0.0).unwrap();
    crate::session::refusal(super::sketch::model("input x ?,1; y = Relu x").with_variable("v", huge), &["67108864"]);
}
