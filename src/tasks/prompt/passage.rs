//! One template in a step's graph: its fixed beginning, which is computed once, and the tokens from the first free one on.

use std::ops::Range;

use super::embeddings::{rows_of, vector};
use super::options::Method;
use super::problem::Problem;
use super::repetition::Repetition;
use super::score::{CLOSED, TokenScores};
use super::seams::{Layout, Place};
use crate::error::Result;
use crate::graph::{Program, Table, Value};
use crate::model::{Branches, Cache, Decoded, Decoder};
use crate::objective::one_hot;

pub(super) struct Passage<'d, 'g> {
    decoder: &'d Decoder<'d>,
    prefix: Cache<'g>,
    /// The positions from the first free token to the last token that is read, and what stands at each.
    positions: Range<usize>,
    places: Vec<Place>,
    /// The tokens at those positions, with 0 for a free one.
    fixed: Value<'g>,
    free_positions: Vec<usize>,
    target: Value<'g>,
    repetition: Option<Repetition<'g>>,
}

impl<'d, 'g> Passage<'d, 'g> {
    pub fn new(
        program: &mut Program<'g>,
        problem: &'d Problem<'d>,
        layout: &Layout,
        target: &[u32],
        method: Method,
    ) -> Result<Self> {
        let decoder = &problem.decoder;
        let free_positions = layout.free_positions();
        let read_target = &target[..target.len() - 1];
        let places: Vec<_> =
            layout.places.iter().copied().chain(read_target.iter().copied().map(Place::Fixed)).collect();
        let positions = free_positions[0]..places.len();
        // As an input that no step changes, they make the prefix part of the set-up. The oracle would fold a constant.
        let tokens = [&layout.filled(&vec![0; free_positions.len()]), read_target].concat();
        let tokens = program.input(&vector(tokens)?);
        let mut prefix = Cache::default();
        if positions.start > 0 {
            let before = tokens.narrow(0, 0, positions.start).reshape(&[1, positions.start]);
            let embeddings = rows_of(decoder.embed_tokens(program.graph), before);
            let branch = 0..positions.start;
            prefix = decoder.forward(&prefix, &Branches { positions: &[branch], embeddings, wanted: 1 })?.cache;
        }
        let penalty = problem.decoding.repetition_penalty;
        // A soft prompt goes to the model as embeddings, in which decoding sees no tokens.
        let counted = if method == Method::Soft { Vec::new() } else { layout.fixed() };
        let repetition =
            (penalty != 1.0).then(|| Repetition::new(program, penalty, decoder.vocabulary(), &counted, target));
        Ok(Self {
            repetition: repetition.transpose()?,
            decoder,
            prefix,
            places: places[positions.clone()].to_vec(),
            fixed: tokens.narrow(0, positions.start, positions.len()),
            positions,
            free_positions,
            target: program.input(&vector(target.iter().copied())?),
        })
    }

    /// The tokens that a change of the first free one affects.
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// Reads the text with these embeddings of the free tokens, `[free, width]`.
    pub fn read(&self, free: Value<'g>) -> Result<Decoded<'g>> {
        let graph = free.graph;
        let fixed = rows_of(self.decoder.embed_tokens(graph), self.fixed);
        let sources = graph.concat(&[fixed, free], 0);
        let embeddings = sources.resample(0, Table::gather(sources.dim(0), self.sources(0, 0)));
        let embeddings = embeddings.reshape(&[1, self.len(), free.dim(1)]);
        let positions = std::slice::from_ref(&self.positions);
        self.decoder.forward(&self.prefix, &Branches { positions, embeddings, wanted: self.target.len() })
    }

    /// The hidden states for `candidates`, which are `[rounds, forks, free]` tokens. Each agrees with the text that
    /// gave `cache` up to the free token that its fork names, and only what follows is computed.
    pub fn read_candidates(&self, cache: &Cache<'g>, candidates: Value<'g>, forks: &[usize]) -> Result<Value<'g>> {
        let graph = candidates.graph;
        let rounds = candidates.dim(0);
        let free = candidates.dim(2);
        let fixed = self.fixed.broadcast(&[rounds, self.len()]);
        let sources = graph.concat(&[fixed, candidates.reshape(&[rounds, forks.len() * free])], 1);
        let mut positions = Vec::new();
        let mut picks = Vec::new();
        for (branch, &fork) in forks.iter().enumerate() {
            let first = self.free_positions[fork];
            positions.push(first..self.positions.end);
            picks.extend(self.sources(first - self.positions.start, branch * free));
        }
        let tokens = sources.resample(1, Table::gather(sources.dim(1), picks));
        let embeddings = rows_of(self.decoder.embed_tokens(graph), tokens);
        let branches = Branches { positions: &positions, embeddings, wanted: self.target.len() };
        Ok(self.decoder.forward(cache, &branches)?.hidden)
    }

    /// For the places from `first` on, where each lies in a list of the fixed tokens, `skipped` others and the free ones.
    fn sources(&self, first: usize, skipped: usize) -> impl Iterator<Item = Option<usize>> {
        (first..self.len()).map(move |index| match self.places[index] {
            Place::Fixed(_) => Some(index),
            Place::Free(number) => Some(self.len() + skipped + number),
        })
    }

    /// `[texts, tokens of the target, vocabulary]`
    pub fn logits(&self, hidden: Value<'g>) -> Value<'g> {
        hidden.matmul(self.decoder.lm_head(hidden.graph).transposed())
    }

    /// `free` has each text's free tokens, unless embeddings stand in their place.
    pub fn score(&self, logits: Value<'g>, free: Option<Value<'g>>) -> TokenScores<'g> {
        let ranking = self.ranking(logits, logits.graph.range(logits.dim(2)), free);
        TokenScores::new(logits, ranking, one_hot(self.target, logits.dim(2)))
    }

    /// The scores if the target's tokens had only the `rivals` against them. They are never worse than the true ones.
    pub fn score_against(&self, hidden: Value<'g>, rivals: Value<'g>, free: Value<'g>) -> TokenScores<'g> {
        let graph = hidden.graph;
        let len = self.target.len();
        let choices = graph.concat(&[self.target, rivals], 0);
        let logits = hidden.matmul(rows_of(self.decoder.lm_head(graph), choices).transposed());
        let is_own = one_hot(graph.range(len), choices.len());
        // The target's other tokens count only where they are among the rivals, and no token is its own rival.
        let is_rival = graph.range(choices.len()).greater_or_equal(len as f64);
        let is_rival = is_rival * self.target.reshape(&[len, 1]).equal(choices).equal(0.0);
        let closed = (is_own + is_rival).select(0.0, CLOSED);
        TokenScores::new(logits + closed, self.ranking(logits, choices, Some(free)) + closed, is_own)
    }

    /// What greedy decoding picks the highest of.
    fn ranking(&self, logits: Value<'g>, choices: Value<'g>, free: Option<Value<'g>>) -> Value<'g> {
        self.repetition.map_or(logits, |repetition| repetition.penalised(logits, choices, free))
    }
}
