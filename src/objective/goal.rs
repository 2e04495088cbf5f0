//! A parsed goal, and its lowering to graph nodes.

mod condition;

use std::collections::{HashMap, HashSet};

pub(crate) use condition::Relation;

use super::Remark;
use super::coverage::{Coverage, Operand};
use super::functions::{Argument, Site};
use super::index::index;
use super::labels::Labels;
use super::padding::Read;
use super::scope::Scope;
use super::signatures::Function;
use super::syntax::{Kind, Operator, Term, parse};
use super::tokens::{MASK, check_last_is_clear, own_positions, with_token_numbers};
use crate::error::{Error, Result, ensure, error, excerpt};
use crate::graph::{Graph, Value};
use crate::model::{IGNORED_LABEL, Model, POSITIONS, SAID, Stored};
use crate::reference;
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub(crate) struct Goal {
    text: String,
    terms: Vec<Term>,
    /// For each call on a model's scores, by its term, the classes that the model stores.
    classes: HashMap<usize, Stored>,
    /// Whether it reads a text model's mask through `last`, without naming it.
    reads_mask: bool,
    /// The names of a language model's tensors, which may hold padding.
    may_be_padded: HashSet<String>,
    /// The names of data, which the model does not compute from its texts.
    users_arrays: HashSet<String>,
    /// Whether the model's own `position_ids` count padding, which the goal's must not.
    recounts_positions: bool,
    found: Findings,
}

/// What lowering finds out about a goal.
#[derive(Clone, Debug, Default)]
struct Findings {
    /// The terms that are labels, with what they must hold.
    labels: Vec<(usize, Labels)>,
    /// The terms that must not meet padding.
    reads: Vec<(usize, Read)>,
    remarks: Vec<Remark>,
}

impl Goal {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self {
            terms: parse(text)?,
            text: text.into(),
            classes: HashMap::new(),
            reads_mask: false,
            may_be_padded: HashSet::new(),
            users_arrays: HashSet::new(),
            recounts_positions: false,
            found: Findings::default(),
        })
    }

    /// Parses a goal over the tensors of `model`, whose tokens and classes it may name.
    pub fn for_model(text: &str, model: &Model) -> Result<Self> {
        let mut goal = Self::parse(&with_token_numbers(text, model)?)?.with_classes_of(model);
        let takes_texts = model.input("input_ids").is_ok();
        for term in &mut goal.terms {
            match &mut term.kind {
                Kind::Call(call) if call.signature.function == Function::Last => {
                    goal.reads_mask = model.input(MASK).is_ok();
                }
                Kind::Call(call) if takes_texts => call.ignore_index = call.ignore_index.or(Some(IGNORED_LABEL)),
                Kind::Name(name) if name == SAID || !model.has_tensor(name) => {
                    goal.users_arrays.insert(name.clone());
                }
                Kind::Name(name) if name != MASK && model.predicts_next_token() && model.input(MASK).is_ok() => {
                    goal.recounts_positions |= name == POSITIONS && model.input(POSITIONS).is_err();
                    goal.may_be_padded.insert(name.clone());
                }
                _ => {}
            }
        }
        Ok(goal)
    }

    /// The same as the new value of the tensor `target`, which it then reads as the model has it.
    pub(super) fn assigned_to(self, target: &str) -> Self {
        Self { recounts_positions: self.recounts_positions && target != POSITIONS, ..self }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Makes `cross_entropy` and `margin` mean by a class what `model` does: a label is the value that it stores, and
    /// an output that disagrees with its own label gives way to the scores that decide it.
    pub fn with_classes_of(mut self, model: &Model) -> Self {
        for at in 0..self.terms.len() {
            let Kind::Call(call) = &self.terms[at].kind else { continue };
            let function = call.signature.function;
            if !matches!(function, Function::CrossEntropy | Function::Margin) {
                continue;
            }
            let labels = self.terms[at - 1].first;
            let first = self.terms[at].first;
            for term in &mut self.terms[first..labels] {
                if let Kind::Name(name) = &mut term.kind
                    && model.has_tensor(name)
                {
                    self.classes.extend(model.stored_classes(name).map(|stored| (at, stored.clone())));
                    if let Some(deciding) = model.scores_in_place_of(name, function == Function::CrossEntropy) {
                        *name = deciding.into();
                    }
                }
            }
        }
        self
    }

    /// Whether a label in the goal means another class than the one at that place among the scores.
    pub fn has_renumbered_classes(&self) -> bool {
        self.classes.values().any(Stored::are_renumbered)
    }

    /// The names that the goal reads, each once.
    pub fn names(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let mask = (self.reads_mask || self.recounts_positions).then_some(MASK);
        names(&self.terms).chain(mask).filter(|&name| seen.insert(name)).collect()
    }

    /// Whether the goal needs [`Scope::later`].
    pub fn needs_layouts(&self) -> bool {
        let on_pictures = |function| matches!(function, Function::Tv | Function::Gram | Function::Resize);
        self.terms.iter().any(|term| matches!(&term.kind, Kind::Call(call) if on_pictures(call.signature.function)))
    }

    /// How the goal was read where it could be read in several ways. Lowering finds that out.
    pub fn remarks(&self) -> &[Remark] {
        &self.found.remarks
    }

    /// The goal's value, with no axes. Call [`check_labels`](Self::check_labels) afterwards.
    pub fn lower<'g>(&mut self, scope: &Scope<'_, 'g>) -> Result<Value<'g>> {
        let value = self.lower_tensor(scope)?;
        if value.len() != 1 {
            let error = error!(Goal, "the goal must come to one number, but it has shape {:?}", value.shape());
            return Err(error.hint(format_args!("reduce it, as in sum({})", excerpt(self.text.trim()))));
        }
        Ok(value.reshape(&[]))
    }

    /// [`lower`](Self::lower), for an expression of any shape.
    pub fn lower_tensor<'g>(&mut self, scope: &Scope<'_, 'g>) -> Result<Value<'g>> {
        let (value, found) = self.evaluate(self.terms.len() - 1, scope)?;
        self.found = found;
        Ok(value)
    }

    /// Checks the labels that are made of numbers and of the arrays that `given` knows, and that no padding is taken
    /// for a part of a text.
    pub fn check_labels<'a>(&self, given: impl Fn(&str) -> Option<&'a Tensor>) -> Result<()> {
        check_last_is_clear(given(SAID).filter(|_| self.takes_last()))?;
        for (term, read) in &self.found.reads {
            given(MASK).map_or(Ok(()), |mask| read.check(mask, self.place_of(*term)))?;
        }
        for &(last, ref labels) in &self.found.labels {
            let graph = Graph::new();
            let array = |name| Some((name, graph.constant(given(name)?)));
            let Some(tensors) = names(&self.terms[self.terms[last].first..=last]).map(array).collect() else {
                continue;
            };
            let (value, _) = self.evaluate(last, &Scope { graph: &graph, tensors, later: &[], start: None })?;
            labels.check(&reference::constant(value)?).map_err(|error| self.locate(error, last + 1))?;
        }
        Ok(())
    }

    pub(super) fn takes_last(&self) -> bool {
        self.terms
            .iter()
            .any(|term| matches!(&term.kind, Kind::Call(call) if call.signature.function == Function::Last))
    }

    /// Whether lowering may find that it reads particular tokens, or sums over them.
    pub(super) fn may_read_padding(&self) -> bool {
        let picks_or_sums =
            |term: &Term| matches!(term.kind, Kind::Index(_) | Kind::Call(_) | Kind::Binary(Operator::MatMul));
        !self.may_be_padded.is_empty() && self.terms.iter().any(picks_or_sums)
    }

    /// `value`, from a step that fails if the goal takes what `mask` pads for a part of a text. This is for an
    /// expression within a model, where the mask's numbers are not known.
    pub(super) fn unless_padded<'g>(&self, value: Value<'g>, mask: Value<'g>) -> Value<'g> {
        let promised =
            |(term, read): &(usize, Read)| read.promised(mask, format!("`{}`", excerpt(self.text_of(*term))));
        self.found.reads.iter().filter_map(promised).fold(value, |value, zero| value + zero)
    }

    /// What the tensor `name` holds of a batch of texts.
    fn coverage_of(&self, name: &str, shape: &[usize]) -> Coverage {
        match name {
            MASK => Coverage::of_mask(shape),
            _ if self.may_be_padded.contains(name) => Coverage::of_tensor(shape),
            _ if self.users_arrays.contains(name) => Coverage::of_users_array(),
            _ => Coverage::default(),
        }
    }

    /// The value of the term at `last`.
    fn evaluate<'g>(&self, last: usize, scope: &Scope<'_, 'g>) -> Result<(Value<'g>, Findings)> {
        let mut found = Findings::default();
        let mut stack: Vec<Argument> = Vec::new();
        let mut coverages: Vec<Operand> = Vec::new();
        for at in self.terms[last].first..=last {
            let kind = &self.terms[at].kind;
            let arguments = stack.split_off(stack.len() - kind.operands());
            let classes = self.classes.get(&at);
            let mut site = Site { scope, text: self.text_of(at), classes, remarks: &mut found.remarks, labels: None };
            let value = match kind {
                Kind::Number(number) => Ok(scope.graph.scalar(*number)),
                Kind::Name(name) if name == POSITIONS && self.recounts_positions => {
                    named(scope, name).and_then(|positions| Ok(own_positions(positions, named(scope, MASK)?)))
                }
                Kind::Name(name) => named(scope, name),
                Kind::Negate => Ok(negated(arguments[0].value)),
                Kind::Binary(operator) => Ok(site.binary(*operator, arguments[0].value, arguments[1].value)),
                Kind::Index(indices) => index(arguments[0].value, indices),
                Kind::List(_) => stacked(&arguments),
                Kind::Call(call) => site.call(call, &arguments),
            };
            let labels = site.labels;
            found.labels.extend(labels.map(|labels| (arguments[1].term, labels)));
            let value = scope.graph.check().and(value).map_err(|error| self.locate(error, at))?;
            let operands = coverages.split_off(stack.len());
            let (coverage, reads) = match kind {
                Kind::Name(name) => (self.coverage_of(name, &value.shape()), Vec::new()),
                _ => Coverage::after(kind, &operands, &value.shape())?,
            };
            found.reads.extend(reads.into_iter().map(|read| (at, read)));
            coverages.push(Operand { shape: value.shape(), coverage });
            stack.push(Argument { value, term: at, text: self.text_of(at) });
        }
        Ok((stack[0].value, found))
    }

    fn text_of(&self, term: usize) -> &str {
        &self.text[self.terms[term].span.clone()]
    }

    fn locate(&self, error: Error, term: usize) -> Error {
        error.at(self.place_of(term))
    }

    fn place_of(&self, term: usize) -> String {
        format!("in the goal, `{}`", excerpt(self.text_of(term)))
    }
}

fn names(terms: &[Term]) -> impl Iterator<Item = &str> {
    terms.iter().filter_map(|term| if let Kind::Name(name) = &term.kind { Some(name.as_str()) } else { None })
}

fn named<'g>(scope: &Scope<'_, 'g>, name: &str) -> Result<Value<'g>> {
    let value = *scope.tensors.get(name).ok_or_else(|| error!(UnknownTensor, "there is no such tensor"))?;
    ensure!(value.len() > 0, Shape, "shape {:?} has no elements", value.shape());
    Ok(value)
}

/// A negative number stays a plain number, which an exponent or a bound is recognised by.
fn negated(x: Value) -> Value {
    x.as_scalar().map_or_else(|| -x, |number| x.graph.full(&x.shape(), -number))
}

/// The items of a list, along a new first axis.
fn stacked<'g>(items: &[Argument<'_, 'g>]) -> Result<Value<'g>> {
    let graph = items[0].value.graph;
    let shape = items[0].value.shape();
    if let Some(odd) = items.iter().map(|item| item.value.shape()).find(|other| *other != shape) {
        return Err(error!(Shape, "a list's items must have one shape, but these have {shape:?} and {odd:?}"));
    }
    let numbers = items.iter().map(|item| item.value.as_scalar().filter(|_| shape.is_empty()));
    if let Some(numbers) = numbers.collect() {
        return Ok(graph.exact(&[items.len()], numbers));
    }
    let rows: Vec<_> = items.iter().map(|item| item.value.reshape(&[&[1], &shape[..]].concat())).collect();
    Ok(graph.concat(&rows, 0))
}
