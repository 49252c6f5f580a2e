//! Which objects are loaded, under which names, and who needs whom.
//!
//! A graph is a value that is cheap to clone, so a load edits a copy and a failed one just drops it.

#![forbid(unsafe_code)]

mod check;
mod find;
mod order;
mod preload;
mod remove;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Index;

pub use check::{VersionFault, check_isa_level, check_versions};
pub use find::{Finder, Missing, Unwatched, Want, Watcher, map_object};

use crate::elf::dynamic::{DF_1_NODELETE, DT_RPATH};
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::search::{Lineage, Requester, Rule};
use crate::sys::file::Stamp;
use crate::sys::{Table, hash_bytes, hash_number};
use crate::text::Text;

/// A list of objects that lookups search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeRef {
    Global,
    /// An object that dlopen was called on, with all that it needs.
    Local(ObjectId),
}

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
    /// For each lazy PLT slot, the number of the object that a lookup will end at, where a cache knows it.
    pub slot_providers: Vec<u16>,
    /// Set for the program and for what dlopen was called on.
    pub root: Option<Root>,
    /// The scopes of the object's own lookups. Empty until it has joined one.
    pub scopes: Vec<ScopeRef>,
    pub loaded_at_launch: bool,
    pub no_delete: bool,
    /// Its destructors are running or about to; nothing new may come to rely on it.
    pub leaving: bool,
}

#[derive(Clone)]
pub struct Root {
    /// The root and all that it needs, breadth first.
    pub members: Vec<ObjectId>,
    /// The same objects, each before those that it needs. Constructors run from the last to the first.
    pub order: Vec<ObjectId>,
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
    /// Hashes of names and of inodes.
    index: Table<(u64, ObjectId)>,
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

fn hash_inode(stamp: &Stamp) -> u64 {
    hash_number(stamp.inode ^ stamp.device.rotate_left(32))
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
            namespace.index.insert_unique(hash_inode(&stamp), (hash_inode(&stamp), id), |entry| entry.0);
        }
        // The loader takes its place in the list when something needs it.
        if role != Role::Loader {
            namespace.objects.push(id);
        }
        let has_rpath = |id: ObjectId| self.object(id).dynamic().position(DT_RPATH).is_some();
        let node = Node {
            rpath_ancestor: loader
                .and_then(|loader| if has_rpath(loader) { Some(loader) } else { self[loader].rpath_ancestor }),
            no_delete: object.dynamic().has_flag_1(DF_1_NODELETE),
            object,
            names: Vec::new(),
            rule,
            loader,
            needs: Vec::new(),
            filtees: Vec::new(),
            slot_providers: Vec::new(),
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

    pub fn add_name(&mut self, id: ObjectId, name: &[u8]) {
        if !self[id].names.iter().any(|known| known == name) {
            self.node_mut(id).names.push(name.to_vec());
            let (hash, namespace) = (hash_bytes(name), self.object(id).namespace);
            self.namespace_mut(namespace).index.insert_unique(hash, (hash, id), |entry| entry.0);
        }
    }

    pub fn find_name(&self, namespace: NamespaceId, name: &[u8]) -> Option<&Node> {
        self.find(namespace, hash_bytes(name), |node| node.names.iter().any(|known| known == name))
    }

    pub fn find_file(&self, namespace: NamespaceId, stamp: &Stamp) -> Option<&Node> {
        self.find(namespace, hash_inode(stamp), |node| {
            node.object.source.stamp.is_some_and(|it| it.is_same_file(stamp))
        })
    }

    /// Of several matches, one that stays wins over one that is leaving, and then the first loaded.
    fn find(&self, namespace: NamespaceId, hash: u64, matches: impl Fn(&Node) -> bool) -> Option<&Node> {
        let namespace = self.namespaces.get(namespace.index())?;
        let found = || namespace.index.iter_hash(hash).map(|entry| &self[entry.1]).filter(|node| matches(node));
        let position = |node: &Node| namespace.objects.iter().position(|&id| id == node.object.id);
        found().reduce(|one, other| core::cmp::min_by_key(one, other, |node| (node.leaving, position(node))))
    }

    pub fn requester(&self, id: ObjectId, namespace: NamespaceId) -> Requester<'_> {
        Requester { object: self.object(id), lineage: self, program: self.program(), namespace, setuid_only: false }
    }

    /// Makes `id` a root, and gives its members their scope. `deep` is RTLD_DEEPBIND.
    ///
    /// Returns the members that dlopen loaded before. They gain the scope by [`Graph::share_scope`], once the
    /// others are fit to be bound to.
    pub fn make_root(&mut self, id: ObjectId, deep: bool) -> Vec<ObjectId> {
        let members = self.search_list(id);
        let order = self.initialization_order(id, &members);
        self.install_root(id, Root { members, order }, deep)
    }

    pub fn install_root(&mut self, id: ObjectId, root: Root, deep: bool) -> Vec<ObjectId> {
        let (at_launch, namespace) = (id == ObjectId::PROGRAM, self.object(id).namespace);
        let (fresh, mut known): (Vec<_>, Vec<_>) =
            root.members.iter().partition(|&&member| self[member].scopes.is_empty());
        let mut listed = core::mem::take(&mut self.namespace_mut(namespace).objects);
        listed.retain(|&other| !self[other].scopes.is_empty());
        listed.extend(&fresh);
        if at_launch {
            listed.retain(|&other| other != id && Some(other) != self.vdso);
            listed.splice(..0, [id].into_iter().chain(self.vdso));
            // Debuggers look for the loader in the list even if nothing needs it.
            listed.extend(self.loader.filter(|loader| !fresh.contains(loader)));
        }
        for &member in if at_launch { &listed } else { &fresh } {
            let node = self.node_mut(member);
            node.loaded_at_launch = at_launch;
            node.scopes = match (at_launch, deep) {
                (true, _) => alloc::vec![ScopeRef::Global],
                (false, false) => alloc::vec![ScopeRef::Global, ScopeRef::Local(id)],
                (false, true) => alloc::vec![ScopeRef::Local(id), ScopeRef::Global],
            };
        }
        let namespace = self.namespace_mut(namespace);
        if at_launch || listed.len() == fresh.len() {
            namespace.global.clone_from(&root.members);
        }
        namespace.objects = listed;
        self.node_mut(id).root = Some(root);
        known.retain(|&member| !self[member].loaded_at_launch);
        known
    }

    pub fn share_scope(&mut self, root: ObjectId, members: &[ObjectId]) {
        members.iter().for_each(|&member| self.node_mut(member).scopes.push(ScopeRef::Local(root)));
    }

    /// The members of a root that RTLD_GLOBAL would add to the global scope.
    pub fn not_global(&self, root: ObjectId) -> Vec<ObjectId> {
        let mut seen = self.empty_set();
        self.namespace(self.object(root).namespace).global.iter().for_each(|&id| _ = seen.insert(id));
        self.members(root).iter().copied().filter(|&member| seen.insert(member)).collect()
    }

    pub fn make_global(&mut self, root: ObjectId) {
        let added = self.not_global(root);
        self.namespace_mut(self.object(root).namespace).global.extend(added);
    }

    /// What a handle's lookups search. For the program that grows with RTLD_GLOBAL.
    pub fn members(&self, root: ObjectId) -> &[ObjectId] {
        match &self[root].root {
            _ if root == ObjectId::PROGRAM => &self.namespace(NamespaceId::BASE).global,
            Some(root) => &root.members,
            None => core::slice::from_ref(&self.object(root).id),
        }
    }

    pub fn scope(&self, user: &Object, scope: ScopeRef) -> &[ObjectId] {
        match scope {
            ScopeRef::Global => &self.namespace(user.namespace).global,
            ScopeRef::Local(root) => self.members(root),
        }
    }

    /// The objects that `user`'s own lookups search, in order. One may come more than once.
    pub fn visible_to(&self, user: ObjectId) -> impl Iterator<Item = &Object> + Clone {
        self.in_scope(user).filter(move |node| !node.leaving || self[user].leaving).map(|node| &*node.object)
    }

    /// As [`Graph::visible_to`], but with those that are leaving.
    pub fn in_scope(&self, user: ObjectId) -> impl Iterator<Item = &Node> + Clone {
        let user = &self[user];
        user.scopes.iter().flat_map(|&scope| self.scope(&user.object, scope)).map(|&id| &self[id])
    }

    pub fn empty_set(&self) -> IdSet {
        IdSet(alloc::vec![false; self.id_limit()])
    }
}

impl Index<ObjectId> for Graph {
    type Output = Node;

    fn index(&self, id: ObjectId) -> &Node {
        self.get(id).expect("a live id")
    }
}

impl Lineage for Graph {
    fn rpath_ancestor(&self, object: &Object) -> Option<&Object> {
        self.get(object.id)?.rpath_ancestor.map(|id| self.object(id))
    }
}

/// A set of one graph's objects.
pub struct IdSet(Vec<bool>);

impl IdSet {
    /// Returns whether it is new.
    pub fn insert(&mut self, id: ObjectId) -> bool {
        !core::mem::replace(&mut self.0[id.index()], true)
    }

    pub fn contains(&self, id: ObjectId) -> bool {
        self.0[id.index()]
    }
}
