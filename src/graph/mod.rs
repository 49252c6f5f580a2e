//! Which objects are loaded, under which names, and who needs whom.
//!
//! A graph is a value whose clones share all that they have in common. A load edits one, and a failed load drops it.

#![forbid(unsafe_code)]

mod check;
mod find;
mod global;
mod id_set;
mod isolation;
mod list;
mod names;
mod order;
mod preload;
mod remove;
mod scopes;
mod slot_target;
#[cfg(test)]
mod tests;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Index;

pub use check::{VersionFault, check_isa_level, check_versions, offers_version};
pub use find::{Discovery, Finder, Goal, Missing, Policy, Unwatched, Want, Watcher, inspect_file, map_object};
use global::GlobalScope;
pub use id_set::IdSet;
pub use list::{List, Position};
use names::Directory;
pub use remove::Uses;
pub use scopes::{Precedence, Root, ScopeRef};
pub use slot_target::SlotTarget;

use crate::elf::dynamic::{DF_1_NODELETE, DT_RPATH};
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::persistent::{IndexMap, SortedSet};
use crate::search::{Lineage, Requester, Rule};
use crate::text::Text;

#[derive(Clone)]
pub struct Node {
    pub object: Arc<Object>,
    /// The names that find the object without a search; first the one that it was asked for by.
    pub names: Vec<Text>,
    pub rule: Rule,
    /// The object that first needed this one. dlopen's caller does not count.
    pub loader: Option<ObjectId>,
    rpath_ancestor: Option<ObjectId>,
    /// In the file's order, filtees included. For the program, the preloads come first.
    pub needs: Vec<ObjectId>,
    /// How many `needs` name it. Not kept for objects that were loaded at launch, which stay in any case.
    needed_by: usize,
    /// Those of `needs` that are searched before the object itself.
    pub filtees: Vec<ObjectId>,
    /// For each lazy PLT slot, what a lookup would end at, where a cache knows it.
    pub slot_targets: Vec<SlotTarget>,
    /// Set for the program and for what dlopen was called on.
    pub root: Option<Root>,
    /// The scopes of the object's own lookups. Empty until it has joined one.
    pub scopes: Vec<ScopeRef>,
    /// For an isolated library, what it prefers to those: the library that brought it, with all that this needs.
    pub own_scope: Option<Arc<Vec<ObjectId>>>,
    /// In its namespace's list. The loader gets one when something needs it.
    pub position: Option<Position>,
    is_global: bool,
    pub loaded_at_launch: bool,
    pub no_delete: bool,
    /// Its destructors are running or about to; nothing new may come to rely on it.
    pub leaving: bool,
}

impl Node {
    pub fn is_permanent(&self) -> bool {
        self.loaded_at_launch || self.no_delete
    }

    /// Whether the load that brought it has got as far as giving it a scope.
    fn has_joined(&self) -> bool {
        !self.scopes.is_empty()
    }
}

#[derive(Clone, Default)]
struct Namespace {
    list: List,
    global: Arc<GlobalScope>,
    directory: Directory,
}

#[derive(Clone, Default)]
pub struct Graph {
    nodes: IndexMap<Arc<Node>>,
    id_limit: usize,
    vacant: SortedSet<ObjectId>,
    /// Since the last [`Graph::take_inserted`].
    inserted: Vec<ObjectId>,
    namespaces: Vec<Namespace>,
    /// myld itself, where it is the loader of these objects.
    pub loader: Option<ObjectId>,
    pub vdso: Option<ObjectId>,
    /// How many of the program's first `needs` are preloads.
    pub preload_count: usize,
}

impl Graph {
    /// The id that the next object inserted must have.
    pub fn next_id(&self) -> ObjectId {
        self.vacant.first().unwrap_or(ObjectId(self.id_limit as u32))
    }

    /// One more than the highest id.
    pub fn id_limit(&self) -> usize {
        self.id_limit
    }

    #[inline]
    pub fn get(&self, id: ObjectId) -> Option<&Node> {
        self.nodes.get(id.index()).map(Arc::as_ref)
    }

    pub fn node_mut(&mut self, id: ObjectId) -> &mut Node {
        Arc::make_mut(self.nodes.slot(id.index()).as_mut().expect("a live id"))
    }

    #[inline]
    pub fn object(&self, id: ObjectId) -> &Object {
        &self[id].object
    }

    pub fn program(&self) -> &Object {
        self.object(ObjectId::PROGRAM)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(Arc::as_ref)
    }

    /// Every namespace that has been used, the empty ones too.
    pub fn namespaces(&self) -> impl DoubleEndedIterator<Item = NamespaceId> + use<> {
        (0..self.namespaces.len() as u8).map(NamespaceId)
    }

    fn namespace_mut(&mut self, id: NamespaceId) -> &mut Namespace {
        if self.namespaces.len() <= id.index() {
            self.namespaces.resize_with(id.index() + 1, Namespace::default);
        }
        &mut self.namespaces[id.index()]
    }

    /// Adds an object that no name finds yet.
    pub fn insert(&mut self, object: Arc<Object>, rule: Rule, loader: Option<ObjectId>) -> ObjectId {
        let (id, role) = (object.id, object.role);
        assert!(id == self.next_id());
        let namespace = self.namespace_mut(object.namespace);
        if let Some(stamp) = object.source.stamp.filter(|_| role == Role::Library) {
            namespace.directory.add_file(id, &stamp);
        }
        let node = Node {
            rpath_ancestor: loader.and_then(|loader| self.nearest_with_rpath(loader)),
            no_delete: object.dynamic().has_flag_1(DF_1_NODELETE),
            object,
            names: Vec::new(),
            rule,
            loader,
            needs: Vec::new(),
            needed_by: 0,
            filtees: Vec::new(),
            slot_targets: Vec::new(),
            root: None,
            scopes: Vec::new(),
            own_scope: None,
            position: None,
            is_global: false,
            loaded_at_launch: false,
            leaving: false,
        };
        *self.nodes.slot(id.index()) = Some(Arc::new(node));
        self.id_limit = self.id_limit.max(id.index() + 1);
        self.vacant.remove(id);
        self.inserted.push(id);
        match role {
            Role::Loader => self.loader = self.loader.or(Some(id)),
            Role::Vdso => self.vdso = Some(id),
            Role::Program | Role::Library => {}
        }
        if role != Role::Loader {
            self.move_to_end(id);
        }
        id
    }

    /// The objects that have been inserted since the last call.
    pub fn take_inserted(&mut self) -> Vec<ObjectId> {
        core::mem::take(&mut self.inserted)
    }

    fn nearest_with_rpath(&self, id: ObjectId) -> Option<ObjectId> {
        if self.object(id).dynamic().position(DT_RPATH).is_some() { Some(id) } else { self[id].rpath_ancestor }
    }

    pub fn requester(&self, id: ObjectId, namespace: NamespaceId) -> Requester<'_> {
        Requester { object: self.object(id), lineage: self, program: self.program(), namespace, setuid_only: false }
    }
}

impl Index<ObjectId> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, id: ObjectId) -> &Node {
        self.get(id).unwrap_or_else(|| panic!("no object has this id"))
    }
}

impl Lineage for Graph {
    fn rpath_ancestor(&self, object: &Object) -> Option<&Object> {
        self.get(object.id)?.rpath_ancestor.map(|id| self.object(id))
    }
}
