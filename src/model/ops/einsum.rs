//! Einstein summation, as one batched matrix product for each operand after the first.

use std::collections::BTreeMap;

use super::call::{Call, missing};
use crate::error::{Result, ensure, error};
use crate::graph::Value;
use crate::limits;

/// A letter, or below `b'A'` an axis of the ellipsis, numbered so that the last axes line up.
type Label = u8;

/// A tensor with a different label for each axis. Axes of length 1 are left out, which is how they broadcast.
struct Term<'g> {
    value: Value<'g>,
    labels: Vec<Label>,
}

pub(super) fn einsum<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let (operands, equation) = (c.all()?, c.text("equation").ok_or_else(|| missing("equation"))?.replace(' ', ""));
    let (left, right) = equation.split_once("->").map_or((&equation[..], None), |(left, right)| (left, Some(right)));
    ensure!(left.split(',').count() == operands.len(), Shape, "`{equation}` does not have {} terms", operands.len());
    let (mut lens, mut uses, mut terms) = (BTreeMap::new(), [0usize; 128], Vec::new());
    for (text, x) in left.split(',').zip(operands) {
        let letters = text.bytes().filter(|&byte| byte != b'.').count();
        let labels = parse(text, x.rank().saturating_sub(letters))?;
        ensure!(labels.len() == x.rank(), Shape, "`{text}` does not fit shape {:?}", x.shape());
        for (&label, len) in labels.iter().zip(x.shape()) {
            let known = lens.entry(label).or_insert(1);
            ensure!(
                len == 1 || *known == 1 || *known == len,
                Shape,
                "an axis of `{text}` has length {len}, not {known}"
            );
            *known = if len == 1 { *known } else { len };
            uses[label as usize] += 1;
        }
        terms.push(Term::new(x, &labels));
    }
    let result = match right {
        Some(text) => parse(text, lens.keys().filter(|&&label| label < b'A').count())?,
        None => lens.keys().copied().filter(|&label| label < b'A' || uses[label as usize] == 1).collect(),
    };
    let valid = |(i, label): (usize, &Label)| lens.contains_key(label) && !result[..i].contains(label);
    ensure!(result.iter().enumerate().all(valid), Model, "the result of `{equation}` has a new or repeated letter");

    // The last term that has each label; the result counts as one more.
    let mut last = [0; 128];
    for (index, labels) in terms.iter().map(|term| &term.labels).chain([&result]).enumerate() {
        labels.iter().for_each(|&label| last[label as usize] = index);
    }
    let mut product = terms.remove(0).summed(|label| last[label as usize] > 0);
    for (index, term) in terms.into_iter().enumerate() {
        product = product.times(term, |label| last[label as usize] > index + 1);
        c.graph.check()?;
    }
    let present: Vec<_> = result.iter().copied().filter(|label| product.labels.contains(label)).collect();
    Ok(product.arranged(&[&present]).reshape(&result.iter().map(|label| lens[label]).collect::<Vec<_>>()))
}

/// The labels of a term whose ellipsis, if it has one, stands for `hidden` axes.
fn parse(text: &str, hidden: usize) -> Result<Vec<Label>> {
    let (before, after, hidden) =
        text.split_once("...").map_or((text, "", 0), |(before, after)| (before, after, hidden));
    if !before.bytes().chain(after.bytes()).all(|byte| byte.is_ascii_alphabetic()) {
        return Err(error!(Model, "`{text}` is no term of an equation"));
    }
    let ellipsis = (limits::RANK - hidden..limits::RANK).map(|axis| axis as Label);
    Ok(before.bytes().chain(ellipsis).chain(after.bytes()).collect())
}

impl<'g> Term<'g> {
    fn new(x: Value<'g>, labels: &[Label]) -> Self {
        let (mut labels, shape): (Vec<Label>, Vec<_>) = labels.iter().zip(x.shape()).filter(|axis| axis.1 != 1).unzip();
        let mut value = x.reshape(&shape);
        // A repeated label takes the diagonal, which is every (n + 1)th element of the two axes merged.
        let repeat = |labels: &[Label]| {
            (0..labels.len()).find_map(|b| labels[..b].iter().position(|&label| label == labels[b]).map(|a| (a, b)))
        };
        while let Some((a, b)) = repeat(&labels) {
            let (mut shape, n) = (value.shape(), value.dim(a));
            shape.remove(b);
            shape[a] = n * n;
            value = value.move_axis(b, a + 1).reshape(&shape).slice(a, 0, n as isize + 1, n);
            labels.remove(b);
        }
        Self { value, labels }
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn lens(&self, labels: &[Label]) -> Vec<usize> {
        self.axes(labels).into_iter().map(|axis| self.value.dim(axis)).collect()
    }

    fn summed(self, keep: impl Fn(Label) -> bool) -> Self {
        let (labels, dropped): (Vec<_>, Vec<_>) = self.labels.iter().partition(|&&label| keep(label));
        Self { value: self.value.sum(&self.axes(&dropped)).reshape(&self.lens(&labels)), labels }
    }

    /// One axis for each of `groups`, which together hold every label.
    fn arranged(&self, groups: &[&[Label]]) -> Value<'g> {
        let shape: Vec<_> = groups.iter().map(|group| self.lens(group).iter().product()).collect();
        self.value.transpose(&self.axes(&groups.concat())).reshape(&shape)
    }

    /// The product, summed over the labels that are not needed `later`.
    fn times(self, other: Self, later: impl Fn(Label) -> bool) -> Self {
        let other = other.summed(|label| later(label) || self.labels.contains(&label));
        let (shared, rows): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| other.labels.contains(label));
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|&&label| later(label));
        let columns: Vec<_> = other.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let product = self.arranged(&[&batch, &rows, &inner]).matmul(other.arranged(&[&batch, &inner, &columns]));
        let shape = [self.lens(&batch), self.lens(&rows), other.lens(&columns)].concat();
        Self { value: product.reshape(&shape), labels: [batch, rows, columns].concat() }
    }
}
