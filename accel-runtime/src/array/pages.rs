//! Advises the operating system on how to page large host allocations. It does nothing outside
//! Linux.

/// Asks for huge pages behind memory that is about to be written for the first time. Otherwise
/// faulting it in takes longer than the transfer that fills it.
pub(super) fn expect_writes<T>(_memory: &mut [T]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let (start, bytes) = (_memory.as_mut_ptr().cast::<u8>(), size_of_val(_memory));
        let skipped = start.align_offset(HUGE_PAGE);
        let len = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if len > 0 {
            // SAFETY: the pages are within the slice, and this advice does not change their contents.
            unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
        }
    }
}
