//! The table of cases. Each line checks a forward and a backward kernel.

use super::{case, compare, devices, weights};
use crate::graph::{Graph, Table, Value, Window};
use crate::tensor::Tensor;

fn size(x: Value) -> [usize; 2] {
    [x.dim(1), x.dim(2)]
}

pub(super) fn conv(x: Value, filters: usize, [side, stride, padding]: [usize; 3], groups: usize) -> Value {
    let kernel = weights(x, &[side, side, x.dim(3) / groups, filters]);
    x.conv(kernel, Window::square(size(x), side, stride, padding), groups)
}

pub(super) fn dense(x: Value, columns: usize) -> Value {
    x.matmul(weights(x, &[x.dim(x.rank() - 1), columns]))
}

pub(super) fn bias(x: Value) -> Value {
    x + weights(x, &[x.dim(x.rank() - 1)])
}

pub(super) fn pool(x: Value, [side, stride, padding]: [usize; 3]) -> Value {
    x.max_pool(Window::square(size(x), side, stride, padding))
}

/// A channels-first layer, as an importer writes it.
pub(super) fn first<'g>(x: Value<'g>, layer: impl Fn(Value<'g>) -> Value<'g>) -> Value<'g> {
    layer(x.transpose(&[0, 2, 3, 1])).transpose(&[0, 3, 1, 2])
}

pub(super) const ODD: Window =
    Window { input: [11, 9], output: [5, 3], size: [3, 2], stride: [2, 3], dilation: [2, 3], before: [1, 2] };

#[test]
fn dense_layers() {
    case("dense, sizes that fill no tile", &[&[37, 131]], |x| bias(dense(x[0], 67)).relu());
    case("dense, whole vectors", &[&[130, 64]], |x| dense(bias(dense(x[0], 132)).relu(), 8));
    case("dense, one row", &[&[1, 784]], |x| dense(bias(dense(x[0].relu(), 10)).relu(), 1100));
    case("dense, one wide row", &[&[1, 2000]], |x| dense(x[0].relu(), 128));
    case("dense, past Mesa 22's loop limit", &[&[1, 70001]], |x| dense(x[0], 2));
    case("dense, deep and narrow", &[&[9, 5000]], |x| (dense(x[0], 12) * 0.05).tanh());
    case("batched product", &[&[2, 3, 17, 9], &[3, 9, 21]], |x| x[0].matmul(x[1]));
    case("product with a transpose", &[&[2, 20, 16], &[2, 24, 16]], |x| x[0].matmul(x[1].transposed()));
    case("Gram matrix", &[&[2, 700, 20]], |x| x[0].transposed().matmul(x[0]));
    case("Gram loss against a target that is not symmetric", &[&[2, 30, 12], &[2, 12, 12]], |x| {
        (x[0].transposed().matmul(x[0]) / 30.0 - x[1]).square() * x[1].narrow(1, 0, 1)
    });
    case("constant on the left", &[&[2, 9, 12]], |x| weights(x[0], &[5, 9]).matmul(x[0]));
    case("vectors", &[&[33], &[33]], |x| x[0].matmul(x[1]));
}

#[test]
fn runs_of_narrow_kernels() {
    fn layer(x: Value, columns: usize) -> Value {
        bias(dense(x, columns) * 0.3).relu()
    }
    case("a small network", &[&[37, 5], &[37, 7]], |x| dense(layer(layer(x[0], 16), 13), 7).cross_entropy(x[1].abs()));
    case("a skip and a wide end", &[&[9, 6]], |x| dense(layer(layer(x[0], 11), 6).tanh() + x[0], 70));
    case("reductions of rows", &[&[10, 4]], |x| {
        let h = layer(x[0], 9);
        dense(h.normalize(0.1) * h.maximum(&[1]), 3).softmax(1).narrow(1, 1, 2).sum(&[1])
    });
    case("rows that read other rows", &[&[12, 12]], |x| {
        let h = layer(dense(layer(x[0], 12).transposed(), 12), 12);
        dense(h.slice(0, 11, -1, 12) + h - h.mean(&[0]), 5)
    });
}

#[test]
fn convolutions() {
    case("conv, sizes that fill no tile", &[&[3, 13, 17, 5]], |x| bias(conv(x[0], 33, [3, 1, 1], 1)).relu());
    case("conv, first layer", &[&[2, 20, 19, 3]], |x| bias(conv(x[0], 40, [7, 2, 3], 1)).relu());
    case("conv, grey first layer", &[&[2, 12, 12, 1]], |x| conv(x[0], 32, [3, 1, 0], 1).relu());
    case("conv, stride 2", &[&[2, 10, 9, 16]], |x| conv(x[0].relu(), 24, [3, 2, 1], 1));
    case("conv, 1×1 with gaps", &[&[2, 8, 7, 12]], |x| conv(conv(x[0], 8, [1, 2, 0], 1), 20, [1, 1, 0], 1));
    case("conv, dilated and uneven", &[&[2, 11, 9, 6]], |x| x[0].conv(weights(x[0], &[3, 2, 6, 7]), ODD, 1));
    case("conv, deeper than a chunk", &[&[1, 5, 5, 100]], |x| conv(x[0], 8, [5, 1, 2], 1));
    case("conv, weights that vary", &[&[2, 11, 9, 4], &[3, 2, 2, 6]], |x| x[0].conv(x[1], ODD, 2));
    case("transposed conv", &[&[2, 5, 3, 6]], |x| x[0].conv_transpose(weights(x[0], &[3, 2, 5, 6]), ODD, 2));
    case("transposed conv, weights that vary", &[&[2, 5, 3, 6], &[3, 2, 2, 6]], |x| x[0].conv_transpose(x[1], ODD, 2));
}

/// With these sizes, FXC knows the low bits of a row's number; see `gpu/fxc.rs`.
#[test]
fn a_strided_convolution_in_whole_tiles() {
    case("conv, stride 2, in whole tiles", &[&[2, 16, 16, 32]], |x| conv(x[0], 48, [3, 2, 1], 1));
}

#[test]
fn strided_convolutions_of_one_pixel() {
    case("conv to one pixel", &[&[1, 3, 3, 5]], |x| conv(x[0], 9, [3, 2, 0], 1));
    case("transposed conv of one pixel", &[&[1, 1, 1, 6]], |x| {
        x[0].conv_transpose(weights(x[0], &[2, 2, 8, 6]), Window::square([2; 2], 2, 2, 0), 1)
    });
}

#[test]
fn grouped_convolutions() {
    case("groups", &[&[2, 9, 8, 24]], |x| bias(conv(x[0], 12, [3, 1, 1], 3)));
    case("groups of one channel", &[&[1, 7, 8, 6]], |x| conv(x[0], 12, [3, 2, 1], 6));
    case("depthwise", &[&[2, 9, 8, 88]], |x| bias(conv(x[0], 88, [3, 1, 1], 88)).relu());
    case("depthwise, stride 2", &[&[2, 9, 8, 7]], |x| conv(x[0], 7, [5, 2, 2], 7));
}

#[test]
fn winograd_convolutions() {
    case("large tiles", &[&[2, 15, 18, 64]], |x| (bias(conv(x[0], 64, [3, 1, 1], 1)) + x[0]).tanh());
    case("small tiles, no padding", &[&[3, 8, 8, 72]], |x| conv(x[0], 136, [3, 1, 0], 1));
}

#[test]
fn pooling() {
    case("pool 2×2", &[&[2, 9, 8, 20]], |x| pool(x[0], [2, 2, 0]));
    case("pool, overlapping, on negative values", &[&[2, 11, 10, 5]], |x| pool(x[0] - 5.0, [3, 2, 1]));
    case("pool, dilated", &[&[1, 11, 9, 4]], |x| x[0].max_pool(ODD));
    case("pool, global", &[&[2, 100, 100, 3]], |x| pool(x[0], [100, 1, 0]));
}

#[test]
fn rows() {
    case("softmax", &[&[5, 1001]], |x| (x[0] * 40.0).softmax(1));
    case("softmax, middle axis", &[&[3, 5, 8]], |x| x[0].softmax(1) + x[0].log_softmax(2));
    case("softmax, past Mesa 22's loop limit", &[&[2, 70001]], |x| x[0].softmax(1));
    case("cross-entropy", &[&[7, 10], &[7, 10]], |x| (x[0] * 5.0).cross_entropy(x[1].softmax(1)));
    case("normalisation", &[&[37, 48]], |x| bias((x[0] + 3.0).normalize(1e-5)));
}

#[test]
fn reductions() {
    case("sum of all", &[&[300, 701]], |x| (x[0] + 1.0).square().total());
    case("sum of short rows", &[&[1000, 7], &[7]], |x| (x[0] * x[1]).sum(&[1]).tanh());
    case("mean of a middle axis", &[&[3, 49, 260]], |x| x[0].relu().mean(&[1]));
    case("sum of a long first axis", &[&[30000, 3]], |x| x[0].exp().sum(&[0]));
    case("mixed axes", &[&[3, 4, 5, 6]], |x| x[0].maximum(&[0, 2]) + x[0].minimum(&[3]) * x[0].sum(&[1, 2]));
    case("maximum of long rows", &[&[3, 5000]], |x| x[0].maximum(&[1]));
}

#[test]
fn movement() {
    case("transpose and reshape", &[&[2, 3, 4, 5]], |x| x[0].transpose(&[2, 0, 3, 1]).reshape(&[8, 15]).exp());
    case("slices", &[&[5, 12]], |x| x[0].slice(1, 10, -3, 4) * x[0].narrow(1, 4, 4));
    case("broadcasts", &[&[2, 3, 4, 8], &[3, 1, 1], &[2, 1, 1, 8]], |x| (x[0] + x[1]) * x[2]);
    case("concat", &[&[3, 4, 8], &[3, 1, 8]], |x| x[0].graph.concat(&[x[0], x[1].exp(), x[0]], 1).relu());
    case("pad the last axis", &[&[3, 5], &[1]], |x| x[0].pad(1, 2, 1, x[1]));
    let table = || Table::new(4, [vec![(3, 0.5), (0, 2.0)], vec![], vec![(3, 1.0)]]);
    case("resample", &[&[4, 4, 20]], |x| x[0].resample(1, table()).transposed().resample(0, table()));
    case("resample the last axis", &[&[9, 4]], |x| x[0].resample(1, table()));
    case("warp", &[&[2, 9, 8, 3]], |x| {
        let matrices = vec![0.9, 0.2, -1.3, -0.15, 1.1, 0.4, 0.43, 0.0, 2.1, 0.0, -0.61, 7.2];
        x[0].warp(x[0].graph.exact(&[2, 6], matrices), [10, 7])
    });
}

#[test]
fn element_wise() {
    case("arithmetic", &[&[4, 33], &[4, 33]], |x| {
        (x[0].abs() + 1.0).pow(x[1]) / (x[1] - 2.0) - x[0].max(x[1]).min(0.5)
    });
    case("activations", &[&[5, 40]], |x| {
        (x[0] * 3.0).erf() + (x[0] * 9.0).sigmoid() * (x[0] * 9.0).softplus() + x[0].tanh()
    });
    case("the rest", &[&[77]], |x| {
        x[0].sin() * x[0].cos() + (x[0] * 4.0).atan() + x[0].expm1().log1p() * x[0].exp().sqrt().log()
    });
    case("more operands than bindings", &[&[64usize][..]; 70], |x| x.iter().fold(x[0], |sum, &x| sum * 0.5 + x.sin()));
}

#[test]
fn ties_and_zeros() {
    let graph = Graph::new();
    let x = graph.input(&[1, 2, 4, 1]);
    let start = Tensor::new([1, 2, 4, 1], [1.0, 1.0, 0.0, 0.0, 1.0, 1.0, 0.0, -1.0]).unwrap();
    let slope = crate::autodiff::backward(pool(x, [2, 2, 0]).relu(), graph.scalar(1.0), &[x])[0].unwrap();
    let by_hand = [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    assert_eq!(crate::reference::evaluate(&[slope], &[(x, super::wide(&start))]).unwrap()[0], by_hand);
    compare("ties go to the first, and ReLU's slope at 0 is 0", &[(x, start)], &[slope], &devices(), 0.0);
}

#[test]
fn rewritten_networks() {
    case("channels first, with batch norm and a residual", &[&[2, 8, 6, 5]], |x| {
        let h = first(x[0], |x| bias(conv(x, 8, [3, 1, 1], 1)));
        let h = (h * weights(h, &[8, 1, 1]) + weights(h, &[1, 8, 1, 1])).relu();
        (first(h, |x| conv(x, 8, [1, 1, 0], 1)) + h).mean(&[2, 3])
    });
    case("channels first, flattened", &[&[3, 1, 8, 7]], |x| {
        dense(first(x[0], |x| conv(x, 8, [3, 1, 0], 1)).relu().reshape(&[3, 240]), 5)
    });
    case("one sample, batched", &[&[3, 1, 2, 6, 6]], |x| {
        let one = x[0].graph.input(&[1, 2, 6, 6]);
        let h = first(one, |x| pool(bias(conv(x, 4, [3, 1, 1], 1)).relu(), [2, 2, 0]));
        crate::passes::batch(&[dense(h.reshape(&[1, 36]), 3).softmax(1)], &[(one, x[0])])[0]
    });
}
