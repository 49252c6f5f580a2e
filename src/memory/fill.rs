//! Filling an object's pages. Page faults decide what a launch costs, so the pages that relocation will write to
//! are made private in bulk.

use core::ops::Range;

use super::huge_code;
use super::pool::Pool;
use super::segment::{dense_pages, poolable_pages, protection, stored_pages};
use crate::elf::Span;
use crate::elf::layout::{Layout, Segment};
use crate::sys::file::File;
use crate::sys::pages::{Backing, Fill, Pages, Protection, READ_WRITE, page_end, page_start};
use crate::sys::{Errno, sandbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Run,
    /// Read-only and anywhere, so that nothing of the file can run.
    Inspect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapError {
    Segment(Errno),
    Zeros(Errno),
    Protection(Errno),
}

impl MapError {
    pub fn errno(self) -> Errno {
        let (MapError::Segment(errno) | MapError::Zeros(errno) | MapError::Protection(errno)) = self;
        errno
    }
}

/// An object's data pages in a launch image, fixed up for one bias.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    pub file: &'a File,
    /// Where [`data_pages`](super::Mapping::data_pages) were stored, one after the other.
    pub offset: u64,
    pub bias: u64,
    /// Nothing is expected to write to RELRO, so it can be read-only from the start.
    pub relro_is_final: bool,
}

pub struct Filler<'a> {
    pub file: &'a File,
    pub layout: &'a Layout,
    pub purpose: Purpose,
    pub data: Data<'a>,
}

/// Where the writable segments come from.
pub enum Data<'a> {
    /// The object's file, through the pool where that is cheaper.
    Own(&'a mut Pool),
    Image(Prepared<'a>),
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

    fn absolute(&self, part: Range<u64>) -> Range<u64> {
        part.start.wrapping_add(self.bias)..part.end.wrapping_add(self.bias)
    }
}

impl Filler<'_> {
    /// `pages` begin where the object is to, and are either empty or all of its room.
    pub fn fill(&mut self, pages: Pages) -> Result<Pages, MapError> {
        let first = self.layout.pages().start;
        let mut filling = Filling { bias: pages.range().start.wrapping_sub(first), pages, done: first };
        for segment in &self.layout.segments {
            // A gap stays mapped from the file, so that crash reporters find the object in one piece.
            let offset = page_start(self.layout.segments[0].offset).saturating_add(filling.done - first);
            let gap = Fill::new(Backing::File(self.file, offset), Protection::empty());
            filling.until(page_start(segment.memory.start), gap).map_err(MapError::Segment)?;
            let protection = if self.purpose == Purpose::Run { protection(segment) } else { Protection::READ };
            if let (Data::Image(image), true) = (&mut self.data, segment.is_writable()) {
                map_from_image(&mut filling, segment, self.layout.relro_pages(), image).map_err(MapError::Segment)?;
            } else if segment.file_size > 0 {
                self.map_stored(&mut filling, segment, protection).map_err(MapError::Segment)?;
                self.clear_tail(&mut filling, segment, protection).map_err(MapError::Protection)?;
            }
            let zeros = Fill::new(Backing::Zeros, protection);
            filling.until(page_end(segment.memory.end()), zeros).map_err(MapError::Zeros)?;
        }
        if self.purpose == Purpose::Run {
            huge_code::advise(&filling.pages, self.layout, self.file.status.stamp.size);
        }
        Ok(filling.pages)
    }

    fn map_stored(&mut self, filling: &mut Filling, segment: &Segment, protection: Protection) -> Result<(), Errno> {
        let (stored, offset) = (stored_pages(segment), page_start(segment.offset));
        let from_file = Fill::new(Backing::File(self.file, offset), protection);
        let dense = dense_pages(self.layout.densely_relocated, segment).filter(|_| protection == READ_WRITE);
        let (Some(dense), Data::Own(pool)) = (dense, &mut self.data) else {
            return filling.until(stored.end, from_file);
        };
        let poolable = poolable_pages(dense.clone(), &self.layout.outline);
        let pooled = pool.take(poolable.clone());
        let populate = pooled.is_none() && dense == stored && sandbox::allows_prefaulting(dense.end - dense.start);
        // Even if all of it is replaced: this claims the addresses, and valgrind and profilers take note of it.
        filling.until(stored.end, Fill { populate, ..from_file })?;
        if let Some(pooled) = pooled {
            let (offset, size) = (offset + (poolable.start - stored.start), pooled.range().end - pooled.range().start);
            let in_file = self.file.status.stamp.size.saturating_sub(offset).min(size);
            // SAFETY: the pool's pages and the segment's are readable and writable, and ours alone.
            unsafe {
                self.file.read_at(&mut bytes(pooled.range())[..in_file as usize], offset)?;
                filling.pages.move_in(poolable.start.wrapping_add(filling.bias), pooled)?;
                filling.pages.populate(filling.absolute(dense.start..poolable.start));
                filling.pages.populate(filling.absolute(poolable.start + size..dense.end));
            }
        } else if !populate {
            // SAFETY: the segment has just been mapped writable.
            unsafe { filling.pages.populate(filling.absolute(dense)) };
        }
        Ok(())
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
            bytes(filling.absolute(tail)).fill(0);
            if read_only { filling.pages.protect(page, protection) } else { Ok(()) }
        }
    }
}

fn map_from_image(filling: &mut Filling, segment: &Segment, relro: Span, image: &mut Prepared) -> Result<(), Errno> {
    let stored = stored_pages(segment);
    let [relro_start, relro_end] = [relro.start, relro.end()].map(|at| at.clamp(stored.start, stored.end));
    let parts = [(relro_start, protection(segment)), (relro_end, Protection::READ), (stored.end, protection(segment))];
    for (end, protection) in parts.into_iter().skip(if image.relro_is_final { 0 } else { 2 }) {
        let offset = image.offset + filling.done.saturating_sub(stored.start);
        filling.until(end, Fill::new(Backing::File(image.file, offset), protection))?;
    }
    image.offset += stored.end - stored.start;
    Ok(())
}

/// # Safety
/// The part must be mapped writable, and nothing else may refer to it.
unsafe fn bytes<'a>(part: Range<u64>) -> &'a mut [u8] {
    // SAFETY: as the caller promises.
    unsafe { core::slice::from_raw_parts_mut(part.start as *mut u8, (part.end - part.start) as usize) }
}
