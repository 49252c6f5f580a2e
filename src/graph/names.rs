//! Finding a loaded object by one of its names, or by its file.

use core::cmp::min_by_key;

use super::{Graph, IdSet, Node};
use crate::object::{NamespaceId, ObjectId};
use crate::sys::file::Stamp;
use crate::sys::{Table, hash_bytes, hash_number};

#[derive(Clone, Copy)]
struct Entry {
    hash: u64,
    object: ObjectId,
}

/// One namespace's names and inodes.
#[derive(Clone, Default)]
pub struct Directory(Table<Entry>);

fn hash_inode(stamp: &Stamp) -> u64 {
    hash_number(stamp.inode ^ stamp.device.rotate_left(32))
}

impl Directory {
    pub fn add_file(&mut self, object: ObjectId, stamp: &Stamp) {
        self.add(Entry { hash: hash_inode(stamp), object });
    }

    pub fn remove(&mut self, objects: &IdSet) {
        self.0.retain(|entry| !objects.contains(entry.object));
    }

    fn add(&mut self, entry: Entry) {
        self.0.insert_unique(entry.hash, entry, |entry| entry.hash);
    }
}

impl Graph {
    pub fn add_name(&mut self, id: ObjectId, name: &[u8]) {
        if !self[id].names.iter().any(|known| known == name) {
            self.node_mut(id).names.push(name.to_vec());
            self.namespace_mut(self.object(id).namespace).directory.add(Entry { hash: hash_bytes(name), object: id });
        }
    }

    pub fn find_name(&self, namespace: NamespaceId, name: &[u8]) -> Option<&Node> {
        self.find(namespace, hash_bytes(name), |node| node.names.iter().any(|known| known == name))
    }

    pub fn find_file(&self, namespace: NamespaceId, stamp: &Stamp) -> Option<&Node> {
        let is_the_file = |node: &Node| node.object.source.stamp.is_some_and(|own| own.is_same_file(stamp));
        self.find(namespace, hash_inode(stamp), is_the_file)
    }

    /// Of several matches, one that stays wins over one that is leaving, and then the first loaded.
    fn find(&self, namespace: NamespaceId, hash: u64, matches: impl Fn(&Node) -> bool) -> Option<&Node> {
        let namespace = self.namespaces.get(namespace.index())?;
        let found = namespace.directory.0.iter_hash(hash).map(|entry| &self[entry.object]).filter(|node| matches(node));
        let position = |node: &Node| namespace.objects.iter().position(|&id| id == node.object.id);
        // Not `Iterator::min_by_key`, which would scan for the position of a single match too.
        found.reduce(|one, other| min_by_key(one, other, |node| (node.leaving, position(node))))
    }
}
