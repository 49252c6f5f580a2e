//! Which symbol a lazy PLT slot is going to be bound to, in the eight bytes that a cache keeps of it.

use bytemuck::{Pod, Zeroable};

use crate::object::ObjectId;

/// It has no address, since a hook may rewrite the symbol before the first call.
/// The default stands for a slot that takes a lookup.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SlotTarget {
    /// In the object's symbol table.
    pub index: u32,
    object: u32,
}

impl SlotTarget {
    pub fn new(object: ObjectId, index: u32) -> SlotTarget {
        SlotTarget { index, object: object.0 }
    }

    pub fn object(self) -> Option<ObjectId> {
        (self.index != 0).then_some(ObjectId(self.object))
    }
}
