//! dlclose.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, Misuse, Result};
use crate::graph::{IdSet, Node};
use crate::object::{NamespaceId, ObjectId};
use crate::release::Behaviour;
use crate::runtime::audit::{self, Activity};
use crate::runtime::load::{init, unload};
use crate::runtime::state::lock::{Lock, edit, lock};
use crate::runtime::state::process::process;
use crate::runtime::state::resident::Resident;
use crate::runtime::state::stack::with_enough_stack;
use crate::runtime::state::turn;
use crate::runtime::state::world::{self, World};
use crate::sys::thread;
use crate::trace::{self, Event};

pub fn close(handle: u64) -> Result<()> {
    let stays = |world: &World| world.with_handle(handle).is_some_and(|it| world.graph[it.object.id].is_permanent());
    let _turn = if turn::is_anothers() && world::read(stays) { None } else { turn::take() };
    let (mut lock, world) = (lock(), world::current());
    let resident = world.with_handle(handle).ok_or_else(|| Error::new(b"", Misuse::NotOpen))?;
    let (object, id, namespace) = (&*resident.object, resident.object.id, resident.object.namespace);
    if !lock.can_change(namespace) {
        return Err(Error::of(object, Misuse::DuringLoad));
    }
    let count = match resident.opens.load(Relaxed).checked_sub(1) {
        Some(count) => count,
        None if world.graph[id].no_delete || id == ObjectId::PROGRAM => return Ok(()),
        None => return Err(Error::of(object, Misuse::NotOpen)),
    };
    resident.opens.store(count, Relaxed);
    let (may_go, this_close) = (count == 0 && !world.graph[id].is_permanent(), (thread::key(), namespace));
    if may_go {
        edit(&lock.maybe_unused, |maybe_unused| maybe_unused.push(id));
    }
    // A dlclose from a destructor leaves the work to the dlclose that ran it, so that destructors do not nest.
    if !may_go || edit(&lock.unloading, |unloading| unloading.contains(&this_close)) {
        trace::emit(Event::Closed { object, count });
        return Ok(());
    }
    drop(world);
    let mut first = if process().follows(Behaviour::ClosesCycleFromProgram) { ObjectId::PROGRAM } else { id };
    edit(&lock.unloading, |unloading| unloading.push(this_close));
    while unload_unused(&mut lock, namespace, first) {
        first = ObjectId::PROGRAM;
    }
    edit(&lock.unloading, |unloading| unloading.retain(|&other| other != this_close));
    Ok(())
}

/// Returns whether there were any.
fn unload_unused(lock: &mut Lock, namespace: NamespaceId, first: ObjectId) -> bool {
    let leaving = with_enough_stack(lock, || mark_leaving(lock, namespace, first));
    if leaving.is_empty() {
        return false;
    }
    let mut is_to_announce = !lock.is_exiting.get() && process().follows(Behaviour::ActivityEnclosesChanges);
    let mut announce = || {
        if core::mem::take(&mut is_to_announce) {
            audit::announce(namespace, Activity::Deleting);
        }
    };
    lock.unlocked(|| leaving.iter().for_each(|resident| init::finalize(resident, &mut announce)));
    // The destructors that exit is running may still call into these.
    if !lock.is_exiting.get() {
        let ids: Vec<ObjectId> = leaving.iter().map(|resident| resident.object.id).collect();
        with_enough_stack(lock, || unload::remove(lock, namespace, &ids));
    }
    leaving.iter().for_each(|resident| resident.set_busy_thread(None));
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
    let candidates = unused(lock, &before, &take_maybe_unused(lock, &before, namespace));
    // A lazy binding notes its provider and then looks for this mark; we mark and then look for its note.
    mark(&candidates, true);
    let still_unused = IdSet::of(&unused(lock, &before, &candidates));
    let (going, staying): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|&id| still_unused.contains(id));
    mark(&staying, false);

    let order = if going.len() > 1 { before.graph.finalization_order(&going, first, &*before) } else { going };
    let leaving: Vec<Arc<Resident>> = order.into_iter().map(|id| Arc::clone(before.resident(id))).collect();
    leaving.iter().for_each(|resident| resident.set_busy_thread(Some(thread::key())));
    leaving
}

fn take_maybe_unused(lock: &Lock, world: &World, namespace: NamespaceId) -> Vec<ObjectId> {
    edit(&lock.maybe_unused, |maybe_unused| {
        maybe_unused.retain(|&id| world.graph.get(id).is_some());
        maybe_unused.extract_if(.., |id| world.graph.object(*id).namespace == namespace).collect()
    })
}

fn unused(lock: &Lock, world: &World, maybe_unused: &[ObjectId]) -> Vec<ObjectId> {
    let is_held = |node: &Node| {
        let (id, resident) = (node.object.id, world.resident(node.object.id));
        if node.leaving || resident.opens.load(Relaxed) > 0 || world.unique.is_provider(id) {
            return true;
        }
        // This reason ends without a dlclose of the object, so each later one looks again.
        let is_in_use = resident.link_map.is_owed_destructors();
        edit(&lock.maybe_unused, |maybe_unused| maybe_unused.extend(is_in_use.then_some(id)));
        is_in_use
    };
    world.graph.unused(maybe_unused, is_held, world)
}
