//! Turns a model's texts into numbers.
//!
//! A text input becomes an integer input that holds a place in the list of texts that its encoders know. Inputs that are
//! joined before they are encoded share one list.

use std::collections::HashMap;

use crate::model::network::{Attribute, Network, Node};

/// ONNX's code for the type of texts.
pub(super) const STRING: i64 = 8;

/// Operators that move the elements of their first operand, or of all, without looking at them.
const MOVERS: [&str; 11] = [
    "ai.onnx.ml.ArrayFeatureExtractor",
    "Concat",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

/// The attribute in which an encoder lists texts, and the one that lists numbers instead.
const LISTS: [[&str; 2]; 2] = [["cats_strings", "cats_int64s"], ["keys_strings", "keys_int64s"]];

/// The nodes must be in order.
pub(super) fn number(network: &mut Network) {
    let mut groups = Groups::default();
    for (index, input) in network.inputs.iter().enumerate() {
        groups.parents.push(index);
        groups.of_tensor.extend(input.texts.is_some().then(|| (input.name.clone(), index)));
    }
    for node in &mut network.nodes {
        if node.op == "Cast" && node.numbers("to") == Some(&[STRING as f64]) {
            node.op = "Identity".into();
            node.attributes.clear();
        }
        groups.follow(node);
    }
    let mut lists: HashMap<usize, Vocabulary> = HashMap::new();
    for node in &mut network.nodes {
        let Some(group) = node.inputs.iter().find_map(|name| groups.of(name)) else { continue };
        let is_encoder = lists.entry(group).or_default().encode(node);
        if !is_encoder && !MOVERS.contains(&node.op.as_str()) && node.op != "Shape" {
            // No operator has this name, so a job that needs the node is refused.
            node.op += " on text";
        }
    }
    for input in network.inputs.iter_mut().filter(|input| input.texts.is_some()) {
        let list = groups.of(&input.name).and_then(|group| lists.get(&group));
        input.texts = Some(list.map_or(Vec::new(), |list| list.texts.clone()));
    }
}

/// Which tensors hold the texts of which inputs, as a union-find over the inputs.
#[derive(Default)]
struct Groups {
    parents: Vec<usize>,
    of_tensor: HashMap<String, usize>,
}

impl Groups {
    fn of(&self, tensor: &str) -> Option<usize> {
        let mut group = *self.of_tensor.get(tensor)?;
        while self.parents[group] != group {
            group = self.parents[group];
        }
        Some(group)
    }

    fn follow(&mut self, node: &Node) {
        let read: Vec<_> = node.inputs.iter().filter_map(|name| self.of(name)).collect();
        let Some(&first) = read.iter().min().filter(|_| MOVERS.contains(&node.op.as_str())) else { return };
        read.iter().for_each(|&group| self.parents[group] = first);
        self.of_tensor.extend(node.outputs.iter().map(|name| (name.clone(), first)));
    }
}

#[derive(Default)]
struct Vocabulary {
    texts: Vec<String>,
    places: HashMap<String, usize>,
}

impl Vocabulary {
    /// Replaces the texts that `node` lists by their places. Returns whether it has such a list.
    fn encode(&mut self, node: &mut Node) -> bool {
        for (name, value) in &mut node.attributes {
            if let (Some([_, numbered]), Attribute::Texts(texts)) = (LISTS.iter().find(|list| list[0] == name), &value)
            {
                *value = Attribute::Numbers(texts.iter().map(|text| self.place(text) as f64).collect());
                *name = numbered.to_string();
                return true;
            }
        }
        false
    }

    fn place(&mut self, text: &str) -> usize {
        *self.places.entry(text.into()).or_insert_with(|| {
            self.texts.push(text.into());
            self.texts.len() - 1
        })
    }
}
