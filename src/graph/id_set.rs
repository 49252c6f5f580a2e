//! A set of one graph's objects.

use alloc::vec::Vec;
use core::mem;

use crate::object::ObjectId;

pub struct IdSet(Vec<bool>);

impl IdSet {
    pub(super) fn new(id_limit: usize) -> IdSet {
        IdSet(alloc::vec![false; id_limit])
    }

    /// Returns whether it is new.
    pub fn insert(&mut self, id: ObjectId) -> bool {
        !mem::replace(&mut self.0[id.index()], true)
    }

    pub fn contains(&self, id: ObjectId) -> bool {
        self.0[id.index()]
    }
}
