//! Writing into a mapped object, inside its writable segments and nowhere else.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::mapping::RelroLease;
use super::segment::protection;
use super::{Mapped, Mapping, Purpose};
use crate::elf::dynamic::*;
use crate::elf::layout::Segment;
use crate::elf::{DynamicEntry, Malformed, Span, Unaligned};
use crate::sys::Errno;
use crate::sys::pages::READ_WRITE;

/// The bytes that [`Writer::block`] checks at once. No page is smaller.
pub const BLOCK: u64 = 4096;
pub type BlockWords = [AtomicU64; BLOCK as usize / 8];

pub struct Writer<'a> {
    mapping: &'a Mapping,
    /// Where the last write went; the next one usually goes there too.
    recent: Span,
    text_is_writable: bool,
    relro: Option<RelroLease<'a>>,
}

impl Mapping {
    pub fn writer(&self) -> Writer<'_> {
        Writer { mapping: self, recent: Span::default(), text_is_writable: false, relro: None }
    }

    /// Whether the block that holds `place` has bytes that are lent, so that only its other words can be written.
    pub fn shares_block_with_tables(&self, place: u64) -> bool {
        let start = place - place % BLOCK;
        self.frozen.spans.iter().any(|span| span.start < start.saturating_add(BLOCK) && start < span.end())
    }

    /// Runs `work` with the read-only segments writable, and meanwhile not executable. The object must declare text
    /// relocations.
    #[cold]
    pub fn with_writable_text<R>(&self, work: impl FnOnce(&mut Writer) -> R) -> Result<R, Errno> {
        self.frozen.has_text_relocations.then_some(()).ok_or(Errno::INVAL)?;
        // A second caller would take the permission away from the first.
        (!self.text_is_writable.swap(true, Relaxed)).then_some(()).ok_or(Errno::BUSY)?;
        let text = || self.layout().segments.iter().filter(|segment| !segment.is_writable());
        let set = |segment: &Segment, protection| match self.purpose() {
            Purpose::Inspect => Ok(()),
            // SAFETY: the pages stay readable, and they hold none of our code: the loader has no text relocations.
            Purpose::Run => unsafe { self.pages.protect(self.pages_of(segment.memory), protection) },
        };
        text().try_for_each(|segment| set(segment, READ_WRITE))?;
        let result = work(&mut Writer { text_is_writable: true, ..self.writer() });
        text().try_for_each(|segment| set(segment, protection(segment)))?;
        self.text_is_writable.store(false, Relaxed);
        Ok(result)
    }

    /// Overwrites instructions of one segment, in ascending order. Only their pages become private, and meanwhile
    /// they are not executable.
    ///
    /// # Safety
    /// None of the object's code may be running, and no view of the patched bytes may be in use.
    pub unsafe fn patch_code<const N: usize>(&self, patches: &[(u64, [u8; N])]) -> Result<(), Errno> {
        let (Some(&(start, _)), Some(&(last, _))) = (patches.first(), patches.last()) else { return Ok(()) };
        let span = Span { start, size: last.checked_sub(start).ok_or(Errno::INVAL)? + N as u64 };
        let fits = |segment: &&Segment| self.purpose() == Purpose::Run && span.end() <= segment.memory.end();
        let segment = self.layout().segment_at(start).filter(fits).ok_or(Errno::INVAL)?;
        // SAFETY: the pages stay readable, and none of the object's code runs until they are executable again.
        let set = |protection| unsafe { self.pages.protect(self.pages_of(span), protection) };
        set(READ_WRITE)?;
        // SAFETY: the pages are writable now, and this changes none of their bytes.
        unsafe { self.pages.populate(self.pages_of(span)) };
        // This writer accepts the span, and no other read-only place.
        let mut writer = Writer { recent: span, ..self.writer() };
        let written = patches.iter().try_for_each(|(place, bytes)| writer.write_bytes(*place, bytes));
        set(protection(segment)).and(written.map_err(|_| Errno::INVAL))
    }
}

impl Mapped {
    /// Adds the bias to the dynamic entries that libc, debuggers and programs expect to find that way.
    pub fn rebase_dynamic_section(&self) {
        const TAGS: [u64; 9] =
            [DT_HASH, DT_PLTGOT, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELR, DT_JMPREL, DT_VERSYM, DT_GNU_HASH];
        if !self.dynamic_is_rebased.swap(true, Relaxed) && self.bias() != 0 {
            self.update_dynamic_entries(&TAGS, |value| if value == 0 { 0 } else { self.address(value) });
        }
    }

    /// Passes over entries that are absent or read-only.
    pub fn update_dynamic_entries(&self, tags: &[u64], update: impl Fn(u64) -> u64) {
        if self.layout().dynamic_is_writable() {
            let (mut writer, section) = (self.writer(), self.layout().outline.dynamic.start);
            for position in tags.iter().filter_map(|&tag| self.dynamic().position(tag)) {
                let _ = writer.update(section + (position * size_of::<DynamicEntry>()) as u64 + 8, &update);
            }
        }
    }
}

impl Writer<'_> {
    /// Whether a write there would be accepted. This works on an object that is only inspected, too.
    #[inline]
    pub fn check(&mut self, place: u64, size: u64) -> Result<(), Malformed> {
        let fits = |span: Span| span.contains(place) && size <= span.end() - place;
        if !fits(self.recent) {
            self.recent = self
                .writable_around(place, size)
                .filter(|&span| fits(span))
                .ok_or(Malformed::RelocationPlace(place))?;
        }
        Ok(())
    }

    #[cold]
    fn writable_around(&mut self, place: u64, size: u64) -> Option<Span> {
        let relro = self.mapping.layout().relro_pages();
        if self.relro.is_none() && place < relro.end() && relro.start < place.saturating_add(size.max(1)) {
            self.relro = self.mapping.lease_relro();
        }
        let (segment, pages) = self.mapping.layout().pages_around(place)?;
        let (mut start, mut end) = (pages.start, pages.end());
        if self.mapping.is_relocated {
            let dynamic = self.mapping.layout().outline.dynamic;
            (start, end) = (start.max(dynamic.start), end.min(dynamic.end()));
        }
        for refused in self.mapping.frozen.spans.iter().copied().chain(self.relro.is_none().then_some(relro)) {
            match refused {
                _ if refused.is_empty() => {}
                _ if place < refused.start => end = end.min(refused.start),
                _ => start = start.max(refused.end()),
            }
        }
        (segment.is_writable() || self.text_is_writable).then(|| Span { start, size: end.saturating_sub(start) })
    }

    #[inline]
    fn pointer(&mut self, place: u64, size: u64) -> Result<*mut u8, Malformed> {
        assert!(self.mapping.purpose() == Purpose::Run);
        self.check(place, size).map(|()| self.mapping.address(place) as *mut u8)
    }

    #[inline]
    pub fn write(&mut self, place: u64, value: u64) -> Result<(), Malformed> {
        let word = self.pointer(place, 8)?.cast::<Unaligned<u64>>();
        // SAFETY: `pointer` checked that these bytes are writable, and not lent.
        unsafe { word.write_volatile(bytemuck::cast(value)) };
        Ok(())
    }

    #[inline]
    pub fn update(&mut self, place: u64, update: impl FnOnce(u64) -> u64) -> Result<(), Malformed> {
        let word = self.pointer(place, 8)?.cast::<Unaligned<u64>>();
        // SAFETY: `pointer` checked that these bytes are writable, and not lent.
        unsafe { word.write_volatile(bytemuck::cast(update(word.read_volatile().get()))) };
        Ok(())
    }

    /// The word that is about to be written.
    #[inline]
    pub fn read(&mut self, place: u64) -> Result<u64, Malformed> {
        // SAFETY: `pointer` checked that these bytes are writable, and so readable.
        self.pointer(place, 8).map(|word| unsafe { word.cast::<Unaligned<u64>>().read_volatile() }.get())
    }

    /// All the words of the block that holds `place`.
    #[inline]
    pub fn block(&mut self, place: u64) -> Result<&BlockWords, Malformed> {
        let start = place - place % BLOCK;
        // The block may begin before its segment does.
        let mut segments = self.mapping.layout().segments.iter().map(|segment| segment.memory.start);
        self.pointer(segments.find(|&first| first - first % BLOCK == start).unwrap_or(start), 1)?;
        if self.mapping.is_relocated || self.mapping.shares_block_with_tables(place) {
            return Err(Malformed::RelocationPlace(place));
        }
        // SAFETY: permissions go by whole pages, segments share none, and nothing in the block is lent.
        Ok(unsafe { &*(self.mapping.address(start) as *const BlockWords) })
    }

    pub fn write_bytes(&mut self, place: u64, bytes: &[u8]) -> Result<(), Malformed> {
        let start = self.pointer(place, bytes.len() as u64)?;
        // SAFETY: `pointer` checked that these bytes are writable, and not lent.
        bytes.iter().enumerate().for_each(|(offset, &byte)| unsafe { start.add(offset).write_volatile(byte) });
        Ok(())
    }

    /// For a COPY relocation.
    pub fn copy(&mut self, place: u64, source: &Mapping, span: Span) -> Result<(), Malformed> {
        let copy = self.pointer(place, span.size)?;
        let original =
            source.holds(span).then(|| source.address(span.start)).ok_or(Malformed::RelocationPlace(place))?;
        // SAFETY: the copy is writable and not lent, and the original is readable.
        unsafe { copy_volatile(copy, original as *const u8, span.size as usize) };
        Ok(())
    }

    /// Writes a word that other threads may be jumping through.
    pub fn publish(&mut self, place: u64, value: u64) -> Result<(), Malformed> {
        let word = self.pointer(place, 8)?.cast::<u64>();
        if !word.is_aligned() {
            return Err(Malformed::RelocationPlace(place));
        }
        // SAFETY: the word is writable and aligned.
        unsafe { AtomicU64::from_ptr(word) }.store(value, Release);
        Ok(())
    }
}

/// # Safety
/// `size` bytes must be readable at `from`, and writable at `to`.
unsafe fn copy_volatile(to: *mut u8, from: *const u8, size: usize) {
    let (words, tail) = (0..size / 8, size - size % 8..size);
    let (to_words, from_words) = (to.cast::<Unaligned<u64>>(), from.cast::<Unaligned<u64>>());
    // SAFETY: as the caller promises.
    unsafe {
        words.for_each(|at| to_words.add(at).write_volatile(from_words.add(at).read_volatile()));
        tail.for_each(|at| to.add(at).write_volatile(from.add(at).read_volatile()));
    }
}
