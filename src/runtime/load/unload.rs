//! Taking objects out of the process, after dlclose or a load that failed late.

use super::link_maps::LockedList;
use super::modules;
use crate::glibc::rendezvous::State;
use crate::graph::Uses;
use crate::object::{NamespaceId, ObjectId};
use crate::release::Behaviour;
use crate::runtime::audit::{self, Activity};
use crate::runtime::state::lock::{Lock, edit, while_half_loaded};
use crate::runtime::state::platform::platform;
use crate::runtime::state::process::process;
use crate::runtime::state::world::{self, World};
use crate::trace::{self, Event};

/// Takes the objects out of the world and the lists. Each is unmapped when the last reference to it is dropped.
pub fn remove(lock: &Lock, namespace: NamespaceId, ids: &[ObjectId]) {
    if audit::is_active() {
        while_half_loaded(namespace, || {
            ids.iter().for_each(|&id| audit::closed(world::current().resident(id)));
            // Later releases announce it before they close anything.
            if !process().follows(Behaviour::ActivityEnclosesChanges) {
                audit::announce(namespace, Activity::Deleting);
            }
        });
    }
    let (before, rendezvous) = (world::current(), &process().rendezvous);
    let mut after = World::clone(&before);
    after.remove(ids);
    // The objects of a failed dlopen are not marked as leaving, so a fork's child would take them for loaded.
    let list = LockedList::wait_for(lock, namespace, ids.iter().all(|&id| before.graph[id].leaving));
    rendezvous.announce(namespace, State::Deleting);
    // First out of the list, since a `dl_iterate_phdr` callback may look up what it is shown.
    list.hide(&before, &after, ids);
    drop(list);
    let after = after.publish(lock);
    modules::uninstall(lock, &after, ids.iter().map(|&id| before.resident(id)));
    for &id in ids {
        let providers = before.bound_to(id);
        providers.iter().for_each(|&provider| before.resident(provider).unbind());
        let used = before.graph[id].needs.iter().chain(&providers).filter_map(|&used| after.graph.get(used));
        edit(&lock.maybe_unused, |it| it.extend(used.filter(|node| !node.is_permanent()).map(|node| node.object.id)));
    }
    platform().globals.wait_for_readers();
    ids.iter().for_each(|&id| trace::emit(Event::Unloaded(before.graph.object(id))));
    rendezvous.announce(namespace, State::Consistent);
    drop((before, after));
    audit::announce(namespace, Activity::Consistent);
}
