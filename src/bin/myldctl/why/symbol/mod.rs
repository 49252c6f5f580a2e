//! Who uses a symbol, who provides it, and which definitions that one overrides.

mod source_name;

use std::collections::BTreeMap;
use std::io::{self, Write};

use goblin::elf64::sym::{STT_FUNC, st_type};
use myld::bind::{Class, Definition, Request};
use myld::elf::versions::HIDDEN;
use myld::explain::versions;
use serde::Serialize;

use self::source_name::SourceName;
use super::Use;
use crate::inspect::Inspection;
use crate::output::{FAINT, FAULT, GOOD, Name, STRONG, WARNING, paint};

#[derive(Serialize)]
pub struct Answer {
    name: Name,
    demangled: Name,
    /// In the order in which they are looked at.
    definitions: Vec<Provided>,
    /// The users that get no definition.
    unbound: Vec<Unbound>,
}

#[derive(Serialize)]
struct Provided {
    path: Name,
    kind: &'static str,
    weak: bool,
    version: Option<Name>,
    default_version: bool,
    used_by: Vec<Name>,
    /// The program, if it takes a copy of this variable for everyone to use.
    copied_by: Option<Name>,
    overrides: Vec<Name>,
    overridden_by: Option<Name>,
}

#[derive(Serialize)]
struct Unbound {
    path: Name,
    weak: bool,
}

/// The definitions and uses of one name.
#[derive(Default)]
struct Mentions<'a> {
    definitions: Vec<Definition<'a>>,
    /// Each with the entry in its user's symbol table.
    uses: Vec<(Use, Definition<'a>)>,
}

pub fn answers(inspection: &Inspection, wanted: &[u8], uses: &[Use]) -> Vec<Answer> {
    // nm and readelf print a version after the name. All versions are shown.
    let wanted = wanted.split(|&byte| byte == b'@').next().unwrap_or_default();
    let mut found = mentions(inspection, uses, |name| name == wanted);
    if let Some(source) = str::from_utf8(wanted).ok().filter(|_| found.is_empty()).map(SourceName::new) {
        found = mentions(inspection, uses, |name| source.matches(name));
    }
    found.into_iter().map(|(name, mentions)| mentions.answer(name)).collect()
}

fn mentions<'a>(
    inspection: &'a Inspection,
    uses: &[Use],
    matches: impl Fn(&[u8]) -> bool,
) -> BTreeMap<&'a [u8], Mentions<'a>> {
    let mut found = BTreeMap::<_, Mentions>::new();
    for object in inspection.objects() {
        let all = object.tables().hashed_symbols().map(|(_, symbol)| Definition { object, symbol });
        for definition in all.filter(|it| it.defines(Class::Address) && !it.is_private() && matches(it.name())) {
            found.entry(definition.name()).or_default().definitions.push(definition);
        }
    }
    let references =
        uses.iter().filter_map(|&it| Some((it, Definition::at(inspection.graph().object(it.user), it.index).ok()?)));
    for (used, reference) in references.filter(|(_, it)| !it.is_private() && matches(it.name())) {
        found.entry(reference.name()).or_default().uses.push((used, reference));
    }
    found
}

impl<'a> Mentions<'a> {
    fn answer(&self, name: &[u8]) -> Answer {
        let unbound = self.uses.iter().filter(|(used, _)| used.definition.is_none());
        let unbound = unbound.map(|(_, it)| Unbound { path: Name::of(it.object.path()), weak: it.is_weak() });
        Answer {
            name: Name::of(name),
            demangled: Name::demangled(name),
            definitions: (0..self.definitions.len()).map(|position| self.provided(position)).collect(),
            unbound: unbound.collect(),
        }
    }

    fn provided(&self, position: usize) -> Provided {
        let (definition, path) = (&self.definitions[position], |it: &Definition| Name::of(it.object.path()));
        let users = |is_copy| self.uses_of(definition).filter(move |it| it.0.is_copy == is_copy).map(|it| path(&it.1));
        let (earlier, later) = self.definitions.split_at(position);
        let mut overrides: Vec<Name> = later.iter().filter(|it| self.overrides(definition, it)).map(path).collect();
        overrides.dedup();
        Provided {
            path: path(definition),
            kind: kind(definition),
            weak: definition.is_weak(),
            version: definition.version().map(|version| Name::of(versions::name(definition.object, version))),
            default_version: definition.version_index().is_none_or(|index| index & HIDDEN == 0),
            used_by: users(false).collect(),
            copied_by: users(true).next(),
            overrides,
            overridden_by: earlier.iter().find(|it| self.overrides(it, definition)).map(path),
        }
    }

    fn uses_of(&self, definition: &Definition) -> impl Iterator<Item = &(Use, Definition<'a>)> {
        let key = Some((definition.object.id, definition.index()));
        self.uses.iter().filter(move |(used, _)| used.definition == key)
    }

    /// Whether a lookup that ends at `first`, by one of its users or by dlsym, would otherwise have taken `later`.
    fn overrides(&self, first: &Definition<'a>, later: &Definition<'a>) -> bool {
        let takes = |request: &Request<'a>, it: &Definition<'a>| {
            request.within(it.object).is_some_and(|found| found.index() == it.index())
        };
        let by_users =
            self.uses_of(first).filter_map(|(_, it)| Request::of(it.object, it.index(), Class::Address).ok());
        let mut requests = by_users.chain([Request::named(first.name(), None)]);
        first.object.id != later.object.id
            && !first.is_undefined()
            && requests.any(|request| takes(&request, first) && takes(&request, later))
    }
}

fn kind(definition: &Definition) -> &'static str {
    match st_type(definition.symbol.st_info) {
        _ if definition.is_undefined() => "PLT entry that stands for the function's address",
        _ if definition.is_indirect() => "indirect function",
        _ if definition.is_thread_local() => "thread-local variable",
        STT_FUNC => "function",
        _ => "variable",
    }
}

impl Answer {
    pub fn write(&self, out: &mut dyn Write, most_users: usize) -> io::Result<()> {
        let stored = if self.name == self.demangled { String::new() } else { format!("  {}", self.name) };
        writeln!(out, "{}{}", paint(STRONG, &self.demangled), paint(FAINT, stored))?;
        self.definitions.iter().try_for_each(|definition| definition.write(out, most_users))?;
        for Unbound { path, weak } in &self.unbound {
            let (style, words) = if *weak { (FAINT, "null, as a weak symbol, in") } else { (FAULT, "undefined in") };
            writeln!(out, "  {} {path}", paint(style, words))?;
        }
        Ok(())
    }
}

impl Provided {
    fn write(&self, out: &mut dyn Write, most_users: usize) -> io::Result<()> {
        let (weak, old) = (if self.weak { "weak " } else { "" }, if self.default_version { "" } else { "old " });
        let version = self.version.as_ref().map_or(String::new(), |version| format!(", {old}version {version}"));
        let verb = if self.used_by.is_empty() { paint(FAINT, "defined in") } else { paint(GOOD, "provided by") };
        writeln!(out, "  {verb} {} ({weak}{}{version})", self.path, self.kind)?;
        self.overridden_by.iter().try_for_each(|path| writeln!(out, "    overridden by {path}"))?;
        self.overrides.iter().try_for_each(|path| writeln!(out, "    {} {path}", paint(WARNING, "overrides")))?;
        self.copied_by.iter().try_for_each(|path| writeln!(out, "    its first value is copied into {path}"))?;
        self.used_by.iter().take(most_users).try_for_each(|path| writeln!(out, "    used by {path}"))?;
        match self.used_by.len().saturating_sub(most_users) {
            0 => Ok(()),
            more => writeln!(out, "    and by {more} more; --all lists them"),
        }
    }
}
