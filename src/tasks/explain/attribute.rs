//! The attribution methods, for samples that run together.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use super::cam::Cam;
use super::feed::{self, Fed};
use super::quadrature::gauss_legendre;
use super::subject::Subject;
use super::{Explain, Explanation, Method};
use crate::autodiff::backward;
use crate::engine::{Device, Machine};
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Port, Program, Value};
use crate::model::{Lowering, Model};
use crate::objective::{MASK, Remark, one_hot};
use crate::passes::batch;
use crate::search::job::Lowered;
use crate::search::job::sizes::Sizes;
use crate::search::{Budget, Driver, Replay, Work, draws};
use crate::{Monitor, Tensor};

/// More points in one step are no faster.
const POINTS_TOGETHER: usize = 32;

#[derive(Clone)]
pub(super) struct Batch<'a> {
    pub explain: &'a Explain,
    /// Cut at the inner tensors that are explained.
    pub model: &'a Model,
    pub subject: &'a Subject<'a>,
    pub cam: Option<Cam<'a>>,
    pub steps: usize,
    /// The places and weights of that many points. They take long to find, and planning builds a step many times.
    pub quadrature: Arc<OnceLock<Vec<(f64, f64)>>>,
    /// Whether the samples have been through once, and have had their progress and their notices.
    pub is_retry: bool,
    /// The number of the first sample, which seeds its noise.
    pub first: usize,
    pub feed: Vec<Fed<'a>>,
    /// One for each of `feed`.
    pub baselines: Vec<Tensor>,
}

/// A program that adds the gradients at a few points to the attributions in each step.
struct Accumulation<'g> {
    program: Program<'g>,
    /// The class of each sample.
    classes: Port,
    /// Each attribution's name and sum, and whether the scores depend on it at all.
    sums: Vec<(String, Port, bool)>,
}

impl Batch<'_> {
    /// The number of samples, if every input holds just as many along an axis that may be cut.
    pub fn samples(&self) -> Option<usize> {
        let samples = *self.feed[0].array.shape().first()?;
        let batched = |fed: &Fed| {
            let declared = self.model.input(fed.name).ok().and_then(|input| input.shape());
            matches!(declared, Some([None | Some(1), _, ..])) && fed.array.shape()[0] == samples
        };
        self.feed.iter().all(batched).then_some(samples)
    }

    pub fn part(&self, first: usize, len: usize) -> Result<Self> {
        let mut part = Self { first, ..self.clone() };
        let arrays = part.feed.iter_mut().map(|fed| &mut fed.array).chain(&mut part.baselines);
        for array in arrays.filter(|array| array.shape().first().is_some_and(|&samples| samples > 1)) {
            *array = feed::rows(array, first, len)?;
        }
        Ok(part)
    }

    /// These of the samples.
    pub fn only(&self, samples: &[usize]) -> Result<Self> {
        let mut part = self.clone();
        let arrays = part.feed.iter_mut().map(|fed| &mut fed.array).chain(&mut part.baselines);
        for array in arrays.filter(|array| array.shape().first().is_some_and(|&samples| samples > 1)) {
            let rows = samples.iter().map(|&sample| feed::rows(array, sample, 1)).collect::<Result<Vec<_>>>()?;
            *array = feed::joined(&rows)?;
        }
        Ok(part)
    }

    /// For an array with a row for each token, `[texts, tokens, 1]` that is 1 where that is one of a text's own. There
    /// is none if all are: if nothing is padded, and nothing that is said follows.
    pub fn own_tokens(&self, array: &Tensor) -> Option<Tensor> {
        let &[texts, tokens, _] = array.shape() else { return None };
        let mask = self.feed.iter().find(|fed| fed.name == MASK && fed.array.shape() == [texts, tokens]);
        let said_rows = self.explain.said_tokens.saturating_sub(1);
        let is_own =
            |at: usize| at % tokens + said_rows < tokens && mask.is_none_or(|mask| mask.array.data()[at] != 0.0);
        let own = Vec::from_iter((0..texts * tokens).map(|at| f32::from(is_own(at))));
        own.contains(&0.0).then(|| Tensor::new([texts, tokens, 1], own).ok())?
    }

    pub fn bytes(&self, device: &Device) -> Result<u64> {
        self.bytes_with(1, device)
    }

    fn bytes_with(&self, points: usize, device: &Device) -> Result<u64> {
        Ok(Machine::cost(&self.step(&Graph::new(), points)?.program, device)?.bytes)
    }

    /// The points that one step takes. Where they add little memory, the weights are most of it, and a step of one
    /// point would spend its time reading them.
    fn points_together(&self, device: &Device) -> Result<usize> {
        if self.steps == 1 {
            return Ok(1);
        }
        let alone = self.bytes(device)?;
        let even = |most: usize| self.steps.div_ceil(self.steps.div_ceil(most));
        let budget = Budget::of(device).at_most(alone + alone / 4);
        Ok(even(budget.most(even(POINTS_TOGETHER), |points| self.bytes_with(points, device))))
    }

    /// Refuses a batch that does not fit, and names a size that would.
    pub fn check_memory(&self, device: &Device) -> Result<()> {
        let allowance = device.allowance(self.bytes(device)?);
        if allowance.suffices() {
            return Ok(());
        }
        let shapes = self.feed.iter().map(|fed| (fed.name, fed.array.shape().to_vec())).collect();
        Err(Sizes { model: self.model, shapes }.out_of_memory(allowance, 2, None))
    }

    /// The attributions from exactly `steps` gradients, unless the monitor stops it first.
    pub async fn attribute(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Option<Explanation>> {
        let logits = self.logits(false, device).await?;
        let known = logits.shape()[1];
        let best = |row: &[f32]| (0..known).fold(0, |best, class| if row[class] > row[best] { class } else { best });
        let classes: Vec<_> =
            logits.data().chunks(known).map(|row| self.subject.class().unwrap_or_else(|| best(row))).collect();
        let chosen =
            |logits: &Tensor| Vec::from_iter(logits.data().chunks(known).zip(&classes).map(|(row, &c)| row[c]));

        let (graph, points) = (Graph::new(), self.points_together(device)?);
        let step = self.step(&graph, points)?;
        let mut machine = Machine::compile(&step.program, device).await?;
        machine.write(step.classes, &classes.iter().map(|&class| class as f32).collect::<Vec<_>>())?;
        let to_do = if self.is_retry { 0 } else { self.steps };
        let mut replay =
            Replay { machine: &mut machine, steps: self.steps.div_ceil(points), done_by_each: points, to_do };
        Driver::new().drive(&mut replay, monitor).await?;
        if !replay.is_over() {
            return Ok(None);
        }
        let mut explanation = Explanation { logits: chosen(&logits), ..Explanation::default() };
        for (name, port, depends) in step.sums {
            let array = machine.read(port).await?;
            ensure!(array.data().iter().all(|x| x.is_finite()), NonFinite, "the gradient at `{name}` is not finite");
            let is_first = self.first == 0 && !self.is_retry;
            if !depends && is_first {
                let scores = self.subject.pick.text;
                monitor.notice(format_args!("`{scores}` does not depend on `{name}`, which gets zeros"));
            } else if let Some(notice) = self.explain.job.model.notice_of_trees(&name).filter(|_| is_first) {
                monitor.notice(notice);
            } else if is_first && array.data().iter().all(|&credit| credit == 0.0) {
                monitor.notice(format_args!("the attribution of `{name}` is 0 everywhere, so it explains nothing"));
            }
            explanation.attributions.0.push((name, array));
        }
        drop(machine);
        if self.explain.options.method == Method::IntegratedGradients {
            explanation.baseline_logits = chosen(&self.logits(true, device).await?);
            explanation.completeness_errors = completeness_errors(&explanation);
            explanation.points = vec![self.steps; classes.len()];
        }
        explanation.classes = classes;
        Ok(Some(explanation))
    }

    /// `[n, classes]`, at the inputs or at the baselines.
    async fn logits(&self, at_baseline: bool, device: &Device) -> Result<Tensor> {
        let graph = Graph::new();
        let mut bound = feed::bind(&graph, self.model, &self.feed)?;
        let mut program = bound.program();
        for (fed, baseline) in self.feed.iter().zip(&self.baselines).filter(|(fed, _)| at_baseline && fed.free) {
            bound.put(fed.name, program.input(baseline).broadcast(fed.array.shape()));
        }
        program.output(self.lower(&program, &bound, Lowering::default())?.0);
        let logits = Machine::outputs(&program, device).await?.remove(0);
        let place = if at_baseline { "baseline" } else { "input" };
        ensure!(
            !logits.data().iter().any(|x| x.is_nan()),
            NonFinite,
            "`{}` is NaN at the {place}",
            self.subject.pick.text
        );
        Ok(logits)
    }

    /// How the scores and Grad-CAM's layer were read.
    pub fn remarks(&self) -> Result<Vec<Remark>> {
        let graph = Graph::new();
        let bound = feed::bind(&graph, self.model, &self.feed)?;
        let (_, remark) = self.lower(&bound.program(), &bound, Lowering::default())?;
        Ok([remark].into_iter().chain(self.cam.as_ref().map(Cam::remark)).collect())
    }

    /// The logits `[n, classes]` for these inputs.
    pub fn lower<'g>(
        &self,
        program: &Program<'g>,
        bound: &Lowered<'g>,
        how: Lowering<'_, 'g>,
    ) -> Result<(Value<'g>, Remark)> {
        let scores = bound.lower_with(&[self.subject.pick.name], how)?[0];
        self.subject.logits(scores, &bound.texts(), self.samples(), program)
    }

    fn step<'g>(&self, graph: &'g Graph, points: usize) -> Result<Accumulation<'g>> {
        let mut bound = feed::bind(graph, self.model, &self.feed)?;
        let mut program = bound.program();
        let before = program.zeros(&[]);
        let taken = before + 1.0;
        program.update(before, before + points as f64);
        let (mut free, mut factors) = (Vec::new(), Vec::new());
        for (index, fed) in self.feed.iter().enumerate().filter(|(_, fed)| fed.free) {
            let (point, factor) = self.point(&mut program, bound.values[fed.name], index, taken);
            bound.put(fed.name, point);
            free.push((fed.name, point));
            factors.push(factor);
        }
        // The layer may be a view that its readers look through, so its gradient is taken at a zero that is added.
        let probed = Cell::new(None);
        let probe = |layer: Value<'g>| {
            let zero = graph.input(&layer.shape());
            probed.set(Some((layer, zero)));
            layer + zero
        };
        let replace = self.cam.as_ref().map(|cam| (cam.layer, &probe as &dyn Fn(_) -> _));
        let (rows, _) = self.lower(&program, &bound, Lowering { replace, ..Lowering::default() })?;
        let classes = program.zeros(&[rows.dim(0)]);
        let seed = one_hot(classes, rows.dim(1));

        let mut sums = Vec::new();
        let mut add = |name: &str, term: Value<'g>, depends| {
            let sum = program.zeros(&term.shape());
            program.update(sum, sum + self.summed_over(points, taken, term));
            sums.push((name.to_owned(), sum.port(), depends));
        };
        if let (Some(cam), Some((layer, zero))) = (&self.cam, probed.get()) {
            let name = cam.layer;
            let gradient = backward(rows, seed, &[zero])[0];
            let gradient =
                gradient.ok_or_else(|| error!(Options, "`{}` does not depend on `{name}`", self.subject.pick.text))?;
            add(name, cam.map(layer, gradient), true);
        } else {
            let gradients = backward(rows, seed, &free.iter().map(|free| free.1).collect::<Vec<_>>());
            for (((name, point), factor), found) in free.into_iter().zip(factors).zip(gradients) {
                let gradient = found.unwrap_or_else(|| graph.full(&point.shape(), 0.0));
                let signed = self.explain.options.method == Method::IntegratedGradients;
                add(name, factor * if signed { gradient } else { gradient.abs() }, found.is_some());
            }
        }
        graph.check().map(|()| Accumulation { program, classes: classes.port(), sums })
    }

    /// The sum of `term`, a function of the point number `first`, over that many points from there on.
    fn summed_over<'g>(&self, points: usize, first: Value<'g>, term: Value<'g>) -> Value<'g> {
        if points == 1 {
            return term;
        }
        // The last step may reach past the last point. It then repeats that one, and leaves the repeats out.
        let numbers = first + first.graph.range(points);
        let existing = numbers.min(first.graph.scalar(self.steps as f64));
        let terms = batch(&[term], &[(first, existing)])[0].broadcast(&[&[points], &term.shape()[..]].concat());
        let counted = numbers.equal(existing).reshape(&[points, 1]);
        counted.gate(terms.reshape(&[points, term.len()])).sum(&[0]).reshape(&term.shape())
    }

    /// Where point number `taken`, from 1, takes the gradient for input `index`, and what it multiplies that by.
    fn point<'g>(
        &self,
        program: &mut Program<'g>,
        x: Value<'g>,
        index: usize,
        taken: Value<'g>,
    ) -> (Value<'g>, Value<'g>) {
        let (graph, share) = (program.graph, 1.0 / self.steps as f64);
        // A missing value stays missing all along a path, and so gets no credit.
        let has_gaps = !self.feed[index].array.is_finite();
        let or_if_missing = |x: Value<'g>, fill: f64| if has_gaps { x.non_finite().select(fill, x) } else { x };
        match self.explain.options.method {
            Method::Saliency | Method::GradCam => (x, graph.scalar(share)),
            Method::SmoothGrad => {
                let rows =
                    if x.rank() > 1 { x.reshape(&[x.dim(0), x.len() / x.dim(0)]) } else { x.reshape(&[1, x.len()]) };
                let samples = graph.range(rows.dim(0)).reshape(&[rows.dim(0), 1]) + self.first as f64;
                let keys =
                    draws::key(graph, self.explain.options.seed).random(index as f64).random(samples).random(taken);
                let normal = draws::normal(keys, rows.dim(1));
                let own = self.own_tokens(&self.feed[index].array);
                let own = own.map(|own| program.input(&own).broadcast(&x.shape()).reshape(&rows.shape()));
                let or_if_other = |rows: Value<'g>, fill: f64| own.map_or(rows, |own| own.select(rows, fill));
                let lowest = f64::from(f32::MIN);
                let highest = |rows| or_if_other(or_if_missing(rows, lowest), lowest).maximum(&[1]);
                let deviation = self.explain.options.noise.unwrap_or(0.15) * (highest(rows) + highest(-rows)).relu();
                (x + or_if_other(deviation * normal, 0.0).reshape(&x.shape()), graph.scalar(share))
            }
            Method::IntegratedGradients => {
                let (places, weights) =
                    self.quadrature.get_or_init(|| gauss_legendre(self.steps)).iter().copied().unzip();
                let now = one_hot(taken - 1.0, self.steps);
                let [place, weight] = [places, weights].map(|all| now.gate(graph.exact(&[self.steps], all)).total());
                let baseline = program.input(&self.baselines[index]);
                (baseline + place * (x - baseline), weight * or_if_missing(x - baseline, 0.0))
            }
        }
    }
}

/// An input without a sample axis is shared, and its attribution is divided evenly.
fn completeness_errors(explanation: &Explanation) -> Vec<f32> {
    let samples = explanation.logits.len();
    let sum = |values: &[f32]| values.iter().copied().map(f64::from).sum::<f64>();
    let error = |sample: usize| {
        let own = |(_, array): (&str, &Tensor)| match array.shape().first() {
            Some(&len) if len == samples => {
                sum(&array.data()[sample * array.data().len() / len..][..array.data().len() / len])
            }
            _ => sum(array.data()) / samples as f64,
        };
        let rise = f64::from(explanation.logits[sample]) - f64::from(explanation.baseline_logits[sample]);
        (explanation.attributions.iter().map(own).sum::<f64>() - rise) as f32
    };
    (0..samples).map(error).collect()
}
