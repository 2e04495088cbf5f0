//! Lanes: each thread takes its own rows through all the iterations of a loop.
//!
//! One iteration of a recurrent layer is over in microseconds, too soon for the threads to meet after each kernel.
//! A loop qualifies as a band does, and like a band it changes no result.

use super::bands::Draft;
use super::expression::Interpreter;
use super::memory::Pointer;
use super::{Routine, SHARED_WORK, Scratch, Stage, Tensors};
use crate::plan::{Core, Kernel, schedule};

/// Fewer rows than this in a lane would not fill a product's tiles.
const FEWEST_ROWS: usize = 4;

/// How a stage runs in a step.
#[derive(Clone, Copy, Default)]
pub(super) enum Turn {
    #[default]
    Own,
    /// It begins a loop, which it runs in lanes.
    Leads(Lanes),
    /// It is the rest of such a loop.
    Follows,
}

#[derive(Clone, Copy)]
pub(super) struct Lanes {
    count: usize,
    rows: usize,
    iterations: usize,
    /// The stages between the loop's edges.
    stages: usize,
    counter: Pointer,
}

/// Marks the loops of the step that can run in lanes. There must still be one stage for each kernel.
pub(super) fn mark(stages: &mut [Stage], tensors: &Tensors) {
    let kernels = &tensors.plan.step;
    for (whole, iterations) in schedule(kernels).loops() {
        let inside = whole.start + 1..whole.end - 1;
        if let Some(lanes) = find(&kernels[inside.clone()], &stages[inside], iterations, tensors) {
            stages[whole.clone()].iter_mut().for_each(|stage| stage.turn = Turn::Follows);
            stages[whole.start].turn = Turn::Leads(lanes);
            stages[whole.start].shared = true;
        }
    }
}

fn find(kernels: &[Kernel], stages: &[Stage], iterations: usize, tensors: &Tensors) -> Option<Lanes> {
    // The first kernel moves the counter on. Each lane counts for itself instead.
    let (counts, body) = kernels.split_first()?;
    let (Core::Map, 1, &[counter]) = (&counts.core, counts.len(), &counts.writes()[..]) else { return None };
    let mut draft = Draft::for_first_product(body)?;
    for (kernel, stage) in body.iter().zip(&stages[1..]) {
        stage.row_wise()?;
        draft = draft.with(kernel, tensors.plan)?;
        kernel.epilogue.loads().all(|load| load.slot != counter).then_some(())?;
    }
    let count = tensors.threads.min(draft.rows / FEWEST_ROWS);
    let work = iterations as u64 * body.iter().map(Kernel::flops).sum::<u64>();
    let lanes = Lanes { count, rows: draft.rows, iterations, stages: kernels.len(), counter: tensors.at(counter) };
    (count > 1 && work >= SHARED_WORK).then_some(lanes)
}

impl Lanes {
    /// The loop as one routine. `after` has the stages from its body on.
    pub fn routine(self, after: &[Stage]) -> impl Routine {
        InLanes { lanes: self, body: &after[1..self.stages] }
    }
}

struct InLanes<'a> {
    lanes: Lanes,
    body: &'a [Stage],
}

impl Routine for InLanes<'_> {
    fn tasks(&self) -> usize {
        self.lanes.count
    }

    /// The body's routines have asked for their own.
    fn scratch(&self) -> usize {
        0
    }

    fn expressions(&self) -> Vec<&Interpreter> {
        Vec::new()
    }

    unsafe fn run(&self, task: usize, scratch: &mut Scratch) {
        let Lanes { count, rows, iterations, counter, .. } = self.lanes;
        // SAFETY: no lane writes the counter, which stands just before the first position or just after the last.
        let is_reversed = unsafe { *counter.at(0) } > 0.0;
        for iteration in 0..iterations {
            scratch.position = Some(if is_reversed { iterations - 1 - iteration } else { iteration });
            for routine in self.body.iter().filter_map(Stage::row_wise) {
                unsafe { routine.run_rows(rows * task / count..rows * (task + 1) / count, rows, scratch) };
            }
        }
        scratch.position = None;
    }
}
