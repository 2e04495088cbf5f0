//! L-BFGS with one gradient evaluation a step and no branches.
//!
//! The free inputs hold a trial point. A step accepts it as the new iterate if the loss fell enough (Armijo's
//! rule), and then remembers the curvature along the way there. Otherwise the next trial is nearer. Constraints
//! are met by projecting each trial, after the directions that they block have been left out.

use super::optimizer::Lbfgs;
use super::rules::{Free, Iterate, advance};
use crate::graph::{Program, Value};

/// The share of the promised decrease that a trial must deliver.
const ARMIJO: f64 = 1e-4;
/// A line search that shrinks below this length has been misled by the history, which is then forgotten.
const SHORTEST: f64 = 1e-4;
/// Where there is no curvature to go by, the length doubles up to this.
const LONGEST: f64 = 1e9;

/// One part for each free input.
type Vector<'g> = Vec<Value<'g>>;

/// A past step `s`, the change `y` of the gradient over it, and `1 / s·y`, which is 0 in an empty slot.
#[derive(Clone)]
struct Pair<'g> {
    s: Vector<'g>,
    y: Vector<'g>,
    rho: Value<'g>,
}

impl Lbfgs {
    pub(super) fn update<'g>(
        &self,
        program: &mut Program<'g>,
        rate: Value<'g>,
        loss: Value<'g>,
        free: &[Free<'g>],
    ) -> Iterate<'g> {
        let graph = program.graph;
        let (trial, trial_gradient): (Vector, Vector) = free.iter().map(|x| (x.value, x.gradient)).unzip();
        let old_x = state_like(program, "lbfgs/point", free);
        let old_gradient = state_like(program, "lbfgs/gradient", free);
        let searching = program.state("lbfgs/searching", &[]);
        let old_loss = program.state("lbfgs/loss", &[]);
        let old_length = program.state("lbfgs/length", &[]);
        let old_scale = program.state("lbfgs/scale", &[]);
        let first = searching.equal(0.0);

        let s = zip(&trial, &old_x, |new, old| new - old);
        let promised = dot(&old_gradient, &s).min(0.0);
        let finite = (loss + dot(&trial_gradient, &s)).non_finite().equal(0.0);
        let accept = first.max(finite.gate(loss.less_or_equal(old_loss + ARMIJO * promised)));
        let x = zip(&trial, &old_x, |new, old| accept.select(new, old));
        let gradient = zip(&trial_gradient, &old_gradient, |new, old| accept.select(new, old));
        let unblocked = |vector: &[Value<'g>]| -> Vector<'g> {
            (0..free.len()).map(|i| free[i].region.unblocked(x[i], gradient[i], vector[i])).collect()
        };

        let y = unblocked(&zip(&trial_gradient, &old_gradient, |new, old| new - old));
        let (sy, yy) = (dot(&s, &y), dot(&y, &y));
        let curved = sy.greater(0.0).gate((1.0 / sy + sy / yy + yy).non_finite().equal(0.0));
        let remember = searching.gate(accept.gate(curved));
        // The minimum of the parabola through both losses with the promised slope.
        let shrink = -promised / (2.0 * (loss - old_loss - promised));
        let shorter = old_length * finite.gate(shrink.greater(0.1)).select(shrink.min(0.5), 0.1);
        let forget = accept.select(first, shorter.less(SHORTEST));
        let history = self.remember(program, free, Pair { s, y, rho: 1.0 / sy }, remember, forget);

        let slope = unblocked(&gradient);
        let steepest = slope.iter().map(|g| g.abs().maximum(&g.axes(0)).reshape(&[])).reduce(|a, b| a.max(b));
        let first_scale = rate / steepest.unwrap_or(rate).max(1e-30);
        let scale = first.select(first_scale, remember.select(sy / yy, old_scale));
        let length =
            first.max(remember).select(1.0, accept.select((2.0 * old_length).min(LONGEST), shorter.max(1e-30)));
        let direction = unblocked(&two_loops(&history, slope, scale));

        for (i, part) in free.iter().enumerate() {
            program.update(part.value, part.region.project(x[i] - length * direction[i]));
            program.update(old_x[i], x[i]);
            program.update(old_gradient[i], gradient[i]);
        }
        let loss = accept.select(loss, old_loss);
        for (state, next) in
            [(searching, graph.scalar(1.0)), (old_loss, loss), (old_length, length), (old_scale, scale)]
        {
            program.update(state, next);
        }
        Iterate { values: old_x, loss, gradients: gradient, searching: Some(searching.port()) }
    }

    /// The history after this step, newest first.
    fn remember<'g>(
        &self,
        program: &mut Program<'g>,
        free: &[Free<'g>],
        pair: Pair<'g>,
        push: Value<'g>,
        clear: Value<'g>,
    ) -> Vec<Pair<'g>> {
        let mut newer = pair;
        let slot = |age| {
            let mut old = Pair {
                s: state_like(program, &format!("lbfgs/{age}/s"), free),
                y: state_like(program, &format!("lbfgs/{age}/y"), free),
                rho: newer.rho,
            };
            let rho = advance(program, format!("lbfgs/{age}/rho"), &[], |rho| {
                old.rho = rho;
                clear.select(0.0, push.select(newer.rho, rho))
            });
            let [s, y] = [(&newer.s, &old.s), (&newer.y, &old.y)].map(|(newer, old)| {
                zip(newer, old, |newer, old| {
                    program.update(old, push.select(newer, old));
                    push.select(newer, old)
                })
            });
            newer = old;
            Pair { s, y, rho }
        };
        (0..self.history).map(slot).collect()
    }
}

/// The estimate of the inverse Hessian times `q`, by Nocedal's recursion from `scale` times the identity.
fn two_loops<'g>(history: &[Pair<'g>], mut q: Vector<'g>, scale: Value<'g>) -> Vector<'g> {
    let mut alphas = Vec::new();
    for Pair { s, y, rho } in history {
        let alpha = *rho * dot(s, &q);
        q = zip(&q, y, |q, y| q - alpha * y);
        alphas.push(alpha);
    }
    let mut r: Vector = q.iter().map(|&q| scale * q).collect();
    for (Pair { s, y, rho }, alpha) in history.iter().zip(alphas).rev() {
        let weight = alpha - *rho * dot(y, &r);
        r = zip(&r, s, |r, s| r + weight * s);
    }
    r
}

fn state_like<'g>(program: &mut Program<'g>, name: &str, free: &[Free<'g>]) -> Vector<'g> {
    free.iter().map(|x| program.state(format!("{name}/{}", x.name), &x.value.shape())).collect()
}

fn zip<'g>(a: &[Value<'g>], b: &[Value<'g>], mut each: impl FnMut(Value<'g>, Value<'g>) -> Value<'g>) -> Vector<'g> {
    a.iter().zip(b).map(|(&a, &b)| each(a, b)).collect()
}

/// The vectors must have a part.
fn dot<'g>(a: &[Value<'g>], b: &[Value<'g>]) -> Value<'g> {
    let parts = zip(a, b, |a, b| (a * b).total());
    parts[1..].iter().fold(parts[0], |sum, &part| sum + part)
}
