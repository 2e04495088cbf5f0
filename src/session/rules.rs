//! Update rules as graph nodes over state tensors, so that each is written once for every back end.

use super::optimizer::{Adam, Optimizer, Sgd};
use super::region::Region;
use crate::graph::{Func, Port, Program, Value};

/// An input of the program that a rule moves.
pub(crate) struct Free<'g> {
    /// A checkpoint keeps the input, and the rule's state for it, under names that end in this.
    pub name: String,
    pub value: Value<'g>,
    /// The gradient of the loss, which is minimised.
    pub gradient: Value<'g>,
    pub region: Region<'g>,
}

/// Where a rule stands. With a line search, the free inputs hold the next trial point, which is no result.
pub(crate) struct Iterate<'g> {
    /// For each free input, the input that holds its result once a step has been taken.
    pub values: Vec<Value<'g>>,
    /// The loss and the gradients for the trace. They leave out trial points that were rejected.
    pub loss: Value<'g>,
    pub gradients: Vec<Value<'g>>,
    /// Writing 0 here makes a line search start afresh from the free inputs, as it must when the loss is changed.
    pub searching: Option<Port>,
}

impl Optimizer {
    /// Adds the rule's state, which starts as zeros, and the updates of that state and of `free` to `program`.
    /// `rate` is the learning rate: make it an input, so that it can change, or a schedule.
    pub(crate) fn update<'g>(
        &self,
        program: &mut Program<'g>,
        rate: Value<'g>,
        loss: Value<'g>,
        free: &[Free<'g>],
    ) -> Iterate<'g> {
        for x in free {
            program.name(format!("input/{}", x.name), x.value);
        }
        let gradients: Vec<_> = free.iter().map(|x| x.gradient).collect();
        let moves = match self {
            Self::Lbfgs(rule) => return rule.update(program, rate, loss, free),
            Self::Adam(rule) => rule.moves(program, rate, free),
            Self::Sgd(rule) => free.iter().map(|x| rate * rule.velocity(program, x)).collect(),
            Self::Sign(_) => gradients.iter().map(|gradient| rate * gradient.sign()).collect(),
        };
        for (x, step) in free.iter().zip(moves) {
            program.update(x.value, x.region.project(x.value - step));
        }
        Iterate { values: free.iter().map(|x| x.value).collect(), loss, gradients, searching: None }
    }
}

impl Adam {
    /// What to subtract from each free input. The bias corrections are folded into the step size and epsilon.
    fn moves<'g>(&self, program: &mut Program<'g>, rate: Value<'g>, free: &[Free<'g>]) -> Vec<Value<'g>> {
        let graph = program.graph;
        let step = advance(program, "adam/step", &[], |taken| taken + 1.0);
        // 1 − βᵗ, which a subtraction would leave with three digits in the first steps.
        let correction = |beta: f64| -(step * beta.ln().max(-100.0)).expm1();
        let root = correction(self.beta2).sqrt();
        let size = rate * root / correction(self.beta1);
        let epsilon = if self.keras { graph.scalar(self.epsilon) } else { root * self.epsilon };
        let mut average = |name: String, new: Value<'g>, beta: f64| {
            advance(program, name, &new.shape(), |old| graph.map(Func::Moment, &[old, new, graph.scalar(1.0 - beta)]))
        };
        let direction = |x: &Free<'g>| {
            let mean = average(format!("adam/mean/{}", x.name), x.gradient, self.beta1);
            let square = average(format!("adam/square/{}", x.name), x.gradient.square(), self.beta2);
            size * graph.map(Func::AdamDirection, &[mean, square, epsilon])
        };
        free.iter().map(direction).collect()
    }
}

impl Sgd {
    fn velocity<'g>(&self, program: &mut Program<'g>, x: &Free<'g>) -> Value<'g> {
        if self.momentum == 0.0 {
            return x.gradient;
        }
        let name = format!("sgd/velocity/{}", x.name);
        advance(program, name, &x.gradient.shape(), |old| old * self.momentum + x.gradient)
    }
}

/// Adds a state that starts as zeros and becomes `next(state)` in each step. Returns that next value.
pub(crate) fn advance<'g>(
    program: &mut Program<'g>,
    name: impl Into<String>,
    shape: &[usize],
    next: impl FnOnce(Value<'g>) -> Value<'g>,
) -> Value<'g> {
    let state = program.state(name, shape);
    let next = next(state);
    program.update(state, next);
    next
}
