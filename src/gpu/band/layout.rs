//! How a band is laid out on a device: the rows and invocations of a workgroup, and its memory.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::gpu::Profile;
use crate::gpu::estimate::{self, Work};
use crate::graph::Func;
use crate::order::Order;
use crate::plan::band::gcd;
use crate::plan::{Band, Core, Expression, Kernel, Slot, Step, Storage, schedule};

/// The most rows of a dense layer that an invocation keeps sums for, and the most steps of its depth that are unrolled.
const OWN_ROWS: usize = 8;
const UNROLLED: usize = 5;

/// The most rows in a block, unless they are the pixels of a picture.
const BLOCK_ROWS: usize = 128;

/// Instructions, as Mesa's compilers make them: for one trip of a loop; for a load or a store with its index; for one
/// from workgroup memory at a fixed distance from the last; for four weights; and for a function.
const TRIP: usize = 6;
const ACCESS: usize = 8;
const NEAR_ACCESS: usize = 1;
const WEIGHTS: usize = 20;
const CHEAP_FUNCTION: usize = 2;
const DEAR_FUNCTION: usize = 16;

/// A band on a device.
pub(super) struct Layout {
    pub block_rows: usize,
    pub threads: usize,
    /// One for each stage.
    pub divisions: Vec<Division>,
    /// Where each local tensor starts among the floats, or for a mask among the bits.
    pub places: BTreeMap<Slot, usize>,
    /// The sizes of the two arrays in workgroup memory.
    pub floats: usize,
    pub words: usize,
    /// Of one pass through the stages.
    pub work: Work,
    pub seconds: f64,
}

/// How the invocations share out a dense layer or a reduction.
#[derive(Clone, Copy, Default)]
pub(super) struct Division {
    /// The parts that the depth is cut into.
    pub splits: usize,
    pub own_rows: usize,
    pub unrolled: usize,
    /// The floats that the parts' sums take, and where they start.
    sums_len: usize,
    pub sums: usize,
}

impl Layout {
    /// The quickest layout that fits the device's workgroup memory.
    pub fn choose(band: &Band, tensors: &[Storage], profile: &Profile) -> Option<Self> {
        // A software adapter runs eight invocations as one vector, and pays for a barrier only between vectors.
        let thread_counts: &[usize] = if profile.software { &[8] } else { &[64, 128, 256] };
        let stage_rows: Vec<usize> = band.stages.iter().map(|stage| band.rows_of(stage)).collect();
        let mut best: Option<Self> = None;
        for block_rows in block_sizes(band, &stage_rows, profile) {
            for &threads in thread_counts {
                let layout = Self::new(band, &stage_rows, tensors, [block_rows, threads], profile);
                let fits = layout.bytes() <= profile.workgroup_bytes;
                if fits && best.as_ref().is_none_or(|best| layout.seconds < best.seconds) {
                    best = Some(layout);
                }
            }
        }
        best
    }

    pub fn bytes(&self) -> usize {
        // A driver may align each array to 16 bytes.
        4 * (self.floats.next_multiple_of(4) + self.words.next_multiple_of(4))
    }

    fn new(
        band: &Band,
        stage_rows: &[usize],
        tensors: &[Storage],
        [block_rows, threads]: [usize; 2],
        profile: &Profile,
    ) -> Self {
        // What one workgroup has of `len` elements that are cut into `rows`.
        let block = |len: usize, rows: usize| len / rows * if rows == band.rows { block_rows } else { 1 };
        let groups = band.rows.div_ceil(block_rows);
        // The memory is not known until every stage is divided.
        let seconds = |work: Work| estimate::band(work, groups, threads, 1, profile);
        let mut work = Work::default();
        let mut divisions = Vec::new();
        let repeats = schedule(&band.stages).repeats();
        for (index, stage) in band.stages.iter().enumerate() {
            let (division, own) = divide(stage, block(stage.len(), stage_rows[index]), threads, &seconds);
            work = work.plus(own.times(repeats[index]));
            divisions.push(division);
        }

        let mut arena = Arena::default();
        let mut places = BTreeMap::new();
        let mut words = 0;
        let mut locals: Vec<_> = band.written.iter().filter(|(_, tensor)| tensor.is_local).collect();
        locals.order_by_key(|(_, tensor)| (*tensor.life.start(), std::cmp::Reverse(*tensor.life.end())));
        for (&slot, tensor) in locals {
            let len = block(tensors[slot].len, tensor.rows);
            if tensor.is_mask {
                places.insert(slot, 32 * words);
                words += len.div_ceil(32);
            } else {
                places.insert(slot, arena.place(len, tensor.life.clone()));
            }
            let copies = usize::from(tensor.is_loaded) + usize::from(tensor.is_stored);
            work = work.plus(Work::of_loop(copies * len.div_ceil(threads), TRIP + 2 * ACCESS));
        }
        for (index, division) in divisions.iter_mut().enumerate().filter(|(_, division)| division.sums_len > 0) {
            division.sums = arena.place(division.sums_len, index..=index);
        }
        let floats = arena.len.max(1);
        let mut layout = Self { block_rows, threads, divisions, places, floats, words, work, seconds: 0.0 };
        layout.seconds = estimate::band(work, groups, threads, layout.bytes(), profile);
        layout
    }
}

/// The numbers of rows for a workgroup that are worth pricing: those that make about one workgroup for each of the
/// device's units, and 1, which needs the least memory.
fn block_sizes(band: &Band, stage_rows: &[usize], profile: &Profile) -> Vec<usize> {
    const TRIED: usize = 4;
    // A block must lie within one row of each stage that has fewer rows than the band.
    let shares = stage_rows.iter().filter(|&&rows| rows > 1 && rows < band.rows).map(|rows| band.rows / rows);
    let mut sizes: Vec<usize> = match shares.reduce(gcd) {
        Some(share) => (2..=share).filter(|size| share.is_multiple_of(*size)).collect(),
        None => (1..=BLOCK_ROWS.min(band.rows).ilog2()).map(|power| 1 << power).collect(),
    };
    let ideal = (band.rows as f64 / (2 * estimate::units(profile)) as f64).min(BLOCK_ROWS as f64 / 4.0);
    let distance = |size: &usize| (*size as f64 / ideal).ln().abs();
    sizes.order_by(|a, b| distance(a).total_cmp(&distance(b)));
    sizes.truncate(TRIED);
    sizes.push(1);
    sizes
}

/// How `threads` invocations best share a stage of which they make `len` elements, and what each then does.
fn divide(stage: &Kernel, len: usize, threads: usize, seconds: &dyn Fn(Work) -> f64) -> (Division, Work) {
    let trips = len.div_ceil(threads);
    let finishing = |instructions: usize| Work::of_phase(trips, TRIP + instructions + cost(&stage.epilogue));
    let quickest = |options: Vec<(Division, Work)>| {
        options.into_iter().min_by(|a, b| seconds(a.1).total_cmp(&seconds(b.1))).unwrap_or_default()
    };
    match &stage.core {
        Core::Edge { .. } => (Division::default(), Work { iterations: 1, ..Work::default() }),
        Core::Dense(_, weights) => {
            let [depth, columns] = [weights.view.shape[0], weights.view.shape[1]];
            let rows = len / columns;
            let vectors = columns.div_ceil(4);
            let mut options = Vec::new();
            for own_rows in divisors(rows, OWN_ROWS) {
                let items = rows / own_rows * vectors;
                // More splits than fill the workgroup would only take memory.
                let Some(splits) = divisors(depth, (threads / items).clamp(1, depth.div_ceil(4))).last() else {
                    continue;
                };
                let unrolled = divisors(depth / splits, UNROLLED).last().unwrap_or(1);
                let rounds = (items * splits).div_ceil(threads);
                let each_trip = TRIP + unrolled * (WEIGHTS + own_rows * (NEAR_ACCESS + 4));
                let summing = Work::of_phase(rounds * depth / splits / unrolled, each_trip);
                let storing = Work::of_loop(rounds, own_rows * (ACCESS + 4 * NEAR_ACCESS));
                let weight_bytes = 16 * depth * items;
                let adding = Work { iterations: trips * splits, weight_bytes, ..Work::default() };
                let division = Division { splits, own_rows, unrolled, sums_len: splits * rows * 4 * vectors, sums: 0 };
                options.push((
                    division,
                    summing.plus(storing).plus(adding).plus(finishing(ACCESS + splits * (NEAR_ACCESS + 1))),
                ));
            }
            quickest(options)
        }
        Core::Reduce { dims: [_, depth, _], prologue, .. } => {
            let each_term = TRIP + cost(prologue);
            let whole = Work::of_loop(trips * depth, each_term).plus(finishing(0));
            let mut options = vec![(Division { splits: 1, ..Division::default() }, whole)];
            for splits in (1..=8).map(|power| 1 << power).filter(|splits| len * splits <= threads && splits <= depth) {
                let summing = Work::of_phase(depth.div_ceil(splits), each_term);
                let adding = Work { iterations: splits, ..Work::default() };
                let division = Division { splits, sums_len: len * splits, ..Division::default() };
                options.push((division, summing.plus(adding).plus(finishing(ACCESS + splits * 4))));
            }
            quickest(options)
        }
        Core::Concat { parts, .. } => {
            let more_trips = Work::of_loop(parts.len(), TRIP + cost(&stage.epilogue));
            (Division::default(), finishing(2 * ACCESS).plus(more_trips))
        }
        Core::Gather { .. } | Core::Stack { .. } => (Division::default(), finishing(4 * ACCESS)),
        _ => (Division::default(), finishing(0)),
    }
}

/// Those up to `most`, in rising order.
fn divisors(number: usize, most: usize) -> impl Iterator<Item = usize> {
    (1..=most.min(number)).filter(move |divisor| number.is_multiple_of(*divisor))
}

/// The instructions of an expression, for one element.
fn cost(expression: &Expression) -> usize {
    let of_step = |step: &Step| match step {
        Step::Core | Step::Scalar(_) => 0,
        Step::Load(_) => ACCESS,
        Step::Apply(func, _) if func.is_test() => CHEAP_FUNCTION,
        Step::Apply(Func::Add | Func::Sub | Func::Mul | Func::Relu | Func::Gate | Func::Select | Func::Moment, _) => {
            CHEAP_FUNCTION
        }
        Step::Apply(..) => DEAR_FUNCTION,
    };
    expression.steps.iter().map(of_step).sum::<usize>() + ACCESS * expression.writes().count()
}

/// Workgroup memory, in which tensors whose lives do not overlap share their floats.
#[derive(Default)]
struct Arena {
    /// The start, the end and the life of each tenant, by their starts.
    taken: Vec<(usize, usize, RangeInclusive<usize>)>,
    len: usize,
}

impl Arena {
    /// The first place where `len` floats are free for all of `life`.
    fn place(&mut self, len: usize, life: RangeInclusive<usize>) -> usize {
        let mut start = 0;
        for (from, to, other) in &self.taken {
            let meet = other.start() <= life.end() && life.start() <= other.end();
            if meet && *from < start + len {
                start = start.max(*to);
            }
        }
        let index = self.taken.partition_point(|tenant| tenant.0 <= start);
        self.taken.insert(index, (start, start + len, life));
        self.len = self.len.max(start + len);
        start
    }
}
