//! Lets tensors whose lifetimes do not overlap share a buffer.
//!
//! wgpu tracks whole buffers, so whole buffers are pooled rather than one arena sliced.

use std::collections::BTreeSet;

use super::{Format, Plan, schedule};

const FOREVER: usize = usize::MAX;
const SMALL_BYTES: usize = 1 << 22;

pub(super) fn assign(plan: &mut Plan) {
    // The first and the last kernel that touch each tensor.
    let mut lives: Vec<Option<(usize, usize)>> = vec![None; plan.tensors.len()];
    for (time, kernel) in plan.kernels().enumerate() {
        for slot in kernel.writes().into_iter().chain(kernel.reads()) {
            lives[slot].get_or_insert((time, time)).1 = time;
        }
    }
    // What enters or leaves a loop must outlast all its iterations. Small tensors inside it share no buffer either, so
    // that threads can take their rows through the loop without waiting for each other.
    for (kernels, _) in schedule(plan.kernels()).loops() {
        let (begin, end) = (kernels.start, kernels.end - 1);
        for (tensor, life) in plan.tensors.iter().zip(&mut lives) {
            let Some((first, last)) = life else { continue };
            let [begins_inside, ends_inside] = [&*first, &*last].map(|time| kernels.contains(time));
            if begins_inside != ends_inside || begins_inside && tensor.bytes() <= SMALL_BYTES {
                (*first, *last) = (begin.min(*first), end.max(*last));
            }
        }
    }
    let ports: BTreeSet<usize> = plan.ports.values().map(|port| port.0).collect();
    let mut births = Vec::new();
    for (slot, tensor) in plan.tensors.iter().enumerate() {
        let outlives_setup = |(first, last): (usize, usize)| first < plan.setup.len() && last >= plan.setup.len();
        // A mask keeps its buffer: it is small, and a GPU then rewrites only the bits that changed.
        let keeps = tensor.contents.is_some() || tensor.format == Format::Bit;
        match lives[slot] {
            Some(life) if !ports.contains(&slot) && !keeps && !outlives_setup(life) => births.push((life, slot)),
            None if !ports.contains(&slot) => {}
            _ => births.push(((0, FOREVER), slot)),
        }
    }
    births.sort_unstable();
    // Free buffers by size, and busy ones by the last kernel that needs them.
    let (mut free, mut busy) = (BTreeSet::<(usize, usize)>::new(), BTreeSet::<(usize, usize)>::new());
    for ((first, last), slot) in births {
        while let Some((until, buffer)) = busy.first().copied().filter(|&(until, _)| until < first) {
            busy.remove(&(until, buffer));
            free.insert((plan.buffers[buffer], buffer));
        }
        let bytes = plan.tensors[slot].bytes();
        // The tightest fit; else the largest grows. A small tensor must not tie up a large buffer, though.
        let fit = free.range((bytes, 0)..(bytes.saturating_mul(16), 0)).next().or(free.range(..(bytes, 0)).next_back());
        let buffer = fit.copied().and_then(|entry| free.take(&entry)).map_or(plan.buffers.len(), |entry| entry.1);
        plan.buffers.resize(plan.buffers.len().max(buffer + 1), 0);
        plan.buffers[buffer] = plan.buffers[buffer].max(bytes);
        plan.tensors[slot].buffer = buffer;
        busy.insert((last, buffer));
    }
}
