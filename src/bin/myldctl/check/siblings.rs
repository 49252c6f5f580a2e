//! What the files of a folder may do for each other at run time. A library that no program there is linked to is opened
//! with dlopen, in a process that may already hold what the library lacks.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};

use myld::bind::{Definition, Request};
use myld::elf::Rela;
use myld::elf::hash::{HashTable, gnu_hash};
use myld::elf::relocations::symbol_of;
use myld::error::Error;
use myld::explain::{Blame, Notes, enumerate};
use myld::object::{NamespaceId, Object, ObjectId};
use myld::text;
use myld::text::{Text, split_path};

use super::context::{Entry, LoadContext, is_program};
use crate::clash::calls_dlopen;
use crate::finding::{Finding, Kind, Symbol};
use crate::inspect::Inspection;

pub struct Siblings<'a> {
    context: &'a LoadContext<'a>,
    entries: &'a [Entry],
    /// The hash of each export, less its lowest bit, and the position of its file. Sorted.
    exports: OnceCell<Vec<(u32, u32)>>,
    /// The files that a hash has led to.
    mapped: RefCell<HashMap<u32, Option<Object>>>,
    /// The parts of glibc that the folder's programs load, which plug-ins often take for granted.
    glibc: Vec<Object>,
}

/// The symbols that one file takes from others that it is not linked to.
#[derive(Default)]
pub struct Loan {
    providers: Vec<Text>,
    pub symbols: Vec<Symbol>,
}

impl Loan {
    pub fn warning(mut self, user: impl FnOnce() -> Text) -> Option<Finding> {
        let mut notes = Notes::default();
        notes.blame(Blame::NotLinked, self.providers.first()?);
        notes.advise(text!["link it to what has them, unless that is always loaded first"]);
        let user = user();
        let message = text![user, " takes symbols from ", enumerate(&self.providers, 2), ", which it is not linked to"];
        self.symbols.sort();
        Some(Finding { symbols: self.symbols, ..Finding::new(Kind::SiblingSymbols, &user, message).explained(notes) })
    }
}

impl<'a> Siblings<'a> {
    pub fn new(context: &'a LoadContext<'a>, entries: &'a [Entry]) -> Self {
        let (exports, mapped, glibc) = Default::default();
        Siblings { context, entries, exports, mapped, glibc }
    }

    /// Takes out of `undefined` the symbols that other files of the folder may supply to `user`.
    pub fn lend(&self, user: &Object, process: &Inspection, undefined: &mut Vec<(Symbol, &Error)>) -> Loan {
        // A program can only come by another library after its launch, with dlopen.
        let is_launched = is_program(process.file());
        if undefined.is_empty() || (is_launched && (user.dynamic().binds_now() || !process.objects().any(calls_dlopen)))
        {
            return Loan::default();
        }
        let eager: HashSet<&[u8]> = imports(user, if is_launched { user.tables().relocations } else { &[] }).collect();
        let mut providers = Vec::new();
        let is_supplied = |(symbol, _): &mut (Symbol, &Error)| {
            let can_wait = !eager.contains(symbol.name.0.as_slice());
            let sibling = || self.provider(symbol, process, &providers).map(Vec::as_slice);
            let provider = can_wait.then(|| self.part_of_glibc(symbol, process).or_else(sibling)).flatten();
            providers.extend(provider.map(<[u8]>::to_vec).filter(|provider| !providers.contains(provider)));
            provider.is_some()
        };
        let symbols = undefined.extract_if(.., is_supplied).map(|(symbol, _)| symbol).collect();
        Loan { providers, symbols }
    }

    /// The part of glibc that has the symbol, if the file's host is to be one of the folder's programs.
    fn part_of_glibc(&self, symbol: &Symbol, process: &Inspection) -> Option<&[u8]> {
        let parts = if lacks_host(process) { self.glibc.as_slice() } else { &[] };
        parts.iter().find(|part| defines(part, symbol))?.soname()
    }

    /// The path of a file that has the symbol and could be in the process too. Those in `preferred` come first.
    fn provider(&self, symbol: &Symbol, process: &Inspection, preferred: &[Text]) -> Option<&'a Text> {
        let (exports, hash) = (self.exports.get_or_init(|| self.index_exports()), gnu_hash(&symbol.name.0) & !1);
        let alike = exports[exports.partition_point(|it| it.0 < hash)..].iter().take_while(|it| it.0 == hash);
        let entry = |at: u32| &self.entries[at as usize];
        let has_it = |&at: &u32| {
            let mut mapped = self.mapped.borrow_mut();
            let file = mapped.entry(at).or_insert_with(|| self.context.peek(entry(at))).as_ref();
            file.is_some_and(|file| can_join(file, process) && defines(file, symbol))
        };
        let mut positions: Vec<u32> = alike.map(|it| it.1).collect();
        positions.sort_by_key(|&at| !preferred.contains(&entry(at).path));
        positions.into_iter().find(has_it).map(|at| &entry(at).path)
    }

    fn index_exports(&self) -> Vec<(u32, u32)> {
        let mut exports = Vec::new();
        for (at, entry) in (0..).zip(self.entries) {
            let Some(file) = self.context.peek(entry) else { continue };
            let tables = file.tables();
            match &tables.hash {
                HashTable::Gnu(table) => exports.extend(table.hashes().iter().map(|hash| (hash.get() & !1, at))),
                _ => exports.extend(tables.hashed_symbols().map(|(_, it)| (gnu_hash(tables.name_of(it)) & !1, at))),
            }
        }
        exports.sort_unstable();
        exports
    }

    pub fn note_program(&mut self, program: &Inspection) {
        for library in program.objects().skip(1) {
            let part = library.soname().filter(|name| [&b"libc.so.6"[..], b"libm.so.6"].contains(name));
            if part.is_some() && !self.glibc.iter().any(|known| known.soname() == part) {
                self.glibc.extend(self.context.peek(&Entry { path: library.path().to_vec(), is_outside: false }));
            }
        }
    }
}

/// The names that these relocations of `user` take from others.
fn imports<'a>(user: &'a Object, relocations: &'a [Rela]) -> impl Iterator<Item = &'a [u8]> {
    let symbols = relocations.iter().filter_map(|relocation| Definition::at(user, symbol_of(relocation)).ok());
    symbols.filter(Definition::is_undefined).map(|symbol| symbol.name())
}

fn defines(file: &Object, symbol: &Symbol) -> bool {
    let version = symbol.version.as_ref().map(|version| version.0.as_slice());
    Request::named(&symbol.name.0, version).within(file).is_some_and(|found| !found.is_undefined())
}

fn lacks_host(process: &Inspection) -> bool {
    process.file().id == ObjectId::PROGRAM && !is_program(process.file())
}

/// A process has one program, and one library of each name.
fn can_join(file: &Object, process: &Inspection) -> bool {
    if is_program(file) {
        return lacks_host(process);
    }
    let name = file.soname().unwrap_or(split_path(file.path()).1);
    process.graph().find_name(NamespaceId::BASE, name).is_none()
}
