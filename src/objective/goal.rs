//! A parsed goal, and its lowering to graph nodes.

use std::collections::{HashMap, HashSet};

use super::index::index;
use super::labels::Labels;
use super::syntax::{Function, Kind, Term, excerpt, parse};
use super::{channels_last, class_axis, class_scores, cross_entropy, gram, margin, tv};
use crate::error::{Error, Result, ensure, error};
use crate::graph::{Graph, Value};
use crate::reference;
use crate::tensor::Tensor;

/// What `cosine` takes for the length of a vector of zeros, as PyTorch does.
const SHORTEST: f64 = 1e-8;

#[derive(Clone, Debug)]
pub(crate) struct Goal {
    text: String,
    terms: Vec<Term>,
    /// The terms that are labels, with what they must hold. Lowering finds them.
    labels: Vec<(usize, Labels)>,
}

/// What the names in a goal stand for.
pub(crate) struct Scope<'a, 'g> {
    pub graph: &'g Graph,
    pub tensors: HashMap<&'a str, Value<'g>>,
    /// The model's outputs. Convolutions on the way there tell the layout of the tensors that they read.
    pub later: &'a [Value<'g>],
}

impl Goal {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self { terms: parse(text)?, text: text.into(), labels: Vec::new() })
    }

    /// The names that the goal reads, each once.
    pub fn names(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        names(&self.terms).filter(|&name| seen.insert(name)).collect()
    }

    /// Whether the goal needs [`Scope::later`].
    pub fn needs_layouts(&self) -> bool {
        self.terms.iter().any(|term| matches!(term.kind, Kind::Call(Function::Tv | Function::Gram)))
    }

    /// The goal's value, with no axes. Call [`check_labels`](Self::check_labels) afterwards.
    pub fn lower<'g>(&mut self, scope: &Scope<'_, 'g>) -> Result<Value<'g>> {
        let (value, labels) = self.evaluate(self.terms.len() - 1, scope)?;
        self.labels = labels;
        if value.len() != 1 {
            let error = error!(Goal, "the goal must come to one number, but it has shape {:?}", value.shape());
            return Err(error.hint(format_args!("reduce it, as in sum({})", excerpt(self.text.trim()))));
        }
        Ok(value.reshape(&[]))
    }

    /// Checks the labels that are made of numbers and of the arrays that `given` knows.
    pub fn check_labels<'a>(&self, given: impl Fn(&str) -> Option<&'a Tensor>) -> Result<()> {
        for &(last, labels) in &self.labels {
            let graph = Graph::new();
            let array = |name| Some((name, graph.constant(given(name)?)));
            let Some(tensors) = names(&self.terms[self.terms[last].first..=last]).map(array).collect() else {
                continue;
            };
            let (value, _) = self.evaluate(last, &Scope { graph: &graph, tensors, later: &[] })?;
            labels.check(&reference::constant(value)?).map_err(|error| self.locate(error, last + 1))?;
        }
        Ok(())
    }

    /// The value of the term at `last`, and the labels inside it.
    fn evaluate<'g>(&self, last: usize, scope: &Scope<'_, 'g>) -> Result<(Value<'g>, Vec<(usize, Labels)>)> {
        let (first, graph) = (self.terms[last].first, scope.graph);
        let (mut values, mut labels) = (Vec::<Value>::new(), Vec::new());
        for at in first..=last {
            let right = || values[at - 1 - first];
            let left = || values[self.terms[at - 1].first - 1 - first];
            let value = match self.terms[at].kind {
                Kind::Number(number) => Ok(graph.scalar(number)),
                Kind::Name(ref name) => named(scope, name),
                Kind::Negate => Ok(right().as_scalar().map_or(-right(), |x| graph.full(&right().shape(), -x))),
                Kind::Binary(operator) => Ok(binary(operator, left(), right())),
                Kind::Index(ref indices) => index(right(), indices),
                Kind::Call(function @ (Function::CrossEntropy | Function::Margin)) => {
                    let (rows, soft) = (class_scores(left()), function == Function::CrossEntropy);
                    classify(rows, right(), soft).map(|(loss, kind)| {
                        labels.push((at - 1, kind));
                        mean(loss)
                    })
                }
                Kind::Call(Function::Mse) => Ok(mean((left() - right()).square())),
                Kind::Call(Function::Cosine) => Ok(mean(cosine(left(), right()))),
                Kind::Call(function) => unary(function, right(), scope.later),
            };
            values.push(graph.check().and(value).map_err(|error| self.locate(error, at))?);
        }
        Ok((values[last - first], labels))
    }

    fn locate(&self, error: Error, term: usize) -> Error {
        error.at(format_args!("in the goal, `{}`", excerpt(&self.text[self.terms[term].span.clone()])))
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

fn binary<'g>(operator: char, a: Value<'g>, b: Value<'g>) -> Value<'g> {
    match operator {
        '+' => a + b,
        '-' => a - b,
        '*' => a * b,
        '/' => a / b,
        _ => a.pow(b),
    }
}

fn unary<'g>(function: Function, x: Value<'g>, later: &[Value<'g>]) -> Result<Value<'g>> {
    Ok(match function {
        Function::Sum => x.total(),
        Function::Mean => mean(x),
        Function::Max => x.maximum(&x.axes(0)).reshape(&[]),
        Function::Min => x.minimum(&x.axes(0)).reshape(&[]),
        Function::Abs => x.abs(),
        Function::Relu => x.relu(),
        Function::Sqrt => x.sqrt(),
        Function::Exp => x.exp(),
        Function::Log => x.log(),
        Function::Softmax => x.softmax(class_axis(&x.shape())),
        Function::Tv => mean(tv(channels_last(x, later)?)),
        Function::Gram => gram(channels_last(x, later)?),
        Function::CrossEntropy | Function::Margin | Function::Mse | Function::Cosine => {
            return Err(error!(Goal, "the function takes two arguments"));
        }
    })
}

/// The cross-entropy of each sample if `soft`, else its margin.
fn classify<'g>(rows: Value<'g>, labels: Value<'g>, soft: bool) -> Result<(Value<'g>, Labels)> {
    if rows.dim(rows.rank() - 1) < 2 {
        let error = error!(Shape, "scores of shape {:?} have only one class", rows.shape());
        return Err(error.hint("for a single score, use the score itself or `mse`"));
    }
    let (targets, kind) = Labels::targets(labels, rows, soft)?;
    Ok((if soft { cross_entropy(rows, targets) } else { margin(rows, targets) }, kind))
}

fn mean(x: Value) -> Value {
    x.mean(&x.axes(0)).reshape(&[])
}

/// The similarity of each sample. A vector is a single sample.
fn cosine<'g>(a: Value<'g>, b: Value<'g>) -> Value<'g> {
    let product = a * b;
    let axes = product.axes(usize::from(product.rank() > 1));
    let length = |x: Value<'g>| x.broadcast(&product.shape()).square().sum(&axes).safe_sqrt().max(SHORTEST);
    product.sum(&axes) / length(a) / length(b)
}
