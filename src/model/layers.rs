//! The layers that a [`ModelBuilder`](super::ModelBuilder) offers.

use super::Layer;
use super::network::{Kind, Weight};
use crate::error::error;
use crate::graph::{Data, Shared};

/// How a convolution or a pool moves over height and width. By default it takes steps of 1 and has no padding.
///
/// ```
/// let halving = backdrive::Sliding::new().stride([2, 2]).padding([1, 1]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Sliding {
    stride: [usize; 2],
    before: [usize; 2],
    after: [usize; 2],
    dilation: [usize; 2],
    groups: usize,
}

impl Default for Sliding {
    fn default() -> Self {
        Self { stride: [1; 2], before: [0; 2], after: [0; 2], dilation: [1; 2], groups: 1 }
    }
}

impl Sliding {
    /// Steps of 1, with no padding.
    pub fn new() -> Self {
        Self::default()
    }

    /// The steps down and across.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// The rows added at the top and at the bottom, and the columns added on each side.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        self.uneven_padding(padding, padding)
    }

    /// The padding at the top and left, and that at the bottom and right.
    pub fn uneven_padding(self, before: [usize; 2], after: [usize; 2]) -> Self {
        Self { before, after, ..self }
    }

    /// The distances between the window's taps.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Splits a convolution's channels and filters into groups. A pool treats each channel alone in any case.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $op:literal),* $(,)?) => {$(
        $(#[$doc])*
        pub fn $name(self) -> Self {
            self.builder.node($op, &[self], &[])
        }
    )*};
}

impl<'b> Layer<'b> {
    functions! {
        /// `max(x, 0)`
        relu "Relu",
        /// `1 / (1 + exp(−x))`
        sigmoid "Sigmoid",
        /// The hyperbolic tangent.
        tanh "Tanh",
        /// `x·Φ(x)`, with the exact normal distribution.
        gelu "Gelu",
        /// `x·sigmoid(x)`
        silu "Swish",
        /// x above 0, else `exp(x) − 1`.
        elu "Elu",
        /// `log(1 + exp(x))`
        softplus "Softplus",
        /// The exponential.
        exp "Exp",
        /// The natural logarithm.
        log "Log",
        /// The square root.
        sqrt "Sqrt",
        /// The absolute value.
        abs "Abs",
        /// Probabilities along the last axis.
        softmax "Softmax",
        /// Their logarithms.
        log_softmax "LogSoftmax",
        /// Merges all the axes after the batch.
        flatten "Flatten",
    }

    /// x above 0, else `slope·x`.
    pub fn leaky_relu(self, slope: f32) -> Self {
        self.builder.node("LeakyRelu", &[self], &[("alpha", &[slope.into()])])
    }

    /// `x·weightsᵀ + bias` along the last axis. `bias` has a value for each output, and `weights` a row for each.
    pub fn dense(self, weights: &[f32], bias: &[f32]) -> Self {
        let (outputs, net) = (bias.len(), self.builder);
        if outputs == 0 || !weights.len().is_multiple_of(outputs) {
            net.mistake(error!(Shape, "{} weights do not make a row for each of {outputs} biases", weights.len()));
        }
        let rows = net.array(&[outputs, weights.len() / outputs.max(1)], weights);
        let columns = net.node("Transpose", &[rows], &[]);
        net.node("MatMul", &[self, columns], &[]) + net.array(&[outputs], bias)
    }

    /// Convolves with `weights` of this `shape`: `[filters, channels / groups, height, width]`.
    ///
    /// `bias` has a value for each filter, or is empty.
    pub fn conv2d(self, shape: [usize; 4], weights: &[f32], bias: &[f32], sliding: Sliding) -> Self {
        let bias = (!bias.is_empty()).then(|| self.builder.array(&[shape[0]], bias));
        self.convolved(self.builder.array(&shape, weights), bias, sliding)
    }

    /// The maximum of each window of this height and width. Of tied maxima, the first gets the gradient.
    pub fn max_pool(self, size: [usize; 2], sliding: Sliding) -> Self {
        self.slid("MaxPool", &[], sliding, &[("kernel_shape", &size.map(|len| len as f64))])
    }

    /// The mean of each window of this height and width. Padding does not count.
    pub fn average_pool(self, size: [usize; 2], sliding: Sliding) -> Self {
        self.slid("AveragePool", &[], sliding, &[("kernel_shape", &size.map(|len| len as f64))])
    }

    /// The mean of each channel: `[batch, channels]`.
    pub fn global_average_pool(self) -> Self {
        self.builder.node("GlobalAveragePool", &[self], &[]).flatten()
    }

    /// `(x − mean) / √(variance + epsilon) · scale + bias`, with a value of each for every position of axis 1.
    pub fn batch_norm(self, scale: &[f32], bias: &[f32], mean: &[f32], variance: &[f32], epsilon: f32) -> Self {
        let [scale, bias, mean, variance] = [scale, bias, mean, variance].map(|v| self.builder.array(&[v.len()], v));
        self.builder.node("BatchNormalization", &[self, scale, bias, mean, variance], &[("epsilon", &[epsilon.into()])])
    }

    /// Gives the last axis mean 0 and variance 1, then scales and shifts it.
    pub fn layer_norm(self, scale: &[f32], bias: &[f32], epsilon: f32) -> Self {
        let [scale, bias] = [scale, bias].map(|values| self.builder.array(&[values.len()], values));
        self.builder.node("LayerNormalization", &[self, scale, bias], &[("epsilon", &[epsilon.into()])])
    }

    /// numpy's `matmul`.
    pub fn matmul(self, other: Self) -> Self {
        self.builder.node("MatMul", &[self, other], &[])
    }

    /// Gives each sample this shape.
    pub fn reshape(self, shape: &[usize]) -> Self {
        if shape.contains(&0) {
            self.builder.mistake(error!(Shape, "shape {shape:?} is empty"));
        }
        // To ONNX, 0 means the length that the axis has already.
        self.builder.node("Reshape", &[self, self.integers([0].iter().chain(shape).map(|&len| len as f64))], &[])
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor: `[0, 3, 1, 2]` brings the channels first.
    pub fn transpose(self, order: &[usize]) -> Self {
        let order: Vec<_> = order.iter().map(|&axis| axis as f64).collect();
        self.builder.node("Transpose", &[self], &[("perm", &order)])
    }

    pub(super) fn integers(self, values: impl IntoIterator<Item = f64>) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        self.builder.weight(Weight {
            shape: vec![values.len()],
            kind: Kind::Integer,
            data: Shared::new(Data::Double(values)),
        })
    }

    /// `start..end` along an axis, where negative numbers count from its end.
    pub(super) fn part(self, axis: usize, start: f64, end: f64) -> Self {
        let [start, end, axis] = [start, end, axis as f64].map(|number| self.integers([number]));
        self.builder.node("Slice", &[self, start, end, axis], &[])
    }

    /// The length of an axis, as a vector of one.
    pub(super) fn length(self, axis: usize) -> Self {
        self.builder.node("Shape", &[self], &[("start", &[axis as f64]), ("end", &[axis as f64 + 1.0])])
    }

    pub(super) fn convolved(self, weights: Self, bias: Option<Self>, sliding: Sliding) -> Self {
        let rest: Vec<_> = [weights].into_iter().chain(bias).collect();
        self.slid("Conv", &rest, sliding, &[("group", &[sliding.groups as f64])])
    }

    pub(super) fn slid(self, op: &'static str, rest: &[Self], sliding: Sliding, more: &[(&str, &[f64])]) -> Self {
        let Sliding { stride, before, after, dilation, .. } = sliding;
        let [stride, before, after, dilation] =
            [stride, before, after, dilation].map(|pair| pair.map(|len| len as f64));
        let pads = [before, after].concat();
        let geometry: [(&str, &[f64]); 3] = [("strides", &stride), ("pads", &pads), ("dilations", &dilation)];
        self.builder.node(op, &[&[self], rest].concat(), &[&geometry, more].concat())
    }
}

macro_rules! operators {
    ($($op:ident $method:ident),*) => {$(
        impl std::ops::$op for Layer<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.builder.node(stringify!($op), &[self, other], &[])
            }
        }

        impl std::ops::$op<f32> for Layer<'_> {
            type Output = Self;

            fn $method(self, other: f32) -> Self {
                std::ops::$op::$method(self, self.builder.constant(&other.into()))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
