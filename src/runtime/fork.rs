//! Keeping the loader whole across fork: no change is half published, and no lock is held by a thread that is lost.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::platform::platform;
use super::world::{self, LOCK};
use crate::bind::Request;
use crate::glibc::library;
use crate::object::{NamespaceId, Object};
use crate::sys::shared::Once;
use crate::tls::threads::{self, REGISTRY};

/// The arguments of `__register_atfork`. Ours are the first registered, so `prepare` runs last and the others first.
pub fn handlers() -> [u64; 4] {
    let handlers: [extern "C" fn(); 3] = [prepare, resume, resume_in_child];
    let [prepare, parent, child] = handlers.map(|handler| handler as usize as u64);
    [prepare, parent, child, 0]
}

/// libc's lock on its list of streams, which `fork` takes after the handlers. It can be held for long by a thread that
/// waits for a stream, whose own holder may need the loader. So it is taken before the loader's locks; it is recursive.
struct StreamList {
    libc: Arc<Object>,
    lock: u64,
    unlock: u64,
    reset: u64,
}

impl StreamList {
    fn find() -> Option<StreamList> {
        let world = world::current();
        let libc = Arc::clone(&world.graph.find_name(NamespaceId::BASE, library::SONAME)?.object);
        let find = |name| Request::named(name, None).within(&libc).map(|function| function.symbol.st_value);
        let [lock, unlock, reset] = [&b"_IO_list_lock"[..], b"_IO_list_unlock", b"_IO_list_resetlock"].map(find);
        Some(StreamList { lock: lock?, unlock: unlock?, reset: reset?, libc })
    }

    fn call(function: fn(&StreamList) -> u64) {
        static FOUND: Once<Option<StreamList>> = Once::empty();
        if threads::has_had_others()
            && let Some(list) = FOUND.get_or_init(StreamList::find)
        {
            list.libc.call(function(list), [0; 4]);
        }
    }
}

extern "C" fn prepare() {
    StreamList::call(|list| list.lock);
    // The thread that is waited for may run an IFUNC resolver that opens a stream.
    while !LOCK.try_hold_for_fork(threads::current_key(), || StreamList::call(|list| list.unlock)) {
        StreamList::call(|list| list.lock);
    }
    REGISTRY.hold_for_fork();
}

extern "C" fn resume() {
    // SAFETY: libc calls this after `prepare`, on the same thread.
    unsafe {
        LOCK.release_after_fork(threads::current_key());
        REGISTRY.release_after_fork();
    }
    StreamList::call(|list| list.unlock);
}

extern "C" fn resume_in_child() {
    // SAFETY: as in `resume`, and the child of a fork has one thread.
    let has_lost_a_change = unsafe {
        world::forget_readers();
        let had_holder = LOCK.release_in_child(threads::current_key());
        REGISTRY.release_after_fork();
        had_holder
    };
    StreamList::call(|list| list.reset);
    let (lock, platform) = (world::lock(), platform());
    if has_lost_a_change {
        lock.is_mapping.set(false);
    }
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
