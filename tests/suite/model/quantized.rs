//! Quantised models, and pictures that are declared as bytes.

use backdrive::{Device, ErrorKind, Preprocess};

use super::sketch::{array, model};
use super::{assert_close, assert_refused, devices};

/// Checks `y`, and the gradient of its sum.
fn check(x: &str, nodes: &str, y: &[f32], gradient: &[f32]) {
    let x = array(x);
    let shape: Vec<_> = x.shape().iter().map(usize::to_string).collect();
    let model = model(&format!("input x {}; {nodes}", shape.join(",")));
    for device in devices() {
        let got = model.evaluate().input("x", x.clone()).run(&device).unwrap();
        assert_close(got.get("y").unwrap().data(), y, 1e-6, nodes);
        let slopes = model.gradient("sum(y)").input("x", x.clone()).run(&device).unwrap();
        assert_close(slopes.get("x").unwrap().data(), gradient, 1e-6, nodes);
    }
}

#[test]
fn halves_round_to_even_and_the_gradient_passes_unless_the_value_saturates() {
    let signed = "q = QuantizeLinear x 0.5 0i; y = DequantizeLinear q 0.5 0i";
    check("[0.25,0.75,-1.3,70,-70]", signed, &[0.0, 1.0, -1.5, 63.5, -64.0], &[1.0, 1.0, 1.0, 0.0, 0.0]);
    let by_axis = "y = QuantizeLinear x [2.,4.] [10,0]u axis=0";
    check("[3,-30,3,2000]@2,2", by_axis, &[12.0, 0.0, 1.0, 255.0], &[0.5, 0.0, 0.25, 0.0]);
    check(
        "[1,1,1]",
        "w = DequantizeLinear [1,2,3]i [2.,10.] axis=0 block_size=2; y = Mul w x",
        &[2.0, 4.0, 30.0],
        &[2.0, 4.0, 30.0],
    );
    assert!(model(&format!("input x 1; {signed}")).notices()[0].contains("straight through"));
}

#[test]
fn integer_products_have_the_gradient_of_the_float_model() {
    let dynamic =
        "q,s,z = DynamicQuantizeLinear x; p = MatMulInteger q [3,4,6]@3,1u z 2u; f = Cast p to=1; y = Mul f s";
    check("[-55,0.4,200]@1,3", dynamic, &[745.0], &[1.0, 2.0, 4.0]);
    let conv = "q = QuantizeLinear x 1. 9u; y = ConvInteger q [2,3]@1,1,2i 9u pads=1,0";
    check("[1,2]@1,1,2", conv, &[3.0, 8.0], &[5.0, 3.0]);
    let product = "q = QuantizeLinear x 1. 9u; y = QLinearMatMul q 1. 9u [2,3]@2,1i 0.5 0i 2. 100u";
    check("[1,3]@1,2", product, &[103.0], &[0.5, 0.75]);
    let conv = "q = QuantizeLinear x 1. 9u; y = QLinearConv q 1. 9u [2,3]@1,1,2i 0.5 0i 2. 100u [5]";
    check("[1,3]@1,1,2", conv, &[104.0], &[0.5, 0.75]);
    // 0x1a holds 10 and then 1, and the zero point is 8.
    let few_bits = "y = com.microsoft.MatMulNBits x [26]@1,1,1u [0.5] K=2 N=1 bits=4 block_size=2";
    check("[1,1]@1,2", few_bits, &[-2.5], &[1.0, -3.5]);
}

#[test]
fn a_picture_of_bytes_is_rounded_and_has_a_gradient() {
    let bytes = model("bytes x 1,1,2,1; f = Cast x to=1; y = Mul f f");
    let scaled = bytes.clone().with_preprocess(Preprocess::new().pixel_max(255.0));
    let x = array("[0.2,0.01]@1,1,2,1");
    for device in devices() {
        let found = scaled.gradient("sum(y)").input("x", x.clone()).run(&device).unwrap();
        assert_eq!((found.value(), found.get("x").unwrap().data()), (2610.0, &[255.0 * 102.0, 255.0 * 6.0][..]));
    }
    assert_refused(bytes.evaluate().input("x", x).run(&Device::cpu()), ErrorKind::Input, &["`x`", "0 to 255"]);
    let whole = array("[3,200]@1,1,2,1");
    assert_eq!(bytes.gradient("sum(y)").input("x", whole.clone()).run(&Device::cpu()).unwrap().value(), 40009.0);
    assert_refused(scaled.evaluate().input("x", whole).run(&Device::cpu()), ErrorKind::Input, &["765"]);
}
