//! The order in which debuggers and `dl_iterate_phdr` list a namespace's objects.

use super::Graph;
use crate::object::{NamespaceId, ObjectId};
use crate::persistent::SortedSet;

/// Later objects have greater ones. It does not change when others leave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub(super) u64);

#[derive(Clone, Default)]
pub struct List {
    entries: SortedSet<(Position, ObjectId)>,
    length: usize,
    last: Position,
}

impl List {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn first(&self) -> Option<ObjectId> {
        self.entries.first().map(|(_, id)| id)
    }

    pub fn iter(&self) -> impl Iterator<Item = ObjectId> + Clone {
        self.from(Position(0))
    }

    pub fn from(&self, position: Position) -> impl Iterator<Item = ObjectId> + Clone {
        self.entries.after(move |entry| entry.0 < position).map(|(_, id)| id)
    }

    pub fn before(&self, position: Position) -> Option<ObjectId> {
        self.entries.last_where(|entry| entry.0 < position).map(|&(_, id)| id)
    }

    pub(super) fn remove(&mut self, position: Option<Position>, id: ObjectId) {
        if let Some(position) = position {
            self.entries.remove((position, id));
            self.length -= 1;
        }
    }
}

impl Graph {
    pub fn list(&self, namespace: NamespaceId) -> &List {
        &self.namespaces[namespace.index()].list
    }

    pub(super) fn move_to_end(&mut self, id: ObjectId) {
        let (before, namespace) = (self[id].position, self.object(id).namespace);
        let list = &mut self.namespace_mut(namespace).list;
        list.remove(before, id);
        (list.last.0, list.length) = (list.last.0 + 1, list.length + 1);
        list.entries.insert((list.last, id));
        self.node_mut(id).position = Some(list.last);
    }
}
