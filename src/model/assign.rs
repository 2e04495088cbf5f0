//! Nodes that no model's file holds: free variables, and tensors that a formula computes from others.

use std::sync::Arc;

use super::formula::{Formula, OPERATOR};
use super::network::{Attribute, Kind, Network, Node, Origin, Weight};
use super::{Model, SAID, TensorInfo};
use crate::error::{Result, ensure, error};
use crate::identity::Digest;
use crate::tensor::Tensor;

/// Of one variable. The model copies it before any job can say how much memory it may take.
const MOST_ELEMENTS: usize = 1 << 26;

impl Node {
    pub(super) fn of_formula(formula: Arc<dyn Formula>, result: &str) -> Self {
        Self {
            name: result.into(),
            op: OPERATOR.into(),
            inputs: formula.operands(),
            outputs: vec![result.into()],
            attributes: vec![("equation".into(), Attribute::Text(formula.text()))],
            formula: Some(formula),
            ..Self::default()
        }
    }
}

impl Model {
    /// Adds an unknown that the model does not have, such as a steering vector, which all samples share.
    /// [`with_assignment`](Self::with_assignment) puts it to use, and a goal may read it too.
    ///
    /// It has the value `start`, unless a job gives an array under its name. A gradient or an optimisation that names
    /// nothing else to vary takes the model's variables.
    pub fn with_variable(&self, name: &str, start: impl Into<Tensor>) -> Result<Self> {
        let start = start.into();
        ensure!(!name.is_empty(), Options, "a variable needs a name");
        ensure!(
            !self.has_tensor(name),
            Options,
            "{} has a tensor `{name}`; give the variable another name",
            self.name()
        );
        ensure!(!start.data().is_empty(), Options, "the variable `{name}` of shape {:?} is empty", start.shape());
        let len = start.data().len();
        ensure!(len <= MOST_ELEMENTS, Limit, "the variable `{name}` has {len} elements; the limit is {MOST_ELEMENTS}");
        ensure!(start.is_finite(), Input, "the start of the variable `{name}` is not finite");
        let mut network = (*self.network).clone();
        // As the result of a node, it can be freed as any inner tensor can, and is a constant for all other jobs.
        let stored = self.unused_name(&format!("{name}:start"));
        network.weights.insert(stored.clone(), Ok(Weight::from(&start)));
        network.nodes.push(super::join::node("Identity", [stored], name.into()));
        let change = Digest::default().text(name).shape(start.shape()).floats(start.data()).to_string();
        network.variables.push((name.into(), start));
        self.with_network(network, &change)
    }

    /// Makes the labels of what is said an input, so that a formula can read them. Texts then always come with them.
    pub(crate) fn with_said(&self) -> Result<Self> {
        let mut network = (*self.network).clone();
        network.inputs.push(TensorInfo { name: SAID.into(), ..self.input("input_ids")?.clone() });
        self.with_network(network, SAID)
    }

    /// Whether one of its formulas calls `last`.
    pub(crate) fn takes_last(&self) -> bool {
        self.network.nodes.iter().filter_map(|node| node.formula.as_ref()).any(|formula| formula.takes_last())
    }

    /// The names of the variables that [`with_variable`](Self::with_variable) has added.
    pub fn variables(&self) -> Vec<&str> {
        self.network.variables.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The value that the variable `name` has unless it is given.
    pub(crate) fn variable_start(&self, name: &str) -> Option<&Tensor> {
        self.network.variables.iter().find(|(own, _)| own == name).map(|(_, start)| start)
    }

    /// Makes all that read the tensor `target` read the result of `formula` instead. Its own `target` is the old one.
    pub(crate) fn with_replacement(&self, target: &str, formula: Arc<dyn Formula>) -> Result<Self> {
        ensure!(self.variable_start(target).is_none(), Options, "`{target}` is a variable, so it cannot be set");
        let model = self.ready_for(&*formula)?;
        let mut network = (*model.network).clone();
        let mut node = Node::of_formula(formula, target);
        let rename = |names: &mut [String], new: &str| {
            names.iter_mut().filter(|name| *name == target).for_each(|name| *name = new.into());
        };
        match network.origin(target) {
            // Jobs give an input by its name, so the new tensor needs another.
            Some(Origin::Input(index)) => {
                ensure!(network.inputs[index].is_floating(), Options, "`{target}` holds integers, so it cannot be set");
                let latest = model.unused_name(&format!("{target}:set"));
                // An earlier assignment has taken over all readers, and this one follows it.
                let earlier = network.set_inputs.insert(target.into(), latest.clone());
                let old = earlier.unwrap_or_else(|| target.into());
                rename(&mut node.inputs, &old);
                for reader in &mut network.nodes {
                    reader.inputs.iter_mut().filter(|name| **name == old).for_each(|name| *name = latest.clone());
                }
                node.outputs = vec![latest];
            }
            Some(Origin::Node(index)) => {
                let maker = &mut network.nodes[index];
                ensure!(maker.guard.is_none(), Unsupported, "`{target}` lies in a branch, so it cannot be set");
                let old = model.unused_name(&format!("{target}:before"));
                rename(&mut maker.outputs, &old);
                rename(&mut node.inputs, &old);
            }
            Some(Origin::Weight) => {
                return Err(error!(Options, "`{target}` is a weight of {}, and weights are frozen", self.name())
                    .hint("set an input, or a tensor that the model computes"));
            }
            None => return Err(self.unknown_tensor(target, &[])),
        }
        let change = format!("{target} = {}", node.formula.as_ref().map(|formula| formula.text()).unwrap_or_default());
        network.nodes.push(node);
        model.with_network(network, &change)
    }

    /// Adds the result of `formula` as the first output, under a name that is `wanted` unless that is taken.
    pub(crate) fn with_first_output(&self, wanted: &str, formula: Arc<dyn Formula>) -> Result<Self> {
        let model = self.ready_for(&*formula)?;
        let name = model.unused_name(wanted);
        let change = format!("{name} = {}", formula.text());
        let mut network = (*model.network).clone();
        network.nodes.push(Node::of_formula(formula, &name));
        network.outputs.insert(0, TensorInfo::new(name.clone(), None, Kind::Float));
        let mut model = model.with_network(network, &change)?;
        let shape = model.shape_for_any_input(&name);
        Arc::make_mut(&mut model.network).outputs[0].shape = shape;
        Ok(model)
    }

    /// The shape of a tensor, in which an axis is open if it follows the open axes of the inputs.
    fn shape_for_any_input(&self, name: &str) -> Option<Vec<Option<usize>>> {
        let shape_at = |factor: usize| {
            let mut shapes = Vec::new();
            for input in self.inputs() {
                let declared = input.shape()?;
                let scaled = |(usual, fixed): (usize, &Option<usize>)| fixed.unwrap_or(usual * factor);
                let shape: Vec<_> = self.usual_shape(input)?.into_iter().zip(declared).map(scaled).collect();
                shapes.push((input.name(), shape));
            }
            let shapes: Vec<_> = shapes.iter().map(|(name, shape)| (*name, &shape[..])).collect();
            self.tensors(&shapes).ok()?.into_iter().find(|tensor| tensor.name == name)?.shape
        };
        let usual = shape_at(1)?;
        let doubled = shape_at(2).filter(|doubled| doubled.len() == usual.len())?;
        Some(usual.into_iter().zip(doubled).map(|(a, b)| a.filter(|_| a == b)).collect())
    }

    /// Checks the operands. A formula reads an input as it is given, so its preprocessing must become nodes behind it.
    fn ready_for(&self, formula: &dyn Formula) -> Result<Self> {
        let operands = formula.operands();
        if let Some(unknown) = operands.iter().find(|name| !self.has_tensor(name)) {
            return Err(self.unknown_tensor(unknown, &[]));
        }
        let is_preprocessed = |name: &String| self.input(name).is_ok_and(|input| self.is_preprocessed(input));
        if !self.has_preprocessing() || !operands.iter().any(is_preprocessed) {
            return Ok(self.clone());
        }
        let mut network = self.self_contained()?;
        let mut preprocessing = Digest::default();
        for (operator, numbers) in self.preprocess.steps() {
            preprocessing.text(operator).doubles(&numbers);
        }
        network.origins.clear();
        let model = self.with_network(network, &preprocessing.to_string())?;
        Ok(model.with_preprocess(self.framing_alone()))
    }

    /// The model with a network that differs from its own by what the text `change` tells.
    fn with_network(&self, mut network: Network, change: &str) -> Result<Self> {
        network.files = network.files.map(|files| Digest::default().text(&files).text(change).to_string());
        Ok(Self { network: Arc::new(network.linked()?), ..self.clone() })
    }

    fn unused_name(&self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        for number in 2.. {
            if !self.has_tensor(&name) {
                break;
            }
            name = format!("{wanted}:{number}");
        }
        name
    }
}
