//! Takes a design from the search's float32 to one that meets its conditions by the float64 interpreter.

use super::aim::Aim;
use super::problem::Problem;
use super::space::Space;
use crate::autodiff::backward;
use crate::error::Result;
use crate::graph::Value;
use crate::reference;

/// A condition holds to this share of its right side, or of 1.
const TOLERANCE: f64 = 1e-5;

/// Newton's steps towards the conditions, and the sweeps over their tangent planes in each.
const STEPS: usize = 12;
const SWEEPS: usize = 300;

/// A variable that lies within one of these shares of its range from a limit, or from the row's value, goes there.
/// The next share is tried if the conditions then cannot be met.
const SNAPS: [f64; 2] = [1e-3, 0.0];

/// A design with the results of [`Problem::function`].
#[derive(Clone)]
pub(super) struct Checked {
    pub point: Vec<f64>,
    pub results: Vec<f64>,
}

pub(super) struct Checker<'a, 'g> {
    problem: &'a Problem<'g>,
    space: &'a Space,
    /// The gradient of the results weighted by the seed.
    seed: Value<'g>,
    gradient: Option<Value<'g>>,
}

impl<'a, 'g> Checker<'a, 'g> {
    pub fn new(problem: &'a Problem<'g>, space: &'a Space) -> Self {
        let (x, y) = (problem.function.x, problem.function.y);
        let seed = x.graph.input(&y.shape());
        Self { problem, space, seed, gradient: backward(y, seed, &[x])[0] }
    }

    /// The conditions that a design misses, each with the amount.
    pub fn missed(&self, design: &Checked) -> Vec<(usize, f64)> {
        let shortfalls = self.problem.shortfalls(&design.results).enumerate();
        shortfalls.filter(|&(condition, shortfall)| shortfall > self.tolerance(design, condition)).collect()
    }

    /// `point`, moved as little as it takes to meet the conditions. If that fails, it comes back as it is.
    /// `row` has the values that the aim is near to, with all their digits.
    pub fn settle(&self, aim: &Aim, row: &[f64], point: &[f32]) -> Result<Checked> {
        let axes = &self.space.axes;
        let mut unmoved = None;
        for snap in SNAPS {
            let mut movable = Vec::new();
            let mut exact = Vec::new();
            for (at, (axis, &x)) in axes.iter().zip(point).enumerate() {
                let is_close =
                    |anchor: &&f64| **anchor as f32 == x || (f64::from(x) - **anchor).abs() <= snap * axis.range();
                let is_held = aim.bounds.low[at] == aim.bounds.high[at];
                let given = row.get(at).filter(|&&given| is_held || (axis.limits[0]..=axis.limits[1]).contains(&given));
                let anchor = given.into_iter().chain(&axis.limits).find(is_close).filter(|_| axis.is_real());
                exact.push(anchor.copied().unwrap_or(x.into()));
                movable.push(axis.is_real() && !is_held && (anchor.is_none() || snap == 0.0));
            }
            let start = self.evaluate(exact)?;
            let restored = self.restore(start.clone(), &movable)?;
            if self.missed(&restored).is_empty() {
                return self.shortened(restored, &start.point, row);
            }
            unmoved = Some(start);
        }
        unmoved.map_or_else(|| self.evaluate(point.iter().map(|&x| x.into()).collect()), Ok)
    }

    /// The design with no more digits than float32 has, if it then still meets the conditions.
    fn shortened(&self, design: Checked, start: &[f64], row: &[f64]) -> Result<Checked> {
        let short = |(at, &x): (usize, &f64)| {
            let [low, high] = self.space.axes[at].limits;
            let is_given = x == start[at] && (x == low || x == high || row.get(at) == Some(&x));
            if is_given { x } else { (x as f32).to_string().parse().unwrap_or(x).clamp(low, high) }
        };
        let shorter = self.evaluate(design.point.iter().enumerate().map(short).collect())?;
        Ok(if self.missed(&shorter).is_empty() { shorter } else { design })
    }

    fn tolerance(&self, design: &Checked, condition: usize) -> f64 {
        TOLERANCE * design.results[self.problem.right_sides.start + condition].abs().max(1.0)
    }

    fn evaluate(&self, point: Vec<f64>) -> Result<Checked> {
        let function = self.problem.function;
        Ok(Checked { results: reference::evaluate(&[function.y], &[(function.x, point.clone())])?.remove(0), point })
    }

    /// Newton's method on the conditions that fail, and on those that have failed on the way.
    fn restore(&self, mut design: Checked, movable: &[bool]) -> Result<Checked> {
        let Self { problem, space, .. } = *self;
        let Some(gradient) = self.gradient else { return Ok(design) };
        let mut is_tight = problem.equalities.clone();
        for _ in 0..STEPS {
            // The tolerance is only a promise. Where it can, the design comes much closer.
            let aims_at = |condition: usize| 1e-4 * self.tolerance(&design, condition);
            let fails: Vec<_> =
                problem.shortfalls(&design.results).enumerate().map(|(i, shortfall)| shortfall > aims_at(i)).collect();
            if !fails.contains(&true) {
                break;
            }
            is_tight.iter_mut().zip(fails).for_each(|(is_tight, fails)| *is_tight |= fails);
            let mut planes = Vec::new();
            for condition in (0..is_tight.len()).filter(|&condition| is_tight[condition]) {
                let result = problem.excesses.start + condition;
                let seed = (0..self.seed.len()).map(|other| f64::from(other == result)).collect();
                let mut slopes =
                    reference::evaluate(&[gradient], &[(problem.function.x, design.point.clone()), (self.seed, seed)])?
                        .remove(0);
                slopes.iter_mut().zip(movable).filter(|(_, movable)| !**movable).for_each(|(slope, _)| *slope = 0.0);
                planes.push(Plane {
                    excess: design.results[result],
                    slopes,
                    is_equality: problem.equalities[condition],
                });
            }
            let mut point = design.point.clone();
            for plane in planes.iter().cycle().take(SWEEPS * planes.len()) {
                plane.project(&mut point, &design.point, space);
            }
            if point == design.point {
                break;
            }
            design = self.evaluate(point)?;
        }
        Ok(design)
    }
}

/// A condition as it is to first order around a design.
struct Plane {
    excess: f64,
    slopes: Vec<f64>,
    is_equality: bool,
}

impl Plane {
    /// Moves `point` onto the right side by the shortest way, in units of the ranges, that the limits leave open.
    fn project(&self, point: &mut [f64], around: &[f64], space: &Space) {
        let change: f64 =
            self.slopes.iter().zip(point.iter().zip(around)).map(|(slope, (x, from))| slope * (x - from)).sum();
        let excess = self.excess + change;
        let direction = |at: usize, x: f64| {
            let (axis, slope) = (&space.axes[at], self.slopes[at]);
            let is_blocked = x == axis.limits[usize::from(slope * excess < 0.0)];
            if is_blocked { 0.0 } else { slope * axis.range().powi(2) }
        };
        let length = excess / point.iter().enumerate().map(|(at, &x)| self.slopes[at] * direction(at, x)).sum::<f64>();
        if !length.is_finite() || excess <= 0.0 && !self.is_equality {
            return;
        }
        for (at, x) in point.iter_mut().enumerate().filter(|(at, _)| self.slopes[*at] != 0.0) {
            *x = (*x - length * direction(at, *x)).clamp(space.axes[at].limits[0], space.axes[at].limits[1]);
        }
    }
}
