//! Which objects are loaded, under which names, and who needs whom.
//!
//! A graph is a value that is cheap to clone, so a load edits a copy and a failed one just drops it.

#![forbid(unsafe_code)]

mod check;
mod find;
mod id_set;
mod names;
mod order;
mod preload;
mod remove;
mod scopes;
mod slot_target;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Index;

pub use check::{VersionFault, check_isa_level, check_versions};
pub use find::{Finder, Missing, Unwatched, Want, Watcher, map_object};
pub use id_set::IdSet;
use names::Directory;
pub use preload::Preloads;
pub use scopes::{Precedence, Root, ScopeRef};
pub use slot_target::SlotTarget;

use crate::elf::dynamic::{DF_1_NODELETE, DT_RPATH};
use crate::object::{NamespaceId, Object, ObjectId, Role};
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
    /// Those of `needs` that are searched before the object itself.
    pub filtees: Vec<ObjectId>,
    /// For each lazy PLT slot, what a lookup would end at, where a cache knows it.
    pub slot_targets: Vec<SlotTarget>,
    /// Set for the program and for what dlopen was called on.
    pub root: Option<Root>,
    /// The scopes of the object's own lookups. Empty until it has joined one.
    pub scopes: Vec<ScopeRef>,
    pub loaded_at_launch: bool,
    pub no_delete: bool,
    /// Its destructors are running or about to; nothing new may come to rely on it.
    pub leaving: bool,
}

impl Node {
    pub fn is_permanent(&self) -> bool {
        self.loaded_at_launch || self.no_delete
    }
}

#[derive(Clone, Default)]
pub struct Namespace {
    /// As debuggers and `dl_iterate_phdr` list them.
    pub objects: Vec<ObjectId>,
    pub global: Vec<ObjectId>,
    directory: Directory,
}

#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<Option<Arc<Node>>>,
    vacant: Vec<ObjectId>,
    namespaces: Vec<Namespace>,
    /// myld itself, where it is the loader of these objects.
    pub loader: Option<ObjectId>,
    pub vdso: Option<ObjectId>,
}

impl Graph {
    /// The id that the next object inserted must have.
    pub fn next_id(&self) -> ObjectId {
        self.vacant.last().copied().unwrap_or(ObjectId(self.nodes.len() as u32))
    }

    /// One more than the highest id.
    pub fn id_limit(&self) -> usize {
        self.nodes.len()
    }

    pub fn get(&self, id: ObjectId) -> Option<&Node> {
        self.nodes.get(id.index())?.as_deref()
    }

    pub fn node_mut(&mut self, id: ObjectId) -> &mut Node {
        Arc::make_mut(self.nodes[id.index()].as_mut().expect("a live id"))
    }

    pub fn object(&self, id: ObjectId) -> &Object {
        &self[id].object
    }

    pub fn program(&self) -> &Object {
        self.object(ObjectId::PROGRAM)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter_map(Option::as_deref)
    }

    pub fn namespace(&self, id: NamespaceId) -> &Namespace {
        &self.namespaces[id.index()]
    }

    /// Every namespace that has been used, the empty ones too.
    pub fn namespaces(&self) -> impl DoubleEndedIterator<Item = (NamespaceId, &Namespace)> {
        self.namespaces.iter().enumerate().map(|(index, namespace)| (NamespaceId(index as u8), namespace))
    }

    fn namespace_mut(&mut self, id: NamespaceId) -> &mut Namespace {
        if self.namespaces.len() <= id.index() {
            self.namespaces.resize_with(id.index() + 1, Namespace::default);
        }
        &mut self.namespaces[id.index()]
    }

    /// Adds an object that no name finds yet.
    pub fn insert(&mut self, object: impl Into<Arc<Object>>, rule: Rule, loader: Option<ObjectId>) -> ObjectId {
        self.insert_shared(object.into(), rule, loader)
    }

    fn insert_shared(&mut self, object: Arc<Object>, rule: Rule, loader: Option<ObjectId>) -> ObjectId {
        let (id, role) = (object.id, object.role);
        assert!(id == self.next_id());
        let namespace = self.namespace_mut(object.namespace);
        if let Some(stamp) = object.source.stamp.filter(|_| role == Role::Library) {
            namespace.directory.add_file(id, &stamp);
        }
        // The loader takes its place in the list when something needs it.
        if role != Role::Loader {
            namespace.objects.push(id);
        }
        let node = Node {
            rpath_ancestor: loader.and_then(|loader| self.nearest_with_rpath(loader)),
            no_delete: object.dynamic().has_flag_1(DF_1_NODELETE),
            object,
            names: Vec::new(),
            rule,
            loader,
            needs: Vec::new(),
            filtees: Vec::new(),
            slot_targets: Vec::new(),
            root: None,
            scopes: Vec::new(),
            loaded_at_launch: false,
            leaving: false,
        };
        if self.vacant.pop().is_none() {
            self.nodes.push(None);
        }
        self.nodes[id.index()] = Some(Arc::new(node));
        match role {
            Role::Loader => self.loader = self.loader.or(Some(id)),
            Role::Vdso => self.vdso = Some(id),
            Role::Program | Role::Library => {}
        }
        id
    }

    fn nearest_with_rpath(&self, id: ObjectId) -> Option<ObjectId> {
        if self.object(id).dynamic().position(DT_RPATH).is_some() { Some(id) } else { self[id].rpath_ancestor }
    }

    pub fn requester(&self, id: ObjectId, namespace: NamespaceId) -> Requester<'_> {
        Requester { object: self.object(id), lineage: self, program: self.program(), namespace, setuid_only: false }
    }

    pub fn empty_set(&self) -> IdSet {
        IdSet::new(self.id_limit())
    }

    pub fn set_of(&self, ids: &[ObjectId]) -> IdSet {
        let mut set = self.empty_set();
        for &id in ids {
            set.insert(id);
        }
        set
    }
}

impl Index<ObjectId> for Graph {
    type Output = Node;

    fn index(&self, id: ObjectId) -> &Node {
        // Not `expect`, which would store each caller's location: a page more for every launch to relocate.
        self.get(id).unwrap_or_else(|| panic!("no object has this id"))
    }
}

impl Lineage for Graph {
    fn rpath_ancestor(&self, object: &Object) -> Option<&Object> {
        self.get(object.id)?.rpath_ancestor.map(|id| self.object(id))
    }
}
