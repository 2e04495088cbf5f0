//! The networks that are timed, with seeded random weights.

use std::cell::Cell;

use crate::reference::random;
use crate::{Layer, Sliding};

/// Makes layers whose activations keep their scale.
#[derive(Default)]
pub(super) struct Maker {
    draws: Cell<u32>,
}

impl Maker {
    pub fn uniform(&self, len: usize, bound: f32) -> Vec<f32> {
        let key = self.draws.replace(self.draws.get() + 1) as f32;
        (0..len).map(|i| (2.0 * random(key, i as f32) - 1.0) * bound).collect()
    }

    pub fn dense<'b>(&self, x: Layer<'b>, from: usize, to: usize) -> Layer<'b> {
        x.dense(&self.uniform(from * to, (3.0 / from as f32).sqrt()), &self.uniform(to, 0.1))
    }

    /// `from` counts the channels of one group.
    fn grouped<'b>(&self, x: Layer<'b>, [from, to, side]: [usize; 3], sliding: Sliding) -> Layer<'b> {
        let depth = from * side * side;
        x.conv2d(
            [to, from, side, side],
            &self.uniform(to * depth, (4.0 / depth as f32).sqrt()),
            &self.uniform(to, 0.1),
            sliding,
        )
    }

    pub fn conv<'b>(&self, x: Layer<'b>, from: usize, to: usize, side: usize, stride: usize) -> Layer<'b> {
        self.grouped(x, [from, to, side], same(side, stride))
    }

    pub fn depthwise<'b>(&self, x: Layer<'b>, channels: usize, stride: usize) -> Layer<'b> {
        self.grouped(x, [1, channels, 3], same(3, stride).groups(channels))
    }

    pub fn mlp<'b>(&self, x: Layer<'b>, widths: &[usize]) -> Layer<'b> {
        let first = self.dense(x, widths[0], widths[1]);
        widths[1..].windows(2).fold(first, |x, pair| self.dense(x.relu(), pair[0], pair[1]))
    }

    pub fn cnn<'b>(&self, x: Layer<'b>) -> Layer<'b> {
        self.mlp(self.grouped(x, [1, 32, 3], Sliding::new()).relu().flatten(), &[32 * 26 * 26, 128, 10])
    }

    /// With its batch norms folded, as exporters leave it.
    pub fn resnet18<'b>(&self, x: Layer<'b>) -> Layer<'b> {
        let stem = self.conv(x, 3, 64, 7, 2).relu().max_pool([3; 2], same(3, 2));
        let body = [64, 64, 64, 128, 128, 256, 256, 512, 512].windows(2).fold(stem, |x, pair| {
            let (from, to) = (pair[0], pair[1]);
            let skip = if from == to { x } else { self.conv(x, from, to, 1, 2) };
            (self.conv(self.conv(x, from, to, 3, to / from).relu(), to, to, 3, 1) + skip).relu()
        });
        self.dense(body.global_average_pool(), 512, 1000)
    }

    /// VGG19 up to `relu5_1`, with the layers named so.
    pub fn vgg19<'b>(&self, mut x: Layer<'b>) -> Layer<'b> {
        let stages = [(3, 64, 2), (64, 128, 2), (128, 256, 4), (256, 512, 4), (512, 512, 1)];
        for (stage, (from, to, depth)) in (1..).zip(stages) {
            x = if stage > 1 { x.max_pool([2; 2], Sliding::new().stride([2; 2])) } else { x };
            for layer in 1..=depth {
                x = self
                    .conv(x, if layer == 1 { from } else { to }, to, 3, 1)
                    .relu()
                    .named(&format!("relu{stage}_{layer}"));
            }
        }
        x.global_average_pool()
    }

    /// MobileNet V1.
    pub fn mobilenet<'b>(&self, x: Layer<'b>) -> Layer<'b> {
        let widths = [32, 64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024];
        let body = widths.windows(2).fold(self.conv(x, 3, 32, 3, 2).relu(), |x, pair| {
            let stride = if pair[0] < pair[1] && pair[0] > 32 { 2 } else { 1 };
            self.conv(self.depthwise(x, pair[0], stride).relu(), pair[0], pair[1], 1, 1).relu()
        });
        self.dense(body.global_average_pool(), 1024, 1000)
    }

    /// Self-attention among so many tokens of `width`, with the layer that mixes its heads.
    fn attention<'b>(&self, x: Layer<'b>, tokens: usize, width: usize, heads: usize) -> Layer<'b> {
        let split =
            |order: &[usize]| self.dense(x, width, width).reshape(&[tokens, heads, width / heads]).transpose(order);
        let mixed = split(&[0, 2, 1, 3]).matmul(split(&[0, 2, 3, 1])).softmax().matmul(split(&[0, 2, 1, 3]));
        self.dense(mixed.transpose(&[0, 2, 1, 3]).reshape(&[tokens, width]), width, width)
    }

    fn feed_forward<'b>(&self, x: Layer<'b>, width: usize) -> Layer<'b> {
        self.dense(self.dense(x, width, 4 * width).gelu(), 4 * width, width)
    }

    /// ViT-Ti/16, with mean pooling in place of a class token.
    pub fn vit<'b>(&self, x: Layer<'b>, side: usize) -> Layer<'b> {
        const WIDTH: usize = 192;
        let tokens = (side / 16).pow(2);
        let norm = |x: Layer<'b>, scale: f32| x.layer_norm(&[scale; WIDTH], &[0.0; WIDTH], 1e-6);
        let patches = self.grouped(x, [3, WIDTH, 16], Sliding::new().stride([16; 2]));
        let body = (0..12).fold(patches.reshape(&[WIDTH, tokens]).transpose(&[0, 2, 1]), |x, _| {
            let x = x + self.attention(norm(x, 0.35), tokens, WIDTH, 3);
            x + self.feed_forward(norm(x, 1.0), WIDTH)
        });
        self.dense(norm(body, 1.0).transpose(&[0, 2, 1]).global_average_pool(), WIDTH, 1000)
    }

    /// MiniLM's encoder, from embeddings of so many tokens to two classes. Its norms' scale stands in for attention's.
    pub fn encoder<'b>(&self, x: Layer<'b>, tokens: usize) -> Layer<'b> {
        const WIDTH: usize = 384;
        let norm = |x: Layer<'b>| x.layer_norm(&[0.42; WIDTH], &[0.0; WIDTH], 1e-6);
        let body = (0..6).fold(x, |x, _| {
            let x = norm(x + self.attention(x, tokens, WIDTH, 12));
            norm(x + self.feed_forward(x, WIDTH))
        });
        self.dense(body.transpose(&[0, 2, 1]).global_average_pool(), WIDTH, 2)
    }
}

pub(super) fn same(side: usize, stride: usize) -> Sliding {
    Sliding::new().stride([stride; 2]).padding([side / 2; 2])
}
