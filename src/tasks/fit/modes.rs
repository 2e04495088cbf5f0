//! Parts the draws into the modes that gaps separate.

use super::marginal::sorted;
use super::sampler::Bearings;

/// A mode has at least this share of the draws. A gap between modes may hold a few strays.
const LIGHTEST_MODE: f64 = 0.005;
const STRAYS: f64 = 0.001;

/// The numbers of the draws in each mode, the heaviest first. `columns` has each unknown's draws.
pub(super) fn find(columns: &[Vec<f64>], draws: usize) -> Vec<Vec<usize>> {
    let least = ((LIGHTEST_MODE * draws as f64) as usize).max(10);
    let strays = (STRAYS * draws as f64) as usize;
    let mut modes = Vec::new();
    let mut pending = vec![Vec::from_iter(0..draws)];
    while let Some(members) = pending.pop() {
        let split = |view: Vec<f64>| {
            let threshold = gap(&sorted(view.clone()), least, strays)?;
            let side = |is_below: bool| {
                let on_it = members.iter().zip(&view).filter(|&(_, &value)| (value < threshold) == is_below);
                Vec::from_iter(on_it.map(|(&draw, _)| draw))
            };
            Some([side(true), side(false)])
        };
        let mut upright = columns.iter().map(|column| members.iter().map(|&draw| column[draw]).collect());
        // Ridges that lie side by side overlap in every single unknown.
        let slanting = || {
            let place = |&draw: &usize| Vec::from_iter(columns.iter().map(|column| column[draw]));
            let may_slant = columns.len() > 1 && members.len() > 2 * least;
            may_slant.then(|| Bearings::new(members.iter().map(place).collect()))?.views().find_map(split)
        };
        match upright.find_map(split).or_else(slanting) {
            Some(halves) => pending.extend(halves),
            None => modes.push(members),
        }
    }
    modes.sort_by_key(|members| std::cmp::Reverse(members.len()));
    modes
}

/// The middle of the widest gap in `sorted`, if it is wider than the `least` values on either side of it span.
fn gap(sorted: &[f64], least: usize, strays: usize) -> Option<f64> {
    let width = |first: usize| sorted[first + strays + 1] - sorted[first];
    let firsts = least - 1..sorted.len().checked_sub(least + strays)?;
    let first = firsts.max_by(|&a, &b| width(a).total_cmp(&width(b)))?;
    let after = first + strays + 1;
    // In a tail the values thin out by themselves, so those beyond the gap must lie close together.
    let beside = sorted[first] - sorted[first + 1 - least] + sorted[after + least - 1] - sorted[after];
    (width(first) > 2.0 * beside).then(|| sorted[first].midpoint(sorted[after]))
}
