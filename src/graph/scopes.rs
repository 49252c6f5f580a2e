//! Which objects each object's lookups search.

use alloc::vec::Vec;
use core::{mem, slice};

use super::{Graph, Node};
use crate::object::{NamespaceId, Object, ObjectId};

/// A list of objects that lookups search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeRef {
    Global,
    /// An object that dlopen was called on, with all that it needs.
    Local(ObjectId),
}

/// Which scope the lookups of a root's members search first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precedence {
    Global,
    /// RTLD_DEEPBIND.
    Local,
}

#[derive(Clone)]
pub struct Root {
    /// The root and all that it needs, breadth first.
    pub members: Vec<ObjectId>,
    /// The same objects, each before those that it needs. Constructors run from the last to the first.
    pub order: Vec<ObjectId>,
}

impl Graph {
    /// Makes `id` a root, and gives its members their scope.
    ///
    /// Returns the members that dlopen loaded before. They gain the scope by [`Graph::share_scope`], once the
    /// others are fit to be bound to.
    pub fn make_root(&mut self, id: ObjectId, precedence: Precedence) -> Vec<ObjectId> {
        self.install_root(id, self.root_at(id), precedence)
    }

    pub(super) fn root_at(&self, id: ObjectId) -> Root {
        let members = self.search_list(id);
        Root { order: self.initialization_order(id, &members), members }
    }

    /// As [`Graph::make_root`], with lists that are known already.
    pub fn install_root(&mut self, id: ObjectId, root: Root, precedence: Precedence) -> Vec<ObjectId> {
        let (at_launch, namespace) = (id == ObjectId::PROGRAM, self.object(id).namespace);
        let (fresh, mut known): (Vec<_>, Vec<_>) =
            root.members.iter().partition(|&&member| self[member].scopes.is_empty());
        let mut listed = mem::take(&mut self.namespace_mut(namespace).objects);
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
            node.scopes = match (at_launch, precedence) {
                (true, _) => alloc::vec![ScopeRef::Global],
                (false, Precedence::Global) => alloc::vec![ScopeRef::Global, ScopeRef::Local(id)],
                (false, Precedence::Local) => alloc::vec![ScopeRef::Local(id), ScopeRef::Global],
            };
        }
        let namespace = self.namespace_mut(namespace);
        // A namespace's first load is its global scope.
        if at_launch || listed.len() == fresh.len() {
            namespace.global.clone_from(&root.members);
        }
        namespace.objects = listed;
        self.node_mut(id).root = Some(root);
        known.retain(|&member| !self[member].loaded_at_launch);
        known
    }

    pub fn share_scope(&mut self, root: ObjectId, members: &[ObjectId]) {
        for &member in members {
            self.node_mut(member).scopes.push(ScopeRef::Local(root));
        }
    }

    /// The members of a root that RTLD_GLOBAL would add to the global scope.
    pub fn not_global(&self, root: ObjectId) -> Vec<ObjectId> {
        let mut seen = self.set_of(&self.namespace(self.object(root).namespace).global);
        self.members(root).iter().copied().filter(|&member| seen.insert(member)).collect()
    }

    pub fn make_global(&mut self, root: ObjectId) {
        let added = self.not_global(root);
        self.namespace_mut(self.object(root).namespace).global.extend(added);
    }

    /// What a handle's lookups search. For the program that grows with RTLD_GLOBAL.
    pub fn members(&self, root: ObjectId) -> &[ObjectId] {
        if root == ObjectId::PROGRAM {
            return &self.namespace(NamespaceId::BASE).global;
        }
        match &self[root].root {
            Some(root) => &root.members,
            None => slice::from_ref(&self.object(root).id),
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
}
