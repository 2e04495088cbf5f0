//! Tells from a network and its arrays whether float32 can carry a job.

use std::collections::HashMap;

use super::Model;
use super::element::Element;
use super::network::{Attribute, Kind, Network, Node, Weight};
use crate::graph::Data;
use crate::limits;
use crate::tensor::Tensor;

/// What is known of a tensor that depends on the values of an input.
#[derive(Clone, Copy)]
enum Varying {
    Other,
    /// Whole numbers of about this size at most, as far as the arrays and the weights tell.
    Integers(f64),
}

impl Model {
    /// Why a job with these arrays needs float64, if it does. An input without an array counts as small.
    pub(crate) fn needs_doubles<'a>(&self, arrays: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Option<String> {
        if let Some(input) = self.inputs().iter().find(|input| input.is_double) {
            return Some(format!("the input `{}` is declared as float64", input.name));
        }
        let arrays: HashMap<_, _> = arrays.into_iter().collect();
        let mut varying = HashMap::new();
        for input in self.inputs() {
            let size = || arrays.get(input.name()).map_or(1.0, |array| largest(&array.to_f64()));
            let known = if input.kind == Kind::Integer { Varying::Integers(size()) } else { Varying::Other };
            if matches!(known, Varying::Integers(size) if size > limits::EXACT as f64) {
                return Some(format!("the input `{}` holds integers above 2^24", input.name));
            }
            varying.insert(input.name(), known);
        }
        self.network.needs_doubles(varying)
    }
}

impl Network {
    /// Follows the tensors that vary through the nodes. What is constant is folded in float64 in any case.
    fn needs_doubles<'m>(&'m self, mut varying: HashMap<&'m str, Varying>) -> Option<String> {
        for node in &self.nodes {
            let reads_values = !matches!(node.op.as_str(), "Shape" | "Size");
            if !reads_values || !node.inputs.iter().any(|name| varying.contains_key(name.as_str())) {
                continue;
            }
            let target = node.numbers("to").filter(|_| node.op == "Cast").and_then(<[f64]>::first);
            let target = target.and_then(|&code| Element::from_onnx(code as i64));
            if target == Some(Element::F64) || self.casts_like_doubles(node) {
                return Some(format!("{node} makes float64 numbers"));
            }
            let result = match target.map(Element::kind) {
                Some(Kind::Integer) => Varying::Integers(self.size_of(node.inputs.first(), &varying).unwrap_or(1.0)),
                Some(_) => Varying::Other,
                None => self.size_of_result(node, &varying).map_or(Varying::Other, Varying::Integers),
            };
            if matches!(result, Varying::Integers(size) if size > limits::EXACT as f64) {
                return Some(format!("{node} can make integers above 2^24"));
            }
            if let Some(inside) = &node.inside {
                let parameters = inside.network.inputs.iter().zip(&node.inputs);
                let known = |name: &String| varying.get(name.as_str()).copied().unwrap_or(Varying::Other);
                let parameters = parameters.map(|(parameter, operand)| (parameter.name(), known(operand)));
                if let Some(reason) = inside.network.needs_doubles(parameters.collect()) {
                    return Some(reason);
                }
            }
            varying.extend(node.outputs.iter().map(|name| (name.as_str(), result)));
        }
        None
    }

    fn casts_like_doubles(&self, node: &Node) -> bool {
        let like = node.inputs.get(1).filter(|_| node.op == "CastLike").and_then(|name| self.constant(name));
        like.is_some_and(|weight| weight.kind == Kind::Float && matches!(*weight.data, Data::Double(_)))
    }

    /// The size of the node's result, if that is whole numbers.
    fn size_of_result(&self, node: &Node, varying: &HashMap<&str, Varying>) -> Option<f64> {
        let size = |index: usize| self.size_of(node.inputs.get(index), varying);
        let largest_from = |first: usize| (first..node.inputs.len()).filter_map(size).reduce(f64::max);
        let both =
            |rule: fn(f64, f64) -> f64| largest_from(0).map(|_| rule(size(0).unwrap_or(1.0), size(1).unwrap_or(1.0)));
        match node.op.as_str() {
            "Add" | "Sub" => both(|a, b| a + b),
            "Mul" | "MatMul" => both(|a, b| a * b),
            "Pow" => size(0).map(|base| base.powf(size(1).unwrap_or(1.0))),
            "Mod" => size(1).or(size(0)),
            "Concat" | "Max" | "Sum" => largest_from(0),
            "Where" => largest_from(1),
            "ArgMax" | "ArgMin" => Some(1.0),
            "Abs"
            | "Clip"
            | "CumSum"
            | "Div"
            | "Expand"
            | "Flatten"
            | "Gather"
            | "GatherElements"
            | "GatherND"
            | "Identity"
            | "Min"
            | "Neg"
            | "ReduceMax"
            | "ReduceMin"
            | "ReduceSum"
            | "Reshape"
            | "Slice"
            | "Split"
            | "Squeeze"
            | "Tile"
            | "Transpose"
            | "Unsqueeze"
            | "ai.onnx.ml.ArrayFeatureExtractor" => size(0),
            _ => None,
        }
    }

    /// The size of a tensor of whole numbers, if it is known to be one.
    fn size_of(&self, name: Option<&String>, varying: &HashMap<&str, Varying>) -> Option<f64> {
        let name = name?;
        if let Some(Varying::Integers(size)) = varying.get(name.as_str()) {
            return Some(*size);
        }
        let weight = self.constant(name).filter(|weight| weight.kind == Kind::Integer)?;
        let Data::Double(numbers) = &*weight.data else { return None };
        // Exporters write the ends of the integer types for "no limit" and "masked", and no digit of those counts.
        let is_end = |size: f64| (2f64.powi(31) - 1.0..=2f64.powi(31)).contains(&size) || size > 2f64.powi(62);
        Some(numbers.iter().map(|number| number.abs()).filter(|&size| !is_end(size)).fold(0.0, f64::max))
    }

    fn constant(&self, name: &str) -> Option<&Weight> {
        let made = || match self.maker(name).filter(|node| node.op == "Constant")?.attribute("value")? {
            Attribute::Tensor(weight) => Some(weight),
            _ => None,
        };
        self.weights.get(name).or_else(made)?.as_ref().ok()
    }
}

fn largest(numbers: &[f64]) -> f64 {
    numbers.iter().fold(0.0, |largest, number| number.abs().max(largest))
}
