//! Finds the values of each variable at which a search should stop: those just beside the trees' thresholds.
//!
//! A threshold belongs to a feature, which may be a variable after any scaling or encoding. Where a feature follows from
//! one variable alone, the places at which it crosses its thresholds are found by bracketing. All variables are probed
//! at once, since none of them changes another's features.

use super::freedom::{Domain, Freedom};
use super::parts::{Parts, Walked};
use super::sources::Source;
use crate::error::Result;
use crate::order::Order;
use crate::passes::batch;
use crate::reference;

/// The even steps in which a variable's range is first sampled, and the exponents of ten, in halves, that join them.
const GRID: usize = 64;
const HALF_DECADES: std::ops::RangeInclusive<i32> = -16..=60;

/// A stop lies about twice this share of the numbers involved from its threshold, so that any engine's rounding leaves
/// it on the same side.
const MARGIN: f64 = 4.0 * f32::EPSILON as f64;
/// The same around 0, as a share of the variable's range or of 1.
const LEAST_MARGIN: f64 = 1e-12;

/// Enough to halve any bracket down to its margin, with a chord's guess between the halvings.
const NARROWINGS: usize = 128;

/// The numbers in one batch of probes.
const PROBED: usize = 1 << 18;

/// Evaluates the features that follow from one variable alone.
pub(super) struct Prober<'a, 'g> {
    pub parts: Parts<'g>,
    pub sources: &'a [Source],
    pub walked: &'a [Walked],
    pub freedoms: &'a [Freedom],
}

/// An interval of a variable, at one end of which a feature has reached a level, and at the other not.
#[derive(Clone, Copy)]
struct Bracket {
    feature: usize,
    level: f64,
    ends: [Probe; 2],
    /// The level's size in the variable's units, if float32 rounds it.
    level_size: f64,
}

#[derive(Clone, Copy)]
struct Probe {
    at: f64,
    value: f64,
}

impl Prober<'_, '_> {
    /// For each variable, its stops in order.
    pub fn stops(&self) -> Result<Vec<Vec<f32>>> {
        let grids: Vec<_> = self.freedoms.iter().map(grid).collect();
        let mut open = vec![Vec::new(); grids.len()];
        let on_grid = self.probe(&grids)?;
        for (feature, levels) in self.levels().iter().enumerate() {
            if let Source::One(variable) = self.sources[feature] {
                open[variable].extend(self.brackets(feature, levels, &grids[variable], &on_grid[feature]));
            }
        }
        let mut zones = vec![Vec::new(); grids.len()];
        for round in 0..NARROWINGS {
            let guesses = |(brackets, freedom): (&Vec<Bracket>, &Freedom)| {
                brackets.iter().flat_map(|bracket| bracket.guesses(freedom, round % 2 == 0)).collect()
            };
            let guesses: Vec<Vec<f64>> = open.iter().zip(self.freedoms).map(guesses).collect();
            let values = self.probe(&guesses)?;
            for (variable, brackets) in open.iter_mut().enumerate() {
                let mut probes = (0..).step_by(2);
                brackets.retain_mut(|bracket| {
                    let first = probes.next().unwrap_or(0);
                    for index in [first, first + 1] {
                        bracket.narrow(Probe { at: guesses[variable][index], value: values[bracket.feature][index] });
                    }
                    let [low, high] = bracket.ends.map(|end| end.at);
                    let margin = bracket.margin(&self.freedoms[variable], low);
                    let is_open = high - low > 3.0 * margin && round + 1 < NARROWINGS;
                    zones[variable].extend((!is_open).then_some([low - margin, high + margin]));
                    is_open
                });
            }
        }
        Ok(zones.into_iter().zip(self.freedoms).map(|(zones, freedom)| beside(zones, freedom)).collect())
    }

    /// For each feature of one variable, its value at each of that variable's `values`.
    pub fn probe(&self, values: &[Vec<f64>]) -> Result<Vec<Vec<f64>>> {
        let Parts { x, features, .. } = self.parts;
        let wanted = |source: &Source| if let Source::One(variable) = source { values[*variable].len() } else { 0 };
        let count = self.sources.iter().map(wanted).max().unwrap_or(0);
        let mut found = vec![Vec::new(); features.len()];
        if count == 0 {
            return Ok(found);
        }
        let rows = count.min(PROBED.div_ceil(x.len() + features.len()));
        let points = x.graph.input(&[rows, x.len()]);
        let batched = batch(&[features], &[(x, points)])[0].broadcast(&[rows, features.len()]);
        let rounds = self.rounds();
        for first in (0..count).step_by(rows) {
            let point = |row: usize| {
                let value =
                    move |(own, freedom): (&Vec<f64>, &Freedom)| own.get(row).copied().unwrap_or(freedom.usual());
                values.iter().zip(self.freedoms).map(value)
            };
            let given = (first..first + rows).flat_map(point).collect();
            let results = reference::evaluate(&[batched], &[(points, given)])?.remove(0);
            for (feature, (own, source)) in found.iter_mut().zip(self.sources).enumerate() {
                let column =
                    results[feature..].iter().step_by(features.len()).take(wanted(source).saturating_sub(first));
                own.extend(column.map(|&value| if rounds { f64::from(value as f32) } else { value }));
            }
        }
        Ok(found)
    }

    fn rounds(&self) -> bool {
        self.walked.iter().any(|walked| walked.forest.rounds)
    }

    /// For each feature, the values in order from which on some test has another outcome.
    fn levels(&self) -> Vec<Vec<f64>> {
        let mut levels = vec![Vec::new(); self.sources.len()];
        for walked in self.walked {
            for split in &walked.forest.splits {
                let own = [split.low, split.high.next_up()].into_iter().filter(|level| level.is_finite());
                levels[walked.features.start + split.feature as usize].extend(own);
            }
        }
        for own in &mut levels {
            own.sort_unstable_by(f64::total_cmp);
            own.dedup();
        }
        levels
    }

    /// A bracket for each of the `levels` that a feature crosses between two points of its variable's `grid`.
    fn brackets(&self, feature: usize, levels: &[f64], grid: &[f64], values: &[f64]) -> Vec<Bracket> {
        let mut brackets = Vec::new();
        let rounds = self.rounds();
        for (at, values) in grid.windows(2).zip(values.windows(2)) {
            let ends = [0, 1].map(|end| Probe { at: at[end], value: values[end] });
            let reached = |value: f64| levels.partition_point(|&level| level <= value);
            let crossed = reached(values[0].min(values[1]))..reached(values[0].max(values[1]));
            let slope = (values[1] - values[0]).abs() / (at[1] - at[0]);
            let level_size = |level: f64| if rounds { level.abs() / slope } else { 0.0 };
            let bracket = |&level: &f64| Bracket { feature, level, ends, level_size: level_size(level) };
            brackets.extend(levels[crossed].iter().map(bracket));
        }
        brackets
    }
}

impl Bracket {
    fn margin(&self, freedom: &Freedom, at: f64) -> f64 {
        let range = f64::from(freedom.limits[1]) - f64::from(freedom.limits[0]);
        MARGIN * (at.abs().max((at + freedom.origin).abs()) + self.level_size) + LEAST_MARGIN * range.min(1.0)
    }

    /// Two values, a margin to each side of a guess. The chord's guess is right at once for a feature that is linear.
    fn guesses(&self, freedom: &Freedom, by_chord: bool) -> [f64; 2] {
        let [low, high] = self.ends;
        let on_chord = (self.level - low.value) / (high.value - low.value);
        let share = if by_chord && on_chord.is_finite() { on_chord } else { 0.5 };
        let guess = low.at + share * (high.at - low.at);
        let margin = self.margin(freedom, guess);
        [guess - margin, guess + margin].map(|at| at.clamp(low.at, high.at))
    }

    fn narrow(&mut self, probe: Probe) {
        if self.ends[0].at < probe.at && probe.at < self.ends[1].at {
            let is_like_the_low_end = (probe.value >= self.level) == (self.ends[0].value >= self.level);
            self.ends[usize::from(!is_like_the_low_end)] = probe;
        }
    }
}

/// Where a variable is first sampled. Powers of ten find what happens far below its range, or where it has no limits.
fn grid(freedom: &Freedom) -> Vec<f64> {
    let [low, high] = freedom.limits.map(f64::from);
    if matches!(freedom.domain, Domain::Among(_)) {
        return Vec::new();
    }
    let even = (0..GRID).map(|step| low + (high - low) * step as f64 / GRID as f64);
    let powers = HALF_DECADES.map(|half| 10f64.powf(f64::from(half) / 2.0)).flat_map(|size| [size, -size]);
    let mut grid: Vec<f64> = even.chain(powers).chain([0.0, high]).filter(|at| (low..=high).contains(at)).collect();
    grid.sort_by(f64::total_cmp);
    grid.dedup();
    grid
}

/// The values that a variable may take next to the `zones` around its thresholds, and its limits.
fn beside(mut zones: Vec<[f64; 2]>, freedom: &Freedom) -> Vec<f32> {
    zones.order_by(|a, b| a[0].total_cmp(&b[0]));
    // What lies between two thresholds that nearly meet is no place to stop.
    zones.dedup_by(|later, kept| {
        let overlap = later[0] <= kept[1];
        if overlap {
            kept[1] = kept[1].max(later[1]);
        }
        overlap
    });
    let [low, high] = freedom.limits;
    let mut stops: Vec<f32> = match &freedom.domain {
        Domain::Among(options) => options.clone(),
        Domain::Real => zones.iter().flatten().map(|&side| side as f32).chain(freedom.limits).collect(),
        Domain::Whole => {
            // A threshold may itself be a whole number.
            let around = |&[below, above]: &[f64; 2]| [below.floor(), below.ceil(), above.floor(), above.ceil()];
            zones.iter().flat_map(around).map(|side| side as f32).chain([low.ceil(), high.floor()]).collect()
        }
    };
    stops.retain(|stop| (low..=high).contains(stop));
    stops.sort_by(f32::total_cmp);
    stops.dedup();
    stops
}
