//! Element-wise arithmetic with numpy's broadcasting, and reductions.

use super::{Func, Graph, Op, Reduction, Value};
use crate::error::error;
use crate::order::Order;
use crate::tensor::broadcast;

/// A value or a plain number.
pub(crate) trait Operand<'g> {
    fn value(self, graph: &'g Graph) -> Value<'g>;
}

impl<'g> Operand<'g> for Value<'g> {
    fn value(self, _: &'g Graph) -> Value<'g> {
        self
    }
}

impl<'g> Operand<'g> for f64 {
    fn value(self, graph: &'g Graph) -> Value<'g> {
        graph.scalar(self)
    }
}

impl Graph {
    /// Applies `func` after broadcasting its operands to one shape.
    pub fn map<'g>(&'g self, func: Func, operands: &[Value<'g>]) -> Value<'g> {
        let mut shape = operands[0].shape();
        for other in operands[1..].iter().map(|operand| operand.shape()) {
            let Some(both) = broadcast(&shape, &other) else {
                return operands[0].misfit(error!(Shape, "shapes {shape:?} and {other:?} do not broadcast"));
            };
            shape = both;
        }
        let operands: Vec<_> = operands.iter().map(|operand| operand.broadcast(&shape)).collect();
        self.apply(Op::Map(func), &operands)
    }
}

macro_rules! unary {
    ($($name:ident $func:ident),*) => {$(
        pub fn $name(self) -> Self {
            self.graph.map(Func::$func, &[self])
        }
    )*};
}

macro_rules! binary {
    ($($name:ident $func:ident),*) => {$(
        pub fn $name(self, other: impl Operand<'g>) -> Self {
            self.graph.map(Func::$func, &[self, other.value(self.graph)])
        }
    )*};
}

impl<'g> Value<'g> {
    unary!(abs Abs, sign Sign, floor Floor, round Round, sqrt Sqrt, exp Exp, expm1 Expm1, log Log, log1p Log1p);
    unary!(sin Sin, cos Cos, atan Atan, tanh Tanh, erf Erf, sigmoid Sigmoid, softplus Softplus, relu Relu);
    unary!(non_finite NonFinite);
    binary!(max Max, min Min, less Less, less_or_equal LessOrEqual, equal Equal, gate Gate, random Random);
    binary!(quotient Quotient, straight_through StraightThrough);

    pub fn greater(self, other: impl Operand<'g>) -> Self {
        other.value(self.graph).less(self)
    }

    pub fn greater_or_equal(self, other: impl Operand<'g>) -> Self {
        other.value(self.graph).less_or_equal(self)
    }

    /// `yes` where this value is not 0, else `no`.
    pub fn select(self, yes: impl Operand<'g>, no: impl Operand<'g>) -> Self {
        self.graph.map(Func::Select, &[self, yes.value(self.graph), no.value(self.graph)])
    }

    /// The gradient passes where the value lies within the bounds, the bounds included.
    pub fn clamp(self, low: impl Operand<'g>, high: impl Operand<'g>) -> Self {
        let (low, high) = (low.value(self.graph), high.value(self.graph));
        let raised = self.less(low).select(low, self);
        raised.greater(high).select(high, raised)
    }

    pub fn square(self) -> Self {
        self * self
    }

    /// Common constant exponents become products and roots, which are faster and more exact.
    pub fn pow(self, exponent: impl Operand<'g>) -> Self {
        let exponent = exponent.value(self.graph);
        let general = self.graph.map(Func::Pow, &[self, exponent]);
        let plain = match exponent.as_scalar() {
            Some(0.0) => self.graph.scalar(1.0),
            Some(0.5) => self.sqrt(),
            Some(1.0) => self,
            Some(2.0) => self.square(),
            Some(3.0) => self.square() * self,
            Some(4.0) => self.square().square(),
            Some(-0.5) => 1.0 / self.sqrt(),
            Some(-1.0) => 1.0 / self,
            _ => general,
        };
        plain.broadcast(&general.shape())
    }

    /// A square root whose slope at 0 is 0, as a norm needs.
    pub fn safe_sqrt(self) -> Self {
        let zero = self.equal(0.0);
        zero.select(0.0, zero.select(1.0, self).sqrt())
    }

    pub fn detach(self) -> Self {
        self.graph.apply(Op::Detach, &[self])
    }

    /// Reduces `axes` to length 1, one run of neighbouring axes at a time, the longest first.
    pub fn reduce(self, kind: Reduction, axes: &[usize]) -> Self {
        let shape = self.shape();
        if let Some(axis) = axes.iter().find(|&&axis| axis >= shape.len()) {
            return self.misfit(error!(Shape, "shape {shape:?} has no axis {axis}"));
        }
        let mut runs: Vec<std::ops::Range<usize>> = Vec::new();
        for axis in (0..shape.len()).filter(|axis| axes.contains(axis) && shape[*axis] != 1) {
            match runs.last_mut() {
                Some(run) if shape[run.end..axis].iter().all(|&len| len == 1) => run.end = axis + 1,
                _ => runs.push(axis..axis + 1),
            }
        }
        runs.order_by_key(|run| std::cmp::Reverse(shape[run.clone()].iter().product::<usize>()));
        runs.into_iter().fold(self, |x, axes| self.graph.apply(Op::Reduce { kind, axes }, &[x]))
    }

    /// Like every reduction, it keeps the axes, at length 1.
    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Sum, axes)
    }

    pub fn mean(self, axes: &[usize]) -> Self {
        let total = self.sum(axes);
        total / (self.len() as f64 / total.len().max(1) as f64)
    }

    /// Tied maxima share the gradient.
    pub fn maximum(self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Max, axes)
    }

    pub fn minimum(self, axes: &[usize]) -> Self {
        -(-self).maximum(axes)
    }

    /// Every axis from `first` on: `x.sum(&x.axes(1))` sums each sample.
    pub fn axes(self, first: usize) -> Vec<usize> {
        (first..self.rank()).collect()
    }

    /// The sum of all elements, with no axes.
    pub fn total(self) -> Self {
        self.sum(&self.axes(0)).reshape(&[])
    }
}

macro_rules! operators {
    ($($func:ident $method:ident),*) => {$(
        impl<'g, T: Operand<'g>> std::ops::$func<T> for Value<'g> {
            type Output = Value<'g>;

            fn $method(self, other: T) -> Value<'g> {
                self.graph.map(Func::$func, &[self, other.value(self.graph)])
            }
        }

        impl<'g> std::ops::$func<Value<'g>> for f64 {
            type Output = Value<'g>;

            fn $method(self, other: Value<'g>) -> Value<'g> {
                other.graph.map(Func::$func, &[other.graph.scalar(self), other])
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl std::ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.graph.map(Func::Neg, &[self])
    }
}
