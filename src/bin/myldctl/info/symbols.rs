//! A file's exports and imports.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::io::{self, Write};

use goblin::elf64::sym::*;
use myld::arch;
use myld::bind::{Class, Definition, Request};
use myld::elf::relocations::{Kind, symbol_of, type_of};
use myld::elf::versions::HIDDEN;
use myld::explain::versions;
use myld::graph::Graph;
use myld::object::Object;
use myld::text::split_path;
use serde::Serialize;

use super::Row;
use crate::output::{FAULT, Name, paint};

#[derive(Clone, Copy)]
pub enum Spelling {
    Linker,
    Source,
}

impl Spelling {
    pub fn of(self, symbol: &[u8]) -> Name {
        match self {
            Spelling::Linker => Name::of(symbol),
            Spelling::Source => Name::demangled(symbol),
        }
    }
}

#[derive(Clone, Serialize)]
pub struct Symbol {
    pub symbol: Name,
    version: Option<Name>,
    /// It is the version that a new link against this file gets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    default_version: bool,
}

impl Symbol {
    pub fn new(entry: &Definition, spelling: Spelling) -> Symbol {
        let version = entry.version();
        let is_hidden = entry.version_index().is_some_and(|index| index & HIDDEN != 0);
        Symbol {
            symbol: spelling.of(entry.name()),
            version: version.map(|version| Name::of(versions::name(entry.object, version))),
            default_version: !is_hidden && version.is_some_and(|version| version.file == 0),
        }
    }
}

impl Display for Symbol {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mark = if self.default_version { "@@" } else { "@" };
        write!(out, "{}", self.symbol)?;
        self.version.iter().try_for_each(|version| write!(out, "{mark}{version}"))
    }
}

/// What other files call an object.
pub fn library_name(object: &Object) -> Name {
    Name::of(object.soname().unwrap_or(split_path(object.path()).1))
}

fn kind_of(entry: &Definition) -> &'static str {
    match st_type(entry.symbol.st_info) {
        STT_FUNC => "function",
        STT_GNU_IFUNC => "ifunc",
        STT_OBJECT | STT_COMMON => "data",
        STT_TLS => "tls",
        _ => "untyped",
    }
}

fn binding_of(entry: &Definition) -> &'static str {
    match st_bind(entry.symbol.st_info) {
        STB_WEAK => "weak",
        STB_GNU_UNIQUE => "unique",
        _ => "global",
    }
}

#[derive(Serialize)]
pub struct Export {
    offset: u64,
    size: u64,
    kind: &'static str,
    binding: &'static str,
    protected: bool,
    #[serde(flatten)]
    symbol: Symbol,
}

/// By address.
pub fn exports(object: &Object, spelling: Spelling) -> Vec<Export> {
    let hashed = object.tables().hashed_symbols().map(|(_, symbol)| Definition { object, symbol });
    let export = |entry: Definition| Export {
        offset: entry.symbol.st_value,
        size: entry.symbol.st_size,
        kind: kind_of(&entry),
        binding: binding_of(&entry),
        protected: entry.is_protected(),
        symbol: Symbol::new(&entry, spelling),
    };
    let mut exports: Vec<_> = hashed.filter(|it| it.defines(Class::Plt) && !it.is_private()).map(export).collect();
    exports.sort_by_key(|export| export.offset);
    exports
}

impl Row for Export {
    const HEADING: &str = "offset         size  kind      binding  symbol";

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Export { offset, size, kind, binding, protected, symbol } = self;
        let visibility = if *protected { "  (protected)" } else { "" };
        writeln!(out, "{offset:#010x} {size:8}  {kind:10}{binding:9}{symbol}{visibility}")
    }
}

#[derive(Serialize)]
pub struct Import {
    #[serde(flatten)]
    symbol: Symbol,
    kind: &'static str,
    weak: bool,
    library: Option<Name>,
}

/// The undefined symbols and the variables that the program copies, by provider and name.
pub fn imports(graph: &Graph, spelling: Spelling) -> Vec<Import> {
    let (object, tables) = (graph.program(), graph.program().tables());
    let relocations = || tables.relocations.iter().chain(tables.plt_relocations);
    let copies = relocations().filter(|it| arch::relocation_kind(type_of(it)) == Some(Kind::Copy));
    let copies: HashSet<u32> = copies.map(symbol_of).collect();
    // No table states the number of symbols, and a hash table without exports does not imply it.
    let count = relocations().map(|it| symbol_of(it).saturating_add(1)).fold(tables.hash.symbols().end, u32::max);
    let import = |entry: Definition| {
        let class = if entry.is_undefined() { Class::Plt } else { Class::Copy };
        let request = Request::of(object, entry.index(), class).ok();
        let provider = request.and_then(|request| request.resolve(graph.visible_to(object.id)));
        Import {
            symbol: Symbol::new(&entry, spelling),
            kind: kind_of(&entry),
            weak: entry.is_weak(),
            library: provider.map(|found| library_name(found.object)),
        }
    };
    let entries = (1..count).map_while(|index| Definition::at(object, index).ok());
    let foreign = entries.filter(|it| !it.is_private() && (it.is_undefined() || copies.contains(&it.index())));
    let mut imports: Vec<_> = foreign.map(import).collect();
    imports.sort_by(|one, other| (&one.library, &one.symbol.symbol).cmp(&(&other.library, &other.symbol.symbol)));
    imports
}

impl Row for Import {
    const HEADING: &str = "from                      kind      symbol";

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.library {
            Some(library) => write!(out, "{library:24}")?,
            None if self.weak => write!(out, "{:24}", "absent")?,
            None => write!(out, "{:24}", paint(FAULT, "missing"))?,
        }
        writeln!(out, "  {:10}{}{}", self.kind, self.symbol, if self.weak { "  (weak)" } else { "" })
    }
}
