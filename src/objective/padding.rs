//! Follows a batch's texts and tokens through a goal, to find where it would take padding for a part of a text.

use super::index::{Index, index};
use crate::error::Result;
use crate::graph::{Bound, Graph, Promise, Table, Value};
use crate::reference;
use crate::tensor::Tensor;

/// Which of a batch's texts and tokens a value holds.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Positions {
    /// The numbers of texts and of tokens in the whole batch.
    batch: [usize; 2],
    texts: Selection,
    tokens: Selection,
}

#[derive(Clone, Debug, PartialEq)]
struct Selection {
    /// The value's axis that they lie along, unless an index has taken a single one.
    axis: Option<usize>,
    places: Vec<usize>,
}

/// Tokens of some texts, none of which may be padding.
#[derive(Clone, Debug)]
pub(super) struct Read {
    batch: [usize; 2],
    texts: Vec<usize>,
    tokens: Vec<usize>,
}

impl Positions {
    /// Those of a model's tensor. Whether its first axes really are the batch's shows only beside the mask.
    pub fn whole(shape: &[usize]) -> Option<Self> {
        let &[texts, tokens, ..] = shape else { return None };
        let all = |axis, len| Selection { axis: Some(axis), places: (0..len).collect() };
        Some(Self { batch: [texts, tokens], texts: all(0, texts), tokens: all(1, tokens) })
    }

    /// What `indices` leave of a value with `rank` axes, if that still has an axis of tokens. An index that counts to
    /// particular tokens also gives a read: those tokens, and the end of the batch that it counts from.
    pub fn indexed(&self, rank: usize, indices: &[Index]) -> Result<(Option<Self>, Option<Read>)> {
        let (texts, _) = self.texts.indexed(rank, indices)?;
        let (tokens, own_index) = self.tokens.indexed(rank, indices)?;
        let left = Self { batch: self.batch, texts, tokens };
        let ends: Vec<_> = counts(own_index).map(|count| if count < 0 { self.batch[1] - 1 } else { 0 }).collect();
        let read = (!ends.is_empty()).then(|| {
            let mut read = left.read();
            read.tokens.extend(ends);
            read
        });
        Ok((left.tokens.axis.is_some().then_some(left), read))
    }

    /// Whether an operation that makes the shape `after` of `before` has left the texts and the tokens apart.
    pub fn survive(&self, before: &[usize], after: &[usize]) -> bool {
        let axes = self.texts.axis.max(self.tokens.axis).map_or(0, |last| last + 1);
        before.get(..axes) == after.get(..axes)
    }

    /// Whether an array that is broadcast to the value's `shape` has one number for each token, of each text or of all.
    pub fn has_one_for_each(&self, shape: &[usize], array: &[usize]) -> bool {
        let Some(first) = shape.len().checked_sub(array.len()) else { return false };
        let fits = |(axis, &len): (usize, &usize)| match self.lie_along(axis) {
            true => len == shape[axis],
            false => len == 1 || self.texts.axis == Some(axis),
        };
        self.tokens.axis >= Some(first) && (first..).zip(array).all(fits)
    }

    /// Whether that is the axis of the tokens.
    pub fn lie_along(&self, axis: usize) -> bool {
        self.tokens.axis == Some(axis)
    }

    /// All of them, as a sum over them reads them.
    pub fn read(&self) -> Read {
        Read { batch: self.batch, texts: self.texts.places.clone(), tokens: self.tokens.places.clone() }
    }
}

impl Selection {
    /// What is left of it, and the index that falls on its axis.
    fn indexed<'i>(&self, rank: usize, indices: &'i [Index]) -> Result<(Self, Option<&'i Index>)> {
        let Some(axis) = self.axis else { return Ok((self.clone(), None)) };
        let spelt_out = indices.iter().filter(|index| !matches!(index, Index::Rest | Index::NewAxis)).count();
        let mut old_axis = 0;
        let mut new_axis = 0;
        for one in indices {
            let [taken, kept] = match one {
                Index::NewAxis => [0, 1],
                Index::Rest => [rank - spelt_out; 2],
                Index::At(_) => [1, 0],
                Index::List(_) | Index::Slice { .. } => [1, 1],
            };
            if old_axis + taken > axis {
                if *one == Index::Rest {
                    break;
                }
                let graph = Graph::new();
                let places = graph.exact(&[self.places.len()], self.places.iter().map(|&at| at as f64).collect());
                let places = reference::constant(index(places, std::slice::from_ref(one))?)?;
                let places = places.iter().map(|&at| at as usize).collect();
                return Ok((Self { axis: (kept == 1).then_some(new_axis), places }, Some(one)));
            }
            old_axis += taken;
            new_axis += kept;
        }
        Ok((Self { axis: Some(new_axis + axis - old_axis), places: self.places.clone() }, None))
    }
}

/// The numbers by which an index counts to particular places. A slice that only trims an end, as `1:` does, has none.
fn counts(index: Option<&Index>) -> impl Iterator<Item = i64> {
    let counts = match index {
        Some(&Index::At(at)) => vec![at],
        Some(Index::List(list)) => list.clone(),
        Some(&Index::Slice { start, stop, .. }) => {
            start.filter(|&start| start < 0).into_iter().chain(stop.filter(|&stop| stop >= 0)).collect()
        }
        _ => Vec::new(),
    };
    counts.into_iter()
}

impl Read {
    /// Fails if `mask` pads one of them. `place` says what reads them.
    pub fn check(&self, mask: &Tensor, place: String) -> Result<()> {
        let is_padded = |text: &usize| self.tokens.iter().any(|token| mask.data()[text * self.batch[1] + token] == 0.0);
        let meets_padding = mask.shape() == self.batch && self.texts.iter().any(is_padded);
        Promise { place, bound: Bound::Unpadded }.check(f64::from(meets_padding))
    }

    /// 0, from a step that makes the same check.
    pub fn promised<'g>(&self, mask: Value<'g>, place: String) -> Option<Value<'g>> {
        if mask.shape() != self.batch || self.texts.is_empty() || self.tokens.is_empty() {
            return None;
        }
        let pick = |axis: usize, places: &[usize]| Table::gather(self.batch[axis], places.iter().copied().map(Some));
        let read = mask.resample(0, pick(0, &self.texts)).resample(1, pick(1, &self.tokens));
        let meets_padding = read.equal(0.0).maximum(&[0, 1]).reshape(&[]);
        Some(meets_padding.detach().promised(Promise { place, bound: Bound::Unpadded }))
    }
}
