//! Products, convolution, pooling and functions of rows. Pictures are `[n, h, w, c]`.

use super::{Bits, Op, RowFunc, Value, Window};
use crate::error::error;
use crate::tensor::broadcast;

impl<'g> Value<'g> {
    /// numpy's `matmul`: vectors are promoted and leading axes broadcast.
    pub fn matmul(self, other: Self) -> Self {
        let (a, b) = (self.shape(), other.shape());
        match (&a[..], &b[..]) {
            ([.., k], [depth]) if k == depth => self.matmul(other.reshape(&[*k, 1])).reshape(&a[..a.len() - 1]),
            ([k], [batch @ .., depth, n]) if k == depth => {
                self.reshape(&[1, *k]).matmul(other).reshape(&[batch, &[*n]].concat())
            }
            ([left @ .., m, k], [right @ .., depth, n]) if k == depth && broadcast(left, right).is_some() => {
                let batch = broadcast(left, right).unwrap_or_default();
                let shaped = |rows: usize, columns: usize| [&batch[..], &[rows, columns]].concat();
                if right.iter().all(|&len| len == 1) && left.iter().any(|&len| len != 1) {
                    // One matrix serves the whole batch, which is then just more rows.
                    let rows = self.reshape(&[left.iter().product::<usize>() * m, *k]);
                    return self.graph.apply(Op::MatMul, &[rows, other.reshape(&[*k, *n])]).reshape(&shaped(*m, *n));
                }
                self.graph.apply(Op::MatMul, &[self.broadcast(&shaped(*m, *k)), other.broadcast(&shaped(*k, *n))])
            }
            _ => self.misfit(error!(Shape, "shapes {a:?} and {b:?} cannot be multiplied as matrices")),
        }
    }

    /// Swaps the last two axes.
    pub fn transposed(self) -> Self {
        self.swap_axes(self.rank().max(2) - 2, self.rank().max(2) - 1)
    }

    /// Convolution with weights `[kh, kw, c / groups, filters]`. Weights that vary make it a product with patches.
    pub fn conv(self, weights: Self, window: Window, groups: usize) -> Self {
        let direct = self.graph.apply(Op::Conv { window, groups }, &[self, weights]);
        if weights.is_constant() || direct == self || direct.is_constant() {
            return direct;
        }
        let ([oh, ow], [kh, kw], n, c) = (window.output, window.size, self.dim(0), weights.dim(2));
        let split = [n, oh, kh, ow, kw, groups, c];
        if let Err(error) = crate::tensor::checked_len(&split) {
            return self.misfit(error);
        }
        let patches = self.resample(1, window.patches(0)).resample(2, window.patches(1));
        let rows = patches.reshape(&split).transpose(&[5, 0, 1, 3, 2, 4, 6]);
        let product = rows.reshape(&[groups, n * oh * ow, kh * kw * c]).matmul(weights.by_group(groups));
        product.swap_axes(0, 1).reshape(&direct.shape())
    }

    /// The adjoint of [`conv`](Self::conv) with the same arguments: from `window.output` to `window.input`.
    pub fn conv_transpose(self, weights: Self, window: Window, groups: usize) -> Self {
        let direct = self.graph.apply(Op::ConvTranspose { window, groups }, &[self, weights]);
        if weights.is_constant() || direct == self || direct.is_constant() {
            return direct;
        }
        let ([oh, ow], [kh, kw], n, c) = (window.output, window.size, self.dim(0), weights.dim(2));
        let split = [groups, n, oh, ow, kh, kw, c];
        if let Err(error) = crate::tensor::checked_len(&split) {
            return self.misfit(error);
        }
        let rows = self.reshape(&[n * oh * ow, groups, self.dim(3) / groups]).swap_axes(0, 1);
        let product = rows.matmul(weights.by_group(groups).transposed()).reshape(&split);
        let patches = product.transpose(&[1, 2, 4, 3, 5, 0, 6]).reshape(&[n, oh * kh, ow * kw, groups * c]);
        patches.resample(1, window.patches(0).transposed()).resample(2, window.patches(1).transposed())
    }

    /// Convolution weights as one `[taps × c, filters]` matrix for each group.
    fn by_group(self, groups: usize) -> Self {
        self.reshape(&[self.dim(0) * self.dim(1) * self.dim(2), groups, self.dim(3) / groups]).swap_axes(0, 1)
    }

    pub fn max_pool(self, window: Window) -> Self {
        self.graph.apply(Op::MaxPool(window), &[self])
    }

    /// See [`Op::Warp`].
    pub fn warp(self, matrices: Self, size: [usize; 2]) -> Self {
        self.graph.apply(Op::Warp(size), &[self, matrices])
    }

    pub fn softmax(self, axis: usize) -> Self {
        self.along(axis, |rows| self.graph.apply(Op::Row(RowFunc::Softmax), &[rows]))
    }

    pub fn log_softmax(self, axis: usize) -> Self {
        self.along(axis, |rows| self.graph.apply(Op::Row(RowFunc::LogSoftmax), &[rows]))
    }

    /// The cross-entropy of each row of logits against a row of probabilities. The last axis gets length 1.
    pub fn cross_entropy(self, targets: Self) -> Self {
        self.graph.apply(Op::Row(RowFunc::CrossEntropy), &[self, targets.broadcast(&self.shape())])
    }

    /// Gives each row mean 0 and variance 1.
    pub fn normalize(self, epsilon: f64) -> Self {
        self.graph.apply(Op::Row(RowFunc::Normalize(Bits::new(epsilon))), &[self])
    }

    fn along(self, axis: usize, function: impl FnOnce(Self) -> Self) -> Self {
        let last = self.rank().saturating_sub(1);
        function(self.move_axis(axis, last)).move_axis(last, axis)
    }
}
