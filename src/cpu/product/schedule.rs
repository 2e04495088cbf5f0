//! How a product is cut into tasks.

use std::ops::Range;

use crate::plan::product::Product;

/// A rectangle of one of a product's result matrices.
#[derive(Clone)]
pub(in crate::cpu) struct Task {
    pub batch: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// What a kernel wishes of the tasks along one axis.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Span {
    /// A tile's length, of which a task takes a whole number.
    pub unit: usize,
    pub most: usize,
}

pub(in crate::cpu) struct Schedule {
    batch: usize,
    rows: usize,
    columns: usize,
    pub task_rows: usize,
    pub task_columns: usize,
}

impl Schedule {
    /// Tasks of equal size, in a number that leaves no thread idle for long.
    pub fn new(product: &Product, rows: Span, columns: Span, threads: usize) -> Self {
        let panels = product.columns.div_ceil(columns.unit);
        let mut across = panels.div_ceil((columns.most / columns.unit).max(1));
        let mut down = product.rows.div_ceil(rows.most);
        let task_panels = |across: usize| panels.div_ceil(across);
        let is_even = |tasks: usize| tasks.is_multiple_of(threads) || tasks >= 4 * threads;
        while !is_even(product.batch * down * panels.div_ceil(task_panels(across))) {
            // The longer side is cut, so that as little as possible of the operands is read twice.
            if task_panels(across) > 1 && product.columns / across > product.rows / down {
                across += 1;
            } else {
                down += 1;
            }
        }
        Self {
            batch: product.batch,
            rows: product.rows,
            columns: product.columns,
            task_rows: product.rows.div_ceil(down).next_multiple_of(rows.unit),
            task_columns: task_panels(across) * columns.unit,
        }
    }

    pub fn tasks(&self) -> usize {
        self.batch * self.rows.div_ceil(self.task_rows) * self.columns.div_ceil(self.task_columns)
    }

    /// Neighbouring tasks share whichever operand is the larger, so that it is fetched once.
    pub fn task(&self, number: usize) -> Task {
        let down = self.rows.div_ceil(self.task_rows);
        let across = self.columns.div_ceil(self.task_columns);
        let within = number % (down * across);
        let [row, column] = match self.rows >= self.columns {
            true => [within / across, within % across],
            false => [within % down, within / down],
        };
        Task {
            batch: number / (down * across),
            rows: row * self.task_rows..self.rows.min((row + 1) * self.task_rows),
            columns: column * self.task_columns..self.columns.min((column + 1) * self.task_columns),
        }
    }
}
