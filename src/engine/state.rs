//! A machine's state by name, which another machine can take over: on another device, or in a later release.

use std::collections::BTreeMap;

use super::{Machine, place};
use crate::error::{Result, ensure, error};
use crate::graph::Port;
use crate::passes::LOSS_SCALE;
use crate::tensor::Tensor;

/// The value of each input that a program has named.
pub(crate) type State = BTreeMap<String, Tensor>;

/// Half precision's own state. A machine without it drops it, and one that gets none fits its own.
const LOSS_SCALE_NAMES: [&str; LOSS_SCALE.len()] =
    ["loss_scale/exponent", "loss_scale/fallen", "loss_scale/was_in_range"];

impl Machine {
    pub fn state(&self) -> Result<State> {
        let named = self.names.iter().map(|(name, port)| (name.as_str(), *port));
        named.chain(self.loss_scale()).map(|(name, port)| Ok((name.into(), self.read(port)?))).collect()
    }

    /// Fails with `Checkpoint` unless `state` has exactly the program's names, each with its shape.
    pub fn set_state(&mut self, state: &State) -> Result<()> {
        let needed = self.names.iter().map(|(name, port)| (name.as_str(), *port));
        let offered = self.loss_scale().filter(|(name, _)| state.contains_key(*name));
        let mut writes = Vec::new();
        for (name, port) in needed.chain(offered) {
            let saved = state.get(name).ok_or_else(|| error!(Checkpoint, "it has no `{name}`"))?;
            let shape = &place(&self.ports, port)?.shape;
            ensure!(saved.shape() == shape, Checkpoint, "its `{name}` has shape {:?}, not {shape:?}", saved.shape());
            writes.push((port, saved));
        }
        for name in state.keys().filter(|name| !name.starts_with("loss_scale/")) {
            ensure!(self.names.iter().any(|(own, _)| own == name), Checkpoint, "the job has no `{name}`");
        }
        writes.into_iter().try_for_each(|(port, saved)| self.write(port, saved.data()))
    }

    fn loss_scale(&self) -> impl Iterator<Item = (&str, Port)> {
        LOSS_SCALE_NAMES.into_iter().zip(LOSS_SCALE).filter(|(_, port)| self.ports.contains_key(port))
    }
}
