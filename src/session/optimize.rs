//! The settings of an optimisation, and a whole run of it: in batches if need be, with progress and a checkpoint.

mod saved;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Instant;

use super::batches::Joined;
use super::constraints::Constraints;
use super::gradient::explain_zeros;
use super::job::{Job, Lowered, input_methods};
use super::samples::Role;
use super::step::Step;
use super::{Differentiator, Monitor, Optimizer, Run, Side, Tensors};
use crate::engine::Device;
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::model::Model;
use crate::tensor::Tensor;

impl Model {
    /// Starts a job that changes the inputs so as to lower `goal`, an expression over the model's tensors and given
    /// arrays.
    ///
    /// ```
    /// # use backdrive::{Adam, Device, Model, Tensor};
    /// let model = Model::load("assets/digits.onnx")?;
    /// let mut run = model
    ///     .minimize("cross_entropy(probabilities, 3)")
    ///     .input("image", Tensor::full([1, 28, 28, 1], 0.1)?)
    ///     .bounds("image", 0.0..=1.0)
    ///     .optimizer(Adam::new(0.01))
    ///     .compile(&Device::auto()?)?;
    /// run.steps(50)?;
    /// let three = run.read("image")?;
    /// assert!(run.losses()?[49] < 0.01);
    /// # Ok::<(), backdrive::Error>(())
    /// ```
    pub fn minimize(&self, goal: impl Into<String>) -> Optimization {
        let rule = Rule { sign: 1.0, optimizer: Optimizer::default(), constraints: BTreeMap::new(), keep_best: false };
        Optimization { job: Job::new(self), goal: goal.into(), wrt: Vec::new(), rule, steps: 100 }
    }

    /// Like [`minimize`](Self::minimize), but raises `goal`. Losses are the values of `goal` as it is written.
    pub fn maximize(&self, goal: impl Into<String>) -> Optimization {
        let mut job = self.minimize(goal);
        job.rule.sign = -1.0;
        job
    }
}

/// The settings of an optimisation. See [`Model::minimize`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Optimization {
    job: Job,
    goal: String,
    wrt: Vec<String>,
    rule: Rule,
    steps: usize,
}

/// How a step follows from the gradient.
#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// The goal times this is minimised.
    pub sign: f64,
    pub optimizer: Optimizer,
    pub constraints: BTreeMap<String, Constraints>,
    pub keep_best: bool,
}

/// The result of [`Optimization::run`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Optimized {
    /// The inputs that were free to change.
    pub inputs: Tensors,
    /// The goal's value before each step. A job that was stopped before its last batch began has none.
    pub losses: Vec<f32>,
    /// The time that this call spent on steps.
    pub seconds: f64,
}

/// What became of one batch of samples.
struct BatchResult {
    /// In the order of `wrt`.
    inputs: Vec<Tensor>,
    losses: Tensor,
}

impl Optimization {
    input_methods!();

    /// Lets this input change. If none is named, every given floating-point input may.
    pub fn wrt(mut self, input: impl Into<String>) -> Self {
        self.wrt.push(input.into());
        self
    }

    /// Sets the update rule. The default is Adam at a learning rate of 0.01.
    pub fn optimizer(mut self, optimizer: impl Into<Optimizer>) -> Self {
        self.rule.optimizer = optimizer.into();
        self
    }

    /// Keeps every element of `input` within `radius` of its start.
    pub fn linf(mut self, input: impl Into<String>, radius: f32) -> Self {
        self.rule.constraints.entry(input.into()).or_default().linf = Some(radius);
        self
    }

    /// Keeps each sample of `input` within this Euclidean distance of its start.
    pub fn l2(mut self, input: impl Into<String>, radius: f32) -> Self {
        self.rule.constraints.entry(input.into()).or_default().l2 = Some(radius);
        self
    }

    /// Clamps `input` after each step. It must start within the bounds.
    pub fn bounds(self, input: impl Into<String>, range: RangeInclusive<f32>) -> Self {
        self.between(input, *range.start(), *range.end())
    }

    /// Like [`bounds`](Self::bounds), where each side is a number or the name of a given array.
    /// Equal sides freeze an element.
    pub fn between(mut self, input: impl Into<String>, low: impl Into<Side>, high: impl Into<Side>) -> Self {
        self.rule.constraints.entry(input.into()).or_default().bounds = Some([low.into(), high.into()]);
        self
    }

    /// Whether the result is the iterate with the best value of the goal, rather than the last.
    pub fn keep_best(mut self, keep_best: bool) -> Self {
        self.rule.keep_best = keep_best;
        self
    }

    /// Sets how many steps [`run`](Self::run) takes. The default is 100.
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    /// Compiles the job, for a caller that takes the steps itself.
    pub fn compile(&self, device: &Device) -> Result<Run> {
        Run::new(&self.lower(&Graph::new())?, &self.rule, device)
    }

    /// Takes all the steps. If the job is too large for the device's memory, it runs in smaller batches.
    pub fn run(&self, device: &Device) -> Result<Optimized> {
        self.run_with(device, &mut Monitor::new())
    }

    /// [`run`](Self::run), with progress in steps, notices and the monitor's checkpoint.
    /// If it is stopped, the result holds each sample as far as it has come.
    pub fn run_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Optimized> {
        let graph = Graph::new();
        let whole = self.lower(&graph)?;
        let mut checkpoint = self.open_checkpoint(&whole, device, monitor)?;
        let saved_size = saved::batch_size(&whole, &checkpoint).map_err(|error| checkpoint.refusal(error))?;
        let (size, mut compiled) = match saved_size {
            Some(size) => (size, None),
            None => {
                let build = |job: &_| Step::build(job, &self.rule).0;
                whole.fit(Run::new(&whole, &self.rule, device), &build, device, self.coupled(&whole))?
            }
        };
        let batches = whole.batches(size, monitor);
        let mut results =
            self.finished_batches(&whole, &batches, &checkpoint).map_err(|error| checkpoint.refusal(error))?;
        let resumed = results.len();
        monitor.begin(self.steps.saturating_mul(batches.len()));
        monitor.advance(self.steps.saturating_mul(resumed), None);

        let mut seconds = 0.0;
        for batch in &batches[resumed..] {
            let part = whole.batch(batch.clone())?.0;
            // A batch that a stopped job has not begun stays as it was given.
            if monitor.interrupted() && results.len() > resumed {
                let inputs = part.wrt.iter().filter_map(|name| part.inputs.tensor(name)).cloned().collect();
                results.push(BatchResult { inputs, losses: Tensor::new([0], [])? });
                continue;
            }
            self.remember(&whole, size, &results, &mut checkpoint.host);
            let mut run = compiled.take().map_or_else(|| Run::new(&part, &self.rule, device), Ok)?;
            let start = Instant::now();
            run.stepper.drive(self.steps, &mut checkpoint, monitor)?;
            seconds += start.elapsed().as_secs_f64();
            let inputs = run.results()?;
            let losses = run.losses()?;
            results.push(BatchResult { inputs, losses: Tensor::new([losses.len()], losses)? });
            if results.len() == batches.len() && !monitor.interrupted() {
                run.stepper.save(&mut checkpoint)?;
            }
        }
        drop(checkpoint);
        let result = join(&whole.wrt, results, seconds)?;
        if !monitor.interrupted() {
            self.explain_standstill(&whole, &result, device, monitor);
        }
        Ok(result)
    }

    /// The program for the whole job.
    #[cfg(feature = "cli")]
    pub(crate) fn program<'g>(&self, graph: &'g Graph) -> Result<crate::graph::Program<'g>> {
        Ok(Step::build(&self.lower(graph)?, &self.rule).0)
    }

    /// Why the rule keeps the samples from running apart, if it does.
    fn coupled(&self, job: &Lowered) -> Option<&'static str> {
        let spans_vector =
            |(name, constraints): (&String, &Constraints)| constraints.l2.is_some() && job.values[name].rank() < 2;
        match self.rule {
            Rule { optimizer: Optimizer::Lbfgs(_), .. } => Some("L-BFGS moves all samples together"),
            Rule { keep_best: true, .. } => Some("the best iterate is chosen for all samples together"),
            _ => self.rule.constraints.iter().any(spans_vector).then_some("one l2 ball holds the whole vector"),
        }
    }

    /// The roots are the goal, and then each bound that is an array, broadcast to its input.
    fn lower<'g>(&self, graph: &'g Graph) -> Result<Lowered<'g>> {
        self.rule.optimizer.check()?;
        let arrays: Vec<_> = self.rule.constraints.values().flat_map(Constraints::arrays).collect();
        let mut job = self.job.goal(graph, &self.goal, &self.wrt, &arrays)?;
        for (name, constraints) in &self.rule.constraints {
            self.job.model.input(name).map_err(|error| error.at("in the bounds or radii"))?;
            let free = job.wrt.contains(name) && !job.values[name].is_constant();
            ensure!(free, Options, "`{name}` has bounds or a radius, but it is not among the inputs that change");
            constraints.check(name, &job.inputs, true)?;
            for side in constraints.arrays() {
                ensure!(
                    !job.wrt.iter().any(|x| x == side),
                    Options,
                    "`{side}` cannot both change and be in the bounds"
                );
                job.roots.push(job.values[side].broadcast(&job.values[name].shape()));
            }
        }
        Ok(job)
    }

    /// Says why, if an input or the loss has not moved.
    fn explain_standstill(&self, job: &Lowered, result: &Optimized, device: &Device, monitor: &mut Monitor) {
        let still: Vec<_> = result.inputs.iter().filter(|&(name, x)| job.inputs.tensor(name) == Some(x)).collect();
        let [first, later @ ..] = &result.losses[..] else { return };
        if !still.is_empty()
            && let Ok(gradients) = Differentiator::new(job, device).and_then(|mut compiled| compiled.run())
        {
            still.iter().for_each(|(name, _)| explain_zeros(name, gradients.get(name), monitor));
        }
        if !later.is_empty() && later.iter().all(|loss| loss == first) {
            monitor.notice(format_args!("the loss has not moved from {first}; check the learning rate and the bounds"));
        }
    }
}

/// Puts together each batch's results and losses.
fn join(names: &[String], batches: Vec<BatchResult>, seconds: f64) -> Result<Optimized> {
    let mut inputs = vec![Joined::default(); names.len()];
    let mut losses = None::<Vec<f32>>;
    for batch in batches {
        inputs.iter_mut().zip(batch.inputs).for_each(|(input, part)| input.add(part, Role::Along(0)));
        losses = Some(match losses {
            Some(sums) => sums.iter().zip(batch.losses.data()).map(|(sum, term)| sum + term).collect(),
            None => batch.losses.into_data(),
        });
    }
    let inputs = names.iter().zip(inputs).map(|(name, input)| Ok((name.clone(), input.finish()?)));
    Ok(Optimized { inputs: Tensors(inputs.collect::<Result<_>>()?), losses: losses.unwrap_or_default(), seconds })
}
