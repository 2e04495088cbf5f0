//! Turns the nodes that a request needs into primitives.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use super::network::{Inside, Kind, Network, Node, Origin};
use super::ops::{self, Context, Shortened, Typed};
use super::{Model, TensorInfo};
use crate::error::{Result, error};
use crate::graph::Graph;

/// An input that a request reads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need<'m> {
    pub input: &'m TensorInfo,
    /// Whether it must be given as a constant, because a shape depends on its values.
    pub fixed: bool,
    /// Whether no search can move it: it is fixed, or not floating.
    pub constant: bool,
}

/// The tensors made so far, by name.
pub(super) type Scope<'m, 'g> = HashMap<&'m str, Typed<'g>>;

impl Model {
    /// The inputs that `wanted` depends on, in the model's order. Fails if it needs an unsupported operator.
    pub(crate) fn needs(&self, wanted: &[&str]) -> Result<Vec<Need<'_>>> {
        let nodes = self.nodes_for(wanted, &Scope::new())?;
        let operands = nodes.iter().flat_map(|node| &node.inputs).map(String::as_str);
        let read: HashSet<&str> = operands.chain(wanted.iter().copied()).collect();
        let fixed = fixed_tensors(&self.network, &nodes);
        let need = |input| {
            let fixed = fixed.contains(TensorInfo::name(input));
            Need { input, fixed, constant: fixed || !input.is_floating() }
        };
        Ok(self.inputs().iter().filter(|input| read.contains(input.name())).map(need).collect())
    }

    /// Every tensor of [`tensor_names`](Self::tensor_names) with the shape that it has for inputs of these shapes.
    ///
    /// An input that is not listed has its declared shape, where an open axis counts as 1, or as 224 if it is a
    /// picture's height or width. An input that is declared with one sample has one, since such a model runs once for
    /// each. A shape is unknown behind a node that cannot run.
    pub fn tensors(&self, inputs: &[(&str, &[usize])]) -> Result<Vec<TensorInfo>> {
        let (graph, mut scope) = (Graph::new(), Scope::new());
        inputs.iter().try_for_each(|(name, _)| self.input(name).map(drop))?;
        for input in self.inputs() {
            let given = inputs.iter().find(|(name, _)| *name == input.name()).map(|(_, shape)| shape.to_vec());
            if let Some(shape) = given.or_else(|| self.usual_shape(input)) {
                let mut shape = input.with_batch_axis(&shape);
                if let (Some([Some(1), ..]), Some(samples)) = (input.shape(), shape.first_mut()) {
                    *samples = 1;
                }
                let value = graph.input(&shape);
                graph.check().map_err(|error| error.at(format_args!("input `{}`", input.name)))?;
                scope.insert(input.name(), Typed { value, kind: input.kind });
            }
        }
        let spent = Cell::new(0);
        let mut shortened = Shortened::default();
        for node in &self.network.nodes {
            // A node that fails leaves its results out of the scope, which is how they are reported.
            self.network.add(&graph, node, &mut scope, &Context::new(self.seed, &spent), &mut shortened).ok();
        }
        let describe = |name: &str| {
            let shape = scope.get(name).map(|tensor| tensor.value.shape().into_iter().map(Some).collect());
            TensorInfo::new(name.into(), shape, scope.get(name).map_or(Kind::Float, |tensor| tensor.kind))
        };
        Ok(self.tensor_names().into_iter().map(describe).collect())
    }

    /// The declared shape with its open axes filled in, as [`tensors`](Self::tensors) describes.
    pub(crate) fn usual_shape(&self, input: &TensorInfo) -> Option<Vec<usize>> {
        let shape = input.shape()?;
        Some(match self.picture(input) {
            Some(picture) => {
                let size = picture.size.map(|len| len.unwrap_or(224));
                picture.layout.shape(shape[0].unwrap_or(1), picture.channels.unwrap_or(3), size).to_vec()
            }
            None => shape.iter().map(|len| len.unwrap_or(1)).collect(),
        })
    }

    /// Lowers `wanted` from the tensors in `scope`, whatever their shapes.
    pub(super) fn lower_from<'m, 'g>(
        &'m self,
        graph: &'g Graph,
        mut scope: Scope<'m, 'g>,
        wanted: &[&str],
    ) -> Result<Vec<Typed<'g>>> {
        let spent = Cell::new(0);
        let context = Context::new(self.seed, &spent);
        let nodes = self.nodes_for(wanted, &scope)?;
        // In a model with doubles, only the constants that decide a shape are taken to be single.
        let single = graph.needs_doubles().map(|_| fixed_tensors(&self.network, &nodes));
        let mut shortened = Shortened::default();
        for node in nodes {
            let is_single = |single: &HashSet<&str>| node.outputs.iter().any(|name| single.contains(name.as_str()));
            let context = context.rounding(single.as_ref().is_none_or(is_single));
            self.network
                .add(graph, node, &mut scope, &context, &mut shortened)
                .map_err(|error| error.at(node).at(self.name()))?;
        }
        let find = |name: &&str| self.network.find(graph, name, &scope).map(|usual| shortened.result(name, usual));
        wanted.iter().map(find).collect::<Result<_>>().map_err(|error| error.at(self.name()))
    }

    /// The nodes between `known` and `wanted`, in order.
    pub(super) fn nodes_for(&self, wanted: &[&str], known: &Scope) -> Result<Vec<&Node>> {
        if let Some(name) = wanted.iter().find(|name| !self.has_tensor(name)) {
            return Err(self.unknown_tensor(name, &[]));
        }
        let (nodes, mut pending) = (&self.network.nodes, wanted.to_vec());
        let mut needed = vec![false; nodes.len()];
        while let Some(name) = pending.pop() {
            if let Some(Origin::Node(index)) = self.network.origin(name)
                && !known.contains_key(name)
                && !std::mem::replace(&mut needed[index], true)
            {
                pending.extend(nodes[index].reads().map(String::as_str));
            }
        }
        let nodes: Vec<_> = nodes.iter().zip(needed).filter(|(_, needed)| *needed).map(|(node, _)| node).collect();
        ops::check_supported(&nodes).map_err(|error| error.at(self.name()))?;
        Ok(nodes)
    }
}

/// The tensors whose values `nodes` need while they are lowered.
pub(super) fn fixed_tensors<'m>(network: &Network, nodes: &[&'m Node]) -> HashSet<&'m str> {
    with_fixed_tensors(network, nodes, HashSet::new())
}

/// The same, if the values of `fixed` are needed in any case.
fn with_fixed_tensors<'m>(network: &Network, nodes: &[&'m Node], mut fixed: HashSet<&'m str>) -> HashSet<&'m str> {
    for node in nodes.iter().rev() {
        let result_is_fixed = node.outputs.iter().any(|name| fixed.contains(name.as_str()));
        fixed.extend(ops::fixed_operands(network, node, result_is_fixed));
    }
    fixed
}

impl Inside {
    /// The operands of `node` whose values its body needs: for a shape or, if they are integers, for a Loop's end.
    pub fn fixed_operands(&self, outer: &Network, node: &Node) -> Vec<usize> {
        let body = &self.network;
        let nodes: Vec<_> = body.nodes.iter().collect();
        let condition = body.outputs.first().filter(|_| node.op == "Loop").map(TensorInfo::name);
        let fixed = with_fixed_tensors(body, &nodes, condition.into_iter().collect());
        let is_integer_input =
            |name: &String| outer.inputs.iter().any(|input| input.name == *name && !input.is_floating());
        let operands = body.inputs.iter().zip(&node.inputs).enumerate();
        // A float that is fixed could not be optimised, so a loop that needs one is refused instead.
        let is_fixed = |input: &TensorInfo, operand| {
            fixed.contains(input.name()) && (!input.is_floating() || is_integer_input(operand))
        };
        operands.filter(|(_, (input, operand))| is_fixed(input, operand)).map(|(index, _)| index).collect()
    }
}

impl Network {
    /// The outputs of a loop's body, from its inputs.
    pub fn call<'g>(
        &self,
        graph: &'g Graph,
        inputs: &[Typed<'g>],
        context: &Context<'_, 'g>,
    ) -> Result<Vec<Typed<'g>>> {
        let mut scope: Scope = self.inputs.iter().map(TensorInfo::name).zip(inputs.iter().copied()).collect();
        let mut shortened = Shortened::default();
        for node in &self.nodes {
            self.add(graph, node, &mut scope, context, &mut shortened).map_err(|error| error.at(node))?;
        }
        let find = |name| self.find(graph, name, &scope).map(|usual| shortened.result(name, usual));
        self.outputs.iter().map(TensorInfo::name).map(find).collect()
    }

    fn add<'m, 'g>(
        &self,
        graph: &'g Graph,
        node: &'m Node,
        scope: &mut Scope<'m, 'g>,
        context: &Context<'_, 'g>,
        shortened: &mut Shortened<'m, 'g>,
    ) -> Result<()> {
        // A branch that is known not to be taken may not even fit the shapes, so its tensors stay out of the scope.
        let guard = match node.guard.as_deref().map(|name| scope.get(name)) {
            Some(None) => return Ok(()),
            Some(Some(guard)) if ops::decided(guard.value)? == Some(false) => return Ok(()),
            guard => guard.flatten().map(|guard| guard.value).filter(|guard| !guard.is_constant()),
        };
        let guard = guard.into_iter().chain(context.guard).reduce(|own, outer| own * outer);
        let is_skipped = |name: &str| node.op == "If" && !scope.contains_key(name) && self.is_guarded(name);
        let operand =
            |name: &String| (!name.is_empty() && !is_skipped(name)).then(|| self.find(graph, name, scope)).transpose();
        let operands = node.inputs.iter().map(operand).collect::<Result<_>>()?;
        for (name, result) in node.outputs.iter().zip(ops::lower(
            graph,
            node,
            node.opset.unwrap_or(self.opset),
            operands,
            guard,
            context,
            shortened,
        )?) {
            scope.entry(name).or_insert(result);
        }
        Ok(())
    }

    fn is_guarded(&self, name: &str) -> bool {
        matches!(self.origin(name), Some(Origin::Node(index)) if self.nodes[index].guard.is_some())
    }

    fn find<'g>(&self, graph: &'g Graph, name: &str, scope: &Scope<'_, 'g>) -> Result<Typed<'g>> {
        match (scope.get(name), self.origin(name)) {
            (Some(&tensor), _) => Ok(tensor),
            (_, Some(Origin::Weight)) => {
                let weight = self.weights[name].as_ref().map_err(Clone::clone)?;
                Ok(Typed { value: weight.value(graph), kind: weight.kind })
            }
            (_, Some(Origin::Input(index))) => Err(error!(Input, "no value was given for the input `{name}`")
                .hint(format_args!("it has shape {}", self.inputs[index].shape_text()))),
            _ if self.is_guarded(name) => Err(error!(Model, "`{name}` is not made in the branch that is taken")),
            (_, Some(Origin::Node(index))) => {
                Err(error!(Unsupported, "`{name}` is a result of {} that is not supported", self.nodes[index]))
            }
            (_, None) => Err(error!(Model, "nothing makes the tensor `{name}`")),
        }
    }
}
