//! Asks the system for large pages.

/// Has Linux back the whole 2 MiB pages in an allocation with huge ones. They take one fault where small ones take
/// 512, and few entries of the TLB. It is only advice: nothing else changes, whether the system takes it or not.
pub(crate) fn prefer_huge_pages(start: *const u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let skipped = start.align_offset(HUGE_PAGE);
        let covered = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if covered > 0 {
            // SAFETY: this advice changes neither the contents nor the permissions of any memory.
            unsafe { libc::madvise(start.wrapping_add(skipped).cast_mut().cast(), covered, libc::MADV_HUGEPAGE) };
        }
    }
    let _ = (start, bytes);
}
