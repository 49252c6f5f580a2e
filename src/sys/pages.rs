//! Ranges of the address space that we own, and so may map over, protect and unmap.

use core::ffi::c_void;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

pub use rustix::mm::ProtFlags as Protection;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags};

use super::file::File;
use super::{Errno, sandbox};
use crate::arch::{huge_page_size, page_size, syscall};

pub const READ_WRITE: Protection = Protection::READ.union(Protection::WRITE);

pub fn page_start(address: u64) -> u64 {
    address & !(page_size() - 1)
}

pub fn page_end(address: u64) -> u64 {
    page_start(address + (page_size() - 1))
}

/// What fills a range.
#[derive(Clone, Copy)]
pub enum Backing<'a> {
    Zeros,
    /// A private copy of the file from this offset.
    File(&'a File, u64),
}

#[derive(Clone, Copy)]
pub struct Fill<'a> {
    pub source: Backing<'a>,
    pub protection: Protection,
    /// Fault every page in now, which is cheaper than one by one. Ask the sandbox first.
    pub populate: bool,
}

impl<'a> Fill<'a> {
    pub const NOTHING: Fill<'static> = Fill::new(Backing::Zeros, Protection::empty());

    pub const fn new(source: Backing<'a>, protection: Protection) -> Self {
        Fill { source, protection, populate: false }
    }

    /// # Safety
    /// With `MapFlags::FIXED`, nothing may refer to the memory at `address`.
    unsafe fn map(self, address: u64, size: u64, mut flags: MapFlags) -> Result<u64, Errno> {
        flags |= MapFlags::PRIVATE;
        flags.set(MapFlags::POPULATE, self.populate);
        // The kernel ignores it, but a seccomp filter may expect the flags that glibc's loader passes.
        flags.set(MapFlags::DENYWRITE, matches!(self.source, Backing::File(..)));
        let (address, size) = (address as *mut c_void, size as usize);
        // SAFETY: only FIXED can replace memory, and the caller vouches for that.
        let start = unsafe {
            match self.source {
                Backing::Zeros => mm::mmap_anonymous(address, size, self.protection, flags),
                Backing::File(file, offset) => mm::mmap(address, size, self.protection, flags, file, offset),
            }
        };
        start.map(|start| start as u64)
    }
}

/// A range of pages, unmapped on drop unless the kernel mapped it for us.
pub struct Pages {
    range: Range<u64>,
    owned: bool,
}

impl Pages {
    /// Maps `size` bytes where the kernel likes.
    pub fn anywhere(size: u64, fill: Fill) -> Result<Pages, Errno> {
        // SAFETY: without FIXED the kernel picks a free range.
        let start = unsafe { fill.map(0, size, MapFlags::empty()) }?;
        Ok(Pages { range: start..start + page_end(size), owned: true })
    }

    /// As [`Pages::anywhere`], with a start that is `phase` more than a multiple of `align`.
    pub fn aligned(size: u64, (align, phase): (u64, u64), fill: Fill) -> Result<Pages, Errno> {
        let mut pages = Pages::anywhere(size.saturating_add(align - page_size()), fill)?;
        let start = pages.range.start + phase.wrapping_sub(pages.range.start) % align;
        pages.shrink_to(start..start + page_end(size));
        Ok(pages)
    }

    /// `count` huge pages of writable zeros, or small ones where the kernel has none to give.
    pub fn huge(count: u64) -> Option<Pages> {
        let (zeros, size) =
            (Fill::new(Backing::Zeros, READ_WRITE), count.checked_mul(huge_page_size()).filter(|&it| it > 0)?);
        // Since Linux 6.7 such a size comes aligned unasked.
        let as_it_comes =
            Pages::anywhere(size, zeros).ok().filter(|it| it.range.start.is_multiple_of(huge_page_size()));
        let pages = as_it_comes.or_else(|| Pages::aligned(size, (huge_page_size(), 0), zeros).ok())?;
        // Advice on a part would split the mapping, and before Linux 6.17 mremap cannot move a range across a split.
        pages.advise(pages.range(), Advice::LinuxHugepage);
        Some(pages)
    }

    /// An empty range, for [`Pages::grow`] to extend.
    pub fn starting_at(start: u64) -> Pages {
        Pages { range: start..start, owned: true }
    }

    /// # Safety
    /// The range must hold an ELF object that stays mapped for the life of the process.
    pub unsafe fn permanent(range: Range<u64>) -> Pages {
        Pages { range, owned: false }
    }

    /// A second handle on a permanent range.
    pub fn share(&self) -> Option<Pages> {
        (!self.owned).then(|| Pages { range: self.range(), owned: false })
    }

    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// Maps the `size` bytes that follow the range. Fails with EEXIST if any of them is taken.
    pub fn grow(&mut self, size: u64, fill: Fill) -> Result<(), Errno> {
        // SAFETY: without FIXED the address is a hint, which the kernel follows only if the range is free.
        let start = unsafe { fill.map(self.range.end, size, MapFlags::empty()) }?;
        if start != self.range.end {
            drop(Pages { range: start..start + size, owned: true });
            return Err(Errno::EXIST);
        }
        self.range.end += size;
        Ok(())
    }

    /// Maps over a part of the range.
    pub fn replace(&mut self, part: Range<u64>, fill: Fill) -> Result<(), Errno> {
        // Another handle on a permanent range may be lending it.
        self.owned.then_some(()).ok_or(Errno::PERM)?;
        // SAFETY: `&mut self` shows that nothing borrows it.
        unsafe { self.replace_shared(part, fill) }
    }

    /// # Safety
    /// Nothing may borrow the part.
    pub unsafe fn replace_shared(&self, part: Range<u64>, fill: Fill) -> Result<(), Errno> {
        let (address, size) = self.inside(part)?;
        // SAFETY: the part is ours, and the caller vouches for the rest.
        unsafe { fill.map(address as u64, size as u64, MapFlags::FIXED) }.map(drop)
    }

    /// Gives the part that begins at `start` the contents of `other`, by moving its pages if the kernel will.
    /// After an error the part may be unmapped.
    ///
    /// # Safety
    /// `other` must be readable and writable, and no other handle may be lending the part.
    pub unsafe fn move_in(&mut self, start: u64, other: Pages) -> Result<(), Errno> {
        // SAFETY: `&mut self` shows that nothing borrows the part.
        let Err((_, other)) = (unsafe { self.move_over(start, other) }) else { return Ok(()) };
        // Whether the failed call has unmapped the part depends on the kernel, so it is mapped afresh.
        let (from, size) = other.inside(other.range())?;
        let (to, _) = self.inside(start..start + size as u64)?;
        // SAFETY: nothing borrows the part, which is mapped writable here. Two ranges that we own never overlap.
        unsafe {
            Fill::new(Backing::Zeros, READ_WRITE).map(start, size as u64, MapFlags::FIXED)?;
            to.copy_from_nonoverlapping(from, size);
        }
        Ok(())
    }

    /// A writable copy of the part that begins at `start`, in `room`.
    ///
    /// # Safety
    /// The part must be readable, and `room` writable.
    pub unsafe fn copy_into(&self, start: u64, room: Pages) -> Result<Pages, Errno> {
        let (copy, size) = room.inside(room.range())?;
        let (original, _) = self.inside(start..start + size as u64)?;
        // SAFETY: as the caller promises; two ranges that we own never overlap.
        unsafe { copy.copy_from_nonoverlapping(original, size) };
        Ok(room)
    }

    /// Moves `other`, with its contents and protection, over the part that begins at `start`. A failure gives
    /// `other` back, and may leave the part unmapped.
    ///
    /// # Safety
    /// Whatever borrows the part must find the same bytes and permissions in `other`, and not use it after an error.
    pub unsafe fn move_over(&self, start: u64, other: Pages) -> Result<(), (Errno, Pages)> {
        let (from, size) = (other.range.start as *mut c_void, other.range.end - other.range.start);
        let moved = self.inside(start..start + size).and_then(|(to, size)| {
            // SAFETY: both parts are ours, and the caller vouches for whatever refers to the old contents.
            unsafe { mm::mremap_fixed(from, size, size, MremapFlags::MAYMOVE, to) }
        });
        if let Err(errno) = moved {
            return Err((errno, other));
        }
        core::mem::forget(other);
        Ok(())
    }

    /// Takes away the whole pages among the first `size` bytes, or as many as there are.
    pub fn split_off_front(&mut self, size: u64) -> Pages {
        let front = self.range.start..self.range.start.saturating_add(page_start(size)).min(self.range.end);
        self.range.start = front.end;
        Pages { range: front, owned: self.owned }
    }

    /// Gives back all but `part`, which lies inside.
    pub fn shrink_to(&mut self, part: Range<u64>) {
        assert!(self.inside(part.clone()).is_ok());
        drop(Pages { range: self.range.start..part.start, owned: self.owned });
        drop(Pages { range: part.end..self.range.end, owned: self.owned });
        self.range = part;
    }

    /// # Safety
    /// No later access through this crate may need a permission that is taken away.
    pub unsafe fn protect(&self, part: Range<u64>, protection: Protection) -> Result<(), Errno> {
        let (address, size) = self.inside(part)?;
        // SAFETY: the part is ours, and the caller vouches for later accesses.
        unsafe { mm::mprotect(address, size, MprotectFlags::from_bits_retain(protection.bits())) }
    }

    /// Makes the private copies of a part now.
    ///
    /// # Safety
    /// The part must be writable, and nothing may refer to it.
    pub unsafe fn populate(&self, part: Range<u64>) {
        let Ok((start, size)) = self.inside(part.clone()) else { return };
        // Kernels before 5.14 refuse the advice.
        if size == 0 || sandbox::allows_prefaulting(size as u64) && self.advise(part, Advice::LinuxPopulateWrite) {
            return;
        }
        // A page that is read before it is written costs two faults. This exchange changes nothing, and costs one.
        for offset in (0..size).step_by(page_size() as usize) {
            // SAFETY: the word is writable and aligned, and the caller vouches that it is not borrowed.
            let _ =
                unsafe { AtomicU64::from_ptr(start.byte_add(offset).cast()) }.compare_exchange(1, 1, Relaxed, Relaxed);
        }
    }

    /// Has faults in a part of a file read whole huge pages. Only a hint.
    pub fn prefer_huge(&self, part: Range<u64>) {
        self.advise(part, Advice::LinuxHugepage);
    }

    /// Returns whether the kernel took the advice.
    fn advise(&self, part: Range<u64>, advice: Advice) -> bool {
        // SAFETY: neither kind of advice changes the contents.
        self.inside(part).is_ok_and(|(address, size)| unsafe { mm::madvise(address, size, advice) }.is_ok())
    }

    /// Forbids any later change to a part's mapping. Kernels before 6.10 refuse it.
    pub fn seal(&self, part: Range<u64>) -> Result<(), Errno> {
        let (address, size) = self.inside(part)?;
        // SAFETY: mseal changes no contents and no permissions.
        super::process::check(unsafe { syscall(libc::SYS_mseal, [address as usize, size, 0, 0]) }).map(drop)
    }

    fn inside(&self, part: Range<u64>) -> Result<(*mut c_void, usize), Errno> {
        let fits = self.range.start <= part.start && part.start <= part.end && part.end <= self.range.end;
        if fits { Ok((part.start as *mut c_void, (part.end - part.start) as usize)) } else { Err(Errno::INVAL) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.owned && !self.range.is_empty() {
            // SAFETY: the range is ours, and every borrow of its contents borrows `self`.
            let _ =
                unsafe { mm::munmap(self.range.start as *mut c_void, (self.range.end - self.range.start) as usize) };
        }
    }
}

/// Whether a page may become executable after it was writable. PR_SET_MDWE, seccomp and SELinux can forbid that.
pub fn can_execute_written_pages() -> bool {
    Pages::anywhere(page_size(), Fill::new(Backing::Zeros, READ_WRITE)).is_ok_and(|scratch| {
        // SAFETY: nothing reads or writes the page.
        unsafe { scratch.protect(scratch.range(), Protection::READ | Protection::EXEC) }.is_ok()
    })
}

/// Adds execute permission to a stack. `grows` extends that to all that the kernel's own stack grows into.
pub fn make_stack_executable(part: Range<u64>, grows: bool) -> Result<(), Errno> {
    let mut flags = MprotectFlags::READ | MprotectFlags::WRITE | MprotectFlags::EXEC;
    flags.set(MprotectFlags::GROWSDOWN, grows);
    // SAFETY: this only adds permissions.
    unsafe { mm::mprotect(part.start as *mut c_void, part.end.saturating_sub(part.start) as usize, flags) }
}
