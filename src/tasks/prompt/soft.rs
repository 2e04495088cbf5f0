//! One step of tuning a soft prompt, as a program: Adam on the embeddings of the free tokens.

use super::course::{Compiled, Ports};
use super::options::Method;
use super::passage::Passage;
use super::problem::Problem;
use super::score::Score;
use super::seams::Layout;
use crate::autodiff::backward;
use crate::error::Result;
use crate::graph::{Graph, Program};
use crate::search::{Adam, Region, Step, Variable};
use crate::tensor::Tensor;

/// `start` has the first embeddings.
pub(super) fn step<'g>(
    graph: &'g Graph,
    problem: &Problem,
    layouts: &[Layout],
    start: &Tensor,
    rate: f64,
) -> Result<Compiled<'g>> {
    let mut step = Step::together(Program::new(graph));
    let embeddings = step.program.input(start);
    let mut scores = Vec::new();
    for (case, layout) in problem.cases.iter().zip(layouts) {
        let passage = Passage::new(&mut step.program, problem, layout, &case.target, Method::Soft)?;
        scores.push(passage.score(passage.logits(passage.read(embeddings)?.hidden), None));
    }
    let score = Score::of(&scores);
    let loss = score.loss.total();
    let gradient = backward(loss, graph.scalar(1.0), &[embeddings])[0].unwrap_or(graph.full(start.shape(), 0.0));
    let variable = Variable { name: "embeddings".into(), value: embeddings, gradient, region: Region::default() };
    step.descend(&Adam::new(rate), graph.scalar(rate), loss, &[variable]);

    // The score is that of the embeddings before they move.
    let point = step.zeros("prompt/point", start.shape());
    let standing = step.zeros("prompt/standing", &[2]);
    step.set(point, embeddings);
    step.set(standing, score.packed());
    graph.check()?;
    Ok(Compiled { program: step.program, ports: Ports { point: point.port(), standing: standing.port() } })
}
