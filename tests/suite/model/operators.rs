//! Operators against values worked by hand, and their gradients against finite differences.

use backdrive::{Device, ErrorKind, Model, Tensor};

use super::sketch::{self, array};
use super::{assert_close, assert_refused, devices, tensor};

const ROW: &str = "[1,2,3,4]@1,1,4";
const SQUARE: &str = "[1,2,3,4]@1,1,2,2";
const MATRIX: &str = "[1,2,3,4,5,6]@2,3";
const SIGNED: &str = "[-2,-0.5,0.25,4]";

/// `(x, the nodes, y)`
type Case<'a> = (&'a str, &'a str, &'a str);

const WINDOWS: &[Case] = &[
    (ROW, "y = Conv x [1.,1.,1.]@1,1,3 strides=2 auto_pad=SAME_UPPER", "[6,7]@1,1,2"),
    (ROW, "y = Conv x [1.,1.,1.]@1,1,3 strides=2 auto_pad=SAME_LOWER", "[3,9]@1,1,2"),
    (ROW, "y = Conv x [1.,10.]@1,1,2 [0.5] dilations=2 pads=1,0", "[20.5,31.5,42.5]@1,1,3"),
    ("[1,2,3,4]@1,2,1,2", "y = Conv x [1.,2.,3.,4.]@2,1,1,2 group=2", "[5,25]@1,2,1,1"),
    ("[1,2,3,4,5,6]@1,1,3,1,2", "y = Conv x [1.,10.]@1,1,2,1,1 [0.5]", "[31.5,42.5,53.5,64.5]@1,1,2,1,2"),
    ("[1,2]@1,1,2,1,1", "y = ConvTranspose x [1.,10.]@1,1,2,1,1 [0.5]", "[1.5,12.5,20.5]@1,1,3,1,1"),
    ("[1,6,3,4,5,2]@1,1,3,1,2", "y = MaxPool x kernel_shape=2,1,2", "[6,5]@1,1,2,1,1"),
    (SQUARE, "y = Conv x x", "[30]@1,1,1,1"),
    ("[1,2]@1,1,2", "y = ConvTranspose x [1.,2.,3.]@1,1,3 strides=2 pads=1,0 output_padding=1", "[2,5,4,6,0]@1,1,5"),
    ("[1,2]@1,1,2", "y = ConvTranspose x [1.,2.,3.]@1,1,3 strides=2 auto_pad=SAME_UPPER", "[1,2,5,4]@1,1,4"),
    ("[1,2]@1,1,2", "y = ConvTranspose x [1.,2.,3.]@1,1,3 strides=2 output_shape=4", "[2,5,4,6]@1,1,4"),
    (ROW, "y = MaxPool x kernel_shape=3 strides=2 ceil_mode=1", "[3,4]@1,1,2"),
    (ROW, "y = MaxPool x kernel_shape=1 strides=2 ceil_mode=1", "[1,3]@1,1,2"),
    ("[1,4,3,2]@1,1,2,2", "m,y = MaxPool x kernel_shape=2,2 storage_order=1", "[2]@1,1,1,1"),
    (ROW, "y = AveragePool x kernel_shape=2 strides=2 pads=1,1", "[1,2.5,4]@1,1,3"),
    (ROW, "y = AveragePool x kernel_shape=2 strides=2 pads=1,0 ceil_mode=1 count_include_pad=1", "[0.5,2.5,4]@1,1,3"),
    (SQUARE, "a = GlobalAveragePool x; b = GlobalMaxPool x; y = Add a b", "[6.5]@1,1,1,1"),
    ("[1,3]", "y = Resize x _ [2.] mode=linear", "[1,1.5,2.5,3]"),
    ("[1,3]", "opset 9; y = Upsample x [2.] mode=linear", "[1,2,3,3]"),
    ("[1,2,3,4]", "y = Resize x _ _ [3] nearest_mode=floor coordinate_transformation_mode=asymmetric", "[1,2,3]"),
    // The corners stay aligned when the scale does not give a whole length, as in PyTorch and ONNX Runtime.
    ("[1,2,3,4]", "y = Resize x _ [0.6] mode=linear coordinate_transformation_mode=align_corners", "[1,4]"),
    ("[0,8,0,0]", "y = Resize x _ [0.5] mode=linear antialias=1", "[3,1]"),
    ("[0,32,0,0]", "y = Resize x _ _ [2] mode=cubic", "[19,-3]"),
];

const ARRANGEMENTS: &[Case] = &[
    (MATRIX, "y = Slice x [-1] [-9223372036854775807] [1] [-2]", "[3,1,6,4]@2,2"),
    (MATRIX, "opset 9; y = Slice x starts=1 ends=100 axes=-1", "[2,3,5,6]@2,2"),
    (MATRIX, "a,y = Split x axis=1 num_outputs=2", "[3,6]@2,1"),
    (MATRIX, "y = Gather x [-1,0,0] axis=1", "[3,1,1,6,4,4]@2,3"),
    (MATRIX, "i = ArgMin x axis=1 keepdims=0; y = Gather x i", "[1,2,3,1,2,3]@2,3"),
    (MATRIX, "y = GatherElements x [2,0]@2,1 axis=1", "[3,4]@2,1"),
    (MATRIX, "y = GatherND x [1,2,0,1]@2,2", "[6,2]"),
    (MATRIX, "i = ArgMax x axis=1; y = GatherElements x i axis=1", "[3,6]@2,1"),
    (MATRIX, "y = GatherElements x [1,0]@1,2", "[4,2]@1,2"),
    (MATRIX, "i = ArgMin x axis=1; y = GatherND x i batch_dims=1", "[1,4]"),
    (MATRIX, "i = ArgMax x axis=1 keepdims=0; j = Sub i [3,0]; y = GatherND x j", "6"),
    (MATRIX, "y = ScatterElements x [2,0]@2,1 [9.,8.]@2,1 axis=1", "[1,2,9,8,5,6]@2,3"),
    (MATRIX, "y = ScatterElements x [1,-2]@1,2 x reduction=add", "[1,4,3,5,5,6]@2,3"),
    ("[1,2,3]", "y = ScatterElements [4.,5.] [0,0,1] x reduction=mean", "[2.3333333,4]"),
    ("[1,2,3]", "y = ScatterElements [4.,5.] [1,1,1] x reduction=mul", "[4,30]"),
    ("[1,2,3,4,5,6,7,8]@2,2,2", "y = Scatter x [1]@1,1,1 [0.]@1,1,1 axis=1", "[1,2,0,4,5,6,7,8]@2,2,2"),
    ("[3,7]", "y = OneHot [1,-3,3] 3 x", "[3,7,3,7,3,3,3,3,3]@3,3"),
    (MATRIX, "i = ArgMax x axis=1 keepdims=0; y = OneHot i 3 [0.,1.] axis=0", "[0,0,0,0,1,1]@3,2"),
    ("[1,5,2,4,3,6]@2,3", "y,i = TopK x [2]", "[5,2,6,4]@2,2"),
    ("[1,5,2,4,3,6]@2,3", "v,i = TopK x [1] axis=0 largest=0; y = Cast i to=1", "[0,1,0]@1,3"),
    (SQUARE, "y = GridSample x [0.,0.,1.,-0.5]@1,1,2,2", "[2.5,1]@1,1,1,2"),
    (SQUARE, "y = GridSample x [0.5,3.]@1,1,1,2 padding_mode=border align_corners=1", "[3.75]@1,1,1,1"),
    (SQUARE, "y = GridSample x [1.6,-0.4]@1,1,1,2 mode=nearest padding_mode=reflection", "[2]@1,1,1,1"),
    ("[0.2,-0.6]@1,1,1,2", "y = GridSample [1.,2.,3.,5.]@1,1,2,2 x align_corners=1", "[2.12]@1,1,1,1"),
    ("[0.0]@1,1,1", "y = GridSample [0.,1.,2.,4.]@1,1,4 x mode=cubic", "[1.40625]@1,1,1"),
    ("[1,3,2,0]", "s = ArgMax x; e = Add s 2; y = Slice x s e", "[3,2]"),
    ("[1,3,2,0]", "a = ArgMax x; s = Sub a 5; e = Sub a 2; y = Slice x s e [0] [2]", "[1,2]"),
    ("[1,2,3]", "y = ScatterND x [2,0]@2,1 [9.,8.]", "[8,2,9]"),
    ("[1,2,3]", "y = ScatterND [7.,7.,7.] [1,-2,0]@3,1 x", "[3,2,7]"),
    ("[1,2,3]", "i = ArgMax x; y = ScatterND x i 10. reduction=add", "[1,2,13]"),
    ("[2,3,4]", "y = ScatterND x [0,2,0]@3,1 x reduction=mul", "[16,3,12]"),
    ("[2,3,4]", "y = ScatterND [3.5,9.,1.] [0,2,0]@3,1 x reduction=max", "[4,9,3]"),
    ("[2,3,4]", "y = ScatterND [3.5,9.,1.] [0,2,0]@3,1 x reduction=min", "[2,9,1]"),
    ("[1,2,3]", "y = Pad x [2,1] mode=reflect", "[3,2,1,2,3,2]"),
    ("[1,2,3]", "a = Pad x [1,0] mode=wrap; y = Pad a [0,1] mode=edge", "[3,1,2,3,3]"),
    ("[1,2,3]", "opset 7; y = Pad x pads=-1,1 value=7.", "[2,3,7]"),
    ("[1,2,3]", "y = Pad x [-4,2] 7.", "[7]"),
    (MATRIX, "opset 3; y = Reshape x shape=3,2 consumed_inputs=0", "[1,2,3,4,5,6]@3,2"),
    (MATRIX, "y = Trilu x 1", "[0,2,3,0,0,6]@2,3"),
    ("[1,2]@2,1", "y = Tile x [2,2]", "[1,1,2,2,1,1,2,2]@4,2"),
    ("[1,2,3,4,5,6,7,8]@1,8,1,1", "y = DepthToSpace x blocksize=2", "[1,3,5,7,2,4,6,8]@1,2,2,2"),
    ("[1,2,3,4,5,6,7,8]@1,2,2,2", "y = SpaceToDepth x blocksize=2", "[1,5,2,6,3,7,4,8]@1,8,1,1"),
    (MATRIX, "a = Unsqueeze x [0,-1]; b = Squeeze a [0]; y = Transpose b", "[1,4,2,5,3,6]@1,3,2"),
    (MATRIX, "y = Reshape x [0,-1,1]", "[1,2,3,4,5,6]@2,3,1"),
    // 7 / 2 is 3 in integers, and 10 × 0.7 is 7 in single precision.
    (MATRIX, "n = Size x; m = Add n [1]; h = Div m 2; s = Concat h [-1] axis=0; y = Reshape x s", "[1,2,3,4,5,6]@3,2"),
    ("[1]", "a = Mul [10.] 0.7; n = Cast a to=7; m = Mod n -4; k = Neg m; y = Expand x k", "[1]"),
    ("[1]", "a = Mul [10.] 0.7; n = Cast a to=7; c = ConstantOfShape n value=[2.]; y = Mul x c", "[2,2,2,2,2,2,2]"),
    ("[1]", "r = Range 5. 0. -2.; y = Mul x r", "[5,3,1]"),
    ("[1,2]", "a,mask = Dropout x 0.5; m = CastLike mask x; y = Add a m", "[2,3]"),
];

const ARITHMETIC: &[Case] = &[
    (MATRIX, "y = Gemm x x [1.,2.] transB=1 alpha=0.5 beta=2.", "[9,20,18,42.5]@2,2"),
    ("[1,2]@1,1,2", "opset 29; y = Gemm x [1.,10.]@2,1 0.5", "[21.5]@1,1,1"),
    (MATRIX, "opset 6; y = Add x [10.,20.] broadcast=1 axis=0", "[11,12,13,24,25,26]@2,3"),
    (MATRIX, "y = Einsum x x equation=ij,kj", "[14,32,32,77]@2,2"),
    (MATRIX, "y = Einsum x [1.,10.] [2.]@1 equation=...j,...,j->j", "[82,104,126]"),
    (SQUARE, "y = Einsum x equation=...ii->...i", "[1,4]@1,1,2"),
    ("[1,2,3,4,5]", "y = CumSum x 0 reverse=1 exclusive=1", "[14,12,9,5,0]"),
    ("[2,0,3,4]", "y = CumProd x 0", "[2,0,0,0]"),
    ("[2,5,3,4]@2,2", "y = CumProd x -1 reverse=1 exclusive=1", "[5,1,4,1]@2,2"),
    ("[0,1,2,1,0,3,4,-3,8]@3,3", "y = Det x", "-2"),
    ("[0,1,2,0,0,3,0,-3,8,1,2,3,2,4,6,1,0,1]@2,3,3", "y = Det x", "[0,0]"),
    ("[1,2]", "n = NonZero [0,3,0,1,0,5]@2,3; f = Cast n to=1; s = ReduceSum x; y = Mul f s", "[0,3,3,3,0,6]@2,3"),
    (MATRIX, "y = Compress x [1,0,1] axis=1", "[1,3,4,6]@2,2"),
    (MATRIX, "y = Compress x [0,1,0,0,1]", "[2,5]"),
    // The keys are equal, so the weights are the mask's softmax: e^0 and e^-1.
    ("[1,0]@1,1,2,1", "y = Attention [0.]@1,1,1,1 [0.,0.]@1,1,2,1 x [0,-1]@1,2", "[0.731059]@1,1,1,1"),
    ("[2,0,3,1,2,3]@2,3", "y = ReduceProd x [1] keepdims=0", "[0,6]"),
    ("[3,4,0,0]@2,2", "opset 13; y = ReduceL2 x axes=1", "[5,0]@2,1"),
    ("[100,100]", "a = ReduceLogSumExp x keepdims=0; y = Sub a 100.", "0.693147"),
    (MATRIX, "y = ReduceSumSquare x noop_with_empty_axes=1", "[1,4,9,16,25,36]@2,3"),
    ("[0,0,0,0]@1,2,2", "opset 11; y = Softmax x", "[0.25,0.25,0.25,0.25]@1,2,2"),
    ("[0,0,0,0]@1,2,2", "y = Softmax x", "[0.5,0.5,0.5,0.5]@1,2,2"),
    ("[1,5]@1,2", "y = BatchNormalization x [2.,3.] [0.,1.] [3.,1.] [3.,15.] epsilon=1.", "[-2,4]@1,2"),
    ("[1,3]@1,2", "y = LayerNormalization x [2.,4.] [1.,1.] epsilon=3.", "[0,3]@1,2"),
    ("[1,3]@1,2,1", "opset 18; y = GroupNormalization x [4.] [1.] num_groups=1 epsilon=3.", "[-1,3]@1,2,1"),
    ("[1,3]@1,1,2", "y = InstanceNormalization x [4.] [1.] epsilon=3.", "[-1,3]@1,1,2"),
    ("[1,7]", "y = RMSNormalization x [5.,10.]", "[1,14]"),
    ("[1,-3]", "y = LpNormalization x p=1", "[0.25,-0.75]"),
    ("[1,2]@1,2,1", "y = LRN x size=2 alpha=2. beta=1. bias=0.", "[0.2,0.5]@1,2,1"),
    (SIGNED, "opset 7; y = Clip x min=-1. max=1.", "[-1,-0.5,0.25,1]"),
    (SIGNED, "y = Clip x _ 0.", "[-2,-0.5,0,0]"),
    ("[-1,100]", "a = Celu x alpha=2.; y = Min a 7.", "[-0.786939,7]"),
    ("[-1,0]", "y = Erfc x", "[1.842701,1]"),
    ("[-1,2]", "y = Selu x", "[-1.111331,2.101402]"),
    ("[-1,-1,-1,2]@1,2,2", "opset 6; y = PRelu x [0.5,0.1]", "[-0.5,-0.5,-0.1,2]@1,2,2"),
    ("[-4,-1,1,4]", "y = HardSwish x", "[0,-0.333333,0.666667,4]"),
    (
        "[1]",
        "a = Gelu x; b = Gelu x approximate=tanh; c = Mish x; y = Concat a b c axis=0",
        "[0.841345,0.841192,0.865098]",
    ),
    ("[0,-0.75]", "y = Asinh x", "[0,-0.693147]"),
    ("[0.5]", "a = Asin x; b = Acos x; c = Atanh x; y = Concat a b c axis=0", "[0.523599,1.047198,0.549306]"),
    (
        "[-1.5,2.5]",
        "a = Cast x to=6; b = Round x; c = Ceil x; f = Cast a to=1; y = Concat f b c axis=0",
        "[-1,2,-2,2,-1,3]",
    ),
    (SIGNED, "a = Less x 0.; b = Greater x -1.; c = Xor a b; y = Where c x 9.", "[-2,9,0.25,4]"),
];

fn model_for(x: &Tensor, nodes: &str) -> Model {
    let shape: Vec<_> = x.shape().iter().map(usize::to_string).collect();
    sketch::model(&format!("input x {}; {nodes}", shape.join(",")))
}

pub(super) fn check(cases: &[Case]) {
    let devices = devices();
    for &(x, nodes, y) in cases {
        let (x, want) = (array(x), array(y));
        let model = model_for(&x, nodes);
        let seed: Vec<_> = (0..want.data().len()).map(|i| (i as f32 + 1.0).sin()).collect();
        let mut forward = model.evaluate().input("x", x.clone()).compile(&devices[0]).unwrap();
        let mut goal_at = |i: usize, step: f32| {
            let mut moved = x.data().to_vec();
            moved[i] += step;
            forward.set("x", tensor(x.shape(), &moved)).unwrap();
            forward.run().unwrap().get("y").unwrap().data().iter().zip(&seed).map(|(y, seed)| y * seed).sum::<f32>()
        };
        // Rounding jumps at the halves that show how it breaks ties; elsewhere its slope is 0.
        let mut slope = |i| if nodes.contains("Round") { 0.0 } else { (goal_at(i, 0.01) - goal_at(i, -0.01)) / 0.02 };
        let slopes: Vec<_> = (0..x.data().len()).map(&mut slope).collect();
        for device in &devices {
            let got = model.evaluate().input("x", x.clone()).run(device).unwrap();
            assert_eq!(got.get("y").unwrap().shape(), want.shape(), "{nodes}");
            assert_close(got.get("y").unwrap().data(), want.data(), 2e-5, nodes);
            let job = model.gradient("sum(y * seed)").input("x", x.clone()).input("seed", tensor(want.shape(), &seed));
            assert_close(job.run(device).unwrap().get("x").unwrap().data(), &slopes, 3e-3, nodes);
        }
    }
}

#[test]
fn windows_and_resizing() {
    check(WINDOWS);
}

#[test]
fn indexing_and_shape_arithmetic() {
    check(ARRANGEMENTS);
}

#[test]
fn arithmetic_and_normalisation() {
    check(ARITHMETIC);
}

/// The result of `nodes` at `x`, on each device.
fn results(x: &Tensor, nodes: &str) -> [Vec<f32>; 2] {
    let job = model_for(x, nodes).evaluate().input("x", x.clone());
    devices().map(|device| job.run(&device).unwrap().get("y").unwrap().data().to_vec())
}

#[test]
fn integer_arithmetic_is_exact() {
    let numbers: Vec<i32> = (-200..=200).filter(|&n| n != 0).collect();
    let x = tensor(&[400, 1], &numbers.iter().map(|&n| n as f32).collect::<Vec<_>>());
    type Rule = fn(i32) -> i32;
    let cases: [(&str, Rule); 7] = [
        ("e = Sign i; f = Mul e e; g = Add f 2; y = Pow i g", |n| n * n * n),
        ("s = Mul i i; y = Div s i", |n| n),
        ("y = Div 16777215 i", |n| 16_777_215 / n),
        ("y = Mod -16777215 i fmod=1", |n| -16_777_215 % n),
        ("y = Mod -16777215 i", |n| (-16_777_215 % n + n) % n),
        ("r = Tile i [1,41]; y = ReduceMean r [1]", |n| n),
        ("r = Tile i [1,49]; y = ReduceL2 r [1]", |n| 7 * n.abs()),
    ];
    for (nodes, rule) in cases {
        let want: Vec<f32> = numbers.iter().map(|&n| rule(n) as f32).collect();
        for got in results(&x, &format!("i = Cast x to=7; {nodes}")) {
            assert_eq!(got, want, "{nodes}");
        }
    }
}

#[test]
fn a_computed_gather_sees_only_what_it_takes() {
    // The logarithms of the quotients are NaN, −∞, 0, +∞ and 0.
    let nodes = "q = Div [-1.,0.,2.,1.,4.] d; l = Log q; i = Cast x to=7; y = Gather l i";
    for got in results(&array("[2,1,4,3,0]"), &format!("z = Mul x 0.; d = Add z [1.,1.,2.,0.,4.]; {nodes}")) {
        assert!(got[0].abs() < 1e-6 && got[2].abs() < 1e-6 && got[4].is_nan(), "{got:?}");
        assert_eq!([got[1], got[3]], [f32::NEG_INFINITY, f32::INFINITY]);
    }
}

#[test]
fn nodes_that_cannot_run_are_named() {
    use ErrorKind::{Limit, Model, Shape, Unsupported};
    for (nodes, kind, words) in [
        ("a = Foo x name=first; y = Bar a", Unsupported, &["Foo", "`first`", "Bar", "`y`"][..]),
        ("y = Relu x leak=0.1", Unsupported, &["Relu", "`leak`"]),
        ("y = Gelu x approximate=fast", Unsupported, &["`fast`", "tanh"]),
        ("y = Softmax x axis=last", Model, &["`axis`", "type"]),
        ("y = Softmax x axis=2", Shape, &["no axis 2"]),
        ("y = MatMul x x name=head", Shape, &["`head`", "[2, 3]"]),
        ("y = Add x", Model, &["operand 1"]),
        ("y = Add x ghost", Model, &["`ghost`"]),
        ("y = Gather x 2", Shape, &["index 2"]),
        ("y = Reshape x [-1,4]", Shape, &["[-1, 4]"]),
        ("y = Dropout x 0.5 1", Unsupported, &["training", "eval()"]),
        ("y,m,v = BatchNormalization x x x x x training_mode=1", Unsupported, &["training"]),
        ("y = Expand x [1000000,1000000,2,3]", Limit, &["too large"]),
        ("y = Resize x _ _ [1,1000000000] mode=linear", Limit, &["limit"]),
        ("r = Range 0 2000000000 1; y = Gather x r", Limit, &["limit"]),
    ] {
        let x = array(MATRIX);
        assert_refused(model_for(&x, nodes).evaluate().input("x", x).run(&Device::cpu()), kind, words);
    }
}

/// Loading and lowering must end in a result or an error, whatever the bytes.
#[test]
fn damaged_files_cause_no_panic() {
    let rounds = std::env::var("BACKDRIVE_MUTATIONS").map_or(300, |rounds| rounds.parse().unwrap());
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let mut loaded = 0;
    for &(x, nodes, _) in [WINDOWS, ARRANGEMENTS, ARITHMETIC].concat().iter() {
        let shape: Vec<_> = array(x).shape().iter().map(usize::to_string).collect();
        let clean = sketch::proto(&format!("input x {}; {nodes}", shape.join(","))).write_buf().unwrap();
        for _ in 0..rounds {
            let mut bytes = clean.clone();
            for _ in 0..=below(3) {
                let bound = [4, 128, 256][below(3)];
                bytes[below(clean.len())] = below(bound) as u8;
            }
            loaded += usize::from(Model::from_bytes(&bytes).and_then(|model| model.tensors(&[])).is_ok());
        }
    }
    assert!(loaded > rounds, "only {loaded} files got as far as their operators");
}
