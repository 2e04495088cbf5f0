//! Recurrent layers, Loop and Scan.

use backdrive::{Device, ErrorKind, Model, Sgd};
use rten_onnx::onnx::{AttributeProto, GraphProto, ModelProto, ValueInfoProto};

use super::operators::check;
use super::sketch::{array, model, proto};
use super::{assert_close, assert_refused, devices};

/// `outer`, whose last node gets the graph `body` with these `results`.
fn with_body(outer: &str, body: GraphProto, results: &str) -> ModelProto {
    let output = results.split(',').map(|name| ValueInfoProto { name: Some(name.into()), r#type: None }).collect();
    let body =
        AttributeProto { name: Some("body".into()), g: Some(GraphProto { output, ..body }), ..Default::default() };
    let mut model = proto(outer);
    model.graph.as_mut().unwrap().node.last_mut().unwrap().attribute.push(body);
    model
}

fn looping(outer: &str, body: &str, results: &str) -> Model {
    Model::from_bytes(&with_body(outer, proto(body).graph.unwrap(), results).write_buf().unwrap()).unwrap()
}

/// Checks `y`, and the gradient of its sum, on both devices.
fn check_model(model: &Model, x: &str, y: &[f32], gradient: &[f32]) {
    for device in devices() {
        let got = model.evaluate().input("x", array(x)).run(&device).unwrap();
        assert_close(got.get("y").unwrap().data(), y, 1e-6, "the result");
        let slopes = model.gradient("sum(y)").input("x", array(x)).run(&device).unwrap();
        assert_close(slopes.get("x").unwrap().data(), gradient, 1e-6, "the gradient");
    }
}

const HEAD: &str = "integers i 1; integers goes 1";

#[test]
fn recurrent_layers() {
    // With these inputs and weights, each sigmoid is 1/2 or 3/4, and each tanh is 0, 1/2 or 4/5.
    check(&[
        ("[0.5493061,0.5986123]@2,1,1", "y = RNN x [1.]@1,1,1 [1.]@1,1,1", "[0.5,0.8]@2,1,1,1"),
        ("[0.5986123,0.5493061]@2,1,1", "y = RNN x [1.]@1,1,1 [1.]@1,1,1 direction=reverse", "[0.8,0.5]@2,1,1,1"),
        (
            "[0.5493061,9]@1,2,1",
            "y = RNN x [1.,-1.]@2,1,1 [1.,1.]@2,1,1 _ [1] direction=bidirectional layout=1",
            "[0.5,-0.5,0,0]@1,2,2,1",
        ),
        ("[0.5493061]@1,1,1", "a,y = GRU x [2.,0.,0.]@1,3,1 [0.,0.,0.5493061]@1,3,1 _ _ [2.]@1,1,1", "[1.625]@1,1,1"),
        (
            "[0]@1,1,1",
            "a,y = GRU x [1.,1.,1.]@1,3,1 [0.,0.,0.]@1,3,1 [0.,0.,0.,0.,0.,1.0986123]@1,6 linear_before_reset=1",
            "[0.25]@1,1,1",
        ),
        (
            "[0.5493061]@1,1,1",
            "a,b,y = LSTM x [2.,0.,0.,1.]@1,4,1 [0.,0.,0.,0.]@1,4,1 _ _ _ [4.]@1,1,1",
            "[2.375]@1,1,1",
        ),
        (
            "[0]@1,1,1",
            "a,y = LSTM x [1.,1.,1.,1.]@1,4,1 [0.,0.,0.,0.]@1,4,1 _ _ _ [1.0986123]@1,1,1 [0.,2.,0.]@1,3",
            "[0.375]@1,1,1",
        ),
    ]);
}

#[test]
fn a_counted_loop_reads_what_is_around_it_and_takes_any_batch() {
    let body = format!("{HEAD}; input s 1; u = Gather x i axis=1; t = Mul s u; n = Add t 1.");
    let horner = looping("input x 1,3; y = Loop 3 _ [1.]", &body, "goes,n");
    // ((x₀ + 1)·x₁ + 1)·x₂ + 1
    check_model(&horner, "[1,2,3,0,5,-1]@2,3", &[16.0, -5.0], &[6.0, 6.0, 5.0, -5.0, -1.0, 6.0]);
}

#[test]
fn a_condition_on_a_counter_is_worked_out_in_advance() {
    let body = format!("{HEAD}; integers k 1; input s 1; j = Add k 2; more = Less j 5; n = Mul s x");
    let powers = looping("input x 1; c,l,y = Loop _ 1 0 x", &body, "more,j,n,s");
    check_model(&powers, "[2]", &[2.0, 4.0, 8.0], &[17.0]);
    let counter = powers.evaluate().input("x", array("[2]")).tensor("c").run(&Device::cpu()).unwrap();
    assert_eq!(counter.get("c").unwrap().data(), [6.0]);
}

#[test]
fn a_loop_whose_shapes_change_is_unrolled() {
    let body = format!("{HEAD}; input s 1; d = Mul s 3.; n = Concat s d axis=0");
    check_model(&looping("input x 1; y = Loop 2 _ x", &body, "goes,n"), "[1]", &[1.0, 3.0, 3.0, 9.0], &[16.0]);
}

#[test]
fn a_scan_goes_along_any_axis_in_either_direction() {
    let outer = "input x 1,3; l,y = Scan [0.] x num_scan_inputs=1 scan_input_axes=1 scan_input_directions=1";
    let sums = looping(outer, "input s 1; input u 1; n = Add s u", "n,n");
    check_model(&sums, "[1,2,4]@1,3", &[4.0, 6.0, 7.0], &[1.0, 2.0, 3.0]);
}

#[test]
fn samples_that_pass_through_a_loop_are_known_to_be_independent() {
    let model = model("input x ?,2,1; y = RNN x [1.]@1,1,1 [1.]@1,1,1 layout=1");
    let job = model.minimize("sum(log(y))").input("x", array("[1,1,-1,-1,2,2]@3,2,1")).optimizer(Sgd::new(0.1));
    let mut run = job.compile(&Device::cpu()).unwrap();
    run.steps(2).unwrap();
    assert_eq!(run.retired().unwrap(), [1]);
}

#[test]
fn loops_without_a_known_end_are_refused() {
    let eval = |model: Model| model.evaluate().input("x", array("[2]")).run(&Device::cpu());
    let body = format!("{HEAD}; input s 1; n = Mul s 0.5; more = Greater n 0.1");
    let converging = looping("input x 1; y = Loop 100 1 x", &body, "more,n");
    assert_refused(eval(converging), ErrorKind::Unsupported, &["Loop", "ends on a value that the model computes"]);
    let endless = looping("input x 1; y = Loop 99999999999 _ x", &body, "more,n");
    assert_refused(eval(endless), ErrorKind::Limit, &["iterations", "1048576"]);
    let filtered = model("input x 1; r = Relu x; y = NonZero r");
    assert_refused(eval(filtered), ErrorKind::Unsupported, &["NonZero", "depends on values", "`r`"]);
}

#[test]
fn loops_nest_up_to_a_limit() {
    let nested = |depth: usize| {
        let mut body = proto(&format!("{HEAD}; input s 1; n = Add s s")).graph.unwrap();
        for _ in 1..depth {
            body = with_body(&format!("{HEAD}; input s 1; n = Loop 2 _ s"), body, "goes,n").graph.unwrap();
        }
        Model::from_bytes(&with_body("input x 1; y = Loop 2 _ x", body, "goes,n").write_buf().unwrap())
    };
    check_model(&nested(3).unwrap(), "[1]", &[256.0], &[256.0]);
    assert_refused(nested(40), ErrorKind::Limit, &["nested"]);
}
