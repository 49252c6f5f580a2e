//! What the names of libraries and of symbol versions say about releases.

use alloc::vec::Vec;
use core::cmp::Ordering;

use super::exports::referenced;
use crate::bind::Request;
use crate::elf::versions::Version;
use crate::elf::{Contents, Span};
use crate::graph::Graph;
use crate::object::{NamespaceId, Object};
use crate::text::{items, until_nul};

pub fn name<'a>(object: &'a Object, version: &Version) -> &'a [u8] {
    object.tables().string(version.name.into()).unwrap_or_default()
}

pub fn defined(object: &Object) -> impl Iterator<Item = &[u8]> {
    let all = object.versions().map_or(&[][..], |versions| &versions.defined);
    all.iter().filter(|version| !version.is_base()).map(|version| name(object, version))
}

fn needed(user: &Object) -> &[Version] {
    user.versions().map_or(&[], |versions| &versions.needed)
}

/// The name of the library in which `user` expects a version.
pub fn library_for<'a>(user: &'a Object, version: &[u8]) -> Option<&'a [u8]> {
    let need = needed(user).iter().find(|need| name(user, need) == version)?;
    user.tables().string(need.file.into()).ok()
}

/// Each version that `user` insists on, after the name of its library.
pub fn demanded(user: &Object) -> impl Iterator<Item = (&[u8], &[u8])> {
    let strong = needed(user).iter().filter(|need| !need.is_weak());
    strong.map(|need| (user.tables().string(need.file.into()).unwrap_or_default(), name(user, need)))
}

/// The symbols that `user` imports in one version.
#[cold]
pub fn symbols_needing<'a>(user: &'a Object, version: &[u8]) -> Vec<&'a [u8]> {
    let mut symbols = Vec::new();
    for symbol in referenced(user) {
        if symbol.version().is_some_and(|it| it.file != 0 && name(user, it) == version)
            && !symbols.contains(&symbol.name())
        {
            symbols.push(symbol.name());
        }
    }
    symbols
}

/// `GLIBCXX_3.4.30` as `GLIBCXX_` and `3.4.30`.
pub fn split(version: &[u8]) -> (&[u8], &[u8]) {
    let digits = version.iter().rev().take_while(|byte| byte.is_ascii_digit() || **byte == b'.').count();
    version.split_at(version.len() - digits)
}

/// Orders versions by the numbers that they end in.
pub fn compare(one: &[u8], other: &[u8]) -> Ordering {
    let numbers = |version| items(split(version).1, b".").map(|digits| (digits.len(), digits));
    numbers(one).cmp(numbers(other))
}

pub fn newest<'a>(versions: impl Iterator<Item = &'a [u8]>) -> Option<&'a [u8]> {
    versions.max_by(|one, other| compare(one, other))
}

/// The first release of glibc that has a version, if it is one of glibc's.
pub fn glibc_release(version: &[u8]) -> Option<&[u8]> {
    match split(version) {
        (b"GLIBC_", number) => Some(number),
        _ => abi_mark(version).map(|mark| mark.release.as_bytes()),
    }
}

/// A version without symbols, by which the link editor asks for a feature or a mend of the loader.
pub struct AbiMark {
    /// The first release that came out with it.
    release: &'static str,
    pub found_in: &'static str,
    /// The option of the compiler that does without it.
    pub avoided_by: Option<&'static str>,
}

pub fn abi_mark(version: &[u8]) -> Option<AbiMark> {
    const UPDATES: &str = "2.43, and in updates of 2.42 and of some older releases";
    let (release, found_in, avoided_by) = match version.strip_prefix(b"GLIBC_ABI_")? {
        b"DT_RELR" => ("2.36", "2.36 and later", Some("-Wl,-z,nopack-relative-relocs")),
        b"DT_X86_64_PLT" => ("2.43", UPDATES, Some("-Wl,-z,nomark-plt")),
        b"GNU2_TLS" => ("2.43", UPDATES, Some("-mtls-dialect=gnu")),
        b"GNU_TLS" => ("2.43", UPDATES, None),
        _ => return None,
    };
    Some(AbiMark { release, found_in, avoided_by })
}

/// The oldest glibc that has all the versions that `user` insists on.
pub fn glibc_needed(user: &Object) -> Option<&[u8]> {
    newest(demanded(user).filter_map(|(_, version)| glibc_release(version)))
}

/// The release of the loaded libc. Not every release adds a version, so the text for debuggers is asked first.
pub fn glibc_present(graph: &Graph) -> Option<&[u8]> {
    let libc = &*graph.find_name(NamespaceId::BASE, b"libc.so.6")?.object;
    let stated = Request::named(b"__nptl_version", None).within(libc).map(|found| found.symbol);
    let stated = stated.and_then(|symbol| libc.bytes(Span { start: symbol.st_value, size: symbol.st_size }));
    // An update may bring a later release's marks, so only the numbers count.
    let numbers = defined(libc).map(split).filter_map(|(family, number)| (family == b"GLIBC_").then_some(number));
    stated.map(until_nul).or_else(|| banner_release(libc)).or_else(|| newest(numbers))
}

/// Before 2.34 the release is only in the text that libc prints when it is run.
fn banner_release(libc: &Object) -> Option<&[u8]> {
    const BEFORE: &[u8] = b" release version ";
    libc.layout().segments.iter().filter_map(|segment| libc.bytes(segment.stored())).find_map(|bytes| {
        let rest = &bytes[bytes.windows(BEFORE.len()).position(|window| window == BEFORE)? + BEFORE.len()..];
        let number = &rest[..rest.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b'.').count()];
        Some(number.strip_suffix(b".").unwrap_or(number)).filter(|number| !number.is_empty())
    })
}

/// A library's name up to its `.so`.
pub fn library_stem(name: &[u8]) -> Option<&[u8]> {
    (0..name.len()).find(|&at| is_library_suffix(&name[at..])).map(|at| &name[..at])
}

pub(super) fn is_library_suffix(rest: &[u8]) -> bool {
    matches!(rest.strip_prefix(b".so"), Some([] | [b'.', b'0'..=b'9', ..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_by_number() {
        let versions = ["GLIBC_2.9", "GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_PRIVATE"].map(str::as_bytes);
        assert_eq!(newest(versions.into_iter()), Some(&b"GLIBC_2.34"[..]));
        assert_eq!(compare(b"V_3.4", b"V_3.4.1"), Ordering::Less);
    }

    #[test]
    fn only_glibcs_versions_name_its_releases() {
        assert_eq!(glibc_release(b"GLIBC_2.2.5"), Some(&b"2.2.5"[..]));
        assert_eq!(glibc_release(b"GLIBC_ABI_DT_RELR"), Some(&b"2.36"[..]));
        assert_eq!(glibc_release(b"GLIBC_ABI_GNU2_TLS"), Some(&b"2.43"[..]));
        assert_eq!(glibc_release(b"GLIBCXX_3.4"), None);
        assert_eq!(glibc_release(b"GLIBC_PRIVATE"), None);
    }
}
