//! Fixups: what a relocation comes to, once its symbol is known. They hold no addresses, so a cache can keep them.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::{Definition, Sink};
use crate::elf::{Malformed, Rela};
use crate::error::{Error, Result};
use crate::memory::{MapError, Writer};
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
pub enum Descriptor {
    Static,
    Dynamic,
    Absent,
}

/// The rest. These are applied in order, after every object's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Late {
    Copy { from: Target, size: u64 },
    Descriptor { kind: Descriptor, argument: u64 },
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

/// Runs `work` with a writer for all that the object's relocations may change.
pub fn relocating<R>(object: &Object, work: impl FnOnce(&mut Writer) -> Result<R>) -> Result<R> {
    if object.dynamic().has_text_relocations() {
        object.with_writable_text(work).map_err(|errno| Error::of(object, MapError::Protection(errno)))?
    } else {
        work(&mut object.writer())
    }
}

/// Writes each word at once, and keeps the late fixups.
pub struct Apply<'w, 'm> {
    pub object: &'w Object,
    pub writer: &'w mut Writer<'m>,
    pub late: &'w mut Vec<LateFixup>,
    /// The objects whose symbols it uses, in the order of first use. One may come again.
    pub providers: Vec<ObjectId>,
}

impl<'a> Sink<'a> for Apply<'_, '_> {
    #[inline(always)]
    fn word(&mut self, place: u64, word: Word<'a>) -> Result<(), Malformed> {
        match word {
            Word::RebaseInPlace => self.writer.update(place, |linked| self.object.address(linked)),
            Word::Rebase(offset) => self.writer.write(place, self.object.address(offset)),
            Word::Bind(provider, offset) => self.writer.write(place, provider.address(offset)),
            Word::Constant(value) => self.writer.write(place, value),
        }
    }

    fn late(&mut self, place: u64, late: Late) -> Result<(), Malformed> {
        if late.size() > 0 {
            self.writer.check(place, late.size())?;
            self.late.push(LateFixup::new(self.object.id, place, late));
        }
        Ok(())
    }

    fn bound(&mut self, _: &Rela, definition: Option<Definition<'a>>) {
        note_provider(&mut self.providers, definition);
    }
}

/// Writes nothing, and goes on after a missing symbol: for listings and reports.
pub struct Check<'w, 'm> {
    pub writer: &'w mut Writer<'m>,
    pub undefined: Vec<Error>,
    pub providers: Vec<ObjectId>,
}

impl<'a> Sink<'a> for Check<'_, '_> {
    fn word(&mut self, place: u64, _: Word<'a>) -> Result<(), Malformed> {
        self.writer.check(place, 8)
    }

    fn late(&mut self, place: u64, late: Late) -> Result<(), Malformed> {
        if late.size() > 0 { self.writer.check(place, late.size()) } else { Ok(()) }
    }

    fn bound(&mut self, _: &Rela, definition: Option<Definition<'a>>) {
        note_provider(&mut self.providers, definition);
    }

    fn undefined(&mut self, error: Box<Error>) -> Result<()> {
        self.undefined.push(*error);
        Ok(())
    }
}

#[inline]
fn note_provider(providers: &mut Vec<ObjectId>, definition: Option<Definition>) {
    if let Some(provider) =
        definition.map(|found| found.object.id).filter(|id| !providers.iter().rev().take(8).any(|it| it == id))
    {
        providers.push(provider);
    }
}
