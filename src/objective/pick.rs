//! A tensor's name with indices, as in `logits[:, -1]` or `last(logits)[:, 5]`.

use super::index::{Index, index};
use super::padding::{Positions, Read};
use super::syntax::parse_indices;
use super::tokens::{TextArrays, check_last_is_clear, last};
use crate::error::{Result, ensure, error, excerpt};
use crate::graph::Value;

/// A tensor, or a part of it.
#[derive(Clone, Debug)]
pub(crate) struct Pick<'t> {
    /// All that the user wrote.
    pub text: &'t str,
    pub name: &'t str,
    /// Whether it stands in `last(…)`.
    takes_last: bool,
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
            let plain = [&text[..end], bare, unquoted(bare)].map(|name| (name, false));
            let within = bare.strip_prefix("last(").and_then(|rest| rest.strip_suffix(')'));
            let mut readings = plain.into_iter().chain(within.map(|name| (unquoted(name.trim()), true)));
            readings.find(|(name, _)| exists(name)).map(|reading| (reading, end))
        };
        let Some(((name, takes_last), end)) = [text.len()].into_iter().chain(ends).find_map(named) else {
            let name = text.split_once('[').map_or(text, |(name, _)| name);
            return Ok(Self { text, name, takes_last: false, indices: Vec::new() });
        };
        let indices = parse_indices(&text[end..]).ok_or_else(|| {
            error!(Options, "`{}` has no index that can be read after `{name}`", excerpt(text))
                .hint("an index is numpy's, such as [:, -1], [..., 1:4] or [0, [2, 5]]")
        })?;
        Ok(Self { text, name, takes_last, indices })
    }

    /// Whether it has indices that may count to a token, so that padding could change what it takes.
    pub fn may_count_tokens(&self) -> bool {
        !self.takes_last && !self.indices.is_empty()
    }

    /// The part of `whole`, which is the tensor of this name, in a job that has no texts.
    pub fn apply<'g>(&self, whole: Value<'g>) -> Result<Value<'g>> {
        ensure!(!self.takes_last, Options, "this job takes no `last`, as in `{}`", excerpt(self.text));
        self.indexed(whole)
    }

    /// The same beside a job's texts. Fails if it counts to a language model's tokens through their padding.
    pub fn apply_in<'g>(&self, texts: &TextArrays<'_, 'g>, whole: Value<'g>) -> Result<Value<'g>> {
        if self.takes_last {
            check_last_is_clear(texts.said)?;
            let rows = last(whole, texts.mask_node).map_err(|error| error.at(self.place()))?;
            return self.indexed(rows);
        }
        if let Some(mask) = texts.mask.filter(|_| texts.is_continued) {
            self.follow(whole, |read| read.check(mask, self.place()))?;
        }
        self.indexed(whole)
    }

    /// Fails if a sum over all the rows of scores in its part of `whole` would take in padding.
    pub fn check_sum(&self, texts: &TextArrays, whole: Value) -> Result<()> {
        let Some(mask) = texts.mask.filter(|_| !self.takes_last && whole.rank() > 2) else {
            return Ok(());
        };
        let left = self.follow(whole, |_| Ok(()))?;
        left.map_or(Ok(()), |positions| positions.read().check(mask, format!("the sum of {}", self.place())))
    }

    fn indexed<'g>(&self, whole: Value<'g>) -> Result<Value<'g>> {
        let part = self.indices.iter().try_fold(whole, |x, indices| index(x, indices));
        whole.graph.check().and(part).map_err(|error| error.at(self.place()))
    }

    /// The tokens that its indices leave of `whole`. Those that they count to go to `check`.
    fn follow(&self, whole: Value, check: impl Fn(&Read) -> Result<()>) -> Result<Option<Positions>> {
        let mut part = whole;
        let mut positions = Positions::whole(&whole.shape());
        for indices in &self.indices {
            let Some(before) = positions else { break };
            let rank = part.shape().len();
            part = index(part, indices).map_err(|error| error.at(self.place()))?;
            let (left, read) = before.indexed(rank, indices)?;
            read.iter().try_for_each(&check)?;
            positions = left;
        }
        Ok(positions)
    }

    fn place(&self) -> String {
        format!("`{}`", excerpt(self.text))
    }
}

fn unquoted(text: &str) -> &str {
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}
