//! One step of an optimisation as a program: forward, backward, update, constraints and logs.

use std::collections::BTreeMap;

use super::job::Lowered;
use super::optimize::Rule;
use super::region::{Ball, Region};
use super::rules::Free;
use super::stepper::Trace;
use super::{Optimizer, Side};
use crate::graph::{Port, Program, Value};

/// The ports through which the host reaches a step.
pub(super) struct Step {
    pub trace: Trace,
    pub rate: Port,
    pub free: BTreeMap<String, FreePorts>,
    /// Writing 0 to these makes the step forget what it knew of the loss: the line search and the best value.
    pub memories: Vec<Port>,
}

#[derive(Clone, Copy)]
pub(super) struct FreePorts {
    /// What the model reads.
    pub input: Port,
    /// Where the rule stands, once it has taken a step.
    pub iterate: Port,
    pub best: Option<Port>,
    /// The start, which the balls lie around.
    pub center: Option<Port>,
    pub linf: Option<Port>,
    pub l2: Option<Port>,
    /// The sides of the bounds that are numbers.
    pub sides: [Option<Port>; 2],
}

impl Step {
    /// The ports that hold settings, such as the rate and the radii, start as zeros: the host must write them.
    pub fn build<'g>(job: &Lowered<'g>, rule: &Rule) -> (Program<'g>, Self) {
        let (graph, mut program) = (job.graph, job.program());
        let (mut free, mut ports) = (Vec::new(), Vec::new());
        for (name, gradient) in job.wrt.iter().zip(job.gradients(rule.sign)) {
            let value = job.values[name];
            if value.is_constant() {
                continue;
            }
            let constraints = rule.constraints.get(name).cloned().unwrap_or_default();
            let center = constraints.linf.or(constraints.l2).map(|_| program.zeros(&value.shape()));
            let [linf, l2] = [constraints.linf, constraints.l2]
                .map(|radius| radius.and(center).map(|center| Ball { center, radius: program.zeros(&[]) }));
            let mut sides = [None; 2];
            let bounds = constraints.bounds.map(|bounds| {
                [0, 1].map(|i| match &bounds[i] {
                    Side::Array(array) => job.values[array],
                    Side::Number(_) => *sides[i].insert(program.zeros(&[])),
                })
            });
            let gradient = gradient.unwrap_or_else(|| graph.full(&value.shape(), 0.0));
            free.push(Free { name: name.clone(), value, gradient, region: Region { linf, l2, bounds } });
            let [linf, l2] = [linf, l2].map(|ball| ball.map(|ball| ball.radius.port()));
            let (input, center, sides) = (value.port(), center.map(Value::port), sides.map(|x| x.map(Value::port)));
            ports.push((name.clone(), FreePorts { input, iterate: input, best: None, center, linf, l2, sides }));
        }

        let signed = |value: Value<'g>| if rule.sign < 0.0 { -value } else { value };
        let (rate, loss) = (program.zeros(&[]), signed(job.roots[0]));
        let iterate = rule.optimizer.update(&mut program, rate, loss, &free);
        let shown = if iterate.loss == loss { job.roots[0] } else { signed(iterate.loss) };
        let trace = Trace::new(&mut program, shown, &iterate.gradients);
        let mut memories: Vec<_> = iterate.searching.into_iter().collect();
        for ((_, ports), value) in ports.iter_mut().zip(&iterate.values) {
            ports.iterate = value.port();
        }
        // The iterate of a line search is its best point already.
        if rule.keep_best && !matches!(rule.optimizer, Optimizer::Lbfgs(_)) {
            let (better, seen) = improves(&mut program, loss);
            memories.push(seen);
            for ((_, ports), x) in ports.iter_mut().zip(&free) {
                let best = program.state(format!("best/point/{}", x.name), &x.value.shape());
                program.update(best, better.select(x.value, best));
                ports.best = Some(best.port());
            }
        }
        (program, Self { trace, rate: rate.port(), free: ports.into_iter().collect(), memories })
    }
}

/// Whether `loss` is the lowest so far, and the port that says whether there has been one.
fn improves<'g>(program: &mut Program<'g>, loss: Value<'g>) -> (Value<'g>, Port) {
    let seen = program.state("best/seen", &[]);
    let lowest = program.state("best/loss", &[]);
    let better = seen.select(loss.less(lowest), 1.0);
    program.update(seen, program.graph.scalar(1.0));
    program.update(lowest, better.select(loss, lowest));
    (better, seen.port())
}
