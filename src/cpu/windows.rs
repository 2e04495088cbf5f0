//! Max pooling, its backward pass, and the fold that ends a first layer's backward pass.

use super::lines::Lines;
use super::math::pick;
use super::memory::Pointer;
use super::simd::{CHUNK, copy, lanes, load, store};
use crate::graph::Window;

/// For each position of the result along both axes, the `(tap, position of the operand)` pairs that reach it.
pub(super) struct Taps {
    pairs: [Vec<Vec<(usize, usize)>>; 2],
    /// The operand's height and width.
    size: [usize; 2],
    window: Window,
}

impl Taps {
    pub fn new(window: Window, forward: bool) -> Self {
        let (size, result) = if forward { (window.input, window.output) } else { (window.output, window.input) };
        let other = |axis, at, tap| if forward { window.source(axis, at, tap) } else { window.reader(axis, at, tap) };
        let pairs = |axis: usize, at| (0..window.size[axis]).filter_map(|tap| Some((tap, other(axis, at, tap)?))).collect();
        Self { pairs: [0, 1].map(|axis| (0..result[axis]).map(|at| pairs(axis, at)).collect()), size, window }
    }

    /// The picture, row and column of the result's pixels from `first` on.
    #[inline(always)]
    fn pixels(&self, first: usize) -> impl Iterator<Item = [usize; 3]> {
        let (height, width) = (self.pairs[0].len(), self.pairs[1].len());
        std::iter::successors(Some([first / width / height, first / width % height, first % width]), move |&[n, y, x]| {
            Some(if x + 1 < width { [n, y, x + 1] } else if y + 1 < height { [n, y + 1, 0] } else { [n + 1, 0, 0] })
        })
    }

    /// Calls `visit(tap, operand's pixel)` for each tap that reaches a pixel of the result.
    #[inline(always)]
    fn each(&self, [picture, y, x]: [usize; 3], mut visit: impl FnMut(f32, usize)) {
        for &(ty, row) in &self.pairs[0][y] {
            for &(tx, column) in &self.pairs[1][x] {
                visit((ty * self.window.size[1] + tx) as i32 as f32, (picture * self.size[0] + row) * self.size[1] + column);
            }
        }
    }
}

/// A line is a pixel.
pub(super) struct Pool {
    pub input: Pointer,
    pub index: Option<Pointer>,
    pub taps: Taps,
    pub channels: usize,
}

impl Lines for Pool {
    fn len(&self) -> usize {
        self.channels
    }

    #[inline(always)]
    unsafe fn fill(&self, first: usize, count: usize, out: *mut f32) {
        for (line, pixel) in self.taps.pixels(first).take(count).enumerate() {
            for at in (0..self.channels).step_by(CHUNK) {
                let (mut best, mut winner) = ([f32::NEG_INFINITY; CHUNK], [0.0; CHUNK]);
                self.taps.each(
                    pixel,
                    #[inline(always)]
                    |tap, source| {
                        let x = unsafe { load(self.input.at(source * self.channels + at)) };
                        let wins = |lane: usize| (x[lane] > best[lane]) | x[lane].is_nan();
                        winner = lanes(|lane| pick(wins(lane), tap, winner[lane]));
                        best = lanes(|lane| pick(wins(lane), x[lane], best[lane]));
                    },
                );
                unsafe { store(out.add(line * self.channels + at), best) };
                if let Some(index) = self.index {
                    let to = index.at((first + line) * self.channels + at);
                    unsafe { copy(winner.as_ptr(), to, CHUNK.min(self.channels - at)) };
                }
            }
        }
    }
}

/// A line is a pixel.
pub(super) struct Unpool {
    pub input: Pointer,
    pub index: Pointer,
    pub taps: Taps,
    pub channels: usize,
}

impl Lines for Unpool {
    fn len(&self) -> usize {
        self.channels
    }

    #[inline(always)]
    unsafe fn fill(&self, first: usize, count: usize, out: *mut f32) {
        for (line, pixel) in self.taps.pixels(first).take(count).enumerate() {
            for at in (0..self.channels).step_by(CHUNK) {
                let mut sum = [0.0; CHUNK];
                self.taps.each(
                    pixel,
                    #[inline(always)]
                    |tap, reader| {
                        let from = reader * self.channels + at;
                        let (dy, winner) = unsafe { (load(self.input.at(from)), load(self.index.at(from))) };
                        sum = lanes(|lane| sum[lane] + pick(winner[lane] == tap, dy[lane], 0.0));
                    },
                );
                unsafe { store(out.add(line * self.channels + at), sum) };
            }
        }
    }
}

/// A line is a row of pixels.
pub(super) struct Fold {
    input: Pointer,
    taps: Taps,
    channels: usize,
    /// For each tap across: the first patch in which it is inside the picture, its pixel there, and how many follow.
    spans: Vec<[usize; 3]>,
}

impl Fold {
    pub fn new(input: Pointer, window: Window, channels: usize) -> Self {
        let span = |tap| {
            let mut inside = (0..window.output[1]).filter_map(|at| Some((at, window.source(1, at, tap)?)));
            inside.next().map_or([0; 3], |(first, pixel)| [first, pixel, 1 + inside.count()])
        };
        Self { input, taps: Taps::new(window, false), channels, spans: (0..window.size[1]).map(span).collect() }
    }
}

impl Lines for Fold {
    fn len(&self) -> usize {
        self.taps.window.input[1] * self.channels
    }

    #[inline(always)]
    unsafe fn fill(&self, first: usize, count: usize, out: *mut f32) {
        let (window, channels) = (&self.taps.window, self.channels);
        let (patch, step) = (window.taps() * channels, window.stride[1] * channels);
        unsafe { out.write_bytes(0, count * self.len()) };
        for line in 0..count {
            let (picture, y) = ((first + line) / window.input[0], (first + line) % window.input[0]);
            for &(ty, row) in &self.taps.pairs[0][y] {
                for (tx, &[first_patch, pixel, patches]) in self.spans.iter().enumerate() {
                    let start = ((picture * window.output[0] + row) * window.output[1] + first_patch) * patch;
                    let from = self.input.at(start + (ty * window.size[1] + tx) * channels);
                    let to = out.wrapping_add(line * self.len() + pixel * channels);
                    for channel in 0..channels {
                        for i in 0..patches {
                            unsafe { *to.add(i * step + channel) += *from.add(i * patch + channel) };
                        }
                    }
                }
            }
        }
    }
}
