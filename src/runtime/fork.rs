//! Keeping the loader whole across fork: no change is half published, and no lock is held by a thread that is lost.
//!
//! A process that has had one thread only takes no lock, because its signal handlers may fork at any instruction.

use alloc::vec::Vec;

use super::libc_calls::Function::{LockStreamList, ResetStreamList, UnlockStreamList};
use super::platform::platform;
use super::world::{self, LOCK};
use crate::tls::threads::{self, REGISTRY};

/// The arguments of `__register_atfork`. Ours are the first registered, so `prepare` runs last and the others first.
pub fn handlers() -> [u64; 4] {
    let handlers: [extern "C" fn(); 3] = [prepare, resume, resume_in_child];
    let [prepare, parent, child] = handlers.map(|handler| handler as usize as u64);
    [prepare, parent, child, 0]
}

/// `fork` locks libc's list of streams after the handlers. That lock can be held for long by a thread that waits for a
/// stream, whose own holder may need the loader. So it is taken before the loader's locks; it is recursive.
extern "C" fn prepare() {
    if !threads::has_had_others() {
        return;
    }
    LockStreamList.call();
    // The thread that is waited for may run an IFUNC resolver that opens a stream.
    while !LOCK.try_hold_for_fork(threads::current_key(), || UnlockStreamList.call()) {
        LockStreamList.call();
    }
    REGISTRY.hold_for_fork();
}

extern "C" fn resume() {
    if !threads::has_had_others() {
        return;
    }
    // SAFETY: libc calls this after `prepare`, on the same thread.
    unsafe {
        LOCK.release_after_fork(threads::current_key());
        REGISTRY.release_after_fork();
    }
    UnlockStreamList.call();
}

extern "C" fn resume_in_child() {
    platform().globals.reset_in_child();
    if !threads::has_had_others() {
        return;
    }
    // SAFETY: as in `resume`, and the child of a fork has one thread.
    let has_lost_a_change = unsafe {
        world::forget_readers();
        let had_holder = LOCK.release_in_child(threads::current_key());
        REGISTRY.release_after_fork();
        had_holder
    };
    ResetStreamList.call();
    let (lock, platform) = (world::lock(), platform());
    if has_lost_a_change {
        lock.is_mapping.set(false);
    }
    lock.waiting.take();
    for resident in world::current().residents() {
        if resident.busy_thread().is_some_and(|thread| thread != lock.thread()) {
            resident.set_busy_thread(None);
        }
    }
    // libc keeps the stacks that it made for reuse. Those that the program supplied are the program's again.
    let is_lost = |&pointer: &u64| Some(pointer) != threads::current_pointer() && !threads::is_first(pointer);
    REGISTRY.with(|registry| {
        let on_user_stacks = registry.control_blocks().filter(|&thread| platform.thread_area.has_user_stack(thread));
        let lost: Vec<u64> = on_user_stacks.map(|thread| thread.address(0)).filter(is_lost).collect();
        for pointer in lost {
            registry.detach(pointer);
        }
    });
}
