//! Where a lazy PLT slot is going to lead, in the six bytes that a cache keeps of it.

use bytemuck::{Pod, Zeroable};

use crate::object::ObjectId;

/// The default stands for a slot that takes a lookup.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SlotTarget {
    object: u16,
    /// Twice the function's link-time address, plus one if it is an IFUNC resolver.
    function: [u16; 2],
}

impl SlotTarget {
    pub fn new(object: ObjectId, function: u64, is_indirect: bool) -> Option<SlotTarget> {
        let function = u32::try_from(function).ok()?.checked_mul(2)? + u32::from(is_indirect);
        Some(SlotTarget { object: object.0.try_into().ok()?, function: bytemuck::cast(function) })
    }

    pub fn object(self) -> ObjectId {
        ObjectId(self.object.into())
    }

    pub fn function(self) -> Option<u64> {
        Some(u64::from(bytemuck::cast::<_, u32>(self.function) / 2)).filter(|&function| function != 0)
    }

    pub fn is_indirect(self) -> bool {
        bytemuck::cast::<_, u32>(self.function) % 2 == 1
    }
}
