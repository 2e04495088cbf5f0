//! Feeds a model: checks the inputs, preprocesses them, and gives many samples to a model that takes one.

use super::lower::{Scope, fixed_tensors};
use super::network::{Cut, Kind};
use super::ops::Typed;
use super::{Model, TensorInfo};
use crate::error::{ErrorKind, Result, ensure, error};
use crate::graph::{Graph, Value};
use crate::passes::batch;
use crate::reference;

/// The limit on the nodes in all copies of a model, where each sample needs its own.
const COPIED_NODES: usize = 50_000;

/// Variations on [`Model::lower`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Lowering<'a, 'g> {
    /// Lets picture inputs have any height and width.
    pub any_size: bool,
    /// A tensor, and a function of it whose result, of the same shape, takes its place. It sees the whole batch.
    pub replace: Option<(&'a str, &'a dyn Fn(Value<'g>) -> Value<'g>)>,
    /// Tensors in the model's order, each with a value that is added to it. The gradient for that value is the
    /// tensor's own, even where its readers look through views or patterns.
    pub probes: &'a [(&'a str, Value<'g>)],
}

/// A tensor of the model, for all samples.
#[derive(Clone, Copy)]
pub(super) struct Made<'g> {
    pub tensor: Typed<'g>,
    /// Whether it has the samples along an extra first axis.
    pub stacked: bool,
}

impl<'g> Made<'g> {
    /// Stacked samples take the place of a first axis of length 1.
    pub fn joined(self) -> Value<'g> {
        let value = self.tensor.value;
        match &value.shape()[..] {
            [samples, 1, rest @ ..] if self.stacked => value.reshape(&[&[*samples], rest].concat()),
            _ => value,
        }
    }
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
        let made = self.make(graph, inputs, wanted, how)?;
        let mut results = Vec::new();
        for (&name, made) in wanted.iter().zip(made) {
            results.push(match inputs.iter().find(|input| input.0 == name) {
                Some(&(_, given)) => given.reshape(&self.input(name)?.with_batch_axis(&given.shape())),
                None => made.joined(),
            });
        }
        graph.check().map(|()| results)
    }

    pub(super) fn make<'g>(
        &self,
        graph: &'g Graph,
        inputs: &[(&str, Value<'g>)],
        wanted: &[&str],
        how: Lowering<'_, 'g>,
    ) -> Result<Vec<Made<'g>>> {
        graph.check()?;
        self.needs_doubles([]).into_iter().for_each(|reason| graph.require_doubles(reason));
        let mut given = Vec::new();
        for &(name, value) in inputs {
            let input = self.input(name)?;
            self.check_shape(input, &value.shape(), how.any_size)?;
            let value = value.reshape(&input.with_batch_axis(&value.shape()));
            given.push((input, self.preprocessed(input, value)?));
        }
        let batch_of = |declared: Option<usize>| {
            let matching = given.iter().filter(|(input, _)| batch_axis(input) == Some(declared));
            matching.map(|(_, value)| value.dim(0)).find(|&samples| samples != 1)
        };
        let run = |samples| self.run(graph, self.feed(&given, samples)?, wanted, how);
        match (run(batch_of(Some(1))), batch_of(Some(1)), batch_of(None)) {
            // Some exporters leave the batch axis open and still fix it at 1 inside, in a Reshape.
            (Err(error), None, Some(samples)) if error.kind() == ErrorKind::Shape => {
                run(Some(samples)).map_err(|_| error)
            }
            (results, ..) => results,
        }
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

    /// Pictures are, or else all floating-point inputs.
    pub(super) fn is_preprocessed(&self, input: &TensorInfo) -> bool {
        let is_raw = |input: &TensorInfo| input.is_floating() && !self.network.cuts.contains_key(input.name());
        let takes_pictures = |input: &TensorInfo| is_raw(input) && input.shape().is_some_and(|s| s.len() == 4);
        takes_pictures(input) || is_raw(input) && !self.inputs().iter().any(takes_pictures)
    }

    fn preprocessed<'g>(&self, input: &TensorInfo, value: Value<'g>) -> Result<Value<'g>> {
        if !self.is_preprocessed(input) {
            return Ok(value);
        }
        let preprocess = match self.picture(input).filter(|_| input.shape().is_some()) {
            Some(picture) => self.preprocess.clone().layout(picture.layout),
            None => self.preprocess.clone(),
        };
        preprocess.apply(value).map_err(|error| error.at(format_args!("preprocessing `{}`", input.name)))
    }

    fn feed<'m, 'g>(&self, given: &[(&'m TensorInfo, Value<'g>)], samples: Option<usize>) -> Result<Feed<'m, 'g>> {
        let mut feed = Feed { samples, shared: Scope::new(), stacked: Vec::new() };
        for &(input, value) in given {
            let Typed { value, kind } = input.entering(value)?;
            let (name, len) = (input.name(), value.dim(0));
            let declared = batch_axis(input);
            let one_sample = match self.network.cuts.get(name) {
                Some(Cut::BySample(shape)) => Some(shape.clone()),
                None if matches!(declared, Some(None | Some(1))) => Some([&[1], &value.shape()[1..]].concat()),
                Some(Cut::Whole) | None => None,
            };
            match one_sample {
                Some(shape) if samples == Some(len) => {
                    let value = value.reshape(&[&[len], &shape[..]].concat());
                    feed.stacked.push((name, Typed { value, kind }));
                }
                Some(shape) if declared == Some(Some(1)) => {
                    ensure!(
                        len == 1,
                        Shape,
                        "`{name}` has {len} samples, but another input has {}",
                        samples.unwrap_or(1)
                    );
                    feed.shared.insert(name, Typed { value: value.reshape(&shape), kind });
                }
                _ => drop(feed.shared.insert(name, Typed { value, kind })),
            }
        }
        Ok(feed)
    }

    fn run<'m, 'g>(
        &'m self,
        graph: &'g Graph,
        mut feed: Feed<'m, 'g>,
        wanted: &[&str],
        how: Lowering<'m, 'g>,
    ) -> Result<Vec<Made<'g>>> {
        if let Some((name, change)) = how.replace {
            self.replace(graph, &mut feed, name, change)?;
        }
        for &(name, probe) in how.probes {
            self.replace(graph, &mut feed, name, &|tensor| tensor + probe)?;
        }
        self.run_samples(graph, &feed, wanted)
    }

    /// Makes `change` of the tensor `name` take its place.
    fn replace<'m, 'g>(
        &'m self,
        graph: &'g Graph,
        feed: &mut Feed<'m, 'g>,
        name: &'m str,
        change: &dyn Fn(Value<'g>) -> Value<'g>,
    ) -> Result<()> {
        let old = self.run_samples(graph, feed, &[name])?[0];
        let new = Typed { value: change(old.joined()).reshape(&old.tensor.value.shape()), kind: Kind::Float };
        feed.stacked.retain(|(other, _)| *other != name);
        if old.stacked {
            feed.stacked.push((name, new));
        } else {
            feed.shared.insert(name, new);
        }
        Ok(())
    }

    fn run_samples<'m, 'g>(&'m self, graph: &'g Graph, feed: &Feed<'m, 'g>, wanted: &[&str]) -> Result<Vec<Made<'g>>> {
        let lower = |ones: &[Value<'g>]| {
            let ones = feed.stacked.iter().zip(ones).map(|(&(name, many), &value)| (name, Typed { value, ..many }));
            self.lower_from(graph, feed.shared.clone().into_iter().chain(ones).collect(), wanted)
        };
        let nodes = self.nodes_for(wanted, &feed.shared)?;
        let fixed = fixed_tensors(&self.network, &nodes);
        let sample = |many: Value<'g>, i: usize| many.narrow(0, i, 1).reshape(&many.shape()[1..]);
        let mut ones = Vec::new();
        let mut pairs = Vec::new();
        for &(name, Typed { value: many, .. }) in &feed.stacked {
            if !(fixed.contains(name) && many.is_constant()) {
                ones.push(graph.input(&many.shape()[1..]));
                pairs.push((ones[ones.len() - 1], many));
            } else if is_same_for_all(many)? {
                ones.push(sample(many, 0));
            } else {
                let samples = many.dim(0);
                check_copies(name, samples, nodes.len()).map_err(|error| error.at(self.name()))?;
                let copy = |i| lower(&feed.stacked.iter().map(|(_, many)| sample(many.value, i)).collect::<Vec<_>>());
                return stack(graph, &(0..samples).map(copy).collect::<Result<Vec<_>>>()?);
            }
        }
        let single = lower(&ones)?;
        let roots: Vec<_> = single.iter().map(|tensor| tensor.value).collect();
        let mut made = Vec::new();
        for ((value, one), name) in batch(&roots, &pairs).into_iter().zip(single).zip(wanted) {
            let mut result = Made { tensor: Typed { value, ..one }, stacked: value != one.value };
            // What follows only from inputs that are the same for all samples still belongs to each of them.
            if !result.stacked && pairs.len() < ones.len() && self.follows_samples(name, feed)? {
                let shape = [&[feed.samples.unwrap_or(1)], &value.shape()[..]].concat();
                result = Made { tensor: Typed { value: value.broadcast(&shape), ..one }, stacked: true };
            }
            made.push(result);
        }
        graph.check().map(|()| made)
    }

    fn follows_samples(&self, name: &str, feed: &Feed) -> Result<bool> {
        let nodes = self.nodes_for(&[name], &feed.shared)?;
        let is_stacked = |name: &str| feed.stacked.iter().any(|input| input.0 == name);
        Ok(is_stacked(name) || nodes.iter().flat_map(|node| &node.inputs).any(|operand| is_stacked(operand)))
    }
}

fn is_same_for_all(stacked: Value) -> Result<bool> {
    let numbers = reference::constant(stacked)?;
    let each = numbers.len() / stacked.dim(0).max(1);
    Ok(numbers[each..] == numbers[..numbers.len() - each])
}

/// An input that decides shapes and differs between the samples makes a copy of the model's `nodes` for each.
fn check_copies(name: &str, samples: usize, nodes: usize) -> Result<()> {
    if samples.saturating_mul(nodes) <= COPIED_NODES {
        return Ok(());
    }
    let why = format!("`{name}` decides a shape and differs between the samples, so each needs its own {nodes} nodes");
    Err(error!(Limit, "{why}, and {samples} samples are past the limit of {COPIED_NODES} nodes").hint(format_args!(
        "give at most {} samples at a time, or samples that agree in it",
        (COPIED_NODES / nodes).max(1)
    )))
}

/// Stacks each of the tensors that were lowered for each sample.
fn stack<'g>(graph: &'g Graph, samples: &[Vec<Typed<'g>>]) -> Result<Vec<Made<'g>>> {
    let row = |one: Value<'g>| one.reshape(&[&[1], &one.shape()[..]].concat());
    let stacked = |(index, first): (usize, &Typed<'g>)| {
        let value = graph.concat(&samples.iter().map(|tensors| row(tensors[index].value)).collect::<Vec<_>>(), 0);
        Made { tensor: Typed { value, ..*first }, stacked: true }
    };
    let made = samples[0].iter().enumerate().map(stacked).collect();
    graph.check().map(|()| made)
}

/// The declared length of the first axis, if there is such an axis.
fn batch_axis(input: &TensorInfo) -> Option<Option<usize>> {
    input.shape()?.first().copied()
}
