//! Random changes of view, under which an attack should still work.

use super::grid::Grid;
use crate::error::{Result, ensure};
use crate::search::Rng;

/// The matrix that changes nothing. See [`Op::Warp`](crate::graph::Op::Warp).
pub(super) const STILL: [f32; 6] = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0];

/// How far a picture, or a patch on it, is moved at random. Each amount is drawn evenly up to its limit, either way.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Jitter {
    shift: f32,
    scale: f32,
    turn: f32,
    pub(super) noise: f32,
}

impl Jitter {
    /// Moves nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Shifts by up to this many pixels along each axis. A patch is placed anywhere in any case.
    pub fn shift(self, pixels: f32) -> Self {
        Self { shift: pixels, ..self }
    }

    /// Enlarges or shrinks by up to this share, which is below 1.
    pub fn scale(self, share: f32) -> Self {
        Self { scale: share, ..self }
    }

    /// Turns by up to this many degrees.
    pub fn turn(self, degrees: f32) -> Self {
        Self { turn: degrees, ..self }
    }

    /// Adds normal noise of this standard deviation to every element.
    pub fn noise(self, deviation: f32) -> Self {
        Self { noise: deviation, ..self }
    }

    pub(super) fn check(self) -> Result<()> {
        let Self { shift, scale, turn, noise } = self;
        for (name, amount) in [("shift", shift), ("turn", turn), ("noise", noise)] {
            ensure!(amount.is_finite() && amount >= 0.0, Options, "the random {name} must be 0 or more, not {amount}");
        }
        ensure!((0.0..1.0).contains(&scale), Options, "the random scale must be from 0 to below 1, not {scale}");
        Ok(())
    }

    pub(super) fn moves(self) -> bool {
        Self { noise: 0.0, ..self } != Self::new()
    }

    /// A matrix that moves a picture within its own frame.
    pub(super) fn of_picture(self, grid: Grid, rng: &mut Rng) -> [f32; 6] {
        self.draw(grid, grid, [self.shift; 2], rng)
    }

    /// A matrix that lays a patch anywhere on a picture.
    pub(super) fn of_patch(self, patch: Grid, picture: Grid, rng: &mut Rng) -> [f32; 6] {
        let room = [picture.width - patch.width, picture.height - patch.height].map(|room| room as f32 / 2.0);
        self.draw(patch, picture, room, rng)
    }

    /// From each pixel of `onto` to its place in `from`, whose centre lands within `room` of the centre of `onto`.
    fn draw(self, from: Grid, onto: Grid, room: [f32; 2], rng: &mut Rng) -> [f32; 6] {
        let mut up_to = |limit: f32| limit * (2.0 * rng.uniform() - 1.0);
        let centre = |grid: Grid| [grid.width, grid.height].map(|len| (len as f32 - 1.0) / 2.0);
        let (size, (sin, cos)) = (1.0 + up_to(self.scale), libm::sincosf(up_to(self.turn).to_radians()));
        let (sin, cos) = (sin / size, cos / size);
        let [x, y] = [0, 1].map(|axis| centre(onto)[axis] + up_to(room[axis]));
        let [u, v] = centre(from);
        [cos, sin, u - cos * x - sin * y, -sin, cos, v + sin * x - cos * y]
    }
}
