//! MYLD_ISOLATE: which libraries are isolated, and what each prefers.

use alloc::sync::Arc;

use super::Graph;
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::search::matches_file;
use crate::text::items;

impl Graph {
    /// Isolates those of the `added` libraries that match a pattern, and those that an isolated one has brought: by
    /// needing them first, or as the `opener` that called dlopen. `libc` serves the whole process, and is left as it is.
    #[cold]
    pub fn isolate(&mut self, added: &[ObjectId], patterns: &[u8], opener: Option<ObjectId>, libc: Option<ObjectId>) {
        let is_opened_by_isolated = opener.is_some_and(|opener| self.is_isolated(opener));
        for &id in added.iter().filter(|&&id| Some(id) != libc) {
            let node = &self[id];
            if node.object.role != Role::Library {
                continue;
            }
            let matches = |pattern| node.names.iter().any(|name| matches_file(pattern, name));
            if items(patterns, b":").any(matches) || node.loader.is_none() && is_opened_by_isolated {
                self.isolate_alone(id);
            } else if let Some(scope) = node.loader.and_then(|loader| self[loader].own_scope.clone()) {
                self.node_mut(id).own_scope = Some(scope);
            }
        }
    }

    #[cold]
    pub(super) fn isolate_alone(&mut self, id: ObjectId) {
        self.node_mut(id).own_scope = Some(Arc::new(self.search_list(id)));
    }

    pub fn is_isolated(&self, id: ObjectId) -> bool {
        self[id].own_scope.is_some()
    }

    /// Those that the lookups of `user` see.
    pub fn preloads_for(&self, user: &Object) -> &[ObjectId] {
        let count = if user.namespace == NamespaceId::BASE { self.preload_count } else { 0 };
        self[ObjectId::PROGRAM].needs.get(..count).unwrap_or_default()
    }
}
