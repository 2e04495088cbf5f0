//! Gathering, scattering and sorting, at indices that are known only when a step runs.

use std::sync::Arc;

use super::{Op, Value};
use crate::error::{Error, error};
use crate::limits;

/// A promise about the elements of a tensor. A step that breaks it fails.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Promise {
    /// What an error calls the tensor.
    pub place: String,
    pub bound: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Bound {
    /// Indices into an axis of this length, where −1 is the last position.
    Index(usize),
    /// The start of `span` positions within an axis of length `len`.
    Start { span: usize, len: usize },
    /// Whole numbers that single precision tells from their neighbours.
    Exact,
    /// The same for double precision.
    ExactInDoubles,
    /// A flag that is 1 if a slice has been cut short where that changes a shape.
    FullLength,
    /// Flags that are 1 where a value is none of an encoder's categories.
    KnownCategory,
    /// A flag that is 1 if an expression takes a batch's padding for a part of a text.
    Unpadded,
}

impl Promise {
    /// The least and the greatest number that keep the promise. 0 lies between them unless nothing does.
    pub fn range(&self) -> [f64; 2] {
        match self.bound {
            Bound::Index(len) => [-(len as f64), len as f64 - 1.0],
            Bound::Start { span, len } => [0.0, len as f64 - span as f64],
            Bound::FullLength | Bound::KnownCategory | Bound::Unpadded => [0.0, 0.0],
            Bound::Exact => [1.0 - limits::EXACT as f64, limits::EXACT as f64 - 1.0],
            Bound::ExactInDoubles => [1.0 - limits::EXACT_IN_DOUBLES, limits::EXACT_IN_DOUBLES - 1.0],
        }
    }

    pub fn check(&self, number: f64) -> Result<(), Error> {
        let [low, high] = self.range();
        if (low..=high).contains(&number) {
            return Ok(());
        }
        let error = match self.bound {
            Bound::Index(len) => error!(Shape, "index {number} lies outside an axis of length {len}")
                .hint("check the inputs that the index comes from"),
            Bound::Start { span, len } => {
                error!(Shape, "a slice of length {span} from {number} leaves an axis of length {len}")
                    .hint("its shape is fixed when a step is compiled; check the inputs that its start comes from")
            }
            Bound::FullLength => error!(Shape, "a slice before it leaves its axis, which changes its shape")
                .hint("shapes are fixed when a step is compiled; check the inputs that the slice's start comes from"),
            Bound::KnownCategory => error!(Input, "a value is none of the categories that the encoder was fitted on")
                .hint("check the input that it comes from"),
            Bound::Unpadded => error!(Input, "the texts differ in length, so this reads padding or counts from it")
                .hint(
                    "`last(t)` takes each text's own last token, and `attention_mask` can weigh a sum; \
                 or give one text at a time",
                ),
            Bound::Exact => error!(Limit, "the integer {number} is past the limit of {high} for exact division")
                .hint("the job runs in float32; ask for the precision f64"),
            Bound::ExactInDoubles => {
                error!(Limit, "the integer {number} is past the limit of {high} for exact division")
                    .hint("integers that depend on an input are float64 at most; compute this one outside the model")
            }
        };
        Err(error.at(&self.place))
    }
}

impl<'g> Value<'g> {
    /// Rows of `[outer, len, inner]` at `indices`, which are `[outer, picks]` or `[1, picks]`.
    pub fn gather(self, indices: Self) -> Self {
        self.graph.apply(Op::Gather { first: 0 }, &[self, indices])
    }

    /// The adjoint of [`gather`](Self::gather): adds each row to the one of `len` rows that its index names.
    pub fn scatter_add(self, indices: Self, len: usize) -> Self {
        self.graph.apply(Op::ScatterAdd(0..len), &[self, indices])
    }

    /// The positions that put each row along the last axis in order.
    pub fn argsort(self, descending: bool) -> Self {
        self.graph.apply(Op::Argsort { descending }, &[self])
    }

    /// This value, from a step that fails unless it keeps `promise`.
    pub fn promised(self, promise: Promise) -> Self {
        self.graph.apply(Op::Promised(Arc::new(promise)), &[self])
    }
}
