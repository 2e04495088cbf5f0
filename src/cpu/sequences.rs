//! Reads and writes one iteration's row of a loop's sequences.

use std::ops::Range;

use super::bands::RowWise;
use super::expression::Interpreter;
use super::memory::Pointer;
use super::{Routine, Scratch};

const TASK_LEN: usize = 1 << 14;

/// The row of `len` elements of `sequence` at which the loop's counter stands.
pub(super) struct AtCounter {
    pub sequence: Pointer,
    pub counter: Pointer,
    pub len: usize,
    pub access: Access,
}

pub(super) enum Access {
    /// The expression takes the row as its core.
    Read(Interpreter),
    /// This tensor is copied into the row.
    Write(Pointer),
}

impl AtCounter {
    unsafe fn run_part(&self, part: Range<usize>, scratch: &mut Scratch) {
        // SAFETY: only the plan's own kernels write the counter, which stays below the number of rows.
        let position = scratch.position.unwrap_or(unsafe { *self.counter.at(0) } as usize);
        let there = self.sequence.at(position * self.len + part.start);
        match &self.access {
            Access::Read(epilogue) => unsafe {
                epilogue.run_range(part.start, part.len(), there, &mut scratch.registers)
            },
            Access::Write(row) => unsafe { there.copy_from_nonoverlapping(row.at(part.start), part.len()) },
        }
    }
}

impl Routine for AtCounter {
    fn tasks(&self) -> usize {
        self.len.div_ceil(TASK_LEN)
    }

    fn scratch(&self) -> usize {
        0
    }

    fn expressions(&self) -> Vec<&Interpreter> {
        if let Access::Read(epilogue) = &self.access { vec![epilogue] } else { Vec::new() }
    }

    fn row_wise(&self) -> Option<&dyn RowWise> {
        Some(self)
    }

    unsafe fn run(&self, task: usize, scratch: &mut Scratch) {
        unsafe { self.run_part(task * TASK_LEN..self.len.min((task + 1) * TASK_LEN), scratch) };
    }
}

impl RowWise for AtCounter {
    unsafe fn run_rows(&self, rows: Range<usize>, all: usize, scratch: &mut Scratch) {
        let width = self.len / all;
        unsafe { self.run_part(rows.start * width..rows.end * width, scratch) };
    }
}
