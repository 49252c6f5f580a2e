//! dlclose.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::audit::{self, Activity};
use super::cancellation::uncancelled;
use super::platform::platform;
use super::process::process;
use super::world::{self, Lock, Resident, World};
use super::{commit, init};
use crate::error::{Error, Misuse, Result};
use crate::glibc::rendezvous::State;
use crate::graph::Node;
use crate::object::{NamespaceId, ObjectId};
use crate::tls::threads;
use crate::trace::{self, Event};

pub fn close(handle: u64) -> Result<()> {
    uncancelled(|| close_under_lock(handle))
}

fn close_under_lock(handle: u64) -> Result<()> {
    let (mut lock, world) = (world::lock(), world::current());
    let resident = world.with_handle(handle).ok_or_else(|| Error::new(b"", Misuse::NotOpen))?;
    let (object, namespace) = (&*resident.object, resident.object.namespace);
    if !lock.can_change(namespace) {
        return Err(Error::of(object, Misuse::DuringLoad));
    }
    let count = match resident.opens.load(Relaxed).checked_sub(1) {
        Some(count) => count,
        None if world.graph[object.id].no_delete || object.id == ObjectId::PROGRAM => return Ok(()),
        None => return Err(Error::of(object, Misuse::NotOpen)),
    };
    resident.opens.store(count, Relaxed);
    // A dlclose from a destructor leaves the work to the dlclose that ran it, so that destructors do not nest.
    let is_mine = |node: &Node| node.leaving && world.resident(node.object.id).busy_thread() == Some(lock.thread());
    let is_nested = || world.graph.namespace(namespace).objects.iter().any(|&id| is_mine(&world.graph[id]));
    if count > 0 || world.graph[object.id].is_permanent() || is_nested() {
        trace::emit(Event::Closed { object, count });
        return Ok(());
    }
    let mut first =
        if platform().globals.profile.version.closes_handle_first() { object.id } else { ObjectId::PROGRAM };
    drop(world);
    while unload_unused(&mut lock, namespace, first) {
        first = ObjectId::PROGRAM;
    }
    Ok(())
}

/// Returns whether there were any.
fn unload_unused(lock: &mut Lock, namespace: NamespaceId, first: ObjectId) -> bool {
    let leaving = mark_leaving(lock, namespace, first);
    if leaving.is_empty() {
        return false;
    }
    lock.unlocked(|| leaving.iter().for_each(|resident| init::finalize(resident)));
    // The destructors that exit is running may still call into these.
    if !lock.is_exiting.get() {
        remove(lock, namespace, &leaving.iter().map(|resident| resident.object.id).collect::<Vec<_>>());
    }
    leaving.iter().for_each(|resident| init::release(lock, resident));
    true
}

/// Returns the objects that are to go, in the order of their destructors.
fn mark_leaving(lock: &Lock, namespace: NamespaceId, first: ObjectId) -> Vec<Arc<Resident>> {
    let mark = |ids: &[ObjectId], leaving| {
        if !ids.is_empty() {
            world::change(lock, |world| ids.iter().for_each(|&id| world.graph.node_mut(id).leaving = leaving));
        }
    };
    let before = world::current();
    let candidates = unused(&before, namespace);
    if candidates.is_empty() {
        return Vec::new();
    }
    // A lazy binding notes its provider and then looks for this mark; we mark and then look for its note.
    mark(&candidates, true);
    let still_unused = before.graph.set_of(&unused(&before, namespace));
    let (going, staying): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|&id| still_unused.contains(id));
    let goes = before.graph.set_of(&going);
    mark(&staying, false);

    let mut order = match going[..] {
        [only] => alloc::vec![Arc::clone(before.resident(only))],
        _ => init::finalization_order(&before, namespace, first),
    };
    order.retain(|resident| goes.contains(resident.object.id));
    order.iter().for_each(|resident| resident.set_busy_thread(Some(lock.thread())));
    order
}

fn unused(world: &World, namespace: NamespaceId) -> Vec<ObjectId> {
    let is_kept = |node: &Node| {
        let resident = world.resident(node.object.id);
        let is_in_use = resident.opens.load(Relaxed) > 0 || resident.busy_thread().is_some();
        node.leaving || is_in_use || resident.link_map.is_owed_destructors() || world.unique.is_provider(node.object.id)
    };
    world.graph.unused(namespace, is_kept, |id| world.bound_to(id))
}

/// Takes objects out of the process. Each is unmapped when the last reference to it is dropped.
pub fn remove(lock: &Lock, namespace: NamespaceId, ids: &[ObjectId]) {
    world::while_half_loaded(namespace, || {
        ids.iter().for_each(|&id| audit::closed(world::current().resident(id)));
        audit::announce(namespace, Activity::Deleting);
    });
    let (before, rendezvous) = (world::current(), &process().rendezvous);
    let mut world = World::clone(&before);
    world.remove(namespace, ids);
    // What a failed dlopen withdraws is not marked, and a fork's child would take it for loaded.
    let lists = commit::lock_lists(lock, ids.iter().all(|&id| before.graph[id].leaving));
    rendezvous.announce(namespace, State::Deleting);
    // First out of the list, since a `dl_iterate_phdr` callback may look up what it is shown.
    commit::update_list(lists, &world, namespace, 0);
    let world = world.publish(lock);
    let modules: Vec<u32> = ids.iter().filter_map(|&id| before.tls.module(id)).map(|module| module.id).collect();
    if !modules.is_empty() {
        threads::REGISTRY.with(|registry| modules.iter().for_each(|&module| registry.uninstall(module)));
        commit::update_tls_modules(lock, &world);
    }
    platform().globals.wait_for_readers();
    ids.iter().for_each(|&id| trace::emit(Event::Unloaded(before.graph.object(id))));
    rendezvous.announce(namespace, State::Consistent);
    drop((before, world));
    audit::announce(namespace, Activity::Consistent);
}
