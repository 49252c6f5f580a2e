//! A mapped object: its bytes by link-time address, and the tables inside them.

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use goblin::elf64::program_header::PT_NOTE;

use super::segment::{dense_pages, poolable_pages, protection, stored_pages};
use super::{Pool, Purpose};
use crate::arch::PAGE;
use crate::elf::layout::{Layout, Segment};
use crate::elf::notes::gnu_note;
use crate::elf::{Contents, ProgramHeader, Span, Unaligned, records};
use crate::sys::Errno;
use crate::sys::pages::{Pages, Protection, READ_WRITE, page_end, page_start};

pub struct Mapping {
    pub(super) pages: Pages,
    layout: Layout,
    bias: u64,
    purpose: Purpose,
    relro_protected: AtomicBool,
    pub(super) dynamic_is_rebased: AtomicBool,
    is_prepared: bool,
}

impl Mapping {
    /// # Safety
    /// `pages` must hold every segment of `layout`, readable where the segment is, and for `Purpose::Run` with
    /// all its permissions.
    pub(super) unsafe fn new(pages: Pages, layout: Layout, purpose: Purpose) -> Mapping {
        let bias = pages.range().start.wrapping_sub(layout.pages().start);
        Mapping {
            pages,
            layout,
            bias,
            purpose,
            relro_protected: false.into(),
            dynamic_is_rebased: false.into(),
            is_prepared: false,
        }
    }

    pub(super) fn prepared(self, relro_is_protected: bool) -> Mapping {
        Mapping {
            relro_protected: relro_is_protected.into(),
            dynamic_is_rebased: true.into(),
            is_prepared: true,
            ..self
        }
    }

    /// Whether its data pages come from an image, where they are fixed up already.
    pub fn is_prepared(&self) -> bool {
        self.is_prepared
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// What is added to link-time addresses.
    pub fn bias(&self) -> u64 {
        self.bias
    }

    pub fn address(&self, link_time_address: u64) -> u64 {
        self.bias.wrapping_add(link_time_address)
    }

    /// From the first page to the last byte.
    pub fn range(&self) -> Range<u64> {
        self.pages.range().start..self.address(self.layout.end())
    }

    /// The padding between segments counts, but a hole does not.
    pub fn contains(&self, address: u64) -> bool {
        let is_mapped = |segment: &Segment| self.pages_of(segment.memory).contains(&address);
        self.range().contains(&address) && self.layout.segments.iter().any(is_mapped)
    }

    pub fn headers_address(&self) -> u64 {
        match self.layout.unmapped_headers.as_slice() {
            [] => self.address(self.layout.outline.headers.start),
            copy => copy.as_ptr() as u64,
        }
    }

    /// Like [`Contents::bytes`], but the part that starts as zeros can be read too.
    pub fn memory(&self, span: Span) -> Option<&[u8]> {
        let segment = self.layout.segment_at(span.start).filter(|segment| segment.is_readable())?;
        // SAFETY: the span lies in a segment that is mapped readable.
        (span.end() <= segment.memory.end())
            .then(|| unsafe { core::slice::from_raw_parts(self.address(span.start) as *const u8, span.size as usize) })
    }

    pub(super) fn pages_of(&self, span: Span) -> Range<u64> {
        self.address(page_start(span.start))..self.address(page_end(span.end()))
    }

    /// The pages that were writable for relocation and no longer are.
    pub(super) fn protected(&self) -> Span {
        if self.relro_protected.load(Relaxed) { self.layout.relro_pages() } else { Span::default() }
    }

    pub fn protect_relro(&self) -> Result<(), Errno> {
        let relro = self.layout.relro_pages();
        if relro.is_empty() || self.relro_protected.swap(true, Relaxed) {
            return Ok(());
        }
        // SAFETY: the pages stay readable, and a `Writer` refuses them from now on.
        unsafe { self.pages.protect(self.pages_of(relro), Protection::READ) }
    }

    /// Makes RELRO writable again if `place` is in it: a resolver has answered otherwise than an image expected.
    pub fn reopen_relro(&self, place: u64) -> Result<(), Errno> {
        let relro = self.protected();
        if relro.contains(place) {
            // SAFETY: this only adds a permission.
            unsafe { self.pages.protect(self.pages_of(relro), READ_WRITE) }?;
            self.relro_protected.store(false, Relaxed);
        }
        Ok(())
    }

    /// Makes the densely relocated pages private at once, in an object that we did not map ourselves.
    /// After an error they may be gone.
    pub fn populated(mut self, dense: Span, pool: &mut Pool) -> Result<Mapping, Errno> {
        let data = self.layout.segments.iter().filter(|segment| protection(segment) == READ_WRITE);
        for part in data.filter_map(|segment| dense_pages(dense, segment)).filter(|it| it.end - it.start > 2 * PAGE) {
            let poolable = poolable_pages(part.clone(), &self.layout.outline);
            if let Some(room) = pool.take(poolable.clone()) {
                let start = self.address(poolable.start);
                // SAFETY: the part and the pool's pages are both readable and writable.
                unsafe { self.pages.copy_into(start, room).and_then(|copy| self.pages.move_in(start, copy)) }?;
            }
            self.pages.populate(self.address(part.start)..self.address(part.end));
        }
        Ok(self)
    }

    /// The whole pages that each writable segment has from its file, with the link-time address of the first.
    pub fn data_pages(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.layout.segments.iter().filter(|segment| segment.is_writable()).map(stored_pages).map(|pages| {
            let (start, size) = (self.address(pages.start) as *const u8, (pages.end - pages.start) as usize);
            // SAFETY: a writable segment is readable, it is mapped in whole pages, and no other shares them.
            (pages.start, unsafe { core::slice::from_raw_parts(start, size) })
        })
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        const NT_GNU_BUILD_ID: u32 = 3;
        let headers: &[Unaligned<ProgramHeader>] = records(self.bytes(self.layout.outline.headers)?);
        headers.iter().map(Unaligned::get).filter(|header| header.p_type == PT_NOTE).find_map(|header| {
            let notes = self.bytes(Span { start: header.p_vaddr, size: header.p_filesz })?;
            gnu_note(notes, if header.p_align == 8 { 8 } else { 4 }, NT_GNU_BUILD_ID)
        })
    }

    /// Makes the mappings of code and RELRO unchangeable, where the kernel can.
    pub fn seal(&self) {
        let code = self.layout.segments.iter().filter(|segment| !segment.is_writable()).map(|segment| segment.memory);
        for span in code.chain([self.protected()]).filter(|span| !span.is_empty()) {
            let _ = self.pages.seal(self.pages_of(span));
        }
    }
}

impl Contents for Mapping {
    fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let size = self.layout.segment_at(address)?.stored().end().checked_sub(address)?;
        self.memory(Span { start: address, size })
    }
}
