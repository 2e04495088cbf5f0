//! From the designs that the search reaches to those that are given as the answer.

use std::collections::HashSet;
use std::rc::Rc;

use super::aim::{Aim, Candidate};
use super::brief::Brief;
use super::judge::Judge;
use super::judged::Judged;
use super::outcome::{Designed, Found};
use super::problem::Problem;
use super::refine::{Effort, refined};
use super::rows::{places_of, rows_in};
use super::search::{APART, Quest, Search};
use super::space::Space;
use super::wording::Wording;
use super::{Design, Variable, measured};
use crate::data::table::Table;
use crate::engine::Device;
use crate::error::{Error, Result, error};
use crate::graph::Graph;
use crate::order::Order;
use crate::search::Monitor;
use crate::search::Rng;

pub(super) const STARTS: usize = 512;

/// The best designs that moves start from, beside as many as are asked for.
pub(super) const PARENTS: usize = 8;

/// The random designs from which the spread of the goals and conditions is judged.
const SURVEYED: usize = 256;

/// A start has reached the best design if it came within this share of the goal's spread.
const AS_GOOD: f64 = 1e-3;

/// `data` is the table that the variables were inferred from, if they were.
pub(super) async fn solve(
    design: &Design,
    variables: &[Variable],
    data: Option<&Table>,
    device: &Device,
    monitor: &mut Monitor<'_>,
) -> Result<Designed> {
    let graph = Graph::new();
    let space = Space::beside(&design.model, variables, &design.given, monitor)?;
    let rows = design.near.as_ref().map(|table| rows_in(table, &space, &design.model)).transpose()?;
    let problem = Problem::new(&graph, design, &space, rows.as_deref().unwrap_or_default(), monitor)?;
    data.map_or(Ok(()), |table| measured::compare(table, design, &space, &problem, monitor))?;
    let fixed = design.options.fix.iter().map(|name| places_of(name, &space)).collect::<Result<Vec<_>>>()?;
    let fixed: Vec<usize> = fixed.into_iter().flatten().collect();
    let why_doubles = space.needs_doubles(&design.model)?;
    let device = device.wide_enough(why_doubles.as_deref(), monitor);
    monitor.runs_on(&device);
    let mut search = Search::compile(&problem, &space, rows.is_some(), &device).await?;
    monitor.begin(0);
    let mut rng = Rng::new(&[design.options.seed]);
    let aim = search.survey(vec![space.bounds()], SURVEYED, &mut rng, rows.is_some(), monitor).await?.remove(0);
    let judge = Judge::new(&problem, why_doubles.is_some())?;
    let mut solver = Solver { design, search, judge, aim, result: Designed::empty(design, &problem, &space) };
    match (rows, &design.near) {
        (Some(rows), Some(table)) => solver.nearest(table, &rows, &fixed, monitor).await?,
        _ if design.goals.len() == 2 => solver.front(monitor).await?,
        _ => solver.best(monitor).await?,
    }
    Ok(solver.result)
}

pub(super) struct Solver<'a, 'g> {
    pub design: &'a Design,
    pub search: Search<'a, 'g>,
    pub judge: Judge<'a, 'g>,
    /// The aim that all others are varied from.
    pub aim: Aim,
    pub result: Designed,
}

/// What the best of a quest's designs come to. Nothing may change them any more.
pub(super) struct Settled {
    /// Those that meet the conditions, best first.
    pub met: Vec<Judged>,
    /// The best of those that do not.
    pub closest: Option<Judged>,
}

impl Solver<'_, '_> {
    pub fn quest(&self, aims: Vec<Aim>, number: usize) -> Quest {
        let rng = Rng::new(&[self.design.options.seed, number as u64]);
        Quest { aims: aims.into_iter().map(Rc::new).collect(), pool: Vec::new(), rng, starts: 0, around: Vec::new() }
    }

    async fn best(&mut self, monitor: &mut Monitor<'_>) -> Result<()> {
        let Search { problem, space, .. } = self.search;
        let starts = self.design.options.starts.unwrap_or(self.search.affordable(STARTS));
        let top = self.design.options.top.unwrap_or(5);
        let mut quest = [self.quest(vec![self.aim.clone()], 0)];
        quest[0].around = space.searched(&self.design.around);
        self.search.start(&mut quest, starts, monitor).await?;
        // A narrow peak is much higher than random designs suggest.
        if let ([best], [unit]) =
            (&self.aim.best(problem, space, &quest[0].pool, 1, APART)[..], &mut self.aim.goal_units[..])
        {
            *unit = unit.max((best.results[0] - self.aim.references[0]).abs() / 2.0);
        }
        quest[0].aims = vec![Rc::new(self.aim.clone())];
        self.search.improve(&mut quest, starts.div_ceil(2), top + PARENTS, monitor).await?;

        let [quest] = quest;
        let aim = &quest.aims[0];
        let brief = Brief::new(space, aim, &[]);
        let mut settled = self.settled(&brief, &quest, top + PARENTS, monitor)?;
        self.magnify(&brief, |aim| aim, &mut settled, monitor).await?;
        let mut kept: Vec<Judged> = Vec::new();
        for design in self.required(settled, monitor)? {
            let point = space.searched(&design.point);
            let differs = |better: &Judged| space.differ(&space.searched(&better.point), &point, APART / 2.0);
            if kept.len() < top && kept.iter().all(differs) {
                kept.push(self.as_given(design)?);
            }
        }
        let merit = |found: &Candidate| self.aim.merit(problem, space, found);
        let level = kept.first().map_or(f64::NEG_INFINITY, |best| merit(&self.candidate(best))) + AS_GOOD;
        let as_good: HashSet<usize> =
            quest.pool.iter().filter(|found| merit(found) <= level).map(|found| found.start).collect();
        self.result.designs = kept.iter().map(|design| self.found(&brief, design)).collect();
        self.result.reached_best = Some(as_good.len().max(kept.len().min(1)));
        self.result.starts = quest.starts;
        Ok(())
    }

    /// A design around a start replaces an array, which is in float32 unless that would break a condition.
    fn as_given(&self, design: Judged) -> Result<Judged> {
        if self.design.around.is_empty() || self.judge.needs_doubles {
            return Ok(design);
        }
        let single = self.judge.judge(design.point.iter().map(|&value| f64::from(value as f32)).collect())?;
        Ok(if single.holds() { single } else { design })
    }

    /// Refines the quest's best designs, until `count` meet the conditions or a few more than that have been tried.
    ///
    /// Each is refined briefly, so that they stay apart. The best of them is then also refined thoroughly.
    pub fn settled(&self, brief: &Brief, quest: &Quest, count: usize, monitor: &mut Monitor) -> Result<Settled> {
        let Search { problem, space, .. } = self.search;
        let mut settled = Settled { met: Vec::new(), closest: None };
        for candidate in brief.aim.best(problem, space, &quest.pool, count + PARENTS, APART) {
            let design = refined(&self.judge, brief, brief.meant(&candidate.point), Effort::Brief, monitor)?;
            if design.holds() {
                settled.met.push(design);
            } else {
                settled.closest.get_or_insert(design);
            }
            if settled.met.len() >= count.max(2) {
                break;
            }
        }
        settled.met.order_by(|a, b| brief.cost(a).total_cmp(&brief.cost(b)));
        if let Some(best) = settled.met.first().or(settled.closest.as_ref()) {
            let better = refined(&self.judge, brief, best.point.clone(), Effort::Thorough, monitor)?;
            if better.holds() && (!best.holds() || brief.cost(&better) < brief.cost(best)) {
                settled.met.insert(0, better);
            }
        }
        Ok(settled)
    }

    /// The designs that meet the conditions. That none does is an error, unless the search was stopped.
    pub fn required(&self, settled: Settled, monitor: &Monitor) -> Result<Vec<Judged>> {
        if settled.met.is_empty() && !monitor.interrupted() {
            return Err(self.infeasible(settled.closest.as_ref()));
        }
        Ok(settled.met)
    }

    /// A design as if the search had reached it.
    pub fn candidate(&self, design: &Judged) -> Candidate {
        let results = design.results[..self.search.problem.sizes.end].iter().map(|&result| result as f32).collect();
        Candidate { point: self.search.space.searched(&design.point), results, start: 0, cell: None }
    }

    /// Each condition that the `closest` design misses, with the amount.
    pub fn shortfalls(&self, closest: Option<&Judged>) -> Vec<String> {
        let Some(design) = closest else { return Vec::new() };
        let problem = self.search.problem;
        let line = |wording: &Wording| {
            let place = wording.at(|condition| design.missed.contains(&condition))?;
            let missed = design.missed.iter().filter(|condition| wording.conditions.contains(condition));
            let most = if missed.clone().count() > 1 { "up to " } else { "" };
            Some(match missed.map(|&condition| problem.shortfall(&design.results, condition)).fold(0.0, f64::max) {
                0.0 => format!("{place}: its sides are equal"),
                amount => format!("{place}: missed by {most}{amount:.4e}"),
            })
        };
        problem.wordings.iter().filter_map(line).collect()
    }

    pub fn infeasible(&self, closest: Option<&Judged>) -> Error {
        let lines: String = self.shortfalls(closest).iter().map(|line| format!("\n    {line}")).collect();
        if lines.is_empty() {
            return error!(NonFinite, "no design that was tried has finite goals and conditions")
                .hint("narrow the variables' limits to where the model and the expressions are defined");
        }
        error!(Infeasible, "no design was found that meets the conditions. The closest misses these:{lines}")
            .hint("loosen them, or widen the variables' limits; more starts may also find one")
    }

    pub fn found(&self, brief: &Brief, design: &Judged) -> Found {
        Found::new(self.design, self.search.problem, brief, design)
    }
}
