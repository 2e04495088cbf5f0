//! Searches small boxes within the limits, for an answer whose scale is far below the ranges.
//!
//! A dose that may be 0 to 1e6 and is best at 0.3 lies where no random start falls, and where no step is short enough.

use super::aim::Aim;
use super::brief::Brief;
use super::judged::Judged;
use super::refine::{Effort, refined};
use super::search::{Quest, Search};
use super::select::{Settled, Solver};
use super::space::{Bounds, Space};
use crate::error::Result;
use crate::order::Order;
use crate::search::Monitor;
use crate::search::Rng;

/// How far the boxes reach from their centres, as shares of the ranges.
const SCALES: [f32; 4] = [1e-2, 1e-4, 1e-6, 1e-8];

/// For each box, the random designs that give it its own units, and the starts in it.
const SURVEYED: usize = 32;
const STARTS: usize = 16;

/// The most designs that are refined although they miss the conditions, and by how much of their boxes' spreads they may.
const REFINED: usize = 3;
const SLACK: f64 = 1e-2;

impl Solver<'_, '_> {
    /// Puts a design in front of those that are `settled`, if the boxes hold a better one. `direct` makes the brief's
    /// aim of one that is surveyed.
    pub async fn magnify(
        &mut self,
        brief: &Brief<'_>,
        direct: impl Fn(Aim) -> Aim,
        settled: &mut Settled,
        monitor: &mut Monitor<'_>,
    ) -> Result<()> {
        let Search { problem, space, .. } = self.search;
        // A search through trees goes from threshold to threshold, whatever their scale.
        if problem.trees.is_some() {
            return Ok(());
        }
        let Some(centre) = settled.met.first().or(settled.closest.as_ref()) else { return Ok(()) };
        let mut rng = Rng::new(&[self.design.options.seed, u64::MAX]);
        let boxes = boxes(space, &space.searched(&centre.point), &mut rng);
        let aims = self.search.survey(boxes, SURVEYED, &mut rng, false, monitor).await?;
        let quest = |(number, aim)| self.quest(vec![direct(aim)], number + 1);
        let mut quests: Vec<Quest> = aims.into_iter().enumerate().map(quest).collect();
        self.search.start(&mut quests, STARTS, monitor).await?;

        let mut found: Vec<(Judged, &Aim)> = Vec::new();
        for quest in &quests {
            let aim = &quest.aims[0];
            for best in aim.best(problem, space, &quest.pool, 1, 0.0) {
                let is_close = |condition: usize| {
                    problem.shortfall(&best.results, condition) <= SLACK * f64::from(aim.condition_units[condition])
                };
                if problem.conditions().all(is_close) {
                    found.push((self.judge.judge(brief.meant(&best.point))?, aim));
                }
            }
        }
        found.order_by(|a, b| brief.cost(&a.0).total_cmp(&brief.cost(&b.0)));
        for (rank, (design, aim)) in found.into_iter().enumerate() {
            let record = settled.met.first().map_or(f64::INFINITY, |best| brief.cost(best));
            if brief.cost(&design) < record && (rank < REFINED || design.holds()) {
                let close_up = Brief { scales: aim.bounds.shares(space), ..brief.clone() };
                let design = refined(&self.judge, &close_up, design.point, Effort::Thorough, monitor)?;
                if design.holds() && brief.cost(&design) < record {
                    settled.met.insert(0, design);
                }
            }
        }
        Ok(())
    }
}

/// At each scale: a box around the `best` design, one around 0, and two in which only some variables are near 0.
fn boxes(space: &Space, best: &[f32], rng: &mut Rng) -> Vec<Bounds> {
    let whole = space.bounds();
    let zero = whole.clamped(&vec![0.0; best.len()]);
    let mut boxes = Vec::new();
    for scale in SCALES.into_iter().filter(|_| space.axes.iter().any(|axis| axis.is_real() && axis.range() > 0.0)) {
        for (centre, share_narrowed) in [(best, 1.0), (&zero[..], 1.0), (&zero[..], 0.5), (&zero[..], 0.5)] {
            let mut bounds = whole.clone();
            for (at, axis) in space.axes.iter().enumerate() {
                if axis.is_real() && rng.uniform() < share_narrowed {
                    let reach = scale * axis.range() as f32;
                    bounds.low[at] = bounds.low[at].max(centre[at] - reach);
                    bounds.high[at] = bounds.high[at].min(centre[at] + reach);
                }
            }
            boxes.push(bounds);
        }
    }
    boxes
}
