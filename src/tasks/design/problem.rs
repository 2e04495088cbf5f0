//! The model, the goals and the conditions as one function of a design.

use std::ops::Range;

use super::Design;
use super::axis::MISSING;
use super::scope::{Names, Values};
use super::space::Space;
use super::trees::Trees;
use super::wording::Wording;
use crate::error::{Error, Result, ensure, excerpt};
use crate::graph::{Graph, Value};
use crate::objective::{Goal, Relation, Scope};
use crate::search::trees::has_trees;
use crate::search::{Function, Monitor};

/// The most conditions, with each element of an array as one.
const CONDITIONS: usize = 1000;

/// Without names for them, the outputs are shown only if they are this few.
const SHOWN: usize = 32;

/// Where a strict inequality's sides are equal, the search counts it as missed by this share of its spread.
pub(super) const TIE: f64 = 1e-2;

/// What a search's results are: the goals, then the excesses and, if the problem reads trees, the sizes.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub goals: usize,
    pub relations: &'a [Relation],
    /// For each condition. It is empty if the problem reads none.
    pub reads_trees: &'a [bool],
}

/// Each element of a condition on arrays is a condition of its own here.
pub(super) struct Problem<'g> {
    /// From a design as it is written to the four parts below.
    pub function: Function<'g>,
    /// From a design as the search holds it to the first two parts.
    pub searched: Function<'g>,
    /// Each with the sign that makes it one to minimise.
    pub goals: Range<usize>,
    /// By how much each condition fails: at most 0 where an inequality holds, and 0 where an equality does.
    pub excesses: Range<usize>,
    /// The sum of the magnitudes of each condition's terms.
    pub sizes: Range<usize>,
    pub outputs: Range<usize>,
    pub relations: Vec<Relation>,
    /// For each condition, whether it reads anything but the variables.
    pub reads_model: Vec<bool>,
    pub wordings: Vec<Wording>,
    pub output_names: Vec<String>,
    /// If a goal or a condition reads any.
    pub trees: Option<Trees<'g>>,
}

impl<'g> Problem<'g> {
    /// `rows` are those that designs should be near. Only they can bring [`MISSING`] into a design.
    pub fn new(
        graph: &'g Graph,
        design: &Design,
        space: &Space,
        rows: &[Vec<f64>],
        monitor: &mut Monitor,
    ) -> Result<Self> {
        let within = |text: &str| {
            let shown = format!("`{}`", excerpt(text));
            move |error: Error| error.at(&shown)
        };
        let texts: Vec<&str> =
            design.goals.iter().map(|goal| &goal.0).chain(&design.options.subject_to).map(String::as_str).collect();
        let mut names = Names::new(design, space)?;
        let mut parsed = texts.iter().map(|text| names.read(text).map_err(within(text))).collect::<Result<Vec<_>>>()?;
        names.check_data(&parsed)?;
        let Values { x, result, by_name } = names.lower(graph)?;
        let scope = Scope { graph, tensors: by_name, later: &[], start: None };

        let goals = design.goals.len();
        let mut results = Vec::new();
        let mut conditions = Conditions::default();
        for (place, (goal, text)) in parsed.iter_mut().zip(&texts).enumerate() {
            match design.goals.get(place) {
                Some((_, sign)) => results.push(goal.lower(&scope).map_err(within(text))? * *sign),
                None => {
                    let reads_model = names.reads_model(goal);
                    conditions.add(text, goal, &scope, reads_model).map_err(within(text))?;
                }
            }
            goal.check_labels(|name| design.given.get(name)).map_err(within(text))?;
            goal.remarks().iter().for_each(|remark| monitor.remark(remark));
        }
        results.extend(&conditions.excesses);
        let written = graph.input(&x.shape());
        let shifted = graph.input(&x.shape());
        let has_gaps = rows.iter().any(|row| row.contains(&MISSING));
        let at = |point: Value<'g>, results: &[Value<'g>]| {
            let point = if has_gaps { point.equal(MISSING).select(f64::NAN, point) } else { point };
            graph.substitute(results, &[(x, point)])
        };
        let origins = space.axes.iter().map(|axis| axis.origin).collect();
        let unshifted = shifted + graph.exact(&x.shape(), origins);
        let searched = Function::new(shifted, &at(unshifted, &results))?;
        results.extend(&conditions.sizes);
        let trees = has_trees(searched.y).then(|| {
            Trees::new(Function::new(shifted, &at(unshifted, &results))?, conditions.reads_trees, space, rows)
        });
        let output_names = match (design.options.outputs.len(), result.len()) {
            (0, 1) => vec![names.result.into()],
            (0, len @ ..=SHOWN) => (0..len).map(|index| format!("{}[{index}]", names.result)).collect(),
            _ => design.options.outputs.clone(),
        };
        results.push(result.narrow(0, 0, output_names.len()));

        let [first, second, third] = [0, 1, 2].map(|parts| goals + parts * conditions.relations.len());
        Ok(Self {
            function: Function::new(written, &at(written, &results))?,
            searched,
            goals: 0..first,
            excesses: first..second,
            sizes: second..third,
            outputs: third..third + output_names.len(),
            relations: conditions.relations,
            reads_model: conditions.reads_model,
            wordings: conditions.wordings,
            output_names,
            trees: trees.transpose()?,
        })
    }

    pub fn terms(&self) -> Terms<'_> {
        let reads_trees = self.trees.as_ref().map_or(&[][..], |trees| &trees.are_read);
        Terms { goals: self.goals.len(), relations: &self.relations, reads_trees }
    }

    /// By how much a condition fails for these `results`, which is 0 where it holds and infinite for NaN.
    pub fn shortfall<T: Copy + Into<f64>>(&self, results: &[T], condition: usize) -> f64 {
        match results[self.excesses.start + condition].into() {
            excess if excess.is_nan() => f64::INFINITY,
            excess if self.is_equality(condition) => excess.abs(),
            excess => excess.max(0.0),
        }
    }

    /// Whether a condition is strict, and its sides are equal for these `results`.
    pub fn is_tied<T: Copy + Into<f64>>(&self, results: &[T], condition: usize) -> bool {
        self.relations[condition] == Relation::Below && results[self.excesses.start + condition].into() == 0.0
    }

    pub fn is_equality(&self, condition: usize) -> bool {
        self.relations[condition] == Relation::Equal
    }

    /// The numbers of the conditions.
    pub fn conditions(&self) -> Range<usize> {
        0..self.relations.len()
    }
}

/// The conditions so far.
#[derive(Default)]
struct Conditions<'g> {
    /// These three have an entry for each that was written, and the others one for each element.
    wordings: Vec<Wording>,
    excesses: Vec<Value<'g>>,
    sizes: Vec<Value<'g>>,
    relations: Vec<Relation>,
    reads_model: Vec<bool>,
    reads_trees: Vec<bool>,
}

impl<'g> Conditions<'g> {
    fn add(&mut self, text: &str, goal: &mut Goal, scope: &Scope<'_, 'g>, reads_model: bool) -> Result<()> {
        let condition = goal.lower_condition(scope)?;
        let excess = condition.excess;
        let first = self.relations.len();
        let count = first + excess.len();
        ensure!(count > first, Goal, "it has no elements, and so asks for nothing");
        ensure!(count <= CONDITIONS, Limit, "{count} elements of conditions are past the limit of {CONDITIONS}");
        self.wordings.push(Wording { text: text.trim().into(), shape: excess.shape(), conditions: first..count });
        self.excesses.push(excess);
        self.sizes.push(condition.size);
        self.relations.resize(count, condition.relation);
        self.reads_model.resize(count, reads_model);
        self.reads_trees.resize(count, has_trees(excess));
        Ok(())
    }
}
