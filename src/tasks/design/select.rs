//! The three questions that a design can ask: the best designs, a Pareto front, and the nearest design to each row.

use std::collections::HashSet;
use std::rc::Rc;

use super::aim::Aim;
use super::check::{Checked, Checker};
use super::outcome::{Designed, Found};
use super::problem::Problem;
use super::search::{APART, Quest, Search};
use super::space::{Nature, Space};
use super::{Design, Variable};
use crate::engine::Device;
use crate::error::{Error, Result, error};
use crate::graph::Graph;
use crate::model::suggestion;
use crate::search::Rng;
use crate::session::Monitor;
use crate::table::{Table, find};

const STARTS: usize = 512;
const STARTS_FOR_A_ROW: usize = 64;

/// The best designs that moves start from, beside as many as are asked for.
const PARENTS: usize = 8;

/// The fewest directions in which a front is searched, and the fewest descents for each.
const DIRECTIONS: usize = 32;
const FOR_A_DIRECTION: usize = 4;

/// The rows that are searched together.
const ROWS_AT_ONCE: usize = 64;

/// A start has reached the best design if it came within this share of the goal's spread.
const AS_GOOD: f64 = 1e-3;

pub(super) fn solve(
    design: &Design,
    variables: &[Variable],
    device: &Device,
    monitor: &mut Monitor,
) -> Result<Designed> {
    let graph = Graph::new();
    let space = Space::new(&design.model, variables, monitor)?;
    let problem = Problem::new(&graph, design, &space, monitor)?;
    let rows = design.near.as_ref().map(|table| rows_in(table, &space)).transpose()?;
    let fixed = design.fixed.iter().map(|name| place_of(name, &space)).collect::<Result<Vec<_>>>()?;
    let mut search = Search::compile(&problem, &space, rows.is_some(), device)?;
    monitor.begin(0);
    let aim = search.survey(&mut Rng::new(&[design.seed]), rows.is_some(), monitor)?;
    let checker = Checker::new(&problem, &space);
    let mut solver = Solver { design, search, checker, aim, result: Designed::empty(design, &problem, &space) };
    match (rows, &design.near) {
        (Some(rows), Some(table)) => solver.nearest(table, &rows, &fixed, monitor)?,
        _ if design.goals.len() == 2 => solver.front(monitor)?,
        _ => solver.best(monitor)?,
    }
    Ok(solver.result)
}

struct Solver<'a, 'g> {
    design: &'a Design,
    search: Search<'a, 'g>,
    checker: Checker<'a, 'g>,
    /// The aim that all others are varied from.
    aim: Aim,
    result: Designed,
}

impl Solver<'_, '_> {
    fn quest(&self, aims: Vec<Aim>, number: usize) -> Quest {
        let rng = Rng::new(&[self.design.seed, number as u64]);
        Quest { aims: aims.into_iter().map(Rc::new).collect(), pool: Vec::new(), rng, starts: 0 }
    }

    fn best(&mut self, monitor: &mut Monitor) -> Result<()> {
        let Search { problem, space, .. } = self.search;
        let (starts, top) = (self.design.starts.unwrap_or(STARTS), self.design.top.unwrap_or(5));
        let mut quest = [self.quest(vec![self.aim.clone()], 0)];
        self.search.start(&mut quest, starts, monitor)?;
        // A narrow peak is much higher than random designs suggest.
        if let ([best], [unit]) =
            (&self.aim.best(problem, space, &quest[0].pool, 1, APART)[..], &mut self.aim.goal_units[..])
        {
            *unit = unit.max((best.results[0] - self.aim.references[0]).abs() / 2.0);
        }
        quest[0].aims = vec![Rc::new(self.aim.clone())];
        self.search.improve(&mut quest, starts.div_ceil(2), top + PARENTS, monitor)?;

        let [quest] = quest;
        let aim = &self.aim;
        let cost = |design: &Checked| aim.cost(problem, space, &design.point, &design.results);
        let mut designs = self.settled(aim, &[], &quest, top + PARENTS, monitor)?;
        designs.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        let narrowed = |design: &Checked| design.point.iter().map(|&x| x as f32).collect::<Vec<_>>();
        let mut kept: Vec<Checked> = Vec::new();
        for design in designs {
            if kept.len() < top
                && kept.iter().all(|better| space.differ(&narrowed(better), &narrowed(&design), APART / 2.0))
            {
                kept.push(design);
            }
        }
        let level = kept.first().map_or(f64::NEG_INFINITY, cost) + AS_GOOD;
        let as_good = quest.pool.iter().filter(|found| aim.merit(problem, space, found) <= level);
        self.result.reached_best =
            Some(HashSet::<usize>::from_iter(as_good.map(|found| found.start)).len().max(kept.len().min(1)));
        self.result.starts = quest.starts;
        self.result.designs = kept.iter().map(|design| self.found(design, &[])).collect();
        Ok(())
    }

    /// Finds the two ends, and then aims at points spread evenly between them, as Pascoletti and Serafini do.
    fn front(&mut self, monitor: &mut Monitor) -> Result<()> {
        /// In units of a goal: far enough for the other one to count only as a tie-break.
        const FAR: f32 = 1e4;
        let (starts, top) = (self.design.starts.unwrap_or(STARTS), self.design.top.unwrap_or(20));
        let end = |ignored: usize| {
            let mut aim = self.aim.clone();
            aim.references[ignored] += FAR * aim.goal_units[ignored];
            aim
        };
        let ends = [end(1), end(0)];
        let mut quest = [self.quest(ends.to_vec(), 0)];
        self.search.start(&mut quest, starts.div_ceil(4), monitor)?;
        self.search.improve(&mut quest, starts.div_ceil(4), PARENTS, monitor)?;
        let at_end =
            |aim: &Aim| self.settled(aim, &[], &quest[0], PARENTS, monitor).map(|designs| designs.into_iter().next());
        let (Some(first), Some(last)) = (at_end(&ends[0])?, at_end(&ends[1])?) else {
            return Ok(());
        };
        let between = |share: f64| {
            let mut aim = self.aim.clone();
            for goal in 0..2 {
                let span = last.results[goal] - first.results[goal];
                aim.references[goal] = (first.results[goal] + share * span) as f32;
                aim.goal_units[goal] = (span.abs() as f32).max(1e-3 * aim.goal_units[goal]);
            }
            aim
        };
        let spread = |count: usize| {
            (0..count).map(move |index| between(if count == 1 { 0.5 } else { index as f64 / (count - 1) as f64 }))
        };
        let wanted: Vec<Aim> = spread(top).collect();
        let more = spread(if top < DIRECTIONS { DIRECTIONS } else { 0 });
        quest[0].aims = wanted.iter().cloned().chain(more).map(Rc::new).collect();
        let each = (starts / quest[0].aims.len()).max(FOR_A_DIRECTION);
        self.search.start(&mut quest, each, monitor)?;
        self.search.improve(&mut quest, each, 1, monitor)?;

        let mut designs = Vec::new();
        for aim in &wanted {
            designs.extend(self.settled(aim, &[], &quest[0], 1, monitor).unwrap_or_default());
        }
        if designs.is_empty() {
            designs.push(first);
        }
        designs.sort_by(|a, b| a.results[0].total_cmp(&b.results[0]).then(a.results[1].total_cmp(&b.results[1])));
        // In this order, a design is dominated unless it beats all before it in the second goal.
        let mut lowest = f64::INFINITY;
        let step = 1e-4 * f64::from(wanted[0].goal_units[1]);
        designs.retain(|design| {
            let is_new = design.results[1] < lowest - step;
            lowest = if is_new { design.results[1] } else { lowest };
            is_new
        });
        self.result.starts = quest[0].starts;
        self.result.designs = designs.iter().map(|design| self.found(design, &[])).collect();
        Ok(())
    }

    fn nearest(&mut self, table: &Table, rows: &[Vec<f64>], fixed: &[usize], monitor: &mut Monitor) -> Result<()> {
        let Search { problem, space, .. } = self.search;
        let starts = self.design.starts.unwrap_or(STARTS_FOR_A_ROW);
        for first in (0..rows.len()).step_by(ROWS_AT_ONCE) {
            let numbers = first..rows.len().min(first + ROWS_AT_ONCE);
            let quest = |number: usize| {
                let mut aim = Aim { row: rows[number].iter().map(|&x| x as f32).collect(), ..self.aim.clone() };
                fixed.iter().for_each(|&at| aim.bounds.hold(at, aim.row[at]));
                self.quest(vec![aim], number)
            };
            let mut quests: Vec<_> = numbers.clone().map(quest).collect();
            self.search.start(&mut quests, starts, monitor)?;
            self.search.improve(&mut quests, starts.div_ceil(2), PARENTS / 2, monitor)?;
            for (number, quest) in numbers.zip(&quests) {
                let (aim, row) = (&quest.aims[0], &rows[number]);
                let designs = self.settled(aim, row, quest, 2, monitor).map_err(|error| table.at_row(error, number))?;
                let cost = |design: &&Checked| aim.cost(problem, space, &design.point, &design.results);
                let Some(nearest) = designs.iter().min_by(|a, b| cost(a).total_cmp(&cost(b))) else { return Ok(()) };
                self.result.designs.push(self.found(nearest, row));
                self.result.starts += quest.starts;
            }
        }
        Ok(())
    }

    /// Those of the `count` best designs for `aim` that meet the conditions in float64. That none does is an error,
    /// unless the search was stopped.
    fn settled(&self, aim: &Aim, row: &[f64], quest: &Quest, count: usize, monitor: &Monitor) -> Result<Vec<Checked>> {
        let Search { problem, space, .. } = self.search;
        let best = aim.best(problem, space, &quest.pool, count, APART);
        let checked =
            best.iter().map(|found| self.checker.settle(aim, row, &found.point)).collect::<Result<Vec<_>>>()?;
        let holds = |design: &Checked| {
            self.checker.missed(design).is_empty()
                && design.results[problem.goals.clone()].iter().all(|goal| goal.is_finite())
        };
        let (met, missed): (Vec<_>, Vec<_>) = checked.into_iter().partition(holds);
        if met.is_empty() && !monitor.interrupted() { Err(self.infeasible(missed.first())) } else { Ok(met) }
    }

    fn infeasible(&self, closest: Option<&Checked>) -> Error {
        let missed = closest.map(|design| self.checker.missed(design)).unwrap_or_default();
        if missed.is_empty() {
            return error!(NonFinite, "no design that was tried has finite goals and conditions")
                .hint("narrow the variables' limits to where the model and the expressions are defined");
        }
        let line = |(condition, amount): &(usize, f64)| {
            format!("\n    {}: missed by {amount:.4e}", self.design.conditions[*condition])
        };
        let lines: String = missed.iter().map(line).collect();
        error!(Infeasible, "no design was found that meets the conditions. The closest misses these:{lines}")
            .hint("loosen them, or widen the variables' limits; more starts may also find one")
    }

    fn found(&self, design: &Checked, row: &[f64]) -> Found {
        Found::new(self.design, self.search.problem, self.search.space, &self.aim, design, row)
    }
}

fn place_of(name: &str, space: &Space) -> Result<usize> {
    let names = || space.axes.iter().map(|axis| axis.name.as_str());
    find(name, names())?.ok_or_else(|| {
        error!(Options, "`{name}` is to be fixed, but is no variable")
            .hint(format_args!("{}check the name", suggestion(name, names())))
    })
}

/// The values of the variables in each row. Other columns are left aside.
fn rows_in(table: &Table, space: &Space) -> Result<Vec<Vec<f64>>> {
    let is_bare = table.header().is_empty() && table.width() == space.axes.len();
    let column = |at: usize| {
        let name = &space.axes[at].name;
        let found = if is_bare { Some(at) } else { table.column(name)? };
        found.ok_or_else(|| table.at(error!(Input, "the rows have no column `{name}`")))
    };
    let columns = (0..space.axes.len()).map(column).collect::<Result<Vec<_>>>()?;
    let value = |row: usize, at: usize| match &space.axes[at].nature {
        Nature::Choice(choices) => {
            let texts: Vec<_> = choices.iter().map(|choice| choice.0.clone()).collect();
            Ok(choices[table.choice(row, columns[at], &texts)?].1.into())
        }
        Nature::Real => table.number(row, columns[at]),
        _ => match table.number(row, columns[at])? {
            number if number.fract() == 0.0 => Ok(number),
            number => {
                Err(table.at_row(error!(Input, "`{}` is {number}, which is not whole", space.axes[at].name), row))
            }
        },
    };
    let row = |row: usize| {
        let values = (0..columns.len()).map(|at| value(row, at)).collect::<Result<Vec<f64>>>()?;
        let is_one_hot = |members: &&[usize]| {
            members.iter().all(|&at| values[at] >= 0.0) && members.iter().map(|&at| values[at]).sum::<f64>() == 1.0
        };
        match space.groups().find(|members| !is_one_hot(members)) {
            Some(members) => Err(table
                .at_row(error!(Input, "the group of `{}` has not exactly one 1", space.axes[members[0]].name), row)),
            None => Ok(values),
        }
    };
    (0..table.rows().len()).map(row).collect()
}
