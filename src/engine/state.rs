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

/// State is kept as float32. A float64 value is the sum of its rounding and two remainders, whose names begin so.
const REMAINDERS: [&str; 2] = ["float64/second/", "float64/third/"];

/// What rounding to float32 takes from each value.
fn remainder(tensor: &Tensor) -> Result<Tensor> {
    let lost = |(&exact, &rounded): (&f64, &f32)| if rounded.is_finite() { exact - f64::from(rounded) } else { 0.0 };
    Tensor::from_f64(tensor.shape(), tensor.to_f64().iter().zip(tensor.data()).map(lost).collect::<Vec<_>>())
}

impl Machine {
    pub fn state(&self) -> Result<State> {
        let named = self.names.iter().map(|(name, port)| (name.as_str(), *port));
        let mut state = State::new();
        for (name, port) in named.chain(self.loss_scale()) {
            let value = self.read(port)?;
            let mut part = value.clone();
            for prefix in REMAINDERS.iter().filter(|_| value.is_f64()) {
                part = remainder(&part)?;
                state.insert(format!("{prefix}{name}"), part.rounded());
            }
            state.insert(name.into(), value.rounded());
        }
        Ok(state)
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
            if !self.is_in_doubles() {
                writes.push((port, saved.clone()));
                continue;
            }
            let mut values = saved.to_f64().into_owned();
            for remainder in REMAINDERS.iter().filter_map(|prefix| state.get(&format!("{prefix}{name}"))) {
                ensure!(remainder.shape() == shape, Checkpoint, "the parts of its `{name}` differ in shape");
                values.iter_mut().zip(remainder.data()).for_each(|(value, &part)| *value += f64::from(part));
            }
            writes.push((port, Tensor::from_f64(shape.clone(), values)?));
        }
        for name in state.keys().filter(|name| !name.starts_with("loss_scale/") && !name.starts_with("float64/")) {
            ensure!(self.names.iter().any(|(own, _)| own == name), Checkpoint, "the job has no `{name}`");
        }
        writes.into_iter().try_for_each(|(port, saved)| self.write_tensor(port, &saved))
    }

    fn loss_scale(&self) -> impl Iterator<Item = (&str, Port)> {
        LOSS_SCALE_NAMES.into_iter().zip(LOSS_SCALE).filter(|(_, port)| self.ports.contains_key(port))
    }
}
