//! If and local functions.

use backdrive::{Device, ErrorKind, Model, Result};
use rten_onnx::onnx::{AttributeProto, GraphProto, ModelProto, NodeProto};

use super::sketch::{array, proto};
use super::{assert_close, assert_refused, devices};

/// `y = If c` after the statements of `before`. Each branch gives its own `y`.
fn choice(before: &str, branches: [GraphProto; 2]) -> ModelProto {
    let mut model = proto(&format!("{before}; y = If c"));
    let node = model.graph.as_mut().unwrap().node.last_mut().unwrap();
    for (name, graph) in ["then_branch", "else_branch"].into_iter().zip(branches) {
        node.attribute.push(AttributeProto { name: Some(name.into()), g: Some(graph), ..Default::default() });
    }
    model
}

fn graph(text: &str) -> GraphProto {
    proto(text).graph.unwrap()
}

fn load(model: &ModelProto) -> Result<Model> {
    Model::from_bytes(&model.write_buf().unwrap())
}

fn y(model: &Model, x: &str) -> Result<Vec<f32>> {
    Ok(model.evaluate().input("x", array(x)).run(&Device::cpu())?.get("y").unwrap().data().to_vec())
}

#[test]
fn each_sample_takes_its_own_branch() {
    let branches = [graph("y = Mul x x"), graph("y = Mul x -3.")];
    let model = load(&choice("input x 1,2; s = ReduceSum x; c = Greater s 0.", branches)).unwrap();
    for device in devices() {
        let found = model.gradient("sum(y)").input("x", array("[1,2,-4,1]@2,2")).run(&device).unwrap();
        assert_eq!(found.value(), 14.0);
        assert_close(found.get("x").unwrap().data(), &[2.0, 4.0, -3.0, -3.0], 1e-6, "the gradient");
    }
}

#[test]
fn a_shape_decides_without_lowering_the_other_branch() {
    let branches = [graph("y = Squeeze x [1]"), graph("a = Mul x 2.; y = Unknown a")];
    let model = load(&choice("input x 2,?; s = Shape x start=1; c = Equal s 1", branches)).unwrap();
    assert_eq!(y(&model, "[5,6]@2,1").unwrap(), [5.0, 6.0]);
    assert_refused(y(&model, "[1,2,3,4]@2,2"), ErrorKind::Unsupported, &["Unknown", "`y/else/y`"]);
}

#[test]
fn only_a_branch_that_is_taken_must_keep_its_indices_in_range() {
    let inner = choice("c = Greater x -9.", [graph("i = Cast x to=7; y = Gather [10.,20.] i"), graph("y = Neg x")]);
    let model = load(&choice("input x 1; c = Less x 2.", [inner.graph.unwrap(), graph("y = Identity x")])).unwrap();
    for (x, want) in [("[1]", 20.0), ("[7]", 7.0), ("[-10]", 10.0)] {
        assert_eq!(y(&model, x).unwrap(), [want]);
    }
    assert_refused(y(&model, "[-5]"), ErrorKind::Shape, &["index -5 "]);
}

#[test]
fn an_input_cannot_choose_a_shape() {
    let branches = [graph("y = Identity x"), graph("y = Concat x x axis=0")];
    let model = load(&choice("input x 1; c = Less x 2.", branches)).unwrap();
    assert_refused(y(&model, "[1]"), ErrorKind::Unsupported, &["If", "[1] and [2]"]);
}

#[test]
fn an_integer_input_picks_a_branch_whose_other_does_not_fit() {
    let start = "input x 1,2; integers rate 1; c = Equal rate 16000";
    let job = |other: &str| {
        let model = load(&choice(start, [graph("y = MatMul x [3.,4.]@2,1"), graph(other)])).unwrap();
        model.gradient("sum(y)").input("x", array("[1,1]@1,2")).input("rate", array("[16000]"))
    };
    let mut fixed = job("y = MatMul x [1.,2.,3.]@3,1").compile(&Device::cpu()).unwrap();
    assert_eq!(fixed.run().unwrap().get("x").unwrap().data(), [3.0, 4.0]);
    assert_refused(fixed.set("rate", array("[8000]")), ErrorKind::Input, &["new compile"]);

    // Where both fit, the input stays free to change.
    let mut free = job("y = MatMul x [5.,6.]@2,1").compile(&Device::cpu()).unwrap();
    free.set("rate", array("[8000]")).unwrap();
    assert_eq!(free.run().unwrap().get("x").unwrap().data(), [5.0, 6.0]);
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth: usize| {
        let wrap = |inner, _| choice("c = Greater x 0.", [inner, graph("y = Identity x")]).graph.unwrap();
        load(&choice("input x 1; c = Greater x 0.", [(1..depth).fold(graph("y = Neg x"), wrap), graph("y = Abs x")]))
    };
    assert_eq!(y(&nested(32).unwrap(), "[3]").unwrap(), [-3.0]);
    assert_refused(nested(33), ErrorKind::Limit, &["nested", "32"]);
}

/// A protobuf field that holds bytes. The crate that writes the rest of a file knows no functions.
fn field(number: usize, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let varint = |number: usize| {
        let more = |shift: &usize| number >> shift > 127;
        let last = (0..).step_by(7).find(|shift| !more(shift)).unwrap();
        (0..=last).step_by(7).map(move |shift| (number >> shift & 127 | usize::from(shift < last) << 7) as u8)
    };
    varint(number << 3 | 2).chain(varint(bytes.as_ref().len())).chain(bytes.as_ref().iter().copied()).collect()
}

/// A node without attributes, as a field of a function. `more` is added to it.
fn statement(node: &NodeProto, more: &[u8]) -> Vec<u8> {
    let operands = node.input.iter().flat_map(|name| field(1, name));
    let rest = [field(2, &node.output[0]), field(4, node.op_type.as_ref().unwrap()), more.to_vec()];
    field(7, operands.chain(rest.concat()).collect::<Vec<_>>())
}

/// A function from `a` to `y`, as a field of a model. `in_last` is added to its last node, and `more` to itself.
fn function(name: &str, text: &str, in_last: &[u8], more: &[u8]) -> Vec<u8> {
    let nodes = graph(text).node;
    let (last, earlier) = nodes.split_last().unwrap();
    let earlier = earlier.iter().flat_map(|node| statement(node, &[])).collect();
    field(25, [field(1, name), field(4, "a"), field(5, "y"), earlier, statement(last, in_last), more.to_vec()].concat())
}

fn with_functions(text: &str, functions: &[Vec<u8>]) -> Result<Model> {
    Model::from_bytes(&[proto(text).write_buf().unwrap(), functions.concat()].concat())
}

#[test]
fn functions_call_each_other_and_take_attributes() {
    let alpha_is_leak = field(5, [field(1, "alpha"), field(21, "leak")].concat());
    let default_leak = field(11, [field(1, "leak"), field(7, 0.5f32.to_le_bytes())].concat());
    let functions = [
        function("Twice", "y = Add a a", &[], &[]),
        function("Leak", "t = Twice a; y = LeakyRelu t", &alpha_is_leak, &default_leak),
    ];
    let model = with_functions("input x 2; t = Leak x; y = Leak t leak=0.25", &functions).unwrap();
    assert_eq!(y(&model, "[1,-8]").unwrap(), [4.0, -4.0]);
    assert!(model.tensor_names().contains(&"y/t"));
}

#[test]
fn functions_that_never_end_or_that_explode_are_refused() {
    let endless = with_functions("input x 1; y = F x", &[function("F", "y = F a", &[], &[])]);
    assert_refused(endless, ErrorKind::Limit, &["nested"]);
    let name = "n".repeat(20_000);
    let doubling = |i| function(&format!("F{i}"), &format!("{name} = F{0} a; y = F{0} {name}", i + 1), &[], &[]);
    let huge = with_functions("input x 1; y = F0 x", &(0..30).map(doubling).collect::<Vec<_>>());
    assert_refused(huge, ErrorKind::Limit, &["written out"]);
}
