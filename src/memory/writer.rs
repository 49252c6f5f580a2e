//! Writing into a mapped object, inside its writable segments and nowhere else.

use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::segment::protection;
use super::{Mapped, Mapping, Purpose};
use crate::arch::PAGE;
use crate::elf::dynamic::*;
use crate::elf::layout::Segment;
use crate::elf::{DynamicEntry, Malformed, Span};
use crate::sys::Errno;
use crate::sys::pages::{READ_WRITE, page_start};

pub struct Writer<'a> {
    mapping: &'a Mapping,
    /// Where the last write went; the next one usually goes there too.
    recent: Span,
    text_is_writable: bool,
}

impl Mapping {
    pub fn writer(&self) -> Writer<'_> {
        Writer { mapping: self, recent: Span::default(), text_is_writable: false }
    }

    /// Runs `work` with the read-only segments writable, and meanwhile not executable.
    #[cold]
    #[inline(never)]
    pub fn with_writable_text<R>(&self, work: impl FnOnce(&mut Writer) -> R) -> Result<R, Errno> {
        let text = || self.layout().segments.iter().filter(|segment| !segment.is_writable());
        let set = |segment: &Segment, protection| match self.purpose() {
            Purpose::Inspect => Ok(()),
            // SAFETY: the pages stay readable, and none of the object's code runs during `work`.
            Purpose::Run => unsafe { self.pages.protect(self.pages_of(segment.memory), protection) },
        };
        text().try_for_each(|segment| set(segment, READ_WRITE))?;
        let result = work(&mut Writer { text_is_writable: true, ..self.writer() });
        text().try_for_each(|segment| set(segment, protection(segment)))?;
        Ok(result)
    }

    /// Overwrites instructions of one segment, in ascending order. Only their pages become private, and meanwhile
    /// they are not executable.
    pub fn patch_code<const N: usize>(&self, patches: &[(u64, [u8; N])]) -> Result<(), Errno> {
        let (Some(&(start, _)), Some(&(last, _))) = (patches.first(), patches.last()) else { return Ok(()) };
        let span = Span { start, size: last.checked_sub(start).ok_or(Errno::INVAL)? + N as u64 };
        let fits = |segment: &&Segment| self.purpose() == Purpose::Run && span.end() <= segment.memory.end();
        let segment = self.layout().segment_at(start).filter(fits).ok_or(Errno::INVAL)?;
        // SAFETY: the pages stay readable, and none of the object's code runs until they are executable again.
        let set = |protection| unsafe { self.pages.protect(self.pages_of(span), protection) };
        set(READ_WRITE)?;
        self.pages.populate(self.pages_of(span));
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
            self.recent =
                self.writable_around(place).filter(|&span| fits(span)).ok_or(Malformed::RelocationPlace(place))?;
        }
        Ok(())
    }

    #[cold]
    fn writable_around(&self, place: u64) -> Option<Span> {
        let segment = self.mapping.layout().segment_at(place)?;
        let (mut start, mut end) = (segment.memory.start, segment.memory.end());
        match self.mapping.protected() {
            protected if protected.is_empty() => {}
            protected if place < protected.start => end = end.min(protected.start),
            protected => start = start.max(protected.end()),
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
        self.update(place, |_| value)
    }

    #[inline]
    pub fn update(&mut self, place: u64, update: impl FnOnce(u64) -> u64) -> Result<(), Malformed> {
        let word = self.pointer(place, 8)?.cast::<u64>();
        // SAFETY: `pointer` checked that these bytes are writable.
        unsafe { word.write_unaligned(update(word.read_unaligned())) };
        Ok(())
    }

    /// The word that is about to be written.
    #[inline]
    pub fn read(&mut self, place: u64) -> Result<u64, Malformed> {
        // SAFETY: `pointer` checked that these bytes are writable, and so readable.
        self.pointer(place, 8).map(|word| unsafe { word.cast::<u64>().read_unaligned() })
    }

    /// All the words of the page that holds `place`.
    #[inline]
    pub fn page(&mut self, place: u64) -> Result<&[Cell<u64>; PAGE as usize / 8], Malformed> {
        // The page may begin before its segment does.
        let first = self
            .mapping
            .layout()
            .segments
            .iter()
            .map(|segment| segment.memory.start)
            .find(|&start| page_start(start) == page_start(place));
        let byte = self.pointer(first.unwrap_or(page_start(place)), 1)?;
        // SAFETY: permissions go by whole pages, and segments share none.
        Ok(unsafe { &*byte.map_addr(|address| page_start(address as u64) as usize).cast() })
    }

    pub fn write_bytes(&mut self, place: u64, bytes: &[u8]) -> Result<(), Malformed> {
        let start = self.pointer(place, bytes.len() as u64)?;
        // SAFETY: `pointer` checked that these bytes are writable. They may overlap the source.
        unsafe { start.copy_from(bytes.as_ptr(), bytes.len()) };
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
