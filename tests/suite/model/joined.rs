//! Models in a chain and side by side, and as a layer of someone else's.

use backdrive::{ErrorKind, Preprocess};

use super::sketch::{array, model};
use super::*;

#[test]
fn each_model_of_a_chain_keeps_its_preprocessing_and_its_operator_set() {
    let first = model("input x ?,2; y = Mul x x").with_preprocess(Preprocess::new().pixel_max(2.0));
    // Until opset 13, the axes are an attribute.
    let second = model("opset 11; input x ?,2; y = ReduceSum x axes=1")
        .with_preprocess(Preprocess::new().mean([1.0, 2.0]).std([1.0, 4.0]));
    let job = first.then("next", &second).unwrap().gradient("sum(next.y)").input("x", array("[1,3]@1,2"));
    let found = job.run(&Device::cpu()).unwrap();
    assert_eq!((found.value(), found.get("x").unwrap().data()), (3.0 + 34.0 / 4.0, &[8.0, 6.0][..]));
    assert_eq!(first.beside("next", &model("input x ?,3; y = Relu x")).unwrap_err().kind(), ErrorKind::Shape);
}

#[test]
fn pictures_in_another_range_are_refused_until_it_is_given() {
    let judge = model("input x ?,1,1,2; y = Flatten x");
    let generator = |last: &str| model(&format!("input z ?,2; a = {last}; y = Reshape a [-1,1,1,2]"));
    let fed = |joined: backdrive::Model| {
        let results = joined.evaluate().input("z", array("[-50,0]@1,2")).run(&Device::cpu()).unwrap();
        results.get("judge.y").unwrap().data().to_vec()
    };
    let signed = generator("Tanh z");
    assert_refused(signed.then("judge", &judge), ErrorKind::Options, &["Tanh", "--then-range=-1:1"]);
    assert_close(&fed(signed.then_from("judge", &judge, -1.0..=1.0).unwrap()), &[0.0, 0.5], 1e-6, "rescaled");
    assert_close(&fed(signed.then_from("judge", &judge, 0.0..=1.0).unwrap()), &[-1.0, 0.0], 1e-6, "as it is");
    assert_close(&fed(generator("Sigmoid z").then("judge", &judge).unwrap()), &[0.0, 0.5], 1e-6, "in range");
    assert_refused(generator("Sub z 3.").then("judge", &judge), ErrorKind::Options, &["random input"]);

    // Only a judge with preprocessing is known not to take 0..255.
    let bytes = generator("Add z 100.");
    assert!(bytes.then("judge", &judge).is_ok());
    let normalizing = judge.with_preprocess(Preprocess::new().mean([0.5]));
    assert_refused(bytes.then("judge", &normalizing), ErrorKind::Options, &["random input"]);
}

#[test]
fn models_side_by_side_see_the_same_picture_in_their_own_way() {
    let plain = model("input x ?,3,1,1; y = Flatten x");
    let first = plain.clone().with_preprocess(Preprocess::new().mean([1.0]));
    let both = first.beside("other", &plain.with_preprocess(Preprocess::new().bgr(true))).unwrap();
    let found = both.evaluate().input("x", array("[1,2,4]@1,3,1,1")).run(&Device::cpu()).unwrap();
    assert_eq!(
        [found.get("y").unwrap().data(), found.get("other.y").unwrap().data()],
        [[0.0, 1.0, 3.0], [4.0, 2.0, 1.0]]
    );
}

#[test]
fn products_follow_the_latest_forward_pass() {
    for device in crate::attack::devices() {
        let job = model("input x ?,2; r = Relu x; y = Mul r x").evaluate().tensor("y").tensor("r");
        let mut layer = job.input("x", array("[1,2]@1,2")).differentiable(&device).unwrap();
        assert_eq!(layer.forward().unwrap().get("y").unwrap().data(), [1.0, 4.0]);
        layer.set("x", array("[3,-1]@1,2")).unwrap();
        assert_eq!(layer.forward().unwrap().get("y").unwrap().data(), [9.0, 0.0]);
        for (vectors, gradient) in [(["[1,1]@1,2", "[0,0]@1,2"], 6.0), (["[2,1]@1,2", "[5,5]@1,2"], 17.0)] {
            assert_eq!(layer.backward(&vectors.map(array)).unwrap().get("x").unwrap().data(), [gradient, 0.0]);
        }
    }
}

#[test]
fn a_layer_differentiates_the_draw_that_it_gave_and_checks_its_indices() {
    let ones = || array("[1,1,1]");
    let noisy = model("input x 3; n = RandomNormalLike x; y = Mul n x").evaluate().input("x", ones());
    let mut layer = noisy.differentiable(&Device::cpu()).unwrap();
    let [first, second] = [0, 1].map(|_| layer.forward().unwrap());
    assert_ne!(first, second);
    assert_eq!(layer.backward(&[ones()]).unwrap().get("x"), second.get("y"));

    let lookup = model("input x 1; i = Cast x to=7; e = Gather [1.,2.] i; y = Mul e x").evaluate();
    let mut layer = lookup.input("x", array("[5]")).differentiable(&Device::cpu()).unwrap();
    assert!(layer.forward().unwrap_err().to_string().contains("index 5"));
    layer.set("x", array("[1]")).unwrap();
    assert_eq!(layer.forward().unwrap().get("y").unwrap().data(), [2.0]);
}
