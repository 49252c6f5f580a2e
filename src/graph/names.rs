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
    /// The position among the object's names, which can be very many. An inode has one past all of them.
    name: u32,
}

/// One namespace's names and inodes.
#[derive(Clone, Default)]
pub struct Directory(Table<Entry>);

fn hash_inode(stamp: &Stamp) -> u64 {
    hash_number(stamp.inode ^ stamp.device.rotate_left(32))
}

impl Directory {
    pub fn add_file(&mut self, object: ObjectId, stamp: &Stamp) {
        self.add(Entry { hash: hash_inode(stamp), object, name: u32::MAX });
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
        let (hash, namespace) = (hash_bytes(name), self.object(id).namespace);
        let mut entries = self.namespace(namespace).directory.0.iter_hash(hash);
        if !entries.any(|entry| entry.object == id && self.is_name(entry, name)) {
            let entry = Entry { hash, object: id, name: self[id].names.len() as u32 };
            self.node_mut(id).names.push(name.to_vec());
            self.namespace_mut(namespace).directory.add(entry);
        }
    }

    pub fn find_name(&self, namespace: NamespaceId, name: &[u8]) -> Option<&Node> {
        self.find(namespace, hash_bytes(name), |entry| self.is_name(entry, name))
    }

    pub fn find_file(&self, namespace: NamespaceId, stamp: &Stamp) -> Option<&Node> {
        let stamp_of = |entry: &Entry| self.object(entry.object).source.stamp;
        self.find(namespace, hash_inode(stamp), |entry| stamp_of(entry).is_some_and(|own| own.is_same_file(stamp)))
    }

    fn is_name(&self, entry: &Entry, name: &[u8]) -> bool {
        self[entry.object].names.get(entry.name as usize).is_some_and(|known| known == name)
    }

    /// Of several matches, one that stays wins over one that is leaving, and then the first loaded.
    fn find(&self, namespace: NamespaceId, hash: u64, matches: impl Fn(&Entry) -> bool) -> Option<&Node> {
        let namespace = self.namespaces.get(namespace.index())?;
        let found =
            namespace.directory.0.iter_hash(hash).filter(|entry| matches(entry)).map(|entry| &self[entry.object]);
        let position = |node: &Node| namespace.objects.iter().position(|&id| id == node.object.id);
        // Not `Iterator::min_by_key`, which would scan for the position of a single match too.
        found.reduce(|one, other| min_by_key(one, other, |node| (node.leaving, position(node))))
    }
}
