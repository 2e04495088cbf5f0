//! Finds the pixels that a convolution's patches are made of.

use std::ops::Range;

use crate::cpu::memory::{Buffer, Pointer};
use crate::cpu::microkernel::Stretch;
use crate::cpu::simd::copy_loosely;
use crate::error::Result;
use crate::plan::product::Patches;

/// Where a row's first tap is: its offset in the input, and its pixel.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Corner {
    offset: isize,
    y: isize,
    x: isize,
}

pub(in crate::cpu) struct PatchReader {
    pub patches: Patches,
    input: Pointer,
    /// What a tap outside the picture reads.
    zeros: Buffer,
}

impl PatchReader {
    pub fn new(patches: Patches, input: Pointer) -> Result<Self> {
        let zeros = Buffer::new(patches.pitch.max(patches.taps[1] * patches.channels))?;
        Ok(Self { patches, input, zeros })
    }

    /// Replaces `corners` by those of `rows` in a group of channels.
    #[inline]
    pub fn find_corners(&self, group: usize, rows: &Range<usize>, corners: &mut Vec<Corner>) {
        let p = &self.patches;
        let mut picture = rows.start / (p.grid[0] * p.grid[1]);
        let mut row = rows.start / p.grid[1] % p.grid[0];
        let mut column = rows.start % p.grid[1];
        corners.clear();
        corners.extend(rows.clone().map(|_| {
            let y = p.origin[0] + (row * p.stride[0]) as isize;
            let x = p.origin[1] + (column * p.stride[1]) as isize;
            let pixel = ((picture * p.size[0]) as isize + y) * p.size[1] as isize + x;
            column += 1;
            if column == p.grid[1] {
                column = 0;
                row += 1;
                if row == p.grid[0] {
                    row = 0;
                    picture += 1;
                }
            }
            Corner { offset: pixel * p.pitch as isize + (group * p.channels) as isize, y, x }
        }));
    }

    /// Whether the pixel so far down and across from a corner lies in the picture.
    #[inline(always)]
    fn contains(&self, corner: Corner, down: isize, across: isize) -> bool {
        let [height, width] = self.patches.size;
        (((corner.y + down) as usize) < height) & (((corner.x + across) as usize) < width)
    }

    /// Replaces `stretches` by those of `depth`, one for each tap, for a tile whose rows have these corners.
    #[inline(always)]
    pub fn find_stretches(&self, corners: &[Corner], depth: &Range<usize>, stretches: &mut Vec<Stretch>) {
        stretches.clear();
        if depth.is_empty() {
            return;
        }
        let p = &self.patches;
        let corners: [Corner; _] = std::array::from_fn(|row| corners[row.min(corners.len() - 1)]);
        let firsts = corners.map(|corner| self.input.0.wrapping_offset(corner.offset).cast_const());
        let [last_y, last_x] = [0, 1].map(|axis| (p.taps[axis] as isize - 1) * p.step[axis]);
        let all_inside = corners.iter().all(|&at| self.contains(at, 0, 0) & self.contains(at, last_y, last_x));
        let first_tap = depth.start / p.channels;
        let mut tap_y = (first_tap / p.taps[1]) as isize;
        let mut tap_x = (first_tap % p.taps[1]) as isize;
        let mut channel = depth.start % p.channels;
        let mut left = depth.len();
        while left > 0 {
            let down = tap_y * p.step[0];
            let across = tap_x * p.step[1];
            let shift = (down * p.size[1] as isize + across) * p.pitch as isize + channel as isize;
            let mut stretch = Stretch { rows: firsts, depth: left.min(p.channels - channel) };
            for row in 0..firsts.len() {
                stretch.rows[row] = firsts[row].wrapping_offset(shift);
            }
            if !all_inside {
                for row in (0..firsts.len()).filter(|&row| !self.contains(corners[row], down, across)) {
                    stretch.rows[row] = self.zeros.start().0;
                }
            }
            stretches.push(stretch);
            left -= stretch.depth;
            channel = 0;
            tap_x += 1;
            if tap_x == p.taps[1] as isize {
                tap_x = 0;
                tap_y += 1;
            }
        }
    }

    /// Calls `visit(column, data, len)` for the longest runs of neighbouring elements in a patch, in order.
    #[inline(always)]
    pub fn each_run(&self, corner: Corner, mut visit: impl FnMut(usize, *const f32, usize)) {
        let p = &self.patches;
        let line = p.taps[1] * p.channels;
        let is_contiguous = p.step[1] == 1 && p.pitch == p.channels;
        let lines_are_whole = is_contiguous && corner.x >= 0 && corner.x as usize + p.taps[1] <= p.size[1];
        let zeros = self.zeros.start().0;
        for tap_y in 0..p.taps[0] {
            let down = tap_y as isize * p.step[0];
            let from = self.input.0.wrapping_offset(corner.offset + down * (p.size[1] * p.pitch) as isize);
            if (corner.y + down) as usize >= p.size[0] {
                visit(tap_y * line, zeros, line);
            } else if lines_are_whole {
                visit(tap_y * line, from, line);
            } else {
                for tap_x in 0..p.taps[1] {
                    let across = tap_x as isize * p.step[1];
                    let pixel = from.wrapping_offset(across * p.pitch as isize);
                    let data = if self.contains(corner, down, across) { pixel } else { zeros };
                    visit(tap_y * line + tap_x * p.channels, data, p.channels);
                }
            }
        }
    }

    /// im2col: writes the patches at these corners as the rows of a plain matrix.
    ///
    /// # Safety
    /// `to` must hold them with a chunk of slack.
    #[inline(always)]
    pub unsafe fn copy(&self, corners: &[Corner], to: *mut f32) {
        let depth = self.patches.taps[0] * self.patches.taps[1] * self.patches.channels;
        for (row, &corner) in corners.iter().enumerate() {
            self.each_run(
                corner,
                #[inline(always)]
                |column, from, len| unsafe { copy_loosely(from, to.add(row * depth + column), len) },
            );
        }
    }
}
