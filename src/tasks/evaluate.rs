//! Runs a model forwards.

use crate::engine::{Device, Machine};
use crate::error::Result;
use crate::graph::{Graph, Port, Program};
use crate::host::BlockOn;
use crate::model::{Classes, Model, NextToken, SAID, continues_texts};
use crate::objective::Pick;
use crate::options::{options, spelling};
use crate::search::Monitor;
use crate::search::job::batches::{Joined, goes_on};
use crate::search::job::{Inputs, Job, Lowered, input_methods, without_repeats};
use crate::tasks::Differentiable;
use crate::tasks::preview::{Preview, Stepwise};
use crate::tensor::Tensor;
use crate::tensor::Tensors;

impl Model {
    /// Starts a job that computes the model's outputs, or any tensors inside it.
    ///
    /// ```
    /// # use backdrive::{Device, Model, Tensor};
    /// let model = Model::load("assets/digits.onnx")?;
    /// let outputs = model.evaluate().input("image", Tensor::full([28, 28, 1], 0.0)?).run(&Device::cpu())?;
    /// assert_eq!(outputs.get("probabilities").unwrap().shape(), [1, 10]);
    /// # Ok::<(), backdrive::Error>(())
    /// ```
    pub fn evaluate(&self) -> Evaluation {
        Evaluation::from_options(self, Options::default())
    }
}

options! {
    /// The options of an [`Evaluation`].
    pub struct Options {
        /// The tensors to compute, or parts such as `logits[:,-1]` [default: the model's outputs].
        #[serde(with = "spelling::one_or_many")]
        #[arg(long = "tensor", value_name = "NAME")]
        pub tensors: Vec<String>,
    }
}

/// The report of an [`Evaluation`].
pub type Report = crate::Report<Figures>;

/// What an evaluation's [`Report`] has of its own, which is nothing so far.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Figures {}

/// The settings of a forward pass. See [`Model::evaluate`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Evaluation {
    job: Job,
    options: Options,
}

impl Evaluation {
    /// The job that `options` describe.
    pub fn from_options(model: &Model, options: Options) -> Self {
        Self { job: Job::new(model), options }
    }

    input_methods!();

    /// Asks for this tensor, or for a part of it such as `logits[:, -1]`. If none is asked for, the result holds the
    /// model's outputs.
    pub fn tensor(mut self, name: impl Into<String>) -> Self {
        self.options.tensors.push(name.into());
        self
    }

    /// Compiles the job, to run it many times on arrays of the same shapes.
    pub fn compile(&self, device: &Device) -> Result<Evaluator> {
        Evaluator::new(&self.lower(&Graph::new())?, self.names(), device).block_on()
    }

    /// Compiles the evaluation together with its vector-Jacobian products.
    pub fn differentiable(&self, device: &Device) -> Result<Differentiable> {
        Differentiable::new(&self.lower(&Graph::new())?, self.names(), device)
    }

    /// Runs the job once. If it is too large for the device's memory, it runs in smaller batches.
    pub fn run(&self, device: &Device) -> Result<Tensors> {
        self.run_with(device, &mut Monitor::new())
    }

    /// [`run`](Self::run), with progress in samples. If it is stopped, the result holds the samples so far.
    pub fn run_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Tensors> {
        self.run_async(device, monitor).block_on()
    }

    /// [`run_with`](Self::run_with), without blocking the calling thread.
    pub async fn run_async(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Tensors> {
        let device = self.job.wide_enough(device, monitor);
        let graph = Graph::new();
        let whole = self.lower(&graph)?;
        let device = &device.for_steps(|| whole.forward(), 1, monitor);
        let names = self.names();
        let mut results = vec![Joined::default(); names.len()];
        monitor.begin(whole.samples());
        let compiled = Evaluator::new(&whole, names.clone(), device).await;
        let (size, mut compiled) = whole.fit(compiled, &Lowered::forward, device, None)?;
        for batch in whole.batches(size, monitor) {
            let (part, roles) = whole.batch(batch.clone())?;
            let mut evaluator = match compiled.take() {
                Some(whole) => whole,
                None => Evaluator::new(&part, names.clone(), device).await?,
            };
            let tensors = evaluator.compute().await?;
            for ((result, (_, tensor)), role) in results.iter_mut().zip(tensors.0).zip(roles) {
                result.add(tensor, role);
            }
            if !goes_on(&batch, whole.samples(), monitor) {
                break;
            }
        }
        let results = names.into_iter().zip(results).map(|(name, result)| Ok((name, result.finish()?)));
        let results = Tensors(results.collect::<Result<_>>()?);
        for (name, _) in results.iter().filter(|(_, tensor)| !tensor.is_finite()) {
            monitor.notice(format_args!("`{name}` holds NaN or infinite values"));
        }
        Ok(results)
    }

    /// The names of the results.
    pub(crate) fn names(&self) -> Vec<String> {
        let outputs: Vec<_> = self.job.model.outputs().iter().map(|output| output.name().into()).collect();
        without_repeats(if self.options.tensors.is_empty() { &outputs } else { &self.options.tensors })
    }

    /// What a step of the job would take on `device`.
    pub fn preview(&self, device: &Device) -> Result<Preview> {
        Preview::new(self.clone(), device)
    }

    /// The name and shape of each result, without computing it.
    pub fn shapes(&self) -> Result<Vec<(String, Vec<usize>)>> {
        let graph = Graph::new();
        Ok(self.names().into_iter().zip(self.lower(&graph)?.roots.iter().map(|root| root.shape())).collect())
    }

    /// Among the model's outputs in `results`, the `[samples, classes]` scores that rank its classes, with those classes.
    pub fn class_scores<'r>(&self, results: &'r Tensors) -> Result<Option<(&'r Tensor, Classes)>> {
        let model = &self.job.model;
        let name = model.ranking_scores(None).ok().filter(|_| self.options.tensors.is_empty());
        let Some((name, scores)) = name.and_then(|name| Some((name, results.get(name)?))) else { return Ok(None) };
        let &[_, count] = scores.shape() else { return Ok(None) };
        Ok(Some((scores, model.classes_of(name, count)?)))
    }

    /// For each text, the `count` tokens that are likeliest after it, if `results` hold a language model's logits.
    /// There are none if the inputs go on with what is [said](crate::Texts::say).
    pub fn next_tokens(&self, results: &Tensors, count: usize) -> Result<Vec<Vec<NextToken>>> {
        let model = &self.job.model;
        let logits = results.get("logits").filter(|logits| logits.shape().len() == 3 && model.has_token_classes());
        let ends_with_texts = !self.job.arrays.get(SAID).is_some_and(continues_texts);
        let Some(logits) = logits.filter(|_| ends_with_texts) else { return Ok(Vec::new()) };
        model.likeliest_tokens(logits, self.job.arrays.get("attention_mask"), count)
    }

    /// The report of this job, which has just run under `monitor`.
    pub fn report(&self, monitor: &Monitor) -> Report {
        Report::new("eval", Figures {}, monitor)
    }

    fn lower<'g>(&self, graph: &'g Graph) -> Result<Lowered<'g>> {
        let names = self.names();
        let picks = names.iter().map(|text| Pick::parse(text, |name| self.job.model.has_tensor(name)));
        let picks = picks.collect::<Result<Vec<_>>>()?;
        let wanted: Vec<_> = picks.iter().map(|pick| pick.name).collect();
        let labels = self.job.model.predicts_next_token().then_some(SAID);
        let mut job = self.job.tensors_beside(graph, &wanted, labels.as_slice())?;
        let picked = picks.iter().zip(&job.roots).map(|(pick, &whole)| pick.apply_in(&job.texts(), whole));
        job.roots = picked.collect::<Result<_>>()?;
        Ok(job)
    }
}

impl Stepwise for Evaluation {
    fn job(&self) -> &Job {
        &self.job
    }

    fn program<'g>(&self, graph: &'g Graph) -> Result<Program<'g>> {
        Ok(self.lower(graph)?.forward())
    }
}

/// A compiled forward pass. See [`Evaluation::compile`].
pub struct Evaluator {
    machine: Machine,
    inputs: Inputs,
    names: Vec<String>,
}

impl Evaluator {
    async fn new(job: &Lowered<'_>, names: Vec<String>, device: &Device) -> Result<Self> {
        Ok(Self { machine: Machine::compile(&job.forward(), device).await?, inputs: job.inputs.clone(), names })
    }

    /// Replaces an input by an array of the same shape.
    pub fn set(&mut self, name: &str, array: impl Into<Tensor>) -> Result<()> {
        self.inputs.replace(name, array.into(), &mut self.machine)
    }

    /// Computes the tensors for the current inputs.
    pub fn run(&mut self) -> Result<Tensors> {
        self.compute().block_on()
    }

    async fn compute(&mut self) -> Result<Tensors> {
        self.machine.submit(1).await?;
        let arrays = self.machine.read_all((0..self.names.len()).map(Port::Output)).await?;
        Ok(Tensors(self.names.iter().cloned().zip(arrays).collect()))
    }
}

impl std::fmt::Debug for Evaluator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Evaluator").field("tensors", &self.names).finish_non_exhaustive()
    }
}
