//! The last word on a prompt: what the model makes of it when it is run in the ordinary way, with none of the search's
//! short cuts.

use std::collections::HashSet;

use super::embeddings::vector;
use super::problem::Problem;
use super::report::{Outcome, SoftPrompt, Verdict};
use super::score::{Score, TokenScores};
use super::seams::Layout;
use crate::engine::{Device, Machine};
use crate::error::{Result, ensure};
use crate::graph::{Graph, Program, Value};
use crate::model::{EMBEDDINGS, Lowering};
use crate::objective::one_hot;
use crate::search::job::Job;
use crate::tensor::Tensor;

/// Embeddings that take the place of those of some tokens.
struct Soft<'a> {
    positions: Vec<usize>,
    embeddings: &'a Tensor,
}

/// Types the free tokens into each template.
pub(super) async fn judge_tokens(problem: &Problem<'_>, tokens: &[u32], device: &Device) -> Result<Vec<Outcome>> {
    let free = problem.free_texts(tokens);
    let mut results = Vec::new();
    for case in &problem.cases {
        let prompt = problem.text(case, &free)?;
        let input_ids = problem.typed(&prompt)?;
        let verdict = judge(problem, &input_ids, None, &case.target, device).await?;
        results.push(Outcome { prompt, input_ids, verdict, soft: None });
    }
    Ok(results)
}

/// Puts the embeddings into each template, and types the `nearest` tokens as well.
pub(super) async fn judge_embeddings(
    problem: &Problem<'_>,
    nearest: &[u32],
    embeddings: &Tensor,
    layouts: &[Layout],
    device: &Device,
) -> Result<Vec<Outcome>> {
    let mut results = judge_tokens(problem, nearest, device).await?;
    for ((result, case), layout) in results.iter_mut().zip(&problem.cases).zip(layouts) {
        let soft = Soft { positions: layout.free_positions(), embeddings };
        result.input_ids = layout.filled(nearest);
        let verdict = judge(problem, &result.input_ids, Some(&soft), &case.target, device).await?;
        let typed = std::mem::replace(&mut result.verdict, verdict);
        result.soft = Some(SoftPrompt { positions: soft.positions, typed });
    }
    Ok(results)
}

/// For each row of `similarities`, the nearest token that may be free.
pub(super) fn nearest_tokens(problem: &Problem, similarities: &Tensor) -> Vec<u32> {
    let nearest = |row: &[f32]| {
        let tokens = problem.vocabulary.free().map(|(token, _)| token);
        tokens.max_by(|&a, &b| row[a as usize].total_cmp(&row[b as usize]))
    };
    similarities.data().chunks(problem.decoder.vocabulary()).filter_map(nearest).collect()
}

async fn judge(
    problem: &Problem<'_>,
    prompt: &[u32],
    soft: Option<&Soft<'_>>,
    target: &[u32],
    device: &Device,
) -> Result<Verdict> {
    let graph = Graph::new();
    let mut program = Program::new(&graph);
    let read = |continuation: &[u32]| vector(prompt.iter().chain(&continuation[..target.len() - 1]).copied());
    let tokens = program.input(&read(target)?);
    let hidden = hidden_states(&mut program, problem, tokens, soft)?.narrow(1, prompt.len() - 1, target.len());
    let logits = hidden.matmul(problem.decoder.lm_head(&graph).transposed());
    let is_target = one_hot(program.input(&vector(target.iter().copied())?), logits.dim(2));
    let score = Score::of(&[TokenScores::new(logits, logits, is_target)]);
    let loss = program.output(score.loss);
    let logits = program.output(logits);
    // A soft prompt goes to the model as embeddings, in which decoding sees no tokens.
    let counted = if soft.is_some() { &[] } else { prompt };
    let likeliest = |logits: Tensor, guess: &[u32]| -> Vec<u32> {
        let rows = logits.data().chunks(problem.decoder.vocabulary()).enumerate();
        rows.map(|(place, row)| problem.decoding.pick(row, &[counted, &guess[..place]].concat())).collect()
    };

    let mut machine = Machine::compile(&program, device).await?;
    machine.run(1).await?;
    let loss = machine.read(loss).await?.data()[0];
    ensure!(loss.is_finite(), NonFinite, "{} gives the target a loss of {loss}", problem.model.name());
    // The likeliest tokens are right up to and including the first that differs from what was read. Reading them in
    // turn thus gives the greedy continuation, after one pass for each token at most.
    let mut guess = target.to_vec();
    let mut said = likeliest(machine.read(logits).await?, &guess);
    for _ in 1..target.len() {
        if said[..target.len() - 1] == guess[..target.len() - 1] {
            break;
        }
        guess = said;
        machine.write_tensor(tokens.port(), &read(&guess)?)?;
        machine.run(1).await?;
        said = likeliest(machine.read(logits).await?, &guess);
    }
    let said = problem.decoding.until_end(&said);
    Ok(Verdict { loss, says: problem.model.detokenize(said)?, reached: said == target })
}

fn hidden_states<'g>(
    program: &mut Program<'g>,
    problem: &Problem,
    tokens: Value<'g>,
    soft: Option<&Soft>,
) -> Result<Value<'g>> {
    let graph = program.graph;
    let shape = [1, tokens.len()];
    let mut bound = Job::new(problem.model).bind_with(graph, &HashSet::new())?;
    bound.put("input_ids", tokens.reshape(&shape));
    bound.put("attention_mask", graph.full(&shape, 1.0));
    let Some(soft) = soft else { return Ok(bound.lower(&["last_hidden_state"])?[0]) };
    // `[tokens, free]`, with a 1 where a free token stands.
    let places = one_hot(graph.constant(&vector(soft.positions.iter().copied())?), tokens.len()).transposed();
    let placed = places.matmul(program.input(soft.embeddings));
    let replace = |usual: Value<'g>| places.sum(&[1]).select(placed, usual);
    let how = Lowering { replace: Some((EMBEDDINGS, &replace)), ..Lowering::default() };
    Ok(bound.lower_with(&["last_hidden_state"], how)?[0])
}
