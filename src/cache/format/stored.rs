//! A late fixup as plain numbers.

use bytemuck::{Pod, Zeroable};

use crate::bind::{DescriptorKind, Late, LateFixup, Target, Value, Width};
use crate::object::ObjectId;

const WIDTHS: [Width; 3] = [Width::Full, Width::Unsigned32, Width::Relative32];
const DESCRIPTORS: [DescriptorKind; 3] = [DescriptorKind::Static, DescriptorKind::Dynamic, DescriptorKind::Absent];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StoredFixup {
    place: u64,
    offset: u64,
    number: u64,
    /// In an image: the value that the pages hold already, or zero.
    pub present: u64,
    pub object: u16,
    pub target: u16,
    kind: u16,
    variant: u16,
}

impl StoredFixup {
    pub fn new(&LateFixup { object, place, late, present }: &LateFixup) -> StoredFixup {
        let nowhere = Target { object, offset: 0 };
        let (kind, variant, target, number) = match late {
            Late::Copy { from, size } => (0, 0, from, size),
            Late::Descriptor { kind, argument } => (1, kind as u16, nowhere, argument),
            Late::Store { value: Value::Zero, addend, width } => (2, width as u16, nowhere, addend),
            Late::Store { value: Value::Address(target), addend, width } => (3, width as u16, target, addend),
            Late::Store { value: Value::Resolved(target), addend, width } => (4, width as u16, target, addend),
        };
        StoredFixup {
            place,
            offset: target.offset,
            number,
            present,
            object: object.0 as u16,
            target: target.object.0 as u16,
            kind,
            variant,
        }
    }

    pub fn is_valid(&self, id_limit: usize) -> bool {
        usize::from(self.object.max(self.target)) < id_limit && usize::from(self.variant) < WIDTHS.len()
    }

    /// Only for one that is valid.
    pub fn fixup(&self) -> LateFixup {
        let (target, variant) =
            (Target { object: ObjectId(self.target.into()), offset: self.offset }, usize::from(self.variant));
        let store = |value| Late::Store { value, addend: self.number, width: WIDTHS[variant] };
        let late = match self.kind {
            0 => Late::Copy { from: target, size: self.number },
            1 => Late::Descriptor { kind: DESCRIPTORS[variant], argument: self.number },
            2 => store(Value::Zero),
            3 => store(Value::Address(target)),
            _ => store(Value::Resolved(target)),
        };
        LateFixup::new(ObjectId(self.object.into()), self.place, late)
    }
}
