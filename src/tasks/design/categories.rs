//! Finds the features that are numbers, but that the model takes for the codes of categories.
//!
//! Every encoder, whatever its operators, comes down to comparing a feature with constants. A value between two codes
//! is then no category at all, and a search must not pick it.

use std::collections::BTreeMap;

use super::axis::{Axis, Nature};
use crate::error::{Result, excerpt};
use crate::graph::{Func, Graph, Op, Value, ids};
use crate::model::Model;
use crate::reference;
use crate::search::Monitor;
use crate::search::Signature;

/// Makes a choice among its codes of each variable that an encoder reads, or that the model reads in no other way.
pub(super) fn narrow(axes: &mut [Axis], model: &Model, signature: &Signature, monitor: &mut Monitor) -> Result<()> {
    let graph = Graph::new();
    let wanted = model.outputs().iter().filter(|output| output.is_floating()).map(|output| output.name());
    let (x, results) = signature.lower(&graph, model, &Vec::from_iter(wanted.take(1)))?;
    let nodes = graph.reachable(&ids(&results)).into_iter().map(|id| graph.value(id));
    for (at, named) in named_by_trees(x, nodes.clone()) {
        let Axis { seen, limits, .. } = &axes[at];
        let codes = if seen.is_empty() { with_unnamed(named, *limits) } else { seen.clone() };
        narrow_to(&mut axes[at], &codes, monitor)?;
    }
    let comparisons: Vec<_> = nodes.filter(|node| matches!(node.op(), Op::Map(Func::Equal))).collect();
    let mut features = compared_features(x, &comparisons);
    if features.is_empty() {
        return Ok(());
    }

    let usual = |(at, axis): (usize, &Axis)| features.get(&at).map_or(axis.limits[1], |feature| feature.codes[0]);
    let probe = Probe { x, comparisons, results, usual: axes.iter().enumerate().map(usual).collect() };
    for (&at, feature) in &mut features {
        if feature.meets_a_list || !probe.is_read_as_an_amount(at, &feature.codes) {
            feature.codes.iter_mut().for_each(|code| *code = probe.shortest(at, *code));
            narrow_to(&mut axes[at], &feature.codes, monitor)?;
        }
    }
    Ok(())
}

/// Runs the model with one feature at a time moved from a usual point.
struct Probe<'g> {
    x: Value<'g>,
    comparisons: Vec<Value<'g>>,
    results: Vec<Value<'g>>,
    usual: Vec<f64>,
}

impl<'g> Probe<'g> {
    fn input(&self, feature: usize, value: f64) -> (Value<'g>, Vec<f64>) {
        let mut point = self.usual.clone();
        point[feature] = value;
        (self.x, point)
    }

    fn outcomes(&self, feature: usize, value: f64) -> Option<Vec<Vec<f64>>> {
        reference::evaluate(&self.comparisons, &[self.input(feature, value)]).ok()
    }

    /// Whether the result follows the feature while every comparison keeps its outcome. A comparison that holds may
    /// hide that, as it does where a quantile transformer treats its ends apart, so values between codes are tried too.
    fn is_read_as_an_amount(&self, feature: usize, codes: &[f64]) -> bool {
        let first = codes[0];
        let last = codes[codes.len() - 1];
        let values = [0.0, 0.2764, 0.7236, 1.0].map(|share| first + share * (last - first));
        values[..2].iter().filter_map(|&held| self.outcomes(feature, held)).any(|outcomes| {
            let bits_at = |value| {
                let mut given = Vec::from_iter(self.comparisons.iter().copied().zip(outcomes.clone()));
                given.push(self.input(feature, value));
                let result = reference::evaluate(&self.results, &given).ok()?.concat();
                Some(Vec::from_iter(result.into_iter().map(f64::to_bits)))
            };
            let bits = values.map(bits_at);
            bits.iter().any(|other| *other != bits[0])
        })
    }

    /// The code as its author wrote it, such as 0.1 for 0.10000000149, if the model takes that for the same.
    fn shortest(&self, feature: usize, code: f64) -> f64 {
        let written = (code as f32).to_string().parse().unwrap_or(code);
        if written == code || self.outcomes(feature, written) == self.outcomes(feature, code) { written } else { code }
    }
}

/// A feature that is compared with several constants.
#[derive(Default)]
struct Compared {
    /// Those constants, in order.
    codes: Vec<f64>,
    /// Whether one node compares it with several, as an encoder does. It is then a category, whatever else reads it.
    meets_a_list: bool,
}

fn compared_features(x: Value, comparisons: &[Value]) -> BTreeMap<usize, Compared> {
    let mut features: BTreeMap<usize, Compared> = BTreeMap::new();
    for comparison in comparisons {
        let (constants, varying): (Vec<_>, Vec<_>) =
            comparison.operands().into_iter().partition(|operand| operand.is_constant());
        let (&[constants], &[varying]) = (&constants[..], &varying[..]) else { continue };
        let Ok(constants) = reference::constant(constants) else { continue };
        let mut first_codes = BTreeMap::new();
        for (at, code) in features_in(varying, x).into_iter().zip(constants).filter(|(_, code)| code.is_finite()) {
            let Some(at) = at else { continue };
            let feature = features.entry(at).or_default();
            feature.codes.push(code);
            feature.meets_a_list |= *first_codes.entry(at).or_insert(code) != code;
        }
    }
    for Compared { codes, .. } in features.values_mut() {
        codes.sort_by(f64::total_cmp);
        codes.dedup();
    }
    // One constant is a mark for missing values, or a plain test.
    features.retain(|_, feature| feature.codes.len() > 1);
    features
}

/// For each element of `value`, the feature of `x` that it is a copy of. It may be empty if there is none.
fn features_in(value: Value, x: Value) -> Vec<Option<usize>> {
    // An element that equals a feature at two such points is that feature, and the first point tells which.
    const MARKS: [f64; 2] = [1000.0, 5000.0];
    let marked = MARKS.map(|first| Vec::from_iter((0..x.len()).map(|at| first + at as f64)));
    // What fails at the marks lies behind another encoder, and so is no feature.
    let seen = marked.each_ref().map(|point| reference::evaluate(&[value], &[(x, point.clone())]));
    let [Ok(first), Ok(second)] = seen else { return Vec::new() };
    let feature = |(&a, &b): (&f64, &f64)| {
        let at = (a - MARKS[0]) as usize;
        (marked[0].get(at) == Some(&a) && marked[1][at] == b).then_some(at)
    };
    first[0].iter().zip(&second[0]).map(feature).collect()
}

/// For each feature that trees only ever ask to be one of some whole numbers, those numbers in order.
fn named_by_trees<'g>(x: Value<'g>, nodes: impl Iterator<Item = Value<'g>>) -> BTreeMap<usize, Vec<f64>> {
    let mut named: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
    let mut is_amount = vec![false; x.len()];
    for node in nodes {
        let Op::Trees(forest) = node.op() else { continue };
        let features = features_in(node.operand(0), x);
        for split in &forest.splits {
            let Some(&Some(at)) = features.get(split.feature as usize) else { continue };
            // A test for a set is a search through intervals between its members. Any other is open to one side.
            match [split.low, split.high] {
                ends if ends.iter().all(|end| end.fract() == 0.0) => named.entry(at).or_default().extend(ends),
                _ => is_amount[at] = true,
            }
        }
    }
    named.retain(|&at, _| !is_amount[at]);
    for codes in named.values_mut() {
        codes.sort_by(f64::total_cmp);
        codes.dedup();
    }
    named
}

/// Trees name only the categories on one side of a split. Where those are a fair part of the whole numbers within the
/// limits, the codes are counted through, and the others are categories too.
fn with_unnamed(named: Vec<f64>, [low, high]: [f64; 2]) -> Vec<f64> {
    let count = high.floor() - low.ceil() + 1.0;
    if count > 4.0 * (named.len() + 1) as f64 {
        return named;
    }
    (0..count as usize).map(|offset| low.ceil() + offset as f64).collect()
}

fn narrow_to(axis: &mut Axis, codes: &[f64], monitor: &mut Monitor) -> Result<()> {
    match &mut axis.nature {
        // What the user lists stands, since a category that the model does not know may be meant.
        Nature::Choice { is_ordered, .. } => *is_ordered = false,
        Nature::OneHot => {}
        Nature::Real | Nature::Integer { .. } if axis.limits[0] == axis.limits[1] => {}
        Nature::Real | Nature::Integer { .. } => {
            let name = axis.name.clone();
            *axis = Axis::among(&name, codes, axis.limits, false).map_err(|error| {
                error.at(format_args!("the variable `{name}`, which the model takes for a category"))
            })?;
            let options: Vec<_> = axis.options().iter().map(|option| option.0.to_string()).collect();
            let options = excerpt(&options.join("|"));
            monitor.notice(format_args!("the model takes `{name}` for a category, so it is one of {options}"));
        }
    }
    Ok(())
}
