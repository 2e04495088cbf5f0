//! Where the trials of a round start: half anywhere, and half near the closest points of the round before.

use std::rc::Rc;

use super::Property;
use super::property::Case;
use super::step::Trial;
use crate::error::Result;
use crate::search::{Reached, Rng};
use crate::tensor::Tensor;

/// How many cases are drawn in search of a box that is not empty, before there is any to fall back on.
const DRAWS: usize = 1000;

/// For each kind of fresh start, the share of its coordinates that lie on a face of the box.
const ON_FACES: [f32; 4] = [0.0, 0.4, 0.7, 1.0];

// No one setting suits every network, so each start draws its own from these ranges.
const FRESH_RATE: [f32; 2] = [0.2, 1.5];
const FOCUS: [f32; 2] = [0.1, 2.0];
/// How far a child moves from its parent towards a random point. Its rate and its blur shrink in proportion.
const REACH: [f32; 2] = [0.1, 1.0];
const CHILD_RATE: [f32; 2] = [0.1, 1.0];

/// The corners from which the spread of each layer is judged.
const CORNERS: usize = 4;

/// One trial in this many is a parent of the next round.
const SELECTION: usize = 8;

pub(super) struct Starts<'p> {
    property: &'p Property,
    rng: Rng,
    /// Stands in when a drawn case is empty.
    usable: Rc<Case>,
    fresh: usize,
}

impl<'p> Starts<'p> {
    pub fn new(property: &'p Property, seed: u64) -> Result<Self> {
        let mut rng = Rng::new(&[seed]);
        let mut draw = || property.case(|parts| rng.below(parts.len()));
        let usable = (1..DRAWS).fold(draw(), |case, _| case.or_else(|error| draw().map_err(|_| error)))?;
        Ok(Self { property, rng, usable: Rc::new(usable), fresh: 0 })
    }

    /// Random corners of one box.
    pub fn corners(&mut self) -> Result<Tensor> {
        let sides = (0..CORNERS).flat_map(|_| self.usable.low.iter().zip(&self.usable.high));
        let corners: Vec<_> = sides.map(|(&low, &high)| [low, high][self.rng.below(2)]).collect();
        Tensor::new([CORNERS, self.property.inputs()], corners)
    }

    /// A trial of `points` points for each of the slots.
    pub fn round(&mut self, slots: usize, points: usize, parents: &[Trial]) -> Vec<Trial> {
        let children = if parents.is_empty() { 0 } else { slots.div_ceil(2) };
        let trial = |slot| {
            if slot < children { self.near(&parents[slot % parents.len()], points) } else { self.anywhere(points) }
        };
        (0..slots).map(trial).collect()
    }

    /// The trials that came closest, each at its best point and with the case that suits that point best.
    pub fn parents(&self, trials: &[Trial], reached: &Reached) -> Vec<Trial> {
        let mut slots: Vec<_> = (0..trials.len()).collect();
        slots.sort_by(|&a, &b| reached.merits[a].total_cmp(&reached.merits[b]));
        slots.truncate(trials.len().div_ceil(SELECTION));
        let parent = |slot: usize| {
            let trial = &trials[slot];
            let best = reached.best(slot)?;
            let outputs: Vec<_> = best.outputs.iter().map(|&y| y.into()).collect();
            let nearest = self.property.nearest_case(&trial.case.stand_in(&best.point), &outputs);
            Some(Trial { case: nearest.map_or_else(|_| trial.case.clone(), Rc::new), start: best.point, ..*trial })
        };
        slots.into_iter().filter_map(parent).collect()
    }

    fn anywhere(&mut self, points: usize) -> Trial {
        let rng = &mut self.rng;
        let case = self.property.case(|parts| rng.below(parts.len())).map_or_else(|_| self.usable.clone(), Rc::new);
        let (centre, on_faces) = (self.fresh == 0, ON_FACES[self.fresh % ON_FACES.len()]);
        self.fresh += 1;
        let coordinate = |(&low, &high): (&f32, &f32)| match rng.uniform() {
            _ if centre => between(low, high, 0.5),
            share if rng.uniform() < on_faces => between(low, high, share.round()),
            share => between(low, high, share),
        };
        let start = case.low.iter().zip(&case.high).map(coordinate).collect();
        Trial { case, start, points, rate: rng.log_uniform(FRESH_RATE), focus: rng.log_uniform(FOCUS) }
    }

    fn near(&mut self, parent: &Trial, points: usize) -> Trial {
        let (case, rng) = (parent.case.clone(), &mut self.rng);
        let reach = rng.log_uniform(REACH);
        let coordinate = |(&x, (&low, &high)): (&f32, (&f32, &f32))| {
            let elsewhere = between(low, high, rng.uniform());
            between(x, elsewhere, reach).clamp(low, high)
        };
        let start = parent.start.iter().zip(case.low.iter().zip(&case.high)).map(coordinate).collect();
        Trial { case, start, points, rate: reach * rng.log_uniform(CHILD_RATE), focus: rng.log_uniform(FOCUS) / reach }
    }
}

/// In float64, where the width of the widest interval does not overflow.
fn between(from: f32, to: f32, share: f32) -> f32 {
    let share = f64::from(share);
    (f64::from(from) * (1.0 - share) + f64::from(to) * share) as f32
}
