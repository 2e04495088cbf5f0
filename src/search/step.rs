//! Builds one step of a search: its named state, the move of its variables, its best points and the end of its rows.

use std::ops::Deref;

use super::region::Region;
use super::rows::Rows;
use crate::error::error;
use crate::graph::{Port, Program, Value};

/// The steps for which a row's loss must stay within the tolerance. A line search may reject several trials on end.
const CALM_STEPS: f64 = 10.0;

/// Whether a row has ended, and why. A checkpoint stores these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Running = 0,
    /// It has met its task's own condition.
    Done = 1,
    LossNotFinite = 2,
    GradientNotFinite = 3,
}

impl Status {
    pub fn from_number(number: f32) -> Self {
        let ended = [Self::Done, Self::LossNotFinite, Self::GradientNotFinite];
        ended.into_iter().find(|status| status.number() == f64::from(number)).unwrap_or(Self::Running)
    }

    pub fn number(self) -> f64 {
        f64::from(self as u8)
    }

    pub fn is_retired(self) -> bool {
        matches!(self, Self::LossNotFinite | Self::GradientNotFinite)
    }
}

/// State that goes from one step to the next. It stands for its value in this step.
#[derive(Clone, Copy)]
pub(crate) struct Carried<'g> {
    /// The program's input, which a row that begins in this step does not see.
    pub(super) stored: Value<'g>,
    pub(super) now: Value<'g>,
}

impl<'g> Deref for Carried<'g> {
    type Target = Value<'g>;

    fn deref(&self) -> &Value<'g> {
        &self.now
    }
}

impl Carried<'_> {
    /// Where the host finds what the latest step has set.
    pub fn port(self) -> Port {
        self.stored.port()
    }
}

/// Something that a rule moves. How the model's input follows from it is the task's own affair.
pub(crate) struct Variable<'g> {
    /// A checkpoint keeps the variable, and the rule's state for it, under names that end in this.
    pub name: String,
    pub value: Value<'g>,
    /// The gradient of the loss, which is minimised.
    pub gradient: Value<'g>,
    pub region: Region<'g>,
}

/// How variables follow their gradient.
pub(crate) trait Rule<'g> {
    /// Adds the rule's state to `step`. `loss` is a number for each row, and `rate` may be.
    fn propose(&self, step: &mut Step<'g>, rate: Value<'g>, loss: Value<'g>, variables: &[Variable<'g>]) -> Move<'g>;
}

/// What a rule makes of one gradient.
pub(crate) struct Move<'g> {
    /// For each variable, the next point to evaluate, before it is projected.
    pub next: Vec<Value<'g>>,
    pub iterate: Iterate<'g>,
}

/// Where a rule stands. With a line search, that is not at the variables, which hold a trial point.
pub(crate) struct Iterate<'g> {
    /// For each variable, the state that holds its result once a step has been taken.
    pub points: Vec<Value<'g>>,
    /// These leave out trial points that were rejected.
    pub loss: Value<'g>,
    pub gradients: Vec<Value<'g>>,
}

impl<'g> Iterate<'g> {
    /// For a rule that takes every step that it proposes.
    pub fn at(variables: &[Variable<'g>], loss: Value<'g>) -> Self {
        let points = variables.iter().map(|x| x.value).collect();
        Self { points, loss, gradients: variables.iter().map(|x| x.gradient).collect() }
    }
}

/// Which of its points a row keeps.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keep {
    /// The one with the lowest loss.
    Best,
    /// The latest one with a finite loss.
    LastFinite,
}

/// Where the host finds the points that the rows have kept.
pub(crate) struct Kept {
    /// A row that has had no finite loss keeps its latest point, with that loss.
    pub loss: Port,
    pub values: Vec<Port>,
}

/// The state of rows that end one by one.
#[derive(Clone, Copy)]
pub(super) struct Life<'g> {
    /// The points that the row has evaluated.
    pub age: Carried<'g>,
    /// A [`Status`].
    pub status: Carried<'g>,
}

/// One step of all rows, while it is being built.
pub(crate) struct Step<'g> {
    pub program: Program<'g>,
    pub rows: Rows,
    pub(super) life: Option<Life<'g>>,
    /// 1 in the rows that begin anew in this step, if the host refills rows.
    refilled: Option<Value<'g>>,
    /// See [`memory`](Self::memory).
    pub(super) memories: Vec<Port>,
    /// By a variable's name. See [`measure`](Self::measure).
    units: Vec<(String, Value<'g>)>,
}

impl<'g> Step<'g> {
    /// A step of a single row that never ends. A NaN in it ends the job.
    pub fn together(program: Program<'g>) -> Self {
        Self { program, rows: Rows::ONE, life: None, refilled: None, memories: Vec::new(), units: Vec::new() }
    }

    /// A step of rows that begin together, and each of which may end while the others go on.
    pub fn apart(program: Program<'g>, rows: Rows) -> Self {
        let mut step = Self { rows, ..Self::together(program) };
        step.add_life();
        step
    }

    /// The same for rows whose whole state goes back to its start where `begins` is not 0. With their statuses' port.
    pub(super) fn refilled(program: Program<'g>, rows: Rows, begins: Value<'g>) -> (Self, Port) {
        let mut step = Self { rows, refilled: Some(begins), ..Self::together(program) };
        let life = step.add_life();
        (step, life.status.port())
    }

    fn add_life(&mut self) -> Life<'g> {
        let life = Life { age: self.number("rows/age"), status: self.number("rows/status") };
        *self.life.insert(life)
    }

    /// State that starts as zeros. A checkpoint keeps it under `name`, which must stay as it is in every release.
    pub fn zeros(&mut self, name: impl Into<String>, shape: &[usize]) -> Carried<'g> {
        let stored = self.program.state(name, shape);
        let now = self.refilled.map_or(stored, |begins| self.rows.along(begins, stored).select(0.0, stored));
        Carried { stored, now }
    }

    /// A number for each row that starts as 0.
    pub fn number(&mut self, name: impl Into<String>) -> Carried<'g> {
        self.zeros(name, &self.rows.shape())
    }

    /// Such a number that is only true of the present loss. The host sets it to 0 again when it changes the loss.
    pub fn memory(&mut self, name: &str) -> Carried<'g> {
        let memory = self.number(name);
        self.memories.push(memory.port());
        memory
    }

    /// State that starts as what `start` is in the row's first step.
    pub fn carry(&mut self, name: impl Into<String>, start: Value<'g>) -> Carried<'g> {
        let stored = self.program.state(name, &start.shape());
        Carried { stored, now: self.rows.select(self.is_first(), start, stored) }
    }

    /// Makes `state` hold `next` in the next step.
    pub fn set(&mut self, state: Carried<'g>, next: Value<'g>) {
        let shape = state.stored.shape();
        self.program.update(state.stored, if next.len() == state.len() { next.reshape(&shape) } else { next });
    }

    /// Counts the steps from 1: for each row, unless they all begin together.
    pub fn count(&mut self, name: &str) -> Value<'g> {
        let taken = if self.refilled.is_some() { self.number(name) } else { self.zeros(name, &[]) };
        self.set(taken, *taken + 1.0);
        *taken + 1.0
    }

    /// The points that each row has evaluated before this step.
    pub fn age(&self) -> Value<'g> {
        let unknown = || error!(Unsupported, "a search whose rows never end does not count their steps");
        self.life.map_or_else(|| self.program.graph.scalar(0.0).misfit(unknown()), |life| *life.age)
    }

    pub fn is_first(&self) -> Value<'g> {
        self.refilled.unwrap_or_else(|| self.age().equal(0.0))
    }

    /// The number `condition` in the rows that have not ended, and 0 in the others.
    pub fn while_running(&self, condition: Value<'g>) -> Value<'g> {
        self.running().map_or(condition, |running| running.gate(condition))
    }

    fn running(&self) -> Option<Value<'g>> {
        self.life.map(|life| life.status.equal(Status::Running.number()))
    }

    /// Lets the rules work as if the variable `name` were divided by units, which the host writes to this port.
    pub fn measure(&mut self, name: &str, shape: &[usize]) -> Port {
        let units = self.program.zeros(shape);
        self.units.push((name.into(), units));
        units.port()
    }

    pub(super) fn unit(&self, x: &Variable<'g>) -> Option<Value<'g>> {
        self.units.iter().find(|(name, _)| *name == x.name).map(|&(_, units)| units)
    }

    /// A step that is counted in the units of `x`, as a change of `x`.
    pub(super) fn in_units(&self, x: &Variable<'g>, step: Value<'g>) -> Value<'g> {
        self.unit(x).map_or(step, |unit| step * unit)
    }

    /// The same for a step along a slope, which takes the units once more.
    pub(super) fn in_square_units(&self, x: &Variable<'g>, slope: Value<'g>) -> Value<'g> {
        self.in_units(x, self.in_units(x, slope))
    }

    /// Moves `variables`, which are inputs of the program, by `rule` and into their regions. Rows that have ended stay.
    pub fn descend(
        &mut self,
        rule: &dyn Rule<'g>,
        rate: Value<'g>,
        loss: Value<'g>,
        variables: &[Variable<'g>],
    ) -> Iterate<'g> {
        for x in variables {
            self.program.name(format!("input/{}", x.name), x.value);
        }
        let Move { next, iterate } = rule.propose(self, rate, loss, variables);
        for (x, next) in variables.iter().zip(next) {
            let next = x.region.project(next);
            let next = self.running().map_or(next, |running| self.rows.select(running, next, x.value));
            self.program.update(x.value, next);
        }
        iterate
    }

    /// Keeps each row of the named `values` as it was at one of that row's points.
    pub fn keep(&mut self, which: Keep, loss: Value<'g>, values: &[(String, Value<'g>)]) -> Kept {
        let seen = self.memory("best/seen");
        let kept_loss = self.number("best/loss");
        // Where a NaN ends the job, every loss that counts is finite.
        let finite = if self.life.is_some() { loss.non_finite().equal(0.0) } else { loss.graph.scalar(1.0) };
        let better = match which {
            Keep::Best => finite.gate(loss.less(*kept_loss)),
            Keep::LastFinite => finite,
        };
        let replace = self.while_running(seen.select(better, 1.0));
        self.set(seen, seen.max(self.while_running(finite)));
        self.set(kept_loss, replace.select(loss, *kept_loss));
        let keep_value = |(name, value): &(String, Value<'g>)| {
            // A row's first step replaces whatever is here, so it needs no reset.
            let kept = self.program.state(format!("best/{name}"), &value.shape());
            self.program.update(kept, self.rows.select(replace, *value, kept));
            kept.port()
        };
        Kept { loss: kept_loss.port(), values: values.iter().map(keep_value).collect() }
    }

    /// Whether each row's `loss` has stayed within `tolerance` times its own size for [`CALM_STEPS`] steps.
    pub fn settled(&mut self, loss: Value<'g>, tolerance: f64) -> Value<'g> {
        let first = self.carry("settle/first", loss);
        let anchor = self.carry("settle/anchor", loss);
        let calm = self.memory("settle/calm");
        // A loss that tends to 0 keeps changing by a good share of its size, so the size has a floor.
        let size = anchor.abs().max(tolerance * first.abs());
        let stays = self.is_first().select(0.0, (loss - *anchor).abs().less_or_equal(tolerance * size));
        let calm_steps = stays.gate(*calm + 1.0);
        self.set(first, *first);
        self.set(anchor, stays.select(*anchor, loss));
        self.set(calm, calm_steps);
        calm_steps.greater_or_equal(CALM_STEPS)
    }

    /// Ends the rows that are `done`, and retires those whose loss is not finite or whose gradient is needed and is not.
    pub(super) fn end_rows(&mut self, iterate: &Iterate<'g>, done: Option<Value<'g>>) {
        let Iterate { loss, ref gradients, .. } = *iterate;
        let (Some(life), Some(running)) = (self.life, self.running()) else { return };
        let faults = gradients.iter().map(|gradient| self.rows.maximum(gradient.non_finite()));
        let faulty = faults.reduce(|a, b| a.max(b)).unwrap_or(loss.graph.scalar(0.0));
        let status = faulty.gate(Status::GradientNotFinite.number());
        let status = done.map_or(status, |done| done.select(Status::Done.number(), status));
        let status = loss.non_finite().select(Status::LossNotFinite.number(), status);
        self.set(life.status, running.select(status, *life.status));
        self.set(life.age, *life.age + running);
    }
}
