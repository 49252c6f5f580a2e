//! Which of two copies of a library is the newer. Few state their release, so this goes by what they export.

use core::cmp::Ordering;
use core::ops::Range;

use crate::bind::{Class, Request};
use crate::elf::relocations::symbol_of;
use crate::graph::offers_version;
use crate::object::{Object, Role};
use crate::search::ld_cache::compare_names;
use crate::sys::file::FileSystem;
use crate::text::split_path;

/// Mesa's drivers share private structures with these, whose exports stay the same from release to release.
const PARTS_OF_MESA: [&[u8]; 2] = [b"libgbm.so.1", b"libglapi.so.0"];

/// How the host's copy compares with the bundle's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    NotNewer,
    /// It has gained symbols, but has also dropped some, or has a lower number.
    Diverged,
    Newer,
}

pub fn age(name: &[u8], hosts: &Object, bundled: &Object, files: &FileSystem) -> Age {
    if !has_versions_of(hosts, bundled) {
        return Age::NotNewer;
    }
    match (exports_beyond(hosts, bundled), exports_beyond(bundled, hosts), by_number(name, hosts, bundled, files)) {
        (true, false, Ordering::Equal | Ordering::Greater) | (false, false, Ordering::Greater) => Age::Newer,
        (false, false, Ordering::Equal) if PARTS_OF_MESA.contains(&name) => Age::Newer,
        (true, ..) => Age::Diverged,
        (false, ..) => Age::NotNewer,
    }
}

pub fn is_same_build(one: &Object, other: &Object) -> bool {
    one.source.stamp == other.source.stamp || one.build_id().is_some_and(|id| other.build_id() == Some(id))
}

/// By the names of the files, as in `libz.so.1.3.1`. One that is only the soname says nothing.
fn by_number(name: &[u8], one: &Object, other: &Object, files: &FileSystem) -> Ordering {
    let real_path = |copy: &Object| files.real_path(copy.path()).filter(|path| split_path(path).1 != name);
    let paths = real_path(one).zip(real_path(other));
    paths.map_or(Ordering::Equal, |(one, other)| compare_names(split_path(&one).1, split_path(&other).1))
}

/// Whether `library` defines every symbol version that `other` does.
pub fn has_versions_of(library: &Object, other: &Object) -> bool {
    let defined = other.versions().map_or(&[][..], |versions| &versions.defined);
    defined.iter().all(|version| version.is_base() || offers_version(library, other, version) == Some(true))
}

/// Weak symbols do not count: a compiler leaves or inlines those of C++ as it likes.
fn exports_beyond(library: &Object, other: &Object) -> bool {
    tells_apart(library, library.tables().hash.symbols(), library, other)
}

/// Whether `user` imports a symbol or a version that `library` has, and `other` lacks.
pub fn needs_beyond(user: &Object, library: &Object, other: &Object) -> bool {
    let versions = user.versions().map_or(&[][..], |versions| &versions.needed);
    let lacks_version = versions.iter().any(|version| {
        let is_offered = |copy| offers_version(copy, user, version) == Some(true);
        let is_asked = || user.tables().string(version.file.into()).ok() == library.soname();
        !version.is_weak() && is_asked() && is_offered(library) && !is_offered(other)
    });
    lacks_version || tells_apart(user, 1..end_of_imports(user), library, other)
}

/// A library's imports come before the symbols of its GNU hash table, if that has any. A program's copies do not.
fn end_of_imports(user: &Object) -> u32 {
    let tables = user.tables();
    if user.role == Role::Library && tables.hash.first_symbol() > 1 {
        return tables.hash.first_symbol();
    }
    tables.relocations.iter().chain(tables.plt_relocations).map(symbol_of).fold(0, u32::max).saturating_add(1)
}

/// Whether one of these symbols of `user` is defined by `library` and not by `other`.
#[inline(never)]
fn tells_apart(user: &Object, mut symbols: Range<u32>, library: &Object, other: &Object) -> bool {
    symbols.any(|index| {
        let request = Request::of(user, index, Class::Address).ok().filter(|request| !request.is_weak());
        request.is_some_and(|request| request.within(library).is_some() && request.within(other).is_none())
    })
}
