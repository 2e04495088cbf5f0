//! Spot checks of reductions, of functions of rows, and of sorting.

use std::ops::Range;

use super::Spot;
use crate::graph::{Func, Reduction, RowFunc};
use crate::order::Order;
use crate::plan::{Core, Expression, Kernel};

impl Spot<'_> {
    pub(super) fn reduce(
        &mut self,
        kind: Reduction,
        [_, depth, inner]: [usize; 3],
        (prologue, term): (&Expression, usize),
        index: usize,
    ) -> f64 {
        let first = index / inner * depth * inner + index % inner;
        let mut positions = self.terms_of(depth);
        let is_estimate = positions.len() < depth;
        // The prologue may update its operands in place, so no term may be made twice.
        positions.sort_unstable();
        positions.dedup();
        let before = is_estimate.then(|| self.written.clone());
        let terms: Vec<f64> = positions.iter().map(|k| self.finish(prologue, first + k * inner, 0.0)[term]).collect();
        // Each run takes other terms, and all runs must write the same places.
        before.into_iter().for_each(|before| self.written = before);
        match kind {
            Reduction::Sum => {
                self.rounding.sum(terms) * if is_estimate { depth as f64 / positions.len() as f64 } else { 1.0 }
            }
            Reduction::Max if is_estimate => {
                // The largest of all terms lies as far beyond that of a sample as that does beyond most of the rest.
                let top = largest(&terms);
                let mean = terms.iter().sum::<f64>() / terms.len() as f64;
                top + (top - mean) * self.rounding.any_below(2) as f64 * f64::from(self.rounding.is_disturbed())
            }
            Reduction::Max => largest(&terms),
        }
    }

    /// Makes one row of a function of rows, or of a sort.
    pub(super) fn whole_row(&mut self, kernel: &Kernel, elements: Range<usize>) {
        let results = match &kernel.core {
            Core::Row { func, operands, loss } => {
                let x = self.read_all(operands[0], elements.clone());
                let y = self.read_all(operands[operands.len() - 1], elements.clone());
                let (results, row_loss) = self.row_function(*func, &x, &y);
                loss.iter().for_each(|&slot| self.write(slot, elements.start / elements.len(), row_loss));
                results
            }
            &Core::Argsort { input, descending } => {
                let keys = self.read_all(input, elements.clone());
                let mut order = Vec::from_iter(0..keys.len());
                let key = |position: usize| if descending { 0.0 - keys[position] } else { keys[position] + 0.0 };
                order.order_by(|&a, &b| key(a).total_cmp(&key(b)));
                let is_known = !keys.iter().any(|key| key.is_nan());
                order.into_iter().map(|position| if is_known { position as f64 } else { f64::NAN }).collect()
            }
            _ => Vec::new(),
        };
        for (index, core) in elements.zip(results) {
            self.finish(&kernel.epilogue, index, core);
        }
    }

    /// The results of one row and, for cross-entropy, its loss.
    fn row_function(&mut self, func: RowFunc, x: &[f64], y: &[f64]) -> (Vec<f64>, f64) {
        let mut loss = f64::NAN;
        let len = x.len() as f64;
        let results: Vec<f64> = match func {
            RowFunc::Softmax => self.softmax(x).0,
            RowFunc::LogSoftmax => self.softmax(x).1,
            RowFunc::SoftmaxBackward => {
                let inner = self.rounding.dot(x, y);
                x.iter().zip(y).map(|(p, dy)| p * (dy - inner)).collect()
            }
            RowFunc::CrossEntropy | RowFunc::CrossEntropySlope => {
                let (probabilities, logarithms) = self.softmax(x);
                let costs = y.iter().zip(logarithms).filter(|(target, _)| **target != 0.0);
                loss = self.rounding.sum(costs.map(|(target, logarithm)| -target * logarithm));
                let weight = self.rounding.sum(y.iter().copied());
                probabilities.iter().zip(y).map(|(p, target)| p * weight - target).collect()
            }
            RowFunc::Normalize(epsilon) | RowFunc::NormalizeBackward(epsilon) => {
                let mean = self.rounding.sum(x.iter().map(|x| x / len));
                let variance = self.rounding.sum(x.iter().map(|x| (x - mean).powi(2))) / len;
                let deviation = self.rounding.single((variance + epsilon.get()).sqrt());
                let unit: Vec<f64> = x.iter().map(|x| self.rounding.single((x - mean) / deviation)).collect();
                if matches!(func, RowFunc::Normalize(_)) {
                    unit
                } else {
                    let level = self.rounding.sum(y.iter().map(|dy| dy / len));
                    let along = self.rounding.dot(&unit, y) / len;
                    unit.iter().zip(y).map(|(unit, dy)| (dy - level - unit * along) / deviation).collect()
                }
            }
        };
        (results.into_iter().map(|result| self.rounding.single(result)).collect(), loss)
    }

    /// The probabilities and their logarithms.
    pub(super) fn softmax(&mut self, scores: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let top = largest(scores);
        let exponentials: Vec<f64> = scores.iter().map(|score| self.rounding.single((score - top).exp())).collect();
        let total = self.rounding.sum(exponentials.iter().copied());
        let log_total = self.rounding.apply(Func::Log, [total, 0.0, 0.0]);
        let probabilities = exponentials.iter().map(|exponential| self.rounding.single(exponential / total)).collect();
        (probabilities, scores.iter().map(|score| score - top - log_total).collect())
    }
}

/// NaN if any of `terms` is.
pub(super) fn largest(terms: &[f64]) -> f64 {
    terms.iter().fold(f64::NEG_INFINITY, |top, &term| if term > top || term.is_nan() { term } else { top })
}
