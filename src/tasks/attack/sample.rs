//! A sample as the attack sees it: its inputs side by side in one flat row.

use std::ops::Range;

use super::Norm;
use super::Settings;
use super::digits::Width;
use super::grid::Grid;
use crate::error::{Remedy, Result, ensure, error};
use crate::graph::{Graph, Program};
use crate::identity::{Digest, Identity};
use crate::model::{Classes, Model, TensorInfo};
use crate::objective::{Clues, Pick, Remark, Scores};
use crate::reference;
use crate::search::job::Job;
use crate::search::job::values_at;
use crate::search::{Field, Function, Rng, Signature};
use crate::tensor::Tensor;

/// How far a value may lie outside a bound, as a share of the bound or of 1, and still count as on it.
const ROUNDING: f32 = 1e-6;

/// How far the probes lie from grey in every element.
pub(super) const PROBE: f32 = 0.1;

pub(super) struct Sample {
    /// The inputs that differ between samples, one after the other.
    pub values: Vec<f32>,
    /// The same with all their digits.
    pub digits: Vec<f64>,
    /// The place of its class.
    pub label: Option<usize>,
}

impl Sample {
    pub fn new(digits: Vec<f64>, label: Option<usize>) -> Self {
        Self { values: digits.iter().map(|&number| number as f32).collect(), digits, label }
    }
}

/// A data set that can be read more than once, in order.
pub(super) trait SampleReader {
    /// The places of its samples in the whole set.
    fn indices(&self) -> Range<usize>;

    fn read(&mut self) -> Result<Box<dyn Iterator<Item = Result<Sample>> + '_>>;

    /// Notes where earlier releases read the set otherwise. See [`Identity::revise`].
    fn revise(&self, _: &mut Identity) {}
}

/// The samples in a set, from the count in each field's array. An integer input may have one, which all share.
pub(super) fn sample_count<'a>(counts: impl Iterator<Item = (&'a Field, usize)>) -> Result<usize> {
    let mut counts = counts.filter(|&(field, count)| field.input.is_floating() || count != 1);
    let Some((first, samples)) = counts.next() else { return Ok(1) };
    for (field, count) in counts {
        let [first, name] = [first, field].map(|field| field.input.name());
        ensure!(count == samples, Shape, "`{first}` has {samples} samples, but `{name}` has {count}");
    }
    Ok(samples)
}

/// The shape of `count` of the samples in an array for `input`.
pub(super) fn shape_of(input: &TensorInfo, shape: &[usize], count: usize) -> Vec<usize> {
    match input.split_samples(shape).0 {
        all if all == count => shape.to_vec(),
        1 => [&[count], shape].concat(),
        _ => [&[count], &shape[1..]].concat(),
    }
}

/// The inputs that differ from sample to sample, side by side, and where each element may go.
#[derive(Debug)]
pub(super) struct Space {
    signature: Signature,
    pub low: Vec<f32>,
    pub high: Vec<f32>,
    /// Whether each element may change.
    pub free: Vec<bool>,
    /// The largest change that the bounds allow.
    pub diameter: f32,
    pub grid: Grid,
    pub scores: String,
    /// Whether the model imputes, so that a sample may have missing values. They stay missing.
    has_gaps: bool,
    pub width: Width,
    /// An input whose first axis is open, and yet is not one of samples.
    unbatched: Option<String>,
}

impl Space {
    pub fn new(attack: &Settings, model: &Model, example: &[(&str, &Tensor)], width: Width) -> Result<Self> {
        let scores = model.deciding_scores(attack.options.scores.as_deref())?;
        let needs = model.needs(&[Pick::parse(scores, |name| model.has_tensor(name))?.name])?;
        let named = attack.options.wrt.iter().chain(attack.input_bounds.iter().map(|bounds| &bounds.0));
        for name in named {
            model.input(name)?;
            let varies = needs.iter().any(|need| need.input.name() == name && !need.constant);
            ensure!(varies, Options, "the input `{name}` cannot be attacked: `{scores}` has no gradient for it");
        }
        example.iter().try_for_each(|(name, _)| model.input(name).map(drop))?;
        let first = needs.iter().find(|need| !need.constant).map(|need| need.input);
        let first = first
            .ok_or_else(|| error!(Input, "`{scores}` depends on no floating-point input that could be attacked"))?;
        let samples = first.split_samples(given(example, first.name())?.shape()).0;

        let mut space = Self {
            signature: Signature::default(),
            low: vec![],
            high: vec![],
            free: vec![],
            diameter: 0.0,
            grid: Grid::line(0),
            scores: scores.into(),
            has_gaps: false,
            width,
            unbatched: None,
        };
        for need in needs {
            let name = need.input.name();
            let array = given(example, name)?;
            let (count, shape) = need.input.split_samples(array.shape());
            if need.fixed || !need.input.is_floating() && count != samples {
                if count > 1 && need.input.shape().is_some_and(|shape| matches!(shape, [None | Some(1), _, ..])) {
                    let why = if need.fixed {
                        "decides a shape, which all samples share"
                    } else {
                        "is not given for each sample"
                    };
                    let error = error!(Unsupported, "`{name}` {why}, but it has {count} samples");
                    return Err(error.hint("give it for one sample; all samples share it"));
                }
                space.signature.constants.push((name.into(), array.clone()));
                continue;
            }
            model.check_shape(need.input, &shape, false)?;
            let free =
                !need.constant && (attack.options.wrt.is_empty() || attack.options.wrt.iter().any(|wrt| wrt == name));
            let field = space.signature.push(need.input, shape, free)?;
            let [low, high] =
                bounds(field, attack).map_err(|error| error.at(format_args!("the bounds of `{name}`")))?;
            let mask = attack.mask.as_ref().filter(|_| free).map(|mask| spread(mask, field)).transpose();
            let mask = mask.map_err(|error| error.at(format_args!("the mask of `{name}`")))?;
            space.free.extend(mask.unwrap_or(vec![f32::from(free); low.len()]).iter().map(|&open| open != 0.0));
            space.low.extend(low);
            space.high.extend(high);
        }
        ensure!(space.len() > 0, Input, "the inputs that could be attacked are empty");
        ensure!(
            !attack.options.eight_bit || space.fields().len() == 1,
            Options,
            "an 8-bit attack needs a model with one input"
        );
        ensure!(space.free.contains(&true), Options, "the mask is 0 everywhere, so nothing could change");
        let widths = (0..space.len()).filter(|&at| space.free[at]).map(|at| space.high[at] - space.low[at]);
        space.diameter = attack.options.norm.of(widths);
        space.grid = match space.fields() {
            [only] => Grid::of(model, only),
            _ => Grid::line(space.len()),
        };
        space.has_gaps = space.fields().iter().any(|field| model.imputes(&field.input));
        space.unbatched = space.find_unbatched(model);
        Ok(space)
    }

    /// Tries two samples. A recurrent network in PyTorch's default layout takes them for two steps of one sequence.
    fn find_unbatched(&self, model: &Model) -> Option<String> {
        let is_open = |field: &&Field| {
            matches!(field.input.shape(), Some([None, _, ..])) && model.picture(&field.input).is_none()
        };
        let suspect = self.fields().iter().find(is_open)?;
        let scores = Pick::parse(&self.scores, |name| model.has_tensor(name)).ok()?.name;
        let tried = |samples: usize| {
            let mut job = Job::new(model);
            job.arrays.extend(self.signature.constants.iter().cloned());
            for field in self.fields() {
                let shape = [&[samples], field.shape.strip_prefix(&[1])?].concat();
                job.arrays.insert(field.input.name().into(), Tensor::full(shape, 0.0).ok()?);
            }
            let graph = Graph::new();
            let lowered = job.tensors(&graph, &[scores]).ok()?;
            Some((lowered.roots[0].len(), samples > 1 && model.is_recurrent() && !lowered.independent()))
        };
        let ((one, _), (two, are_coupled)) = (tried(1)?, tried(2)?);
        (two == one || are_coupled).then(|| suspect.input.name().into())
    }

    /// Fails unless the model takes the first axis of a set of this many `samples` for samples too.
    pub fn check_samples(&self, samples: usize) -> Result<()> {
        let Some(name) = self.unbatched.as_ref().filter(|_| samples > 1) else { return Ok(()) };
        Err(error!(Shape, "the model joins what lies along the first axis of `{name}`, so that is no axis of samples")
            .hint("export the model with the batch axis first (batch_first=True in PyTorch), or for one sequence of a fixed length"))
    }

    /// The classes of the scores, of which there are `count`.
    pub fn classes(&self, model: &Model, count: usize) -> Result<Classes> {
        model.classes_of(Pick::parse(&self.scores, |name| model.has_tensor(name))?.name, count)
    }

    pub fn len(&self) -> usize {
        self.low.len()
    }

    pub fn fields(&self) -> &[Field] {
        &self.signature.fields
    }

    /// The model as a function from one sample to its logits, the number of classes, and how the logits were found.
    /// A segmenter gives those of one pixel after another.
    pub fn classifier<'g>(
        &self,
        graph: &'g Graph,
        model: &Model,
        axis: Option<usize>,
    ) -> Result<(Function<'g>, usize, Remark)> {
        let name = &self.scores;
        let pick = Pick::parse(name, |name| model.has_tensor(name))?;
        let (x, whole) = self.signature.lower(graph, model, &[pick.name])?;
        let tensor = pick.apply(whole[0])?;
        // Grey owes nothing to the data, so every slice of a set gets the same reading. It is a little uneven, because
        // two halves would pass for probabilities.
        let mut rng = Rng::new(&[]);
        let grey = Tensor::new([self.len()], self.near_grey(|| PROBE * (0.5 + rng.uniform())))?;
        let at_grey = Program { inputs: vec![(x.id, Some(grey))], ..Program::new(graph) };
        let clues = Clues { axis, labels: None, start: Some(&|value| values_at(value, &at_grey)) };
        let read = Scores::for_ranking(tensor, clues).and_then(|scores| Ok((scores.rows()?, scores.remark(name))));
        let (logits, remark) = read.map_err(|error| error.at(format_args!("`{name}`")))?;
        Ok((Function::new(x, &[logits])?, logits.dim(logits.rank() - 1), remark))
    }

    /// Two random rows around grey, which show how a change spreads through the layers. They owe nothing to the
    /// data, so that every slice of a set gets the same attack.
    pub fn probes(&self) -> Result<Tensor> {
        let mut rng = Rng::new(&[]);
        Tensor::new([2, self.len()], [0, 1].map(|_| self.near_grey(|| [-PROBE, PROBE][rng.below(2)])).concat())
    }

    /// Whether samples have [`offsets`](Self::offsets).
    pub fn has_offsets(&self) -> bool {
        self.has_gaps || self.width.is_double() && self.fields().iter().any(|field| !field.free)
    }

    /// What is added to a point on its way into the model: NaN where `sample` has a missing value and, in float64, the
    /// digits that float32 drops from an input that is not attacked.
    pub fn offsets(&self, sample: &Sample) -> Vec<f32> {
        let fields = self.fields().iter().filter(|_| self.has_offsets());
        let offset = |at: usize, is_exact: bool| match sample.values[at] {
            value if is_exact || value.is_nan() => (sample.digits[at] - f64::from(value)) as f32,
            _ => 0.0,
        };
        let each = fields.flat_map(|field| field.place.clone().map(|at| (at, self.width.is_double() && !field.free)));
        each.map(|(at, is_exact)| offset(at, is_exact)).collect()
    }

    pub fn grey(&self) -> Vec<f32> {
        self.near_grey(|| 0.0)
    }

    /// A row whose elements lie `offset` from grey, within their bounds. Integers are 0, which is an index of anything.
    fn near_grey(&self, mut offset: impl FnMut() -> f32) -> Vec<f32> {
        let mut row = vec![0.0; self.len()];
        for at in self.fields().iter().filter(|field| field.input.is_floating()).flat_map(|field| field.place.clone()) {
            let clamp = |value: f32| value.clamp(self.low[at], self.high[at]);
            row[at] = clamp(clamp(0.5) + offset());
        }
        row
    }

    /// Fails unless every value is finite and, but for rounding, within its bounds, or is missing where it may be.
    pub fn check(&self, model: &Model, sample: &Sample) -> Result<()> {
        let values = &sample.values;
        for field in self.fields() {
            self.width.check(field, &sample.digits[field.place.clone()], &self.free[field.place.clone()])?;
            let name = field.input.name();
            let own = &values[field.place.clone()];
            let has_gaps = self.has_gaps && own.iter().any(|x| x.is_nan()) && model.imputes(&field.input);
            if has_gaps {
                model.check_missing(&field.input, own)?;
            }
            for (x, low, high) in field.place.clone().map(|at| (values[at], self.low[at], self.high[at])) {
                ensure!(x.is_finite() || has_gaps && x.is_nan(), Input, "`{name}` holds {x}, which is not finite");
                if x < low - ROUNDING * low.abs().max(1.0) || x > high + ROUNDING * high.abs().max(1.0) {
                    return Err(error!(Input, "`{name}` holds {x}, outside its bounds {low}..{high}")
                        .hint("if the data is normalised, give the raw values and their preprocessing, or other bounds")
                        .remedy(Remedy::PreprocessOrBound));
                }
            }
            model.check_numbers(&field.input, own)?;
        }
        Ok(())
    }
}

fn bounds(field: &Field, attack: &Settings) -> Result<[Vec<f32>; 2]> {
    let own = attack.input_bounds.iter().rfind(|bounds| bounds.0 == field.input.name());
    let sides = match own {
        _ if !field.free => [f32::NEG_INFINITY, f32::INFINITY].map(Tensor::from),
        Some((_, sides)) => sides.clone(),
        None => attack.bounds().map(Tensor::from),
    };
    let [low, high] = [spread(&sides[0], field)?, spread(&sides[1], field)?];
    for (&low, &high) in low.iter().zip(&high) {
        ensure!(low <= high && low < f32::INFINITY && high > f32::NEG_INFINITY, Options, "{low}..{high} is empty");
        let fits = low >= 0.0 && high <= 1.0 && level(low).ceil() <= level(high);
        ensure!(
            fits || !attack.options.eight_bit,
            Options,
            "{low}..{high} is no range of 8-bit values, which span 0..1"
        );
    }
    Ok([low, high])
}

/// `array`, broadcast to one sample of `field`.
fn spread(array: &Tensor, field: &Field) -> Result<Vec<f32>> {
    let graph = Graph::new();
    let whole = graph.constant(array).broadcast(&field.shape);
    graph.check()?;
    Ok(reference::constant(whole)?.into_iter().map(|number| number as f32).collect())
}

/// A value in 0..1 as an 8-bit level. One that is whole but for rounding becomes exactly so.
pub(super) fn level(value: f32) -> f32 {
    let level = value * 255.0;
    if (level - level.round()).abs() <= ROUNDING * level { level.round() } else { level }
}

/// How much of a radius whole 8-bit levels can use. Outside L∞ they share it out, unless it is less than one of them.
pub(super) fn share_in_levels(radius: f32, norm: Norm) -> f32 {
    let levels = level(radius);
    let is_rounded = levels > 0.0 && levels < 255.0 && (norm == Norm::Linf || levels < 1.0);
    if is_rounded { levels.floor() / levels } else { 1.0 }
}

pub(super) fn given<'a>(arrays: &[(&str, &'a Tensor)], name: &str) -> Result<&'a Tensor> {
    let found = arrays.iter().find(|array| array.0 == name);
    found.map(|array| array.1).ok_or_else(|| error!(Input, "the input `{name}` is missing"))
}

/// Tells a data set from others as it streams by. Each input has its own digest, so their order in a row is free.
pub(super) struct SampleDigests<'a> {
    space: &'a Space,
    /// One for each field.
    fields: Vec<Digest>,
    labels: Digest,
}

impl<'a> SampleDigests<'a> {
    pub fn new(space: &'a Space) -> Self {
        let fields = space.fields().iter().map(|field| Digest::default().shape(&field.shape).clone()).collect();
        Self { space, fields, labels: Digest::default() }
    }

    pub fn add(&mut self, sample: &Sample) {
        for (digest, field) in self.fields.iter_mut().zip(self.space.fields()) {
            digest.floats(&sample.values[field.place.clone()]);
            if self.space.width.is_double() && !field.free {
                digest.doubles(&sample.digits[field.place.clone()]);
            }
        }
        self.labels.number(sample.label.map_or(0, |label| label + 1));
    }

    pub fn identify(&self, identity: &mut Identity) {
        for (digest, field) in self.fields.iter().zip(self.space.fields()) {
            identity.set(format!("samples/{}", field.input.name()), digest);
        }
        for (name, array) in &self.space.signature.constants {
            identity.array(format!("array/{name}"), array);
        }
        identity.set("labels", &self.labels);
    }
}

/// Samples in memory.
pub(super) struct Arrays<'a> {
    pub columns: Vec<(Field, &'a Tensor)>,
    labels: Option<&'a [usize]>,
    indices: Range<usize>,
}

impl<'a> Arrays<'a> {
    pub fn new(
        space: &Space,
        inputs: &[(&str, &'a Tensor)],
        labels: Option<&'a [usize]>,
        first: usize,
    ) -> Result<Self> {
        for (name, fixed) in &space.signature.constants {
            let same = given(inputs, name).map_or(true, |array| array == fixed);
            ensure!(same, Input, "`{name}` was fixed when the attack was compiled, and cannot change");
        }
        let arrays =
            space.fields().iter().map(|field| given(inputs, field.input.name())).collect::<Result<Vec<_>>>()?;
        let counts = space
            .fields()
            .iter()
            .zip(&arrays)
            .map(|(field, array)| (field, field.input.split_samples(array.shape()).0));
        let samples = sample_count(counts)?;
        for (field, array) in space.fields().iter().zip(&arrays) {
            let (name, shape, one) = (field.input.name(), array.shape(), &field.shape);
            let fits = field.input.split_samples(shape).1 == *one;
            ensure!(fits, Shape, "`{name}` has shape {shape:?}, not that of {samples} samples like {one:?}");
        }
        let labelled = labels.map_or(samples, <[usize]>::len);
        ensure!(labelled == samples, Shape, "there are {labelled} labels for {samples} samples");
        let end = first.checked_add(samples).ok_or_else(|| error!(Options, "the index {first} is too large"))?;
        Ok(Self { columns: space.fields().iter().cloned().zip(arrays).collect(), labels, indices: first..end })
    }
}

impl SampleReader for Arrays<'_> {
    fn indices(&self) -> Range<usize> {
        self.indices.clone()
    }

    fn read(&mut self) -> Result<Box<dyn Iterator<Item = Result<Sample>> + '_>> {
        let this = &*self;
        Ok(Box::new((0..this.indices.len()).map(move |index| {
            let mut digits = Vec::new();
            for (field, array) in &this.columns {
                let len = field.place.len();
                let start = index * len % array.data().len().max(1);
                digits.extend(array.part([len], start..start + len)?.to_f64().iter());
            }
            Ok(Sample::new(digits, this.labels.map(|labels| labels[index])))
        })))
    }
}
