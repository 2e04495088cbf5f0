//! Keeps gradients within the range of half precision.
//!
//! Every backward pass is multiplied by one power of two on the way in and divided by it on the way out. After each
//! step that factor moves so that the largest scaled gradient is near an aim. If inner gradients overflow even
//! then, the aim is lowered.

use crate::error::Result;
use crate::graph::{Graph, Node, Op, Port, Program, Value};

/// Halves run from 2⁻²⁴ to 2¹⁶. Inner gradients may then be 2¹² larger than the input's, and far smaller.
const AIM: f64 = 16.0;

/// Octaves by which the aim falls when a gradient in range is followed by an overflow.
const RETREAT: f64 = 4.0;

/// The exponent moves by this when the gradient overflows or vanishes, and stays within the bound.
const JUMP: f64 = 12.0;
const BOUND: f64 = 96.0;

/// No other input has a slot near this: theirs count up from 0, and those of cut inputs down from the top.
const SLOT: usize = usize::MAX / 2;

/// The factor's exponent, the octaves that the aim has fallen, and whether the latest gradient was finite and not 0.
pub(crate) const STATE: [Port; 3] = [Port::Input(SLOT), Port::Input(SLOT + 1), Port::Input(SLOT + 2)];

/// `program` with its scaling marks made real, and the new state if it has any.
pub(crate) fn scale_losses<'h>(program: &Program, into: &'h Graph) -> Result<Program<'h>> {
    let [exponent, fallen, was_in_range] = [SLOT, SLOT + 1, SLOT + 2].map(|slot| {
        into.copy(&Node { op: Op::Input(slot), operands: Vec::new(), shape: Vec::new(), constant: false }, &[])
    });
    let factor = into.scalar(2.0).pow(exponent);
    let mut largest: Option<Value> = None;
    let mut scaled = super::apply(program, into, |graph, old, operands| match old.op() {
        Op::ScaleLoss => operands[0] * factor,
        Op::UnscaleLoss => {
            let top = operands[0].abs().maximum(&operands[0].axes(0)).reshape(&[]);
            largest = Some(largest.map_or(top, |other| other.max(top)));
            // An overflow costs one step. What is not finite even at the smallest factor is the model's own doing.
            (top.non_finite() * exponent.greater(-BOUND)).select(0.0, operands[0] / factor)
        }
        _ => graph.copy(&old.node(), operands),
    })?;
    if let Some(largest) = largest {
        let octaves = ((AIM / largest).log() / std::f64::consts::LN_2 - fallen).clamp(-JUMP, JUMP);
        let change = largest.non_finite().select(-JUMP, octaves.abs().greater(2.0).gate(octaves.round()));
        scaled.update(exponent, (exponent + change).clamp(-BOUND, BOUND));
        scaled.update(fallen, fallen + RETREAT * was_in_range * largest.non_finite());
        scaled.update(was_in_range, largest.non_finite().select(0.0, largest.greater(0.0)));
    }
    Ok(scaled)
}
