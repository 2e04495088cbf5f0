//! What one descent tries for, and how the designs that descents reach are ranked.

use super::problem::{Problem, TIE, Terms};
use super::space::{Bounds, Space};
use crate::objective::Relation;
use crate::order::Order;
use crate::search::trees::Score;

/// A shortfall beyond this share of its condition's spread outweighs any gain in a goal…
pub(super) const SLACK: f64 = 1e-4;
pub(super) const STEEP: f64 = 1e3;
/// …and a smaller one costs about what it could gain.
pub(super) const MILD: f64 = 3.0;

/// The weight of the sum of the goals beside the worst of them, so that no design is merely as good as another in one.
pub(super) const TIE_BREAK: f64 = 1e-3;

/// A sum of leaves may lie exactly on a limit, as 13 votes of 20 do on 0.65, and no move within its cell gives it room.
/// So a condition on trees counts as missed within this share of its size and its spread.
const ROOM_ON_TREES: f64 = 2e-6;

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
    /// Where trees alone decide the goals: which leaves it reaches. Designs that share them count as one.
    pub cell: Option<u64>,
}

impl Aim {
    /// The lower, the better. The step on the device keeps its best point by the same measure.
    pub fn merit(&self, problem: &Problem, space: &Space, candidate: &Candidate) -> f64 {
        self.score(problem.terms(), space, &candidate.point, &candidate.results).merit
    }

    pub fn score(&self, terms: Terms, space: &Space, point: &[f32], results: &[f32]) -> Score {
        let conditions = terms.relations.len();
        let shortfall = |condition: usize| {
            let unit = f64::from(self.condition_units[condition]);
            let excess = f64::from(results[terms.goals + condition]) / unit;
            match terms.relations[condition] {
                _ if excess.is_nan() => f64::INFINITY,
                Relation::Equal => excess.abs(),
                _ if terms.reads_trees.get(condition) == Some(&true) => {
                    let size = f64::from(results[terms.goals + conditions + condition]) / unit;
                    if excess > -ROOM_ON_TREES * (size + 1.0) { TIE + excess.max(0.0) } else { 0.0 }
                }
                Relation::Below if excess == 0.0 => TIE,
                _ => excess.max(0.0),
            }
        };
        let shortfall: f64 = (0..conditions).map(shortfall).sum();
        let scaled = |goal: usize| f64::from((results[goal] - self.references[goal]) / self.goal_units[goal]);
        let worst = (0..terms.goals).map(scaled).reduce(f64::max).unwrap_or(0.0);
        let sum: f64 = (0..terms.goals).map(|goal| f64::from(results[goal] / self.goal_units[goal])).sum();
        let changes = space.axes.iter().zip(point.iter().zip(&self.row));
        let distance: f64 = changes.map(|(axis, (&x, &given))| axis.distance(x.into(), given.into())).sum();
        let cost = worst + TIE_BREAK * sum + distance;
        Score { cost, shortfall, merit: cost + MILD * shortfall + STEEP * (shortfall - SLACK).max(0.0) }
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
        ranked.order_by(|a, b| a.0.total_cmp(&b.0));
        let mut best: Vec<&Candidate> = Vec::new();
        for (_, candidate) in ranked {
            let differs = |better: &&Candidate| {
                let shares_cell = candidate.cell.is_some() && candidate.cell == better.cell;
                !shares_cell && space.differ(&better.point, &candidate.point, apart)
            };
            if best.len() < count && best.iter().all(differs) {
                best.push(candidate);
            }
        }
        best
    }
}
