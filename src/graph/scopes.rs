//! Which objects each object's lookups search.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::slice;

use super::global::{GlobalScope, Parts};
use super::{Graph, Node};
use crate::object::{NamespaceId, Object, ObjectId};
use crate::trace::{self, Topics};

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

    fn root_at(&self, id: ObjectId) -> Root {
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
        root.members.iter().for_each(|&id| self.node_mut(id).is_global = true);
        self.namespace_mut(NamespaceId::BASE).global = Arc::new(GlobalScope::at_launch(&root.members));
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
        added.iter().for_each(|&id| self.node_mut(id).is_global = true);
        let namespace = self.object(root).namespace;
        let mut global = self.global(namespace).clone();
        global.extend(&added, |id| self.object(id));
        self.namespace_mut(namespace).global = Arc::new(global);
    }

    fn global(&self, namespace: NamespaceId) -> &GlobalScope {
        &self.namespaces[namespace.index()].global
    }

    /// Whether RTLD_GLOBAL has added so many objects that a load should not list them all.
    pub fn is_wide(&self, namespace: NamespaceId) -> bool {
        self.global(namespace).has_runs()
    }

    /// What a handle's lookups search. For the program that grows with RTLD_GLOBAL.
    #[inline(always)]
    pub fn members(&self, root: ObjectId) -> &[ObjectId] {
        if root == ObjectId::PROGRAM {
            return self.global(NamespaceId::BASE).members();
        }
        match &self[root].root {
            Some(root) => &root.members,
            None => slice::from_ref(&self.object(root).id),
        }
    }

    pub fn scope(&self, user: &Object, scope: ScopeRef) -> &[ObjectId] {
        match scope {
            ScopeRef::Global => self.global(user.namespace).members(),
            ScopeRef::Local(root) => self.members(root),
        }
    }

    /// The objects that `user`'s own lookups search, in order. One may come more than once.
    pub fn visible_to(&self, user: ObjectId) -> impl Iterator<Item = &Object> + Clone {
        let user = &self[user];
        let members = user.scopes.iter().flat_map(|&scope| self.scope(&user.object, scope)).map(|&id| &self[id]);
        members.filter(|node| !node.leaving || user.leaving).map(|node| &*node.object)
    }

    /// What a lookup of a symbol with this hash must search of a scope.
    #[inline]
    pub fn parts(&self, user: &Object, scope: ScopeRef, hash: u32) -> Parts<'_> {
        // LD_DEBUG=symbols must show every object that glibc would ask.
        if scope == ScopeRef::Global && !trace::enabled(Topics::SYMBOLS) {
            self.global(user.namespace).parts(hash)
        } else {
            Parts::whole(self.scope(user, scope))
        }
    }

    /// The objects that `user`'s lookup of a symbol with this hash must ask, in order. Some may be leaving.
    pub fn candidates(&self, user: ObjectId, hash: u32) -> impl Iterator<Item = &Node> + Clone {
        let Node { object, scopes, .. } = &self[user];
        scopes.iter().flat_map(move |&scope| self.parts(object, scope, hash)).flatten().map(|&id| &self[id])
    }
}
