//! Memory that will be needed soon. The micro-kernel fetches it a cache line at a time, while it multiplies.
//!
//! The hardware foresees only long runs, and a burst of prefetches stalls as the loads themselves would.

use super::simd::CHUNK;

/// The most cache lines that are noted at a time. Any more are left to the hardware.
const CAPACITY: usize = 4096;

/// The cache lines of evenly spaced runs of floats, which are handed out in order.
pub(super) struct Lines {
    run: *const f32,
    pitch: isize,
    run_lines: usize,
    /// Lines of the present run that are handed out, and lines of all runs that are not.
    taken: usize,
    left: usize,
}

impl Lines {
    pub const NONE: Self = Self::new(std::ptr::null(), 0, 0, 0);

    pub const fn new(start: *const f32, runs: usize, pitch: isize, run_len: usize) -> Self {
        let run_lines = run_len.div_ceil(CHUNK);
        Self { run: start, pitch, run_lines, taken: 0, left: runs * run_lines }
    }

    pub fn len(&self) -> usize {
        self.left
    }
}

/// Addresses, which need not be valid.
pub(super) struct Upcoming(Vec<*const f32>);

impl Upcoming {
    pub fn new() -> Self {
        Self(Vec::with_capacity(CAPACITY))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline(always)]
    pub fn add(&mut self, start: *const f32, floats: usize) {
        let lines = floats.div_ceil(CHUNK).min(CAPACITY - self.0.len());
        self.0.extend((0..lines).map(|line| start.wrapping_add(line * CHUNK)));
    }

    /// Adds the next `count` of `lines`.
    #[inline(always)]
    pub fn take_from(&mut self, lines: &mut Lines, count: usize) {
        let mut count = count.min(lines.left);
        lines.left -= count;
        while count > 0 {
            let here = count.min(lines.run_lines - lines.taken);
            self.add(lines.run.wrapping_add(lines.taken * CHUNK), here * CHUNK);
            count -= here;
            lines.taken += here;
            if lines.taken == lines.run_lines {
                lines.taken = 0;
                lines.run = lines.run.wrapping_offset(lines.pitch);
            }
        }
    }

    /// The addresses in at most `count` equal shares.
    #[inline(always)]
    pub fn shares(&self, count: usize) -> impl Iterator<Item = &[*const f32]> {
        self.0.chunks(self.0.len().div_ceil(count).max(1))
    }
}
