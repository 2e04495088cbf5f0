//! The search for the nearest wrong point, after Pintor, Roli, Brendel and Biggio's Fast Minimum-Norm attack (2021):
//! a descent inside a ball that shrinks while the point is wrong and grows while it is right, ever more slowly.

use super::{Norm, RADIUS};
use crate::graph::Value;
use crate::search::{Carried, Iterate, Move, Rule, Step, Variable};

/// By how much the radius changes in the first step and in the last, as a share of itself.
const PACE: [f64; 2] = [0.1, 5e-4];
/// The last step's length, as a share of the first.
const COOLING: f64 = 0.01;
/// The weight of the earlier directions in a step.
const MOMENTUM: f64 = 0.5;

pub(super) struct Nearest<'g> {
    pub norm: Norm,
    pub radius: Carried<'g>,
    pub steps: Value<'g>,
    /// Of the point that was just judged.
    pub distance: Value<'g>,
    pub is_wrong: Value<'g>,
}

impl<'g> Rule<'g> for Nearest<'g> {
    /// `rate` is the length of the first step, in radii.
    fn propose(&self, step: &mut Step<'g>, rate: Value<'g>, loss: Value<'g>, variables: &[Variable<'g>]) -> Move<'g> {
        let x = &variables[0];
        let rows = step.rows;
        let [distance, is_wrong] = [self.distance, self.is_wrong].map(|number| number.reshape(&rows.shape()));
        let progress = step.age() / self.steps.max(1.0);
        let pace = PACE[0] * (progress * (PACE[1] / PACE[0]).ln()).exp();
        let found = step.number("nearest/found");
        step.set(found, found.max(is_wrong));

        // Until a wrong point is known, the radius jumps to where a linear model would have one.
        let gradient = x.region.within_boxes(x.value, x.gradient, x.gradient);
        let reach = self.norm.dual().of_rows(gradient).reshape(&rows.shape());
        let expected = reach.greater(0.0).gate(distance + loss.relu().reshape(&rows.shape()) / reach);
        let grown = (*self.radius * (1.0 + found.select(pace, PACE[0]))).max(found.select(0.0, expected));
        let radius = is_wrong.select(self.radius.min(distance) * (1.0 - pace), grown);
        let radius = radius.clamp(f64::from(f32::MIN_POSITIVE), f64::from(RADIUS));
        step.set(self.radius, radius);

        let earlier = step.zeros("nearest/direction", &x.value.shape());
        let steepest = x.region.steepest(if x.region.is_box() { x.gradient } else { gradient });
        let direction = MOMENTUM * *earlier + (1.0 - MOMENTUM) * steepest;
        step.set(earlier, direction);
        let length = rate * radius * (progress * COOLING.ln()).exp();
        Move { next: vec![x.value - rows.scale(length, direction)], iterate: Iterate::at(variables, loss) }
    }
}
