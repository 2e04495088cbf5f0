//! Runs a kernel's expression over blocks that stay in the first-level cache, one function at a time.

use super::Tensors;
use super::functions::{Operand, apply};
use super::memory::Pointer;
use super::simd::{CHUNK, Chunk, Vectors, bits, copy, copy_loosely, store, vectorized};
use super::transfer::{Strided, read_bits, write_bits};
use crate::graph::Func;
use crate::plan::{Expression, Format, Step};

/// The most elements in a block.
pub(super) const BLOCK: usize = 1024;

/// Floats from one register to the next. The slack takes loose copies, and staggers them in the cache.
pub(super) const REGISTER: usize = BLOCK + CHUNK;

/// Rows of `columns` neighbouring elements of the kernel's tensor.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub starts: &'a [usize],
    pub columns: usize,
    /// The starts differ by multiples of this.
    pub pitch: usize,
}

enum Source {
    Core,
    Scalar(Chunk),
    /// One element of a tensor, everywhere.
    Uniform(Pointer),
    /// A tensor in order. It is read where it lies, unless the block has gaps or the kernel overwrites it.
    InOrder {
        data: Pointer,
        overwritten: bool,
    },
    Strided(Strided),
    Bits(Pointer),
    Apply(Func, [usize; 3]),
}

pub(super) struct Interpreter {
    vectors: Vectors,
    /// Each step with its register.
    steps: Vec<(Source, usize)>,
    stores: Vec<(Pointer, Format, usize)>,
    records: Vec<(Pointer, usize, [usize; 3])>,
    registers: usize,
}

/// One thread's working memory for expressions.
pub(super) struct Registers {
    pub memory: Pointer,
    pub values: Vec<Operand>,
}

impl Interpreter {
    /// Steps in `kept` stay readable after [`run`](Self::run).
    pub fn new(expression: &Expression, tensors: &Tensors, kept: &[usize]) -> Self {
        let mut last_use: Vec<usize> = (0..expression.steps.len()).collect();
        for (index, step) in expression.steps.iter().enumerate() {
            if let Step::Apply(_, operands) = step {
                operands.iter().for_each(|&operand| last_use[operand] = index);
            }
        }
        let results = expression.stores.iter().map(|store| store.1).chain(expression.records.iter().flat_map(|r| r.1));
        results.chain(kept.iter().copied()).for_each(|step| last_use[step] = usize::MAX);
        // For each register, the last step that needs its present contents.
        let mut busy: Vec<usize> = Vec::new();
        let steps = expression.steps.iter().enumerate().map(|(index, step)| {
            let register = busy.iter().position(|&until| until < index).unwrap_or(busy.len());
            busy.resize(busy.len().max(register + 1), 0);
            busy[register] = last_use[index];
            (Source::new(step, expression, tensors), register)
        });
        let steps = steps.collect();
        let storage = |slot: usize| &tensors.plan.tensors[slot];
        Self {
            vectors: tensors.vectors,
            steps,
            stores: expression
                .stores
                .iter()
                .map(|&(slot, step)| (tensors.at(slot), storage(slot).format, step))
                .collect(),
            records: expression
                .records
                .iter()
                .map(|&(log, steps)| (tensors.at(log), storage(log).len, steps))
                .collect(),
            registers: busy.len(),
        }
    }

    /// Floats of [`Registers::memory`], and entries of [`Registers::values`], that a run needs.
    pub fn needs(&self) -> [usize; 2] {
        [self.registers * REGISTER, self.steps.len()]
    }

    /// Runs over `len` neighbouring elements, in as many blocks as they need.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn run_range(&self, start: usize, len: usize, core: *const f32, registers: &mut Registers) {
        for done in (0..len).step_by(BLOCK) {
            let block = Block { starts: &[start + done], columns: BLOCK.min(len - done), pitch: 0 };
            unsafe { self.run(block, core.wrapping_add(done), block.columns, registers) };
        }
    }

    /// Runs over `block`, whose row `r` has the core's values at `core + r·core_pitch`.
    ///
    /// # Safety
    /// The block must lie in the kernel's tensor and belong to this thread, and `core` must have a chunk of slack.
    pub unsafe fn run(&self, block: Block, core: *const f32, core_pitch: usize, registers: &mut Registers) {
        vectorized!(self.vectors, unsafe { self.interpret(block, core, core_pitch, registers) })
    }

    #[inline(always)]
    unsafe fn interpret(&self, block: Block, core: *const f32, core_pitch: usize, registers: &mut Registers) {
        let (rows, values) = (block.starts.len(), &mut registers.values[..self.steps.len()]);
        let (len, first) = (rows * block.columns, block.starts[0]);
        let gapless = block.starts.windows(2).all(|pair| pair[0] + block.columns == pair[1]);
        // Memory is moved in the longest runs that the block has.
        let (runs, run) = if gapless { (&block.starts[..1], len) } else { (block.starts, block.columns) };
        for (index, (source, register)) in self.steps.iter().enumerate() {
            let out = registers.memory.at(register * REGISTER);
            let mut value = Operand { data: out, mask: usize::MAX };
            match source {
                Source::Core if rows == 1 || core_pitch == block.columns => value.data = core,
                Source::Core => {
                    for row in 0..rows {
                        unsafe {
                            copy_loosely(core.add(row * core_pitch), out.add(row * block.columns), block.columns)
                        };
                    }
                }
                Source::Scalar(chunk) => value = Operand { data: chunk.as_ptr(), mask: 0 },
                Source::Uniform(data) => {
                    unsafe { store(out, [*data.0; CHUNK]) };
                    value.mask = 0;
                }
                Source::InOrder { data, overwritten: false } if gapless => value.data = data.at(first),
                Source::InOrder { data, .. } => {
                    for (row, &start) in runs.iter().enumerate() {
                        unsafe { copy_loosely(data.at(start), out.add(row * run), run) };
                    }
                }
                Source::Strided(strided) => unsafe { strided.read(block, out) },
                Source::Bits(data) => {
                    for (row, &start) in runs.iter().enumerate() {
                        unsafe { read_bits(*data, start, run, out.add(row * run)) };
                    }
                }
                Source::Apply(func, [a, b, c]) => {
                    let operands = [values[*a], values[*b], values[*c]];
                    value.mask = operands[0].mask | operands[1].mask | operands[2].mask;
                    unsafe { apply(*func, operands, out, if value.mask == 0 { CHUNK } else { len }) };
                }
            }
            values[index] = value;
        }
        for &(data, format, step) in &self.stores {
            let value = values[step];
            for (row, &start) in runs.iter().enumerate() {
                let from = Operand { data: value.data.wrapping_add((row * run) & value.mask), mask: value.mask };
                match format {
                    Format::Bit => unsafe { write_bits(data, start, run, from) },
                    _ if from.mask == 0 => unsafe { data.slice_mut(start, run).fill(*from.data) },
                    _ => unsafe { copy(from.data, data.at(start), run) },
                }
            }
        }
        for &(log, capacity, [position, value, when]) in &self.records {
            let (when, mut found) = (values[when], 0);
            for at in (0..len).step_by(CHUNK) {
                let chunk = unsafe { super::simd::load(when.data.add(at & when.mask)) };
                found |= bits(chunk) & (u16::MAX >> (at + CHUNK).saturating_sub(len));
            }
            if found != 0 {
                // Threads that meet here write the same number.
                unsafe { *log.at((*values[position].data as usize).min(capacity - 1)) = *values[value].data };
            }
        }
    }
}

impl Source {
    fn new(step: &Step, expression: &Expression, tensors: &Tensors) -> Self {
        match step {
            Step::Core => Source::Core,
            Step::Scalar(value) => Source::Scalar([*value; CHUNK]),
            Step::Apply(func, operands) => Source::Apply(*func, std::array::from_fn(|i| operands[i % operands.len()])),
            Step::Load(access) => {
                let data = Pointer(tensors.at(access.slot).at(access.view.offset));
                match access.view.runs()[..] {
                    _ if tensors.plan.tensors[access.slot].format == Format::Bit => Source::Bits(data),
                    [] | [(_, 0)] => Source::Uniform(data),
                    [(_, 1)] => Source::InOrder { data, overwritten: overwritten_early(access.slot, expression) },
                    _ => Source::Strided(Strided::new(tensors.at(access.slot), &access.view)),
                }
            }
        }
    }
}

/// Whether a store overwrites `slot` although a store or a record takes its old contents as they are.
fn overwritten_early(slot: usize, expression: &Expression) -> bool {
    let mut results = expression.stores.iter().map(|store| store.1).chain(expression.records.iter().flat_map(|r| r.1));
    expression.writes().any(|written| written == slot)
        && results.any(|step| matches!(&expression.steps[step], Step::Load(access) if access.slot == slot))
}
