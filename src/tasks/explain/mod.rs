//! Which parts of an input a prediction rests on, and the derivatives of any tensor.

mod attribute;
mod cam;
mod completeness;
mod faithfulness;
mod feed;
#[cfg(feature = "io")]
mod files;
mod hessian;
pub mod jacobian;
mod matrix;
mod options;
mod quadrature;
mod subject;
mod summary;
mod text;

use std::sync::Arc;

use attribute::Batch;
use cam::Cam;
pub use faithfulness::Faithfulness;
use feed::Fed;
pub use hessian::Hessian;
pub use jacobian::Jacobian;
pub use options::{Figures, Options, Report};
use subject::Subject;
pub use summary::Word;

use crate::error::{Result, ensure, error};
use crate::graph::Graph;
use crate::host::BlockOn;
use crate::reference;
use crate::search::Budget;
use crate::search::job::{Job, check_finite, input_methods};
use crate::{Device, Label, Model, Monitor, Tensor, Tensors, Texts};

/// Points of integrated gradients, or noisy copies of SmoothGrad.
const STEPS: usize = 10_000;

/// Larger batches are no faster, and an interrupted one is lost.
const BATCH_BYTES: u64 = 1 << 30;

/// How credit for a class's logit is shared out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// The absolute gradient.
    #[default]
    Saliency,
    /// The mean saliency of noisy copies of the input.
    SmoothGrad,
    /// The gradient integrated along the line from a baseline to the input, times their difference.
    IntegratedGradients,
    /// A layer's channels, weighted by their mean gradients and summed, after a ReLU.
    GradCam,
}

/// An attribution and its options.
///
/// ```
/// use backdrive::explain::{Explain, Method};
/// use backdrive::{Device, Model, Tensor};
///
/// let model = Model::load("assets/digits.onnx")?;
/// let explanation = Explain::new(&model, Method::IntegratedGradients)
///     .input("image", Tensor::full([1, 28, 28, 1], 0.5)?)
///     .class(3)
///     .run(&Device::cpu())?;
/// assert_eq!(explanation.attributions.get("image").unwrap().shape(), [1, 28, 28, 1]);
/// # Ok::<(), backdrive::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Explain {
    job: Job,
    options: Options,
    baselines: Vec<(String, Tensor)>,
    texts: Texts,
    /// How many tokens are said after the text. The model reads all but the last, whose rows are held as they are.
    said_tokens: usize,
}

/// The result of an [`Explain`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Explanation {
    /// An array for each input, in its shape. Grad-CAM gives one array under its layer's name, with one channel.
    pub attributions: Tensors,
    /// The class that was explained in each sample, as its place among the scores.
    pub classes: Vec<usize>,
    /// The same as the whole number that the model stores for it, if it stores any.
    pub class_numbers: Vec<i64>,
    /// That class's logit in each sample.
    pub logits: Vec<f32>,
    /// For integrated gradients, the logit at each sample's baseline. Else empty.
    pub baseline_logits: Vec<f32>,
    /// For integrated gradients, each sample's sum of attributions minus the rise of its logit from the baseline.
    /// More steps bring it toward 0. Else empty.
    pub completeness_errors: Vec<f32>,
    /// For integrated gradients, the points that each sample took. Else empty.
    pub points: Vec<usize>,
    /// For a text, its tokens. Else empty.
    pub tokens: Vec<String>,
    /// For a text, the [part of it](crate::Tokenized::pieces) that each token stands for. Else empty.
    pub pieces: Vec<String>,
    /// For a text, whether each token is one that the tokenizer adds. Else empty.
    pub is_framing: Vec<bool>,
    /// For a text, the sum of each token's attributions. Else empty.
    pub token_scores: Vec<f32>,
    /// For each sample, if it was [asked for](Explain::faithfulness). Else empty.
    pub faithfulness: Vec<Faithfulness>,
}

impl Explain {
    /// Explains by `method` the scores that decide the model's own label, or else its first floating-point output.
    pub fn new(model: &Model, method: Method) -> Self {
        Self::from_options(model, Options { method, ..Options::default() })
    }

    /// The job that `options` describe.
    pub fn from_options(model: &Model, options: Options) -> Self {
        Self { job: Job::new(model), options, baselines: Vec::new(), texts: Texts::new(), said_tokens: 0 }
    }

    input_methods!();

    /// Adds an input, or a tensor inside the model such as its embeddings, to share the credit among. If there is none,
    /// every floating-point input is taken.
    pub fn wrt(mut self, name: impl Into<String>) -> Self {
        self.options.wrt.push(name.into());
        self
    }

    /// The tensor that holds the classes' scores, or a part of it such as `logits[:, -1]`. If they are probabilities,
    /// their logits are used.
    pub fn scores(mut self, tensor: impl Into<String>) -> Self {
        self.options.scores = Some(tensor.into());
        self
    }

    /// The class to explain, by number or name. By default it is each sample's predicted one.
    pub fn class(mut self, class: impl Into<Label>) -> Self {
        self.options.target = Some(class.into());
        self
    }

    /// Says along which axis of the scores the classes lie, where the model leaves that open.
    pub fn class_axis(mut self, axis: usize) -> Self {
        self.options.class_axis = Some(axis);
        self
    }

    /// Grad-CAM's layer. By default it is the last one that has positions or, in a transformer with a class token, the
    /// one that its last attention reads.
    pub fn layer(mut self, layer: impl Into<String>) -> Self {
        self.options.layer = Some(layer.into());
        self
    }

    /// Where integrated gradients start for the input `name`, broadcast to its shape. The default is 0.
    pub fn baseline(mut self, name: impl Into<String>, baseline: impl Into<Tensor>) -> Self {
        self.baselines.push((name.into(), baseline.into()));
        self
    }

    /// The Gauss-Legendre points of integrated gradients, or the noisy copies of SmoothGrad. The default is 50.
    ///
    /// Without this call, a sample whose integrated gradients miss the logit's rise by more than 5% gets twice the
    /// points, until they do not. It is an error if 10,000 are not enough.
    pub fn steps(mut self, steps: usize) -> Self {
        self.options.steps = Some(steps);
        self
    }

    /// SmoothGrad's standard deviation, as a share of the range of each sample's values. The default is 0.15.
    pub fn noise(mut self, noise: f64) -> Self {
        self.options.noise = Some(noise);
        self
    }

    /// Seeds SmoothGrad's noise. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// Explains the answer to a text, at its embeddings. Of a language model it is the next token that is explained.
    pub fn text(self, text: impl Into<String>) -> Self {
        self.texts(Texts::new().text(text))
    }

    /// [`text`](Self::text), for one text with its pair, as a chat, or with what a language model should
    /// [`say`](Texts::say) after it. In place of a logit, the log probability of all that is said is then explained.
    pub fn texts(self, texts: Texts) -> Self {
        Self { texts, ..self }
    }

    /// Starts integrated gradients from the text with this token, such as `[PAD]`, in the place of each of its own,
    /// rather than from embeddings of 0. The tokens that the tokenizer or a chat template adds stay.
    ///
    /// A model with RMS norms has its `eos_token` for this, unless it is given a baseline.
    pub fn baseline_token(mut self, token: impl Into<String>) -> Self {
        self.options.baseline_token = Some(token.into());
        self
    }

    /// Also measures each explanation's [`Faithfulness`].
    pub fn faithfulness(mut self, faithfulness: bool) -> Self {
        self.options.faithfulness = faithfulness;
        self
    }

    /// Explains every sample, in as large batches as fit in memory.
    pub fn run(&self, device: &Device) -> Result<Explanation> {
        self.run_with(device, &mut Monitor::new())
    }

    /// [`run`](Self::run) under a monitor. If it is stopped, the result holds the finished samples, or none.
    pub fn run_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Explanation> {
        self.run_async(device, monitor).block_on()
    }

    /// [`run_with`](Self::run_with), without blocking the calling thread.
    pub async fn run_async(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Explanation> {
        let device = &self.job.device(device, monitor);
        let job = self.with_default_scores()?;
        if job.is_of_a_text() {
            text::explain(&job, device, monitor).await
        } else {
            job.explain_arrays(device, monitor).await
        }
    }

    /// Of a language model, it is the next token that is explained.
    fn with_default_scores(&self) -> Result<Self> {
        let mut job = self.clone();
        if self.options.scores.is_none() && self.texts.says.is_empty() && self.job.model.predicts_next_token() {
            job.options.scores = Some(format!("last({})", text::logits_of(&self.job.model)?));
        }
        Ok(job)
    }

    fn uses_baseline(&self) -> bool {
        self.options.method == Method::IntegratedGradients || self.options.faithfulness
    }

    fn is_of_a_text(&self) -> bool {
        self.texts != Texts::new()
    }

    async fn explain_arrays(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Explanation> {
        ensure!(self.options.baseline_token.is_none(), Options, "only a text has a baseline token");
        let steps = self.checked_steps()?;
        let job = self.job.cut(&self.options.wrt, device).await?;
        let model = &job.model;
        let subject = Subject::new(self, model)?;
        let wanted = Vec::from_iter([subject.pick.name].into_iter().chain(self.options.layer.as_deref()));
        let (feed, independent) = feed::checked(&job, &wanted, &self.options.wrt)?;
        let baselines = self.checked_baselines(&feed)?;
        let cam = (self.options.method == Method::GradCam)
            .then(|| Cam::find(model, &feed, wanted[0], self.options.layer.as_deref()));
        let cam = cam.transpose()?;
        let whole = Batch {
            explain: self,
            model,
            subject: &subject,
            cam,
            steps,
            quadrature: Arc::default(),
            is_retry: false,
            first: 0,
            feed,
            baselines,
        };

        let samples = whole.samples().filter(|_| independent);
        let part = |first, len| if samples.is_some() { whole.part(first, len) } else { Ok(whole.clone()) };
        let remarks = part(0, 1)?.remarks()?;
        remarks.iter().filter(|_| self.said_tokens == 0).for_each(|remark| monitor.remark(remark));
        part(0, 1)?.check_memory(device)?;
        let independent = samples.is_some();
        let samples = samples.unwrap_or(1);
        let together = Budget::of(device).at_most(BATCH_BYTES).batch_size(samples, |len| part(0, len)?.bytes(device));
        let mut parts = Vec::new();
        monitor.begin(samples.div_ceil(together) * steps);
        for first in (0..samples).step_by(together) {
            let batch = part(first, together.min(samples - first))?;
            parts.extend(self.explain_batch(&batch, independent, device, monitor).await?);
            if monitor.interrupted() {
                break;
            }
        }
        let mut explanation = Explanation::joined(parts)?;
        explanation.class_numbers = explanation.classes.iter().map(|&place| subject.number(place)).collect();
        let incomplete = explanation.incomplete_samples(0.1, device).len();
        let extended = explanation.points.iter().filter(|&&points| points > steps);
        if let Some(most) = extended.clone().max() {
            let count = extended.count();
            monitor.notice(format_args!(
                "{count} of {} samples took more than {steps} points to add up, at most {most}",
                explanation.points.len()
            ));
        }
        if incomplete > 0 && self.options.steps.is_some() {
            monitor.notice(format_args!(
                "the attributions of {incomplete} of {} samples miss the logit's rise by more than a tenth, so do not \
                 rely on them; leave the steps open, and each sample gets as many as it needs",
                explanation.logits.len()
            ));
        }
        Ok(explanation)
    }

    /// The explanation of some samples, unless the monitor stops it first.
    async fn explain_batch(
        &self,
        batch: &Batch<'_>,
        independent: bool,
        device: &Device,
        monitor: &mut Monitor<'_>,
    ) -> Result<Option<Explanation>> {
        let mut explanation = batch.attribute(device, monitor).await?;
        if let Some(first_try) = explanation.take_if(|_| self.options.steps.is_none()) {
            explanation = completeness::completed(batch, first_try, independent, device, monitor).await?;
        }
        if let Some(explanation) = explanation.as_mut().filter(|_| self.options.faithfulness) {
            explanation.faithfulness = faithfulness::measure(batch, explanation, device).await?;
        }
        Ok(explanation)
    }

    /// Refuses an option that the method would ignore, and returns the number of gradients that a sample takes.
    fn checked_steps(&self) -> Result<usize> {
        let is = |method| self.options.method == method;
        let (smooth, integrated) = (is(Method::SmoothGrad), is(Method::IntegratedGradients));
        ensure!(self.options.layer.is_none() || is(Method::GradCam), Options, "only Grad-CAM takes a layer");
        let has_baseline = !self.baselines.is_empty() || self.options.baseline.is_some();
        let is_used = self.uses_baseline();
        ensure!(!has_baseline || is_used, Options, "only integrated gradients take a baseline, and faithfulness does");
        ensure!(self.options.noise.is_none() || smooth, Options, "only SmoothGrad takes noise");
        let repeats = smooth || integrated;
        ensure!(
            self.options.steps.is_none() || repeats,
            Options,
            "only SmoothGrad and integrated gradients take steps"
        );
        let (steps, noise) =
            (self.options.steps.unwrap_or(if repeats { 50 } else { 1 }), self.options.noise.unwrap_or(0.0));
        ensure!((0.0..=1e6).contains(&noise), Options, "the noise must be from 0 to 1e6, not {noise}");
        ensure!((1..=STEPS).contains(&steps), Options, "there must be 1 to {STEPS} steps, not {steps}");
        Ok(steps)
    }

    /// The baseline of each input, with as many axes as the input.
    fn checked_baselines(&self, feed: &[Fed]) -> Result<Vec<Tensor>> {
        let plain = Tensor::from_f64([], [self.options.baseline.unwrap_or(0.0)])?;
        ensure!(plain.is_finite(), Input, "the baseline is not finite");
        let mut baselines: Vec<_> = feed.iter().map(|fed| if fed.free { plain.clone() } else { 0.0.into() }).collect();
        for (name, baseline) in &self.baselines {
            let index = feed.iter().position(|fed| fed.name == name && fed.free);
            let index = index.ok_or_else(|| error!(Options, "`{name}` has a baseline, but is no explained input"))?;
            let (given, shape) = (baseline.shape(), feed[index].array.shape());
            let fits = crate::tensor::broadcast(given, shape).is_some_and(|both| both == shape);
            ensure!(fits, Shape, "the baseline of `{name}` has shape {given:?}, which does not fit {shape:?}");
            check_finite(name, baseline).map_err(|error| error.at("the baseline"))?;
            baselines[index] = baseline.reshape([&vec![1; shape.len() - given.len()], given].concat())?;
        }
        for (baseline, fed) in baselines.iter_mut().zip(feed).filter(|(_, fed)| fed.free && !fed.array.is_finite()) {
            // What is missing in a sample is missing in its baseline too.
            let graph = Graph::new();
            let given = graph.constant(&fed.array);
            let with_gaps = reference::constant(given.non_finite().select(given, graph.constant(baseline)))?;
            *baseline = fed.array.like(fed.array.shape(), with_gaps)?;
        }
        Ok(baselines)
    }
}

impl Explanation {
    fn joined(parts: Vec<Self>) -> Result<Self> {
        let mut whole = Self::default();
        for (index, (name, _)) in parts.iter().take(1).flat_map(|part| part.attributions.iter()).enumerate() {
            let arrays: Vec<_> = parts.iter().map(|part| part.attributions.0[index].1.clone()).collect();
            whole.attributions.0.push((name.into(), feed::joined(&arrays)?));
        }
        for part in parts {
            whole.classes.extend(part.classes);
            whole.logits.extend(part.logits);
            whole.faithfulness.extend(part.faithfulness);
            whole.baseline_logits.extend(part.baseline_logits);
            whole.completeness_errors.extend(part.completeness_errors);
            whole.points.extend(part.points);
        }
        Ok(whole)
    }
}
