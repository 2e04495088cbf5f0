//! One step of the search over tokens, as a program.
//!
//! 1. The present text is read, and differentiated for its free tokens.
//! 2. [`propose`](super::propose) makes candidates that each differ from it in one token.
//! 3. Each is read from that token on, and scored against a short list of rivals in place of the whole vocabulary.
//! 4. The few best are scored exactly, and the best of those takes the present text's place if it is good enough.

use std::ops::Range;

use super::course::{Compiled, Ports};
use super::embeddings::{Embeddings, rows_of, vector};
use super::options::Method;
use super::passage::Passage;
use super::problem::Problem;
use super::propose::{BestOfBins, Guides, Proposer, barred, gumbel};
use super::score::{Score, Standing, TokenScores};
use super::seams::Seam;
use super::start::Start;
use crate::autodiff::backward;
use crate::error::Result;
use crate::graph::{Graph, Program, Value};
use crate::objective::one_hot;
use crate::search::draws;
use crate::tensor::Tensor;

/// A round of candidates shares one attention, whose cost grows with the square of its tokens. So it has at most this
/// many candidates and, unless a single one is longer, this many tokens.
const MOST_SPANS: usize = 12;
const MOST_ROUND_TOKENS: usize = 1024;

/// The length of the short list.
const RIVALS: usize = 2048;

/// The candidates that are scored exactly.
const FINALISTS: usize = 4;

/// For each step without a move, a candidate may be worse than the present text by this share more.
const PATIENCE: f64 = 0.005;

/// What a candidate that reaches every target gains over all that do not.
const REACHED: f64 = 1e4;

pub(super) struct Search<'a> {
    pub problem: &'a Problem<'a>,
    pub embeddings: &'a Embeddings,
    pub seams: &'a [Seam],
    pub start: &'a Start,
    /// Of each token to each of the problem's target tokens.
    pub similarities: &'a Tensor,
    pub candidates: usize,
    /// The lead at which a target counts as reached.
    pub margin: f64,
    pub seed: u64,
}

/// The finalists of a step, scored exactly.
struct Finalists<'g> {
    /// Their numbers among the candidates.
    numbers: Value<'g>,
    score: Score<'g>,
    /// The short list for the next step.
    rivals: Value<'g>,
}

impl Search<'_> {
    pub fn step<'g>(&self, graph: &'g Graph) -> Result<Compiled<'g>> {
        let decoder = &self.problem.decoder;
        let free = self.problem.free_tokens();
        let mut program = Program::new(graph);
        let tokens = named(&mut program, "prompt/point", &vector(self.start.tokens.iter().copied())?);
        let standing = named(&mut program, "prompt/standing", &Standing::UNKNOWN.to_array()?);
        // A vocabulary begins with its commonest tokens.
        let rivals = named(&mut program, "prompt/rivals", &vector(0..RIVALS.min(decoder.vocabulary()))?);
        let taken = program.state("prompt/step", &[]);
        program.update(taken, taken + 1.0);
        let key = draws::key(graph, self.seed).random(taken);

        let mut passages = Vec::new();
        for (case, layout) in self.problem.cases.iter().zip(&self.start.layouts) {
            passages.push(Passage::new(&mut program, self.problem, layout, &case.target, Method::Search)?);
        }
        let probe = program.zeros(&[free, decoder.width()]);
        let embedded = rows_of(decoder.embed_tokens(graph), tokens) + probe;
        let present = passages.iter().map(|passage| passage.read(embedded)).collect::<Result<Vec<_>>>()?;
        let present_scores: Vec<_> = passages
            .iter()
            .zip(&present)
            .map(|(passage, read)| passage.score_against(read.hidden, rivals, tokens))
            .collect();
        let present_loss = Score::of(&present_scores).loss;
        let gradient = backward(present_loss, graph.scalar(1.0), &[probe])[0].unwrap_or(probe);

        let spans = spans(free, passages.iter().map(Passage::len).max().unwrap_or(1));
        let rounds = self.candidates.div_ceil(spans.len());
        let proposer = Proposer::new(&mut program, &spans, decoder.vocabulary());
        let positions = proposer.positions;
        let guides = Guides {
            alignment: self.embeddings.cosines(decoder, -rows_of(gradient, positions)),
            nearness: self.nearness(&mut program, &present_scores, spans.len(), key.random(-1.0))?,
            is_barred: barred(self.problem, self.seams, tokens, positions)?,
        };
        let proposals = proposer.propose(guides, rows_of(tokens, positions), rounds, key);
        let candidates = one_hot(positions, free).select(proposals.tokens.reshape(&[rounds, spans.len(), 1]), tokens);
        let each_candidate = candidates.reshape(&[rounds * spans.len(), free]);

        let forks: Vec<_> = spans.iter().map(|span| span.start).collect();
        let mut hidden = Vec::new();
        let mut scores = Vec::new();
        for (passage, read) in passages.iter().zip(&present) {
            let states = passage.read_candidates(&read.cache, candidates, &forks)?;
            scores.push(passage.score_against(states, rivals, each_candidate));
            hidden.push(states);
        }
        let estimates = self.rank(Score::of(&scores));
        let finalists = Finalists::of(&passages, &hidden, each_candidate, estimates, rivals.len());
        program.update(rivals, finalists.rivals);

        let ranks = self.rank(finalists.score);
        let best = ranks.argsort(false).narrow(0, 0, 1);
        let winner = rows_of(finalists.numbers, best);
        let idle = program.state("prompt/idle", &[1]);
        let bar = standing.narrow(0, 0, 1) * (1.0 + PATIENCE * idle);
        let moves = rows_of(ranks, best).less(bar);
        let winning_tokens = rows_of(each_candidate, winner);
        program.update(tokens, moves.select(winning_tokens.reshape(&[free]), tokens));
        program.update(standing, moves.select(rows_of(finalists.score.packed(), best).reshape(&[2]), standing));
        program.update(idle, moves.select(0.0, idle + 1.0));

        let by_span = BestOfBins::of(-estimates.reshape(&[1, estimates.len()]), spans.len());
        let runners_up = by_span.indices.reshape(&[spans.len()]);
        let has_helped = (-by_span.values.reshape(&[spans.len()])).less(present_loss);
        let is_winning_span = one_hot(winner, estimates.len()).reshape(&[rounds, spans.len()]).sum(&[0]);
        let is_promising = has_helped * moves * is_winning_span.reshape(&[spans.len()]).equal(0.0);
        let runners_up = rows_of(proposals.tokens.reshape(&[estimates.len()]), runners_up);
        proposer.learn(&mut program, &proposals, runners_up, is_promising);

        graph.check()?;
        Ok(Compiled { program, ports: Ports { point: tokens.port(), standing: standing.port() } })
    }

    /// The order of candidates, lowest first.
    fn rank<'g>(&self, score: Score<'g>) -> Value<'g> {
        score.loss - score.lead.greater(self.margin) * REACHED
    }

    /// For each of `spans`, the similarities to one token of the targets. One with a high loss is drawn more often.
    fn nearness<'g>(
        &self,
        program: &mut Program<'g>,
        scores: &[TokenScores<'g>],
        spans: usize,
        key: Value<'g>,
    ) -> Result<Value<'g>> {
        let graph = program.graph;
        let losses = graph.concat(&scores.iter().map(|tokens| tokens.losses).collect::<Vec<_>>(), 1);
        let noise = gumbel(key.random(graph.range(spans * losses.len()))).reshape(&[spans, losses.len()]);
        let drawn = BestOfBins::of((losses + 0.1).log() + noise, 1).indices.reshape(&[spans]);
        let distinct = self.problem.target_tokens();
        let targets = self.problem.cases.iter().flat_map(|case| &case.target);
        let rows = vector(targets.filter_map(|token| distinct.iter().position(|other| other == token)))?;
        Ok(rows_of(program.input(self.similarities), rows_of(graph.constant(&rows), drawn)))
    }
}

impl<'g> Finalists<'g> {
    /// `hidden` has each passage's hidden states for all `candidates`, which are `[candidates, free]` tokens.
    fn of(
        passages: &[Passage<'_, 'g>],
        hidden: &[Value<'g>],
        candidates: Value<'g>,
        estimates: Value<'g>,
        rivals: usize,
    ) -> Self {
        let graph = estimates.graph;
        let numbers = estimates.argsort(false).narrow(0, 0, FINALISTS.min(estimates.len()));
        // One product serves all passages, because it takes its time reading the output layer.
        let states: Vec<_> = hidden.iter().map(|&states| rows_of(states, numbers)).collect();
        let logits = passages[0].logits(graph.concat(&states, 1));
        let mut scores = Vec::new();
        let mut first = 0;
        for (passage, states) in passages.iter().zip(states) {
            scores.push(passage.score(logits.narrow(1, first, states.dim(1)), Some(rows_of(candidates, numbers))));
            first += states.dim(1);
        }
        let closest = (logits - logits.maximum(&[2])).maximum(&[0, 1]).reshape(&[1, logits.dim(2)]);
        Self { numbers, score: Score::of(&scores), rivals: BestOfBins::of(closest, rivals).indices.reshape(&[rivals]) }
    }
}

/// State that starts as `start`, and that a checkpoint keeps under `name`.
fn named<'g>(program: &mut Program<'g>, name: &str, start: &Tensor) -> Value<'g> {
    let state = program.input(start);
    program.name(name, state);
    state
}

/// Cuts `free` tokens into even spans, for passages of up to `longest` tokens.
fn spans(free: usize, longest: usize) -> Vec<Range<usize>> {
    let len = free.div_ceil((MOST_ROUND_TOKENS / longest).clamp(1, MOST_SPANS));
    (0..free).step_by(len).map(|start| start..free.min(start + len)).collect()
}
