//! Small dense linear programmes, some of whose columns are whole numbers, by branch and bound.

mod simplex;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use simplex::Simplex;

/// A value counts as whole within this share of its column's size.
const WHOLE: f64 = 1e-9;

/// A branch is left aside unless it could beat the best solution by this share of that one's cost.
const GAP: f64 = 1e-9;

/// The search gives up on proving its best solution after this many branches, or operations on the tableau.
const BRANCHES: usize = 200_000;
const WORK: usize = 1 << 28;

/// Lower the sum of `cost · value` over the columns, within their limits and those of the rows.
#[derive(Default)]
pub(super) struct Programme {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

pub(super) struct Column {
    pub cost: f64,
    /// Both are finite.
    pub limits: [f64; 2],
    pub is_whole: bool,
}

/// Limits, which may be infinite, on a weighted sum of the columns.
pub(super) struct Row {
    /// Columns past the last weight have none.
    pub weights: Vec<f64>,
    pub limits: [f64; 2],
}

/// The programme with one column's limits narrowed, after those that the parent narrows.
struct Branch {
    parent: Option<usize>,
    column: usize,
    limits: [f64; 2],
}

impl Programme {
    /// The best values that were found whose cost is below `ceiling`. A value at a limit is exactly that limit.
    pub fn solve(&self, mut ceiling: f64) -> Option<Vec<f64>> {
        let mut simplex = Simplex::new(self);
        let mut branches: Vec<Branch> = Vec::new();
        // Branches that wait, by the cost of their parent, which none of their solutions can beat.
        let mut waiting = BinaryHeap::from([(Reverse(in_order(f64::NEG_INFINITY)), None)]);
        let mut best = None;
        while let Some((_, mut branch)) = waiting.pop().filter(|(floor, _)| floor.0 < in_order(ceiling)) {
            // Diving to a leaf finds solutions early, and each of its steps needs few pivots.
            loop {
                if simplex.work() > WORK || branches.len() > BRANCHES {
                    return best;
                }
                let limits = self.limits_in(&branches, branch);
                let Some(mut values) = simplex.solve(&limits) else { break };
                let cost: f64 = self.columns.iter().zip(&values).map(|(column, value)| column.cost * value).sum();
                if cost >= ceiling {
                    break;
                }
                let Some(column) = self.least_whole(&values) else {
                    let wholes = values.iter_mut().zip(&self.columns).filter(|(_, column)| column.is_whole);
                    wholes.for_each(|(value, _)| *value = value.round());
                    ceiling = cost - GAP * cost.abs();
                    best = Some(values);
                    break;
                };
                let value = values[column];
                let below = [limits[column][0], value.floor()];
                let above = [value.ceil(), limits[column][1]];
                let nearer_first = if value.round() < value { [below, above] } else { [above, below] };
                branches.extend(nearer_first.map(|limits| Branch { parent: branch, column, limits }));
                waiting.push((Reverse(in_order(cost)), Some(branches.len() - 1)));
                branch = Some(branches.len() - 2);
            }
        }
        best
    }

    fn limits_in(&self, branches: &[Branch], last: Option<usize>) -> Vec<[f64; 2]> {
        let mut limits: Vec<_> = self.columns.iter().map(|column| column.limits).collect();
        for index in std::iter::successors(last, |&index| branches[index].parent) {
            let Branch { column, limits: [low, high], .. } = branches[index];
            limits[column] = [limits[column][0].max(low), limits[column][1].min(high)];
        }
        limits
    }

    /// The column to branch on: of those that should be whole, the one that is farthest from it.
    fn least_whole(&self, values: &[f64]) -> Option<usize> {
        let fraction = |index: usize| (values[index] - values[index].round()).abs();
        let is_broken = |&index: &usize| {
            let column = &self.columns[index];
            column.is_whole && fraction(index) > WHOLE * column.size()
        };
        (0..values.len()).filter(is_broken).max_by(|&a, &b| fraction(a).total_cmp(&fraction(b)))
    }
}

impl Column {
    /// The largest magnitude that it can have.
    pub fn size(&self) -> f64 {
        self.limits[0].abs().max(self.limits[1].abs())
    }
}

/// An integer that sorts as the number does.
fn in_order(number: f64) -> i64 {
    let magnitude = number.abs().to_bits() as i64;
    if number < 0.0 { -magnitude } else { magnitude }
}

#[cfg(test)]
mod tests {
    use super::{Column, Programme, Row};
    use crate::search::Rng;

    #[test]
    fn whole_programmes_agree_with_trying_every_point() {
        let mut feasible = 0;
        for seed in 0..200 {
            let mut rng = Rng::new(&[seed]);
            let mut draw = || f64::from(rng.normal());
            let columns = (0..4).map(|_| Column { cost: draw(), limits: [-1.0, 3.0], is_whole: true }).collect();
            let row = |scale: f64| {
                let low = scale * draw();
                Row { weights: (0..4).map(|_| scale * draw()).collect(), limits: [low, low + 2.0 * scale] }
            };
            let programme = Programme { columns, rows: [1e-8, 1.0, 1e8].map(row).into() };

            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let costs: Vec<_> = programme.columns.iter().map(|column| column.cost).collect();
            let fits = |point: &Vec<f64>| {
                programme.rows.iter().all(|row| (row.limits[0]..=row.limits[1]).contains(&dot(&row.weights, point)))
            };
            let points = (0..625).map(|number| [1, 5, 25, 125].map(|unit| f64::from(number / unit % 5 - 1)).to_vec());
            let best = points.filter(fits).min_by(|a, b| dot(&costs, a).total_cmp(&dot(&costs, b)));
            feasible += usize::from(best.is_some());
            assert_eq!(programme.solve(f64::INFINITY), best, "seed {seed}");
        }
        assert!((50..200).contains(&feasible), "{feasible}");
    }
}
