//! The dual simplex method with bound flipping, on a dense tableau.
//!
//! Each row's sum is a variable beside the columns, and every variable has two finite limits. So any basis becomes dual
//! feasible once each nonbasic variable sits at the limit that its reduced cost prefers. There is no first phase, and a
//! programme with other limits goes on from the last basis.

use super::Programme;

/// By how much a variable may pass its limit, where each column's size and each row's largest term is 1.
const FEASIBLE: f64 = 1e-11;

/// A smaller entry of the tableau is taken for a 0 that rounding has left.
const PIVOT: f64 = 1e-11;

/// The pivots after which the next programme starts from the first tableau again, so that rounding cannot pile up.
const FRESH_AFTER: usize = 500;

/// The basic variables as linear functions of the nonbasic ones. Columns are numbered first, and then rows.
#[derive(Clone)]
struct Tableau {
    /// A row for each of `basic`, with an entry for each of `nonbasic`.
    rows: Vec<Vec<f64>>,
    reduced_costs: Vec<f64>,
    basic: Vec<usize>,
    nonbasic: Vec<usize>,
    /// For each of `nonbasic`, whether it is at its upper limit.
    is_high: Vec<bool>,
    pivots: usize,
}

pub(super) struct Simplex {
    first: Tableau,
    tableau: Tableau,
    /// What each column is divided by.
    scales: Vec<f64>,
    row_limits: Vec<[f64; 2]>,
    work: usize,
}

impl Simplex {
    pub fn new(programme: &Programme) -> Self {
        let unit = |size: f64| if size > 0.0 { size } else { 1.0 };
        let scales: Vec<f64> = programme.columns.iter().map(|column| unit(column.size())).collect();
        let width = scales.len();
        let mut rows = Vec::new();
        let mut row_limits = Vec::new();
        for row in &programme.rows {
            let mut terms: Vec<f64> = row.weights.iter().zip(&scales).map(|(weight, scale)| weight * scale).collect();
            terms.resize(width, 0.0);
            let largest = terms.iter().fold(0.0, |largest, term| term.abs().max(largest));
            // A row of zeros has no scale of its own, and must fail however little its limits miss 0.
            let divisor = if largest > 0.0 { largest } else { f64::MIN_POSITIVE };
            rows.push(terms.iter().map(|term| term / divisor).collect());
            // No sum reaches this far, so it serves for an infinite limit.
            let far = width as f64 + 1.0;
            row_limits.push(row.limits.map(|limit| (limit / divisor).clamp(-far, far)));
        }
        let first = Tableau {
            reduced_costs: programme.columns.iter().zip(&scales).map(|(column, scale)| column.cost * scale).collect(),
            basic: (width..width + rows.len()).collect(),
            nonbasic: (0..width).collect(),
            is_high: vec![false; width],
            rows,
            pivots: 0,
        };
        Self { tableau: first.clone(), first, scales, row_limits, work: 0 }
    }

    /// The entries of the tableau that have been gone through so far.
    pub fn work(&self) -> usize {
        self.work
    }

    /// The cheapest values of the columns within these limits, if there are any.
    pub fn solve(&mut self, column_limits: &[[f64; 2]]) -> Option<Vec<f64>> {
        if self.tableau.pivots > FRESH_AFTER {
            self.tableau = self.first.clone();
        }
        let tableau = &mut self.tableau;
        let scaled = column_limits.iter().zip(&self.scales).map(|(limits, scale)| limits.map(|limit| limit / scale));
        let limits: Vec<[f64; 2]> = scaled.chain(self.row_limits.iter().copied()).collect();
        for (is_high, &cost) in tableau.is_high.iter_mut().zip(&tableau.reduced_costs) {
            *is_high = cost < 0.0 || cost == 0.0 && *is_high;
        }
        // Only a cycle among degenerate bases takes this many pivots.
        for _ in 0..100 + 10 * limits.len() {
            self.work += (tableau.basic.len() + 8) * (tableau.nonbasic.len() + 8);
            let values = tableau.basic_values(&limits);
            let overshoot = |row: usize| {
                let [low, high] = limits[tableau.basic[row]];
                (values[row] - high).max(0.0) + (values[row] - low).min(0.0)
            };
            let worst = (0..values.len()).max_by(|&a, &b| overshoot(a).abs().total_cmp(&overshoot(b).abs()));
            let Some(row) = worst.filter(|&row| overshoot(row).abs() > FEASIBLE) else {
                return Some(tableau.column_values(&values, column_limits, &self.scales));
            };
            let overshoot = overshoot(row);
            let entering = tableau.entering(row, overshoot, &limits)?;
            tableau.pivot(row, entering);
            tableau.is_high[entering] = overshoot > 0.0;
        }
        None
    }
}

impl Tableau {
    fn basic_values(&self, limits: &[[f64; 2]]) -> Vec<f64> {
        let sides = self.nonbasic.iter().zip(&self.is_high);
        let nonbasic: Vec<f64> = sides.map(|(&variable, &is_high)| limits[variable][usize::from(is_high)]).collect();
        self.rows.iter().map(|row| row.iter().zip(&nonbasic).map(|(entry, value)| entry * value).sum()).collect()
    }

    /// In the programme's own units.
    fn column_values(&self, basic_values: &[f64], limits: &[[f64; 2]], scales: &[f64]) -> Vec<f64> {
        let mut values = vec![0.0; limits.len()];
        for (&variable, &is_high) in self.nonbasic.iter().zip(&self.is_high) {
            if let Some(limits) = limits.get(variable) {
                values[variable] = limits[usize::from(is_high)];
            }
        }
        for (&variable, value) in self.basic.iter().zip(basic_values) {
            if let Some(&[low, high]) = limits.get(variable) {
                values[variable] = (value * scales[variable]).clamp(low, high);
            }
        }
        values
    }

    /// The ratio test. The nonbasic variables that can take `row` back by its `overshoot` go to their other limits,
    /// cheapest first, until one need not go all the way. That one enters the basis.
    fn entering(&mut self, row: usize, overshoot: f64, limits: &[[f64; 2]]) -> Option<usize> {
        let entries = &self.rows[row];
        let helps = |&place: &usize| {
            let lowers_the_row = (entries[place] > 0.0) == self.is_high[place];
            entries[place].abs() > PIVOT && lowers_the_row == (overshoot > 0.0)
        };
        let price = |place: usize| (self.reduced_costs[place] / entries[place]).abs();
        let mut helpers: Vec<usize> = (0..entries.len()).filter(helps).collect();
        // Among equal prices, the largest pivot is the safest.
        helpers.sort_by(|&a, &b| price(a).total_cmp(&price(b)).then(entries[b].abs().total_cmp(&entries[a].abs())));
        let mut remaining = overshoot.abs();
        for place in helpers {
            let [low, high] = limits[self.nonbasic[place]];
            remaining -= entries[place].abs() * (high - low);
            if remaining <= FEASIBLE {
                return Some(place);
            }
            self.is_high[place] = !self.is_high[place];
        }
        None
    }

    /// Exchanges the basic variable of `row` with the nonbasic one at `place`.
    fn pivot(&mut self, row: usize, place: usize) {
        let mut solved = std::mem::take(&mut self.rows[row]);
        let pivot = std::mem::replace(&mut solved[place], -1.0);
        solved.iter_mut().for_each(|entry| *entry /= -pivot);
        for other in self.rows.iter_mut().chain([&mut self.reduced_costs]).filter(|other| !other.is_empty()) {
            let factor = std::mem::take(&mut other[place]);
            other.iter_mut().zip(&solved).for_each(|(entry, solved)| *entry += factor * solved);
        }
        self.rows[row] = solved;
        std::mem::swap(&mut self.basic[row], &mut self.nonbasic[place]);
        self.pivots += 1;
    }
}
