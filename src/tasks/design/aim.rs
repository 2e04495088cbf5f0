//! What one descent tries for, and how the designs that descents reach are ranked.

use super::problem::{Problem, TIE};
use super::space::{Bounds, Space};

/// A shortfall beyond this share of its condition's spread outweighs any gain in a goal…
pub(super) const SLACK: f64 = 1e-4;
pub(super) const STEEP: f64 = 1e3;
/// …and a smaller one costs about what it could gain.
pub(super) const MILD: f64 = 3.0;

/// The weight of the sum of the goals beside the worst of them, so that no design is merely as good as another in one.
pub(super) const TIE_BREAK: f64 = 1e-3;

/// Lower the worst of `(goal − reference) / unit` over the goals, or the distance from a row, within bounds.
#[derive(Clone)]
pub(super) struct Aim {
    pub bounds: Bounds,
    /// Empty unless the design should be near a row.
    pub row: Vec<f32>,
    pub references: Vec<f32>,
    pub goal_units: Vec<f32>,
    /// The spread of each condition's excess.
    pub condition_units: Vec<f32>,
}

/// A design that a descent has reached.
#[derive(Clone)]
pub(super) struct Candidate {
    pub point: Vec<f32>,
    /// Those of [`Problem::searched`].
    pub results: Vec<f32>,
    /// The number of the start that it descends from.
    pub start: usize,
}

impl Aim {
    /// The lower, the better. The step on the device keeps its best point by the same measure.
    pub fn merit(&self, problem: &Problem, space: &Space, candidate: &Candidate) -> f64 {
        let Candidate { point, results, .. } = candidate;
        let shortfall = |condition: usize| match problem.is_tied(results, condition) {
            true => TIE,
            false => problem.shortfall(results, condition) / f64::from(self.condition_units[condition]),
        };
        let shortfall: f64 = problem.conditions().map(shortfall).sum();
        let scaled = |goal: usize| f64::from((results[goal] - self.references[goal]) / self.goal_units[goal]);
        let worst = problem.goals.clone().map(scaled).reduce(f64::max).unwrap_or(0.0);
        let sum: f64 = problem.goals.clone().map(|goal| f64::from(results[goal] / self.goal_units[goal])).sum();
        let changes = space.axes.iter().zip(point.iter().zip(&self.row));
        let distance: f64 = changes.map(|(axis, (&x, &given))| axis.distance(x.into(), given.into())).sum();
        worst + TIE_BREAK * sum + distance + MILD * shortfall + STEEP * (shortfall - SLACK).max(0.0)
    }

    /// The best of the `pool` that are at least `apart` from each other, best first.
    pub fn best<'p>(
        &self,
        problem: &Problem,
        space: &Space,
        pool: &'p [Candidate],
        count: usize,
        apart: f64,
    ) -> Vec<&'p Candidate> {
        let mut ranked: Vec<_> =
            pool.iter().map(|candidate| (self.merit(problem, space, candidate), candidate)).collect();
        if count == 1 {
            return Vec::from_iter(ranked.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1));
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut best: Vec<&Candidate> = Vec::new();
        for (_, candidate) in ranked {
            if best.len() < count && best.iter().all(|better| space.differ(&better.point, &candidate.point, apart)) {
                best.push(candidate);
            }
        }
        best
    }
}
