//! A stack for work that the calling thread's own has no room for.

use core::ops::Range;

use rustix::process::{Resource, getrlimit};

use super::Errno;
use super::pages::{Backing, Fill, Pages, READ_WRITE};
use crate::arch::{call_on_stack, page_size, valgrind};

/// With this much left, a load has room to spare.
pub const AMPLE: u64 = 64 << 10;
/// IFUNC resolvers and signal handlers run on it too.
pub const USUAL_SIZE: u64 = 256 << 10;

/// Runs a launch on a spare stack if RLIMIT_STACK leaves it too little of the first. libc asks for that limit too, so
/// sandboxes allow the call.
#[inline]
pub fn if_first_is_small<R>(launch: impl FnOnce() -> R) -> R {
    let is_small = getrlimit(Resource::Stack).current.is_some_and(|limit| limit < AMPLE);
    run_on(is_small.then(|| SpareStack::new(USUAL_SIZE).ok()).flatten().as_mut(), launch)
}

/// Runs `work` on the stack, or without one on the caller's. Its frame is never part of the caller's.
#[inline]
pub fn run_on<R>(stack: Option<&mut SpareStack>, work: impl FnOnce() -> R) -> R {
    let (mut work, mut result) = (Some(work), None);
    switch_to(stack, &mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

#[inline(never)]
fn switch_to(stack: Option<&mut SpareStack>, mut work: &mut dyn FnMut()) {
    extern "C" fn enter(work: &mut &mut dyn FnMut()) {
        work();
    }
    let Some(stack) = stack.map(|stack| stack.above_guard()) else { return work() };
    // SAFETY: the pages are ours alone, writable and above a guard, and they outlive the call.
    valgrind::with_stack(stack.clone(), || unsafe { call_on_stack(&mut work, enter, stack.end) });
}

pub struct SpareStack(Pages);

impl SpareStack {
    /// `size` is a multiple of the page size.
    pub fn new(size: u64) -> Result<SpareStack, Errno> {
        let mut stack = SpareStack(Pages::anywhere(page_size() + size, Fill::NOTHING)?);
        stack.0.replace(stack.above_guard(), Fill::new(Backing::Zeros, READ_WRITE))?;
        Ok(stack)
    }

    fn above_guard(&self) -> Range<u64> {
        self.0.range().start + page_size()..self.0.range().end
    }
}
