//! A set of one graph's objects, with a bit for each id.

use alloc::vec::Vec;

use crate::object::ObjectId;

#[derive(Default)]
pub struct IdSet(Vec<u64>);

impl IdSet {
    pub fn of(ids: &[ObjectId]) -> IdSet {
        let mut set = IdSet::default();
        for &id in ids {
            set.insert(id);
        }
        set
    }

    /// Returns whether it is new.
    pub fn insert(&mut self, id: ObjectId) -> bool {
        let is_new = !self.contains(id);
        self.0.resize(self.0.len().max(id.index() / 64 + 1), 0);
        self.0[id.index() / 64] |= 1 << (id.index() % 64);
        is_new
    }

    pub fn contains(&self, id: ObjectId) -> bool {
        self.0.get(id.index() / 64).is_some_and(|word| word >> (id.index() % 64) & 1 == 1)
    }
}
