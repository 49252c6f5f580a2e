//! Running constructors and destructors, with no lock held.
//!
//! A thread marks the objects that it is working on. Another thread that needs one of them waits, unless the
//! first is in turn waiting for it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::memory::Arguments;
use crate::object::{NamespaceId, ObjectId, Role};
use crate::runtime::audit::{self, Activity};
use crate::runtime::state::lock::{Lock, edit, lock};
use crate::runtime::state::resident::{Phase, Resident};
use crate::runtime::state::world::{self, World};
use crate::sys::futex::{sleep_while, wake_all};
use crate::sys::thread::{self, ThreadKey};
use crate::trace::{self, Event, Stage};

/// Counts the times that an object stopped being busy.
static RELEASES: AtomicU32 = AtomicU32::new(0);

/// Waits until no thread is busy with the object. Returns false at once where that would be a deadlock.
pub fn wait_for(lock: &mut Lock, resident: &Arc<Resident>) -> bool {
    let mut releases = RELEASES.load(SeqCst);
    while let Some(thread) = resident.busy_thread() {
        let me = thread::key();
        if lock.is_nested() || waits_for(lock, thread, me) {
            return false;
        }
        lock.waiting.borrow_mut().push((me, Arc::clone(resident)));
        lock.unlocked(|| sleep_while(&RELEASES, releases));
        releases = RELEASES.load(SeqCst);
        lock.waiting.borrow_mut().retain(|waiter| waiter.0 != me);
    }
    true
}

/// Whether `thread` is `other`, or waits for it through any chain of threads.
fn waits_for(lock: &Lock, thread: ThreadKey, other: ThreadKey) -> bool {
    let waiting = lock.waiting.borrow();
    let awaited = |thread: &ThreadKey| waiting.iter().find(|waiter| waiter.0 == *thread)?.1.busy_thread();
    core::iter::successors(Some(thread), awaited).take(waiting.len() + 1).any(|thread| thread == other)
}

pub fn release(lock: &Lock, resident: &Resident) {
    resident.set_busy_thread(None);
    RELEASES.fetch_add(1, SeqCst);
    if !lock.waiting.borrow().is_empty() {
        wake_all(&RELEASES);
    }
}

/// For the child of a fork. If a signal handler forked, its own thread may be anywhere in [`wait_for`].
pub fn forget_other_threads(lock: &Lock) {
    let is_lost = |resident: &&Arc<Resident>| resident.busy_thread().is_some_and(|thread| thread != thread::key());
    world::current().residents().filter(is_lost).for_each(|resident| resident.set_busy_thread(None));
    edit(&lock.unloading, |unloading| unloading.retain(|&(other, _)| other == thread::key()));
    if let Ok(mut waiting) = lock.waiting.try_borrow_mut() {
        waiting.clear();
    }
    RELEASES.fetch_add(1, SeqCst);
}

/// A root's members in the order of their constructors.
pub fn order(world: &World, root: ObjectId) -> Vec<Arc<Resident>> {
    let order = world.graph[root].root.iter().flat_map(|root| root.order.iter().rev());
    order.map(|&id| Arc::clone(world.resident(id))).collect()
}

/// Runs the object's constructors unless that has been done. The program's own are run by its libc.
pub fn initialize(resident: &Resident, arguments: Arguments) {
    let object = &*resident.object;
    if resident.advance(Phase::Loaded, Phase::Initialized) && !object.is_a_view() {
        trace::emit(Event::Dirty { object, after: Stage::Commit });
        if object.role != Role::Program {
            trace::emit(Event::CallingInit(object));
            trace::stage(Stage::Init, Some(object.path()), || object.run_initializers(arguments));
            trace::emit(Event::Dirty { object, after: Stage::Init });
        }
    }
}

/// For dlopen. Unlike at launch, other threads must not use an object before its constructors are done.
pub fn initialize_marked(lock: &mut Lock, resident: &Arc<Resident>, arguments: Arguments) {
    let is_free = wait_for(lock, resident);
    if resident.is_in(Phase::Loaded) {
        if is_free {
            resident.set_busy_thread(Some(thread::key()));
        }
        lock.unlocked(|| initialize(resident, arguments));
        if is_free {
            release(lock, resident);
        }
    }
}

pub fn finalize(resident: &Resident) {
    if resident.advance(Phase::Initialized, Phase::Finalized) && !resident.object.is_a_view() {
        trace::emit(Event::CallingFini(&resident.object));
        resident.object.run_finalizers();
        audit::closed(resident);
    }
}

/// A namespace's objects in the order of their destructors.
fn finalization_order(world: &World, namespace: NamespaceId) -> Vec<Arc<Resident>> {
    let objects: Vec<ObjectId> = world.graph.list(namespace).iter().collect();
    let order = world.graph.finalization_order(&objects, ObjectId::PROGRAM, world);
    order.into_iter().map(|id| Arc::clone(world.resident(id))).collect()
}

/// libc runs this last of its exit handlers.
pub extern "C" fn finalize_all() {
    let mut lock = lock();
    lock.is_exiting.set(true);
    // From here on, dlclose finalises only what a destructor has loaded.
    for resident in world::current().residents() {
        resident.opens.fetch_add(1, Relaxed);
    }
    let mut namespaces: Vec<NamespaceId> = world::current().graph.namespaces().rev().collect();
    namespaces.sort_by_key(|&namespace| audit::is_auditors_own(namespace));
    for namespace in namespaces {
        audit::announce(namespace, Activity::Deleting);
        let order = finalization_order(&world::current(), namespace);
        for resident in order {
            wait_for(&mut lock, &resident);
            lock.unlocked(|| finalize(&resident));
        }
        audit::announce(namespace, Activity::Consistent);
    }
    trace::emit_final_statistics();
}
