//! Operators that stand for several others, against values worked by hand. Each gradient meets finite differences.

use super::operators::check;

#[test]
fn attention_and_rotary_embeddings() {
    // Keys of 0 and 1 give the weights 1 : e^q, and e^1.0986 is 3.
    let two_keys = "[0.,1.]@1,1,2,1 [4.,8.]@1,1,2,1";
    let nodes = [
        format!("y = Attention x {two_keys}"),
        format!("y = Attention x {two_keys} is_causal=1"),
        format!("m = Cast [0,1,0,0]@2,2 to=9; y = Attention x {two_keys} m"),
        format!("y = Attention x {two_keys} left_window_size=0"),
    ];
    let x = "[0,1.0986123]@1,1,2,1";
    let wanted = ["[6,7]@1,1,2,1", "[4,7]@1,1,2,1", "[8,0]@1,1,2,1", "[6,8]@1,1,2,1"];
    check(&nodes.iter().zip(wanted).map(|(nodes, y)| (x, nodes.as_str(), y)).collect::<Vec<_>>());
    check(&[
        (
            "[0,1.0986123]@1,1,2",
            "y = Attention x [0.,1.]@1,2,1 [4.,8.]@1,2,1 q_num_heads=2 kv_num_heads=1",
            "[6,7]@1,1,2",
        ),
        (
            "[1,2,3,4]@1,1,1,4",
            "y = RotaryEmbedding x [9.,9.,0.,1.]@2,2 [9.,9.,1.,0.]@2,2 [1]@1,1",
            "[-3,2,1,4]@1,1,1,4",
        ),
        (
            "[1,2,3,4]@1,1,1,4",
            "y = RotaryEmbedding x [0.]@1,1,1 [1.]@1,1,1 interleaved=1 rotary_embedding_dim=2",
            "[-2,1,3,4]@1,1,1,4",
        ),
    ]);
}

#[test]
fn losses() {
    check(&[
        ("[-1,-2,-3,-4,-5,-6]@3,2", "y = NegativeLogLikelihoodLoss x [1,0,7] [1.,3.] ignore_index=7", "2.25"),
        ("[-1,-2,-3,-4]@1,2,2", "y = NegativeLogLikelihoodLoss x [1,0]@1,2 reduction=none", "[3,2]@1,2"),
        ("[0,1.0986123,5,5]@2,2", "y = SoftmaxCrossEntropyLoss x [0,1] reduction=sum", "2.0794415"),
    ]);
}

#[test]
fn those_of_onnx_runtime() {
    check(&[
        ("[0,-2]", "y = com.microsoft.BiasGelu x [1.,1.]", "[0.8413447,-0.1586553]"),
        ("[1,-1]", "y = com.microsoft.FastGelu x", "[0.841192,-0.158808]"),
        (
            "[1,0,0,0]@1,4",
            "y = com.microsoft.SkipLayerNormalization x [0.,1.,0.,0.]@1,4 [1.,2.,3.,4.] [0.,0.,0.,9.] [2.,2.,1.,1.]",
            "[1,2,-3,5]@1,4",
        ),
        (
            "[1,2]",
            "e = com.microsoft.EmbedLayerNormalization [1,0]@1,2 _ [0.,5.,3.,0.]@2,2 [0.,0.,7.,0.]@2,2 _ [1.,1.] [0.,0.]; y = Mul e x",
            "[1,-2,1,-2]@1,2,2",
        ),
        ("[0,1]@1,2,1", "y = com.microsoft.Attention x [1.0986123,1.,8.]@1,3 [0.,0.,4.] num_heads=1", "[8,10]@1,2,1"),
        (
            "[0,1]@1,2,1",
            "y = com.microsoft.Attention x [1.0986123,1.,8.]@1,3 [0.,0.,4.] [1] num_heads=1",
            "[4,4]@1,2,1",
        ),
        (
            "[0,1.0986123]@1,2,1",
            "y = com.microsoft.MultiHeadAttention x [0.,1.]@1,2,1 [4.,8.]@1,2,1 num_heads=1 unidirectional=1",
            "[4,7]@1,2,1",
        ),
    ]);
}

#[test]
fn pools_grids_and_small_functions() {
    check(&[
        ("[3,4,5,12]@1,1,4", "y = LpPool x kernel_shape=2 strides=2", "[5,13]@1,1,2"),
        ("[3,-4]@1,1,2", "y = GlobalLpPool x p=1", "[7]@1,1,1"),
        ("[5,6]@1,1,2", "y = MaxUnpool x [1,2]@1,1,2 kernel_shape=2 strides=2", "[0,5,6,0]@1,1,4"),
        ("[1,2,10,20]@1,2,2", "y = Col2Im x [1,3] [1,2]", "[1,12,20]@1,1,1,3"),
        ("[2,0,1,0,3,0]@1,2,3", "y = AffineGrid x [1,1,1,2]", "[0,0,2,0]@1,1,2,2"),
        ("[1,3,2]", "h = Hardmax x; y = Mul h x", "[0,3,0]"),
        ("[-2,0.2,3]", "y = Shrink x bias=1. lambd=0.5", "[-1,0,2]"),
        ("[1,2,3,4]@2,2", "e = EyeLike x k=1; y = Mul e x", "[0,2,0,0]@2,2"),
        ("[1,1,5,5]", "y = MeanVarianceNormalization x axes=0", "[-1,-1,1,1]"),
        ("[1,2,3,4,5,6]@2,3", "y = ReverseSequence x [2,3] batch_axis=0 time_axis=1", "[2,1,3,6,5,4]@2,3"),
    ]);
}
