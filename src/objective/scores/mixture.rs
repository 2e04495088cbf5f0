//! The logarithm of a mixture: sums, products and choices of softmaxes, sigmoids, masks and constants.
//!
//! It is taken term by term, so that a probability that underflows keeps its size and its gradient.

use super::head::{Bound, clipped, is_linear, is_selection, sigmoid_operand};
use super::walk;
use crate::autodiff::constants::{lowest, number};
use crate::graph::{Func, Op, Reduction, RowFunc, Value};
use crate::objective::logs::{log_add_exp, log_or_minus_infinity, log_sum_exp};

/// A clip this close to 0 or 1 is there to guard a logarithm, which needs no guard here.
const GUARD: f64 = 1.001e-3;

/// How far weights that should add up to 1 may miss it.
const ROUNDING: f64 = 1e-5;

/// The most products of a matrix product that are spelt out one by one.
const PRODUCTS: usize = 1 << 24;

/// A value that is not negative.
#[derive(Clone, Copy)]
pub(super) struct Mixture<'g> {
    pub log: Value<'g>,
    headroom: Option<Headroom<'g>>,
    pub parts: Parts,
}

/// How far a value lies below the most that it can be. For a probability `p` that is `1 − p`.
#[derive(Clone, Copy)]
struct Headroom<'g> {
    ceiling: f64,
    log: Value<'g>,
}

/// What a mixture is made of.
#[derive(Clone, Copy, Default)]
pub(super) struct Parts {
    pub softmax: bool,
    pub sigmoid: bool,
    /// A term is `1 − p`.
    pub complement: bool,
    /// A factor's sign is not known, so the logarithm is right only where the whole is not negative.
    pub assumed: bool,
}

impl Parts {
    fn with(self, other: Self) -> Self {
        Self {
            softmax: self.softmax || other.softmax,
            sigmoid: self.sigmoid || other.sigmoid,
            complement: self.complement || other.complement,
            assumed: self.assumed || other.assumed,
        }
    }
}

impl<'g> Mixture<'g> {
    pub fn of(scores: Value<'g>) -> Option<Self> {
        walk(scores, mixes, |y, operands: &[Option<Self>]| match operands {
            [] => Self::leaf(y),
            _ => Self::mixed(y, operands),
        })
    }

    /// `log(p / (1 − p))`, if the value is known to be a probability `p`.
    pub fn odds(self) -> Option<Value<'g>> {
        let headroom = self.headroom.filter(|headroom| (headroom.ceiling - 1.0).abs() < ROUNDING)?;
        Some(self.log - headroom.log)
    }

    fn leaf(y: Value<'g>) -> Option<Self> {
        let plain = Parts::default();
        let bounded = |ceiling, log| Some(Headroom { ceiling, log });
        let never = f64::NEG_INFINITY;
        if y.is_constant() {
            lowest(y).filter(|&lowest| lowest >= 0.0)?;
            let headroom = number(y).and_then(|number| bounded(number, y.graph.full(&y.shape(), never)));
            return Some(Self { log: y.log(), headroom, parts: plain });
        }
        if let Some(z) = sigmoid_operand(y) {
            let parts = Parts { sigmoid: true, ..plain };
            return Some(Self { log: -(-z).softplus(), headroom: bounded(1.0, -z.softplus()), parts });
        }
        Some(match y.op() {
            Op::Row(RowFunc::Softmax) => {
                let last = y.rank() - 1;
                let log = y.operand(0).log_softmax(last);
                // 1 − p cancels for the one class that may be near 1, so there the others are added up instead.
                let likely = y.greater(0.5);
                let others = log_sum_exp(likely.select(never, log), &[last]);
                let headroom = bounded(1.0, likely.select(others, (-likely.select(0.0, y)).log1p()));
                Self { log, headroom, parts: Parts { softmax: true, ..plain } }
            }
            Op::Map(Func::Exp) => {
                let softmax = y.operand(0).source().op() == Op::Row(RowFunc::LogSoftmax);
                Self { log: y.operand(0), headroom: None, parts: Parts { softmax, ..plain } }
            }
            Op::Map(func) if func.is_test() => {
                Self { log: y.select(0.0, never), headroom: bounded(1.0, y.select(never, 0.0)), parts: plain }
            }
            _ => return None,
        })
    }

    fn mixed(y: Value<'g>, operands: &[Option<Self>]) -> Option<Self> {
        let of = |x: Value<'g>| operands[y.operands().iter().position(|&operand| operand == x)?];
        if let Some((x, Bound::Lower(..=GUARD))) = clipped(y) {
            return of(x);
        }
        if let Some((x, Bound::Upper(bound))) = clipped(y)
            && (bound - 1.0).abs() <= GUARD
        {
            return of(x);
        }
        match (y.op(), operands) {
            (Op::Map(Func::Relu), &[x]) => x,
            (Op::Map(Func::Add), &[a, b]) if number(y.operand(0)) == Some(0.0) => a.and(b),
            (Op::Map(Func::Add), &[a, b]) if number(y.operand(1)) == Some(0.0) => b.and(a),
            (Op::Map(Func::Add), &[a, b]) => Some(a?.plus(b?)),
            (Op::Map(Func::Sub), &[_, b]) => b?.taken_from(number(y.operand(0))?),
            (Op::Map(func @ (Func::Mul | Func::Div)), &[a, b]) => Self::product(y, func, a, b),
            (Op::Map(Func::Max), &[a, b]) => Some(a?.joined(b?, |a, b| a.max(b))),
            (Op::Map(Func::Min), &[a, b]) => Some(a?.joined(b?, |a, b| a.min(b))),
            (Op::Map(Func::Select), &[_, a, b]) => Some(a?.joined(b?, |a, b| y.operand(0).select(a, b))),
            (Op::Map(Func::Sqrt), &[x]) => Some(x?.unbounded(|log| log * 0.5)),
            (Op::Map(Func::Pow), &[x, _]) => {
                let exponent = number(y.operand(1)).filter(|&exponent| exponent > 0.0)?;
                Some(x?.unbounded(|log| log * exponent))
            }
            (Op::MatMul, &[a, b]) => Some(a?.joined(b?, log_of_matrix_product)),
            (Op::Reduce { kind, axes }, &[x]) => {
                let axes: Vec<_> = axes.collect();
                let terms = (y.operand(0).len() / y.len()) as f64;
                Some(match kind {
                    Reduction::Sum => x?.linear(terms, |log| log_sum_exp(log, &axes)),
                    Reduction::Max => x?.unbounded(|log| log.maximum(&axes)),
                })
            }
            (Op::Concat(axis), _) => Self::concat(operands.iter().copied().collect::<Option<_>>()?, axis),
            (_, &[x]) => Some(x?.linear(1.0, |log| y.graph.copy(&y.node(), &[log]))),
            _ => None,
        }
    }

    /// The result of a linear map that multiplies the ceiling by `gain`, and does `on_log` to a logarithm.
    fn linear(self, gain: f64, on_log: impl Fn(Value<'g>) -> Value<'g>) -> Self {
        let headroom = self.headroom.map(|old| Headroom { ceiling: old.ceiling * gain, log: on_log(old.log) });
        Self { log: on_log(self.log), headroom, ..self }
    }

    fn unbounded(self, on_log: impl Fn(Value<'g>) -> Value<'g>) -> Self {
        Self { log: on_log(self.log), headroom: None, ..self }
    }

    fn joined(self, other: Self, on_logs: impl Fn(Value<'g>, Value<'g>) -> Value<'g>) -> Self {
        Self { log: on_logs(self.log, other.log), headroom: None, parts: self.parts.with(other.parts) }
    }

    fn plus(self, other: Self) -> Self {
        let sum = |(a, b): (Headroom<'g>, Headroom<'g>)| Headroom {
            ceiling: a.ceiling + b.ceiling,
            log: log_add_exp(a.log, b.log),
        };
        Self { headroom: self.headroom.zip(other.headroom).map(sum), ..self.joined(other, log_add_exp) }
    }

    fn taken_from(self, ceiling: f64) -> Option<Self> {
        let headroom = self.headroom.filter(|headroom| (headroom.ceiling - ceiling).abs() < ROUNDING)?;
        let parts = Parts { complement: true, ..self.parts };
        Some(Self { log: headroom.log, headroom: Some(Headroom { ceiling, log: self.log }), parts })
    }

    /// The product or the quotient `y`.
    fn product(y: Value<'g>, func: Func, a: Option<Self>, b: Option<Self>) -> Option<Self> {
        let scaled = |x: Option<Self>, gain: f64| Some(x?.linear(gain, |log| log + gain.ln()));
        let factor = |index| number(y.operand(index)).filter(|&factor| factor > 0.0);
        match (func, factor(0), factor(1)) {
            (Func::Mul, Some(gain), _) => return scaled(b, gain),
            (Func::Mul, _, Some(gain)) => return scaled(a, gain),
            (_, _, Some(divisor)) => return scaled(a, 1.0 / divisor),
            _ => a.or(b)?,
        };
        let assumed = |index| Self {
            log: log_or_minus_infinity(y.operand(index)),
            headroom: None,
            parts: Parts { assumed: true, ..Parts::default() },
        };
        let a = a.unwrap_or_else(|| assumed(0));
        let b = b.unwrap_or_else(|| assumed(1));
        Some(a.joined(b, |a, b| if func == Func::Mul { a + b } else { a - b }))
    }

    fn concat(pieces: Vec<Self>, axis: usize) -> Option<Self> {
        let first = pieces.first()?;
        let graph = first.log.graph;
        let logs: Vec<_> = pieces.iter().map(|piece| piece.log).collect();
        let headroom = first.headroom.and_then(|Headroom { ceiling, .. }| {
            let log = |piece: &Self| Some(piece.headroom.filter(|room| (room.ceiling - ceiling).abs() < ROUNDING)?.log);
            let logs = pieces.iter().map(log).collect::<Option<Vec<_>>>()?;
            Some(Headroom { ceiling, log: graph.concat(&logs, axis) })
        });
        let parts = pieces.iter().fold(Parts::default(), |parts, piece| parts.with(piece.parts));
        Some(Self { log: graph.concat(&logs, axis), headroom, parts })
    }
}

/// Whether the logarithm of `y` may follow from those of its operands.
fn mixes(y: Value) -> bool {
    match y.op() {
        Op::Map(Func::Div) => sigmoid_operand(y).is_none(),
        Op::Map(Func::Add | Func::Sub | Func::Mul | Func::Max | Func::Min | Func::Select) => true,
        Op::Map(Func::Relu | Func::Sqrt | Func::Pow) | Op::Reduce { .. } | Op::Concat(_) => true,
        Op::MatMul => {
            let reads_softmax = y.operands().iter().any(|x| x.source().op() == Op::Row(RowFunc::Softmax));
            reads_softmax && y.len().saturating_mul(y.operand(0).dim(y.rank() - 1)) <= PRODUCTS
        }
        op => is_selection(&op),
    }
}

/// `log(exp(a) @ exp(b))`
fn log_of_matrix_product<'g>(a: Value<'g>, b: Value<'g>) -> Value<'g> {
    let last = a.rank() - 1;
    let rows = a.reshape(&[a.shape(), vec![1]].concat());
    let columns = b.reshape(&[&b.shape()[..last - 1], &[1], &b.shape()[last - 1..]].concat());
    log_sum_exp(rows + columns, &[last]).reshape(&[&a.shape()[..last], &[b.dim(last)]].concat())
}

/// `logits`, where each logarithm of a mixture that they are a sum of is taken term by term.
pub(super) fn with_exact_logs(logits: Value) -> Value {
    walk(logits, is_linear, |y, operands: &[Value]| match y.op() {
        Op::Map(Func::Log) if !y.is_constant() => {
            Mixture::of(y.operand(0)).filter(|mixture| !mixture.parts.assumed).map_or(y, |mixture| mixture.log)
        }
        _ if operands.is_empty() => y,
        _ => y.graph.copy(&y.node(), operands),
    })
}
