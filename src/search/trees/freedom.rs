//! The values that the variables may take.

#[derive(Clone)]
pub(crate) enum Domain {
    Real,
    Whole,
    Among(Vec<f32>),
}

/// The values that a variable may take in any search.
#[derive(Clone)]
pub(crate) struct Freedom {
    pub domain: Domain,
    /// Both are finite.
    pub limits: [f32; 2],
    /// What the function adds to it in float32, which coarsens its rounding.
    pub origin: f64,
    pub digits: Digits,
}

/// Values that a search in float32 means with all their digits, in order.
///
/// XGBoost's thresholds lie exactly on the values that it was trained on. Behind a scaler in float64, 1.4 therefore
/// reaches another leaf than the float32 that is nearest to it.
#[derive(Clone, Default)]
pub(crate) struct Digits(Vec<f64>);

impl Digits {
    /// Of those that are the same in float32, the first counts.
    pub fn new(mut values: Vec<f64>) -> Self {
        values.sort_by(|a, b| (*a as f32).total_cmp(&(*b as f32)));
        values.dedup_by_key(|value| *value as f32);
        Self(values)
    }

    pub(super) fn restored(&self, searched: f32) -> f64 {
        let place = self.0.binary_search_by(|value| (*value as f32).total_cmp(&searched));
        place.map_or(searched.into(), |place| self.0[place])
    }
}

impl Freedom {
    /// Any value that it may take.
    pub(super) fn usual(&self) -> f64 {
        match &self.domain {
            Domain::Among(options) => options[0].into(),
            _ => 0f32.clamp(self.limits[0], self.limits[1]).into(),
        }
    }
}

/// Variables that are 0 or 1, of which no two are 1.
pub(crate) struct Exclusive {
    pub members: Vec<usize>,
    pub may_be_empty: bool,
}
