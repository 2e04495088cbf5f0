//! The phases of a strided backward pass as one routine.
//!
//! The phases' pixels alternate in memory. Taking the same stretch of each in turn reads and writes that memory once.

use super::expression::Interpreter;
use super::{Routine, Scratch};

pub(super) struct Phases(pub Vec<Box<dyn Routine>>);

impl Routine for Phases {
    fn tasks(&self) -> usize {
        self.0.iter().map(|phase| phase.tasks()).max().unwrap_or(0)
    }

    fn scratch(&self) -> usize {
        self.0.iter().map(|phase| phase.scratch()).max().unwrap_or(0)
    }

    fn expressions(&self) -> Vec<&Interpreter> {
        self.0.iter().flat_map(|phase| phase.expressions()).collect()
    }

    unsafe fn run(&self, task: usize, scratch: &mut Scratch) {
        let all = self.tasks();
        for phase in &self.0 {
            let own = phase.tasks();
            for task in task * own / all..(task + 1) * own / all {
                // SAFETY: the phases write disjoint elements.
                unsafe { phase.run(task, scratch) };
            }
        }
    }
}
