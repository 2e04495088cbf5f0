//! Functions of whole rows: softmax, cross-entropy and normalisation.

use super::lines::Lines;
use super::math::{self, pick};
use super::memory::Pointer;
use super::simd::{CHUNK, Chunk, lanes, load, store, whole};
use crate::graph::{Reduction, RowFunc};

/// The chunk that starts `n` before the middle is 1 in its first `n` lanes.
static FIRST_LANES: [f32; 2 * CHUNK] = {
    let mut lanes = [0.0; 2 * CHUNK];
    lanes.split_at_mut(CHUNK).0.copy_from_slice(&[1.0; CHUNK]);
    lanes
};

pub(super) struct Rows {
    pub func: RowFunc,
    /// The second is the first again if there is only one.
    pub operands: [Pointer; 2],
    pub loss: Option<Pointer>,
    pub len: usize,
}

/// Reduces `term(x[i], y[i])` over `len` elements, which must have a chunk of slack.
#[inline(always)]
pub(super) unsafe fn reduce(
    kind: Reduction,
    [x, y]: [*const f32; 2],
    len: usize,
    term: impl Fn(f32, f32) -> f32,
) -> f32 {
    let identity = identity(kind);
    let mut total: Chunk = [identity; CHUNK];
    let mut at = 0;
    while at + CHUNK <= len {
        let [x, y] = unsafe { [load(x.add(at)), load(y.add(at))] };
        total = whole(lanes(
            #[inline(always)]
            |lane| combine(kind, total[lane], term(x[lane], y[lane])),
        ));
        at += CHUNK;
    }
    if at < len {
        let [x, y] = unsafe { [load(x.add(at)), load(y.add(at))] };
        let keeps = unsafe { load(FIRST_LANES.as_ptr().add(CHUNK - (len - at))) };
        total = whole(lanes(
            #[inline(always)]
            |lane| combine(kind, total[lane], pick(keeps[lane] != 0.0, term(x[lane], y[lane]), identity)),
        ));
    }
    let eight: [f32; 8] = std::array::from_fn(|lane| combine(kind, total[lane], total[lane + 8]));
    let four: [f32; 4] = std::array::from_fn(|lane| combine(kind, eight[lane], eight[lane + 4]));
    combine(kind, combine(kind, four[0], four[2]), combine(kind, four[1], four[3]))
}

#[inline(always)]
pub(super) fn identity(kind: Reduction) -> f32 {
    pick(kind == Reduction::Sum, 0.0, f32::NEG_INFINITY)
}

#[inline(always)]
pub(super) fn combine(kind: Reduction, a: f32, b: f32) -> f32 {
    if kind == Reduction::Sum { a + b } else { math::max(a, b) }
}

impl Lines for Rows {
    fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    unsafe fn fill(&self, first: usize, count: usize, out: *mut f32) {
        let (len, n) = (self.len, self.len as f32);
        for line in 0..count {
            let [x, y] = [0, 1].map(|i| self.operands[i].at((first + line) * len).cast_const());
            let out = out.wrapping_add(line * len);
            macro_rules! sum {
                ($a:expr, $b:expr, $term:expr) => {
                    unsafe {
                        reduce(
                            Reduction::Sum,
                            [$a, $b],
                            len,
                            #[inline(always)]
                            $term,
                        )
                    }
                };
            }
            macro_rules! write {
                ($a:expr, $b:expr, |$x:pat_param, $y:pat_param| $value:expr) => {
                    let mut at = 0;
                    while at < len {
                        let (a, b) = unsafe { (load($a.add(at)), load($b.add(at))) };
                        let chunk = lanes(
                            #[inline(always)]
                            |lane| {
                                let ($x, $y) = (a[lane], b[lane]);
                                $value
                            },
                        );
                        unsafe { store(out.add(at), whole(chunk)) };
                        at += CHUNK;
                    }
                };
            }
            match self.func {
                RowFunc::SoftmaxBackward => {
                    let inner = sum!(x, y, |p, dy| p * dy);
                    write!(x, y, |p, dy| p * (dy - inner));
                }
                RowFunc::Normalize(epsilon) | RowFunc::NormalizeBackward(epsilon) => {
                    let mean = sum!(x, x, |x, _| x) / n;
                    let scale = 1.0 / (sum!(x, x, |x, _| (x - mean) * (x - mean)) / n + epsilon.get() as f32).sqrt();
                    write!(x, x, |x, _| (x - mean) * scale);
                    if self.func.arity() == 2 {
                        let (mean, along) = (sum!(y, y, |dy, _| dy) / n, sum!(out, y, |unit, dy| unit * dy) / n);
                        write!(out, y, |unit, dy| (dy - mean - unit * along) * scale);
                    }
                }
                RowFunc::Softmax | RowFunc::LogSoftmax | RowFunc::CrossEntropy | RowFunc::CrossEntropySlope => {
                    // The row's maximum is subtracted first, because exp overflows at 89.
                    let top = unsafe { reduce(Reduction::Max, [x, x], len, |x, _| x) };
                    write!(x, x, |x, _| math::exp(x - top));
                    let total = sum!(out, out, |e, _| e);
                    let log_total = math::log(total);
                    if self.func == RowFunc::Softmax {
                        write!(out, out, |e, _| e / total);
                    } else if self.func == RowFunc::LogSoftmax {
                        write!(x, x, |x, _| x - top - log_total);
                    } else {
                        let weight = sum!(y, y, |target, _| target);
                        write!(out, y, |e, target| e / total * weight - target);
                    }
                    if let Some(loss) = self.loss {
                        let value = sum!(x, y, |x, target| pick(target == 0.0, 0.0, target * (log_total - (x - top))));
                        unsafe { *loss.at(first + line) = value };
                    }
                }
            }
        }
    }
}
