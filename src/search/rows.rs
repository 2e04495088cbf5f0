//! The independent parts of a search. A job whose samples depend on each other is one row.

use crate::graph::{Reduction, Value};

/// How many rows a step has. If there are several, they lie along the first axis of every variable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rows {
    pub count: usize,
}

impl Rows {
    pub const ONE: Self = Self { count: 1 };

    /// The shape of a number for each row: a column, or no axes for a single row.
    pub fn shape(self) -> Vec<usize> {
        if self.count == 1 { Vec::new() } else { vec![self.count, 1] }
    }

    /// A number for each row, shaped so that it broadcasts along the rows of `x`. Anything else stays as it is.
    pub fn along<'g>(self, number: Value<'g>, x: Value<'g>) -> Value<'g> {
        if number.len() == 1 {
            number.reshape(&[])
        } else if number.shape() == self.shape() {
            let mut shape = vec![1; x.rank().max(1)];
            shape[0] = self.count;
            number.reshape(&shape)
        } else {
            number
        }
    }

    /// The rows of `yes` where the number `condition` is not 0, and else those of `no`.
    pub fn select<'g>(self, condition: Value<'g>, yes: Value<'g>, no: Value<'g>) -> Value<'g> {
        self.along(condition, yes).select(yes, no)
    }

    /// Each row of `x` times its own `factor`.
    pub fn scale<'g>(self, factor: Value<'g>, x: Value<'g>) -> Value<'g> {
        self.along(factor, x) * x
    }

    pub fn sum(self, x: Value) -> Value {
        self.reduce(Reduction::Sum, x)
    }

    pub fn maximum(self, x: Value) -> Value {
        self.reduce(Reduction::Max, x)
    }

    fn reduce(self, kind: Reduction, x: Value) -> Value {
        let first_axis = usize::from(self.count > 1);
        x.reduce(kind, &x.axes(first_axis)).reshape(&self.shape())
    }
}
