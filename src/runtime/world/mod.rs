//! What is loaded right now.
//!
//! A [`World`] never changes once it is published. Lookups take the current one without a lock, so they work in
//! signal handlers. A change holds the lock, edits a copy and publishes that; an object is unmapped when the last
//! world that has it is dropped.

mod lock;
mod resident;

use alloc::sync::Arc;
use alloc::vec::Vec;

pub use lock::{LOCK, Lock, lock, while_half_loaded};
pub use resident::{Binding, Mark, Marks, Phase, Resident};

use crate::bind::{Definition, Request, UniqueSymbols};
use crate::glibc::link_map::LinkMap;
use crate::glibc::profile::Profile;
use crate::graph::{Graph, Node};
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::sys::process::die;
use crate::sys::shared::Published;
use crate::tls::{self, threads};

static CURRENT: Published<World> = Published::empty();

/// Do not keep it while the program's code runs: that would keep closed objects mapped.
pub fn current() -> Arc<World> {
    CURRENT.get().unwrap_or_else(|| die("called before the launch"))
}

/// # Safety
/// No other thread may exist, as in the child of a fork.
pub unsafe fn forget_readers() {
    // SAFETY: as the caller promises.
    unsafe { CURRENT.forget_readers() }
}

/// Publishes an edited copy of the current world.
pub fn change(lock: &Lock, edit: impl FnOnce(&mut World)) {
    let mut world = World::clone(&current());
    edit(&mut world);
    world.publish(lock);
}

#[derive(Clone, Default)]
pub struct World {
    pub graph: Graph,
    pub tls: tls::Layout,
    pub unique: UniqueSymbols,
    residents: Vec<Option<Arc<Resident>>>,
    /// Sorted by first address.
    by_address: Vec<(u64, ObjectId)>,
    /// Sorted by the link map's address.
    by_handle: Vec<(u64, ObjectId)>,
}

impl World {
    pub fn publish(self, _: &Lock) -> Arc<World> {
        let world = Arc::new(self);
        CURRENT.publish(Arc::clone(&world));
        world
    }

    pub fn resident(&self, id: ObjectId) -> &Arc<Resident> {
        self.find_resident(id).expect("a resident's id")
    }

    pub fn find_resident(&self, id: ObjectId) -> Option<&Arc<Resident>> {
        self.residents.get(id.index())?.as_ref()
    }

    pub fn residents(&self) -> impl Iterator<Item = &Arc<Resident>> {
        self.residents.iter().flatten()
    }

    pub fn link_maps(&self, namespace: NamespaceId) -> impl DoubleEndedIterator<Item = &LinkMap> + Clone {
        self.graph.namespace(namespace).objects.iter().map(|&id| &self.resident(id).link_map)
    }

    pub fn at_address(&self, address: u64) -> Option<&Arc<Resident>> {
        // A program can have holes, and other objects in them.
        let below = &self.by_address[..self.by_address.partition_point(|entry| entry.0 <= address)];
        let nearest_and_program = below.last().map(|entry| entry.1).into_iter().chain([ObjectId::PROGRAM]);
        let holds = |object: &Object| {
            if object.role == Role::Program { object.contains(address) } else { object.range().contains(&address) }
        };
        nearest_and_program.filter_map(|id| self.find_resident(id)).find(|resident| holds(&resident.object))
    }

    /// The object that a call came from. Code that was made at run time counts as the program's.
    pub fn caller(&self, address: u64) -> &Arc<Resident> {
        self.at_address(address).unwrap_or_else(|| self.resident(ObjectId::PROGRAM))
    }

    pub fn with_handle(&self, handle: u64) -> Option<&Arc<Resident>> {
        let position = self.by_handle.binary_search_by_key(&handle, |entry| entry.0).ok()?;
        self.find_resident(self.by_handle[position].1)
    }

    /// A definition in an object that was loaded at launch.
    pub fn at_launch<'a>(&'a self, name: &'a [u8]) -> Option<Definition<'a>> {
        let members = self.graph[ObjectId::PROGRAM].root.iter().flat_map(|root| &root.members);
        let request = Request::named(name, None);
        members.copied().find_map(|id| request.within(self.graph.object(id)))
    }

    /// Whether the calling thread may use the object. One that is leaving is still there for all that its
    /// destructors call.
    pub fn is_usable(&self, node: &Node) -> bool {
        !node.leaving || self.resident(node.object.id).busy_thread() == Some(threads::current_key())
    }

    /// The objects that the calling thread's lookups for `user` search, in order.
    pub fn visible_to(&self, user: ObjectId) -> impl Iterator<Item = &Object> + Clone {
        let is_visible = move |node: &&Node| self.is_usable(node) || self.graph[user].leaving;
        self.graph.in_scope(user).filter(is_visible).map(|node| &*node.object)
    }

    /// The objects that `user` has been bound to, from the oldest.
    pub fn bound_to(&self, user: ObjectId) -> Vec<ObjectId> {
        let is_alive = |&&(id, serial): &&(ObjectId, u64)| {
            self.find_resident(id).is_some_and(|resident| resident.serial == serial)
        };
        self.resident(user).bound_to.iter().filter(is_alive).map(|entry| entry.0).collect()
    }

    /// Makes a resident of each object that is none yet, and returns those.
    pub fn settle(&mut self, profile: &'static Profile) -> Vec<ObjectId> {
        self.residents.resize(self.graph.id_limit(), None);
        let mut settled = Vec::new();
        let is_launched = self.graph[ObjectId::PROGRAM].loaded_at_launch;
        for node @ Node { object, .. } in self.graph.nodes() {
            let slot @ None = &mut self.residents[object.id.index()] else { continue };
            let by_dlopen = object.namespace != NamespaceId::BASE || is_launched && !node.loaded_at_launch;
            let resident = slot.insert(Arc::new(Resident::new(object, by_dlopen, profile)));
            self.by_handle.push((resident.handle(), object.id));
            self.by_address.extend((!object.is_a_view()).then(|| (object.range().start, object.id)));
            settled.push(object.id);
        }
        self.by_handle.sort_unstable();
        self.by_address.sort_unstable();
        settled
    }

    pub fn remove(&mut self, namespace: NamespaceId, ids: &[ObjectId]) {
        self.graph.remove(namespace, ids);
        for &id in ids {
            self.residents[id.index()] = None;
            self.tls.remove(id);
            self.unique.forget(id);
        }
        self.by_address.retain(|entry| self.graph.get(entry.1).is_some());
        self.by_handle.retain(|entry| self.graph.get(entry.1).is_some());
    }
}
