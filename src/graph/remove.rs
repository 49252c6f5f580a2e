//! Finding the objects that nothing uses, and taking them out. Both look only at what those objects lead to.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Graph, IdSet, Node, Root, ScopeRef};
use crate::object::ObjectId;
use crate::sort::sort_by_number;

/// The uses that come from binding symbols, which go on while the program runs.
pub trait Uses {
    /// The unloadable objects that `user` has been bound to, from the oldest.
    fn bound_to(&self, user: ObjectId) -> Vec<ObjectId>;

    /// Those of them whose destructors are to run after `user`'s.
    fn finalized_after(&self, user: ObjectId) -> Vec<ObjectId> {
        self.bound_to(user)
    }

    /// How many of those lists have `provider`. It may count one before the list shows it.
    fn bound_by(&self, provider: ObjectId) -> usize;
}

impl Graph {
    /// Those of `maybe_unused`, and of the objects that they lead to, which nothing else uses. In the list's order.
    ///
    /// One of them stays if an object outside that set uses it, directly or through others.
    pub fn unused(
        &self,
        maybe_unused: &[ObjectId],
        mut is_held: impl FnMut(&Node) -> bool,
        bindings: &impl Uses,
    ) -> Vec<ObjectId> {
        let uses_of = |id| [self[id].needs.clone(), bindings.bound_to(id)].concat();
        let mut uses = Vec::new();
        let may_go = |node: &Node| !node.is_permanent() && !is_held(node);
        let mut reached = self.reach(maybe_unused.to_vec(), may_go, |id| {
            let used = uses_of(id);
            uses.extend_from_slice(&used);
            used
        });
        sort_by_number(&mut uses, |id| id.0);
        let uses_inside = |id| uses.partition_point(|&used| used <= id) - uses.partition_point(|&used| used < id);
        let is_used_from_outside = |&id: &ObjectId| self[id].needed_by + bindings.bound_by(id) > uses_inside(id);
        let (is_reached, used) = (IdSet::of(&reached), reached.iter().copied().filter(is_used_from_outside).collect());
        let stays = IdSet::of(&self.reach(used, |node| is_reached.contains(node.object.id), uses_of));
        reached.retain(|&id| !stays.contains(id));
        reached
    }

    /// The objects that `pending` leads to through those that `enters` accepts, in the list's order.
    fn reach(
        &self,
        mut pending: Vec<ObjectId>,
        mut enters: impl FnMut(&Node) -> bool,
        mut edges: impl FnMut(ObjectId) -> Vec<ObjectId>,
    ) -> Vec<ObjectId> {
        let (mut seen, mut reached) = (IdSet::default(), Vec::new());
        while let Some(id) = pending.pop() {
            if seen.insert(id) && enters(&self[id]) {
                reached.push(id);
                pending.extend(edges(id));
            }
        }
        self.sort_by_position(&mut reached);
        reached
    }

    /// No object that stays may need one that goes.
    pub fn remove(&mut self, ids: &[ObjectId]) {
        let gone = IdSet::of(ids);
        // Only what they lead to can have been loaded for one of them, or be in its scope.
        let mut affected = self.reach(ids.to_vec(), |node| !node.loaded_at_launch, |id| self[id].needs.clone());
        affected.retain(|&id| !gone.contains(id));
        ids.iter().for_each(|&id| self.take_out(id, &gone));

        let is_gone = |id: &mut ObjectId| gone.contains(*id);
        let is_lost = |scope: &ScopeRef| matches!(*scope, ScopeRef::Local(root) if gone.contains(root));
        for id in affected {
            let node = self.node_mut(id);
            node.loader.take_if(is_gone);
            node.rpath_ancestor.take_if(is_gone);
            if let Some(first_lost) = node.scopes.iter().position(is_lost) {
                self.replace_scope(id, first_lost, is_lost);
            }
            // The others of its own scope may go later, without leading to it.
            if self[id].own_scope.as_ref().is_some_and(|scope| scope.iter().any(|&member| gone.contains(member))) {
                self.isolate_alone(id);
            }
        }
    }

    fn take_out(&mut self, id: ObjectId, gone: &IdSet) {
        let Some(node) = self.nodes.slot(id.index()).take() else { return };
        self.vacant.insert(id);
        let namespace = self.namespace_mut(node.object.namespace);
        namespace.list.remove(node.position, id);
        namespace.directory.remove(&node);
        if node.is_global {
            Arc::make_mut(&mut namespace.global).remove(id);
        }
        for &needed in node.needs.iter().filter(|&&needed| node.has_joined() && !gone.contains(needed)) {
            if !self[needed].loaded_at_launch {
                self.node_mut(needed).needed_by -= 1;
            }
        }
    }

    /// An object that outlives the root it was loaded for must still see its own dependencies.
    fn replace_scope(&mut self, id: ObjectId, position: usize, is_lost: impl Fn(&ScopeRef) -> bool) {
        if self[id].root.is_none() {
            // Its constructors have run, and glibc goes on ordering destructors by its direct needs alone.
            let root = Root { members: self.search_list(id), order: [&[id], &self[id].needs[..]].concat() };
            let node = self.node_mut(id);
            node.root = Some(root);
            node.scopes[position] = ScopeRef::Local(id);
        }
        self.node_mut(id).scopes.retain(|scope| !is_lost(scope));
    }
}
