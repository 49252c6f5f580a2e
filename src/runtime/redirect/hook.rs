//! All of libc's ways to a file end in a system call instruction, so that is where a bundle takes over.
//!
//! `myldctl bundle` rewrites the bundle's own libc, and a launch only sets one word in it. Any other libc is rewritten
//! at launch. Neither makes a page executable that has been writable, which MemoryDenyWriteExecute forbids.

use rustix::fs::{MemfdFlags, memfd_create};

use crate::arch::call_sites::{REACH, Supervisor, supervise};
use crate::elf::Span;
use crate::glibc::rewrite::{Rewrite, hook_of, is_rewritten};
use crate::memory::Mapped;
use crate::sys::Errno;
use crate::sys::file::{File, write_all};
use crate::sys::pages::{Backing, Fill, Pages, Protection, page_end, page_start};

/// Far more than the stubs of any libc take.
const ROOM: u64 = 64 << 10;

/// Has `S` see every call by which this libc reaches a file, and some others.
///
/// # Safety
/// None of libc's code may have run, and nothing may be borrowed from it.
pub unsafe fn install<S: Supervisor>(libc: &Mapped) -> Result<(), Errno> {
    if !is_rewritten(libc) {
        // SAFETY: as the caller promises.
        unsafe { rewrite_in_memory(libc) }?;
    }
    libc.writer().write(hook_of(libc), supervise::<S> as *const () as u64).map_err(|_| Errno::NOEXEC)
}

#[cold]
unsafe fn rewrite_in_memory(libc: &Mapped) -> Result<(), Errno> {
    let mut room = room_near(libc).ok_or(Errno::NOMEM)?;
    let rewrite = Rewrite::new(libc, room.range().start.wrapping_sub(libc.bias()));
    let Rewrite { patches, stubs } =
        rewrite.ok().filter(|it| it.stubs.code.len() as u64 <= ROOM).ok_or(Errno::NOEXEC)?;
    let mut segments = libc.layout().read_only_code();
    let segment = segments.find(|it| patches.iter().all(|patch| it.memory.contains(patch.0))).ok_or(Errno::NOEXEC)?;
    let start = page_start(segment.memory.start);
    let pages = Span { start, size: page_end(segment.stored().end()) - start };
    // SAFETY: nothing writes to the pages of a read-only segment.
    let mut code = unsafe { libc.view(pages) }.ok_or(Errno::NOEXEC)?.to_vec();
    for (address, bytes) in patches {
        code[(address - start) as usize..][..bytes.len()].copy_from_slice(&bytes);
    }
    let file = File::new(memfd_create(c"libc.so.6", MemfdFlags::CLOEXEC)?)?;
    write_all(&file, &code).and_then(|()| write_all(&file, &stubs.code))?;
    room.replace(room.range(), Fill::new(Backing::File(&file, pages.size), Protection::READ | Protection::EXEC))?;
    core::mem::forget(room);
    // SAFETY: as the caller promises. The new code does what the old did.
    unsafe { libc.map_over(segment, &file) }
}

/// Free pages that a jump from anywhere in libc reaches.
fn room_near(libc: &Mapped) -> Option<Pages> {
    let range = libc.range();
    let distances = (0..REACH.checked_sub(range.end - range.start + ROOM)?).step_by(ROOM as usize);
    distances.flat_map(|distance| [range.start.wrapping_sub(distance + ROOM), range.end + distance]).find_map(|start| {
        let mut pages = Pages::starting_at(start);
        pages.grow(ROOM, Fill::NOTHING).ok().map(|()| pages)
    })
}
