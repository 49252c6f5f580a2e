//! The changes that `--own-exe`, `--carry` and bundles make to objects outside their relocations.

use core::mem::offset_of;

use goblin::elf64::section_header::SHN_ABS;

use super::segment::protection;
use super::{Mapped, Mapping};
use crate::elf::layout::Segment;
use crate::elf::{Contents, Span, Symbol};
use crate::sys::Errno;
use crate::sys::file::File;
use crate::sys::pages::{Backing, Fill, Pages, READ_WRITE};

impl Mapping {
    /// Swaps every page of the file for an anonymous copy. This works on the loader itself.
    ///
    /// # Safety
    /// No other thread or signal handler may write to the object meanwhile.
    pub unsafe fn detach_from_file(&self) -> Result<(), Errno> {
        if !self.protected().is_empty() {
            return Err(Errno::BUSY);
        }
        for segment in self.layout().segments.iter().filter(|segment| segment.is_readable()) {
            let pages = self.pages_of(segment.stored());
            let room = Pages::anywhere(pages.end - pages.start, Fill::new(Backing::Zeros, READ_WRITE))?;
            // SAFETY: the copy takes the pages' place with their contents and permissions, and until it has, only the
            // stack is written to.
            unsafe {
                let copy = self.pages.copy_into(pages.start, room)?;
                copy.protect(copy.range(), protection(segment))?;
                self.pages.move_over(pages.start, copy).map_err(|(errno, _)| errno)?;
            }
        }
        Ok(())
    }
}

impl Mapped {
    /// Runs `work` while the constant string `old` at `address` reads `new`. `None` if it is not there, or is shorter.
    ///
    /// # Safety
    /// The process must have one thread, and nothing may hold a reference to the string or the tables.
    pub unsafe fn with_string<R>(&self, address: u64, old: &[u8], new: &[u8], work: impl FnOnce() -> R) -> Option<R> {
        let [old, new] = [old, new].map(|string| [string, b"\0"].concat());
        let span = Span { start: address, size: old.len() as u64 };
        let fits = new.len() <= old.len() && self.bytes(span) == Some(&old);
        let permissions = protection(self.layout().segment_at(address).filter(|it| fits && !it.is_writable())?);
        let place = self.address(address) as *mut u8;
        // SAFETY: both strings fit the span, which lies in one segment. It is writable meanwhile, and may hold code.
        unsafe {
            self.pages.protect(self.pages_of(span), permissions | READ_WRITE).ok()?;
            place.copy_from(new.as_ptr(), new.len());
            let result = work();
            place.copy_from(old.as_ptr(), old.len());
            self.renew_tables().ok()?;
            self.pages.protect(self.pages_of(span), permissions).ok().map(|()| result)
        }
    }

    /// Takes the stored pages of a read-only segment from the start of another file.
    ///
    /// # Safety
    /// Nothing may be borrowed from the segment or the tables, and the new code must serve the object's callers.
    pub unsafe fn map_over(&self, segment: &Segment, file: &File) -> Result<(), Errno> {
        let fill = Fill::new(Backing::File(file, 0), protection(segment));
        // SAFETY: as the caller promises.
        unsafe {
            self.pages.replace_shared(self.pages_of(segment.stored()), fill)?;
            self.renew_tables().map_err(|_| Errno::INVAL)
        }
    }

    /// `None` unless `address` is in code that the system lets us write to.
    ///
    /// # Safety
    /// The process must have one thread, nothing may be borrowed from that code, and `code` must serve its callers.
    pub unsafe fn overwrite_code(&self, address: u64, code: &[u8]) -> Option<()> {
        let span = Span { start: address, size: code.len() as u64 };
        let segment = self.layout().segment_at(address).filter(|it| it.is_executable() && self.stores(span))?;
        // SAFETY: the span is mapped, and writable meanwhile. It stays executable, so a refusal changes nothing.
        unsafe {
            self.pages.protect(self.pages_of(span), protection(segment) | READ_WRITE).ok()?;
            (self.address(address) as *mut u8).copy_from(code.as_ptr(), code.len());
            self.pages.protect(self.pages_of(span), protection(segment)).ok()
        }
    }

    /// Gives the symbols with these indices new addresses. They become absolute, which no cache takes for an offset.
    ///
    /// # Safety
    /// None of the object's code may run meanwhile, and nothing may be borrowed from its tables.
    pub unsafe fn move_symbols(&self, changes: &[(u32, u64)]) -> Result<(), Errno> {
        let count = changes.iter().map(|&(index, _)| u64::from(index) + 1).max().unwrap_or(0);
        let table = Span { start: self.dynamic().symbols, size: count * size_of::<Symbol>() as u64 };
        self.stores(table).then_some(()).ok_or(Errno::INVAL)?;
        let segments = || self.layout().adjoining(table.start).iter().filter(|it| it.memory.start < table.end());
        let symbols = self.address(table.start) as *mut Symbol;
        // SAFETY: the table is mapped and holds each index. It is writable meanwhile.
        unsafe {
            self.pages.protect(self.pages_of(table), READ_WRITE)?;
            for &(index, address) in changes {
                let symbol = symbols.add(index as usize);
                symbol.byte_add(offset_of!(Symbol, st_value)).cast::<u64>().write_unaligned(address);
                symbol.byte_add(offset_of!(Symbol, st_shndx)).cast::<u16>().write_unaligned(SHN_ABS as u16);
            }
            self.renew_tables().map_err(|_| Errno::INVAL)?;
            segments().try_for_each(|segment| {
                let (start, end) = (table.start.max(segment.memory.start), table.end().min(segment.pages().end()));
                self.pages.protect(self.pages_of(Span { start, size: end - start }), protection(segment))
            })
        }
    }
}
