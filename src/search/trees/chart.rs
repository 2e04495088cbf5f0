//! Where a function's trees step, in terms of its variables.

use std::ops::Range;

use super::freedom::{Digits, Domain, Exclusive};
use super::parts::Walked;
use super::sources::Source;

/// A variable, as the trees see it.
pub(super) struct Ladder {
    pub domain: Domain,
    pub digits: Digits,
    /// The values that lie just beside a threshold or on a limit, in order.
    pub stops: Vec<f32>,
    /// Those that follow from it alone.
    pub features: Vec<usize>,
    pub group: Option<usize>,
}

/// A feature that follows from one variable, at each of its stops.
pub(super) struct Profile {
    pub values: Vec<f64>,
    /// 1 if they never fall, and −1 if they never rise.
    direction: Option<f64>,
}

impl Profile {
    pub fn new(values: Vec<f64>) -> Self {
        let is_ordered = |direction: &f64| values.is_sorted_by(|a, b| a * direction <= b * direction);
        Self { direction: [1.0, -1.0].into_iter().find(is_ordered), values }
    }

    /// The stops at which the feature lies in a closed interval, if it is monotone.
    pub fn within(&self, [low, high]: [f64; 2]) -> Option<Range<usize>> {
        let direction = self.direction?;
        let [first, last] = if direction > 0.0 { [low, high] } else { [-high, -low] };
        let start = self.values.partition_point(|value| value * direction < first);
        Some(start..start.max(self.values.partition_point(|value| value * direction <= last)))
    }

    /// The stops around `place` at which it lies in the interval. `place` is that of the first stop that is not below
    /// the variable's value.
    pub fn around(&self, place: usize, interval: [f64; 2]) -> Range<usize> {
        self.within(interval).unwrap_or_else(|| {
            let is_within = |value: &&f64| (interval[0]..=interval[1]).contains(value);
            let before = self.values[..place].iter().rev().take_while(is_within).count();
            place - before..place + self.values[place..].iter().take_while(is_within).count()
        })
    }
}

/// It holds no part of a graph, so threads can share it.
pub(super) struct Chart {
    pub walked: Vec<Walked>,
    pub ladders: Vec<Ladder>,
    pub groups: Vec<Exclusive>,
    /// These two are for each feature.
    pub sources: Vec<Source>,
    pub profiles: Vec<Profile>,
    /// For each feature of several variables, the distance between its outermost thresholds. It is empty if no tree
    /// tests such a feature.
    pub mixed_spans: Vec<f64>,
    /// For each result, whether it also follows from the variables in some other way than through the walked trees.
    pub is_direct: Vec<bool>,
    /// Whether the rest holds trees too, whose steps are not known.
    pub has_hidden_trees: bool,
    pub tallies: usize,
}

impl Chart {
    /// One point after another, as the function takes them.
    pub fn restored(&self, points: &[f32]) -> Vec<f64> {
        points.iter().zip(self.ladders.iter().cycle()).map(|(&value, ladder)| ladder.digits.restored(value)).collect()
    }

    /// Whether every step of the trees lies at a known value of one variable.
    pub fn is_charted(&self) -> bool {
        self.mixed_spans.is_empty() && !self.has_hidden_trees
    }
}
