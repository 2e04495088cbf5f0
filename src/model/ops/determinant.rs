//! Det, by Gaussian elimination with complete pivoting.
//!
//! The gradient is that of the elimination. Complete pivoting leaves a singular matrix's zero for the last pivot,
//! which nothing is divided by, so the gradient is the matrix of cofactors there too.

use super::call::Call;
use super::gather::positions;
use crate::error::{Result, ensure, error};
use crate::graph::Value;

/// The longest side. The elimination is written out, with a few dozen nodes for each row.
const SIDE: usize = 256;

pub(super) fn determinant<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let x = c.operand(0)?;
    let shape = x.shape();
    let (batch, side) = match &shape[..] {
        [batch @ .., rows, columns] if rows == columns => (batch, *rows),
        _ => return Err(error!(Shape, "shape {shape:?} is no square matrix, nor a batch of them")),
    };
    ensure!(side <= SIDE, Limit, "a side of {side} is past the limit of {SIDE} for a determinant");
    let count = batch.iter().product();
    let mut rest = x.reshape(&[count, side, side]);
    let mut product = c.graph.full(&[count, 1, 1], 1.0);
    for _ in 2..side {
        let (factor, smaller) = eliminate(c, rest)?;
        product = product * factor;
        rest = smaller;
    }
    let at = |row: usize, column: usize| rest.narrow(1, row, 1).narrow(2, column, 1);
    let whole = match side {
        0 => product,
        1 => rest,
        _ => product * (at(0, 0) * at(1, 1) - at(0, 1) * at(1, 0)),
    };
    Ok(whole.reshape(batch))
}

/// For each of `[count, side, side]` matrices, a factor and a matrix with one row and column less, whose determinant
/// times the factor is its own.
fn eliminate<'g>(c: &Call<'_, 'g>, matrices: Value<'g>) -> Result<(Value<'g>, Value<'g>)> {
    let count = matrices.dim(0);
    let side = matrices.dim(1);
    let places = positions(c, side, 1, 2)?;
    let first_largest = |sizes: Value<'g>| {
        let sizes = sizes.reshape(&[count, side]);
        sizes.equal(sizes.maximum(&[1])).select(places, (side - 1) as f64).minimum(&[1])
    };
    // The row `chosen` comes first, and the others keep their order. That takes `chosen` swaps.
    let to_front = |matrices: Value<'g>, chosen: Value<'g>| {
        matrices.gather(places.equal(0.0).select(chosen, places - places.less_or_equal(chosen)))
    };
    let row = first_largest(matrices.detach().abs().maximum(&[2]));
    let by_rows = to_front(matrices, row);
    let column = first_largest(by_rows.narrow(1, 0, 1).detach().abs());
    // A transposed matrix has the same determinant, so it is not turned back.
    let pivoted = to_front(by_rows.swap_axes(1, 2), column);

    let half_swaps = ((row + column) * 0.5).reshape(&[count, 1, 1]);
    let sign = half_swaps.floor().equal(half_swaps).select(1.0, -1.0);
    let top = pivoted.narrow(1, 0, 1);
    let below = pivoted.narrow(1, 1, side - 1);
    let pivot = top.narrow(2, 0, 1);
    let multiples = below.narrow(2, 0, 1) / pivot.equal(0.0).select(1.0, pivot);
    Ok((sign * pivot, below.narrow(2, 1, side - 1) - multiples * top.narrow(2, 1, side - 1)))
}
