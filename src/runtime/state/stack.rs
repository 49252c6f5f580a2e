//! The stack that a load runs on. A load takes three times as much of it as under glibc, and libc loads libraries
//! unasked, also from coroutines and signal handlers.

use super::lock::Lock;
use super::platform;
use super::process::process;
use crate::sys::spare_stack::{AMPLE, SpareStack, USUAL_SIZE, run_on};
use crate::sys::thread;

/// The kernel maps nothing this close below the first stack's top.
const FIRST_STACK_GAP: u64 = 128 << 20;

/// Runs `work` on a stack of the loader's, if one can be had.
///
/// Among several threads, one with ample room stays on its own stack: a garbage collector may stop it by a signal, and
/// then scan from the stack pointer to that stack's top.
#[inline]
pub fn with_enough_stack<R>(lock: &Lock, work: impl FnOnce() -> R) -> R {
    let mut stack = spare_unless_ample(lock);
    let result = run_on(stack.as_mut(), work);
    if stack.is_some() {
        lock.spare_stack.set(stack);
    }
    result
}

fn spare_unless_ample(lock: &Lock) -> Option<SpareStack> {
    let stays = !thread::is_alone() && has_ample_room();
    if stays { None } else { lock.spare_stack.take().or_else(|| SpareStack::new(USUAL_SIZE).ok()) }
}

/// Of a stack that libc does not know, nothing can be said.
fn has_ample_room() -> bool {
    let first = || {
        let top = process().exports.fixed.stack_end.load(core::sync::atomic::Ordering::Relaxed);
        top.saturating_sub(FIRST_STACK_GAP)..top
    };
    let stack = platform::if_started().and_then(|platform| platform.thread_area.own_stack()).unwrap_or_else(first);
    (stack.start + AMPLE..stack.end).contains(&(&raw const stack as u64))
}
