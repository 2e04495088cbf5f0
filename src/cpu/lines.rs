//! The driver of cores that make their tensor in order, a few whole lines at a time.

use super::expression::{BLOCK, Interpreter};
use super::simd::{CHUNK, Vectors, vectorized};
use super::{Job, Scratch};

pub(super) trait Lines: Send + Sync {
    /// Elements in a line.
    fn len(&self) -> usize;

    /// Makes the lines from `first` on. `out` has a chunk of slack behind it. Must be `#[inline(always)]`.
    ///
    /// # Safety
    /// The lines must lie in the kernel's tensor and belong to this thread.
    unsafe fn fill(&self, first: usize, count: usize, out: *mut f32);
}

pub(super) struct InLines<Core> {
    vectors: Vectors,
    core: Core,
    lines: usize,
    task_lines: usize,
    epilogue: Interpreter,
}

impl<Core: Lines + 'static> InLines<Core> {
    pub fn job(core: Core, len: usize, epilogue: Interpreter, vectors: Vectors) -> Box<dyn Job> {
        let (lines, task_lines) = (len / core.len(), (4 * BLOCK / core.len()).max(1));
        Box::new(Self { vectors, core, lines, task_lines, epilogue })
    }
}

impl<Core: Lines> Job for InLines<Core> {
    fn tasks(&self) -> usize {
        self.lines.div_ceil(self.task_lines)
    }

    fn scratch(&self) -> usize {
        self.task_lines * self.core.len() + CHUNK
    }

    fn expressions(&self) -> Vec<&Interpreter> {
        vec![&self.epilogue]
    }

    unsafe fn run(&self, task: usize, scratch: &mut Scratch) {
        let (first, len, out) = (task * self.task_lines, self.core.len(), scratch.floats.0);
        let count = self.task_lines.min(self.lines - first);
        vectorized!(self.vectors, unsafe { self.core.fill(first, count, out) });
        unsafe { self.epilogue.run_range(first * len, count * len, out, &mut scratch.registers) };
    }
}

/// The core of a kernel that is only an expression.
pub(super) struct Nothing;

impl Lines for Nothing {
    fn len(&self) -> usize {
        1
    }

    #[inline(always)]
    unsafe fn fill(&self, _: usize, _: usize, _: *mut f32) {}
}
