//! The gradients of the operators that pick rows.

use crate::graph::{Op, Table, Value};

/// The share of operand `index` in the gradient `dy` of `y`, which gathers, scatters or sorts. Indices get none.
pub(crate) fn of_indexing<'g>(y: Value<'g>, dy: Value<'g>, index: usize) -> Option<Value<'g>> {
    let adjoint = match (y.op(), index) {
        (Op::Gather { first }, 0) => Op::ScatterAdd(first..first + y.operand(0).dim(1)),
        (Op::ScatterAdd(rows), 0) => Op::Gather { first: rows.start },
        (Op::Promised(_), _) => return Some(dy),
        _ => return None,
    };
    Some(y.graph.apply(adjoint, &[dy, y.operand(1)]))
}

/// The gradient of `x` from those of slices along `axis`, each given as `(start, step, dy)`.
///
/// All go through one table. Padding each to the size of `x` would be quadratic in the steps of an unrolled loop.
pub(crate) fn of_slices<'g>(x: Value<'g>, axis: usize, slices: &[(usize, isize, Value<'g>)]) -> Value<'g> {
    // Slices that overlap much are joined a few at a time, so that no tensor is far larger than `x`.
    let mut room = 0;
    let mut runs: Vec<Vec<(usize, isize, Value)>> = Vec::new();
    for &(start, step, dy) in slices {
        if dy.dim(axis) > room || runs.is_empty() {
            runs.push(Vec::new());
            room = x.dim(axis);
        }
        room -= dy.dim(axis);
        runs.last_mut().into_iter().for_each(|run| run.push((start, step, dy)));
    }
    let spread = |run: Vec<(usize, isize, Value<'g>)>| {
        let positions = |&(start, step, dy): &(usize, isize, Value)| {
            (0..dy.dim(axis) as isize).map(move |i| start.checked_add_signed(i * step))
        };
        let table = Table::gather(x.dim(axis), run.iter().flat_map(positions));
        let joined = x.graph.concat(&run.iter().map(|slice| slice.2).collect::<Vec<_>>(), axis);
        joined.resample(axis, table.transposed())
    };
    runs.into_iter().map(spread).reduce(|sum, term| sum + term).unwrap_or_else(|| x.graph.full(&x.shape(), 0.0))
}
