//! The stack that a load runs on. A load takes three times as much of it as under glibc, and libc loads libraries
//! unasked, also from coroutines and signal handlers.

use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use libc::{stack_t, ucontext_t};

use super::lock::Lock;
use super::platform::{self, Platform};
use super::process::process;
use super::world::{self, World};
use crate::arch::valgrind;
use crate::glibc::{calls, library};
use crate::object::NamespaceId;
use crate::sys::record::Record;
use crate::sys::shared::Once;
use crate::sys::spare_stack::{AMPLE, SpareStack, USUAL_SIZE, run_on};
use crate::sys::thread;

/// The kernel has three so far.
const MOST_CONTEXT_FLAGS: u64 = 0xff;
/// SS_ONSTACK and SS_AUTODISARM.
const SIGNAL_STACK_FLAGS: u32 = 1 | 1 << 31;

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
#[inline(never)]
fn has_ample_room() -> bool {
    // Memcheck would report the words that no frame has written.
    let is_ample = |room, frames: Record| room >= AMPLE && (valgrind::is_running() || !is_in_local_array(frames, room));
    let on_own_stack = |platform: &Platform| platform.thread_area.with_own_stack(&process().exports, is_ample);
    platform::if_started().and_then(on_own_stack).unwrap_or(false)
}

/// A signal stack or a coroutine's may be a local array, with live frames just below it. What the kernel or
/// `makecontext` has left at its top gives it away. `sigaltstack` would tell of the first, but a sandbox may forbid it.
fn is_in_local_array(frames: Record, room: u64) -> bool {
    let (here, coroutine_end) = (frames.address(0), coroutine_end());
    let top = here + frames.size() as u64;
    let word = |offset: usize| frames.word(offset).load(Relaxed);
    let is_signal_context = |offset: usize| {
        let stack = offset + offset_of!(ucontext_t, uc_stack);
        let (start, size) = (word(stack + offset_of!(stack_t, ss_sp)), word(stack + offset_of!(stack_t, ss_size)));
        (here - room..here).contains(&start)
            && (here + offset as u64..top).contains(&start.wrapping_add(size))
            && word(offset + offset_of!(ucontext_t, uc_flags)) <= MOST_CONTEXT_FLAGS
            && word(offset + offset_of!(ucontext_t, uc_link)) == 0
            && word(stack + offset_of!(stack_t, ss_flags)) as u32 & !SIGNAL_STACK_FLAGS == 0
    };
    let reach =
        frames.size().min(AMPLE as usize).saturating_sub(offset_of!(ucontext_t, uc_stack) + size_of::<stack_t>());
    (0..reach).step_by(8).any(|offset| Some(word(offset)) == coroutine_end || is_signal_context(offset))
}

fn coroutine_end() -> Option<u64> {
    static END: Once<u64> = Once::empty();
    let find = |world: &World| calls::coroutine_end(&world.graph.find_name(NamespaceId::BASE, library::SONAME)?.object);
    END.get().copied().or_else(|| world::read(find).map(|end| *END.get_or_init(|| end)))
}
