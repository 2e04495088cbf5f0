//! The model's repetition penalty within a step, so that a search aims at what greedy decoding will say.

use super::embeddings::{rows_of, vector};
use crate::error::Result;
use crate::graph::{Program, Value};

#[derive(Clone, Copy)]
pub(super) struct Repetition<'g> {
    penalty: f64,
    /// For each token of the vocabulary, the first place in the target before which it has been read. The free tokens
    /// do not count here.
    read_before: Value<'g>,
}

impl<'g> Repetition<'g> {
    /// `fixed` has the tokens of the prompt that count, and `vocabulary` is the number of the model's tokens.
    pub fn new(
        program: &mut Program<'g>,
        penalty: f64,
        vocabulary: usize,
        fixed: &[u32],
        target: &[u32],
    ) -> Result<Self> {
        let mut read_before = vec![target.len(); vocabulary];
        for (place, &token) in target.iter().enumerate().rev() {
            read_before[token as usize] = place + 1;
        }
        fixed.iter().for_each(|&token| read_before[token as usize] = 0);
        Ok(Self { penalty, read_before: program.input(&vector(read_before)?) })
    }

    /// `logits` are `[texts, tokens of the target, choices]`, and `choices` names the token of each.
    /// `free` has each text's free tokens, unless embeddings stand in their place.
    pub fn penalised(self, logits: Value<'g>, choices: Value<'g>, free: Option<Value<'g>>) -> Value<'g> {
        let texts = logits.dim(0);
        let places = logits.graph.range(logits.dim(1)).reshape(&[logits.dim(1), 1]);
        let mut is_read = rows_of(self.read_before, choices).less_or_equal(places);
        if let Some(free) = free {
            is_read = is_read + free.reshape(&[texts, free.len() / texts, 1]).equal(choices).maximum(&[1]);
        }
        let lowered = logits.less(0.0).select(logits * self.penalty, logits / self.penalty);
        is_read.greater(0.0).select(lowered, logits)
    }
}
