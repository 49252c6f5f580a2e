//! Which objects each object's lookups search.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::slice;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precedence {
    #[default]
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
        let root = self.root_at(id);
        if id == ObjectId::PROGRAM {
            self.install_program(root);
            return Vec::new();
        }
        let (fresh, mut known): (Vec<_>, Vec<_>) = root.members.iter().partition(|&&member| !self[member].has_joined());
        let scopes = match precedence {
            Precedence::Global => [ScopeRef::Global, ScopeRef::Local(id)],
            Precedence::Local => [ScopeRef::Local(id), ScopeRef::Global],
        };
        for &member in &fresh {
            self.move_to_end(member);
            self.node_mut(member).scopes = scopes.to_vec();
            for needed in self[member].needs.clone() {
                if !self[needed].loaded_at_launch {
                    self.node_mut(needed).needed_by += 1;
                }
            }
        }
        self.node_mut(id).root = Some(root);
        // A namespace's first load is its global scope.
        if self.list(self.object(id).namespace).len() == fresh.len() {
            self.make_global(id);
        }
        known.retain(|&member| !self[member].loaded_at_launch);
        known
    }

    pub(super) fn root_at(&self, id: ObjectId) -> Root {
        let members = self.search_list(id);
        Root { order: self.initialization_order(id, &members), members }
    }

    /// As [`Graph::make_root`] for the program, with lists that are known already.
    pub fn install_program(&mut self, root: Root) {
        let first = [Some(ObjectId::PROGRAM), self.vdso];
        let others = root.members.iter().copied().filter(|&id| !first.contains(&Some(id)));
        // Debuggers look for the loader in the list even if nothing needs it.
        let idle_loader = self.loader.filter(|loader| !root.members.contains(loader));
        for id in first.into_iter().flatten().chain(others).chain(idle_loader) {
            self.move_to_end(id);
            let node = self.node_mut(id);
            (node.loaded_at_launch, node.scopes) = (true, alloc::vec![ScopeRef::Global]);
        }
        self.add_to_global(NamespaceId::BASE, &root.members);
        self.node_mut(ObjectId::PROGRAM).root = Some(root);
    }

    pub fn share_scope(&mut self, root: ObjectId, members: &[ObjectId]) {
        for &member in members {
            self.node_mut(member).scopes.push(ScopeRef::Local(root));
        }
    }

    /// Whether RTLD_GLOBAL would add nothing to the global scope.
    pub fn is_all_global(&self, root: ObjectId) -> bool {
        root == ObjectId::PROGRAM || self.members(root).iter().all(|&member| self[member].is_global)
    }

    pub fn make_global(&mut self, root: ObjectId) {
        let added: Vec<ObjectId> = self.members(root).iter().copied().filter(|&id| !self[id].is_global).collect();
        self.add_to_global(self.object(root).namespace, &added);
    }

    fn add_to_global(&mut self, namespace: NamespaceId, ids: &[ObjectId]) {
        ids.iter().for_each(|&id| self.node_mut(id).is_global = true);
        Arc::make_mut(&mut self.namespace_mut(namespace).global).extend(ids);
    }

    /// What a handle's lookups search. For the program that grows with RTLD_GLOBAL.
    pub fn members(&self, root: ObjectId) -> &[ObjectId] {
        if root == ObjectId::PROGRAM {
            return &self.namespaces[NamespaceId::BASE.index()].global;
        }
        match &self[root].root {
            Some(root) => &root.members,
            None => slice::from_ref(&self.object(root).id),
        }
    }

    pub fn scope(&self, user: &Object, scope: ScopeRef) -> &[ObjectId] {
        match scope {
            ScopeRef::Global => &self.namespaces[user.namespace.index()].global,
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
