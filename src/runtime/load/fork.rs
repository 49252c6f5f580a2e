//! Keeping the loader whole across fork: no change is half published, and no lock is held by a thread that is lost.
//!
//! The handlers of a process that has had one thread only take no lock, since nothing can be lost.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::arch::pass_return_address;
use crate::glibc::calls::StreamList;
use crate::runtime::resolve::sanitizers;
use crate::runtime::state::lock::{LOCK, Lock, edit, lock};
use crate::runtime::state::platform::platform;
use crate::runtime::state::resident::Resident;
use crate::runtime::state::{turn, world};
use crate::sys::thread;
use crate::tls::REGISTRY;

/// Ours are the first registered, so `prepare` runs last and the others first.
pub fn handlers() -> [unsafe extern "C" fn(); 3] {
    pass_return_address! { fn before() -> () => prepare }
    pass_return_address! { fn in_parent() -> () => resume }
    pass_return_address! { fn in_child() -> () => resume_in_child }
    [before, in_parent, in_child]
}

/// Those of the libc which forks. Each namespace has its own.
fn streams_of(caller: u64) -> StreamList {
    StreamList(world::current().at_address(caller).map(|libc| Arc::clone(&libc.object)))
}

extern "C" fn prepare(caller: u64) {
    if thread::is_alone() {
        return;
    }
    // `fork` takes this lock after the handlers. It can be held for long by a thread that waits for a stream, whose own
    // holder may need the loader. So it is taken before the loader's locks.
    let streams = streams_of(caller);
    streams.lock();
    // A signal handler may fork while its thread has the registry, which a change may be waiting for. Then the fork
    // cannot wait for that change. Otherwise it does, without the streams, which an IFUNC resolver may need.
    while !REGISTRY.is_held_here() && !LOCK.try_hold_for_fork(|| streams.unlock()) {
        streams.lock();
    }
    REGISTRY.hold_for_fork();
    sanitizers::before_fork();
}

extern "C" fn resume(caller: u64) {
    if thread::is_alone() {
        return;
    }
    // SAFETY: libc calls this after `prepare`, on the same thread.
    unsafe {
        if !REGISTRY.release_after_fork() {
            LOCK.release_after_fork();
        }
    }
    streams_of(caller).unlock();
}

extern "C" fn resume_in_child(caller: u64) {
    platform().globals.reset_in_child();
    turn::reset_in_child();
    if thread::is_alone() {
        return;
    }
    sanitizers::reset_in_child();
    // SAFETY: as in `resume`, and the child of a fork has one thread.
    let has_lost_a_change = unsafe {
        let had_holder = LOCK.release_in_child();
        REGISTRY.release_after_fork();
        had_holder
    };
    streams_of(caller).reset_in_child();
    let (lock, platform) = (lock(), platform());
    if has_lost_a_change {
        lock.forget_draft();
    }
    forget_other_threads(&lock);
    // libc keeps the stacks that it made for reuse. Those that the program supplied are the program's again.
    let is_lost = |&pointer: &u64| Some(pointer) != thread::pointer() && !thread::is_first(pointer);
    REGISTRY.with(|registry| {
        let on_user_stacks = registry.areas().filter(|&area| platform.thread_area.descriptor(area).has_user_stack());
        let lost: Vec<u64> = on_user_stacks.map(|area| area.pointer()).filter(is_lost).collect();
        for pointer in lost {
            // SAFETY: the fork has left that thread behind.
            unsafe { registry.detach(pointer) };
        }
    });
}

fn forget_other_threads(lock: &Lock) {
    let is_lost = |resident: &&Arc<Resident>| resident.busy_thread().is_some_and(|thread| thread != thread::key());
    world::current().residents().filter(is_lost).for_each(|resident| resident.set_busy_thread(None));
    edit(&lock.unloading, |unloading| unloading.retain(|&(other, _)| other == thread::key()));
}
