//! A search that needs no gradient, after Andriushchenko, Croce, Flammarion and Hein's Square Attack (2020): the best
//! point so far is tried with one random square of it changed, and the squares shrink.

use super::Norm;
use super::grid::Grid;
use crate::graph::Value;
use crate::search::{Ball, Iterate, Move, Rule, Step, Variable};

/// The share of the picture that the first square covers, and how many times smaller the last is.
const FIRST_SHARE: f64 = 0.8;
const SHRINKING: f64 = 300.0;

/// The random numbers that one step may draw before those for the channels.
const DRAWS: usize = 4;

pub(super) struct Square<'g> {
    pub norm: Norm,
    pub ball: Ball<'g>,
    pub grid: Grid,
    pub steps: Value<'g>,
    /// What each row's random numbers follow from.
    pub key: Value<'g>,
}

impl<'g> Rule<'g> for Square<'g> {
    fn propose(&self, step: &mut Step<'g>, _: Value<'g>, loss: Value<'g>, variables: &[Variable<'g>]) -> Move<'g> {
        let lowest = step.carry("square/lowest", loss);
        // Ties are accepted, so that the search drifts over a plateau.
        let accepted = loss.less_or_equal(*lowest);
        step.set(lowest, accepted.select(loss, *lowest));
        let next = |x: &Variable<'g>| {
            let kept = step.carry(format!("square/point/{}", x.name), x.value);
            let best = step.rows.select(accepted, x.value, *kept);
            step.set(kept, best);
            self.ball.center + self.varied(best - self.ball.center, step.age())
        };
        Move { next: variables.iter().map(next).collect(), iterate: Iterate::at(variables, loss) }
    }
}

impl<'g> Square<'g> {
    /// `change` with another square.
    fn varied(&self, change: Value<'g>, age: Value<'g>) -> Value<'g> {
        let (graph, rows, radius) = (change.graph, change.dim(0), self.ball.radius);
        let column = |number: Value<'g>| number.broadcast(&[rows, 1]).reshape(&[rows, 1, 1, 1]);
        let flat = |part: Value<'g>| part.broadcast(&self.grid.shape(rows)).reshape(&change.shape());
        let key = column(self.key.random(age));
        let share = column(FIRST_SHARE / (1.0 + SHRINKING * age / self.steps.max(1.0)));
        let [channel, ..] = self.grid.positions(graph);
        let sign = (key.random(channel + DRAWS as f64) - 0.5).sign();
        let (inside, from_centre) = self.window(key, share, 0);
        if self.norm == Norm::Linf {
            return flat(inside).select(flat(sign) * radius, change);
        }
        // The square gets what it had, what a second one gives up, and what was left of the radius.
        let (other, _) = self.window(key, share, 2);
        // In a small sample, a random part of what it gives up is all that lets the change turn by degrees.
        let share_kept = flat(other.select(key.random(-1.0), 1.0));
        let kept = flat(inside).select(0.0, change * share_kept);
        let used = self.norm.of_rows(kept);
        let free = if self.norm == Norm::L2 { (radius.square() - used.square()).relu().sqrt() } else { radius - used };
        let unit = |part: Value<'g>| part / self.norm.of_rows(part).max(1e-20);
        let peak = flat(sign * inside.gate(1.0 / (1.0 + from_centre).square()));
        kept + free * unit(unit(peak) + unit(flat(inside).gate(change)))
    }

    /// Where a random square of this `share` of the picture lies, and each pixel's distance from its centre.
    fn window(&self, key: Value<'g>, share: Value<'g>, first_draw: usize) -> (Value<'g>, Value<'g>) {
        let Grid { height, width, .. } = self.grid;
        let side_share = if height == 1 { share } else { share.sqrt() };
        let [_, y, x] = self.grid.positions(key.graph);
        let [down, across] = [(y, height, 0), (x, width, 1)].map(|(position, len, draw)| {
            let side = (side_share * len as f64).round().max(1.0);
            let start = (key.random((first_draw + draw) as f64) * (len as f64 + 1.0 - side)).floor();
            let distance = (position - start - 0.5 * (side - 1.0)).abs();
            (distance.less(0.5 * side), distance)
        });
        (down.0 * across.0, down.1.max(across.1))
    }
}
