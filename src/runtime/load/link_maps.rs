//! Keeping the lists of link maps, which libc and debuggers walk, in step with the world.

use alloc::vec::Vec;

use crate::elf::dynamic::DT_DEBUG;
use crate::glibc::globals::Lists;
use crate::object::{NamespaceId, ObjectId, Role};
use crate::runtime::state::lock::Lock;
use crate::runtime::state::platform::platform;
use crate::runtime::state::process::process;
use crate::runtime::state::world::World;

/// Gives a link map to each object that has none yet, and returns those.
pub fn create(world: &mut World) -> Vec<ObjectId> {
    let created = world.create_link_maps(platform().globals.profile);
    created.iter().for_each(|&id| expose_to_debugger(world, id));
    created
}

fn expose_to_debugger(world: &World, id: ObjectId) {
    let (object, link_map) = (world.graph.object(id), &world.resident(id).link_map);
    if object.role == Role::Vdso {
        platform().globals.set_vdso(object, link_map);
    } else if !object.is_a_view() {
        object.rebase_dynamic_section();
    }
    // Under `myld PROGRAM`, the executable that a debugger knows is the loader.
    if matches!(object.role, Role::Program | Role::Loader) && !object.is_a_view() {
        object.update_dynamic_entries(&[DT_DEBUG], |_| process().rendezvous.address());
    }
}

/// One namespace's list, which no other thread is walking.
pub struct LockedList {
    lists: Lists,
    namespace: NamespaceId,
}

impl LockedList {
    /// Waits for `dl_iterate_phdr` callbacks to end. One of them may need a lock that a fork has taken, such as an
    /// allocator's. So forks may pass meanwhile, if the published world `is_whole`: fit for a child without this thread.
    pub fn wait_for(lock: &Lock, namespace: NamespaceId, is_whole: bool) -> LockedList {
        let wait = || platform().globals.lock_lists();
        LockedList { lists: if is_whole { lock.letting_forks_pass(wait) } else { wait() }, namespace }
    }

    /// Links the first of `ids` and all objects after it, in the world's order. `created` of the link maps are new.
    pub fn show(&self, world: &World, ids: &[ObjectId], created: usize) {
        let list = world.graph.list(self.namespace);
        if let Some(first) = ids.iter().filter_map(|&id| world.graph[id].position).min() {
            self.end_with(world, list.before(first), &list.from(first).collect::<Vec<_>>());
        }
        self.lists.count(self.namespace, list.len(), created);
    }

    /// Links from the end, so that the list can be walked from its head throughout.
    pub fn end_with(&self, world: &World, previous: Option<ObjectId>, tail: &[ObjectId]) {
        let mut next = None;
        for id in tail.iter().rev().copied().map(Some).chain([previous]) {
            self.link(world, id, next);
            next = id;
        }
    }

    /// Takes out objects that `before` has and `after` does not.
    pub fn hide(&self, before: &World, after: &World, ids: &[ObjectId]) {
        let list = after.graph.list(self.namespace);
        for position in ids.iter().filter_map(|&id| before.graph[id].position) {
            self.link(after, list.before(position), list.from(position).next());
        }
        self.lists.count(self.namespace, list.len(), 0);
    }

    fn link(&self, world: &World, previous: Option<ObjectId>, next: Option<ObjectId>) {
        let [previous, next] = [previous, next].map(|id| id.map(|id| &world.resident(id).link_map));
        self.lists.link(self.namespace, previous, next);
        if previous.is_none() {
            process().rendezvous.set_first_map(self.namespace, next.map_or(0, |map| map.address()));
        }
    }
}
