//! Memory for RELRO pages that relocation is about to write to, cut from huge pages.
//!
//! Copying a file's page on write costs several times as much as its share of a huge page. Few libraries have data
//! enough to fill one, so the objects of a launch share them: each part is read here and then moved into place.

use core::ops::Range;

use super::segment::{dense_pages, poolable_pages};
use crate::arch::huge_page_size;
use crate::elf::Span;
use crate::elf::layout::{Outline, Segment};
use crate::sys::heap::HEAP;
use crate::sys::pages::{Pages, page_end};
use crate::sys::sandbox;

/// Less does not repay the move.
const SMALLEST_PART: u64 = 32 << 10;
const LARGEST_HEAP: u64 = 2 << 20;

#[derive(Default)]
pub struct Pool {
    stock: Option<Pages>,
}

impl Pool {
    /// A pool for these objects, each with the part that is densely relocated, and for `heap` bytes of the loader's.
    ///
    /// A huge page stays allocated while any of it is mapped, so the pool has only as many as it will use up.
    /// `pays` is asked only if that is at least one.
    pub fn new<'a>(
        objects: impl Iterator<Item = (&'a Outline, &'a [Segment], Span)>,
        heap: u64,
        pays: impl FnOnce() -> bool,
    ) -> Pool {
        let (mut pool, heap) = (Pool::default(), page_end(heap.min(LARGEST_HEAP)));
        if sandbox::has_consent() {
            let parts = objects.flat_map(|(outline, segments, dense)| {
                segments.iter().filter_map(move |it| Some(poolable_pages(dense_pages(dense, it)?, outline)))
            });
            let sizes = parts.map(|part| part.end - part.start).filter(|&size| size >= SMALLEST_PART);
            let count = sizes.fold(heap, u64::saturating_add) / huge_page_size();
            pool.stock = (count > 0 && pays()).then(|| Pages::huge(count)).flatten();
        }
        if let Some(pages) = pool.take(0..heap) {
            // SAFETY: the pool's pages are writable zeros.
            unsafe { HEAP.adopt_chunk(pages) };
        }
        HEAP.reserve(heap as usize);
        pool
    }

    /// Writable zeros for as much of `part` as the pool has left, or nothing where they would not be cheaper.
    pub(super) fn take(&mut self, part: Range<u64>) -> Option<Pages> {
        let stock = self.stock.as_mut().filter(|_| part.end - part.start >= SMALLEST_PART)?;
        Some(stock.split_off_front(part.end - part.start)).filter(|pages| !pages.range().is_empty())
    }
}
