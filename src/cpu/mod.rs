//! Runs a plan with vector instructions and threads. A step allocates nothing.

// Vector loops count with indices: iterator adapters are not always inlined, and then lose the instruction set.
#![allow(clippy::needless_range_loop)]

mod activations;
mod attention;
mod depthwise;
mod expression;
mod functions;
mod lines;
mod math;
mod matvec;
mod memory;
mod microkernel;
mod movement;
mod product;
mod reduce;
mod rows;
mod select;
mod simd;
mod transfer;
mod windows;
mod winograd;

use std::sync::atomic::{AtomicUsize, Ordering};
#[cfg(feature = "cli")]
use std::time::Instant;

pub(crate) use attention::has_attention;
pub(crate) use simd::Vectors;

use crate::error::Result;
use crate::host::Pool;
use crate::plan::{Kernel, Plan, Slot};
use expression::{BLOCK, Interpreter, Registers};
use memory::{Buffer, Pointer};

/// A kernel with less work than this, in operations and eight for each byte, is over before another thread wakes.
const SHARED_WORK: u64 = 2_000_000;

/// A kernel, or one phase of it, cut into tasks that any thread may take. How a task sums never depends on which.
trait Job: Send + Sync {
    fn tasks(&self) -> usize;

    /// Floats of [`Scratch::floats`] that a task needs.
    fn scratch(&self) -> usize;

    fn expressions(&self) -> Vec<&Interpreter>;

    #[cfg(test)]
    fn name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// # Safety
    /// No other job may be running, each task runs once, and `scratch` must be as large as the job asks.
    unsafe fn run(&self, task: usize, scratch: &mut Scratch);
}

/// One thread's working memory.
struct Scratch {
    floats: Pointer,
    registers: Registers,
    starts: Vec<usize>,
    corners: Vec<product::Corner>,
    stretches: Vec<microkernel::Stretch>,
    _memory: Buffer,
}

// SAFETY: what the pointers hold matters only within a task.
unsafe impl Send for Scratch {}

/// What a job is built from.
struct Tensors<'a> {
    plan: &'a Plan,
    addresses: &'a [Pointer],
    vectors: Vectors,
    threads: usize,
}

impl Tensors<'_> {
    fn at(&self, slot: Slot) -> Pointer {
        self.addresses[slot]
    }
}

struct Stage {
    jobs: Vec<Box<dyn Job>>,
    shared: bool,
}

pub(crate) struct Executor {
    setup: Vec<Stage>,
    step: Vec<Stage>,
    scratch: Vec<Scratch>,
    addresses: Vec<Pointer>,
    _buffers: Vec<Buffer>,
}

/// The memory that [`Executor::new`] takes, apart from a few megabytes of scratch for each thread.
pub(crate) fn bytes(plan: &Plan, vectors: Vectors) -> usize {
    plan.buffers.iter().sum::<usize>()
        + plan.kernels().map(|kernel| select::packed_bytes(kernel, vectors)).sum::<usize>()
}

/// The types of the jobs that run a step.
#[cfg(test)]
pub(crate) fn job_names(plan: &Plan) -> Vec<&'static str> {
    let executor = Executor::new(plan, Vectors::best()).unwrap();
    executor.step.iter().flat_map(|stage| &stage.jobs).map(|job| job.name()).collect()
}

impl Executor {
    pub fn new(plan: &Plan, vectors: Vectors) -> Result<Self> {
        let mut buffers = plan.buffers.iter().map(|bytes| Buffer::new(bytes / 4)).collect::<Result<Vec<_>>>()?;
        for tensor in &plan.tensors {
            if let Some(contents) = &tensor.contents {
                buffers[tensor.buffer].as_mut()[..contents.len()].copy_from_slice(contents);
            }
        }
        let addresses: Vec<_> = plan.tensors.iter().map(|tensor| buffers[tensor.buffer].start()).collect();
        let tensors = Tensors { plan, addresses: &addresses, vectors, threads: Pool::current().threads() };
        let stage = |kernel: &Kernel| {
            let shared = kernel.flops() + 8 * kernel.bytes(plan) >= SHARED_WORK && tensors.threads > 1;
            let tensors = Tensors { threads: if shared { tensors.threads } else { 1 }, ..tensors };
            Ok(Stage { jobs: select::jobs(kernel, &tensors)?, shared })
        };
        let setup: Vec<_> = plan.setup.iter().map(stage).collect::<Result<_>>()?;
        let step: Vec<_> = plan.step.iter().map(stage).collect::<Result<_>>()?;
        let jobs = || setup.iter().chain(&step).flat_map(|stage| &stage.jobs);
        let most = |part: usize| jobs().flat_map(|job| job.expressions()).map(|e| e.needs()[part]).max().unwrap_or(0);
        let (registers, values, floats) = (most(0), most(1), jobs().map(|job| job.scratch()).max().unwrap_or(0));
        let scratch = (0..tensors.threads).map(|_| {
            let memory = Buffer::new(registers + floats)?;
            let values = vec![functions::Operand { data: memory.start().0, mask: 0 }; values];
            Ok(Scratch {
                floats: Pointer(memory.start().at(registers)),
                registers: Registers { memory: memory.start(), values },
                starts: Vec::with_capacity(BLOCK),
                corners: Vec::with_capacity(BLOCK),
                stretches: Vec::with_capacity(BLOCK),
                _memory: memory,
            })
        });
        Ok(Self { scratch: scratch.collect::<Result<_>>()?, setup, step, addresses, _buffers: buffers })
    }

    /// `data` must be as long as the tensor.
    pub fn write(&mut self, slot: Slot, data: &[f32]) {
        // SAFETY: no kernel runs while the executor is borrowed.
        unsafe { self.addresses[slot].slice_mut(0, data.len()) }.copy_from_slice(data);
    }

    /// `len` must be the tensor's.
    pub fn read(&self, slot: Slot, len: usize) -> Vec<f32> {
        // SAFETY: as above.
        unsafe { self.addresses[slot].slice(0, len) }.to_vec()
    }

    pub fn run(&mut self, setup: bool, steps: usize) {
        let setup = if setup { &self.setup[..] } else { &[] };
        let stages = setup.iter().chain(std::iter::repeat_n(&self.step, steps).flatten());
        if setup.iter().chain(&self.step).any(|stage| stage.shared) {
            // From inside the pool, the other threads stay awake between kernels.
            let pool = Pool::current();
            pool.enter(|| stages.for_each(|stage| stage.run(pool, &mut self.scratch)));
        } else {
            let jobs = stages.flat_map(|stage| &stage.jobs);
            simd::without_subnormals(|| jobs.for_each(|job| run_alone(&**job, &mut self.scratch[0])));
        }
    }

    /// Takes one step, and gives the seconds of each of its kernels.
    #[cfg(feature = "cli")]
    pub fn time_step(&mut self) -> Vec<f64> {
        let pool = Pool::current();
        let time = |stage: &Stage| {
            let start = Instant::now();
            stage.run(pool, &mut self.scratch);
            start.elapsed().as_secs_f64()
        };
        pool.enter(|| self.step.iter().map(time).collect())
    }
}

impl Stage {
    /// The float mode is changed around tasks only. A thread that waits for the others takes up any work in the pool,
    /// such as packing another job's weights, whose result must not depend on who did it.
    fn run(&self, pool: &Pool, scratch: &mut [Scratch]) {
        for job in &self.jobs {
            if self.shared && job.tasks() > 1 {
                run_shared(&**job, pool, scratch);
            } else {
                simd::without_subnormals(|| run_alone(&**job, &mut scratch[0]));
            }
        }
    }
}

fn run_alone(job: &dyn Job, scratch: &mut Scratch) {
    for task in 0..job.tasks() {
        // SAFETY: jobs run in turn, and the scratch was sized for every job.
        unsafe { job.run(task, scratch) };
    }
}

fn run_shared(job: &dyn Job, pool: &Pool, scratch: &mut [Scratch]) {
    let tasks = job.tasks();
    let threads = scratch.len().min(tasks);
    // Tasks go out in runs, so that a thread reads memory in order.
    let run_len = (tasks / (16 * scratch.len())).max(1);
    let next = AtomicUsize::new(0);
    pool.for_each(&mut scratch[..threads], |scratch| {
        let firsts = std::iter::repeat_with(|| next.fetch_add(run_len, Ordering::Relaxed));
        let mine = firsts.take_while(|&first| first < tasks).flat_map(|first| first..tasks.min(first + run_len));
        // SAFETY: jobs run in turn, each task is handed out once, and the scratch was sized for every job.
        simd::without_subnormals(|| mine.for_each(|task| unsafe { job.run(task, scratch) }));
    });
}
