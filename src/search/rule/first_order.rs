//! Adam, gradient descent and signed steps.

use super::optimizer::{Adam, Sgd, Sign};
use crate::graph::{Func, Value};
use crate::search::step::{Iterate, Move, Rule, Step, Variable};

impl<'g> Rule<'g> for Adam {
    /// The bias corrections are folded into the step size and epsilon.
    fn propose(&self, step: &mut Step<'g>, rate: Value<'g>, loss: Value<'g>, variables: &[Variable<'g>]) -> Move<'g> {
        let graph = loss.graph;
        let rows = step.rows;
        let count = step.count("adam/step");
        // 1 − βᵗ, which a subtraction would leave with three digits in the first steps.
        let correction = |beta: f64| -(count * beta.ln().max(-100.0)).expm1();
        let root = correction(self.beta2).sqrt();
        let size = rate * root / correction(self.beta1);
        let epsilon = if self.keras { graph.scalar(self.epsilon) } else { root * self.epsilon };
        let average = |step: &mut Step<'g>, name: String, new: Value<'g>, beta: f64| {
            let old = step.zeros(name, &new.shape());
            let average = graph.map(Func::Moment, &[*old, new, graph.scalar(1.0 - beta)]);
            step.set(old, average);
            average
        };
        let next = |x: &Variable<'g>| {
            let mean = average(step, format!("adam/mean/{}", x.name), x.gradient, self.beta1);
            let square = average(step, format!("adam/square/{}", x.name), x.gradient.square(), self.beta2);
            let epsilon = rows.along(epsilon, mean);
            let epsilon = step.unit(x).map_or(epsilon, |unit| epsilon / unit);
            x.value - rows.scale(size, step.in_units(x, graph.map(Func::AdamDirection, &[mean, square, epsilon])))
        };
        Move { next: variables.iter().map(next).collect(), iterate: Iterate::at(variables, loss) }
    }
}

impl<'g> Rule<'g> for Sgd {
    fn propose(&self, step: &mut Step<'g>, rate: Value<'g>, loss: Value<'g>, variables: &[Variable<'g>]) -> Move<'g> {
        let next = |x: &Variable<'g>| {
            let mut velocity = x.gradient;
            if self.momentum != 0.0 {
                let old = step.zeros(format!("sgd/velocity/{}", x.name), &x.gradient.shape());
                velocity = *old * self.momentum + x.gradient;
                step.set(old, velocity);
            }
            x.value - step.rows.scale(rate, step.in_square_units(x, velocity))
        };
        Move { next: variables.iter().map(next).collect(), iterate: Iterate::at(variables, loss) }
    }
}

impl<'g> Rule<'g> for Sign {
    fn propose(&self, step: &mut Step<'g>, rate: Value<'g>, loss: Value<'g>, variables: &[Variable<'g>]) -> Move<'g> {
        let next = variables.iter().map(|x| x.value - step.rows.scale(rate, step.in_units(x, x.gradient.sign())));
        Move { next: next.collect(), iterate: Iterate::at(variables, loss) }
    }
}
