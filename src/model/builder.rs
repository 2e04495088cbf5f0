//! Describes a network in Rust, layer by layer.

use std::cell::RefCell;
use std::sync::Arc;

use super::network::{Attribute, Kind, Network, Node, Weight};
use super::{Model, TensorInfo};
use crate::error::{Error, Result, ensure, error};
use crate::graph::Graph;
use crate::tensor::Tensor;

/// The version of ONNX whose meaning the nodes have.
pub(super) const OPSET: i64 = 24;

/// Builds a [`Model`] from weights that you hold.
///
/// Every tensor has the batch as its first axis, pictures are `[batch, channels, height, width]`, and weights are
/// laid out as in PyTorch. Mistakes are reported by [`build`](Self::build).
///
/// ```
/// let net = backdrive::ModelBuilder::new("tiny");
/// let hidden = net.input("x", [2]).dense(&[1.0, -1.0, 0.5, 2.0], &[0.0, 0.1]).relu();
/// hidden.dense(&[1.0, 0.0, 0.0, 1.0], &[0.0, 0.0]).named("logits").softmax().output("probabilities");
/// let model = net.build()?;
/// assert_eq!(model.outputs()[0].to_string(), "probabilities [?, 2]");
/// # Ok::<(), backdrive::Error>(())
/// ```
pub struct ModelBuilder {
    name: String,
    draft: RefCell<Draft>,
}

/// A tensor of a [`ModelBuilder`]. Its methods add layers, and `+ - * /` combine two with numpy's broadcasting.
#[derive(Clone, Copy)]
#[must_use]
pub struct Layer<'b> {
    pub(super) builder: &'b ModelBuilder,
    index: usize,
}

#[derive(Default)]
struct Draft {
    tensors: Vec<(Option<String>, Part)>,
    outputs: Vec<usize>,
    mistake: Option<Error>,
}

enum Part {
    /// With its shape, in which an axis may be open.
    Input(Vec<Option<usize>>, Kind),
    /// An optional operand that is left out.
    Absent,
    Weight(Weight),
    Node {
        op: &'static str,
        operands: Vec<usize>,
        attributes: Vec<(String, Attribute)>,
    },
}

impl ModelBuilder {
    /// `name` is what messages call the model.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), draft: RefCell::default() }
    }

    /// A new input. `shape` is that of one sample; the model takes any number of them along a first axis.
    pub fn input(&self, name: &str, shape: impl Into<Vec<usize>>) -> Layer<'_> {
        let shape = [None].into_iter().chain(shape.into().into_iter().map(Some));
        self.add(Part::Input(shape.collect(), Kind::Float)).named(name)
    }

    /// An input with an integer for each of any number of positions.
    pub(super) fn sequence(&self, name: &str) -> Layer<'_> {
        self.add(Part::Input(vec![None, None], Kind::Integer)).named(name)
    }

    pub(super) fn absent(&self) -> Layer<'_> {
        self.add(Part::Absent)
    }

    /// A fixed tensor. It has no batch axis.
    pub fn constant(&self, tensor: &Tensor) -> Layer<'_> {
        self.weight(tensor.into())
    }

    /// Joins `parts` along `axis`, where 0 is the batch and -1 the last axis.
    pub fn concat<'b>(&'b self, parts: &[Layer<'b>], axis: isize) -> Layer<'b> {
        self.node("Concat", parts, &[("axis", &[axis as f64])])
    }

    /// Checks that the layers fit together, and that at least one is an [`output`](Layer::output).
    pub fn build(self) -> Result<Model> {
        let mut model = Model::new(self.network()?);
        let graph = Graph::new();
        let shapes = |batch: usize| {
            let one = |input: &TensorInfo| {
                Vec::from_iter(input.shape().unwrap_or_default().iter().map(|len| len.unwrap_or(batch)))
            };
            let inputs: Vec<_> = model.inputs().iter().map(|input| (input.name(), graph.input(&one(input)))).collect();
            let names: Vec<_> = model.outputs().iter().map(TensorInfo::name).chain(model.tensor_names()).collect();
            Ok::<_, Error>(model.lower(&graph, &inputs, &names)?.into_iter().map(|x| x.shape()).collect::<Vec<_>>())
        };
        // An axis that differs between two batch sizes is open.
        let (one, two) = (shapes(1)?, shapes(2)?);
        for (output, (one, two)) in Arc::make_mut(&mut model.network).outputs.iter_mut().zip(one.iter().zip(two)) {
            output.shape = Some(one.iter().zip(two).map(|(&a, b)| (a == b).then_some(a)).collect());
        }
        Ok(model)
    }

    fn network(self) -> Result<Network> {
        let Draft { tensors, outputs, mistake } = self.draft.into_inner();
        mistake.map_or(Ok(()), |mistake| Err(mistake.at(&self.name)))?;
        ensure!(!outputs.is_empty(), Model, "{} has no output; call `output` on its last layer", self.name);
        let name = |(index, (name, part)): (usize, &(Option<String>, Part))| match part {
            Part::Node { op, .. } => name.clone().unwrap_or_else(|| format!("{}:{index}", op.to_lowercase())),
            Part::Absent => String::new(),
            _ => name.clone().unwrap_or_else(|| format!("weights:{index}")),
        };
        let names: Vec<_> = tensors.iter().enumerate().map(name).collect();
        let info = |name: &String, shape| TensorInfo::new(name.clone(), shape, Kind::Float);
        let mut network = Network { name: self.name.clone(), opset: OPSET, ..Network::default() };
        network.outputs = outputs.into_iter().map(|index| info(&names[index], None)).collect();
        for (name, (_, part)) in names.iter().zip(tensors) {
            match part {
                Part::Input(shape, kind) => network.inputs.push(TensorInfo::new(name.clone(), Some(shape), kind)),
                Part::Absent => {}
                Part::Weight(weight) => drop(network.weights.insert(name.clone(), Ok(weight))),
                Part::Node { op, operands, attributes } => {
                    let inputs = operands.into_iter().map(|index| names[index].clone()).collect();
                    let outputs = vec![name.clone()];
                    network.nodes.push(Node {
                        name: name.clone(),
                        op: op.into(),
                        inputs,
                        outputs,
                        attributes,
                        ..Node::default()
                    });
                }
            }
        }
        network.linked().map_err(|error| error.at(self.name))
    }

    pub(super) fn weight(&self, weight: Weight) -> Layer<'_> {
        self.add(Part::Weight(weight))
    }

    /// A constant from a slice, or a mistake if the slice does not fill the shape.
    pub(super) fn array(&self, shape: &[usize], values: &[f32]) -> Layer<'_> {
        self.constant(&Tensor::new(shape, values).unwrap_or_else(|error| {
            self.mistake(error);
            Tensor::from(0.0)
        }))
    }

    /// An ONNX operator.
    pub(super) fn node(&self, op: &'static str, operands: &[Layer], attributes: &[(&str, &[f64])]) -> Layer<'_> {
        let attributes =
            attributes.iter().map(|(name, values)| (name.to_string(), Attribute::Numbers(values.to_vec())));
        self.node_with(op, operands, attributes.collect())
    }

    pub(super) fn node_with(
        &self,
        op: &'static str,
        operands: &[Layer],
        attributes: Vec<(String, Attribute)>,
    ) -> Layer<'_> {
        if operands.iter().any(|operand| !std::ptr::eq(operand.builder, self)) {
            self.mistake(error!(Model, "a layer of another builder cannot be used in this one"));
        }
        self.add(Part::Node { op, operands: operands.iter().map(|operand| operand.index).collect(), attributes })
    }

    pub(super) fn mistake(&self, error: Error) {
        let mut draft = self.draft.borrow_mut();
        let last = draft.tensors.iter().rev().filter(|_| draft.mistake.is_none()).find_map(|(name, _)| name.clone());
        draft.mistake.get_or_insert(match last {
            Some(name) => error.at(format_args!("after `{name}`")),
            None => error,
        });
    }

    fn add(&self, part: Part) -> Layer<'_> {
        let tensors = &mut self.draft.borrow_mut().tensors;
        tensors.push((None, part));
        Layer { builder: self, index: tensors.len() - 1 }
    }
}

impl Layer<'_> {
    /// Gives the tensor a name by which goals can read it. A tensor may have several.
    pub fn named(self, name: &str) -> Self {
        if name.is_empty() {
            self.builder.mistake(error!(Model, "a name cannot be empty"));
        }
        let is_free =
            matches!(self.builder.draft.borrow().tensors[self.index], (None, Part::Input(..) | Part::Node { .. }));
        let layer = if is_free { self } else { self.builder.node("Identity", &[self], &[]) };
        self.builder.draft.borrow_mut().tensors[layer.index].0 = Some(name.into());
        layer
    }

    /// Makes the tensor an output of the model.
    pub fn output(self, name: &str) {
        let has_name = self.builder.draft.borrow().tensors[self.index].0.as_deref() == Some(name);
        let index = if has_name { self.index } else { self.named(name).index };
        self.builder.draft.borrow_mut().outputs.push(index);
    }
}

impl std::fmt::Debug for ModelBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ModelBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Layer<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Layer").field(&self.index).finish()
    }
}
