//! Where the rows of a round start: half anywhere, and half near the closest points of the round before.

use std::rc::Rc;

use super::Property;
use super::descent::Reached;
use super::property::Case;
use crate::error::Result;
use crate::tasks::dice::Dice;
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

/// One row in this many is a parent of the next round.
const SELECTION: usize = 8;

#[derive(Clone)]
pub(super) struct Start {
    pub case: Rc<Case>,
    pub point: Vec<f32>,
    /// The length of the first step, as a share of the box's width.
    pub rate: f32,
    /// See [`Blurred::gradient`](crate::tasks::blur::Blurred::gradient).
    pub focus: f32,
}

pub(super) struct Starts<'p> {
    property: &'p Property,
    dice: Dice,
    /// Stands in when a drawn case is empty.
    usable: Rc<Case>,
    fresh: usize,
}

impl<'p> Starts<'p> {
    pub fn new(property: &'p Property, seed: u64) -> Result<Self> {
        let mut dice = Dice::new(&[seed]);
        let mut draw = || property.case(|parts| dice.below(parts.len()));
        let usable = (1..DRAWS).fold(draw(), |case, _| case.or_else(|error| draw().map_err(|_| error)))?;
        Ok(Self { property, dice, usable: Rc::new(usable), fresh: 0 })
    }

    /// Random corners of one box.
    pub fn corners(&mut self) -> Result<Tensor> {
        let sides = (0..CORNERS).flat_map(|_| self.usable.low.iter().zip(&self.usable.high));
        let corners: Vec<_> = sides.map(|(&low, &high)| [low, high][self.dice.below(2)]).collect();
        Tensor::new([CORNERS, self.property.inputs()], corners)
    }

    pub fn round(&mut self, rows: usize, parents: &[Start]) -> Vec<Start> {
        let children = if parents.is_empty() { 0 } else { rows.div_ceil(2) };
        let start = |row| if row < children { self.near(&parents[row % parents.len()]) } else { self.anywhere() };
        (0..rows).map(start).collect()
    }

    /// The rows that came closest, each with the case that suits its point best.
    pub fn parents(&self, starts: &[Start], margins: &[f32], reached: &Reached) -> Vec<Start> {
        let mut rows: Vec<_> = (0..starts.len()).filter(|&row| margins[row] < f32::MAX).collect();
        rows.sort_by(|&a, &b| margins[a].total_cmp(&margins[b]));
        rows.truncate(starts.len().div_ceil(SELECTION));
        let parent = |row: usize| {
            let (Start { case, rate, focus, .. }, (point, outputs)) = (&starts[row], reached.row(row));
            let outputs: Vec<_> = outputs.iter().map(|&y| y.into()).collect();
            let nearest = self.property.nearest_case(&case.stand_in(point), &outputs);
            Start {
                case: nearest.map_or_else(|_| case.clone(), Rc::new),
                point: point.into(),
                rate: *rate,
                focus: *focus,
            }
        };
        rows.into_iter().map(parent).collect()
    }

    fn anywhere(&mut self) -> Start {
        let dice = &mut self.dice;
        let case = self.property.case(|parts| dice.below(parts.len())).map_or_else(|_| self.usable.clone(), Rc::new);
        let (centre, on_faces) = (self.fresh == 0, ON_FACES[self.fresh % ON_FACES.len()]);
        self.fresh += 1;
        let coordinate = |(&low, &high): (&f32, &f32)| match dice.uniform() {
            _ if centre => between(low, high, 0.5),
            share if dice.uniform() < on_faces => between(low, high, share.round()),
            share => between(low, high, share),
        };
        let point = case.low.iter().zip(&case.high).map(coordinate).collect();
        Start { case, point, rate: log_uniform(dice, FRESH_RATE), focus: log_uniform(dice, FOCUS) }
    }

    fn near(&mut self, parent: &Start) -> Start {
        let (case, dice) = (parent.case.clone(), &mut self.dice);
        let reach = log_uniform(dice, REACH);
        let coordinate = |(&x, (&low, &high)): (&f32, (&f32, &f32))| {
            let elsewhere = between(low, high, dice.uniform());
            between(x, elsewhere, reach).clamp(low, high)
        };
        let point = parent.point.iter().zip(case.low.iter().zip(&case.high)).map(coordinate).collect();
        Start { case, point, rate: reach * log_uniform(dice, CHILD_RATE), focus: log_uniform(dice, FOCUS) / reach }
    }
}

/// In float64, where the width of the widest interval does not overflow.
fn between(from: f32, to: f32, share: f32) -> f32 {
    let share = f64::from(share);
    (f64::from(from) * (1.0 - share) + f64::from(to) * share) as f32
}

fn log_uniform(dice: &mut Dice, [low, high]: [f32; 2]) -> f32 {
    low * (high / low).powf(dice.uniform())
}
