//! Shares a routine's tasks among the threads.
//!
//! Each thread starts on a range of its own, and then helps with the others'. So it reads memory in order, and mostly
//! gets the rows that it wrote in the kernel before.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::simd::without_subnormals;
use super::{Routine, Scratch};
use crate::host::Pool;

/// The next task of one thread's range, in a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Cursor(AtomicUsize);

pub(super) struct Workers {
    /// Each with its number.
    scratches: Vec<(usize, Scratch)>,
    cursors: Vec<Cursor>,
}

impl Workers {
    /// Each scratch must be as large as any routine asks.
    pub fn new(scratches: Vec<Scratch>) -> Self {
        let cursors = scratches.iter().map(|_| Cursor::default()).collect();
        Self { scratches: scratches.into_iter().enumerate().collect(), cursors }
    }

    /// Runs the routine on the pool's threads, or on this one alone.
    ///
    /// The float mode is changed around tasks only. A thread that waits for the others takes up any work in the pool,
    /// such as packing another routine's weights, whose result must not depend on who did it.
    pub fn run(&mut self, routine: &dyn Routine, pool: Option<&Pool>) {
        match pool.filter(|_| routine.tasks() > 1) {
            Some(pool) => self.run_shared(routine, pool),
            None => without_subnormals(|| self.run_alone(routine)),
        }
    }

    /// Leaves the float mode to the caller.
    pub fn run_alone(&mut self, routine: &dyn Routine) {
        for task in 0..routine.tasks() {
            // SAFETY: routines run in turn, and the scratch was sized for every routine.
            unsafe { routine.run(task, &mut self.scratches[0].1) };
        }
    }

    fn run_shared(&mut self, routine: &dyn Routine, pool: &Pool) {
        let tasks = routine.tasks();
        let threads = self.scratches.len().min(tasks);
        let start_of = |thread: usize| tasks * thread / threads;
        for (thread, cursor) in self.cursors[..threads].iter_mut().enumerate() {
            *cursor.0.get_mut() = start_of(thread);
        }
        let run_len = (tasks / (32 * threads)).max(1);
        let cursors = &self.cursors;
        pool.for_each(&mut self.scratches[..threads], |(thread, scratch)| {
            without_subnormals(|| {
                for owner in (*thread..threads).chain(0..*thread) {
                    let end = start_of(owner + 1);
                    let firsts = std::iter::repeat_with(|| cursors[owner].0.fetch_add(run_len, Ordering::Relaxed));
                    for task in
                        firsts.take_while(|&first| first < end).flat_map(|first| first..end.min(first + run_len))
                    {
                        // SAFETY: routines run in turn, each task is handed out once, and the scratch fits every routine.
                        unsafe { routine.run(task, scratch) };
                    }
                }
            });
        });
    }
}
