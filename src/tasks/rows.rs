//! Chooses how many independent rows a search runs at once.

use crate::engine::{Device, DeviceKind, Machine};
use crate::error::{ErrorKind, Result};
use crate::graph::Program;

/// How many times as many rows a hardware GPU gets as a CPU.
const GPU_FACTOR: usize = 16;

/// Compiles `step` for as many rows, up to `most`, as take about `work` operations on a CPU, or for fewer if memory
/// is short. The number depends on the model and the device alone, so that no result depends on the amount of data.
///
/// `elements` is the size of a row's own state. Returns the machine, what `step` gave beside it, and the rows.
pub(super) fn compile_rows<'g, T>(
    device: &Device,
    (work, most): (u64, usize),
    elements: usize,
    step: impl Fn(usize) -> (Program<'g>, T),
) -> Result<(Machine, T, usize)> {
    let each = Machine::cost(&step(1).0, device)?.flops + 32 * elements as u64;
    let factor = if device.kind() == DeviceKind::Gpu { GPU_FACTOR } else { 1 };
    let mut rows = 1 << ((work * factor as u64 / each.max(1)) as usize).clamp(1, most * factor).ilog2();
    loop {
        let (program, ports) = step(rows);
        match Machine::compile(&program, device) {
            Err(error) if rows > 1 && matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Limit) => rows /= 2,
            compiled => return Ok((compiled?, ports, rows)),
        }
    }
}
