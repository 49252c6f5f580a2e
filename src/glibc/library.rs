//! Recognising libc.so.6, before any of its code runs.

use core::cell::{Cell, LazyCell};

use super::profile::learned::{self, Reader};
use super::profile::{self, BUILT_IN, BuildId, Evidence, OwnLoader, Profile, Unsupported};
use crate::bind::{Class, Request};
use crate::elf::{Contents, Span};
use crate::error::{Cause, Error, Result};
use crate::object::Object;
use crate::text;
use crate::text::Text;

pub const SONAME: &[u8] = b"libc.so.6";

/// Where profiles come from, besides the loader itself.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    /// Tried before the built-in ones.
    pub extra: Option<&'static Profile>,
    pub learned: Reader<'a>,
    pub sets_tunables: bool,
}

/// Accepts a libc if a profile describes it and `loader` defines all that it imports.
pub fn identify(libc: &Object, loader: Option<&Object>, sources: &Sources) -> Result<&'static Profile> {
    let unsupported = |details| Error::of(libc, Cause::UnsupportedLibc(details));
    let lacks_numbering = Cell::new(false);
    let numbering = LazyCell::new(|| {
        let own_loader = OwnLoader::of(libc.path());
        lacks_numbering.set(own_loader.is_none());
        own_loader.map(|loader| loader.numbering())
    });
    let evidence = Evidence {
        symbol_bytes: &|name| symbol_bytes(libc, name),
        build_id: libc.build_id().map(BuildId::of),
        numbering: &|| *numbering,
        sets_tunables: sources.sets_tunables,
    };
    let profile = profile::identify(&evidence, sources.extra)
        .or_else(|why| find_learned(libc, &evidence, &sources.learned, why))
        .map_err(unsupported)?;
    // libc's own loader may be hidden, as under `myldctl run`. If libc has been learned, that file may have said no.
    let is_unconfirmed =
        lacks_numbering.get() && !profile.is_tied && !sources.extra.is_some_and(|it| core::ptr::eq(it, profile));
    let learned = || read_learned(libc, &evidence, &sources.learned).ok();
    let profile = is_unconfirmed.then(learned).flatten().unwrap_or(profile);
    let imports =
        (1..libc.tables().hash.first_symbol()).filter_map(|index| Request::of(libc, index, Class::Address).ok());
    let mut required = imports.filter(|import| import.reference.is_some_and(|it| it.is_undefined() && !it.is_weak()));
    match loader.and_then(|loader| required.find(|import| import.within(loader).is_none())) {
        Some(import) => Err(unsupported(text!["it needs ", import.name(), " from its loader"])),
        None => Ok(profile),
    }
}

/// The contents of a symbol that `libc` defines.
pub fn symbol_bytes<'a>(libc: &'a Object, name: &[u8]) -> Option<&'a [u8]> {
    let symbol = Request::named(name, None).within(libc)?.symbol;
    libc.bytes(Span { start: symbol.st_value, size: symbol.st_size })
}

#[cold]
fn find_learned(
    libc: &Object,
    evidence: &Evidence,
    reader: &Reader,
    why: Unsupported,
) -> Result<&'static Profile, Text> {
    if why == Unsupported::TooOld {
        let newest = newest_version(libc).map(|name| text![" (its versions end at ", name, ")"]);
        return Err(text![format_args!("{why}"), newest]);
    }
    read_learned(libc, evidence, reader)
        .map_err(|faults| text![format_args!("{why}"), " (", faults, "run `myldctl learn --libc ", libc.path(), "`)"])
}

/// An error says which files were ignored, if any.
#[cold]
fn read_learned(libc: &Object, evidence: &Evidence, reader: &Reader) -> Result<&'static Profile, Text> {
    let name = learned::file_name(libc.build_id().ok_or_else(Text::new)?);
    let found = reader.find(&name, |profile| profile.is_learned_from(evidence));
    found
        .map(|found| found.profile)
        .map_err(|faults| faults.iter().flat_map(|(path, fault)| text![path, " is ignored: ", fault, "; "]).collect())
}

/// All that tells one old glibc from another without running it.
fn newest_version(libc: &Object) -> Option<&[u8]> {
    let names = libc.versions().ok()?.defined.iter().filter_map(|it| libc.tables().string(it.name.into()).ok());
    names.rev().find(|name| name.starts_with(b"GLIBC_2."))
}

/// The profile that serves until a libc is known.
pub fn default_profile() -> &'static Profile {
    &BUILT_IN[0]
}
