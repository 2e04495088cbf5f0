//! Batches, declared sizes and preprocessing.

use backdrive::{Device, ErrorKind, Layout, Model, Preprocess, Result, Tensor};

use super::sketch::{array, model};
use super::{assert_close, assert_refused, devices};

fn run(model: &Model, inputs: &[(&str, &str)]) -> Result<Tensor> {
    let job = model.evaluate().inputs(inputs.iter().map(|&(name, values)| (name, array(values))));
    Ok(job.run(&Device::cpu())?.get("y").unwrap().clone())
}

#[test]
fn each_sample_gets_what_it_would_get_alone() {
    // The maximum runs over the batch axis too, and the Reshape fixes it at 1.
    let model = model("input x 1,2; m = ReduceMax x; d = Div x m; y = Reshape d [1,2,1]");
    for device in devices() {
        let x = array("[1,2,8,2]@2,2");
        let outputs = model.evaluate().input("x", x.clone()).run(&device).unwrap();
        assert_eq!(outputs.get("y").unwrap().shape(), [2, 2, 1]);
        assert_close(outputs.get("y").unwrap().data(), &[0.5, 1.0, 1.0, 0.25], 1e-6, "y");
        let slopes = model.gradient("sum(y)").input("x", x).run(&device).unwrap();
        assert_close(slopes.get("x").unwrap().data(), &[0.5, -0.25, -0.03125, 0.125], 1e-6, "gradient");
    }
}

#[test]
fn a_model_that_declares_one_sample_is_described_for_one() {
    let tensors = model("input x 1,2; y = Reshape x [1,-1]").tensors(&[("x", &[5, 2])]).unwrap();
    assert_eq!(tensors.last().unwrap().to_string(), "y [1, 2]");
}

#[test]
fn an_open_batch_axis_that_is_fixed_inside() {
    let model = model("input x ?,1,2; f = Reshape x [1,-1]; y = MatMul f [1.,10.]@2,1");
    assert_eq!(run(&model, &[("x", "[1,2,3,4]@2,1,2")]).unwrap(), array("[21,43]@2,1"));
}

#[test]
fn indices_and_shapes_may_come_from_inputs() {
    let lookup = model("input x 1,1; integers i 1,2; e = Gather [10.,20.,30.] i; y = Mul e x");
    let y = run(&lookup, &[("x", "[1,2]@2,1"), ("i", "[0,2,1,1]@2,2")]).unwrap();
    assert_eq!(y, array("[10,30,40,40]@2,2"));
    let resize = model("input x 2; input scale 1; y = Resize x _ scale");
    assert_eq!(run(&resize, &[("x", "[1,2]"), ("scale", "[2]")]).unwrap(), array("[1,1,2,2]"));
}

#[test]
fn declared_sizes_are_enforced() {
    let model = model("input x 1,2; input z 1,2; y = Add x z");
    assert_eq!(run(&model, &[("x", "[1,2]"), ("z", "[1,1,2,2]@2,2")]).unwrap(), array("[2,3,3,4]@2,2"));
    assert_refused(run(&model, &[("x", "[1,2,3]"), ("z", "[1,2]")]), ErrorKind::Shape, &["`x`", "[1, 2]", "3]"]);
    let uneven = run(&model, &[("x", "[1,2,3,4]@2,2"), ("z", "[1,2,3,4,5,6]@3,2")]);
    assert_refused(uneven, ErrorKind::Shape, &["`z`", "3 samples"]);
    assert_refused(run(&model, &[("x", "[1,2]")]), ErrorKind::Input, &["input", "z"]);
}

#[test]
fn preprocessing_follows_the_channels() {
    let caffe = Preprocess::new().pixel_max(10.0).bgr(true).mean([1.0, 2.0, 3.0]).std([2.0]);
    let with = |text, preprocess: &Preprocess| model(text).with_preprocess(preprocess.clone());
    let y = run(&with("input x 1,3,1,2; y = Identity x", &caffe), &[("x", "[1,1,2,2,3,3]@1,3,1,2")]).unwrap();
    assert_eq!(y.data(), [14.5, 14.5, 9.0, 9.0, 3.5, 3.5]);
    // Either of two axes could hold the channels, and the transpose shows which does.
    let keras = "input x 1,3,1,3; y = Transpose x perm=0,3,1,2";
    let x = [("x", "[1,2,3,1,2,3,1,2,3]@1,3,1,3")];
    assert_eq!(run(&with(keras, &caffe), &x).unwrap().data(), [14.5, 14.5, 14.5, 9.0, 9.0, 9.0, 3.5, 3.5, 3.5]);
    let forced = run(&with(keras, &caffe.clone().layout(Layout::Nchw)), &x).unwrap();
    assert_eq!(forced.data(), [4.5, 4.0, 3.5, 9.5, 9.0, 8.5, 14.5, 14.0, 13.5]);
    assert_refused(run(&with(keras, &caffe.mean([1.0, 2.0])), &x), ErrorKind::Options, &["2 values", "3 channels"]);
}
