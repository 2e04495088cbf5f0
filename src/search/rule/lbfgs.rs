//! L-BFGS with one gradient evaluation a step and no branches. Each row has a history and a line search of its own.
//!
//! The variables hold a trial point. A step accepts it as the new iterate if the loss fell enough (Armijo's rule), and
//! then remembers the curvature along the way there. Otherwise the next trial is nearer. Constraints are met by
//! projecting each trial, after the directions that they block have been left out.

use super::optimizer::Lbfgs;
use crate::graph::Value;
use crate::search::rows::Rows;
use crate::search::step::{Carried, Iterate, Move, Rule, Step, Variable};

/// The share of the promised decrease that a trial must deliver.
const ARMIJO: f64 = 1e-4;
/// A line search that shrinks below this length has been misled by the history, which is then forgotten.
const SHORTEST: f64 = 1e-4;
/// Where there is no curvature to go by, the length doubles up to this.
const LONGEST: f64 = 1e9;

/// One part for each variable.
type Vector<'g> = Vec<Value<'g>>;

/// A past step `s`, the change `y` of the gradient over it, and `1 / s·y`, which is 0 in an empty slot.
struct Pair<'g> {
    s: Vector<'g>,
    y: Vector<'g>,
    rho: Value<'g>,
}

/// State with a part for each variable.
struct CarriedVector<'g> {
    parts: Vec<Carried<'g>>,
    now: Vector<'g>,
}

impl<'g> CarriedVector<'g> {
    fn zeros(step: &mut Step<'g>, name: &str, variables: &[Variable<'g>]) -> Self {
        let parts =
            Vec::from_iter(variables.iter().map(|x| step.zeros(format!("{name}/{}", x.name), &x.value.shape())));
        Self { now: parts.iter().map(|part| **part).collect(), parts }
    }

    /// Takes `new` in the rows where `condition` holds, and returns the result.
    fn replace(&self, step: &mut Step<'g>, condition: Value<'g>, new: &[Value<'g>]) -> Vector<'g> {
        let next = zip(new, &self.now, |new, old| step.rows.select(condition, new, old));
        self.parts.iter().zip(&next).for_each(|(&part, &next)| step.set(part, next));
        next
    }
}

impl<'g> Rule<'g> for Lbfgs {
    fn propose(&self, step: &mut Step<'g>, rate: Value<'g>, loss: Value<'g>, variables: &[Variable<'g>]) -> Move<'g> {
        let rows = step.rows;
        let Iterate { points: trial, gradients: trial_gradient, .. } = Iterate::at(variables, loss);
        let old_x = CarriedVector::zeros(step, "lbfgs/point", variables);
        let old_gradient = CarriedVector::zeros(step, "lbfgs/gradient", variables);
        let searching = step.memory("lbfgs/searching");
        let old_loss = step.number("lbfgs/loss");
        let old_length = step.number("lbfgs/length");
        let old_scale = step.number("lbfgs/scale");
        let first = searching.equal(0.0);

        let s = zip(&trial, &old_x.now, |new, old| new - old);
        let promised = dot(rows, &old_gradient.now, &s).min(0.0);
        let finite = (loss + dot(rows, &trial_gradient, &s)).non_finite().equal(0.0);
        let accept = step.while_running(first.max(finite.gate(loss.less_or_equal(*old_loss + ARMIJO * promised))));
        let x = old_x.replace(step, accept, &trial);
        let gradient = old_gradient.replace(step, accept, &trial_gradient);
        let unblocked = |vector: &[Value<'g>]| -> Vector<'g> {
            (0..x.len()).map(|i| variables[i].region.unblocked(x[i], gradient[i], vector[i])).collect()
        };

        let y = unblocked(&zip(&trial_gradient, &old_gradient.now, |new, old| new - old));
        let sy = dot(rows, &s, &y);
        let yy = dot(rows, &y, &preconditioned(step, variables, &y));
        let curved = sy.greater(0.0).gate((1.0 / sy + sy / yy + yy).non_finite().equal(0.0));
        let remember = searching.gate(accept.gate(curved));
        // The minimum of the parabola through both losses with the promised slope.
        let shrink = -promised / (2.0 * (loss - *old_loss - promised));
        let shorter = *old_length * finite.gate(shrink.greater(0.1)).select(shrink.min(0.5), 0.1);
        let forget = accept.select(first, shorter.less(SHORTEST));
        let history = self.remember(step, variables, Pair { s, y, rho: 1.0 / sy }, remember, forget);

        let slope = unblocked(&gradient);
        let steepest = variables
            .iter()
            .zip(&slope)
            .map(|(x, part)| rows.maximum(step.in_units(x, part.abs())))
            .reduce(|a, b| a.max(b));
        let first_scale = rate / steepest.unwrap_or(rate).max(1e-30);
        let scale = first.select(first_scale, remember.select(sy / yy, *old_scale));
        let longer = (2.0 * *old_length).min(LONGEST);
        let length = first.max(remember).select(1.0, accept.select(longer, shorter.max(1e-30)));
        let direction = unblocked(&two_loops(step, variables, &history, slope, scale));

        let loss = accept.select(loss, *old_loss);
        step.set(searching, loss.graph.scalar(1.0));
        step.set(old_loss, loss);
        step.set(old_length, length);
        step.set(old_scale, scale);
        Move {
            next: zip(&x, &direction, |x, direction| x - rows.scale(length, direction)),
            iterate: Iterate {
                points: old_x.parts.iter().map(|part| part.stored).collect(),
                loss,
                gradients: gradient,
            },
        }
    }
}

impl Lbfgs {
    /// The history after this step, newest first. Rows `push` the new `pair` onto it, `clear` it, or leave it.
    fn remember<'g>(
        &self,
        step: &mut Step<'g>,
        variables: &[Variable<'g>],
        pair: Pair<'g>,
        push: Value<'g>,
        clear: Value<'g>,
    ) -> Vec<Pair<'g>> {
        let mut newer = pair;
        let slot = |age| {
            let s = CarriedVector::zeros(step, &format!("lbfgs/{age}/s"), variables);
            let y = CarriedVector::zeros(step, &format!("lbfgs/{age}/y"), variables);
            let rho = step.number(format!("lbfgs/{age}/rho"));
            let next = Pair {
                s: s.replace(step, push, &newer.s),
                y: y.replace(step, push, &newer.y),
                rho: clear.select(0.0, push.select(newer.rho, *rho)),
            };
            step.set(rho, next.rho);
            newer = Pair { s: s.now, y: y.now, rho: *rho };
            next
        };
        (0..self.history).map(slot).collect()
    }
}

/// The estimate of the inverse Hessian times `q`, by Nocedal's recursion from `scale` times the squared units.
fn two_loops<'g>(
    step: &Step<'g>,
    variables: &[Variable<'g>],
    history: &[Pair<'g>],
    mut q: Vector<'g>,
    scale: Value<'g>,
) -> Vector<'g> {
    let rows = step.rows;
    let mut alphas = Vec::new();
    for Pair { s, y, rho } in history {
        let alpha = *rho * dot(rows, s, &q);
        q = zip(&q, y, |q, y| q - rows.scale(alpha, y));
        alphas.push(alpha);
    }
    let mut r: Vector = preconditioned(step, variables, &q).into_iter().map(|q| rows.scale(scale, q)).collect();
    for (Pair { s, y, rho }, alpha) in history.iter().zip(alphas).rev() {
        let weight = alpha - *rho * dot(rows, y, &r);
        r = zip(&r, s, |r, s| r + rows.scale(weight, s));
    }
    r
}

fn preconditioned<'g>(step: &Step<'g>, variables: &[Variable<'g>], slope: &[Value<'g>]) -> Vector<'g> {
    variables.iter().zip(slope).map(|(x, &part)| step.in_square_units(x, part)).collect()
}

fn zip<'g>(a: &[Value<'g>], b: &[Value<'g>], mut each: impl FnMut(Value<'g>, Value<'g>) -> Value<'g>) -> Vector<'g> {
    a.iter().zip(b).map(|(&a, &b)| each(a, b)).collect()
}

/// A number for each row. The vectors must have a part.
fn dot<'g>(rows: Rows, a: &[Value<'g>], b: &[Value<'g>]) -> Value<'g> {
    let parts = zip(a, b, |a, b| rows.sum(a * b));
    parts[1..].iter().fold(parts[0], |sum, &part| sum + part)
}
