//! A sample as the attack sees it: its inputs side by side in one flat row.

use std::ops::Range;

use super::Settings;
use crate::error::{Remedy, Result, ensure, error};
use crate::graph::{Func, Graph, Op, Value};
use crate::identity::{Digest, Identity};
use crate::model::{Model, TensorInfo};
use crate::objective::class_scores;
use crate::reference;
use crate::tasks::dice::Dice;
use crate::tensor::{Tensor, checked_len};

/// How far a value may lie outside a bound, as a share of the bound or of 1, and still count as on it.
const ROUNDING: f32 = 1e-6;

/// How far the probes lie from grey in every element.
pub(super) const PROBE: f32 = 0.1;

pub(crate) struct Sample {
    /// The inputs that [`Attacker::parts`](super::Attacker::parts) lists, one after the other.
    pub values: Vec<f32>,
    pub label: Option<usize>,
}

/// A data set that can be read more than once, in order.
pub(crate) trait Source {
    /// The places of its samples in the whole set.
    fn indices(&self) -> Range<usize>;

    fn read(&mut self) -> Result<Box<dyn Iterator<Item = Result<Sample>> + '_>>;
}

/// The number of samples in an array for `input`, and the shape in which the model takes one of them.
pub(crate) fn split(input: &TensorInfo, shape: &[usize]) -> (usize, Vec<usize>) {
    match (input.shape(), &input.with_batch_axis(shape)[..]) {
        (None | Some([None | Some(1), ..]), [count, rest @ ..]) => (*count, [&[1], rest].concat()),
        // The model has no batch axis of its own.
        (Some(declared), [count, rest @ ..]) if rest.len() == declared.len() => (*count, rest.to_vec()),
        _ => (1, shape.to_vec()),
    }
}

/// The shape of `count` of the samples in an array for `input`.
pub(crate) fn shape_of(input: &TensorInfo, shape: &[usize], count: usize) -> Vec<usize> {
    match split(input, shape).0 {
        all if all == count => shape.to_vec(),
        1 => [&[count], shape].concat(),
        _ => [&[count], &shape[1..]].concat(),
    }
}

/// An input that differs from sample to sample.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub input: TensorInfo,
    pub shape: Vec<usize>,
    pub place: Range<usize>,
    /// Whether the attack may change it.
    pub free: bool,
}

/// What a row holds, and where each element may go.
#[derive(Debug)]
pub(super) struct Row {
    pub parts: Vec<Part>,
    pub constants: Vec<(String, Tensor)>,
    pub low: Vec<f32>,
    pub high: Vec<f32>,
    scores: String,
}

impl Row {
    pub fn new(attack: &Settings, model: &Model, example: &[(&str, &Tensor)]) -> Result<Self> {
        let output = model.outputs().iter().find(|output| output.is_floating()).map(TensorInfo::name);
        let scores = attack.scores.as_deref().or(output);
        let scores = scores.ok_or_else(|| error!(Model, "{} has no floating-point output to attack", model.name()))?;
        let needs = model.needs(&[scores])?;
        let named = attack.wrt.iter().chain(attack.input_bounds.iter().map(|bounds| &bounds.0));
        for name in named {
            model.input(name)?;
            let varies = needs.iter().any(|need| need.input.name() == name && !need.constant);
            ensure!(varies, Options, "the input `{name}` cannot be attacked: `{scores}` has no gradient for it");
        }
        example.iter().try_for_each(|(name, _)| model.input(name).map(drop))?;

        let mut row = Self { parts: vec![], constants: vec![], low: vec![], high: vec![], scores: scores.into() };
        for need in needs {
            let (name, array) = (need.input.name(), given(example, need.input.name())?);
            let (count, shape) = split(need.input, array.shape());
            if need.constant {
                if count > 1 && need.input.shape().is_some_and(|shape| matches!(shape, [None | Some(1), _, ..])) {
                    return Err(error!(
                        Unsupported,
                        "`{name}` is fixed when the attack is compiled, but has {count} samples"
                    )
                    .hint("give it for one sample; all samples share it"));
                }
                row.constants.push((name.into(), array.clone()));
                continue;
            }
            model.check_shape(need.input, &shape, false)?;
            let (start, free) = (row.len(), attack.wrt.is_empty() || attack.wrt.iter().any(|wrt| wrt == name));
            let place = start..start + checked_len(&shape)?;
            let part = Part { input: need.input.clone(), shape, place, free };
            let [low, high] = part.bounds(attack).map_err(|error| error.at(format_args!("the bounds of `{name}`")))?;
            row.low.extend(low);
            row.high.extend(high);
            row.parts.push(part);
        }
        ensure!(row.len() > 0, Input, "`{scores}` depends on no floating-point input that could be attacked");
        ensure!(!attack.eight_bit || row.parts.len() == 1, Options, "an 8-bit attack needs a model with one input");
        Ok(row)
    }

    pub fn len(&self) -> usize {
        self.low.len()
    }

    /// An input for one row, and the logits `[classes]` that the model gives it.
    pub fn lower<'g>(&self, graph: &'g Graph, model: &Model) -> Result<(Value<'g>, Value<'g>)> {
        let row = graph.input(&[self.len()]);
        let parts = self.parts.iter().map(|part| {
            let value = row.narrow(0, part.place.start, part.place.len()).reshape(&part.shape);
            (part.input.name(), if part.free { value } else { value.detach() })
        });
        let constants = self.constants.iter().map(|(name, array)| (name.as_str(), graph.constant(array)));
        let scores = model.lower(graph, &parts.chain(constants).collect::<Vec<_>>(), &[&self.scores])?[0];
        if scores.len() == 1 {
            // One logit is the lead of class 1 over class 0.
            let squashed = scores.source().op() == Op::Map(Func::Sigmoid) && scores.source().len() == 1;
            let logit = if squashed { scores.source().operand(0) } else { scores };
            return Ok((row, graph.concat(&[graph.full(&[1], 0.0), logit.reshape(&[1])], 0)));
        }
        let logits = class_scores(scores);
        if logits.len() == 0 || logits.shape() != [1, logits.len()] {
            return Err(error!(
                Shape,
                "`{}` has shape {:?} for one sample, not one score a class",
                self.scores,
                scores.shape()
            )
            .hint("`attack` is for classifiers; `optimize` takes any goal within a radius"));
        }
        graph.check().map(|()| (row, logits.reshape(&[logits.len()])))
    }

    /// Two random rows around grey, which show how a change spreads through the layers. They owe nothing to the
    /// data, so that every slice of a set gets the same attack.
    pub fn probes(&self) -> Result<Tensor> {
        let (mut dice, bounds) = (Dice::new(&[]), || self.low.iter().zip(&self.high));
        let probe =
            |(&low, &high): (&f32, &f32)| (0.5f32.clamp(low, high) + [-PROBE, PROBE][dice.below(2)]).clamp(low, high);
        Tensor::new([2, self.len()], bounds().chain(bounds()).map(probe).collect::<Vec<_>>())
    }

    /// Fails unless every value is finite and, but for rounding, within its bounds.
    pub fn check(&self, values: &[f32]) -> Result<()> {
        for part in &self.parts {
            let name = part.input.name();
            for (x, low, high) in part.place.clone().map(|at| (values[at], self.low[at], self.high[at])) {
                ensure!(x.is_finite(), Input, "`{name}` holds {x}, which is not finite");
                if x < low - ROUNDING * low.abs().max(1.0) || x > high + ROUNDING * high.abs().max(1.0) {
                    return Err(error!(Input, "`{name}` holds {x}, outside its bounds {low}..{high}")
                        .hint("if the data is normalised, give the raw values and their preprocessing, or other bounds")
                        .remedy(Remedy::PreprocessOrBound));
                }
            }
        }
        Ok(())
    }
}

impl Part {
    fn bounds(&self, attack: &Settings) -> Result<[Vec<f32>; 2]> {
        let own = attack.input_bounds.iter().rfind(|bounds| bounds.0 == self.input.name());
        let sides = match own {
            _ if !self.free => [f32::NEG_INFINITY, f32::INFINITY].map(Tensor::from),
            Some((_, sides)) => sides.clone(),
            None => attack.bounds.map(Tensor::from),
        };
        let spread = |side: &Tensor| -> Result<Vec<f32>> {
            let graph = Graph::new();
            let side = graph.constant(side).broadcast(&self.shape);
            graph.check()?;
            Ok(reference::constant(side)?.into_iter().map(|bound| bound as f32).collect())
        };
        let [low, high] = [spread(&sides[0])?, spread(&sides[1])?];
        for (&low, &high) in low.iter().zip(&high) {
            ensure!(low <= high && low < f32::INFINITY && high > f32::NEG_INFINITY, Options, "{low}..{high} is empty");
            let fits = low >= 0.0 && high <= 1.0 && level(low).ceil() <= level(high);
            ensure!(fits || !attack.eight_bit, Options, "{low}..{high} is no range of 8-bit values, which span 0..1");
        }
        Ok([low, high])
    }
}

/// A value in 0..1 as an 8-bit level. One that is whole but for rounding becomes exactly so.
pub(super) fn level(value: f32) -> f32 {
    let level = value * 255.0;
    if (level - level.round()).abs() <= ROUNDING * level { level.round() } else { level }
}

pub(super) fn given<'a>(arrays: &[(&str, &'a Tensor)], name: &str) -> Result<&'a Tensor> {
    let found = arrays.iter().find(|array| array.0 == name);
    found.map(|array| array.1).ok_or_else(|| error!(Input, "the input `{name}` is missing"))
}

/// Tells a data set from others as it streams by. Each input has its own digest, so their order in a row is free.
pub(super) struct SampleDigests<'a> {
    row: &'a Row,
    /// One for each part of the row.
    parts: Vec<Digest>,
    labels: Digest,
}

impl<'a> SampleDigests<'a> {
    pub fn new(row: &'a Row) -> Self {
        let parts = row.parts.iter().map(|part| Digest::default().shape(&part.shape).clone()).collect();
        Self { row, parts, labels: Digest::default() }
    }

    pub fn add(&mut self, sample: &Sample) {
        for (digest, part) in self.parts.iter_mut().zip(&self.row.parts) {
            digest.floats(&sample.values[part.place.clone()]);
        }
        self.labels.number(sample.label.map_or(0, |label| label + 1));
    }

    pub fn identify(&self, identity: &mut Identity) {
        for (digest, part) in self.parts.iter().zip(&self.row.parts) {
            identity.set(format!("samples/{}", part.input.name()), digest);
        }
        for (name, array) in &self.row.constants {
            identity.array(format!("array/{name}"), array);
        }
        identity.set("labels", &self.labels);
    }
}

/// Samples in memory.
pub(super) struct Arrays<'a> {
    row: &'a Row,
    /// One for each part of the row.
    pub arrays: Vec<&'a Tensor>,
    labels: Option<&'a [usize]>,
    indices: Range<usize>,
}

impl<'a> Arrays<'a> {
    pub fn new(row: &'a Row, inputs: &[(&str, &'a Tensor)], labels: Option<&'a [usize]>, first: usize) -> Result<Self> {
        for (name, fixed) in &row.constants {
            let same = given(inputs, name).map_or(true, |array| array == fixed);
            ensure!(same, Input, "`{name}` was fixed when the attack was compiled, and cannot change");
        }
        let arrays = row.parts.iter().map(|part| given(inputs, part.input.name())).collect::<Result<Vec<_>>>()?;
        let samples = split(&row.parts[0].input, arrays[0].shape()).0;
        for (part, array) in row.parts.iter().zip(&arrays) {
            let (name, shape, one) = (part.input.name(), array.shape(), &part.shape);
            let fits = split(&part.input, shape) == (samples, one.clone());
            ensure!(fits, Shape, "`{name}` has shape {shape:?}, not that of {samples} samples like {one:?}");
        }
        let labelled = labels.map_or(samples, <[usize]>::len);
        ensure!(labelled == samples, Shape, "there are {labelled} labels for {samples} samples");
        let end = first.checked_add(samples).ok_or_else(|| error!(Options, "the index {first} is too large"))?;
        Ok(Self { row, arrays, labels, indices: first..end })
    }
}

impl Source for Arrays<'_> {
    fn indices(&self) -> Range<usize> {
        self.indices.clone()
    }

    fn read(&mut self) -> Result<Box<dyn Iterator<Item = Result<Sample>> + '_>> {
        Ok(Box::new((0..self.indices.len()).map(|index| {
            let parts = self.row.parts.iter().map(|part| part.place.len()).zip(&self.arrays);
            let values = parts.flat_map(|(len, array)| &array.data()[index * len..][..len]).copied().collect();
            Ok(Sample { values, label: self.labels.map(|labels| labels[index]) })
        })))
    }
}
