//! Mapping a file's segments.

use core::ops::Range;

use super::{Mapping, Placer};
use crate::arch::{HUGE_PAGE, PAGE};
use crate::elf::layout::{Layout, Segment};
use crate::sys::Errno;
use crate::sys::file::File;
use crate::sys::pages::{Fill, Pages, Protection, READ_WRITE, Source, page_end, page_start};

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

pub fn protection(segment: &Segment) -> Protection {
    let mut protection = Protection::empty();
    protection.set(Protection::READ, segment.is_readable());
    protection.set(Protection::WRITE, segment.is_writable());
    protection.set(Protection::EXEC, segment.is_executable());
    protection
}

pub fn map(file: &File, layout: Layout, purpose: Purpose, placer: &mut Placer) -> Result<Mapping, MapError> {
    let plan = Plan { file, layout: &layout, purpose, prepared: None };
    let span = layout.pages();
    let (align, phase) = plan.alignment();
    let pages = if layout.has_fixed_address() && purpose == Purpose::Run {
        if placer.follows_program {
            placer.move_near(span.start..span.end(), &[]);
        }
        plan.fill(Pages::starting_at(span.start), span.start)?
    } else {
        let proposed = placer.propose(span.size, align, phase);
        match proposed.map(|start| plan.fill(Pages::starting_at(start), start)) {
            Some(Ok(pages)) => pages,
            _ => {
                let reserved = reserve(span.size, align, phase).map_err(MapError::Segment)?;
                let start = reserved.range().start;
                plan.fill(reserved, start)?
            }
        }
    };
    // SAFETY: `fill` mapped every segment, with the permissions that `purpose` stands for.
    Ok(unsafe { Mapping::new(pages, layout, purpose) })
}

/// An object's data pages in a launch image, fixed up for one bias.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    pub file: &'a File,
    /// Where [`Mapping::data_pages`] were stored, one after the other.
    pub offset: u64,
    pub bias: u64,
    /// Nothing is expected to write to RELRO, so it can be read-only from the start.
    pub relro_is_final: bool,
}

/// Maps code from the object's own file and data from the image. Fails if any of the addresses is taken.
pub fn map_prepared(file: &File, layout: Layout, prepared: Prepared) -> Result<Mapping, MapError> {
    let start = layout.pages().start.wrapping_add(prepared.bias);
    let data = layout.segments.iter().filter(|segment| segment.is_writable()).map(stored_pages);
    let end_in_image = data.fold(prepared.offset, |offset, pages| offset.saturating_add(pages.end - pages.start));
    if end_in_image > prepared.file.status.stamp.size || start.checked_add(layout.pages().size).is_none() {
        return Err(MapError::Segment(Errno::INVAL));
    }
    let plan = Plan { file, layout: &layout, purpose: Purpose::Run, prepared: Some(prepared) };
    let pages = plan.fill(Pages::starting_at(start), start)?;
    // SAFETY: as in `map`, but for a RELRO that is read-only already, which `prepared` takes note of.
    Ok(unsafe { Mapping::new(pages, layout, Purpose::Run) }.prepared(prepared.relro_is_final))
}
/// The pages of a segment that come from its file.
pub fn stored_pages(segment: &Segment) -> Range<u64> {
    let start = page_start(segment.memory.start);
    start..if segment.file_size == 0 { start } else { page_end(segment.stored().end()) }
}

fn reserve(size: u64, align: u64, phase: u64) -> Result<Pages, Errno> {
    let mut pages = Pages::anywhere(size + align - PAGE, Fill::NOTHING)?;
    let start = pages.range().start + phase.wrapping_sub(pages.range().start) % align;
    pages.shrink_to(start..start + size);
    Ok(pages)
}

struct Plan<'a> {
    file: &'a File,
    layout: &'a Layout,
    purpose: Purpose,
    prepared: Option<Prepared<'a>>,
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

    /// # Safety
    /// The part must be mapped writable.
    unsafe fn bytes(&mut self, part: Range<u64>) -> &mut [u8] {
        let part = self.absolute(part);
        // SAFETY: the pages are ours and nothing refers to them yet.
        unsafe { core::slice::from_raw_parts_mut(part.start as *mut u8, (part.end - part.start) as usize) }
    }
}

impl Plan<'_> {
    /// The start must be `phase` more than a multiple of `align`.
    fn alignment(&self) -> (u64, u64) {
        let (start, relro) = (self.layout.pages().start, self.layout.relro_pages());
        let align = self.layout.outline.align;
        if align == PAGE && relro.size >= HUGE_PAGE {
            // Lets huge pages cover as much as they can of the relocated data.
            (HUGE_PAGE, start.wrapping_sub(relro.start) % HUGE_PAGE)
        } else {
            (align, start % align)
        }
    }

    fn fill(&self, pages: Pages, start: u64) -> Result<Pages, MapError> {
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
        let huge_end = huge_start + dense.end.saturating_sub(huge_start) / HUGE_PAGE * HUGE_PAGE;
        if huge_start < huge_end {
            // Reading into a huge page costs about as much as copying a sixth of it on write.
            filling.until(huge_start, Fill { populate: true, ..from_file(stored.start) })?;
            filling.until(huge_end, Fill::new(Source::Zeros, protection))?;
            filling.pages.prefer_huge_pages(filling.absolute(huge_start..huge_end));
            // SAFETY: just mapped, with a protection that includes writing.
            self.file.read_at(unsafe { filling.bytes(huge_start..huge_end) }, offset_of(huge_start))?;
        }
        let rest = filling.done..stored.end;
        let all_dense = dense.start <= rest.start && dense.end == rest.end;
        filling.until(rest.end, Fill { populate: all_dense, ..from_file(rest.start) })?;
        if !all_dense {
            filling.pages.populate(filling.absolute(dense.start.max(rest.start)..dense.end));
        }
        Ok(())
    }

    /// The pages of a segment that relocation is likely to write to: RELRO, and the GOT and data just after it.
    fn densely_relocated(&self, stored: &Range<u64>) -> Option<Range<u64>> {
        let relro = self.layout.outline.relro;
        let (start, end) = (page_start(relro.start).max(stored.start), page_end(relro.end().min(stored.end)));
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
