//! Finding the objects that nothing uses, and taking them out.

use alloc::vec::Vec;

use super::{Graph, Node, ScopeRef};
use crate::object::{NamespaceId, ObjectId};

impl Graph {
    /// The namespace's objects that no kept one leads to, by needing them or by `bound_to`.
    pub fn unused(
        &self,
        namespace: NamespaceId,
        is_kept: impl Fn(&Node) -> bool,
        bound_to: impl Fn(ObjectId) -> Vec<ObjectId>,
    ) -> Vec<ObjectId> {
        let objects = self.namespace(namespace).objects.iter().copied();
        let mut used = self.empty_set();
        let kept = |&id: &ObjectId| self[id].is_permanent() || is_kept(&self[id]);
        let mut pending: Vec<ObjectId> = objects.clone().filter(kept).collect();
        while let Some(id) = pending.pop() {
            if used.insert(id) {
                pending.extend(self[id].needs.iter().copied().chain(bound_to(id)));
            }
        }
        objects.filter(|&id| !used.contains(id)).collect()
    }

    /// No object that stays may need one that goes.
    pub fn remove(&mut self, namespace: NamespaceId, ids: &[ObjectId]) {
        let gone = self.set_of(ids);
        for &id in ids {
            self.nodes[id.index()] = None;
            self.vacant.push(id);
        }
        let space = self.namespace_mut(namespace);
        space.objects.retain(|&id| !gone.contains(id));
        space.global.retain(|&id| !gone.contains(id));
        space.directory.remove(&gone);

        let is_gone = |id: &mut ObjectId| gone.contains(*id);
        let is_lost = |scope: &ScopeRef| matches!(*scope, ScopeRef::Local(root) if gone.contains(root));
        for id in space.objects.clone() {
            let node = &self[id];
            if [node.loader, node.rpath_ancestor].into_iter().flatten().any(|other| gone.contains(other)) {
                let node = self.node_mut(id);
                node.loader.take_if(is_gone);
                node.rpath_ancestor.take_if(is_gone);
            }
            if let Some(first_lost) = self[id].scopes.iter().position(is_lost) {
                self.replace_scope(id, first_lost, is_lost);
            }
        }
    }

    /// An object that outlives the root it was loaded for must still see its own dependencies.
    fn replace_scope(&mut self, id: ObjectId, position: usize, is_lost: impl Fn(&ScopeRef) -> bool) {
        if self[id].root.is_none() {
            let root = self.root_at(id);
            let node = self.node_mut(id);
            node.root = Some(root);
            node.scopes[position] = ScopeRef::Local(id);
        }
        self.node_mut(id).scopes.retain(|scope| !is_lost(scope));
    }
}
