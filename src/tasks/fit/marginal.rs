//! What the draws say of one unknown, and of a pair.

use super::Limit;
use super::sampler::Prior;

/// An unknown is not pinned down if its posterior in effect fills this share of its prior.
const WIDE: f64 = 0.75;
const BINS: usize = 20;

/// The density reaches a limit if the outermost 2.5% of the draws span at most this share of what the next 7.5% do.
/// A flat density gives 1/3, and a normal one that is cut off 1.3 standard deviations from its peak gives this.
const AT_LIMIT: f64 = 0.45;

/// The outermost 0.5% then span at most this share of what those 2.5% do. A flat density gives 1/5.
const STILL_DENSE: f64 = 0.36;

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub(super) fn std(values: &[f64]) -> f64 {
    let centre = mean(values);
    (values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / (values.len().max(2) - 1) as f64).sqrt()
}

pub(super) fn correlation(first: &[f64], second: &[f64]) -> f64 {
    let [first_mean, second_mean] = [first, second].map(mean);
    let products: f64 = first.iter().zip(second).map(|(a, b)| (a - first_mean) * (b - second_mean)).sum();
    products / (first.len() - 1) as f64 / (std(first) * std(second))
}

pub(super) fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The one of the `sorted` values below which this share of them lies.
pub(super) fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted[(share * (sorted.len() - 1) as f64).round() as usize]
}

/// Whether the data have left a coordinate much as its prior had it. The measure is the exponential of the entropy
/// relative to the prior, which unlike a standard deviation is small for two narrow modes far apart.
pub(super) fn is_unconstrained(values: &[f64], prior: &Prior) -> bool {
    let mut shares = [0.0; BINS];
    for &value in values {
        shares[((prior.share_up_to(value) * BINS as f64) as usize).min(BINS - 1)] += 1.0 / values.len() as f64;
    }
    let entropy: f64 = shares.iter().filter(|&&share| share > 0.0).map(|share| -share * share.ln()).sum();
    entropy.exp() >= WIDE * BINS as f64
}

/// The limit that cuts off the `sorted` draws of a coordinate where they are still dense. Of two, it is the denser.
pub(super) fn limit_reached(sorted: &[f64], prior: &Prior) -> Option<Limit> {
    let distance = |limit: Limit, share: f64| match limit {
        Limit::Min => quantile(sorted, share) - prior.low,
        Limit::Max => prior.high - quantile(sorted, 1.0 - share),
    };
    let is_reached = |&limit: &Limit| {
        let outermost = distance(limit, 0.025);
        let is_dense = outermost <= AT_LIMIT * (distance(limit, 0.1) - outermost);
        // A light mode near the limit is dense too, beside the gap behind it. But it thins out towards the limit.
        is_dense && distance(limit, 0.005) <= STILL_DENSE * outermost
    };
    let reached = [Limit::Min, Limit::Max].into_iter().filter(is_reached);
    reached.min_by(|&a, &b| distance(a, 0.025).total_cmp(&distance(b, 0.025)))
}
