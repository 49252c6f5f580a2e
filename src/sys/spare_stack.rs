//! A stack for work that the calling thread's own has no room for.

use core::ops::Range;

use super::Errno;
use super::pages::{Backing, Fill, Pages, READ_WRITE};
use crate::arch::{call_on_stack, page_size, valgrind};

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

    pub fn run(&mut self, mut work: &mut dyn FnMut()) {
        extern "C" fn enter(work: &mut &mut dyn FnMut()) {
            work();
        }
        let stack = self.above_guard();
        // SAFETY: the pages are ours alone, writable and above a guard, and they outlive the call.
        valgrind::with_stack(stack.clone(), || unsafe { call_on_stack(&mut work, enter, stack.end) });
    }
}
