//! Vectors of zeros whose length comes from a file, so that asking for one may fail.

use alloc::alloc::{Layout, alloc_zeroed};
use alloc::vec::Vec;
use core::ptr::NonNull;

use bytemuck::Zeroable;
use rustix::mm::{self, Advice};

use crate::arch::{HUGE_PAGE, PAGE};

/// Zeros that will all be written soon. The kernel is asked for their pages at once, and for huge ones.
pub fn prefaulted(count: usize) -> Option<Vec<u32>> {
    // More than for the pool, whose huge pages spare the kernel a copy of each small one too.
    const WORTH_A_HUGE_PAGE: usize = HUGE_PAGE as usize / 4;
    let size = count * size_of::<u32>();
    // An allocation of whole huge pages is a mapping that the kernel aligns for them.
    let size = if size >= WORTH_A_HUGE_PAGE { size.next_multiple_of(HUGE_PAGE as usize) } else { size };
    let mut zeros = try_zeros(size / size_of::<u32>())?;
    let start = (zeros.as_mut_ptr() as usize).next_multiple_of(PAGE as usize);
    let whole_pages = size.saturating_sub(start - zeros.as_ptr() as usize) & !(PAGE as usize - 1);
    for advice in
        [Advice::LinuxHugepage, Advice::LinuxPopulateWrite].into_iter().skip(usize::from(size < WORTH_A_HUGE_PAGE))
    {
        // SAFETY: the pages are the vector's, and neither kind of advice changes their contents.
        let _ = unsafe { mm::madvise(start as *mut _, whole_pages, advice) };
    }
    zeros.truncate(count);
    Some(zeros)
}

/// Like `vec![0; count]`.
pub fn try_zeros<T: Zeroable>(count: usize) -> Option<Vec<T>> {
    let layout = Layout::array::<T>(count).ok()?;
    if layout.size() == 0 {
        return Some(Vec::new());
    }
    // SAFETY: the block has the layout of `count` values, and zeros are valid ones.
    unsafe { Some(Vec::from_raw_parts(NonNull::new(alloc_zeroed(layout))?.as_ptr().cast(), count, count)) }
}
