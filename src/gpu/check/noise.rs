//! Fills buffers with noise that the host knows, without holding as much of it.
//!
//! One stretch of noise is copied again and again. That takes no shader, which would itself need a check.

use std::sync::Arc;

use crate::error::Result;
use crate::gpu::Gpu;
use crate::reference::random;

/// Elements in the stretch: six times a prime. Few strides share a factor with that, and it holds whole matrices of a
/// warp and whole words of halves.
const PERIOD: usize = 6 * 21_841;

/// A warp that turns, scales and shifts a little.
const MATRIX: [f32; 6] = [0.9, 0.3, 0.4, -0.2, 1.1, 0.3];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Kind {
    Positive,
    Mixed,
    /// 0, 1 and 2.
    Indices,
    Zeros,
    Matrices,
    /// Zeros, but for one element in so many.
    Sparse(usize),
}

impl Kind {
    fn element(self, index: usize) -> f32 {
        let [uniform, choice] = [1.0, 2.0].map(|key| random(key, index as f32));
        match self {
            Self::Positive => 0.25 + uniform,
            Self::Mixed if choice < 0.25 => 0.0,
            Self::Mixed if choice < 0.35 => 1.0,
            Self::Mixed => 2.0 * uniform - 1.0,
            Self::Indices => (3.0 * uniform).floor(),
            Self::Matrices => MATRIX[index % MATRIX.len()],
            Self::Sparse(one_in) if choice * (one_in as f32) < 1.0 => 2.0 * uniform - 1.0,
            Self::Zeros | Self::Sparse(_) => 0.0,
        }
    }
}

/// A stretch of noise, on the host and on the device.
pub(super) struct Noise {
    bytes: Arc<[u8]>,
    buffer: wgpu::Buffer,
}

/// What a buffer has been filled with.
pub(super) struct Filling {
    bytes: Arc<[u8]>,
    first: usize,
}

impl Filling {
    /// The four bytes from `4 * index` on.
    pub fn word(&self, index: usize) -> u32 {
        let at = (self.first + 4 * index) % self.bytes.len();
        bytemuck::pod_read_unaligned(&self.bytes[at..at + 4])
    }
}

impl Noise {
    pub fn new(gpu: &Gpu, kind: Kind, halves: bool) -> Result<Self> {
        let numbers = (0..PERIOD).map(|index| kind.element(index));
        let bytes: Arc<[u8]> = match halves {
            true => numbers.flat_map(|number| half::f16::from_f32(number).to_le_bytes()).collect(),
            false => numbers.flat_map(f32::to_le_bytes).collect(),
        };
        let buffer = gpu.guarded(|| Ok(gpu.storage("noise", bytes.len())))?;
        gpu.write(&buffer, &bytes)?;
        Ok(Self { bytes, buffer })
    }

    /// Fills the first `len` bytes of `buffer`. Each `seed` begins at another place of the stretch.
    pub fn fill(&self, gpu: &Gpu, buffer: &wgpu::Buffer, len: usize, seed: usize) -> Result<Filling> {
        let period = self.bytes.len();
        let first = seed * 7919 % (period / 24) * 24;
        gpu.guarded(|| {
            let mut encoder = gpu.encoder();
            let mut done = 0;
            while done < len {
                let from = (first + done) % period;
                let piece = (period - from).min(len - done);
                encoder.copy_buffer_to_buffer(&self.buffer, from as u64, buffer, done as u64, piece as u64);
                done += piece;
            }
            gpu.queue.submit([encoder.finish()]);
            Ok(Filling { bytes: self.bytes.clone(), first })
        })
    }
}
