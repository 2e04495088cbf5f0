//! The settings of an optimisation, and a whole run of it: in batches if need be, with progress and a checkpoint.

mod conditions;
mod constraints;
#[cfg(feature = "io")]
mod files;
mod glimpse;
mod options;
mod outcome;
mod run;
mod saved;
mod standstill;
mod step;
mod units;

use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};

use constraints::Constraints;
pub use constraints::Side;
use glimpse::Glimpse;
pub use options::{Bounds, Figures, Options, Report};
use outcome::Batch;
pub use outcome::Optimized;
pub use run::Run;
use saved::Division;
use step::{Grouping, Settings};

use crate::engine::{Device, Tuned};
use crate::error::{ErrorKind, Result, ensure, error};
use crate::graph::{Graph, Program};
use crate::host::{BlockOn, Instant};
use crate::model::{EMBEDDINGS, Model, SAID, continues_texts};
use crate::search::Monitor;
use crate::search::job::{Job, Lowered, input_methods};
use crate::search::{Fate, Optimizer, Status};
use crate::tasks::preview::{Preview, Stepwise};

impl Model {
    /// Starts a job that changes the inputs so as to lower `goal`, an expression over the model's tensors and given
    /// arrays.
    ///
    /// If the goal is a sum or a mean with a term for each sample, each sample is searched on its own: it has its own
    /// best point, line search and tolerance, and a NaN retires it alone.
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
        let optimizer = Optimizer::default();
        let settings = Settings {
            sign: 1.0,
            optimizer,
            constraints: BTreeMap::new(),
            keep_best: false,
            tolerance: None,
            fits_rate: None,
        };
        Optimization {
            job: Job::new(self),
            goal: goal.into(),
            conditions: Vec::new(),
            wrt: Vec::new(),
            settings,
            steps: 100,
        }
    }

    /// Like [`minimize`](Self::minimize), but raises `goal`. Losses are the values of `goal` as it is written.
    pub fn maximize(&self, goal: impl Into<String>) -> Optimization {
        let mut job = self.minimize(goal);
        job.settings.sign = -1.0;
        job
    }
}

/// The settings of an optimisation. See [`Model::minimize`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Optimization {
    job: Job,
    goal: String,
    conditions: Vec<String>,
    wrt: Vec<String>,
    settings: Settings,
    steps: usize,
}

impl Stepwise for Optimization {
    fn job(&self) -> &Job {
        &self.job
    }

    fn program<'g>(&self, graph: &'g Graph) -> Result<Program<'g>> {
        self.check_stepwise()?;
        let (job, grouping) = self.lower(graph, &Device::cpu()).block_on()?;
        Ok(self.settings.step(&job, grouping).0.program)
    }

    fn step_count(&self) -> usize {
        self.steps
    }
}

impl Optimization {
    input_methods!();

    /// Lets this input change. If none is named, every given floating-point input may.
    ///
    /// It may also be a tensor inside the model. That starts as the inputs make it, or as an array given under its name.
    pub fn wrt(mut self, input: impl Into<String>) -> Self {
        self.wrt.push(input.into());
        self
    }

    /// Sets the update rule. The default is Adam at a learning rate of 0.01, which is [fitted](Self::fit_rate).
    pub fn optimizer(mut self, optimizer: impl Into<Optimizer>) -> Self {
        self.settings.optimizer = optimizer.into();
        self.settings.fits_rate.get_or_insert(false);
        self
    }

    /// Whether the learning rate is in units of each element's own size, so that one rate moves a pressure of 1e6 and
    /// a share of 0.3 alike. It is so by default, unless an [`optimizer`](Self::optimizer) is given.
    ///
    /// The size is the width of the element's bounds, or else its start if that is above 1, and at most a radius above
    /// 1. Sizes from 0.1 to 10 count as 1.
    pub fn fit_rate(mut self, fit: bool) -> Self {
        self.settings.fits_rate = Some(fit);
        self
    }

    /// Keeps every element of `input` within `radius` of its start.
    pub fn linf(mut self, input: impl Into<String>, radius: f32) -> Self {
        self.settings.constraints.entry(input.into()).or_default().linf = Some(radius);
        self
    }

    /// Keeps each sample of `input` within this Euclidean distance of its start.
    pub fn l2(mut self, input: impl Into<String>, radius: f32) -> Self {
        self.settings.constraints.entry(input.into()).or_default().l2 = Some(radius);
        self
    }

    /// Clamps `input` after each step. It must start within the bounds.
    pub fn bounds(self, input: impl Into<String>, range: RangeInclusive<f32>) -> Self {
        self.between(input, *range.start(), *range.end())
    }

    /// Like [`bounds`](Self::bounds), where each side is a number or the name of a given array.
    /// Equal sides freeze an element.
    pub fn between(mut self, input: impl Into<String>, low: impl Into<Side>, high: impl Into<Side>) -> Self {
        self.settings.constraints.entry(input.into()).or_default().bounds = Some([low.into(), high.into()]);
        self
    }

    /// Whether each sample's result is its iterate with the best loss, rather than the last.
    pub fn keep_best(mut self, keep_best: bool) -> Self {
        self.settings.keep_best = keep_best;
        self
    }

    /// Lets a sample settle, and stay where it is, once its loss has stayed within this share of its size for 10 steps.
    /// [`run`](Self::run) ends when all have. A loss counts as at least `tolerance` times its first value, so that one
    /// that tends to 0 settles too.
    pub fn tolerance(mut self, tolerance: f64) -> Self {
        self.settings.tolerance = Some(tolerance);
        self
    }

    /// Sets how many steps [`run`](Self::run) takes, or with a tolerance the most. The default is 100.
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    /// Compiles the job, for a caller that takes the steps itself.
    pub fn compile(&self, device: &Device) -> Result<Run> {
        self.compile_async(device).block_on()
    }

    /// [`compile`](Self::compile), without blocking the calling thread.
    pub async fn compile_async(&self, device: &Device) -> Result<Run> {
        self.check_stepwise()?;
        let graph = Graph::new();
        let (job, grouping) = self.lower(&graph, device).await?;
        Run::new(&job, &self.settings, grouping, &[], device).await
    }

    /// Times the ways to compute each of the job's products on a hardware GPU, and keeps the fastest: splits, Winograd's
    /// forms, and tensor cores or not. Later jobs with products of the same sizes use them, in any process. They sum in
    /// another order, so the last bits of a result may change with each tuning, and only then.
    pub fn tune(&self, device: &Device) -> Result<Vec<Tuned>> {
        self.tune_with(device, &mut Monitor::new())
    }

    /// [`tune`](Self::tune), with progress in products. If it is stopped, it keeps what it has found so far.
    pub fn tune_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Vec<Tuned>> {
        self.check_stepwise()?;
        let device = &self.job.device(device, monitor);
        let graph = Graph::new();
        let (job, grouping) = self.lower(&graph, device).block_on()?;
        device.tune(&self.settings.step(&job, grouping).0.program, |done, total| {
            if done == 0 {
                monitor.begin(total)
            } else {
                monitor.advance(1, None)
            }
            if monitor.interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
    }

    /// Takes all the steps. If the job is too large for the device's memory, it runs in smaller batches.
    pub fn run(&self, device: &Device) -> Result<Optimized> {
        self.run_with(device, &mut Monitor::new())
    }

    /// [`run`](Self::run), with progress in steps, notices and the monitor's checkpoint.
    /// If it is stopped, the result holds each sample as far as it has come.
    pub fn run_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Optimized> {
        self.run_async(device, monitor).block_on()
    }

    /// [`run_with`](Self::run_with), without blocking the calling thread.
    pub async fn run_async(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Optimized> {
        if !self.conditions.is_empty() {
            return self.run_as_design(device, monitor).await;
        }
        let device = self.job.wide_enough(device, monitor);
        let graph = Graph::new();
        let (whole, grouping) = self.lower(&graph, &device).await?;
        let build = |job: &_| self.settings.step(job, grouping).0.program;
        let device = &device.for_steps(|| build(&whole), self.steps, monitor);
        whole.inputs.remark(monitor);
        self.settings.announce_units(&whole.wrt, &whole.inputs, monitor);
        let mut checkpoint = self.open_checkpoint(&whole, device, monitor).await?;
        let glimpse = Glimpse::of(&whole, grouping, device);
        let shown = glimpse.as_ref().map_or(&[][..], Glimpse::shown);
        let (division, mut compiled) = match self.saved_division(&whole, grouping, &checkpoint, monitor) {
            Err(error) => return Err(checkpoint.refusal(error)),
            Ok(Some(division)) => (division, None),
            Ok(None) => {
                let mut compiled = Run::new(&whole, &self.settings, grouping, shown, device).await;
                // Memory that is short goes to the job itself.
                if !shown.is_empty() && compiled.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
                    compiled = Run::new(&whole, &self.settings, grouping, &[], device).await;
                }
                let (batch_size, compiled) = whole.fit(compiled, &build, device, self.coupled(&whole, grouping))?;
                (Division { batch_size, grouping }, compiled)
            }
        };
        let ranges = whole.batches(division.batch_size, monitor);
        let mut batches =
            self.finished_batches(&whole, division, &ranges, &checkpoint).map_err(|error| checkpoint.refusal(error))?;
        let resumed = batches.len();
        monitor.begin(self.steps.saturating_mul(ranges.len()));
        monitor.advance(self.steps.saturating_mul(resumed), None);

        let mut seconds = 0.0;
        let mut evaluated = None;
        for range in &ranges[resumed..] {
            let part = whole.batch(range.clone())?.0;
            if monitor.interrupted() && batches.len() > resumed {
                batches.push(Batch::unbegun(&part, division.rows(range)));
                continue;
            }
            self.remember(&whole, division, &batches, &mut checkpoint.host)?;
            let is_whole = ranges.len() == 1 && division.grouping == grouping;
            let mut run = match compiled.take() {
                Some(run) => run,
                None if is_whole => Run::new(&whole, &self.settings, grouping, shown, device).await?,
                None => Run::new(&part, &self.settings, division.grouping, &[], device).await?,
            };
            let start = Instant::now();
            run.stepper.drive(self.steps, &mut checkpoint, monitor).await?;
            seconds += start.elapsed().as_secs_f64();
            if batches.len() + 1 == ranges.len() && !monitor.interrupted() {
                run.stepper.save(&mut checkpoint).await?;
            }
            if run.stepper.all_have_ended() && run.steps_taken() < self.steps {
                monitor.advance(self.steps - run.steps_taken(), run.stepper.losses().last().copied());
            }
            let batch = run.finish(division.rows(range)).await?;
            if let Some(glimpse) = glimpse.as_ref().filter(|_| run.has_shown_values()) {
                // If an output cannot be computed, the forward pass says why and still gives the loss.
                evaluated = glimpse.complete(run.shown_at(&batch.inputs).await?).ok();
            }
            batches.push(batch);
        }
        drop(checkpoint);
        let (mut result, fates) = Self::join(&whole, batches, seconds, monitor)?;
        match evaluated {
            Some(values) => result.set_values(&whole, values, monitor),
            // Whoever stops a job in batches does not want to wait for a pass through them all.
            None if monitor.interrupted() && ranges.len() > 1 => {}
            None => result.evaluate(&whole, grouping.losses(&whole), device, monitor).await?,
        }
        if !monitor.interrupted() {
            self.remark_on(&whole, &result, &fates, device, monitor).await;
        }
        Ok(result)
    }

    /// What a step of the job would take on `device`.
    pub fn preview(&self, device: &Device) -> Result<Preview> {
        Preview::new(self.clone(), device)
    }

    /// The name and shape of each input in the result, without running the job.
    pub fn shapes(&self) -> Result<Vec<(String, Vec<usize>)>> {
        let graph = Graph::new();
        let (job, _) = self.lower(&graph, &Device::cpu()).block_on()?;
        Ok(job.wrt.iter().map(|name| (name.clone(), job.values[name].shape())).collect())
    }

    /// Joins the batches, and gives what became of each row.
    fn join(
        whole: &Lowered,
        batches: Vec<Batch>,
        seconds: f64,
        monitor: &mut Monitor,
    ) -> Result<(Optimized, Vec<Fate>)> {
        let fates: Vec<_> = batches.iter().flat_map(|batch| batch.fates.iter().copied()).collect();
        let result = Optimized::join(&whole.wrt, batches, seconds)?;
        if let Some(list) = outcome::describe_retired(&fates) {
            monitor.notice(format_args!("{list}; each has stayed where its loss was still finite, or at its start"));
        }
        Ok((result, fates))
    }

    /// Gives the notices that a whole run's result calls for.
    async fn remark_on(
        &self,
        whole: &Lowered<'_>,
        result: &Optimized,
        fates: &[Fate],
        device: &Device,
        monitor: &mut Monitor<'_>,
    ) {
        standstill::explain(whole, &self.settings, result, device, monitor).await;
        if self.settings.tolerance.is_some() && !result.settled {
            let unsettled = fates.iter().filter(|fate| fate.status == Status::Running).count();
            let who =
                if fates.len() > 1 { format!("{unsettled} of the {} samples", fates.len()) } else { "the loss".into() };
            monitor.notice(format_args!("{who} had not settled within the tolerance after {} steps", self.steps));
        }
    }

    /// Why the samples cannot run in batches even if the goal is a sum over them.
    fn coupled(&self, job: &Lowered, grouping: Grouping) -> Option<&'static str> {
        let Settings { optimizer, keep_best, tolerance, .. } = self.settings;
        let reads_loss = matches!(optimizer, Optimizer::Lbfgs(_)) || keep_best || tolerance.is_some();
        if self.one_ball_holds_all(job) {
            Some("one l2 ball holds the whole vector")
        } else {
            (reads_loss && grouping == Grouping::Whole).then_some("its samples depend on each other")
        }
    }

    /// A language model reads all but the last token of what it should say, so their embeddings must not change.
    fn check_what_is_said(&self, job: &Lowered) -> Result<()> {
        let is_bounded =
            self.settings.constraints.get(EMBEDDINGS).is_some_and(|limits| limits.arrays().next().is_some());
        let is_free = job.wrt.iter().any(|name| name == EMBEDDINGS) && !is_bounded;
        if is_free && job.inputs.tensor(SAID).is_some_and(continues_texts) {
            return Err(error!(
                Options,
                "`{EMBEDDINGS}` also holds the tokens that are to be said, which would change too"
            )
            .hint("`prompt` with the method soft tunes only a prompt; or hold those rows with arrays as bounds"));
        }
        Ok(())
    }

    fn one_ball_holds_all(&self, job: &Lowered) -> bool {
        self.settings.constraints.iter().any(|(name, limits)| limits.l2.is_some() && job.values[name].rank() < 2)
    }

    /// The roots are the goal, then each bound that is an array, broadcast to its input, and last each sample's loss if
    /// they can be searched apart. `device` computes the starts of free tensors inside the model.
    async fn lower<'g>(&self, graph: &'g Graph, device: &Device) -> Result<(Lowered<'g>, Grouping)> {
        self.settings.optimizer.check()?;
        if let Some(tolerance) = self.settings.tolerance {
            let valid = (0.0..1.0).contains(&tolerance);
            ensure!(valid, Options, "the tolerance must be at least 0 and below 1, not {tolerance}");
        }
        let mut arrays: Vec<_> = self.settings.constraints.values().flat_map(Constraints::arrays).collect();
        arrays.extend(self.arrays_in_conditions());
        let mut job = self.job.cut(&self.wrt, device).await?.goal(graph, &self.goal, &self.wrt, &arrays)?;
        for (name, constraints) in &self.settings.constraints {
            job.inputs.model.input(name).map_err(|error| error.at("in the bounds or radii"))?;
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
        self.check_what_is_said(&job)?;
        let losses = job.sample_losses().filter(|_| !self.one_ball_holds_all(&job));
        job.roots.extend(losses);
        Ok((job, if losses.is_some() { Grouping::BySample } else { Grouping::Whole }))
    }
}
