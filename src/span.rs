//! Ranges and reads whose numbers come from a file, and so must not overflow or panic.

use bytemuck::{Pod, Zeroable};

/// A range of the addresses that the link editor gave an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub start: u64,
    pub size: u64,
}

impl Span {
    pub fn end(self) -> u64 {
        self.start.saturating_add(self.size)
    }

    pub fn is_empty(self) -> bool {
        self.size == 0
    }

    pub fn contains(self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }
}

/// The record at `offset`, aligned or not.
pub fn read<T: Pod>(bytes: &[u8], offset: usize) -> Option<T> {
    bytes.get(offset..)?.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
