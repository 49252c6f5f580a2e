//! Fixups: relocations whose symbols have been looked up. They hold no run-time addresses, so a cache can keep them.

use crate::object::{Object, ObjectId};

/// The new value of one word. These can be applied in any order, and run no code.
#[derive(Clone, Copy)]
pub enum Word<'a> {
    /// What the file has there, plus the object's bias.
    RebaseInPlace,
    /// A link-time address of the object itself.
    Rebase(u64),
    /// A link-time address of another object.
    Bind(&'a Object, u64),
    Constant(u64),
}

/// A link-time address in some object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub object: ObjectId,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Zero,
    Address(Target),
    /// What the IFUNC resolver there returns.
    Resolved(Target),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Full,
    Unsigned32,
    /// Less the place's own address, as a signed 32-bit number.
    Relative32,
}

/// The kinds of TLS descriptor, by what their argument means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DescriptorKind {
    Static,
    Dynamic,
    Absent,
}

/// COPY relocations, IFUNCs, TLS descriptors and 32-bit values. These are applied in order, after every object's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Late {
    Copy { from: Target, size: u64 },
    Descriptor { kind: DescriptorKind, argument: u64 },
    Store { value: Value, addend: u64, width: Width },
}

impl Late {
    pub fn size(&self) -> u64 {
        match *self {
            Late::Copy { size, .. } => size,
            Late::Descriptor { .. } => 16,
            Late::Store { width: Width::Full, .. } => 8,
            Late::Store { .. } => 4,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LateFixup {
    pub object: ObjectId,
    pub place: u64,
    pub late: Late,
    /// The word that an image is known to have there, or zero. Storing the same again would dirty the page.
    pub present: u64,
}

impl LateFixup {
    pub fn new(object: ObjectId, place: u64, late: Late) -> LateFixup {
        LateFixup { object, place, late, present: 0 }
    }

    /// Within an object, its own resolvers go last: they may use all else, other objects' IFUNCs included.
    pub fn rank(&self) -> u8 {
        match self.late {
            Late::Store { value: Value::Resolved(resolver), .. } => 1 + u8::from(resolver.object == self.object),
            _ => 0,
        }
    }
}
