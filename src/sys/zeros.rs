//! Large tables of zeros.

use alloc::vec::Vec;

use bytemuck::allocation::try_zeroed_vec;

use super::heap;

/// Zeros that will all be written soon, and freed whole. The kernel is asked for their pages at once.
pub fn prefaulted(count: usize) -> Option<Vec<u32>> {
    let zeros = try_zeroed_vec(count).ok()?;
    let range = zeros.as_ptr_range();
    heap::populate(range.start as usize..range.end as usize);
    Some(zeros)
}
