//! What the names in a design's goals and conditions stand for.

use std::collections::{HashMap, HashSet};

use super::Design;
use super::space::Space;
use crate::data::table::repeated;
use crate::error::{Result, ensure, error, excerpt};
use crate::graph::{Graph, Value};
use crate::model::{Model, suggestion};
use crate::objective::Goal;

/// The names that the design itself gives. They hide the model's tensors of the same names.
pub(super) struct Names<'a> {
    design: &'a Design,
    space: &'a Space,
    /// The model's first floating-point output, whose elements the named outputs are.
    pub result: &'a str,
    /// The model's tensors that are read, with the result first.
    tensors: Vec<String>,
}

/// The names' values for one design.
pub(super) struct Values<'a, 'g> {
    /// The variables, as an input of the graph.
    pub x: Value<'g>,
    /// The model's result as a vector.
    pub result: Value<'g>,
    pub by_name: HashMap<&'a str, Value<'g>>,
}

impl<'a> Names<'a> {
    pub fn new(design: &'a Design, space: &'a Space) -> Result<Self> {
        let model = &design.model;
        let result = model.outputs().iter().find(|output| output.is_floating());
        let result = result.ok_or_else(|| error!(Model, "{} has no floating-point output", model.name()))?.name();
        let names = Self { design, space, result, tensors: vec![result.into()] };
        if let Some(name) = repeated(names.own()) {
            return Err(error!(Options, "`{name}` names more than one variable, output or given array"));
        }
        check_class_order(model, &design.options.outputs)?;
        Ok(names)
    }

    fn variables(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let arrays = self.space.arrays.iter().filter(|array| !array.shape.is_empty()).map(|array| &array.name);
        self.space.axes.iter().map(|axis| &axis.name).chain(arrays).map(String::as_str)
    }

    /// The given arrays that are no inputs of the model.
    fn data(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let Design { given, model, .. } = self.design;
        given.keys().map(String::as_str).filter(|name| model.input(name).is_err())
    }

    fn own(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.variables().chain(self.data()).chain(self.design.options.outputs.iter().map(String::as_str))
    }

    /// Whether `goal` reads anything but the variables and the data.
    pub fn reads_model(&self, goal: &Goal) -> bool {
        goal.names().into_iter().any(|name| !self.variables().chain(self.data()).any(|own| own == name))
    }

    /// Parses a goal or a condition, and notes the model's tensors that it reads.
    pub fn read(&mut self, text: &str) -> Result<Goal> {
        let goal = Goal::for_model(text, &self.design.model).and_then(|goal| self.add(&goal).map(|()| goal));
        goal.map_err(|error| match self.unquoted_in(text) {
            Some(name) => error.hint(format_args!("write '{name}' in quotes")),
            None => error,
        })
    }

    /// The longest name in `text` that lacks the quotes it needs, as the header of a column such as `Starch %` does.
    fn unquoted_in(&self, text: &str) -> Option<&'a str> {
        let is_plain = |name: &str| Goal::parse(name).is_ok_and(|goal| goal.names().iter().all(|&read| read == name));
        let is_bare = |name: &str| text.match_indices(name).any(|(at, _)| !text[..at].ends_with(['\'', '"']));
        let arrays = || self.space.arrays.iter().filter(|array| !array.shape.is_empty());
        let is_element = |name: &str| arrays().any(|array| name.starts_with(&format!("{}[", array.name)));
        self.own().filter(|name| is_bare(name) && !is_plain(name) && !is_element(name)).max_by_key(|name| name.len())
    }

    /// Notes the model's tensors that `goal` reads. Fails if it names something else that is not known.
    fn add(&mut self, goal: &Goal) -> Result<()> {
        let Space { axes, arrays, .. } = self.space;
        let model = &self.design.model;
        for name in goal.names() {
            let named = arrays.iter().filter(|array| array.name == name).flat_map(|array| &axes[array.place.clone()]);
            let is_text = named.chain(axes.iter().filter(|axis| axis.name == name)).any(|axis| axis.is_text());
            if is_text {
                return Err(error!(Goal, "`{name}` is a text, and has no value to compute with")
                    .hint("to rule a text out, list only the others as the variable's kind"));
            }
            if self.own().any(|own| own == name) {
                continue;
            }
            if !model.has_tensor(name) {
                let guess = suggestion(name, self.own().chain(model.tensor_names()));
                return Err(error!(UnknownTensor, "`{name}` is no variable, output, given array or tensor")
                    .hint(format_args!("{guess}the outputs need to be named")));
            }
            self.tensors.push(name.into());
        }
        Ok(())
    }

    /// Fails if a given array is of no use to the model, the limits or the `goals`.
    pub fn check_data(&self, goals: &[Goal]) -> Result<()> {
        let model = &self.design.model;
        let limits = self.space.arrays.iter().flat_map(|array| &array.limit_names).map(String::as_str);
        let read: HashSet<&str> = goals.iter().flat_map(Goal::names).chain(limits).collect();
        for name in self.data() {
            if model.has_tensor(name) {
                return Err(error!(Input, "the array `{name}` is no input of {}", model.name())
                    .hint("that name means one of the model's own tensors; give the array another"));
            }
            ensure!(
                read.contains(name),
                Input,
                "the array `{name}` is no input of {}, and nothing else uses it",
                model.name()
            );
        }
        Ok(())
    }

    pub fn lower<'g>(&self, graph: &'g Graph) -> Result<Values<'_, 'g>> {
        let Self { design, space, .. } = *self;
        let wanted: Vec<&str> = self.tensors.iter().map(String::as_str).collect();
        let (x, tensors) = space.signature.lower(graph, &design.model, &wanted)?;
        let named = design.options.outputs.len();
        let len = tensors[0].len();
        ensure!(
            named == 0 || named == len,
            Options,
            "{named} outputs are named, but `{}` has {len} for one design",
            self.result
        );
        let result = tensors[0].reshape(&[len]);

        let mut by_name: HashMap<_, _> = wanted.into_iter().zip(tensors).collect();
        let element = |vector: Value<'g>, at: usize| vector.narrow(0, at, 1).reshape(&[]);
        by_name.extend(space.axes.iter().enumerate().map(|(at, axis)| (axis.name.as_str(), element(x, at))));
        by_name
            .extend(design.options.outputs.iter().enumerate().map(|(at, name)| (name.as_str(), element(result, at))));
        for array in &space.arrays {
            by_name.insert(&array.name, x.narrow(0, array.place.start, array.place.len()).reshape(&array.shape));
        }
        for name in self.data() {
            // A limit of 0.1 in a condition means the same as one in the table of variables.
            let array = &design.given[name];
            by_name.insert(name, graph.exact(array.shape(), array.to_f64().into()));
        }
        Ok(Values { x, result, by_name })
    }
}

/// Outputs are named by position, so a class's own name in another place would stand for another class.
fn check_class_order(model: &Model, outputs: &[String]) -> Result<()> {
    let classes = model.declared_classes();
    let own: Vec<&str> = (0..).map_while(|place| classes.name(place)).collect();
    if own.len() != outputs.len() {
        return Ok(());
    }
    let is_misplaced = |(output, class): &(&String, &&str)| {
        !output.eq_ignore_ascii_case(class) && own.iter().any(|other| output.eq_ignore_ascii_case(other))
    };
    let Some((output, class)) = outputs.iter().zip(&own).find(is_misplaced) else { return Ok(()) };
    Err(error!(Options, "the output that is named `{output}` is the model's class `{class}`")
        .hint(format_args!("name the outputs in the model's order: {}", excerpt(&own.join(",")))))
}
