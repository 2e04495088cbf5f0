//! What evaluating, differentiating and optimising share: given arrays meet a model and a goal in a graph.

pub(crate) mod batches;
mod bind;
mod cut;
mod device;
pub(crate) mod samples;
pub(crate) mod sizes;
mod start;

use std::collections::{BTreeMap, HashMap, HashSet};

pub(crate) use start::values_at;

use crate::engine::Machine;
use crate::error::{Error, Remedy, Result, ensure, error};
use crate::graph::{Graph, Port, Program, Value};
use crate::model::{Inner, Model, SAID, suggestion};
use crate::objective::{Goal, MASK, Scope, TextArrays, check_last_is_clear};
use crate::search::Monitor;
use crate::tensor::Tensor;

/// A model with the arrays that the caller gave.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub model: Model,
    pub arrays: BTreeMap<String, Tensor>,
}

/// The methods that every builder with a [`Job`] has.
macro_rules! input_methods {
    () => {
        /// Gives one of the model's inputs, or an array that a goal or a bound names. A missing batch axis is added.
        pub fn input(mut self, name: impl Into<String>, array: impl Into<$crate::tensor::Tensor>) -> Self {
            self.job.arrays.insert(name.into(), array.into());
            self
        }

        /// Gives several arrays, each as [`input`](Self::input) does.
        pub fn inputs<N: Into<String>>(self, arrays: impl IntoIterator<Item = (N, $crate::tensor::Tensor)>) -> Self {
            arrays.into_iter().fold(self, |job, (name, array)| job.input(name, array))
        }
    };
}
pub(crate) use input_methods;

/// A given array as a compiled job holds it.
#[derive(Clone)]
pub(crate) struct Given {
    pub tensor: Tensor,
    /// `None` if it is fixed when the job is compiled.
    pub port: Option<Port>,
}

/// The host's side of a compiled job's arrays.
#[derive(Clone)]
pub(crate) struct Inputs {
    pub model: Model,
    pub given: BTreeMap<String, Given>,
    goal: Option<Goal>,
    /// Why the arrays that the job was compiled for need float64, if they do.
    pub(crate) why_doubles: Option<String>,
}

/// A job in a graph.
#[derive(Clone)]
pub(crate) struct Lowered<'g> {
    pub graph: &'g Graph,
    pub inputs: Inputs,
    /// The node of each given array.
    pub values: BTreeMap<String, Value<'g>>,
    /// What a task has [put](Self::put) in the place of an input.
    computed: BTreeMap<String, Value<'g>>,
    /// The tensors that were asked for, or the goal and whatever the caller adds to it.
    pub roots: Vec<Value<'g>>,
    /// The inputs that a goal is differentiated for.
    pub wrt: Vec<String>,
    /// The inner tensors among `wrt`, in the model's order. The array of each is zeros that are added to it.
    pub(crate) probed: Vec<String>,
}

impl Job {
    pub fn new(model: &Model) -> Self {
        Self { model: model.clone(), arrays: BTreeMap::new() }
    }

    /// The given floating-point inputs that `wrt` names, or all of them if it is empty, in the model's order.
    #[cfg(feature = "io")]
    pub fn varied_inputs(&self, wrt: &[String]) -> Vec<(&str, &Tensor)> {
        let floating = self.model.inputs().iter().filter(|input| input.is_floating()).map(|input| input.name());
        let varied = floating.filter(|name| wrt.is_empty() || wrt.iter().any(|own| own == name));
        varied.filter_map(|name| Some((name, self.arrays.get(name)?))).collect()
    }

    /// Lowers the model's tensors `wanted`.
    pub fn tensors<'g>(&self, graph: &'g Graph, wanted: &[&str]) -> Result<Lowered<'g>> {
        self.tensors_beside(graph, wanted, &[])
    }

    /// The same, for a job that may have the arrays `data` although the model does not read them.
    pub fn tensors_beside<'g>(&self, graph: &'g Graph, wanted: &[&str], data: &[&str]) -> Result<Lowered<'g>> {
        if let Some(unknown) = wanted.iter().find(|name| !self.model.has_tensor(name)) {
            return Err(self.model.unknown_tensor(unknown, &[]));
        }
        let job = self.cut_where_known(&[])?;
        job.check_arrays(data)?;
        let mut lowered = job.bind(graph, wanted)?;
        lowered.roots = lowered.lower(wanted).map_err(|error| lowered.with_size_in_limits(error, wanted))?;
        Ok(lowered)
    }

    /// Lowers a goal. `wrt` may be empty, for every floating-point input, and `bounds` are the arrays that they name.
    pub fn goal<'g>(&self, graph: &'g Graph, text: &str, wrt: &[String], bounds: &[&str]) -> Result<Lowered<'g>> {
        let wrt = &self.unknowns(wrt);
        let lowered = self.cut_where_known(wrt)?.lower_goal(graph, text, wrt, bounds, &[])?;
        let has_gaps = |name: &&String| lowered.inputs.tensor(name).is_some_and(|array| !array.is_finite());
        if let Some(name) = lowered.wrt.iter().find(has_gaps) {
            return Err(error!(Input, "`{name}` has missing values, which give a search nowhere to start")
                .hint("fill them in, or name the other inputs as those that may change"));
        }
        Ok(lowered)
    }

    /// Lowers a goal that is only to be differentiated, so that `wrt` may name inner tensors without a
    /// [`cut`](Self::cut). They then follow the inputs, and one may be computed from another.
    pub fn goal_for_gradients<'g>(&self, graph: &'g Graph, text: &str, wrt: &[String]) -> Result<Lowered<'g>> {
        let wrt = &self.unknowns(wrt);
        let job = self.cut_where_known(wrt)?;
        job.lower_goal(graph, text, wrt, &[], &job.model.inner_names(wrt)?)
    }

    fn lower_goal<'g>(
        &self,
        graph: &'g Graph,
        text: &str,
        wrt: &[String],
        bounds: &[&str],
        probed: &[&str],
    ) -> Result<Lowered<'g>> {
        let model = &self.model;
        let parsed = Goal::for_model(text, model)?;
        let (wanted, data): (Vec<_>, Vec<_>) = parsed.names().into_iter().partition(|name| model.has_tensor(name));
        if let Some(unknown) = data.iter().find(|&&name| !self.arrays.contains_key(name)) {
            return Err(self.unknown_in_goal(text, unknown));
        }
        self.check_arrays(&[&data, bounds].concat())?;
        let mut lowered = self.bind(graph, &[&wanted, probed].concat())?;
        lowered.probe(probed).map_err(|error| lowered.with_size_in_limits(error, probed))?;
        lowered.wrt = lowered.free(wrt)?;

        let outputs: Vec<_> = model.outputs().iter().map(|output| output.name()).collect();
        // The outputs only help to tell layouts, so a model that cannot compute them is no failure.
        let with_outputs = parsed.needs_layouts().then(|| lowered.lower(&[&wanted[..], &outputs].concat()).ok());
        let _ = graph.check();
        let values = with_outputs.flatten().map_or_else(|| lowered.lower(&wanted), Ok);
        let values = values.map_err(|error| lowered.with_size_in_limits(error, &wanted))?;
        let data = data.iter().map(|&name| (name, lowered.values[name]));
        let tensors: HashMap<_, _> = wanted.iter().copied().zip(values.iter().copied()).chain(data).collect();

        let mut goal = parsed.clone();
        let start = |value| lowered.at_start(value);
        let value = goal.lower(&Scope { graph, tensors, later: &values, start: Some(&start) })?;
        lowered.roots = vec![value];
        goal.check_labels(|name| lowered.inputs.tensor(name))?;
        lowered.inputs.goal = Some(goal);
        Ok(lowered)
    }

    fn unknown_in_goal(&self, text: &str, name: &str) -> Error {
        let names = self.model.tensor_names();
        let unquoted = names.iter().find(|whole| whole.contains(name) && text.contains(*whole) && whole.contains('/'));
        let given: Vec<_> = self.arrays.keys().map(String::as_str).collect();
        let error = self.model.unknown_tensor(name, &given).at(format_args!("the goal reads `{name}`"));
        match unquoted {
            Some(whole) => error.hint(format_args!("write '{whole}' in quotes")),
            None => error,
        }
    }

    /// Refuses an array that is neither an input nor one of `data`.
    fn check_arrays(&self, data: &[&str]) -> Result<()> {
        let (model, data) = (&self.model, data.iter().copied().collect::<HashSet<_>>());
        let inputs = || model.inputs().iter().map(|input| input.name());
        check_last_is_clear(self.arrays.get(SAID).filter(|_| model.takes_last()))?;
        for (name, tensor) in &self.arrays {
            if !data.contains(name.as_str()) && model.input(name).is_err() {
                let error =
                    error!(Input, "the array `{name}` is no input of {}, and nothing else uses it", model.name());
                return Err(error.hint(match (model.has_tensor(name), suggestion(name, inputs())) {
                    _ if name == SAID => {
                        format!("it holds what is to be said, for the goal cross_entropy(logits, {SAID})")
                    }
                    (true, _) => "that name means one of the model's own tensors; give the array another".into(),
                    (false, guess) => format!("{guess}the inputs are `{}`", inputs().collect::<Vec<_>>().join("`, `")),
                }));
            }
            check_given(model, name, tensor)?;
        }
        Ok(())
    }
}

impl<'g> Lowered<'g> {
    /// A program that has a port for each array that can change.
    pub fn program(&self) -> Program<'g> {
        let mut program = Program::new(self.graph);
        let changing = self.inputs.given.iter().filter(|(_, given)| given.port.is_some());
        program.inputs.extend(changing.map(|(name, given)| (self.values[name].id, Some(given.tensor.clone()))));
        program
    }

    pub fn texts(&self) -> TextArrays<'_, 'g> {
        TextArrays {
            mask: self.inputs.tensor(MASK),
            mask_node: self.values.get(MASK).copied(),
            said: self.inputs.tensor(SAID),
            is_continued: self.inputs.model.predicts_next_token(),
        }
    }

    /// The gradient of `sign` times the goal for each of `wrt`, or `None` where it does not depend on that input.
    pub fn gradients(&self, sign: f64) -> Vec<Option<Value<'g>>> {
        let free: Vec<_> = self.wrt.iter().map(|name| self.values[name]).filter(|x| !x.is_constant()).collect();
        let mut slopes = crate::autodiff::backward(self.roots[0], self.graph.scalar(sign), &free).into_iter();
        self.wrt.iter().map(|name| if self.values[name].is_constant() { None } else { slopes.next()? }).collect()
    }

    fn inner(&self, names: &[&str]) -> Result<Vec<Inner>> {
        self.inputs.model.inner(self.graph, &self.model_inputs(), names)
    }

    /// Gives each of these inner tensors an array of zeros, whose gradient is the tensor's.
    fn probe(&mut self, names: &[&str]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        for Inner { name, shape, .. } in self.inner(names)? {
            let zeros = self.graph.input(&shape);
            let given = Given { tensor: Tensor::full(shape, 0.0)?, port: Some(zeros.port()) };
            self.inputs.given.insert(name.clone(), given);
            self.values.insert(name.clone(), zeros);
            self.probed.push(name);
        }
        Ok(())
    }

    /// The names in `asked` without repeats or, if there are none, every floating-point input that was given.
    pub fn free(&self, asked: &[String]) -> Result<Vec<String>> {
        let model = &self.inputs.model;
        for name in asked.iter().filter(|name| !self.probed.contains(name)) {
            let is_floating = model.input(name)?.is_floating();
            let given = self.inputs.given.get(name).ok_or_else(|| missing(model, name))?;
            ensure!(is_floating, Options, "`{name}` has no gradient: it holds integers");
            ensure!(given.port.is_some(), Options, "`{name}` has no gradient: it decides a shape");
        }
        if !asked.is_empty() {
            return Ok(without_repeats(asked));
        }
        let floating = model.inputs().iter().filter(|input| input.is_floating()).map(|input| input.name());
        let all: Vec<_> = floating.filter(|&name| self.values.contains_key(name)).map(String::from).collect();
        if all.iter().all(|name| self.values[name].is_constant()) {
            return Err(error!(Input, "no floating-point input of {} was given, so nothing can vary", model.name())
                .hint("to vary a free variable, or a tensor inside the model such as its embeddings, name it"));
        }
        Ok(all)
    }
}

impl Inputs {
    pub fn has_renumbered_classes(&self) -> bool {
        self.goal.as_ref().is_some_and(Goal::has_renumbered_classes)
    }

    /// Says how the goal was read.
    pub fn remark(&self, monitor: &mut Monitor) {
        self.goal.iter().flat_map(Goal::remarks).for_each(|remark| monitor.remark(remark));
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.given.get(name).map(|given| &given.tensor)
    }

    pub fn get(&self, name: &str) -> Result<&Given> {
        self.given.get(name).ok_or_else(|| {
            let names = || self.given.keys().map(String::as_str);
            let (guess, all) = (suggestion(name, names()), names().collect::<Vec<_>>().join("`, `"));
            error!(UnknownTensor, "the job has no array `{name}`").hint(format_args!("{guess}it has `{all}`"))
        })
    }

    /// The inputs with the array `name` replaced, if that is allowed. [`write`](Self::write) then carries it out.
    pub fn with(&self, name: &str, tensor: Tensor) -> Result<Self> {
        let mut changed = self.clone();
        changed.given.insert(name.into(), self.checked(name, tensor)?);
        Ok(changed)
    }

    /// Both at once, which copies nothing.
    pub fn replace(&mut self, name: &str, tensor: Tensor, machine: &mut Machine) -> Result<()> {
        // An array that decides a shape cannot change, but a caller may give every array anew.
        if self.get(name).is_ok_and(|given| given.port.is_none() && given.tensor == tensor) {
            return Ok(());
        }
        self.check_carried(name, &tensor, machine)?;
        let given = self.checked(name, tensor)?;
        self.given.insert(name.into(), given);
        self.write(name, machine)
    }

    fn checked(&self, name: &str, tensor: Tensor) -> Result<Given> {
        let Given { tensor: old, port } = self.get(name)?;
        let is_computed = self.model.has_tensor(name) && self.model.input(name).is_err();
        ensure!(!is_computed, Input, "`{name}` is computed by the model, so it changes only with the inputs");
        ensure!(port.is_some(), Input, "`{name}` decides a shape, so changing it needs a new compile");
        let (old, new) = (old.shape(), tensor.shape());
        let fits = new == old || self.model.input(name).is_ok_and(|input| input.with_batch_axis(new) == old);
        ensure!(fits, Shape, "the job was compiled for `{name}` of shape {old:?}, but was given {new:?}");
        check_given(&self.model, name, &tensor)?;
        self.model.input(name).map_or(Ok(()), |input| self.model.check_numbers(input, tensor.data()))?;
        let tensor = tensor.reshape(old)?;
        let changed = |other: &str| if other == name { Some(&tensor) } else { self.tensor(other) };
        self.goal.iter().try_for_each(|goal| goal.check_labels(changed))?;
        Ok(Given { tensor, port: *port })
    }

    pub fn write(&self, name: &str, machine: &mut Machine) -> Result<()> {
        match self.given.get(name) {
            Some(Given { tensor, port: Some(port) }) => machine.write_tensor(*port, tensor),
            _ => Ok(()),
        }
    }
}

pub(crate) fn without_repeats(names: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    names.iter().filter(|&name| seen.insert(name)).cloned().collect()
}

fn missing(model: &Model, name: &str) -> Error {
    let shown = model.input(name).map_or(name.into(), ToString::to_string);
    error!(Input, "no array was given for the input {shown} of {}", model.name())
        .hint("give it under that name")
        .remedy(Remedy::GiveInput { name: name.into() })
}

/// [`check_finite`], but NaN stands for a missing value in an input that `model` imputes.
fn check_given(model: &Model, name: &str, tensor: &Tensor) -> Result<()> {
    let has_gaps = tensor.data().iter().any(|value| value.is_nan()) && !tensor.data().iter().any(|x| x.is_infinite());
    match model.input(name) {
        Ok(input) if has_gaps && model.imputes(input) => model.check_missing(input, tensor.data()),
        _ => check_finite(name, tensor),
    }
}

pub(crate) fn check_finite(name: &str, tensor: &Tensor) -> Result<()> {
    match tensor.data().iter().enumerate().find(|(_, value)| !value.is_finite()) {
        Some((at, _)) if tensor.to_f64()[at].is_finite() => {
            Err(error!(Limit, "element {at} of the array `{name}` is {:e}", tensor.to_f64()[at])
                .hint("inputs must lie within float32's range, which ends at 3.4e38"))
        }
        Some((at, value)) => Err(error!(Input, "the array `{name}` is not finite: its element {at} is {value}")),
        None => Ok(()),
    }
}
