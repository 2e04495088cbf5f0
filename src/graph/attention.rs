//! Attention as one primitive, and the plain products that it stands for.
//!
//! ```text
//! s = mask(scale · q·kᵀ)     p = softmax(s)     y = p·v
//! ds = scale · p ∘ (dy·vᵀ − Σ y∘dy)     dq = ds·k     dk = dsᵀ·q     dv = pᵀ·dy
//! ```

use super::{Bits, Op, RowFunc, Value};

/// The operands are queries `[…, m, depth]`, keys `[…, n, depth]` and values `[…, n, width]` with equal leading axes,
/// and then the mask if it takes one: `[…, m, n]`, where any axis may have length 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attention {
    pub scale: Bits,
    pub mask: Mask,
    /// Whether a row whose scores are all −∞ has probabilities of 0. Otherwise they are NaN, as a softmax's are.
    pub zeroes_closed_rows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mask {
    None,
    /// Query `i` sees the keys up to `i`. It takes no operand.
    Causal,
    /// The operand is added to the scores.
    Added,
    /// Where the operand is not 0, this number takes the score's place.
    Filled(Bits),
}

/// The lengths that decide how attention is computed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AttentionSizes {
    /// All the leading axes together.
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    /// The length of a query or a key, and of a value.
    pub depth: usize,
    pub width: usize,
    /// The elements of one head's mask.
    pub mask: usize,
}

impl AttentionSizes {
    /// A bound on one head's share of any tensor that a kernel makes: all three gradients, or four numbers a query.
    pub fn head_len(&self) -> usize {
        self.queries * self.depth.max(self.width).max(4) + self.keys * (self.depth + self.width)
    }
}

impl Attention {
    /// The operands of the forward pass.
    pub fn arity(self) -> usize {
        if matches!(self.mask, Mask::Added | Mask::Filled(_)) { 4 } else { 3 }
    }

    pub fn sizes(self, operands: &[Value]) -> AttentionSizes {
        let rows = operands[0].rank() - 2;
        AttentionSizes {
            heads: operands[0].shape()[..rows].iter().product(),
            queries: operands[0].dim(rows),
            keys: operands[1].dim(rows),
            depth: operands[0].dim(rows + 1),
            width: operands[2].dim(rows + 1),
            mask: operands[3..self.arity()].iter().map(|mask| mask.dim(rows) * mask.dim(rows + 1)).sum(),
        }
    }

    pub fn of<'g>(self, operands: &[Value<'g>]) -> Value<'g> {
        operands[0].graph.apply(Op::Attention(self), operands)
    }

    /// `p`, in memory.
    pub fn probabilities<'g>(self, operands: &[Value<'g>]) -> Value<'g> {
        let graph = operands[0].graph;
        let scores = operands[0].matmul(operands[1].transposed()) * self.scale.get();
        let masked = match self.mask {
            Mask::None => scores,
            Mask::Causal => {
                let AttentionSizes { queries, keys, .. } = self.sizes(operands);
                let is_later = graph.range(keys).greater(graph.range(queries).reshape(&[queries, 1]));
                is_later.select(f64::NEG_INFINITY, scores)
            }
            Mask::Added => scores + operands[3],
            Mask::Filled(fill) => operands[3].select(fill.get(), scores),
        };
        let probabilities = masked.softmax(masked.rank() - 1);
        if self.zeroes_closed_rows { probabilities.non_finite().select(0.0, probabilities) } else { probabilities }
    }

    /// The gradient of the scores after the mask, in memory.
    pub fn score_slopes<'g>(self, operands: &[Value<'g>], dy: Value<'g>) -> Value<'g> {
        let slopes = dy.matmul(operands[2].transposed());
        dy.graph.apply(Op::Row(RowFunc::SoftmaxBackward), &[self.probabilities(operands), slopes])
    }

    /// The gradient of the queries, the keys or the values, for an `index` of 0, 1 or 2, by plain products.
    pub fn plain_gradient<'g>(self, operands: &[Value<'g>], dy: Value<'g>, index: usize) -> Value<'g> {
        let slopes = self.score_slopes(operands, dy) * self.scale.get();
        let slopes = if let Mask::Filled(_) = self.mask { operands[3].select(0.0, slopes) } else { slopes };
        match index {
            0 => slopes.matmul(operands[1]),
            1 => slopes.transposed().matmul(operands[0]),
            _ => self.probabilities(operands).transposed().matmul(dy),
        }
    }

    /// The result's shape, if operands of these shapes fit together.
    pub(super) fn shape(self, operands: &[Vec<usize>]) -> Option<Vec<usize>> {
        let [q, k, v, masks @ ..] = operands else { return None };
        let [heads @ .., queries, depth] = &q[..] else { return None };
        let [.., keys, width] = v[..] else { return None };
        let shape = |rows: usize, columns: usize| [heads, &[rows, columns]].concat();
        let broadcasts = |mask: &Vec<usize>| {
            mask.len() == q.len() && mask.iter().zip(shape(*queries, keys)).all(|(&len, full)| len == full || len == 1)
        };
        let fits = operands.len() == self.arity() && *k == shape(keys, *depth) && *v == shape(keys, width);
        (fits && masks.iter().all(broadcasts)).then(|| shape(*queries, width))
    }
}
