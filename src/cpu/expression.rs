//! Runs a kernel's expression over blocks that stay in the first-level cache, one function at a time.

use pulp::{Simd, WithSimd};

use super::Tensors;
use super::functions::{Operand, apply, apply_with_slope};
use super::memory::{Buffer, Pointer};
use super::simd::{CHUNK, Chunk, bits, copy, copy_loosely, store};
use super::transfer::{Block, Strided, gate_by_bits, write_bits};
use super::upcoming::Upcoming;
use super::vectors::Vectors;
use crate::graph::Func;
use crate::plan::{Expression, Format, Step};

/// The most elements in a block.
pub(super) const BLOCK: usize = 1536;

/// Floats from one register to the next. The slack takes loose copies, and staggers them in the cache.
pub(super) const REGISTER: usize = BLOCK + CHUNK;

const ONES: &Chunk = &[1.0; CHUNK];

/// What a step does.
enum Action {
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
    /// A short vector of constants that repeats along the tensor, as a bias does. It is laid out for a whole block.
    Repeated {
        pattern: Buffer,
        period: usize,
        strided: Strided,
    },
    Bits(Pointer),
    /// A step, where a tensor's bits are set.
    Gated(Pointer, usize),
    Apply(Func, [usize; 3]),
    /// An activation of one step, which also makes a later step: its slope.
    WithSlope {
        func: Func,
        operand: usize,
        slope: usize,
    },
    /// A step that another has made, or taken over.
    Nothing,
}

struct Instruction {
    action: Action,
    register: usize,
    /// The tensor that the step is stored in, if it may be computed straight into that.
    home: Option<Pointer>,
}

pub(super) struct Interpreter {
    vectors: Vectors,
    steps: Vec<Instruction>,
    stores: Vec<(Pointer, Format, usize)>,
    records: Vec<(Pointer, usize, [usize; 3])>,
    /// The tensors of floats that are read or written in order.
    streams: Vec<Pointer>,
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
        results(expression).chain(kept.iter().copied()).for_each(|step| last_use[step] = usize::MAX);
        let mut actions: Vec<_> = expression.steps.iter().map(|step| Action::new(step, expression, tensors)).collect();
        pair_slopes(&mut actions);
        take_bits_into_gates(&mut actions, expression, kept);
        // For each register, the last step that needs its present contents.
        let mut busy: Vec<usize> = Vec::new();
        let mut registers = vec![0; actions.len()];
        for (index, action) in actions.iter().enumerate() {
            let made = match action {
                Action::WithSlope { slope, .. } => &[index, *slope][..],
                Action::Nothing => &[],
                _ => &[index],
            };
            for &step in made {
                registers[step] = busy.iter().position(|&until| until < index).unwrap_or(busy.len());
                busy.resize(busy.len().max(registers[step] + 1), 0);
                busy[registers[step]] = last_use[step];
            }
        }
        let storage = |slot: usize| &tensors.plan.tensors[slot];
        let float_stores = || expression.stores.iter().filter(|store| storage(store.0).format == Format::F32);
        let is_read = |slot: usize| expression.loads().any(|load| load.slot == slot);
        let home = |step: usize| float_stores().find(|store| store.1 == step && !is_read(store.0));
        let loaded = actions.iter().filter_map(|action| match action {
            Action::InOrder { data, .. } => Some(*data),
            _ => None,
        });
        let stored = float_stores().filter(|store| !is_read(store.0)).map(|store| tensors.at(store.0));
        let streams = loaded.chain(stored).collect();
        let steps = actions.into_iter().enumerate().map(|(index, action)| Instruction {
            action,
            register: registers[index],
            home: home(index).map(|store| tensors.at(store.0)),
        });
        Self {
            vectors: tensors.vectors,
            steps: steps.collect(),
            streams,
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

    /// Notes the memory that these rows will take.
    #[inline(always)]
    pub fn foresee(&self, starts: &[usize], columns: usize, upcoming: &mut Upcoming) {
        for stream in &self.streams {
            match is_gapless(starts, columns) {
                true => upcoming.add(stream.at(starts[0]), starts.len() * columns),
                false => starts.iter().for_each(|&start| upcoming.add(stream.at(start), columns)),
            }
        }
    }

    /// Runs over any number of rows of any length, in as many blocks as they need.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn run_rows(&self, rows: Block, core: *const f32, core_pitch: usize, registers: &mut Registers) {
        let Block { starts, columns, .. } = rows;
        if starts.len() * columns <= BLOCK {
            unsafe { self.run(rows, core, core_pitch, registers) };
        } else if columns == core_pitch && is_gapless(starts, columns) {
            unsafe { self.run_range(starts[0], starts.len() * columns, core, registers) };
        } else if columns >= BLOCK / 4 {
            for (row, &start) in starts.iter().enumerate() {
                unsafe { self.run_range(start, columns, core.add(row * core_pitch), registers) };
            }
        } else {
            let block_rows = starts.len().div_ceil(starts.len().div_ceil(BLOCK / columns));
            for (index, starts) in starts.chunks(block_rows).enumerate() {
                let core = core.wrapping_add(index * block_rows * core_pitch);
                unsafe { self.run(Block { starts, ..rows }, core, core_pitch, registers) };
            }
        }
    }

    /// Runs over `block`, whose row `r` has the core's values at `core + r·core_pitch`.
    ///
    /// # Safety
    /// The block must lie in the kernel's tensor and belong to this thread, and `core` must have a chunk of slack.
    pub unsafe fn run(&self, block: Block, core: *const f32, core_pitch: usize, registers: &mut Registers) {
        self.vectors.arch.dispatch(Call { interpreter: self, block, core, core_pitch, registers });
    }

    #[inline(always)]
    unsafe fn interpret(&self, simd: impl Simd, Call { block, core, core_pitch, registers, .. }: Call) {
        let (rows, values) = (block.starts.len(), &mut registers.values[..self.steps.len()]);
        let (len, first) = (rows * block.columns, block.starts[0]);
        let gapless = is_gapless(block.starts, block.columns);
        // Memory is moved in the longest runs that the block has.
        let (runs, run) = if gapless { (&block.starts[..1], len) } else { (block.starts, block.columns) };
        // Where a function of the block's elements goes. In its tensor, the cache misses overlap with the arithmetic.
        let is_whole = gapless && len.is_multiple_of(CHUNK);
        let place = |step: &Instruction, mask: usize| match step.home {
            Some(home) if is_whole && mask != 0 => home.at(first),
            _ => registers.memory.at(step.register * REGISTER),
        };
        for (index, step) in self.steps.iter().enumerate() {
            let out = registers.memory.at(step.register * REGISTER);
            let mut value = Operand { data: out, mask: usize::MAX };
            match &step.action {
                Action::Core if rows == 1 || core_pitch == block.columns => value.data = core,
                Action::Core => {
                    for row in 0..rows {
                        unsafe {
                            copy_loosely(core.add(row * core_pitch), out.add(row * block.columns), block.columns)
                        };
                    }
                }
                Action::Scalar(chunk) => value = Operand { data: chunk.as_ptr(), mask: 0 },
                Action::Uniform(data) => {
                    unsafe { store(out, [*data.0; CHUNK]) };
                    value.mask = 0;
                }
                Action::InOrder { data, overwritten: false } if gapless => value.data = data.at(first),
                Action::InOrder { data, .. } => {
                    for (row, &start) in runs.iter().enumerate() {
                        unsafe { copy_loosely(data.at(start), out.add(row * run), run) };
                    }
                }
                Action::Strided(strided) => unsafe { strided.read(block, out) },
                Action::Repeated { pattern, period, .. } if gapless => {
                    value.data = pattern.start().at((first as u32 % *period as u32) as usize);
                }
                Action::Repeated { strided, .. } => unsafe { strided.read(block, out) },
                Action::Bits(data) | Action::Gated(data, _) => {
                    let x = match step.action {
                        Action::Gated(_, operand) => values[operand],
                        _ => Operand { data: ONES.as_ptr(), mask: 0 },
                    };
                    let out = place(step, usize::MAX);
                    value.data = out;
                    for (row, &start) in runs.iter().enumerate() {
                        unsafe { gate_by_bits(simd, *data, start, run, x.skip(row * run), out.add(row * run)) };
                    }
                }
                Action::Apply(func, [a, b, c]) => {
                    let operands = [values[*a], values[*b], values[*c]];
                    value.mask = operands[0].mask | operands[1].mask | operands[2].mask;
                    let out = place(step, value.mask);
                    value.data = out;
                    unsafe { apply(*func, operands, out, if value.mask == 0 { CHUNK } else { len }) };
                }
                Action::WithSlope { func, operand, slope } => {
                    let x = values[*operand];
                    let outs = [place(step, x.mask), place(&self.steps[*slope], x.mask)];
                    unsafe { apply_with_slope(*func, x, outs, if x.mask == 0 { CHUNK } else { len }) };
                    value = Operand { data: outs[0], mask: x.mask };
                    values[*slope] = Operand { data: outs[1], mask: x.mask };
                }
                Action::Nothing => continue,
            }
            values[index] = value;
        }
        for &(data, format, step) in &self.stores {
            let value = values[step];
            // A tensor of bits ends long before its `first` float, where any other memory may lie.
            let is_in_place = format != Format::Bit && gapless && value.data == data.at(first) && value.mask != 0;
            if is_in_place {
                continue;
            }
            for (row, &start) in runs.iter().enumerate() {
                let from = value.skip(row * run);
                match format {
                    Format::Bit => unsafe { write_bits(simd, data, start, run, from) },
                    _ if from.mask == 0 => unsafe { data.slice_mut(start, run).fill(*from.data) },
                    _ => unsafe { copy(from.data, data.at(start), run) },
                }
            }
        }
        for &(log, capacity, [position, value, when]) in &self.records {
            let (when, mut found) = (values[when], 0);
            for at in (0..len).step_by(CHUNK) {
                let chunk = unsafe { super::simd::load(when.data.add(at & when.mask)) };
                found |= bits(simd, chunk) & (u16::MAX >> (at + CHUNK).saturating_sub(len));
            }
            if found != 0 {
                // Threads that meet here write the same number.
                unsafe { *log.at((*values[position].data as usize).min(capacity - 1)) = *values[value].data };
            }
        }
    }
}

/// The arguments of [`Interpreter::run`], on their way to an instruction set.
struct Call<'a> {
    interpreter: &'a Interpreter,
    block: Block<'a>,
    core: *const f32,
    core_pitch: usize,
    registers: &'a mut Registers,
}

impl WithSimd for Call<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // SAFETY: promised by the caller of `run`.
        unsafe { self.interpreter.interpret(simd, self) }
    }
}

impl Action {
    fn new(step: &Step, expression: &Expression, tensors: &Tensors) -> Self {
        match step {
            Step::Core => Action::Core,
            Step::Scalar(value) => Action::Scalar([*value; CHUNK]),
            Step::Apply(func, operands) => Action::Apply(*func, std::array::from_fn(|i| operands[i % operands.len()])),
            Step::Load(access) => {
                let data = Pointer(tensors.at(access.slot).at(access.view.offset));
                let strided = || Strided::new(tensors.at(access.slot), &access.view);
                match access.view.runs()[..] {
                    _ if tensors.plan.tensors[access.slot].format == Format::Bit => Action::Bits(data),
                    [] | [(_, 0)] => Action::Uniform(data),
                    [(_, 1)] => Action::InOrder { data, overwritten: overwritten_early(access.slot, expression) },
                    [(repeats, 0), (period, 1)] if period <= BLOCK / 2 && repeats * period >= 16 * BLOCK => {
                        match (&tensors.plan.tensors[access.slot].contents, Buffer::new(BLOCK + period)) {
                            (Some(contents), Ok(mut pattern)) => {
                                let vector = (0..period).map(|at| contents.get(access.view.offset + at)).cycle();
                                pattern.as_mut().iter_mut().zip(vector).for_each(|(to, from)| *to = from);
                                Action::Repeated { pattern, period, strided: strided() }
                            }
                            _ => Action::Strided(strided()),
                        }
                    }
                    _ => Action::Strided(strided()),
                }
            }
        }
    }
}

/// Has each activation make its slope too, if a later step is that.
fn pair_slopes(actions: &mut [Action]) {
    for slope in 0..actions.len() {
        let Action::Apply(func, [operand, ..]) = actions[slope] else { continue };
        let Some(func) = func.slope_of() else { continue };
        let is_value = |action: &Action| matches!(*action, Action::Apply(f, [x, ..]) if f == func && x == operand);
        if let Some(value) = actions[..slope].iter().position(is_value) {
            actions[value] = Action::WithSlope { func, operand, slope };
            actions[slope] = Action::Nothing;
        }
    }
}

/// Lets each gate read its bits as they are, and drops the loads of bits that nothing else needs as numbers.
fn take_bits_into_gates(actions: &mut [Action], expression: &Expression, kept: &[usize]) {
    for gate in 0..actions.len() {
        if let Action::Apply(Func::Gate, [bits, operand, _]) = actions[gate]
            && let Action::Bits(data) = actions[bits]
        {
            actions[gate] = Action::Gated(data, operand);
        }
    }
    let mut needed: Vec<usize> = results(expression).chain(kept.iter().copied()).collect();
    for action in actions.iter() {
        match *action {
            Action::Apply(_, operands) => needed.extend(operands),
            Action::Gated(_, operand) | Action::WithSlope { operand, .. } => needed.push(operand),
            _ => {}
        }
    }
    for (step, action) in actions.iter_mut().enumerate() {
        if matches!(action, Action::Bits(_)) && !needed.contains(&step) {
            *action = Action::Nothing;
        }
    }
}

/// The steps that are stored or recorded.
fn results(expression: &Expression) -> impl Iterator<Item = usize> {
    expression.stores.iter().map(|store| store.1).chain(expression.records.iter().flat_map(|record| record.1))
}

#[inline(always)]
fn is_gapless(starts: &[usize], columns: usize) -> bool {
    starts.windows(2).all(|pair| pair[0] + columns == pair[1])
}

/// Whether a store overwrites `slot` although a store or a record takes its old contents as they are.
fn overwritten_early(slot: usize, expression: &Expression) -> bool {
    expression.writes().any(|written| written == slot)
        && results(expression).any(|step| matches!(&expression.steps[step], Step::Load(access) if access.slot == slot))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_are_stored_wherever_the_values_lie() {
        // The values lie where the block would if the mask were a tensor of floats, as an allocator may have it.
        let (first, len) = (4 * CHUNK, 2 * CHUNK);
        let mut memory = Buffer::new(first + len).unwrap();
        memory.as_mut()[first..].fill(1.0);
        let interpreter = Interpreter {
            vectors: Vectors::best(),
            steps: vec![Instruction { action: Action::Core, register: 0, home: None }],
            stores: vec![(memory.start(), Format::Bit, 0)],
            records: Vec::new(),
            streams: Vec::new(),
            registers: 1,
        };
        let room = Buffer::new(REGISTER).unwrap();
        let mut registers = Registers { memory: room.start(), values: vec![Operand { data: ONES.as_ptr(), mask: 0 }] };
        // SAFETY: the mask's words and the values are apart, and both lie in `memory`.
        unsafe { interpreter.run_range(first, len, memory.start().at(first), &mut registers) };
        assert_eq!(memory.as_mut()[first / 32].to_bits(), u32::MAX);
    }
}
