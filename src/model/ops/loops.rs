//! Loop and Scan. The operands of either end with the tensors that its body reads from outside.

use std::collections::HashSet;

use super::call::{self, Call, size};
use super::{Context, Typed, decided};
use crate::error::{Error, Result, ensure, error};
use crate::graph::{Id, Loop, Op, Value, ids};
use crate::model::network::{Inside, Kind};
use crate::passes::hoist;
use crate::{limits, reference};

/// Elements of a carried integer that is worked out in advance for every iteration.
const COUNTER_LEN: usize = 16;

/// A node with a body, and its operands.
struct Parts<'a, 'g> {
    inside: &'a Inside,
    /// The first value of all that it carries.
    firsts: Vec<Typed<'g>>,
    captured: Vec<Typed<'g>>,
}

impl<'a, 'g> Parts<'a, 'g> {
    /// The node has `before` operands ahead of what it carries, and `after` behind that.
    fn of(c: &Call<'a, 'g>, before: usize, after: usize) -> Result<Self> {
        let inside = c.node.inside.as_deref().ok_or_else(|| call::missing("body"))?;
        let own = c.operands.len() - inside.captured;
        let fits = inside.network.inputs.len() == c.operands.len() && own >= before + after;
        ensure!(fits, Model, "its operands do not fit the inputs of its body");
        let carried = own - before - after;
        let results = inside.network.outputs.len();
        ensure!(
            results >= carried + before.min(1),
            Model,
            "its body has {results} results for {carried} carried values"
        );
        let typed = |index: usize| c.operand(index).map(|value| c.like(index, value));
        Ok(Self {
            inside,
            firsts: (before..before + carried).map(typed).collect::<Result<_>>()?,
            captured: (own..c.operands.len()).map(typed).collect::<Result<_>>()?,
        })
    }

    /// A placeholder for each carried value. One that the body hands on unchanged stays what it is, so that weights
    /// that travel this way are still constants.
    fn placeholders(&self, first_input: usize, first_output: usize) -> Vec<Typed<'g>> {
        let placeholder = |(index, &first): (usize, &Typed<'g>)| match self
            .inside
            .network
            .hands_on(first_input + index, first_output + index)
        {
            true => first,
            false => Typed { value: first.value.graph.input(&first.value.shape()), ..first },
        };
        self.firsts.iter().enumerate().map(placeholder).collect()
    }

    fn run(&self, c: &Call<'_, 'g>, inputs: &[&[Typed<'g>]], iteration: Value<'g>) -> Result<Vec<Typed<'g>>> {
        let iterations = [c.context.iterations, &[iteration]].concat();
        let context = Context { guard: c.guard, iterations: &iterations, ..*c.context };
        self.inside.network.call(c.graph, &[&inputs.concat()[..], &self.captured].concat(), &context)
    }

    /// The last carried values and the stacked results. `now` has what the body was given, and `results` what it made.
    fn close(&self, mut open: Loop<'g>, now: &[Typed<'g>], results: &[Typed<'g>]) -> Vec<Typed<'g>> {
        let (next, stacked) = results.split_at(now.len());
        let changing: Vec<_> = (0..now.len()).filter(|&index| now[index].value != self.firsts[index].value).collect();
        changing.iter().for_each(|&index| open.carry_as(now[index].value, self.firsts[index].value));
        let next: Vec<_> = changing.iter().map(|&index| next[index].value).collect();
        let kept: Vec<_> = stacked.iter().map(|result| result.value).collect();
        hoist(&mut open, &[&next[..], &kept].concat());
        let closed = open.close(&next, &kept);
        let mut lasts = self.firsts.clone();
        changing.iter().enumerate().for_each(|(number, &index)| lasts[index].value = closed.last(number));
        lasts
            .into_iter()
            .chain(stacked.iter().map(|&result| Typed { value: closed.each(result.value), ..result }))
            .collect()
    }

    /// What a loop of no iterations gives, if its body would stack `stacked`.
    fn untouched(&self, stacked: &[Typed<'g>]) -> Vec<Typed<'g>> {
        let empty = |&Typed { value, kind }: &Typed<'g>| Typed {
            value: value.graph.exact(&[&[0], &value.shape()[..]].concat(), Vec::new()),
            kind,
        };
        self.firsts.iter().copied().chain(stacked.iter().map(empty)).collect()
    }
}

pub(super) fn scan<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    ensure!(c.opset >= 9, Unsupported, "the Scan of opset 8 is not supported; export with a later opset");
    let scanned = c.count("num_scan_inputs")?;
    let parts = Parts::of(c, 0, scanned)?;
    let carried = parts.firsts.len();
    let entry = |name: &str, index: usize| c.ints(name).and_then(|list| list.get(index).copied()).unwrap_or(0);
    let directed = |x: Value<'g>, direction: i64| match x.dim(0) {
        len @ 2.. if direction != 0 => x.slice(0, len - 1, -1, len),
        _ => x,
    };
    let mut sequences = Vec::new();
    for index in 0..scanned {
        let x = c.operand(carried + index)?;
        let axis = call::axis(entry("scan_input_axes", index), x.rank())?;
        sequences.push(directed(x.move_axis(axis, 0), entry("scan_input_directions", index)));
    }
    let count = sequences[0].dim(0);
    let mut open = Loop::new(c.graph, count, false);
    let iteration = open.item(iterations(c, count)?);
    let item = |(index, &sequence): (usize, &Value<'g>)| c.like(carried + index, open.item(sequence));
    let items: Vec<_> = sequences.iter().enumerate().map(item).collect();
    let now = parts.placeholders(0, 0);
    let results = parts.run(c, &[&now, &items], iteration)?;
    let mut results = if count == 0 { parts.untouched(&results[carried..]) } else { parts.close(open, &now, &results) };
    for (index, result) in results[carried..].iter_mut().enumerate() {
        let axis = call::axis(entry("scan_output_axes", index), result.value.rank())?;
        result.value = directed(result.value, entry("scan_output_directions", index)).move_axis(0, axis);
    }
    Ok(results)
}

/// A Loop becomes the loop primitive. One whose shapes change from one iteration to the next is unrolled instead.
pub(super) fn counted<'g>(c: &Call<'_, 'g>) -> Result<Vec<Typed<'g>>> {
    let parts = Parts::of(c, 2, 0)?;
    let known = |index: usize| match c.optional(index) {
        Some(value) if !value.is_constant() => Err(ends_on_a_value()),
        _ => c.single(index),
    };
    let most = known(0)?.map(|count| count.max(0.0) as usize);
    let starts = known(1)?;
    let end = End { most: if starts == Some(0.0) { Some(0) } else { most }, heeds_condition: starts.is_some() };
    ensure!(
        end.most.is_some() || end.heeds_condition,
        Model,
        "it has neither a count nor a condition, so it never ends"
    );
    let why_not = match rolled(c, &parts, end).and_then(|results| c.graph.check().map(|()| results)) {
        Ok(results) => return Ok(results),
        Err(error) => error,
    };
    c.graph.check().ok();
    unrolled(c, &parts, end)?.ok_or(why_not)
}

/// When a Loop ends.
#[derive(Clone, Copy)]
struct End {
    most: Option<usize>,
    heeds_condition: bool,
}

fn ends_on_a_value() -> Error {
    error!(
        Unsupported,
        "it ends on a value that the model computes, so its length is not known when a step is compiled"
    )
    .hint("export the model with a fixed number of iterations")
}

fn iterations<'g>(c: &Call<'_, 'g>, count: usize) -> Result<Value<'g>> {
    ensure!(count <= limits::ITERATIONS, Limit, "{count} iterations are past the limit of {}", limits::ITERATIONS);
    Ok(c.graph.range(size(count as i64)?))
}

/// What a Loop's body takes before the carried values: the iteration's number, and a condition that holds.
fn leading(iteration: Value) -> [Typed; 2] {
    [Typed { value: iteration, kind: Kind::Integer }, Typed { value: iteration.graph.scalar(1.0), kind: Kind::Boolean }]
}

fn rolled<'g>(c: &Call<'_, 'g>, parts: &Parts<'_, 'g>, end: End) -> Result<Vec<Typed<'g>>> {
    let iteration = c.graph.input(&[]);
    let mut now = parts.placeholders(2, 1);
    let results = parts.run(c, &[&leading(iteration), &now], iteration)?;
    let (condition, results) = (results[0].value, &results[1..]);
    let counters = Counters::among(iteration, &parts.firsts, &now, results);
    let condition = Some(condition).filter(|_| end.heeds_condition);
    let (count, histories) = counters.run(c, condition, end.most)?;
    if count == 0 {
        return Ok(parts.untouched(&results[now.len()..]));
    }
    let mut open = Loop::new(c.graph, count, false);
    open.item_as(iteration, iterations(c, count)?);
    let mut lasts = Vec::new();
    for (counter, history) in counters.list.iter().zip(histories) {
        let shape = counter.now.shape();
        let history = c.graph.exact(&[&[count + 1], &shape[..]].concat(), history);
        open.item_as(counter.now, history.narrow(0, 0, count));
        lasts.push((counter.index, history.narrow(0, count, 1).reshape(&shape)));
        // The loop itself no longer carries it.
        now[counter.index] = parts.firsts[counter.index];
    }
    let mut results = parts.close(open, &now, results);
    lasts.into_iter().for_each(|(index, last)| results[index].value = last);
    Ok(results)
}

/// The carried integers that follow from constants alone.
struct Counters<'g> {
    iteration: Value<'g>,
    list: Vec<Counter<'g>>,
}

#[derive(Clone, Copy)]
struct Counter<'g> {
    /// Its place among the carried values.
    index: usize,
    first: Value<'g>,
    now: Value<'g>,
    next: Value<'g>,
}

impl<'g> Counters<'g> {
    fn among(iteration: Value<'g>, firsts: &[Typed<'g>], now: &[Typed<'g>], next: &[Typed<'g>]) -> Self {
        let counter = |index: usize| Counter {
            index,
            first: firsts[index].value,
            now: now[index].value,
            next: next[index].value,
        };
        let could_count = |&Counter { index, first, now, next }: &Counter| {
            let is_small = first.len() <= COUNTER_LEN && next.shape() == first.shape();
            firsts[index].kind != Kind::Float && first.is_constant() && now != first && is_small
        };
        let mut counters = Self { iteration, list: (0..now.len()).map(counter).filter(could_count).collect() };
        while let Some(place) = counters.list.iter().position(|counter| !counters.decide(counter.next)) {
            counters.list.remove(place);
        }
        counters
    }

    /// Whether `value` depends on nothing else.
    fn decide(&self, value: Value) -> bool {
        let own: HashSet<Id> = self.list.iter().map(|counter| counter.now.id).chain([self.iteration.id]).collect();
        let is_other_input = |id: &Id| matches!(value.graph.node(*id).op, Op::Input(_)) && !own.contains(id);
        !value.graph.reachable(&[value.id]).iter().any(is_other_input)
    }

    /// The number of iterations, and each counter's elements before each of them and after the last.
    fn run(&self, c: &Call, condition: Option<Value<'g>>, most: Option<usize>) -> Result<(usize, Vec<Vec<f64>>)> {
        let condition = condition.unwrap_or(self.iteration.graph.scalar(1.0));
        if !self.decide(condition) {
            return Err(ends_on_a_value());
        }
        if let (Some(true), [], Some(count)) = (decided(condition)?, &self.list[..], most) {
            return Ok((count, Vec::new()));
        }
        let mut histories = self.list.iter().map(|counter| call::known(counter.first)).collect::<Result<Vec<_>>>()?;
        let roots: Vec<_> = self.list.iter().map(|counter| counter.next).chain([condition]).collect();
        let nodes = condition.graph.reachable(&ids(&roots)).into_iter().map(|id| condition.graph.node(id).len().max(1));
        let work = nodes.sum::<usize>().div_ceil(64);
        let mut count = 0;
        while Some(count) != most {
            let within_limit = count < limits::ITERATIONS && c.context.spend(work);
            ensure!(within_limit, Limit, "it has not ended after {count} iterations, which is the limit");
            let latest = |(counter, history): (&Counter<'g>, &Vec<f64>)| {
                (counter.now, history[count * counter.now.len()..].to_vec())
            };
            let given: Vec<_> =
                self.list.iter().zip(&histories).map(latest).chain([(self.iteration, vec![count as f64])]).collect();
            let values = reference::evaluate(&roots, &given)?;
            histories.iter_mut().zip(&values).for_each(|(history, next)| history.extend(next));
            count += 1;
            if values[self.list.len()][0] == 0.0 {
                break;
            }
        }
        Ok((count, histories))
    }
}

/// `None` if that takes too many nodes.
fn unrolled<'g>(c: &Call<'_, 'g>, parts: &Parts<'_, 'g>, end: End) -> Result<Option<Vec<Typed<'g>>>> {
    /// What lowering one node costs, in the units of [`Context::spend`].
    const NODE_WORK: usize = 40;
    let mut now = parts.firsts.clone();
    let mut stacks: Vec<Vec<Typed>> = vec![Vec::new(); parts.inside.network.outputs.len() - 1 - now.len()];
    for count in 0..end.most.unwrap_or(usize::MAX) {
        if !c.context.spend(NODE_WORK * (parts.inside.network.nodes.len() + stacks.len() + 1)) {
            return Ok(None);
        }
        let iteration = c.graph.scalar(count as f64);
        let results = parts.run(c, &[&leading(iteration), &now], iteration)?;
        let (next, stacked) = results[1..].split_at(now.len());
        now = next.to_vec();
        stacks.iter_mut().zip(stacked).for_each(|(stack, &row)| stack.push(row));
        if end.heeds_condition && !decided(results[0].value)?.ok_or_else(ends_on_a_value)? {
            break;
        }
    }
    let stacked = |rows: &Vec<Typed<'g>>| {
        let row = |row: &Typed<'g>| row.value.reshape(&[&[1], &row.value.shape()[..]].concat());
        let first = *rows.first()?;
        Some(Typed { value: c.graph.concat(&rows.iter().map(row).collect::<Vec<_>>(), 0), ..first })
    };
    Ok(now.into_iter().map(Some).chain(stacks.iter().map(stacked)).collect())
}
