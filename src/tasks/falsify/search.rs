//! Rounds of descents, and the judgement of what they reach.

use std::time::{Duration, Instant};

use super::descent::Descent;
use super::network::Network;
use super::starts::{Start, Starts};
use super::{Answer, Falsify, Property};
use crate::engine::Device;
use crate::error::Result;
use crate::graph::Graph;
use crate::session::{Monitor, REPORT_INTERVAL};
use crate::tasks::blur::Blurred;

/// The steps of each round of an epoch. An epoch begins without parents, so that no early find holds the search.
const EPOCH: [usize; 12] = [16, 32, 32, 64, 64, 64, 128, 128, 128, 256, 256, 512];

/// What the steps are multiplied by in one epoch after another. Few inputs want many starts, and many inputs slow ones.
const PATIENCE: [usize; 4] = [1, 2, 1, 4];

/// Steps between two looks at the margins.
const STRETCH: usize = 8;

/// How deep in the unsafe set a counterexample should lie, as a share of the outputs' size, so that it outlasts
/// another engine's rounding. For one that is less deep, the search goes on for [`DEEPENING`] more looks.
const DEPTH: f64 = 1e-5;
const DEEPENING: usize = 16;

pub(super) fn search(job: &Falsify, device: &Device, monitor: &mut Monitor) -> Result<Answer> {
    let Falsify { ref model, ref property, timeout, seed } = *job;
    let (began, graph) = (Instant::now(), Graph::new());
    monitor.begin(timeout.as_millis().try_into().unwrap_or(0));
    let network = Network::new(&graph, model, property)?;
    let mut source = Starts::new(property, seed)?;
    let blurred = Blurred::new(network.x, network.y, &source.corners()?, device)?;
    let mut descent = Descent::compile(network, blurred, property, device)?;
    let answer =
        Answer { violated: false, margin: f64::INFINITY, inputs: vec![], outputs: vec![], starts: 0, retired: 0 };
    let mut judge = Judge { network, property, answer, judged: Vec::new(), looks_since_found: 0 };

    let (mut parents, mut reported) = (Vec::new(), Duration::ZERO);
    let epochs = PATIENCE.into_iter().flat_map(|patience| EPOCH.map(|steps| steps * patience).into_iter().enumerate());
    for (round, steps) in epochs.cycle() {
        let starts = source.round(descent.rows, if round == 0 { &[] } else { &parents });
        descent.begin(&starts, steps)?;
        judge.answer.starts += starts.len();
        judge.judged = vec![f32::MAX; starts.len()];
        let mut over = false;
        for step in 1..=steps {
            descent.step()?;
            let elapsed = began.elapsed();
            if elapsed >= reported + REPORT_INTERVAL {
                let loss = Some(judge.answer.margin as f32).filter(|margin| margin.is_finite());
                monitor.advance((elapsed.as_millis() - reported.as_millis()) as usize, loss);
                reported = elapsed;
            }
            over = elapsed >= timeout || monitor.interrupted();
            if over || step % STRETCH == 0 || step == 1 {
                over |= judge.look(&descent, &starts)?;
            }
            if over {
                break;
            }
        }
        judge.answer.retired += descent.retired()?;
        if over {
            break;
        }
        parents = source.parents(&starts, &descent.margins()?, &descent.reached()?);
    }
    let Answer { retired, starts, .. } = judge.answer;
    if retired > 0 {
        monitor.notice(format_args!("the outputs or the gradient were not finite for {retired} of {starts} starts"));
    }
    Ok(judge.answer)
}

struct Judge<'a, 'g> {
    network: Network<'g>,
    property: &'a Property,
    answer: Answer,
    /// For each row of this round, its margin when it was last judged.
    judged: Vec<f32>,
    looks_since_found: usize,
}

impl Judge<'_, '_> {
    /// Judges the closest row. Returns whether the search may end.
    fn look(&mut self, descent: &Descent, starts: &[Start]) -> Result<bool> {
        let margins = descent.margins()?;
        let news = (0..starts.len()).filter(|&row| margins[row] < self.judged[row]);
        if let Some(row) = news.min_by(|&a, &b| margins[a].total_cmp(&margins[b]))
            && (f64::from(margins[row]) < self.answer.margin || margins[row] <= 0.0 && !self.answer.violated)
        {
            let reached = descent.reached()?;
            let (point, outputs) = reached.row(row);
            let x = starts[row].case.stand_in(point);
            let margin = |outputs: &[f64]| self.property.margin(&self.property.formula, &x, outputs);
            let mut outputs: Vec<_> = outputs.iter().map(|&y| y.into()).collect();
            // Only the oracle's outputs can make a counterexample.
            if margins[row] <= 0.0 || margin(&outputs) <= 0.0 {
                outputs = self.network.oracle(point)?;
            }
            let margin = margin(&outputs);
            if margin < self.answer.margin {
                self.answer = Answer { violated: margin <= 0.0, margin, inputs: point.into(), outputs, ..self.answer };
            }
            self.judged[row] = margins[row];
        }
        let Answer { violated, margin, ref outputs, .. } = self.answer;
        self.looks_since_found += usize::from(violated);
        let size = outputs.iter().fold(0.0, |size, y| y.abs().max(size));
        Ok(violated && (margin < -DEPTH * size || self.looks_since_found > DEEPENING))
    }
}
