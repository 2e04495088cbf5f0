//! A tensor's name with indices, as in `logits[:, -1]`.

use super::index::{Index, index};
use super::padding::Positions;
use super::syntax::parse_indices;
use crate::error::{Result, error, excerpt};
use crate::graph::Value;
use crate::tensor::Tensor;

/// A tensor, or a part of it.
#[derive(Clone, Debug)]
pub(crate) struct Pick<'t> {
    /// All that the user wrote.
    pub text: &'t str,
    pub name: &'t str,
    /// One list for each pair of brackets.
    indices: Vec<Vec<Index>>,
}

impl<'t> Pick<'t> {
    /// The name needs no quotes and may itself hold brackets: the longest one that `exists` is taken. If none does,
    /// [`name`](Self::name) is what the user most likely meant, for the caller to refuse.
    pub fn parse(text: &'t str, exists: impl Fn(&str) -> bool) -> Result<Self> {
        let ends = text.rmatch_indices('[').map(|(at, _)| at);
        let named = |end: usize| {
            let bare = text[..end].trim_end();
            [&text[..end], bare, unquoted(bare)].into_iter().find(|name| exists(name)).map(|name| (name, end))
        };
        let Some((name, end)) = [text.len()].into_iter().chain(ends).find_map(named) else {
            let name = text.split_once('[').map_or(text, |(name, _)| name);
            return Ok(Self { text, name, indices: Vec::new() });
        };
        let indices = parse_indices(&text[end..]).ok_or_else(|| {
            error!(Options, "`{}` has no index that can be read after `{name}`", excerpt(text))
                .hint("an index is numpy's, such as [:, -1], [..., 1:4] or [0, [2, 5]]")
        })?;
        Ok(Self { text, name, indices })
    }

    /// The part of `whole`, which is the tensor of this name.
    pub fn apply<'g>(&self, whole: Value<'g>) -> Result<Value<'g>> {
        let part = self.indices.iter().try_fold(whole, |x, indices| index(x, indices));
        whole.graph.check().and(part).map_err(|error| error.at(format_args!("`{}`", excerpt(self.text))))
    }

    /// Fails if it counts to tokens of `whole` through what this `mask` pads.
    pub fn check_padding(&self, whole: Value, mask: &Tensor) -> Result<()> {
        let place = format!("`{}`", excerpt(self.text));
        let mut part = whole;
        let mut positions = Positions::whole(&whole.shape());
        for indices in &self.indices {
            let Some(before) = positions else { break };
            let rank = part.shape().len();
            part = index(part, indices).map_err(|error| error.at(&place))?;
            let (left, read) = before.indexed(rank, indices)?;
            read.iter().try_for_each(|read| read.check(mask, place.clone()))?;
            positions = left;
        }
        Ok(())
    }
}

fn unquoted(text: &str) -> &str {
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}
