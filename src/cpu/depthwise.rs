//! Depthwise convolution and its backward pass, vectorised over the channels.

use super::expression::{BLOCK, Block, Interpreter};
use super::memory::{Buffer, Pointer};
use super::product::{Corner, corners};
use super::simd::{CHUNK, Vectors, lanes, load, store, vectorized};
use super::{Job, Scratch, Tensors};
use crate::error::Result;
use crate::plan::product::{Patches, Product, Source};

/// Channels whose sums stay in registers together, and pixels in a task.
const WIDTH: usize = 4 * CHUNK;
const PIXELS: usize = BLOCK / WIDTH;

pub(super) struct Depthwise {
    vectors: Vectors,
    product: Product,
    patches: Patches,
    input: Pointer,
    /// `[tap][channel]`
    weights: Buffer,
    epilogue: Interpreter,
}

impl Depthwise {
    pub fn new(product: Product, patches: Patches, epilogue: Interpreter, tensors: &Tensors) -> Result<Self> {
        let mut weights = Buffer::new(product.depth * patches.pitch)?;
        if let Source::Frozen(data) = &product.source {
            product.pack_depthwise(data, patches.pitch, weights.as_mut());
        }
        Ok(Self { vectors: tensors.vectors, input: tensors.at(product.input), product, patches, weights, epilogue })
    }

    /// `N` chunks of channels, from `channel` on, of each pixel.
    #[inline(always)]
    unsafe fn pixels<const N: usize>(&self, corners: &[Corner], channel: usize, mut to: *mut f32) {
        let p = &self.patches;
        for corner in corners {
            let mut sums = [[0.0; CHUNK]; N];
            for ty in (0..p.taps[0]).filter(|&ty| ((corner.y + ty as isize * p.step[0]) as usize) < p.size[0]) {
                for tx in (0..p.taps[1]).filter(|&tx| ((corner.x + tx as isize * p.step[1]) as usize) < p.size[1]) {
                    let shift =
                        (ty as isize * p.step[0] * p.size[1] as isize + tx as isize * p.step[1]) * p.pitch as isize;
                    let from = self.input.at(channel).wrapping_offset(corner.offset + shift);
                    let weights = self.weights.start().at((ty * p.taps[1] + tx) * p.pitch + channel);
                    for n in 0..N {
                        let (x, w) = unsafe { (load(from.add(n * CHUNK)), load(weights.add(n * CHUNK))) };
                        sums[n] = lanes(|lane| sums[n][lane] + x[lane] * w[lane]);
                    }
                }
            }
            for n in 0..N {
                unsafe { store(to, sums[n]) };
                to = to.wrapping_add(CHUNK);
            }
        }
    }
}

impl Job for Depthwise {
    fn tasks(&self) -> usize {
        self.product.rows.div_ceil(PIXELS)
    }

    fn scratch(&self) -> usize {
        BLOCK
    }

    fn expressions(&self) -> Vec<&Interpreter> {
        vec![&self.epilogue]
    }

    unsafe fn run(&self, task: usize, scratch: &mut Scratch) {
        let (first, channels, sums) = (task * PIXELS, self.patches.pitch, scratch.floats.0);
        let count = PIXELS.min(self.product.rows - first);
        scratch.corners.clear();
        scratch.corners.extend(corners(&self.patches, 0, first).take(count));
        scratch.starts.clear();
        scratch.starts.extend(self.product.out.rows_from(0, first).take(count));
        for channel in (0..channels).step_by(WIDTH) {
            let columns = WIDTH.min(channels - channel);
            vectorized!(self.vectors, unsafe {
                match columns.div_ceil(CHUNK) {
                    1 => self.pixels::<1>(&scratch.corners, channel, sums),
                    2 => self.pixels::<2>(&scratch.corners, channel, sums),
                    3 => self.pixels::<3>(&scratch.corners, channel, sums),
                    _ => self.pixels::<4>(&scratch.corners, channel, sums),
                }
            });
            let block = Block { starts: &scratch.starts, columns, pitch: channels };
            unsafe { self.epilogue.run(block, sums, columns.next_multiple_of(CHUNK), &mut scratch.registers) };
            scratch.starts.iter_mut().for_each(|start| *start += WIDTH);
        }
    }
}
