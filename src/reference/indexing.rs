//! What gathering, scattering and sorting mean.

use super::Array;

/// Calls `visit(element of the picks, element of the table)` wherever an index lies within a table of this shape,
/// whose rows are numbered from `first`.
fn each_pick(indices: Array, first: usize, table: &[usize], mut visit: impl FnMut(usize, usize)) {
    let [outer, len, inner] = [table[0], table[1], table[2]];
    let [lists, picks] = [indices.shape[0], indices.shape[1]];
    for (o, pick) in (0..outer).flat_map(|o| (0..picks).map(move |pick| (o, pick))) {
        let row = indices.data[o % lists * picks + pick] - first as f64;
        if (0.0..len as f64).contains(&row) {
            (0..inner).for_each(|i| visit((o * picks + pick) * inner + i, (o * len + row as usize) * inner + i));
        }
    }
}

pub(super) fn gather(table: Array, indices: Array, first: usize, shape: &[usize]) -> Vec<f64> {
    let mut picked = vec![0.0; shape.iter().product()];
    each_pick(indices, first, table.shape, |pick, source| picked[pick] = table.data[source]);
    picked
}

pub(super) fn scatter_add(terms: Array, indices: Array, first: usize, shape: &[usize]) -> Vec<f64> {
    let mut sums = vec![0.0; shape.iter().product()];
    each_pick(indices, first, shape, |pick, target| sums[target] += terms.data[pick]);
    sums
}

pub(super) fn argsort(x: Array, descending: bool) -> Vec<f64> {
    let compare = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    let sorted = |row: &[f64]| {
        let mut positions: Vec<usize> = (0..row.len()).collect();
        positions.sort_by(|&a, &b| if descending { compare(row[b], row[a]) } else { compare(row[a], row[b]) });
        positions.into_iter().map(|position| position as f64)
    };
    x.data.chunks(x.shape[x.shape.len() - 1]).flat_map(sorted).collect()
}
