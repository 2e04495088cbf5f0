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
        let pairs =
            |axis: usize, at| (0..window.size[axis]).filter_map(|tap| Some((tap, other(axis, at, tap)?))).collect();
        Self { pairs: [0, 1].map(|axis| (0..result[axis]).map(|at| pairs(axis, at)).collect()), size, window }
    }

    /// The picture, row and column of the result's pixels from `first` on.
    #[inline(always)]
    fn pixels(&self, first: usize) -> impl Iterator<Item = [usize; 3]> {
        let (height, width) = (self.pairs[0].len(), self.pairs[1].len());
        std::iter::successors(
            Some([first / width / height, first / width % height, first % width]),
            move |&[n, y, x]| {
                Some(if x + 1 < width {
                    [n, y, x + 1]
                } else if y + 1 < height {
                    [n, y + 1, 0]
                } else {
                    [n + 1, 0, 0]
                })
            },
        )
    }

    /// Calls `visit(tap, operand's pixel)` for each tap that reaches a pixel of the result.
    #[inline(always)]
    fn each(&self, [picture, y, x]: [usize; 3], mut visit: impl FnMut(f32, usize)) {
        for &(ty, row) in &self.pairs[0][y] {
            for &(tx, column) in &self.pairs[1][x] {
                visit(
                    (ty * self.window.size[1] + tx) as i32 as f32,
                    (picture * self.size[0] + row) * self.size[1] + column,
                );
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

/// A piece of a fold that is no longer than this is added one element at a time, so that its store overlaps no other's.
const FEW: u32 = 3;

/// A line is a row of pixels. A pixel has at most a chunk of channels.
pub(super) struct Fold {
    input: Pointer,
    taps: Taps,
    channels: usize,
    /// What one row of taps of one row of patches adds to a line, as `[from, to, len]`, at most a chunk each.
    pieces: Vec<[u32; 3]>,
}

impl Fold {
    pub fn new(input: Pointer, window: Window, channels: usize) -> Self {
        let mut pieces: Vec<[u32; 3]> = Vec::new();
        for (patch, tap) in (0..window.output[1]).flat_map(|patch| (0..window.size[1]).map(move |tap| (patch, tap))) {
            let Some(pixel) = window.source(1, patch, tap) else { continue };
            let [from, to] = [patch * window.taps() + tap, pixel].map(|index| (index * channels) as u32);
            match pieces.last_mut() {
                Some([a, b, len]) if (*a + *len, *b + *len) == (from, to) && *len as usize + channels <= CHUNK => {
                    *len += channels as u32
                }
                _ => pieces.push([from, to, channels as u32]),
            }
        }
        // Neighbouring patches overlap, and a load that overlaps a recent store stalls. So they are kept apart.
        let mut spread: Vec<_> = pieces.into_iter().enumerate().collect();
        spread.sort_by_key(|(index, _)| (index / 256, index % 16));
        Self {
            input,
            taps: Taps::new(window, false),
            channels,
            pieces: spread.into_iter().map(|(_, piece)| piece).collect(),
        }
    }
}

impl Lines for Fold {
    fn len(&self) -> usize {
        self.taps.window.input[1] * self.channels
    }

    #[inline(always)]
    unsafe fn fill(&self, first: usize, count: usize, out: *mut f32) {
        let window = &self.taps.window;
        unsafe { out.write_bytes(0, count * self.len()) };
        for line in 0..count {
            let (picture, y) = ((first + line) / window.input[0], (first + line) % window.input[0]);
            for &(ty, row) in &self.taps.pairs[0][y] {
                let patch = (picture * window.output[0] + row) * window.output[1];
                let patches = self.input.at((patch * window.taps() + ty * window.size[1]) * self.channels);
                let sums = out.wrapping_add(line * self.len());
                for &[from, to, len] in &self.pieces {
                    let from = patches.wrapping_add(from as usize);
                    let to = sums.wrapping_add(to as usize);
                    if len <= FEW {
                        for at in (0..FEW).filter(|&at| at < len) {
                            unsafe { *to.add(at as usize) += *from.add(at as usize) };
                        }
                    } else {
                        let [sum, x] = unsafe { [load(to), load(from)] };
                        unsafe { store(to, lanes(|lane| sum[lane] + pick((lane as i32) < len as i32, x[lane], 0.0))) };
                    }
                }
            }
        }
    }
}
