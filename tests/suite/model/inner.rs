//! Gradients for tensors inside a model.

use backdrive::{Device, ErrorKind, Gradients, Model, Preprocess, Result};

use super::sketch::{array, model};
use super::{assert_close, assert_refused, devices};

fn gradients(model: &Model, goal: &str, input: (&str, &str), wrt: &[&str]) -> Result<Gradients> {
    let job = model.gradient(goal).input(input.0, array(input.1));
    wrt.iter().fold(job, |job, &name| job.wrt(name)).run(&Device::cpu())
}

#[test]
fn the_gradient_at_an_embedding_is_that_of_each_use() {
    for batch in ["1", "?"] {
        let model = model(&format!("integers i {batch},2; e = Gather [1.,2.,3.] i; y = Mul e e"));
        for device in devices() {
            let job = model.gradient("sum(y * w)").input("w", array("[1,10]"));
            let found = job.input("i", array("[2,2,0,1]@2,2")).wrt("e").run(&device).unwrap();
            assert_eq!(found.get("e").unwrap(), &array("[6,60,2,40]@2,2"));
        }
    }
}

#[test]
fn an_input_keeps_the_gradient_that_passes_through_a_named_tensor() {
    let model = model("input x ?,2; a = Mul x 3.; b = Mul a a; y = Add b x");
    let found = gradients(&model, "sum(y)", ("x", "[1,2]@1,2"), &["b", "x", "a"]).unwrap();
    for (name, want) in [("b", [1.0, 1.0]), ("a", [6.0, 12.0]), ("x", [19.0, 37.0])] {
        assert_close(found.get(name).unwrap().data(), &want, 1e-6, name);
    }
}

#[test]
fn a_tensor_is_told_from_an_equal_one() {
    let model = model("input x 2; a = Identity x; b = Identity x; c = Mul a 2.; y = Sub c b");
    let found = gradients(&model, "sum(y)", ("x", "[1,2]"), &["a", "b"]).unwrap();
    assert_eq!([found.get("a").unwrap().data(), found.get("b").unwrap().data()], [[2.0, 2.0], [-1.0, -1.0]]);
}

#[test]
fn a_compiled_gradient_follows_the_inputs() {
    let model = model("input x 2; a = Mul x 3.; y = Mul a a").with_preprocess(Preprocess::new().pixel_max(2.0));
    let mut compiled = model.gradient("sum(y)").input("x", array("[1,2]")).wrt("a").compile(&Device::cpu()).unwrap();
    compiled.set("x", array("[2,-1]")).unwrap();
    assert_eq!(compiled.run().unwrap().get("a").unwrap().data(), [24.0, -12.0]);
    assert_refused(compiled.set("a", array("[1,1]")), ErrorKind::Input, &["`a`", "computed"]);
}

#[test]
fn only_computed_floats_have_gradients() {
    let model = model("input x 2; i = ArgMax x; y = Mul x [2.,3.]");
    let ask = |name| gradients(&model, "sum(y)", ("x", "[1,2]"), &[name]);
    assert_refused(ask("i"), ErrorKind::Options, &["`i`", "integers"]);
    assert_refused(ask("w0"), ErrorKind::Options, &["`w0`", "frozen"]);
    assert_refused(ask("z"), ErrorKind::UnknownTensor, &["`z`"]);
}
