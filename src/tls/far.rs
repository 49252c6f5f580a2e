//! Static TLS that costs a thread none of its stack.
//!
//! libc takes static TLS out of each stack, so there is little to spare. But an offset from the thread pointer has 64
//! bits. A block that does not fit lies at one large distance from every thread pointer, in pages that are mapped for
//! each thread. So its size is bounded by the least distance between two thread pointers.

use alloc::vec::Vec;
use core::ops::Range;

use crate::arch::page_size;
use crate::sys::pages::{Backing, Fill, Pages, READ_WRITE, page_start};
use crate::sys::record::Record;
use crate::sys::{Errno, thread};

/// How much a thread's far blocks may take in all.
pub const LIMIT: u64 = 64 << 20;
/// No stack is smaller.
const LEAST_STACK: u64 = 16 << 10;

/// The kernel puts stacks below the loader, and the first thread's pointer is inside it.
fn loader_address() -> u64 {
    loader_address as *const () as u64
}

/// The offset from the thread pointer at which the far blocks begin. It leads well clear of the stacks.
pub fn origin() -> i64 {
    match loader_address().ilog2() {
        // Valgrind keeps a process in the lowest addresses.
        ..37 => 32 << 30,
        bits => -(1 << (bits - 3)),
    }
}

/// One thread's far blocks.
pub struct FarArea {
    pointer: u64,
    pages: Pages,
    /// They fill the holes around the thread pointer, so that the kernel puts no other stack too close.
    fences: Vec<Pages>,
}

impl FarArea {
    pub fn empty(pointer: u64) -> FarArea {
        FarArea {
            pointer,
            pages: Pages::starting_at(page_start(pointer.wrapping_add_signed(origin()))),
            fences: Vec::new(),
        }
    }

    fn start(&self) -> u64 {
        self.pointer.wrapping_add_signed(origin())
    }

    /// Keeps the contents that still fit. Fails if the place is taken, as by a neighbouring thread's area.
    pub fn resize(&mut self, size: u64) -> Result<(), Errno> {
        let mapped = self.pages.range();
        if size == 0 {
            *self = FarArea::empty(self.pointer);
            return Ok(());
        }
        let end = self.start().checked_add(size).and_then(|end| end.checked_next_multiple_of(page_size()));
        let end = end.ok_or(Errno::NOMEM)?;
        if end <= mapped.end {
            self.pages.shrink_to(mapped.start..end);
            return Ok(());
        }
        self.pages.grow(end - mapped.end, Fill::new(Backing::Zeros, READ_WRITE))?;
        // A pointer above the loader may be in the first stack, which must stay free to grow.
        if self.pointer < loader_address() || thread::is_first(self.pointer) {
            let (middle, before, now) = (page_start(self.pointer), mapped.end - mapped.start, end - mapped.start);
            self.fence(middle.saturating_sub(now)..middle.saturating_sub(before));
            self.fence(middle + before..middle + now);
        }
        Ok(())
    }

    fn fence(&mut self, range: Range<u64>) {
        let (mut fence, size) = (Pages::starting_at(range.start), range.end - range.start);
        if fence.grow(size, Fill::NOTHING).is_ok() {
            self.fences.push(fence);
        } else if size > LEAST_STACK.max(page_size()) {
            let middle = range.start + page_start(size / 2);
            self.fence(range.start..middle);
            self.fence(middle..range.end);
        }
    }

    /// The memory from an offset on, if that is in this area.
    pub fn at(&self, offset: i64) -> Option<Record<'_>> {
        let (address, mapped) = (self.pointer.wrapping_add_signed(offset), self.pages.range());
        // SAFETY: the pages are writable, and stay for as long as `self` is borrowed.
        mapped.contains(&address).then(|| unsafe { Record::at(address, (mapped.end - address) as usize) })
    }
}
