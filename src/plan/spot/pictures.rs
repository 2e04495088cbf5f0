//! Spot checks of pooling, folding, resampling and warping.

use super::Spot;
use super::rows::largest;
use crate::graph::Window;
use crate::plan::{Core, Kernel, Slot};

/// An element of pictures `[n, h, w, c]`.
#[derive(Clone, Copy)]
struct Pixel {
    picture: usize,
    at: [usize; 2],
    channel: usize,
    channels: usize,
}

impl Pixel {
    fn of(index: usize, [height, width]: [usize; 2], channels: usize) -> Self {
        let pixel = index / channels;
        let at = [pixel / width % height, pixel % width];
        Self { picture: pixel / width / height, at, channel: index % channels, channels }
    }

    /// The number of the pixel `at` in the same picture, where pictures have this size.
    fn beside(self, at: [usize; 2], [height, width]: [usize; 2]) -> usize {
        (self.picture * height + at[0]) * width + at[1]
    }

    /// The index of this channel of the pixel with that number.
    fn channel_of(self, pixel: usize) -> usize {
        pixel * self.channels + self.channel
    }
}

impl Spot<'_> {
    /// The core's result at `index`.
    pub(super) fn pixel(&mut self, kernel: &Kernel, index: usize) -> f64 {
        let channels = kernel.shape.last().copied().unwrap_or(1);
        match &kernel.core {
            Core::Pool { input, window, index: winners } => {
                let (best, winner) = self.pool(*input, window, Pixel::of(index, window.output, channels));
                winners.iter().for_each(|&slot| self.write(slot, index, winner));
                best
            }
            Core::Fold { input, window } => {
                let pixel = Pixel::of(index, window.input, channels);
                let share = |(tap, reader)| self.read(*input, pixel.channel_of(reader * window.taps() + tap));
                let shares: Vec<f64> = readers(window, pixel).map(share).collect();
                self.rounding.sum(shares)
            }
            Core::Unpool { input, index: winners, window } => {
                let pixel = Pixel::of(index, window.input, channels);
                let mut shares = Vec::new();
                for (tap, reader) in readers(window, pixel) {
                    let [share, winner] = [input, winners].map(|&slot| self.read(slot, pixel.channel_of(reader)));
                    shares.extend((winner == tap as f64).then_some(share));
                }
                self.rounding.sum(shares)
            }
            Core::Resample { input, axis, table } => {
                let inner: usize = kernel.shape[axis + 1..].iter().product();
                let first = index / inner / table.rows() * table.sources * inner + index % inner;
                let term = |&(source, weight): &(u32, f32)| {
                    f64::from(weight) * self.read(*input, first + source as usize * inner)
                };
                let terms: Vec<f64> = table.row(index / inner % table.rows()).iter().map(term).collect();
                self.rounding.sum(terms)
            }
            &Core::Warp { input, matrices, size, backward } => {
                let pixel = Pixel::of(index, [kernel.shape[1], kernel.shape[2]], channels);
                self.warp([input, matrices], size, pixel, backward)
            }
            _ => f64::NAN,
        }
    }

    /// The largest input under the window, and the first tap that holds it.
    fn pool(&mut self, input: Slot, window: &Window, pixel: Pixel) -> (f64, f64) {
        let under = |tap: usize| {
            let source = [
                window.source(0, pixel.at[0], tap / window.size[1]),
                window.source(1, pixel.at[1], tap % window.size[1]),
            ];
            match source {
                [Some(y), Some(x)] => self.read(input, pixel.channel_of(pixel.beside([y, x], window.input))),
                _ => f64::NEG_INFINITY,
            }
        };
        let values: Vec<f64> = (0..window.taps()).map(under).collect();
        let best = largest(&values);
        (best, values.iter().position(|&value| value == best).map_or(f64::NAN, |tap| tap as f64))
    }

    /// Bilinear sampling at `M·q`, or its adjoint. `size` is the input's.
    fn warp(&mut self, [input, matrices]: [Slot; 2], size: [usize; 2], pixel: Pixel, backward: bool) -> f64 {
        let m = self.read_all(matrices, 6 * pixel.picture..6 * pixel.picture + 6);
        // Points are (x, y).
        let mapped = |[x, y]: [f64; 2]| [m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]];
        let here = [pixel.at[1] as f64, pixel.at[0] as f64];
        let (centre, reach) = if backward {
            let determinant = m[0] * m[4] - m[1] * m[3];
            let [x, y] = [here[0] - m[2], here[1] - m[5]];
            let centre = [m[4] * x - m[1] * y, m[0] * y - m[3] * x].map(|along| along / determinant);
            (centre, [m[4].abs() + m[1].abs(), m[0].abs() + m[3].abs()].map(|along| along / determinant.abs()))
        } else {
            (mapped(here), [1.0; 2])
        };
        let near = |axis: usize, len: usize| {
            (centre[axis] - reach[axis]).max(0.0) as usize
                ..len.min((centre[axis] + reach[axis] + 2.0).max(0.0) as usize)
        };
        let mut terms = Vec::new();
        for (y, x) in near(1, size[0]).flat_map(|y| near(0, size[1]).map(move |x| (y, x))) {
            let there = [x as f64, y as f64];
            let (sampled, source) = if backward { (mapped(there), here) } else { (centre, there) };
            let mut tent = |axis: usize| {
                (1.0 - (self.rounding.around(sampled[axis], 1.0 + sampled[axis].abs() / 16.0) - source[axis]).abs())
                    .max(0.0)
            };
            let weight = tent(0) * tent(1);
            terms.push(weight * self.read(input, pixel.channel_of(pixel.beside([y, x], size))));
        }
        self.rounding.sum(terms)
    }
}

/// Each tap that reads `pixel`, with the number of the output pixel at which it does.
fn readers(window: &Window, pixel: Pixel) -> impl Iterator<Item = (usize, usize)> {
    (0..window.taps()).filter_map(move |tap| {
        let y = window.reader(0, pixel.at[0], tap / window.size[1])?;
        let x = window.reader(1, pixel.at[1], tap % window.size[1])?;
        Some((tap, pixel.beside([y, x], window.output)))
    })
}
