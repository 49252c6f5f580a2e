//! Large tables of zeros.

use alloc::vec::Vec;

use bytemuck::allocation::try_zeroed_vec;

use super::{heap, sandbox};
use crate::arch::huge_page_size;

/// Zeros that will all be written soon, and freed whole. The kernel is asked for their pages at once.
pub fn prefaulted(count: usize) -> Option<Vec<u32>> {
    let size = count * size_of::<u32>();
    let is_huge = size >= huge_page_size() as usize / 4 && sandbox::has_consent();
    // An allocation of whole huge pages is a mapping that the kernel aligns for them.
    let size = if is_huge { size.next_multiple_of(huge_page_size() as usize) } else { size };
    let mut zeros = try_zeroed_vec(size / size_of::<u32>()).ok()?;
    let start = zeros.as_ptr() as usize;
    if is_huge {
        heap::prefer_huge_pages(start..start + size);
    }
    heap::populate(start..start + size);
    zeros.truncate(count);
    Some(zeros)
}
