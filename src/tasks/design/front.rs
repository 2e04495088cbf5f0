//! The Pareto front of two goals: its two ends, and then points spread evenly between them, as Pascoletti and Serafini do.

use std::rc::Rc;

use super::aim::Aim;
use super::brief::Brief;
use super::judged::Judged;
use super::refine::{Effort, refined};
use super::search::Quest;
use super::select::{PARENTS, STARTS, Solver};
use crate::error::Result;
use crate::order::Order;
use crate::search::Monitor;

/// The fewest directions in which a front is searched, and the fewest descents for each.
const DIRECTIONS: usize = 32;
const FOR_A_DIRECTION: usize = 4;

/// In units of a goal: far enough for the other one to count only as a tie-break.
const FAR: f32 = 1e4;

/// Designs count as one if they lie within this share of the front's extent in both goals.
const SAME: f64 = 1e-4;

impl Solver<'_, '_> {
    pub async fn front(&mut self, monitor: &mut Monitor<'_>) -> Result<()> {
        let space = self.search.space;
        let starts = self.design.options.starts.unwrap_or(self.search.affordable(STARTS));
        let top = self.design.options.top.unwrap_or(20);
        let end_aims = [0, 1].map(|goal| for_an_end(self.aim.clone(), goal));
        let mut quest = [self.quest(end_aims.to_vec(), 0)];
        self.search.start(&mut quest, starts.div_ceil(2), monitor).await?;
        self.search.improve(&mut quest, starts.div_ceil(4), PARENTS, monitor).await?;
        let mut designs = Vec::new();
        for (goal, aim) in end_aims.iter().enumerate() {
            let brief = Brief::for_an_end(space, aim, goal);
            let mut settled = self.settled(&brief, &quest[0], PARENTS, monitor)?;
            self.magnify(&brief, |aim| for_an_end(aim, goal), &mut settled, monitor).await?;
            designs.extend(self.required(settled, monitor)?.into_iter().next());
        }
        let [first, last] = &designs[..] else { return Ok(()) };

        let between = |share: f64| {
            let mut aim = self.aim.clone();
            for goal in 0..2 {
                let span = last.results[goal] - first.results[goal];
                aim.references[goal] = (first.results[goal] + share * span) as f32;
                aim.goal_units[goal] = (span.abs() as f32).max(1e-6 * aim.goal_units[goal]);
            }
            aim
        };
        // Directions for `count` designs, of which the ends are two. A single design lies in the middle.
        let spread = |count: usize| {
            let gaps = if count == 1 { 2 } else { count.saturating_sub(1) };
            Vec::from_iter((1..gaps).map(|index| between(index as f64 / gaps as f64)))
        };
        let wanted = spread(top);
        let spare = spread(if top < DIRECTIONS { DIRECTIONS } else { 0 });
        quest[0].pool.extend(designs.iter().map(|design| self.candidate(design)));
        quest[0].aims = wanted.iter().chain(&spare).cloned().map(Rc::new).collect();
        let each = (starts / quest[0].aims.len()).max(FOR_A_DIRECTION);
        self.search.start(&mut quest, each, monitor).await?;
        self.search.improve(&mut quest, each, 1, monitor).await?;
        let [quest] = quest;

        // The directions between the ends may have led farther than the search for the ends did.
        for (goal, aim) in end_aims.iter().enumerate() {
            designs.extend(
                self.settled(&Brief::for_an_end(space, aim, goal), &quest, PARENTS, monitor)?.met.into_iter().next(),
            );
        }
        for aim in &wanted {
            let middle = self.along(aim, &quest, monitor)?;
            if top == 1 && middle.is_some() {
                designs.clear();
            }
            designs.extend(middle);
        }
        let mut front = undominated(designs.clone());
        // Where discrete choices leave gaps, several directions end at one design, and others may find more.
        if front.len() < top {
            for aim in &spare {
                designs.extend(self.along(aim, &quest, monitor)?);
            }
            front = undominated(designs);
        }
        thin_out(&mut front, top);
        let brief = Brief::new(space, &self.aim, &[]);
        self.result.designs = front.iter().map(|design| self.found(&brief, design)).collect();
        self.result.starts = quest.starts;
        Ok(())
    }

    /// The best design in one direction, if it meets the conditions.
    fn along(&self, aim: &Aim, quest: &Quest, monitor: &mut Monitor) -> Result<Option<Judged>> {
        let space = self.search.space;
        let brief = Brief::new(space, aim, &[]);
        let Some(&best) = aim.best(self.search.problem, space, &quest.pool, 1, 0.0).first() else { return Ok(None) };
        Ok(Some(refined(&self.judge, &brief, brief.meant(&best.point), Effort::Thorough, monitor)?)
            .filter(Judged::holds))
    }
}

/// `aim`, for the end at which `goal` is lowest.
fn for_an_end(mut aim: Aim, goal: usize) -> Aim {
    aim.references[1 - goal] += FAR * aim.goal_units[1 - goal];
    aim
}

/// The designs that no other beats in both goals, from the first goal's best to the second's.
fn undominated(mut designs: Vec<Judged>) -> Vec<Judged> {
    designs.order_by(|a, b| a.results[0].total_cmp(&b.results[0]).then(a.results[1].total_cmp(&b.results[1])));
    // In this order, a design is dominated unless it beats all before it in the second goal.
    designs.dedup_by(|later, kept| later.results[1] >= kept.results[1]);
    let extents = extents(&designs);
    // What rounding alone puts ahead in one goal, while it is far behind in the other, is no end.
    let lead = |a: &Judged, b: &Judged, goal: usize| (b.results[goal] - a.results[goal]) / extents[goal];
    let is_level = |a: &Judged, b: &Judged, goal: usize| lead(a, b, goal) < SAME * SAME.min(lead(b, a, 1 - goal));
    while designs.len() > 1 && is_level(&designs[0], &designs[1], 0) {
        designs.remove(0);
    }
    while matches!(&designs[..], [.., before, last] if is_level(last, before, 1)) {
        designs.pop();
    }
    let last = designs.last().cloned();
    designs.dedup_by(|later, kept| gap(later, kept, extents) < SAME);
    if let ([_, .., kept], Some(last)) = (&mut designs[..], last) {
        *kept = last;
    }
    designs
}

/// Drops the designs that leave the smallest gaps, but never an end, until at most `top` are left.
fn thin_out(front: &mut Vec<Judged>, top: usize) {
    let extents = extents(front);
    while front.len() > top {
        let left_by = |index: usize| gap(&front[index - 1], &front[index + 1], extents);
        let crowded = (1..front.len() - 1).min_by(|&a, &b| left_by(a).total_cmp(&left_by(b)));
        front.remove(crowded.unwrap_or(1));
    }
}

/// How far each goal runs along a front.
fn extents(front: &[Judged]) -> [f64; 2] {
    let [first, .., last] = front else { return [1.0; 2] };
    [0, 1].map(|goal| (last.results[goal] - first.results[goal]).abs())
}

fn gap(a: &Judged, b: &Judged, extents: [f64; 2]) -> f64 {
    (0..2).map(|goal| (a.results[goal] - b.results[goal]).abs() / extents[goal]).sum()
}
