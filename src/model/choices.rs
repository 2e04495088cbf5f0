//! Integer inputs that choose a branch of an If, or the elements that an operator keeps.

use std::collections::HashSet;

use super::Model;
use super::network::{Network, Origin};
use crate::error::Result;

impl Model {
    /// The integer inputs that alone decide a branch on the way to `wanted`. Where the branches cannot both be
    /// lowered, a job takes these as constants.
    pub(crate) fn branch_inputs(&self, wanted: &[&str]) -> Result<HashSet<&str>> {
        let nodes = self.nodes_for(wanted, &Default::default())?;
        let conditions = nodes.iter().filter(|node| node.op == "If").filter_map(|node| node.inputs.first());
        Ok(conditions.filter_map(|condition| self.network.integer_sources(condition)).flatten().collect())
    }
}

impl Network {
    /// The inputs whose values the tensor `name` depends on, unless one of them is floating-point.
    pub fn integer_sources(&self, name: &str) -> Option<Vec<&str>> {
        let mut sources = Vec::new();
        let mut seen = HashSet::new();
        let mut pending = vec![name];
        while let Some(name) = pending.pop() {
            match self.origin(name).filter(|_| seen.insert(name)) {
                Some(Origin::Input(index)) if self.inputs[index].is_floating() => return None,
                Some(Origin::Input(index)) => sources.push(self.inputs[index].name()),
                Some(Origin::Node(index)) if !matches!(self.nodes[index].op.as_str(), "Shape" | "Size") => {
                    pending.extend(self.nodes[index].inputs.iter().map(String::as_str));
                }
                _ => {}
            }
        }
        Some(sources)
    }
}
