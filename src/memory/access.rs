//! Reading a mapped object.
//!
//! Rust takes the bytes behind a reference never to change. So each byte of an object is either lent or written,
//! never both. Segments that nothing writes to are lent whole. In the others, only the tables that a tool such as
//! patchelf has put there are lent; those are *frozen*, and a [`Writer`](super::Writer) refuses them. All else is read
//! by value, with volatile accesses, as memory that the program shares.

use alloc::vec::Vec;

use bytemuck::Pod;
use goblin::elf64::program_header::PT_NOTE;

use super::mapping::Frozen;
use super::segment::stored_pages;
use super::{Mapping, Purpose};
use crate::elf::dynamic::Dynamic;
use crate::elf::layout::Segment;
use crate::elf::notes::gnu_note;
use crate::elf::{Contents, ProgramHeader, Span, Unaligned, records};

/// Lends every byte, since no writer can exist meanwhile.
pub struct Exclusive<'a>(&'a mut Mapping);

impl Contents for Exclusive<'_> {
    fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        // SAFETY: the mapping is borrowed mutably, and none of the object's code has run.
        unsafe { self.0.view(self.0.stored_from(address)?) }
    }
}

impl Contents for Mapping {
    fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let mut span = self.stored_from(address)?;
        if self.purpose() == Purpose::Run {
            let segments = self.layout().adjoining(address).iter();
            let mut written = segments.filter(|it| self.is_written(it)).map(Segment::stored_with_tail);
            let first_written = written.find_map(|part| {
                let start = part.start.max(address);
                let frozen = self.frozen.spans.iter().filter(|it| it.contains(start)).map(|it| it.end()).max();
                Some(frozen.unwrap_or(start)).filter(|&end| end < part.end())
            });
            span.size = first_written.map_or(span.size, |end| end - address);
        }
        // SAFETY: no writer accepts these bytes.
        unsafe { self.view(span) }
    }
}

impl Mapping {
    pub(super) fn exclusive(&mut self) -> Exclusive<'_> {
        Exclusive(self)
    }

    fn is_written(&self, segment: &Segment) -> bool {
        segment.is_writable() || self.frozen.has_text_relocations
    }

    /// From `address` to the end of what the file holds of its segment, and of those that adjoin it.
    fn stored_from(&self, address: u64) -> Option<Span> {
        let end = self.layout().adjoining(address).last()?.stored_with_tail().end();
        Some(Span { start: address, size: end.checked_sub(address)? })
    }

    /// Whether the span lies in the pages of readable segments. The part that starts as zeros counts too.
    pub fn holds(&self, span: Span) -> bool {
        let mut next = span.start;
        while let Some((_, pages)) = self.layout().pages_around(next).filter(|(it, _)| it.is_readable()) {
            next = pages.end();
            if span.end() <= next {
                return true;
            }
        }
        false
    }

    /// Whether the span is empty, or readable and from the file.
    pub fn stores(&self, span: Span) -> bool {
        span.is_empty() || self.stored_from(span.start).is_some_and(|rest| span.size <= rest.size)
    }

    /// # Safety
    /// Nothing may write to the bytes for as long as the result is used.
    pub unsafe fn view(&self, span: Span) -> Option<&[u8]> {
        let start = self.address(span.start) as *const u8;
        // SAFETY: the span is mapped readable, and the caller vouches for the rest.
        self.holds(span).then(|| unsafe { core::slice::from_raw_parts(start, span.size as usize) })
    }

    /// The value that is there now.
    #[inline]
    pub fn read<T: Pod>(&self, address: u64) -> Option<T> {
        let is_held = self.holds(Span { start: address, size: size_of::<T>() as u64 });
        // SAFETY: the value is mapped readable, and any bits are valid for it.
        is_held.then(|| unsafe { (self.address(address) as *const Unaligned<T>).read_volatile() }.get())
    }

    /// The whole pages that each writable segment has from its file.
    pub fn data_pages(&self) -> impl Iterator<Item = Span> {
        let pages = self.layout().segments.iter().filter(|segment| segment.is_writable()).map(stored_pages);
        pages.map(|pages| Span { start: pages.start, size: pages.end - pages.start })
    }

    /// A copy of each of [`Mapping::data_pages`].
    pub fn copy_data_pages(&self) -> impl Iterator<Item = Vec<u64>> {
        // SAFETY: a writable segment is readable, and it is mapped in whole pages.
        let word = |place| unsafe { (self.address(place) as *const u64).read_volatile() };
        self.data_pages().map(move |pages| (pages.start..pages.end()).step_by(8).map(word).collect())
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        const NT_GNU_BUILD_ID: u32 = 3;
        notes_of(self, self.layout().outline.headers)
            .find_map(|(span, align)| gnu_note(self.bytes(span)?, align, NT_GNU_BUILD_ID))
    }

    /// Freezes the tables that lie in segments which are written to. Most objects have none.
    pub(super) fn freeze(&mut self, dynamic: &Dynamic) {
        let outline = self.layout().outline;
        self.frozen = Frozen { spans: Vec::new(), has_text_relocations: dynamic.has_text_relocations() };
        let written_from = |start| self.layout().adjoining(start).iter().find(|it| self.is_written(it));
        let is_exposed =
            |span: &Span| !span.is_empty() && written_from(span.start).is_some_and(|it| it.memory.start < span.end());
        let tables = dynamic.extents(self.layout(), |start| written_from(start).is_some());
        let all = tables.chain([outline.headers, outline.interpreter, outline.properties]);
        let mut spans: Vec<Span> = all.filter(is_exposed).collect();
        if !spans.is_empty() {
            spans.extend(notes_of(&self.exclusive(), outline.headers).map(|(span, _)| span));
        }
        // A table of unknown length may reach beyond its segments.
        let within_segment =
            |span: Span| Some(Span { size: span.size.min(self.stored_from(span.start)?.size), ..span });
        self.frozen.spans = spans.into_iter().filter_map(within_segment).collect();
    }
}

/// Each PT_NOTE, with its alignment.
fn notes_of(contents: &impl Contents, headers: Span) -> impl Iterator<Item = (Span, usize)> {
    let headers: &[Unaligned<ProgramHeader>] = records(contents.bytes(headers).unwrap_or_default());
    let notes = headers.iter().map(Unaligned::get).filter(|header| header.p_type == PT_NOTE);
    notes.map(|note| (Span { start: note.p_vaddr, size: note.p_filesz }, if note.p_align == 8 { 8 } else { 4 }))
}
