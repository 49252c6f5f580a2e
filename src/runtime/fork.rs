//! Keeping the loader whole across fork: no change is half published, and no lock is held by a thread that is lost.
//!
//! A process that has had one thread only takes no lock, so the child of a signal handler's fork can go on.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::platform::platform;
use super::symbol;
use super::world::{self, LOCK};
use crate::arch::pass_return_address;
use crate::object::Object;
use crate::tls::threads::{self, REGISTRY};

/// The arguments of `__register_atfork`. Ours are the first registered, so `prepare` runs last and the others first.
pub fn handlers() -> [u64; 4] {
    pass_return_address! { fn before() -> () => prepare }
    pass_return_address! { fn in_parent() -> () => resume }
    pass_return_address! { fn in_child() -> () => resume_in_child }
    let handlers: [unsafe extern "C" fn(); 3] = [before, in_parent, in_child];
    let [before, in_parent, in_child] = handlers.map(|handler| handler as usize as u64);
    [before, in_parent, in_child, 0]
}

/// libc's lock on its list of streams, which `fork` takes after the handlers. It can be held for long by a thread that
/// waits for a stream, whose own holder may need the loader. So it is taken before the loader's locks; it is recursive.
struct StreamList(Option<Arc<Object>>);

impl StreamList {
    /// That of the libc which forks. Each namespace has its own.
    fn of(caller: u64) -> StreamList {
        StreamList(world::current().at_address(caller).map(|libc| Arc::clone(&libc.object)))
    }

    fn call(&self, function: &[u8]) {
        self.0.as_ref().and_then(|libc| symbol::call(libc, function, &[]));
    }
}

extern "C" fn prepare(_: u64, _: u64, caller: u64) {
    if !threads::has_had_others() {
        return;
    }
    let streams = StreamList::of(caller);
    streams.call(b"_IO_list_lock");
    // The thread that is waited for may run an IFUNC resolver that opens a stream.
    while !LOCK.try_hold_for_fork(threads::current_key(), || streams.call(b"_IO_list_unlock")) {
        streams.call(b"_IO_list_lock");
    }
    REGISTRY.hold_for_fork();
}

extern "C" fn resume(_: u64, _: u64, caller: u64) {
    if !threads::has_had_others() {
        return;
    }
    // SAFETY: libc calls this after `prepare`, on the same thread.
    unsafe {
        LOCK.release_after_fork(threads::current_key());
        REGISTRY.release_after_fork();
    }
    StreamList::of(caller).call(b"_IO_list_unlock");
}

extern "C" fn resume_in_child(_: u64, _: u64, caller: u64) {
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
    StreamList::of(caller).call(b"_IO_list_resetlock");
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
