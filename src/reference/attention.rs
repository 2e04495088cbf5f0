//! What attention and its gradients mean, one query at a time.

use super::{Array, functions};
use crate::graph::{Attention, Mask, Op, RowFunc, View};

/// The result, or with an `index` the gradient of that operand, for which the last operand is the result's gradient.
pub(super) fn attend(attention: Attention, operands: &[Array], index: Option<usize>) -> Vec<f64> {
    let (q, k, v) = (operands[0], operands[1], operands[2]);
    let axis = q.shape.len() - 2;
    let (queries, keys) = (q.shape[axis], k.shape[axis]);
    let (depth, width) = (q.shape[axis + 1], v.shape[axis + 1]);
    let rows = q.data.len() / depth;
    let scores_shape = [&q.shape[..=axis], &[keys]].concat();
    let spread = |mask: &Array| Some(View::whole(mask.shape).then(&Op::Broadcast(scores_shape))?.gather(mask.data));
    let mask = operands[3..attention.arity()].first().and_then(spread).unwrap_or_default();
    let scale = attention.scale.get();

    let mut result = vec![0.0; index.map_or(rows * width, |index| operands[index].data.len())];
    for row in 0..rows {
        let first_key = row / queries * keys;
        let query = &q.data[row * depth..][..depth];
        let key = |j: usize| &k.data[(first_key + j) * depth..][..depth];
        let value = |j: usize| &v.data[(first_key + j) * width..][..width];
        let filling = |j: usize| match attention.mask {
            Mask::Causal if j > row % queries => Some(f64::NEG_INFINITY),
            Mask::Filled(fill) if mask[row * keys + j] != 0.0 => Some(fill.get()),
            _ => None,
        };
        let added = |j: usize| if attention.mask == Mask::Added { mask[row * keys + j] } else { 0.0 };
        let scores: Vec<f64> = (0..keys).map(|j| filling(j).unwrap_or(scale * dot(query, key(j)) + added(j))).collect();
        if attention.zeroes_closed_rows && scores.iter().all(|&score| score == f64::NEG_INFINITY) {
            continue;
        }
        let p = functions::row(RowFunc::Softmax, &scores, &scores);
        let Some(index) = index else {
            (0..keys).for_each(|j| add(&mut result[row * width..], p[j], value(j)));
            continue;
        };
        let dy = &operands[operands.len() - 1].data[row * width..][..width];
        let dp: Vec<f64> = (0..keys).map(|j| dot(dy, value(j))).collect();
        for (j, ds) in functions::row(RowFunc::SoftmaxBackward, &p, &dp).into_iter().enumerate() {
            let ds = if filling(j).is_some() { 0.0 } else { scale * ds };
            match index {
                0 => add(&mut result[row * depth..], ds, key(j)),
                1 => add(&mut result[(first_key + j) * depth..], ds, query),
                _ => add(&mut result[(first_key + j) * width..], p[j], dy),
            }
        }
    }
    result
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(sums: &mut [f64], weight: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += weight * term);
}
