//! Vector instructions, chosen at run time, and the few things that are done with them everywhere.

use pulp::Simd;

/// Sixteen lanes. Plain loops over them become whatever instructions the caller was compiled for.
pub(super) type Chunk = [f32; CHUNK];
pub(super) const CHUNK: usize = 16;

/// An instruction set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vectors {
    pub(super) arch: pulp::Arch,
}

impl Vectors {
    pub fn best() -> Self {
        Self { arch: pulp::Arch::new() }
    }

    /// Every set that this processor has.
    #[cfg(test)]
    pub fn all() -> Vec<Self> {
        let mut all = vec![pulp::Arch::new(), pulp::Arch::Scalar];
        #[cfg(target_arch = "x86_64")]
        all.extend(pulp::x86::V3::try_new().map(pulp::Arch::V3));
        all.into_iter().map(|arch| Self { arch }).collect()
    }

    pub fn name(self) -> &'static str {
        match self.lanes() {
            16 => "AVX-512",
            8 => "AVX2",
            4 => "NEON",
            _ => "no vector instructions",
        }
    }

    pub(super) fn lanes(self) -> usize {
        self.arch.dispatch(Probe).0
    }

    pub(super) fn registers(self) -> usize {
        self.arch.dispatch(Probe).1
    }
}

struct Probe;

impl pulp::WithSimd for Probe {
    type Output = (usize, usize);

    fn with_simd<S: Simd>(self, _: S) -> (usize, usize) {
        (S::F32_LANES, S::REGISTER_COUNT)
    }
}

/// Runs `$body` compiled for the instruction set. All that it calls must be `#[inline(always)]` to benefit.
macro_rules! vectorized {
    ($vectors:expr, $body:expr) => {
        $vectors.arch.dispatch($crate::cpu::simd::once(
            #[inline(always)]
            || $body,
        ))
    };
}
pub(super) use vectorized;

/// Makes a closure `FnOnce` only. Any other is called through a shim that is compiled without the instruction set.
#[inline(always)]
pub(super) fn once<T, F: FnOnce() -> T>(closure: F) -> F {
    closure
}

/// `[f(0), … f(15)]`, in a form that is always inlined.
#[inline(always)]
pub(super) fn lanes(f: impl Fn(usize) -> f32) -> Chunk {
    let mut chunk = [0.0; CHUNK];
    for lane in 0..CHUNK {
        chunk[lane] = f(lane);
    }
    chunk
}

#[inline(always)]
pub(super) unsafe fn load(from: *const f32) -> Chunk {
    unsafe { from.cast::<Chunk>().read_unaligned() }
}

#[inline(always)]
pub(super) unsafe fn store(to: *mut f32, chunk: Chunk) {
    unsafe { to.cast::<Chunk>().write_unaligned(chunk) }
}

/// Copies whole chunks, and so up to 15 elements too many. Both sides must have that slack.
#[inline(always)]
pub(super) unsafe fn copy_loosely(from: *const f32, to: *mut f32, len: usize) {
    let mut at = 0;
    while at < len {
        unsafe { store(to.add(at), load(from.add(at))) };
        at += CHUNK;
    }
}

/// Copies exactly `len` elements, without the cost of a call when they are few.
#[inline(always)]
pub(super) unsafe fn copy(from: *const f32, to: *mut f32, len: usize) {
    unsafe {
        if len < CHUNK {
            return std::ptr::copy(from, to, len);
        }
        let last = load(from.add(len - CHUNK));
        copy_loosely(from, to, len - len % CHUNK);
        store(to.add(len - CHUNK), last);
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

/// One bit for each lane that is not 0.
#[inline(always)]
pub(super) fn bits(chunk: Chunk) -> u16 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE2 is part of x86-64. Compilers do not find `movemask` by themselves.
    unsafe {
        use std::arch::x86_64::*;
        let [a, b, c, d] = std::mem::transmute::<Chunk, [__m128; 4]>(chunk);
        let set = |four| _mm_castps_si128(_mm_cmpneq_ps(four, _mm_setzero_ps()));
        _mm_movemask_epi8(_mm_packs_epi16(_mm_packs_epi32(set(a), set(b)), _mm_packs_epi32(set(c), set(d)))) as u16
    }
    #[cfg(not(target_arch = "x86_64"))]
    (0..CHUNK).fold(0, |bits, lane| bits | u16::from(chunk[lane] != 0.0) << lane)
}

/// Runs `work` with subnormal numbers read and written as 0, as GPUs do. On x86 each one otherwise costs a hundred
/// cycles, and the gradient of a confident classifier is full of them.
pub(super) fn without_subnormals(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    let _restore = FloatMode::flush_subnormals();
    work();
}

/// A thread's earlier MXCSR register, which is put back when this is dropped, and so after a panic too.
#[cfg(target_arch = "x86_64")]
struct FloatMode(u32);

#[cfg(target_arch = "x86_64")]
impl FloatMode {
    const FLUSH_TO_ZERO: u32 = 1 << 15;
    const DENORMALS_ARE_ZERO: u32 = 1 << 6;

    fn flush_subnormals() -> Self {
        let mut earlier = 0u32;
        // SAFETY: only the two flush bits change, and only on this thread.
        unsafe {
            std::arch::asm!("stmxcsr [{}]", in(reg) &mut earlier, options(nostack));
            let flushing = earlier | Self::FLUSH_TO_ZERO | Self::DENORMALS_ARE_ZERO;
            std::arch::asm!("ldmxcsr [{}]", in(reg) &flushing, options(nostack));
        }
        Self(earlier)
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for FloatMode {
    fn drop(&mut self) {
        // SAFETY: this is the mode that the thread had.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &self.0, options(nostack)) };
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    use super::*;

    fn flushes_subnormals() -> bool {
        black_box(black_box(f32::MIN_POSITIVE) / 2.0).to_bits() == 0
    }

    #[test]
    fn the_float_mode_is_restored_after_a_panic_too() {
        without_subnormals(|| assert!(flushes_subnormals()));
        assert!(!flushes_subnormals());
        assert!(std::panic::catch_unwind(|| without_subnormals(|| panic!("a kernel failed"))).is_err());
        assert!(!flushes_subnormals());
    }
}
