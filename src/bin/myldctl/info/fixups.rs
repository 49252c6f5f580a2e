//! A file's fixups, as the loader's own binder finds them.

use std::collections::HashMap;
use std::io::{self, Write};

use myld::arch;
use myld::bind::{Definition, Late, Options, Sink, Value, Word};
use myld::elf::relocations::{Kind, symbol_of, type_of};
use myld::elf::{Malformed, Rela};
use myld::error::{Error, Result};
use myld::object::Object;
use myld::runtime::Survey;
use serde::Serialize;

use super::Row;
use super::symbols::{Spelling, Symbol, library_name};
use crate::output::{FAULT, Name, paint};

#[derive(Default, Serialize)]
pub struct Fixup {
    pub place: u64,
    pub kind: &'static str,
    /// The type of a relocation that names a symbol.
    #[serde(skip_serializing_if = "Option::is_none")]
    relocation: Option<String>,
    #[serde(flatten)]
    pub symbol: Option<Symbol>,
    /// The object that provides the symbol.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<Name>,
    /// An address in `library`, or else in the file itself. For a thread-local variable, an offset in its block.
    pub target: Option<u64>,
    /// Nothing defines the symbol, and it is not weak.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    missing: bool,
}

/// In the file's order. PLT slots are bound, even where a launch would leave that for their first call.
pub fn list(survey: &mut Survey, spelling: Spelling) -> Result<Vec<Fixup>> {
    let (mut binder, graph) = survey.binder(Options::default());
    let mut listing =
        Listing { object: graph.program(), spelling, symbols: HashMap::new(), fixups: Vec::new(), just_listed: None };
    binder.bind(graph.program(), &mut listing)?;
    Ok(listing.fixups)
}

struct Listing<'a> {
    object: &'a Object,
    spelling: Spelling,
    /// By their index. Many relocations name one symbol, and demangling is slow.
    symbols: HashMap<u32, Symbol>,
    fixups: Vec<Fixup>,
    /// The place of the relocation that `bound` has just listed.
    just_listed: Option<u64>,
}

impl Listing<'_> {
    fn add_unnamed(&mut self, place: u64, kind: &'static str, target: u64) {
        if self.just_listed.take() != Some(place) {
            self.fixups.push(Fixup { place, kind, target: Some(target), ..Fixup::default() });
        }
    }
}

impl<'a> Sink<'a> for Listing<'a> {
    fn word(&mut self, place: u64, word: Word<'a>) -> Result<(), Malformed> {
        let stored = || self.object.read(place);
        let target = match word {
            Word::RebaseInPlace => stored().ok_or(Malformed::RelocationPlace(place))?,
            Word::Rebase(target) | Word::Bind(_, target) | Word::Constant(target) => target,
        };
        self.add_unnamed(place, "rebase", target);
        Ok(())
    }

    fn late(&mut self, place: u64, late: Late) -> Result<(), Malformed> {
        match late {
            Late::Store { value: Value::Resolved(resolver), .. } => self.add_unnamed(place, "ifunc", resolver.offset),
            _ => self.just_listed = None,
        }
        Ok(())
    }

    fn bound(&mut self, relocation: &Rela, definition: Option<Definition<'a>>) {
        let reference = Definition::at(self.object, symbol_of(relocation)).ok().filter(|it| it.index() != 0);
        let (kind, addend) = match arch::relocation_kind(type_of(relocation)) {
            Some(Kind::Copy) => ("copy", 0),
            Some(Kind::Size | Kind::Size32) => ("size", 0),
            Some(Kind::TlsModule | Kind::TlsBlockOffset | Kind::TlsThreadOffset | Kind::TlsDescriptor) => {
                ("tls", relocation.r_addend)
            }
            _ if definition.is_some_and(|found| found.is_indirect()) => ("ifunc", 0),
            Some(Kind::GotEntry | Kind::PltSlot) => ("bind", 0),
            _ => ("bind", relocation.r_addend),
        };
        let spell =
            |it: Definition| self.symbols.entry(it.index()).or_insert_with(|| Symbol::new(&it, self.spelling)).clone();
        let symbol = reference.map(spell);
        self.just_listed = Some(relocation.r_offset);
        self.fixups.push(Fixup {
            place: relocation.r_offset,
            kind,
            relocation: Some(format!("R_{}", arch::relocation_name(type_of(relocation)))),
            symbol,
            library: definition.map(|found| library_name(found.object)),
            target: definition.map(|found| found.symbol.st_value.wrapping_add_signed(addend)),
            missing: definition.is_none() && !reference.is_some_and(|reference| reference.is_weak()),
        });
    }

    fn undefined(&mut self, _: Box<Error>) -> Result<()> {
        Ok(())
    }
}

impl Row for Fixup {
    const HEADING: &str = "place       kind    target";

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{:#010x}  {:8}", self.place, self.kind)?;
        match (&self.library, self.target) {
            (Some(library), Some(target)) => write!(out, "{library}+{target:#x}")?,
            (None, Some(target)) => write!(out, "{target:#010x}")?,
            _ if self.missing => write!(out, "{}", paint(FAULT, "missing"))?,
            _ => write!(out, "absent")?,
        }
        self.symbol.iter().try_for_each(|symbol| write!(out, "  {symbol}"))?;
        self.relocation.iter().try_for_each(|relocation| write!(out, "  ({relocation})"))?;
        writeln!(out)
    }
}
