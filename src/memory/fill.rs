//! Filling an object's pages. Page faults decide what a launch costs, so the pages that relocation will write to
//! are made private in bulk.

use core::ops::Range;

use super::map::{MapError, Prepared, Purpose, protection, stored_pages};
use crate::arch::{HUGE_PAGE, PAGE};
use crate::elf::layout::{Layout, Segment};
use crate::sys::Errno;
use crate::sys::file::File;
use crate::sys::pages::{Fill, Pages, Protection, READ_WRITE, Source, page_end, page_start};

/// Clearing a huge page and reading this much into it is clearly cheaper than copying as much on write.
const WORTH_A_HUGE_PAGE: u64 = 384 << 10;

pub struct Plan<'a> {
    pub file: &'a File,
    pub layout: &'a Layout,
    pub purpose: Purpose,
    pub prepared: Option<Prepared<'a>>,
}
/// Pages being filled from low to high, whether or not they were reserved first.
struct Filling {
    pages: Pages,
    bias: u64,
    /// The link-time address up to which the pages are filled.
    done: u64,
}

impl Filling {
    fn until(&mut self, end: u64, fill: Fill) -> Result<(), Errno> {
        if end <= self.done {
            return Ok(());
        }
        let part = self.absolute(self.done..end);
        self.done = end;
        if part.start == self.pages.range().end {
            self.pages.grow(part.end - part.start, fill)
        } else {
            self.pages.replace(part, fill)
        }
    }

    /// Goes on with zeros in huge pages, up to `end` if it can, and returns that part. For a last one that is only
    /// partly needed, it borrows the addresses after the object.
    fn huge_pages(&mut self, end: u64, protection: Protection) -> Result<Range<u64>, Errno> {
        let (start, zeros) = (self.done, Fill::new(Source::Zeros, protection));
        let (whole, tail) = ((end - start) / HUGE_PAGE * HUGE_PAGE, (end - start) % HUGE_PAGE);
        let may_borrow = tail >= WORTH_A_HUGE_PAGE && self.absolute(start..end).start == self.pages.range().end;
        let has_borrowed = may_borrow && self.pages.grow(whole + HUGE_PAGE, zeros).is_ok();
        if has_borrowed {
            self.done = end;
        }
        self.until(start + whole, zeros)?;
        let part = self.absolute(start..self.done);
        self.pages.prefer_huge_pages(part.start..if has_borrowed { self.pages.range().end } else { part.end });
        self.pages.populate(part.clone());
        if has_borrowed {
            self.pages.shrink_to(self.pages.range().start..part.end);
        }
        Ok(start..self.done)
    }

    fn absolute(&self, part: Range<u64>) -> Range<u64> {
        part.start.wrapping_add(self.bias)..part.end.wrapping_add(self.bias)
    }

    /// # Safety
    /// The part must be mapped writable.
    unsafe fn bytes(&mut self, part: Range<u64>) -> &mut [u8] {
        let part = self.absolute(part);
        // SAFETY: the pages are ours and nothing refers to them yet.
        unsafe { core::slice::from_raw_parts_mut(part.start as *mut u8, (part.end - part.start) as usize) }
    }
}

impl Plan<'_> {
    /// The start must be `phase` more than a multiple of `align`. The third number is how much room after the
    /// object it would like to borrow.
    pub fn alignment(&self) -> (u64, u64, u64) {
        let (start, dense, align) =
            (self.layout.pages().start, self.layout.densely_relocated, self.layout.outline.align);
        if align == PAGE && dense.size >= WORTH_A_HUGE_PAGE {
            (HUGE_PAGE, start.wrapping_sub(page_start(dense.start)) % HUGE_PAGE, HUGE_PAGE)
        } else {
            (align, start % align, 0)
        }
    }

    pub fn fill(&self, pages: Pages, start: u64) -> Result<Pages, MapError> {
        let first = self.layout.pages().start;
        let mut filling = Filling { pages, bias: start.wrapping_sub(first), done: first };
        let mut prepared = self.prepared;
        for segment in &self.layout.segments {
            // A hole stays reserved, or another mapping would seem to belong to this object.
            filling.until(page_start(segment.memory.start), Fill::NOTHING).map_err(MapError::Segment)?;
            let protection = if self.purpose == Purpose::Run { protection(segment) } else { Protection::READ };
            if let Some(prepared) = prepared.as_mut().filter(|_| segment.is_writable()) {
                self.map_from_image(&mut filling, segment, prepared).map_err(MapError::Segment)?;
            } else if segment.file_size > 0 {
                self.map_stored(&mut filling, segment, protection).map_err(MapError::Segment)?;
                self.clear_tail(&mut filling, segment, protection).map_err(MapError::Protection)?;
            }
            let zeros = Fill::new(Source::Zeros, protection);
            filling.until(page_end(segment.memory.end()), zeros).map_err(MapError::Zeros)?;
        }
        Ok(filling.pages)
    }

    fn map_from_image(&self, filling: &mut Filling, segment: &Segment, image: &mut Prepared) -> Result<(), Errno> {
        let (stored, relro) = (stored_pages(segment), self.layout.relro_pages());
        let [relro_start, relro_end] = [relro.start, relro.end()].map(|at| at.clamp(stored.start, stored.end));
        let parts =
            [(relro_start, protection(segment)), (relro_end, Protection::READ), (stored.end, protection(segment))];
        for (end, protection) in parts.into_iter().skip(if image.relro_is_final { 0 } else { 2 }) {
            let offset = image.offset + filling.done.saturating_sub(stored.start);
            filling.until(end, Fill::new(Source::File(image.file, offset), protection))?;
        }
        image.offset += stored.end - stored.start;
        Ok(())
    }

    fn map_stored(&self, filling: &mut Filling, segment: &Segment, protection: Protection) -> Result<(), Errno> {
        let stored = stored_pages(segment);
        let offset_of = |address: u64| page_start(segment.offset) + (address - stored.start);
        let from_file = |address: u64| Fill::new(Source::File(self.file, offset_of(address)), protection);
        let dense = self.densely_relocated(&stored).filter(|_| protection.contains(Protection::WRITE));
        let Some(dense) = dense else { return filling.until(stored.end, from_file(stored.start)) };

        let huge_start = dense.start + dense.start.wrapping_add(filling.bias).wrapping_neg() % HUGE_PAGE;
        if huge_start + WORTH_A_HUGE_PAGE <= dense.end {
            filling.until(huge_start, Fill { populate: true, ..from_file(stored.start) })?;
            let huge = filling.huge_pages(dense.end, protection)?;
            // SAFETY: just mapped, with a protection that includes writing.
            self.file.read_at(unsafe { filling.bytes(huge) }, offset_of(huge_start))?;
        }
        let rest = filling.done..stored.end;
        let all_dense = dense.start <= rest.start && dense.end == rest.end;
        filling.until(rest.end, Fill { populate: all_dense, ..from_file(rest.start) })?;
        if !all_dense && rest.start < dense.end {
            filling.pages.populate(filling.absolute(dense.start.max(rest.start)..dense.end));
        }
        Ok(())
    }

    /// The pages of a segment that relocation is likely to write to. A little data after them is taken too.
    fn densely_relocated(&self, stored: &Range<u64>) -> Option<Range<u64>> {
        let dense = self.layout.densely_relocated;
        let (start, end) = (page_start(dense.start).max(stored.start), page_end(dense.end().min(stored.end)));
        if stored.end - stored.start <= 2 * PAGE {
            Some(stored.clone())
        } else {
            (start < end).then(|| start..if stored.end - end <= 2 * PAGE { stored.end } else { end })
        }
    }

    /// The rest of the last stored page holds whatever follows in the file, and must be zero.
    fn clear_tail(&self, filling: &mut Filling, segment: &Segment, protection: Protection) -> Result<(), Errno> {
        let tail = segment.stored().end()..page_end(segment.stored().end());
        if self.purpose == Purpose::Inspect || segment.memory.size == segment.file_size || tail.is_empty() {
            return Ok(());
        }
        let page = filling.absolute(page_start(tail.start)..tail.end);
        let read_only = !protection.contains(Protection::WRITE);
        // SAFETY: the page is writable while it is cleared, and ends with its segment's permissions.
        unsafe {
            if read_only {
                filling.pages.protect(page.clone(), READ_WRITE)?;
            }
            filling.bytes(tail).fill(0);
            if read_only { filling.pages.protect(page, protection) } else { Ok(()) }
        }
    }
}
