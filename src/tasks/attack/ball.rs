//! The geometry of an attack: each row's ball, cut by the bounds.

use super::Norm;
use crate::graph::Value;

/// Halvings of the interval in which an 8-bit L2 attack looks for the largest change that fits.
const BISECTIONS: usize = 12;

/// Rows are `[slots, elements]`, and the radius is `[slots, 1]` and above 0.
#[derive(Clone, Copy)]
pub(super) struct Ball<'g> {
    norm: Norm,
    origin: Value<'g>,
    radius: Value<'g>,
    low: Value<'g>,
    high: Value<'g>,
}

impl<'g> Ball<'g> {
    pub fn new(norm: Norm, origin: Value<'g>, radius: Value<'g>, [low, high]: [Value<'g>; 2]) -> Self {
        let [low, high] = match norm {
            Norm::Linf => [low.max(origin - radius), high.min(origin + radius)],
            Norm::L2 => [low, high],
        };
        Self { norm, origin, radius, low, high }
    }

    /// The nearest point that is in both the ball and the bounds.
    ///
    /// For L2 that is `clamp(origin + √s·change)` with the largest `s ≤ 1` that fits. Scaling first and clamping
    /// afterwards would waste the radius on pixels that are already black or white. The squared length is concave
    /// in `s`, so Newton's method stays inside the ball as it rises from 0.
    pub fn project(self, x: Value<'g>) -> Value<'g> {
        let Self { origin, radius, low, high, .. } = self;
        if self.norm == Norm::Linf {
            return x.max(low).min(high);
        }
        let wanted = ((x - origin) / radius).square();
        let room = (x.greater(origin).select(high - origin, origin - low).relu() / radius).square();
        let largest = |clamped: Value<'g>, left: Value<'g>| {
            let moving = clamped.select(0.0, wanted).sum(&[1]);
            moving.greater(left).select(left / moving, 1.0)
        };
        let clamped = (largest(room.equal(0.0), x.graph.scalar(1.0)) * wanted).greater_or_equal(room);
        let share = largest(clamped, (1.0 - clamped.gate(room).sum(&[1])).relu());
        (origin + share.sqrt() * (x - origin)).max(low).min(high)
    }

    /// The step of length 1 along which `gradient` rises most, or none if it is 0.
    pub fn steepest(self, gradient: Value<'g>) -> Value<'g> {
        if self.norm == Norm::Linf {
            return gradient.sign();
        }
        // The squares of a small gradient underflow, so it is scaled first.
        let top = gradient.abs().maximum(&[1]);
        let scaled = gradient / top;
        top.greater(0.0).gate(scaled / scaled.square().sum(&[1]).sqrt())
    }

    /// `gradient` without the parts that push `x` against its bounds, which would use up an L2 step's length.
    pub fn unblocked(self, x: Value<'g>, gradient: Value<'g>) -> Value<'g> {
        match self.norm {
            Norm::Linf => gradient,
            Norm::L2 => gradient.greater(0.0).select(x.less(self.high), x.greater(self.low)).gate(gradient),
        }
    }

    /// A point of whole numbers in the ball that stands for `x`. The origin, rounded, must be one.
    pub fn whole(self, x: Value<'g>) -> Value<'g> {
        let round = |x: Value<'g>| x.round().max(-(-self.low).floor()).min(self.high.floor());
        if self.norm == Norm::Linf {
            return round(x);
        }
        // A change may be far below one level in every pixel. It is stretched until its rounded form fills the ball,
        // a little unevenly, so that equal changes do not all cross a level at once.
        let uneven = 1.0 + x.graph.scalar(0.0).random(x.graph.range(x.dim(1))) / 8.0;
        let stretched = |t: Value<'g>| round(self.origin + t / (1.0 - t) * uneven * (x - self.origin));
        let fitting = (1..=BISECTIONS).fold(x.graph.scalar(0.0), |fitting, halvings| {
            let trial = fitting + 0.5f64.powi(halvings as i32);
            let length = (stretched(trial) - self.origin).square().sum(&[1]).sqrt();
            length.less_or_equal(self.radius).select(trial, fitting)
        });
        stretched(fitting)
    }
}
