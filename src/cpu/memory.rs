//! Aligned buffers that kernels share through raw pointers.

use std::alloc::{Layout, alloc_zeroed, dealloc};

use super::simd::CHUNK;
use crate::error::{Result, error};
use crate::host::prefer_huge_pages;

/// Zeroed floats that start on a cache line, with two chunks of slack at the end.
pub(super) struct Buffer {
    allocation: Pointer,
    layout: Layout,
    len: usize,
}

/// The address of a tensor or of scratch.
///
/// Kernels may use it from any thread: the plan never lets a kernel write what it reads at another index, the tasks
/// of one kernel write disjoint elements, and a kernel starts when the one before it has ended.
#[derive(Clone, Copy)]
pub(super) struct Pointer(pub *mut f32);

// SAFETY: see above.
unsafe impl Send for Pointer {}
// SAFETY: see above.
unsafe impl Sync for Pointer {}

impl Pointer {
    #[inline(always)]
    pub fn at(self, index: usize) -> *mut f32 {
        self.0.wrapping_add(index)
    }

    /// # Safety
    /// The range must lie in the buffer, and nothing may write to it meanwhile.
    #[inline(always)]
    pub unsafe fn slice<'a>(self, start: usize, len: usize) -> &'a [f32] {
        unsafe { std::slice::from_raw_parts(self.at(start), len) }
    }

    /// # Safety
    /// The range must lie in the buffer, and nothing else may touch it meanwhile.
    #[inline(always)]
    pub unsafe fn slice_mut<'a>(self, start: usize, len: usize) -> &'a mut [f32] {
        unsafe { std::slice::from_raw_parts_mut(self.at(start), len) }
    }
}

impl Buffer {
    pub fn new(len: usize) -> Result<Self> {
        let failed = || error!(OutOfMemory, "the system has no {} bytes of memory to give", 4 * len);
        // Aligned by hand: at a small alignment the allocator hands out fresh pages without touching them.
        let layout = Layout::array::<f32>(len + 3 * CHUNK).map_err(|_| failed())?;
        // SAFETY: the layout is not empty.
        let allocation = Pointer(unsafe { alloc_zeroed(layout) }.cast());
        if allocation.0.is_null() {
            return Err(failed());
        }
        prefer_huge_pages(allocation.0.cast(), layout.size());
        Ok(Self { allocation, layout, len })
    }

    #[inline(always)]
    pub fn start(&self) -> Pointer {
        Pointer(self.allocation.at((self.allocation.0.addr().wrapping_neg() % 64) / 4))
    }

    pub fn as_mut(&mut self) -> &mut [f32] {
        // SAFETY: the buffer is borrowed exclusively.
        unsafe { self.start().slice_mut(0, self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` made the allocation with this layout.
        unsafe { dealloc(self.allocation.0.cast(), self.layout) }
    }
}
