//! Chooses the tensors that are stored in half precision.

use std::collections::HashSet;

use super::{Core, Format, Plan};

/// Smaller tensors cost no bandwidth worth saving.
const LEAST: usize = 1024;

/// Activations and gradients that pass from one frozen layer or pool to the next become halves. State, results and
/// whatever else is stored keep their range.
pub(super) fn choose(plan: &mut Plan) {
    let layers = plan.step.iter().filter_map(|kernel| match &kernel.core {
        Core::Dense(input, _) => Some(input.slot),
        Core::Conv(conv) => Some(conv.input),
        Core::Pool { input, .. } | Core::Unpool { input, .. } => Some(*input),
        _ => None,
    });
    // A half tells only 2,048 positions apart.
    let singles = plan.kernels().flat_map(|kernel| match kernel.core {
        Core::Gather { indices, .. } | Core::ScatterAdd { indices, .. } => vec![indices],
        Core::Argsort { .. } => kernel.writes(),
        // What a loop carries would be rounded again in each iteration.
        Core::Edge { .. } => kernel.reads(),
        _ => Vec::new(),
    });
    let singles: HashSet<_> = singles.collect();
    for slot in layers.filter(|slot| !singles.contains(slot)) {
        let tensor = &mut plan.tensors[slot];
        if tensor.len >= LEAST && tensor.contents.is_none() && plan.ports.values().all(|port| port.0 != slot) {
            tensor.format = Format::F16;
        }
    }
}
