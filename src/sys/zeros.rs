//! Vectors of zeros whose length comes from a file, so that asking for one may fail.

use alloc::alloc::{Layout, alloc_zeroed};
use alloc::vec::Vec;
use core::ptr::NonNull;

use bytemuck::Zeroable;

use super::{heap, sandbox};
use crate::arch::HUGE_PAGE;

/// Zeros that will all be written soon, and freed whole. The kernel is asked for their pages at once.
pub fn prefaulted(count: usize) -> Option<Vec<u32>> {
    let size = count * size_of::<u32>();
    let is_huge = size >= HUGE_PAGE as usize / 4 && sandbox::has_consent();
    // An allocation of whole huge pages is a mapping that the kernel aligns for them.
    let size = if is_huge { size.next_multiple_of(HUGE_PAGE as usize) } else { size };
    let mut zeros = try_zeros(size / size_of::<u32>())?;
    let start = zeros.as_ptr() as usize;
    if is_huge {
        heap::prefer_huge_pages(start..start + size);
    }
    heap::populate(start..start + size);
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
