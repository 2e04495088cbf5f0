//! Sums and maxima along the middle axis of `[outer, len, inner]`, of terms that an expression makes on the way.

use super::expression::{BLOCK, Block, Interpreter, Registers};
use super::rows::{combine, identity, reduce};
use super::simd::{CHUNK, Vectors, lanes, load, store, vectorized};
use super::{Job, Scratch, Tensors};
use crate::graph::Reduction;
use crate::plan::Expression;

/// The most columns of `inner` in a task.
const COLUMNS: usize = 128;

pub(super) struct Reduce {
    vectors: Vectors,
    kind: Reduction,
    dims: [usize; 3],
    prologue: Interpreter,
    term: usize,
    /// Positions of `outer` in a task. More than one only if their terms fit a block.
    task_rows: usize,
    epilogue: Interpreter,
}

impl Reduce {
    pub fn new(
        kind: Reduction,
        dims: [usize; 3],
        prologue: &Expression,
        term: usize,
        epilogue: Interpreter,
        tensors: &Tensors,
    ) -> Self {
        let task_rows = if dims[2] <= COLUMNS { (BLOCK / (dims[1] * dims[2])).max(1) } else { 1 };
        let prologue = Interpreter::new(prologue, tensors, &[term]);
        Self { vectors: tensors.vectors, kind, dims, prologue, term, task_rows, epilogue }
    }

    /// The block's terms, one after the other. `spare` is used if they are all the same.
    unsafe fn terms(&self, block: Block, spare: *mut f32, registers: &mut Registers) -> *const f32 {
        unsafe { self.prologue.run(block, std::ptr::null(), 0, registers) };
        let terms = registers.values[self.term];
        if terms.mask == 0 {
            unsafe { std::slice::from_raw_parts_mut(spare, BLOCK).fill(*terms.data) };
            return spare;
        }
        terms.data
    }

    /// Combines `len` rows of `columns` terms into `totals`, which has slack.
    #[inline(always)]
    unsafe fn gather(kind: Reduction, terms: *const f32, len: usize, columns: usize, totals: *mut f32) {
        if columns == 1 {
            return unsafe { *totals = combine(kind, *totals, reduce(kind, [terms; 2], len, |x, _| x)) };
        }
        for at in (0..columns).step_by(CHUNK) {
            let mut total = [identity(kind); CHUNK];
            for row in 0..len {
                let x = unsafe { load(terms.add(row * columns + at)) };
                total = lanes(|lane| combine(kind, total[lane], x[lane]));
            }
            let (old, left) = (unsafe { load(totals.add(at)) }, (columns - at).min(CHUNK) as i32);
            let new =
                lanes(|lane| if (lane as i32) < left { combine(kind, old[lane], total[lane]) } else { old[lane] });
            unsafe { store(totals.add(at), new) };
        }
    }

    unsafe fn add(&self, terms: *const f32, [rows, len, columns]: [usize; 3], totals: *mut f32) {
        vectorized!(self.vectors, {
            for row in 0..rows {
                let (terms, totals) = (terms.wrapping_add(row * len * columns), totals.wrapping_add(row * columns));
                match self.kind {
                    Reduction::Sum => unsafe { Self::gather(Reduction::Sum, terms, len, columns, totals) },
                    Reduction::Max => unsafe { Self::gather(Reduction::Max, terms, len, columns, totals) },
                }
            }
        });
    }
}

impl Job for Reduce {
    fn tasks(&self) -> usize {
        self.dims[0].div_ceil(self.task_rows) * self.dims[2].div_ceil(COLUMNS)
    }

    fn scratch(&self) -> usize {
        3 * (BLOCK + CHUNK)
    }

    fn expressions(&self) -> Vec<&Interpreter> {
        vec![&self.prologue, &self.epilogue]
    }

    unsafe fn run(&self, task: usize, scratch: &mut Scratch) {
        // Blocks are summed in batches and then the batches, so that rounding errors grow slowly in a long sum.
        const BATCH: usize = 64;
        let ([outer, len, inner], strips) = (self.dims, self.dims[2].div_ceil(COLUMNS));
        let (first, column) = (task / strips * self.task_rows, task % strips * COLUMNS);
        let (rows, columns) = (self.task_rows.min(outer - first), COLUMNS.min(inner - column));
        let [totals, partial, spare] = [0, 1, 2].map(|i| scratch.floats.at(i * (BLOCK + CHUNK)));
        let clear =
            |sums: *mut f32| unsafe { std::slice::from_raw_parts_mut(sums, rows * columns).fill(identity(self.kind)) };
        let step = BLOCK / columns;
        clear(totals);
        for batch in (0..len).step_by(BATCH * step) {
            let sums = if len > BATCH * step { partial } else { totals };
            clear(sums);
            for done in (batch..len).step_by(step).take(BATCH) {
                let (count, start) = (step.min(len - done), (first * len + done) * inner + column);
                let (lines, line) = if strips == 1 { (1, rows * count * columns) } else { (count, columns) };
                scratch.starts.clear();
                scratch.starts.extend((0..lines).map(|i| start + i * inner));
                let block = Block { starts: &scratch.starts, columns: line, pitch: inner };
                unsafe { self.add(self.terms(block, spare, &mut scratch.registers), [rows, count, columns], sums) };
            }
            if sums == partial {
                unsafe { self.add(partial, [1, 1, columns], totals) };
            }
        }
        unsafe { self.epilogue.run_range(first * inner + column, rows * columns, totals, &mut scratch.registers) };
    }
}
