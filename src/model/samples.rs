//! Feeds a model: checks the inputs, preprocesses them, and gives many samples to a model that takes one.

use super::lower::{Scope, fixed_tensors};
use super::network::Kind;
use super::ops::Typed;
use super::{Model, TensorInfo};
use crate::error::{ErrorKind, Result, ensure, error};
use crate::graph::{Graph, Value};
use crate::passes::batch;

/// Variations on [`Model::lower`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Lowering<'a, 'g> {
    /// Lets picture inputs have any height and width.
    pub any_size: bool,
    /// A tensor, and a function of it whose result, of the same shape, takes its place. It sees the whole batch.
    pub replace: Option<(&'a str, &'a dyn Fn(Value<'g>) -> Value<'g>)>,
}

/// Known tensors, for a model that runs once on each of `samples`, or once in all if that is `None`.
struct Feed<'m, 'g> {
    samples: Option<usize>,
    shared: Scope<'m, 'g>,
    /// These have the samples along an extra first axis.
    stacked: Vec<(&'m str, Typed<'g>)>,
}

impl Model {
    /// Adds to `graph` what computes `wanted`, which may be any tensors, from `inputs`, which are preprocessed here.
    ///
    /// Declared sizes are enforced, except that a batch axis of 1 takes any number of samples. A wanted input comes
    /// back as it was given, with its batch axis.
    pub(crate) fn lower<'g>(
        &self,
        graph: &'g Graph,
        inputs: &[(&str, Value<'g>)],
        wanted: &[&str],
    ) -> Result<Vec<Value<'g>>> {
        self.lower_with(graph, inputs, wanted, Lowering::default())
    }

    pub(crate) fn lower_with<'g>(
        &self,
        graph: &'g Graph,
        inputs: &[(&str, Value<'g>)],
        wanted: &[&str],
        how: Lowering<'_, 'g>,
    ) -> Result<Vec<Value<'g>>> {
        graph.check()?;
        let (mut raw, mut given) = (Vec::new(), Vec::new());
        for &(name, value) in inputs {
            let input = self.input(name)?;
            self.check_shape(input, &value.shape(), how.any_size)?;
            let value = value.reshape(&input.with_batch_axis(&value.shape()));
            raw.push((name, value));
            given.push((input, self.preprocessed(input, value)?));
        }
        let batch_of = |declared: Option<usize>| {
            let matching = given.iter().filter(|(input, _)| batch_axis(input) == Some(declared));
            matching.map(|(_, value)| value.dim(0)).find(|&samples| samples != 1)
        };
        let run = |samples| self.run(graph, Feed::new(&given, samples)?, wanted, how);
        let mut results = match (run(batch_of(Some(1))), batch_of(Some(1)), batch_of(None)) {
            // Some exporters leave the batch axis open and still fix it at 1 inside, in a Reshape.
            (Err(error), None, Some(samples)) if error.kind() == ErrorKind::Shape => {
                run(Some(samples)).map_err(|_| error)?
            }
            (results, ..) => results?,
        };
        for (result, name) in results.iter_mut().zip(wanted) {
            *result = raw.iter().find(|input| input.0 == *name).map_or(*result, |input| input.1);
        }
        graph.check().map(|()| results)
    }

    /// Fails unless `input` takes an array of this shape. With `any_size`, a picture's height and width are free.
    pub(crate) fn check_shape(&self, input: &TensorInfo, shape: &[usize], any_size: bool) -> Result<()> {
        let Some(declared) = input.shape() else { return Ok(()) };
        let free =
            self.picture(input).filter(|_| any_size || self.network.any_size).map(|picture| picture.layout.axes());
        let fits = |(axis, &len): (usize, &usize)| match declared[axis] {
            None => true,
            Some(1) if axis == 0 => len > 0,
            Some(expected) => len == expected || free.is_some_and(|axes| axes[1..].contains(&axis)),
        };
        let whole = input.with_batch_axis(shape);
        if whole.len() == declared.len() && whole.iter().enumerate().all(fits) {
            return Ok(());
        }
        let (name, declared) = (input.name(), input.shape_text());
        Err(error!(Shape, "the input `{name}` of {} takes shape {declared}, but was given {shape:?}", self.name()))
    }

    fn preprocessed<'g>(&self, input: &TensorInfo, value: Value<'g>) -> Result<Value<'g>> {
        let takes_pictures = |input: &TensorInfo| input.is_floating() && input.shape().is_some_and(|s| s.len() == 4);
        if !input.is_floating() || !takes_pictures(input) && self.inputs().iter().any(takes_pictures) {
            return Ok(value);
        }
        let preprocess = match self.picture(input).filter(|_| takes_pictures(input)) {
            Some(picture) => self.preprocess.clone().layout(picture.layout),
            None => self.preprocess.clone(),
        };
        preprocess.apply(value).map_err(|error| error.at(format_args!("preprocessing `{}`", input.name)))
    }

    fn run<'m, 'g>(
        &'m self,
        graph: &'g Graph,
        mut feed: Feed<'m, 'g>,
        wanted: &[&str],
        how: Lowering<'m, 'g>,
    ) -> Result<Vec<Value<'g>>> {
        if let Some((name, replace)) = how.replace {
            let (old, stacked) = self.run_samples(graph, &feed, &[name])?[0];
            let value = replace(joined((old, stacked))).reshape(&old.shape());
            let new = Typed { value, kind: Kind::Float };
            feed.stacked.retain(|(other, _)| *other != name);
            if stacked {
                feed.stacked.push((name, new));
            } else {
                feed.shared.insert(name, new);
            }
        }
        Ok(self.run_samples(graph, &feed, wanted)?.into_iter().map(joined).collect())
    }

    /// Each of `wanted`, and whether it has the samples along an extra first axis.
    fn run_samples<'m, 'g>(
        &'m self,
        graph: &'g Graph,
        feed: &Feed<'m, 'g>,
        wanted: &[&str],
    ) -> Result<Vec<(Value<'g>, bool)>> {
        let lower = |ones: &[Value<'g>]| {
            let ones = feed.stacked.iter().zip(ones).map(|(&(name, many), &value)| (name, Typed { value, ..many }));
            self.lower_from(graph, feed.shared.clone().into_iter().chain(ones).collect(), wanted)
        };
        let all = || feed.stacked.iter().map(|(_, many)| many.value);
        let fixed = fixed_tensors(&self.nodes_for(wanted, &feed.shared)?);
        let indexes = |(name, many): &(&str, Typed)| many.kind == Kind::Integer || fixed.contains(name);
        if feed.stacked.iter().any(|input| input.1.value.is_constant() && indexes(input)) {
            // Indices that differ between samples make a different graph for each.
            let sample = |i| all().map(|many| many.narrow(0, i, 1).reshape(&many.shape()[1..])).collect::<Vec<_>>();
            let each = (0..feed.samples.unwrap_or(1)).map(|i| lower(&sample(i))).collect::<Result<Vec<_>>>()?;
            let row = |one: Value<'g>| one.reshape(&[&[1], &one.shape()[..]].concat());
            let stack = |i: usize| graph.concat(&each.iter().map(|results| row(results[i])).collect::<Vec<_>>(), 0);
            return Ok((0..wanted.len()).map(|i| (stack(i), true)).collect());
        }
        let ones: Vec<_> = all().map(|many| graph.input(&many.shape()[1..])).collect();
        let single = lower(&ones)?;
        let many = batch(&single, &ones.into_iter().zip(all()).collect::<Vec<_>>());
        graph.check()?;
        Ok(many.into_iter().zip(single).map(|(many, one)| (many, many != one)).collect())
    }
}

impl<'m, 'g> Feed<'m, 'g> {
    fn new(given: &[(&'m TensorInfo, Value<'g>)], samples: Option<usize>) -> Result<Self> {
        let mut feed = Self { samples, shared: Scope::new(), stacked: Vec::new() };
        for &(input, value) in given {
            let (name, kind, len) = (input.name(), input.kind, value.dim(0));
            match (samples, batch_axis(input)) {
                (Some(samples), Some(None | Some(1))) if len == samples => {
                    let value = value.reshape(&[&[samples, 1], &value.shape()[1..]].concat());
                    feed.stacked.push((name, Typed { value, kind }));
                }
                (samples, declared) => {
                    let fits = declared != Some(Some(1)) || len == 1;
                    ensure!(fits, Shape, "`{name}` has {len} samples, but another input has {}", samples.unwrap_or(1));
                    feed.shared.insert(name, Typed { value, kind });
                }
            }
        }
        Ok(feed)
    }
}

/// The declared length of the first axis, if there is such an axis.
fn batch_axis(input: &TensorInfo) -> Option<Option<usize>> {
    input.shape()?.first().copied()
}

/// Stacked samples take the place of a first axis of length 1.
fn joined((value, stacked): (Value, bool)) -> Value {
    match &value.shape()[..] {
        [samples, 1, rest @ ..] if stacked => value.reshape(&[&[*samples], rest].concat()),
        _ => value,
    }
}
