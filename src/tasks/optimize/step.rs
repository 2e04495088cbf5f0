//! An optimisation's settings, and the step of a search that they make of a job.

use std::collections::BTreeMap;

use super::constraints::{Constraints, Side};
use crate::graph::{Port, Program, Value};
use crate::search::job::Lowered;
use crate::search::{Ball, Keep, Optimizer, Region, Rows, Step, Traced, Variable};

/// How a step follows from the gradient.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    /// The goal times this is minimised.
    pub sign: f64,
    pub optimizer: Optimizer,
    pub constraints: BTreeMap<String, Constraints>,
    pub keep_best: bool,
    pub tolerance: Option<f64>,
    /// Whether the rate is in each element's own units. `None`, where the caller has chosen nothing, means that it is.
    pub fits_rate: Option<bool>,
}

/// What the rows of the search are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grouping {
    /// The whole job is one.
    Whole,
    /// Each sample is one. The job's last root holds their losses.
    BySample,
}

impl Grouping {
    /// A loss for each row.
    pub fn losses<'g>(self, job: &Lowered<'g>) -> Value<'g> {
        job.roots[if self == Self::BySample { job.roots.len() - 1 } else { 0 }]
    }
}

/// The ports through which the host reaches a step.
pub(super) struct Ports {
    pub rate: Port,
    pub free: BTreeMap<String, FreePorts>,
}

#[derive(Clone, Copy)]
pub(super) struct FreePorts {
    /// What the model reads.
    pub input: Port,
    /// Where the rule stands, once it has taken a step.
    pub iterate: Port,
    /// The best point if that is asked for, else the last one with a finite loss if rows can end.
    pub kept: Option<Port>,
    /// The start, which the balls lie around.
    pub center: Option<Port>,
    pub linf: Option<Port>,
    pub l2: Option<Port>,
    /// The sides of the bounds that are numbers.
    pub sides: [Option<Port>; 2],
    /// What the rate is multiplied by for each element.
    pub units: Option<Port>,
}

impl Settings {
    /// Whether the result may be a point that was evaluated earlier, as the best iterate and that of a line search are.
    pub fn keeps_earlier_points(&self) -> bool {
        self.keep_best || matches!(self.optimizer, Optimizer::Lbfgs(_))
    }

    /// The ports that hold settings, such as the rate and the radii, start as zeros: the host must write them.
    pub fn step<'g>(&self, job: &Lowered<'g>, grouping: Grouping) -> (Traced<'g>, Ports) {
        let goal = grouping.losses(job);
        let rows = Rows { count: goal.len() };
        let rows_end = grouping == Grouping::BySample || self.tolerance.is_some();
        let mut step = if rows_end { Step::apart(job.program(), rows) } else { Step::together(job.program()) };

        let mut variables = Vec::new();
        let mut ports = Vec::new();
        for (name, gradient) in job.wrt.iter().zip(job.gradients(self.sign)) {
            let value = job.values[name];
            if !value.is_constant() {
                let (region, mut own_ports) = self.region(&mut step.program, job, name);
                own_ports.units = self.units(name, &job.inputs).map(|_| step.measure(name, &value.shape()));
                let gradient = gradient.unwrap_or_else(|| job.graph.full(&value.shape(), 0.0));
                variables.push(Variable { name: name.clone(), value, gradient, region });
                ports.push(own_ports);
            }
        }

        let signed = |value: Value<'g>| if self.sign < 0.0 { -value } else { value };
        let goal = goal.reshape(&rows.shape());
        let loss = signed(goal);
        let rate = step.program.zeros(&[]);
        let iterate = step.descend(&self.optimizer, rate, loss, &variables);
        ports.iter_mut().zip(&iterate.points).for_each(|(ports, point)| ports.iterate = point.port());
        // The iterate of a line search is its best point already, and a finite one.
        if (self.keep_best || rows_end) && !matches!(self.optimizer, Optimizer::Lbfgs(_)) {
            let points: Vec<_> = variables.iter().map(|x| (format!("point/{}", x.name), x.value)).collect();
            let kept = step.keep(if self.keep_best { Keep::Best } else { Keep::LastFinite }, loss, &points);
            ports.iter_mut().zip(kept.values).for_each(|(ports, kept)| ports.kept = Some(kept));
        }
        let settled = self.tolerance.map(|tolerance| step.settled(iterate.loss, tolerance));
        let shown = if iterate.loss == loss { goal } else { signed(iterate.loss) };
        let free = variables.into_iter().map(|x| x.name).zip(ports).collect();
        (step.trace(&iterate, shown, settled), Ports { rate: rate.port(), free })
    }

    /// Where the input `name` may go.
    fn region<'g>(&self, program: &mut Program<'g>, job: &Lowered<'g>, name: &str) -> (Region<'g>, FreePorts) {
        let input = job.values[name];
        let constraints = self.constraints.get(name).cloned().unwrap_or_default();
        let center = constraints.linf.or(constraints.l2).map(|_| program.zeros(&input.shape()));
        let mut ball =
            |radius: Option<f32>| radius.and(center).map(|center| Ball { center, radius: program.zeros(&[]) });
        let linf = ball(constraints.linf);
        let l2 = ball(constraints.l2);
        let mut sides = [None; 2];
        let bounds = constraints.bounds.map(|bounds| {
            [0, 1].map(|end| match &bounds[end] {
                Side::Array(array) => job.values[array],
                Side::Number(_) | Side::Double(_) => *sides[end].insert(program.zeros(&[])),
            })
        });
        let ports = FreePorts {
            input: input.port(),
            iterate: input.port(),
            kept: None,
            center: center.map(Value::port),
            linf: linf.map(|ball| ball.radius.port()),
            l2: l2.map(|ball| ball.radius.port()),
            sides: sides.map(|side| side.map(Value::port)),
            units: None,
        };
        (Region { linf, l2, bounds, ..Region::default() }, ports)
    }
}
