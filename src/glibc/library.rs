//! Recognising libc.so.6, before any of its code runs.

use super::profile::{self, BUILT_IN, Profile, Unsupported};
use crate::bind::{Class, Request};
use crate::elf::{Contents, Span};
use crate::error::{Cause, Error, Result};
use crate::object::Object;
use crate::text;
use crate::text::Text;

pub const SONAME: &[u8] = b"libc.so.6";

/// Accepts a libc if a profile describes it and `loader` defines all that it imports.
pub fn identify(libc: &Object, loader: Option<&Object>, extra: Option<&'static Profile>) -> Result<&'static Profile> {
    let unsupported = |details| Error::of(libc, Cause::UnsupportedLibc(details));
    let symbol_bytes = |name: &[u8]| {
        let symbol = Request::named(name, None).within(libc)?.symbol;
        libc.bytes(Span { start: symbol.st_value, size: symbol.st_size })
    };
    let profile = profile::identify(&symbol_bytes, extra).map_err(|why| unsupported(describe(why, libc)))?;
    let imports =
        (1..libc.tables().hash.first_symbol()).filter_map(|index| Request::of(libc, index, Class::Address).ok());
    let mut required = imports.filter(|import| import.reference.is_some_and(|it| it.is_undefined() && !it.is_weak()));
    match loader.and_then(|loader| required.find(|import| import.within(loader).is_none())) {
        Some(import) => Err(unsupported(text!["it needs ", import.name(), " from its loader"])),
        None => Ok(profile),
    }
}

#[cold]
#[inline(never)]
fn describe(why: Unsupported, libc: &Object) -> Text {
    let newest = newest_version(libc).filter(|_| why == Unsupported::TooOld);
    text![format_args!("{why}"), newest.map(|name| text![" (its versions end at ", name, ")"])]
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
