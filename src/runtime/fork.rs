//! Keeping the loader whole across fork: no change is under way, and no lock is held by a thread that is lost.

use alloc::vec::Vec;

use super::platform::platform;
use super::world;
use crate::tls::threads::{self, REGISTRY};

/// The arguments of `__register_atfork`. Ours are the first registered, so `prepare` runs last and the others first.
pub fn handlers() -> [u64; 4] {
    let handlers: [extern "C" fn(); 3] = [prepare, resume, resume_in_child];
    let [prepare, parent, child] = handlers.map(|handler| handler as usize as u64);
    [prepare, parent, child, 0]
}

extern "C" fn prepare() {
    core::mem::forget(world::lock());
    REGISTRY.hold_for_fork();
}

extern "C" fn resume() {
    // SAFETY: libc calls this after `prepare`, on the same thread.
    unsafe { REGISTRY.release_after_fork() };
    world::lock().leave_forgotten_level();
}

extern "C" fn resume_in_child() {
    // SAFETY: the child of a fork has one thread.
    unsafe { world::forget_readers() };
    resume();
    let (lock, platform) = (world::lock(), platform());
    platform.globals.reset_in_child();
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
