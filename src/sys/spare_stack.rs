//! A stack for work that the calling thread's own has no room for.

use super::Errno;
use super::pages::{Backing, Fill, Pages, READ_WRITE};
use crate::arch::{call_on_stack, page_size, valgrind};

const SIZE: u64 = 256 << 10;

/// Maps a stack, runs `work` on it, and unmaps it.
pub fn run(work: &mut dyn FnMut()) -> Result<(), Errno> {
    run_with(SIZE, work)
}

/// `size` is a multiple of the page size.
#[cold]
#[inline(never)]
pub fn run_with(size: u64, mut work: &mut dyn FnMut()) -> Result<(), Errno> {
    extern "C" fn enter(work: &mut &mut dyn FnMut()) {
        work();
    }
    let mut stack = Pages::anywhere(page_size() + size, Fill::NOTHING)?;
    let above_guard = stack.range().start + page_size()..stack.range().end;
    stack.replace(above_guard.clone(), Fill::new(Backing::Zeros, READ_WRITE))?;
    // SAFETY: the pages are ours alone, writable and above a guard, and they outlive the call.
    valgrind::with_stack(above_guard, || unsafe { call_on_stack(&mut work, enter, stack.range().end) });
    Ok(())
}
