//! Several models as one: one after another, or side by side.

use std::sync::Arc;

use super::network::{Attribute, Kind, Network, Node, Weight};
use super::{Model, Preprocess, TensorInfo};
use crate::error::{Result, ensure, error};
use crate::graph::{Data, Shared};

impl Model {
    /// The two models in a row, with the first one's output mapped from `span` to 0..1. See [`then`](Self::then).
    pub(crate) fn followed_by(&self, name: &str, next: &Self, span: [f64; 2]) -> Result<Self> {
        let source = self.outputs().first().ok_or_else(|| error!(Model, "{} has no output", self.name()))?;
        let mut joined = self.joined(name, next, source, span)?;
        Arc::make_mut(&mut joined.network).outputs.rotate_left(self.outputs().len());
        Ok(Self {
            class_names: next.class_names.clone(),
            other_problem: next.other_problem.clone(),
            names_are_given: next.names_are_given,
            ..joined
        })
    }

    /// Feeds this model's first input to `other` too, so that one goal can read both.
    ///
    /// The tensors of `other` are called `NAME.TENSOR`, and its outputs come last. Each model keeps its preprocessing.
    pub fn beside(&self, name: &str, other: &Self) -> Result<Self> {
        let source = self.inputs().first().ok_or_else(|| error!(Model, "{} has no input", self.name()))?;
        self.joined(name, other, source, [0.0, 1.0])
    }

    /// Whether anything happens to the values before the first layer.
    pub(crate) fn has_preprocessing(&self) -> bool {
        !self.preprocess.steps().is_empty()
    }

    /// Whether the first output is a Tanh's, at most rearranged.
    pub(crate) fn ends_in_tanh(&self) -> bool {
        const REARRANGING: [&str; 8] =
            ["Cast", "DepthToSpace", "Identity", "Reshape", "Resize", "Squeeze", "Transpose", "Unsqueeze"];
        let last = self.outputs().first().and_then(|output| self.network.maker(output.name()));
        let before =
            |node: &&Node| self.network.maker(node.inputs.first().filter(|_| REARRANGING.contains(&&node.op[..]))?);
        std::iter::successors(last, before).any(|node| node.op == "Tanh")
    }

    fn joined(&self, name: &str, other: &Self, source: &TensorInfo, [black, white]: [f64; 2]) -> Result<Self> {
        let [input] = other.inputs() else {
            return Err(error!(
                Unsupported,
                "{} must have one input to be joined, not {}",
                other.name(),
                other.inputs().len()
            ));
        };
        let sizes = |tensor: &TensorInfo| tensor.shape().map(|shape| shape.iter().skip(1).copied().collect::<Vec<_>>());
        let agree =
            |(a, b): (&Option<usize>, &Option<usize>)| a.zip(*b).is_none_or(|(a, b)| a == b || other.network.any_size);
        let fits =
            sizes(source).zip(sizes(input)).is_none_or(|(a, b)| a.len() == b.len() && a.iter().zip(&b).all(agree));
        ensure!(fits, Shape, "{source} of {} does not fit the input {input} of {}", self.name(), other.name());

        let (mut network, second) = (self.self_contained()?, other.self_contained()?);
        let renamed = |tensor: &String| if tensor.is_empty() { String::new() } else { format!("{name}.{tensor}") };
        let mut fed = source.name.clone();
        for (op, number) in
            [("Sub", black), ("Div", white - black)].into_iter().filter(|_| [black, white] != [0.0, 1.0])
        {
            let result = format!("{}:{op}", renamed(&input.name));
            let operand = format!("{result}:operand");
            let data = Shared::new(Data::Double(vec![number]));
            network.weights.insert(operand.clone(), Ok(Weight { shape: Vec::new(), kind: Kind::Float, data }));
            network.nodes.push(node(op, [fed, operand], result.clone()));
            fed = result;
        }
        network.nodes.push(node("Identity", [fed], renamed(&input.name)));
        // The first model's inputs are the only ones that are left to say that the job needs float64.
        network.inputs.iter_mut().filter(|own| own.is_floating()).for_each(|own| own.is_double |= input.is_double);
        network.append(&second, renamed).map_err(|error| error.at(format_args!("joining `{name}`")))?;
        network
            .outputs
            .extend(second.outputs.iter().map(|output| TensorInfo { name: renamed(&output.name), ..output.clone() }));
        network.labels.extend(second.labels.iter().map(|label| label.renamed(renamed)));
        // A model that takes one sample at a time makes the whole do so.
        if let (Some([Some(1), ..]), true) = (input.shape(), network.inputs.iter().all(|input| input.shape().is_some()))
        {
            let first_axes = network.inputs.iter_mut().filter_map(|input| input.shape.as_mut()?.first_mut());
            first_axes.for_each(|samples| *samples = samples.or(Some(1)));
        }
        network.name = format!("{} joined with {}", self.name(), other.name());
        (network.files, network.any_size) = (None, network.any_size && second.any_size);
        network.origins.clear();
        let network = network.linked().map_err(|error| error.at(format_args!("joining `{name}`")))?;
        let preprocess = self.framing_alone();
        Ok(Self { network: Arc::new(network), preprocess, ..self.clone() }.read_from(other.origin.files.clone()))
    }

    /// What is left of the preprocessing beside a [`self_contained`](Self::self_contained) network.
    pub(super) fn framing_alone(&self) -> Preprocess {
        let mut preprocess = Preprocess::new();
        preprocess.layout = self.inputs().iter().find_map(|input| self.picture(input)).map(|picture| picture.layout);
        preprocess.crop = self.preprocess.crop;
        preprocess.source = self.preprocess.source.clone();
        preprocess
    }

    /// The network with the preprocessing as its first nodes.
    pub(super) fn self_contained(&self) -> Result<Network> {
        let mut network = (*self.network).clone();
        for input in self.inputs().iter().filter(|input| self.is_preprocessed(input)) {
            ensure!(!input.is_bytes, Unsupported, "{} takes bytes, so it cannot be joined", self.name());
            let steps = self.preprocess.steps();
            if steps.is_empty() {
                continue;
            }
            let rank =
                input.shape().ok_or_else(|| error!(Model, "{} does not declare its input's shape", self.name()))?.len();
            let axis = self.picture(input).map_or(rank.saturating_sub(1), |picture| picture.layout.axes()[0]);
            let stage = |step: usize| format!("{}:preprocessed:{step}", input.name);
            let reads = network.nodes.iter_mut().flat_map(|node| &mut node.inputs);
            reads.filter(|tensor| **tensor == input.name).for_each(|tensor| *tensor = stage(steps.len()));
            for (step, (op, numbers)) in steps.into_iter().enumerate() {
                let operand = format!("{}:operand", stage(step + 1));
                let mut added = node(
                    op,
                    [if step == 0 { input.name.clone() } else { stage(step) }, operand.clone()],
                    stage(step + 1),
                );
                let mut weight =
                    Weight { shape: vec![numbers.len()], kind: Kind::Float, data: Shared::new(Data::Double(numbers)) };
                if op == "Gather" {
                    added.attributes.push(("axis".into(), Attribute::Numbers(vec![axis as f64])));
                    weight.kind = Kind::Integer;
                } else {
                    weight.shape.extend(vec![1; rank.saturating_sub(axis + 1)]);
                }
                network.weights.insert(operand, Ok(weight));
                network.nodes.push(added);
            }
        }
        Ok(network)
    }
}

impl Network {
    /// Takes over the nodes, weights and variables of `other`, under new names.
    pub fn append(&mut self, other: &Self, renamed: impl Fn(&String) -> String + Copy) -> Result<()> {
        self.nodes.extend(other.nodes.iter().map(|node| Node {
            name: renamed(&node.name),
            inputs: node.inputs.iter().map(renamed).collect(),
            outputs: node.outputs.iter().map(renamed).collect(),
            guard: node.guard.as_ref().map(renamed),
            opset: node.opset.or(Some(other.opset)),
            ..node.clone()
        }));
        for (tensor, weight) in &other.weights {
            let name = renamed(tensor);
            ensure!(!self.weights.contains_key(&name), Options, "the name `{name}` is taken in {}", self.name);
            self.weights.insert(name, weight.clone());
        }
        self.variables.extend(other.variables.iter().map(|(name, start)| (renamed(name), start.clone())));
        Ok(())
    }
}

pub(super) fn node<const N: usize>(op: &str, inputs: [String; N], output: String) -> Node {
    let opset = Some(super::builder::OPSET);
    Node { name: output.clone(), op: op.into(), inputs: inputs.into(), outputs: vec![output], opset, ..Node::default() }
}
