//! Turns a model's texts into numbers.
//!
//! A text input becomes an integer input that holds a place in the list of texts that its encoders know. Inputs that are
//! joined before they are encoded share one list, and so do the texts that the model puts in their place.

use std::collections::{BTreeMap, HashMap};

use crate::graph::{Data, Shared};
use crate::model::network::{Attribute, Network, Node};

/// ONNX's code for the type of texts.
pub(super) const STRING: i64 = 8;

/// Operators that move the elements of their first operand, or of all, without looking at them.
const MOVERS: [&str; 12] = [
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
    "Where",
];

/// The attribute in which a node lists texts, and the one that lists numbers instead.
type List = [&'static str; 2];

const CATEGORIES: List = ["cats_strings", "cats_int64s"];
const KEYS: List = ["keys_strings", "keys_int64s"];
const VALUES: List = ["values_strings", "values_int64s"];
const DEFAULT: List = ["default_string", "default_int64"];

/// The nodes must be in order.
pub(super) fn number(network: &mut Network) {
    let groups = Groups::of_network(network);
    let inputs = network.inputs.len();
    let fed = |node: &Node| node.inputs.iter().find_map(|name| groups.of(name)).filter(|&group| group < inputs);
    let mut lists: HashMap<usize, Vocabulary> = HashMap::new();
    // An imputer comes before its encoder, but its mark for a missing text must not move the categories' places.
    for node in network.nodes.iter_mut().filter(|node| !is_imputers_test(node)) {
        let Some(group) = fed(node) else { continue };
        let list = lists.entry(group).or_default();
        let is_encoder = list.encode(node, CATEGORIES) || list.encode(node, KEYS);
        if !is_encoder && !MOVERS.contains(&node.op.as_str()) && !matches!(node.op.as_str(), "Shape" | "Equal") {
            // No operator has this name, so a job that needs the node is refused.
            node.op += " on text";
        }
    }
    for node in &mut network.nodes {
        if let Some(group) = fed(node) {
            lists.entry(group).or_default().encode(node, KEYS);
        }
    }
    for (name, texts) in BTreeMap::from_iter(&network.texts) {
        let group = groups.of(name).filter(|&group| group < inputs);
        if let (Some(group), Some(Ok(weight))) = (group, network.weights.get_mut(name)) {
            let list = lists.entry(group).or_default();
            weight.data = Shared::new(Data::Double(texts.iter().map(|text| list.place(text) as f64).collect()));
        }
    }
    for input in network.inputs.iter_mut().filter(|input| input.texts.is_some()) {
        let list = groups.of(&input.name).and_then(|group| lists.get(&group));
        input.texts = Some(list.map_or(Vec::new(), |list| list.texts.clone()));
    }
    // What the model fills in, and no encoder knows, gets a place beyond those that an input may hold.
    for node in network.nodes.iter_mut().filter(|node| makes_texts(node)) {
        let Some(group) = node.outputs.first().and_then(|name| groups.of(name)) else { continue };
        let list = lists.entry(group).or_default();
        list.encode(node, VALUES);
        list.encode(node, DEFAULT);
    }
}

fn makes_texts(node: &Node) -> bool {
    node.attribute(VALUES[0]).is_some()
}

/// Whether `node` gives 1 for one text and 0 for all others, which is how an imputer asks whether a text is missing.
fn is_imputers_test(node: &Node) -> bool {
    matches!(node.attribute(KEYS[0]), Some(Attribute::Texts(keys)) if keys.len() == 1)
        && node.numbers("values_int64s") == Some(&[1.0])
        && node.numbers("default_int64") == Some(&[0.0])
}

/// Which tensors hold the same kind of texts, as a union-find. The inputs are its first members, and a group that has
/// one of them has it as its root.
#[derive(Default)]
struct Groups {
    parents: Vec<usize>,
    of_tensor: HashMap<String, usize>,
}

impl Groups {
    fn of_network(network: &mut Network) -> Self {
        let mut groups = Self::default();
        for input in &network.inputs {
            groups.add(input.texts.as_ref().map(|_| &input.name));
        }
        network.texts.keys().for_each(|weight| groups.add(Some(weight)));
        for node in &mut network.nodes {
            if node.op == "Cast" && node.numbers("to") == Some(&[STRING as f64]) {
                node.op = "Identity".into();
                node.attributes.clear();
            }
            if makes_texts(node) {
                groups.add(node.outputs.first());
            }
            groups.follow(node);
        }
        groups
    }

    fn add(&mut self, tensor: Option<&String>) {
        self.of_tensor.extend(tensor.map(|name| (name.clone(), self.parents.len())));
        self.parents.push(self.parents.len());
    }

    fn of(&self, tensor: &str) -> Option<usize> {
        let mut group = *self.of_tensor.get(tensor)?;
        while self.parents[group] != group {
            group = self.parents[group];
        }
        Some(group)
    }

    fn follow(&mut self, node: &Node) {
        let read: Vec<_> = node.inputs.iter().filter_map(|name| self.of(name)).collect();
        let moves = MOVERS.contains(&node.op.as_str());
        let Some(&first) = read.iter().min().filter(|_| moves || node.op == "Equal") else { return };
        read.iter().for_each(|&group| self.parents[group] = first);
        self.of_tensor.extend(node.outputs.iter().filter(|_| moves).map(|name| (name.clone(), first)));
    }
}

#[derive(Default)]
struct Vocabulary {
    texts: Vec<String>,
    places: HashMap<String, usize>,
}

impl Vocabulary {
    /// Replaces the texts that `node` has in this list by their places. Returns whether it has such a list.
    fn encode(&mut self, node: &mut Node, [listed, numbered]: List) -> bool {
        let texts = match node.attribute(listed) {
            Some(Attribute::Texts(texts)) => texts.as_slice(),
            Some(Attribute::Text(text)) => std::slice::from_ref(text),
            _ => return false,
        };
        let places = Attribute::Numbers(texts.iter().map(|text| self.place(text) as f64).collect());
        node.attributes.retain(|(name, _)| name != listed && name != numbered);
        node.attributes.push((numbered.into(), places));
        true
    }

    fn place(&mut self, text: &str) -> usize {
        *self.places.entry(text.into()).or_insert_with(|| {
            self.texts.push(text.into());
            self.texts.len() - 1
        })
    }
}
