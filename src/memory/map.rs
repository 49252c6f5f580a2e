//! Mapping a file's segments.

use alloc::boxed::Box;

use super::fill::{Data, Filler, MapError, Prepared, Purpose};
use super::placement::best_alignment;
use super::segment::stored_pages;
use super::{Mapping, Placer, Pool};
use crate::elf::layout::{Layout, Segment};
use crate::sys::Errno;
use crate::sys::file::File;
use crate::sys::pages::{Fill, Pages, page_start};

/// The usual `vm.mmap_min_addr`. Root could map below it, and a null pointer would then be valid.
const LOWEST_ADDRESS: u64 = 64 << 10;
/// Enough to pass a small obstacle, such as a mapping of the program's own.
const MOST_PROPOSALS: usize = 16;

/// A library that is linked for an address, as Wine's are, gets it if it is free.
pub fn linked_address(segments: &[Segment]) -> Option<u64> {
    segments.first().map(|first| page_start(first.memory.start)).filter(|&start| start >= LOWEST_ADDRESS)
}

pub fn map(file: &File, layout: Box<Layout>, purpose: Purpose, placer: &mut Placer) -> Result<Mapping, MapError> {
    let (span, align) = (layout.pages(), layout.outline.align);
    let fill = |pages, pool: &mut Pool| Filler { file, layout: &layout, purpose, data: Data::Own(pool) }.fill(pages);
    let pages = if layout.has_fixed_address() && purpose == Purpose::Run {
        if placer.follows_program {
            placer.move_near(span.start..span.end(), |_| None);
        }
        fill(Pages::starting_at(span.start), &mut placer.pool)?
    } else {
        let mut linked_for = linked_address(&layout.segments).filter(|_| purpose == Purpose::Run);
        let try_next = |_| {
            let start = linked_for.take().or_else(|| placer.propose(span, align))?;
            Some(fill(Pages::starting_at(start), &mut placer.pool))
        };
        let is_taken = |filled: &Result<Pages, MapError>| filled.as_ref().is_err_and(|why| why.errno() == Errno::EXIST);
        match (0..MOST_PROPOSALS).map_while(try_next).find(|filled| !is_taken(filled)) {
            Some(Ok(pages)) => pages,
            _ => {
                let aligned = |align| Pages::aligned(span.size, (align, span.start % align), Fill::NOTHING);
                let room = aligned(best_alignment(span.size, align)).or_else(|_| aligned(align));
                fill(room.map_err(MapError::Segment)?, &mut placer.pool)?
            }
        }
    };
    // SAFETY: `fill` mapped every segment, with the permissions that `purpose` stands for.
    Ok(unsafe { Mapping::new(pages, layout, purpose) })
}

/// Maps code from the object's own file and data from the image. Fails if any of the addresses is taken.
pub fn map_prepared(file: &File, layout: Box<Layout>, prepared: Prepared) -> Result<Mapping, MapError> {
    let start = layout.pages().start.wrapping_add(prepared.bias);
    let data = layout.segments.iter().filter(|segment| segment.is_writable()).map(stored_pages);
    let end_in_image = data.fold(prepared.offset, |offset, pages| offset.saturating_add(pages.end - pages.start));
    if end_in_image > prepared.file.status.stamp.size || start.checked_add(layout.pages().size).is_none() {
        return Err(MapError::Segment(Errno::INVAL));
    }
    let mut filler = Filler { file, layout: &layout, purpose: Purpose::Run, data: Data::Image(prepared) };
    let pages = filler.fill(Pages::starting_at(start))?;
    // SAFETY: as in `map`, but for a RELRO that is read-only already, which `prepared` takes note of.
    Ok(unsafe { Mapping::new(pages, layout, Purpose::Run) }.prepared(prepared.relro_is_final))
}
