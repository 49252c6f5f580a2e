//! Where fixups go: into the object, or only through the checks that a write would make.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::{Definition, Late, LateFixup, Word};
use crate::elf::{Malformed, Rela};
use crate::error::{Error, Result};
use crate::memory::{MapError, Writer};
use crate::object::{Object, ObjectId};

/// Takes an object's fixups as they are found: to apply, record or print them.
pub trait Sink<'a> {
    fn word(&mut self, place: u64, word: Word<'a>) -> Result<(), Malformed>;

    fn late(&mut self, place: u64, late: Late) -> Result<(), Malformed>;

    /// Precedes the fixup of each relocation that names a symbol.
    fn bound(&mut self, _relocation: &Rela, _definition: Option<Definition<'a>>) {}

    /// Decides whether a symbol that is missing or refused ends the load. If not, a missing one counts as zero.
    fn undefined(&mut self, error: Box<Error>) -> Result<()> {
        Err(error)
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

    #[inline(always)]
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

/// Only recent providers are checked for a repeat, which keeps the cost of a lookup constant.
#[inline(always)]
fn note_provider(providers: &mut Vec<ObjectId>, definition: Option<Definition>) {
    let Some(provider) = definition.map(|found| found.object.id) else { return };
    if !providers.iter().rev().take(8).any(|&recent| recent == provider) {
        providers.push(provider);
    }
}
