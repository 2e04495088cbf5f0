//! Seeded numbers on the host, for the starts of searches.

use std::f32::consts::TAU;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A stream of numbers that depends only on its key.
pub(crate) struct Rng {
    key: u64,
    drawn: u64,
}

impl Rng {
    pub fn new(key: &[u64]) -> Self {
        Self { key: key.iter().fold(0, |key, part| xxh3_64_with_seed(&part.to_le_bytes(), key)), drawn: 0 }
    }

    fn bits(&mut self) -> u64 {
        self.drawn += 1;
        xxh3_64_with_seed(&self.drawn.to_le_bytes(), self.key)
    }

    /// One of `0..count`.
    pub fn below(&mut self, count: usize) -> usize {
        (self.bits() % count as u64) as usize
    }

    /// A number in (0, 1).
    pub fn uniform(&mut self) -> f32 {
        ((self.bits() >> 41) as f32 + 0.5) / (1 << 23) as f32
    }

    /// A number between two positive ones, as likely in one octave as in another.
    pub fn log_uniform(&mut self, [low, high]: [f32; 2]) -> f32 {
        low * (high / low).powf(self.uniform())
    }

    /// A standard normal number, by Box and Muller's transform.
    pub fn normal(&mut self) -> f32 {
        (-2.0 * libm::logf(self.uniform())).sqrt() * libm::cosf(TAU * self.uniform())
    }
}
