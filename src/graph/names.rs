//! Finding a loaded object by one of its names, or by its file.

use super::{Graph, Node};
use crate::object::{NamespaceId, ObjectId};
use crate::persistent::SortedSet;
use crate::sys::file::Stamp;
use crate::sys::hash_bytes;

/// In place of a position among the object's names.
const BY_INODE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NameEntry {
    hash: u64,
    object: ObjectId,
    /// The position among the object's names, which can be very many.
    name: u32,
}

/// One namespace's names and inodes.
#[derive(Clone, Default)]
pub struct Directory(SortedSet<NameEntry>);

fn hash_inode(stamp: &Stamp) -> u64 {
    stamp.inode ^ stamp.device.rotate_left(32)
}

impl Directory {
    pub fn add_file(&mut self, object: ObjectId, stamp: &Stamp) {
        self.0.insert(NameEntry { hash: hash_inode(stamp), object, name: BY_INODE });
    }

    pub fn remove(&mut self, node: &Node) {
        let names = node.names.iter().map(|name| hash_bytes(name)).zip(0..);
        for (hash, name) in names.chain(node.object.source.stamp.map(|stamp| (hash_inode(&stamp), BY_INODE))) {
            self.0.remove(NameEntry { hash, object: node.object.id, name });
        }
    }

    fn with_hash(&self, hash: u64) -> impl Iterator<Item = NameEntry> {
        self.0.after(move |entry| entry.hash < hash).take_while(move |entry| entry.hash == hash)
    }
}

impl Graph {
    pub fn add_name(&mut self, id: ObjectId, name: &[u8]) {
        let (hash, namespace) = (hash_bytes(name), self.object(id).namespace);
        let is_it = |entry: NameEntry| entry.object == id && self.is_name(entry, name);
        if !self.namespaces[namespace.index()].directory.with_hash(hash).any(is_it) {
            let entry = NameEntry { hash, object: id, name: self[id].names.len() as u32 };
            self.node_mut(id).names.push(name.to_vec());
            self.namespace_mut(namespace).directory.0.insert(entry);
        }
    }

    pub fn find_name(&self, namespace: NamespaceId, name: &[u8]) -> Option<&Node> {
        self.find(namespace, hash_bytes(name), |entry| self.is_name(entry, name))
    }

    pub fn find_file(&self, namespace: NamespaceId, stamp: &Stamp) -> Option<&Node> {
        let is_it =
            |entry: NameEntry| self.object(entry.object).source.stamp.is_some_and(|own| own.is_same_file(stamp));
        self.find(namespace, hash_inode(stamp), is_it)
    }

    fn is_name(&self, entry: NameEntry, name: &[u8]) -> bool {
        self[entry.object].names.get(entry.name as usize).is_some_and(|known| known == name)
    }

    /// Of several matches, one that stays wins over one that is leaving, and then the first loaded.
    fn find(&self, namespace: NamespaceId, hash: u64, matches: impl Fn(NameEntry) -> bool) -> Option<&Node> {
        let entries = self.namespaces.get(namespace.index())?.directory.with_hash(hash);
        let found = entries.filter(|&entry| matches(entry)).map(|entry| &self[entry.object]);
        found.min_by_key(|node| (node.leaving, node.position))
    }
}
