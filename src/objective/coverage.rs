//! Which sums in a goal run over tokens that nothing has weighed, and so would take in a batch's padding.

use super::index::Index;
use super::padding::{Positions, Read};
use super::signatures::Function;
use super::syntax::{Kind, Operator};
use crate::error::Result;

/// What a value in a goal holds of a batch of texts.
#[derive(Clone, Default)]
pub(super) struct Coverage {
    /// Of the model's tensors.
    held: Vec<Positions>,
    /// Of the mask, or of the user's weights for the tokens. Either may keep padding out of a sum.
    weighed: Option<Positions>,
    /// Whether it comes from an array of the user's, and holds no tokens of the model's.
    is_users: bool,
}

pub(super) struct Operand {
    pub shape: Vec<usize>,
    pub coverage: Coverage,
}

impl Coverage {
    pub fn of_tensor(shape: &[usize]) -> Self {
        Self { held: Vec::from_iter(Positions::whole(shape)), ..Self::default() }
    }

    pub fn of_mask(shape: &[usize]) -> Self {
        Self { weighed: Positions::whole(shape), ..Self::default() }
    }

    pub fn of_users_array() -> Self {
        Self { is_users: true, ..Self::default() }
    }

    /// That of the result of an operation, which has this `shape`, and the tokens that must then not be padding.
    pub fn after(kind: &Kind, operands: &[Operand], shape: &[usize]) -> Result<(Self, Vec<Read>)> {
        let (mut result, reads) = match kind {
            Kind::Call(call) if call.signature.function == Function::Last => Default::default(),
            Kind::Index(indices) => Self::indexed(operands, indices)?,
            _ => Self::computed(kind, operands, shape),
        };
        result.is_users = operands.iter().any(|operand| operand.coverage.is_users)
            && operands.iter().all(|operand| operand.coverage.held.is_empty());
        Ok((result, reads))
    }

    fn indexed(operands: &[Operand], indices: &[Index]) -> Result<(Self, Vec<Read>)> {
        let mut result = Self::default();
        let mut reads = Vec::new();
        for Operand { shape, coverage } in operands {
            for positions in &coverage.held {
                let (left, read) = positions.indexed(shape.len(), indices)?;
                result.held.extend(left);
                reads.extend(read);
            }
            if let Some(positions) = &coverage.weighed {
                result.weighed = result.weighed.or(positions.indexed(shape.len(), indices)?.0);
            }
        }
        Ok((result, reads))
    }

    fn computed(kind: &Kind, operands: &[Operand], shape: &[usize]) -> (Self, Vec<Read>) {
        let mut result = Self::default();
        let mut reads = Vec::new();
        let has_weights = operands.iter().any(|operand| operand.coverage.weighed.is_some());
        for Operand { shape: before, coverage } in operands {
            for positions in &coverage.held {
                let survives = positions.survive(before, shape);
                let is_weighed = has_weights || user_weighs(kind, operands, positions, before, survives);
                if !is_weighed && (!survives || is_softmax_over(kind, positions, before.len())) {
                    reads.push(positions.read());
                }
                if survives && !result.held.contains(positions) {
                    result.held.push(positions.clone());
                    result.weighed = result.weighed.or(is_weighed.then(|| positions.clone()));
                }
            }
            let surviving = coverage.weighed.clone().filter(|positions| positions.survive(before, shape));
            result.weighed = result.weighed.or(surviving);
        }
        (result, reads)
    }
}

/// Whether an operand of the user's has a weight or a label for each of these tokens of a value with this `shape`.
/// A direction has no axis of tokens, and a reference to compare with has more than one number for each.
fn user_weighs(kind: &Kind, operands: &[Operand], tokens: &Positions, shape: &[usize], survives: bool) -> bool {
    let users = |at: usize| operands.get(at).filter(|operand| operand.coverage.is_users).map(|operand| &operand.shape);
    let is_weight = |at: usize| users(at).is_some_and(|weights| tokens.has_one_for_each(shape, weights));
    match kind {
        Kind::Binary(Operator::Multiply) => is_weight(0) || is_weight(1),
        Kind::Binary(Operator::MatMul) => !survives && users(0).or(users(1)).is_some(),
        Kind::Call(call) => match call.signature.function {
            Function::Where => is_weight(0),
            Function::CrossEntropy | Function::Margin => {
                users(1).is_some_and(|labels| tokens.has_one_for_each(shape, &[&labels[..], &[1]].concat()))
            }
            _ => false,
        },
        _ => false,
    }
}

/// It keeps the shape, and yet sums.
fn is_softmax_over(kind: &Kind, tokens: &Positions, rank: usize) -> bool {
    let Kind::Call(call) = kind else { return false };
    let axis = call.axes.as_ref().and_then(|axes| axes.first().copied()).unwrap_or(-1);
    matches!(call.signature.function, Function::Softmax | Function::LogSoftmax)
        && tokens.lie_along(axis.rem_euclid(rank as i64) as usize)
}
