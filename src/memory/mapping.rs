//! A mapped object: where its segments lie, and their protection.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use super::segment::{dense_pages, poolable_pages, protection};
use super::{Pool, Purpose};
use crate::arch::page_size;
use crate::elf::Span;
use crate::elf::layout::{Layout, Segment};
use crate::sys::Errno;
use crate::sys::pages::{Pages, Protection, READ_WRITE, page_end, page_start};

const PROTECTED: u32 = u32::MAX;

/// Keeps RELRO from being protected.
pub(super) struct RelroLease<'a>(&'a AtomicU32);

impl Drop for RelroLease<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
    }
}

/// What a mapping lends of the segments that are written to.
#[derive(Clone, Default)]
pub struct Frozen {
    pub spans: Vec<Span>,
    /// With text relocations, every segment is written to.
    pub has_text_relocations: bool,
}

pub struct Mapping {
    pub(super) pages: Pages,
    layout: Box<Layout>,
    bias: u64,
    purpose: Purpose,
    /// How many writers may write to RELRO, or `PROTECTED`.
    relro_writers: AtomicU32,
    /// Which of its code may run, and which has.
    pub(super) progress: AtomicU8,
    pub(super) text_is_writable: AtomicBool,
    pub(super) dynamic_is_rebased: AtomicBool,
    is_prepared: bool,
    pub(super) frozen: Frozen,
    /// It is the loader or the vDSO. Of the loader's data, only the dynamic section is not Rust's.
    pub(super) is_relocated: bool,
}

impl Mapping {
    /// # Safety
    /// `pages` must hold every segment of `layout`, readable where the segment is, and for `Purpose::Run` with
    /// all its permissions.
    pub(super) unsafe fn new(pages: Pages, layout: Box<Layout>, purpose: Purpose) -> Mapping {
        let bias = pages.range().start.wrapping_sub(layout.pages().start);
        Mapping {
            pages,
            layout,
            bias,
            purpose,
            relro_writers: 0.into(),
            progress: 0.into(),
            text_is_writable: false.into(),
            dynamic_is_rebased: false.into(),
            is_prepared: false,
            frozen: Frozen::default(),
            is_relocated: false,
        }
    }

    pub(super) fn prepared(self, relro_is_protected: bool) -> Mapping {
        Mapping {
            relro_writers: if relro_is_protected { PROTECTED } else { 0 }.into(),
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

    pub(super) fn pages_of(&self, span: Span) -> Range<u64> {
        self.address(page_start(span.start))..self.address(page_end(span.end()))
    }

    /// The pages that were writable for relocation and no longer are.
    pub(super) fn protected(&self) -> Span {
        if self.relro_writers.load(Relaxed) == PROTECTED { self.layout.relro_pages() } else { Span::default() }
    }

    pub(super) fn lease_relro(&self) -> Option<RelroLease<'_>> {
        let counted =
            self.relro_writers.fetch_update(Acquire, Relaxed, |count| (count < PROTECTED - 1).then(|| count + 1));
        counted.ok().map(|_| RelroLease(&self.relro_writers))
    }

    /// Fails with EBUSY while a `Writer` that has written there is alive.
    pub fn protect_relro(&self) -> Result<(), Errno> {
        let relro = self.layout.relro_pages();
        match self.relro_writers.compare_exchange(0, PROTECTED, Acquire, Relaxed) {
            // SAFETY: the pages stay readable, and no `Writer` has a lease on them or gets one.
            Ok(_) if !relro.is_empty() => unsafe { self.pages.protect(self.pages_of(relro), Protection::READ) },
            Ok(_) | Err(PROTECTED) => Ok(()),
            Err(_) => Err(Errno::BUSY),
        }
    }

    /// Makes RELRO writable again if `place` is in it: a resolver has answered otherwise than an image expected.
    pub fn reopen_relro(&self, place: u64) -> Result<(), Errno> {
        let relro = self.protected();
        if relro.contains(place) {
            // SAFETY: this only adds a permission.
            unsafe { self.pages.protect(self.pages_of(relro), READ_WRITE) }?;
            let _ = self.relro_writers.compare_exchange(PROTECTED, 0, Release, Relaxed);
        }
        Ok(())
    }

    /// Makes the densely relocated pages private at once, in an object that we did not map ourselves.
    /// After an error they may be gone.
    pub fn populated(mut self, dense: Span, pool: &mut Pool) -> Result<Mapping, Errno> {
        let data = self.layout.segments.iter().filter(|segment| protection(segment) == READ_WRITE);
        for part in
            data.filter_map(|segment| dense_pages(dense, segment)).filter(|it| it.end - it.start > 2 * page_size())
        {
            let poolable = poolable_pages(part.clone(), &self.layout.outline);
            if let Some(room) = pool.take(poolable.clone()) {
                let start = self.address(poolable.start);
                // SAFETY: the part and the pool's pages are both readable and writable.
                unsafe { self.pages.copy_into(start, room).and_then(|copy| self.pages.move_in(start, copy)) }?;
            }
            // SAFETY: the segment is writable, and nothing borrows `self`.
            unsafe { self.pages.populate(self.address(part.start)..self.address(part.end)) };
        }
        Ok(self)
    }

    /// Makes the mappings of code and RELRO unchangeable, where the kernel can.
    pub fn seal(&self) {
        let code = self.layout.segments.iter().filter(|segment| !segment.is_writable()).map(|segment| segment.memory);
        for span in code.chain([self.protected()]).filter(|span| !span.is_empty()) {
            let _ = self.pages.seal(self.pages_of(span));
        }
    }
}
