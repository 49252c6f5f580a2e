//! Memory for data that relocation is about to write to, cut from huge pages.
//!
//! Copying a file's page on write costs several times as much as its share of a huge page. Few libraries have data
//! enough to fill one, so the objects of a load share them: each part is read here and then moved into place.

use super::segment::dense_pages;
use crate::arch::HUGE_PAGE;
use crate::elf::Span;
use crate::elf::layout::Segment;
use crate::sys::heap::HEAP;
use crate::sys::pages::{Fill, Pages, READ_WRITE, Source, page_end};

/// Less does not repay the move, and is better left with its file's name in /proc/PID/maps.
const SMALLEST_PART: u64 = 32 << 10;
/// Clearing a whole huge page is cheaper than copying this much on write.
const WORTH_A_HUGE_PAGE: u64 = 640 << 10;

#[derive(Default)]
pub struct Pool {
    stock: Option<Pages>,
    /// How many more bytes are known to be wanted.
    foretold: u64,
    /// How many have been so far.
    wanted: u64,
}

impl Pool {
    /// Names the objects to come, by their segments and the part that is densely relocated.
    pub fn foretell<'a>(&mut self, objects: impl Iterator<Item = (&'a [Segment], Span)>) {
        let parts = objects.flat_map(|(segments, dense)| segments.iter().filter_map(move |it| dense_pages(dense, it)));
        let sizes = parts.map(|part| part.end - part.start).filter(|&size| size >= SMALLEST_PART);
        self.foretold = sizes.fold(0, u64::saturating_add);
    }

    /// Readies the loader's heap for `size` more bytes, from here if that pays. Call it after `foretell`.
    pub fn feed_heap(&mut self, size: u64) {
        let size = size.min(HUGE_PAGE);
        self.foretold = self.foretold.saturating_add(page_end(size));
        if let Some(pages) = self.take(page_end(size)) {
            // SAFETY: the pool's pages are writable zeros.
            unsafe { HEAP.go_on_in(pages) };
        }
        HEAP.expect(size as usize);
    }

    /// Writable zeros, or nothing where they would not be cheaper.
    pub(super) fn take(&mut self, size: u64) -> Option<Pages> {
        if size < SMALLEST_PART {
            return None;
        }
        // A load that has wanted much is likely to want more.
        let expected = size.max(if self.foretold > 0 { self.foretold } else { self.wanted / 4 });
        (self.foretold, self.wanted) = (self.foretold.saturating_sub(size), self.wanted + size);
        self.stock.as_mut().and_then(|stock| stock.split_off_front(size)).or_else(|| {
            self.stock = Some(new_stock(expected)?);
            self.stock.as_mut()?.split_off_front(size)
        })
    }
}

/// At least `size` bytes. A remainder that is not worth a huge page gets small ones.
fn new_stock(size: u64) -> Option<Pages> {
    let huge = size.checked_add(HUGE_PAGE - WORTH_A_HUGE_PAGE)? / HUGE_PAGE * HUGE_PAGE;
    if huge == 0 {
        return None;
    }
    let (zeros, room) = (Fill::new(Source::Zeros, READ_WRITE), size.checked_next_multiple_of(HUGE_PAGE)?);
    // Since Linux 6.7 such a size comes aligned unasked.
    let as_it_comes = Pages::anywhere(room, zeros).ok().filter(|it| it.range().start.is_multiple_of(HUGE_PAGE));
    let stock = as_it_comes.or_else(|| Pages::aligned(room, (HUGE_PAGE, 0), zeros).ok())?;
    stock.prefer_huge_pages(stock.range().start..stock.range().start + huge);
    Some(stock)
}
