//! Mapping a file's segments.

use super::fill::{Data, MapError, Plan, Prepared, Purpose};
use super::segment::stored_pages;
use super::{Mapping, Placer};
use crate::elf::layout::Layout;
use crate::sys::Errno;
use crate::sys::file::File;
use crate::sys::pages::{Fill, Pages};

/// The usual `vm.mmap_min_addr`. Root could map below it, and a null pointer would then be valid.
const LOWEST_ADDRESS: u64 = 64 << 10;

pub fn map(file: &File, layout: Layout, purpose: Purpose, placer: &mut Placer) -> Result<Mapping, MapError> {
    let (span, align) = (layout.pages(), layout.outline.align);
    let fixed_start = Some(span.start).filter(|_| layout.has_fixed_address() && purpose == Purpose::Run);
    if fixed_start.is_some() && placer.follows_program {
        placer.move_near(span.start..span.end(), &[]);
    }
    // A library that is linked for an address, as Wine's are, gets it if it is free.
    let linked_for = Some(span.start).filter(|&start| start >= LOWEST_ADDRESS && purpose == Purpose::Run);
    let drawn = if fixed_start.is_none() { placer.propose(span.size, align, span.start % align) } else { None };
    let mut proposals = linked_for.into_iter().chain(drawn);
    let mut plan = Plan { file, layout: &layout, purpose, data: Data::Own(&mut placer.pool) };
    let pages = if let Some(start) = fixed_start {
        plan.fill(Pages::starting_at(start))?
    } else if let Some(pages) = proposals.find_map(|start| plan.fill(Pages::starting_at(start)).ok()) {
        pages
    } else {
        let room = Pages::aligned(span.size, (align, span.start % align), Fill::NOTHING);
        plan.fill(room.map_err(MapError::Segment)?)?
    };
    // SAFETY: `fill` mapped every segment, with the permissions that `purpose` stands for.
    Ok(unsafe { Mapping::new(pages, layout, purpose) })
}

/// Maps code from the object's own file and data from the image. Fails if any of the addresses is taken.
pub fn map_prepared(file: &File, layout: Layout, prepared: Prepared) -> Result<Mapping, MapError> {
    let start = layout.pages().start.wrapping_add(prepared.bias);
    let data = layout.segments.iter().filter(|segment| segment.is_writable()).map(stored_pages);
    let end_in_image = data.fold(prepared.offset, |offset, pages| offset.saturating_add(pages.end - pages.start));
    if end_in_image > prepared.file.status.stamp.size || start.checked_add(layout.pages().size).is_none() {
        return Err(MapError::Segment(Errno::INVAL));
    }
    let mut plan = Plan { file, layout: &layout, purpose: Purpose::Run, data: Data::Image(prepared) };
    let pages = plan.fill(Pages::starting_at(start))?;
    // SAFETY: as in `map`, but for a RELRO that is read-only already, which `prepared` takes note of.
    Ok(unsafe { Mapping::new(pages, layout, Purpose::Run) }.prepared(prepared.relro_is_final))
}
