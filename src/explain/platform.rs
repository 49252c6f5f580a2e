//! Files that were built for another C library or system, as told by the names that they ask for.

use super::cxx::contains;
use super::exports::{needed, short_name};
use super::{Blame, Explainer, Notes};
use crate::glibc::library;
use crate::object::Object;
use crate::text::{items, split_path};
use crate::{arch, text};

/// A name, or with `*` its beginning.
const NAMES: &str = "\
    musl (as on Alpine Linux)=libc.musl-* ld-musl-*
    Android=libandroid.so libc++_shared.so libjnigraphics.so libOpenSLES.so libaaudio.so libmediandk.so \
        libnativewindow.so libbinder_ndk.so ld-android.so linker64
    uClibc=libc.so.0 libuClibc* ld-uClibc* ld64-uClibc*
    FreeBSD=libc.so.7 libthr.so.3 ld-elf.so.1
    NetBSD=libc.so.12 ld.elf_so
    Solaris or illumos=libc.so.1";
/// Android has these too, but so may a project for Linux.
const ANDROID_TOO: [&[u8]; 4] = [b"liblog.so", b"libm.so", b"libdl.so", b"libstdc++.so"];

fn platform_of(name: &[u8]) -> Option<&'static str> {
    let matches = |pattern: &[u8]| pattern.strip_suffix(b"*").map_or(name == pattern, |start| name.starts_with(start));
    let mut lines = NAMES.lines().filter_map(|line| line.trim_start().split_once('='));
    lines.find(|(_, patterns)| items(patterns.as_bytes(), b" ").any(matches)).map(|(platform, _)| platform)
}

/// The platform that `needer` was built for, and the name that shows it.
fn evidence(needer: &Object) -> Option<(&'static str, &[u8])> {
    let names = || needed(needer).chain(needer.interpreter()).map(|name| split_path(name).1);
    let unmistakable = names().find_map(|name| Some((platform_of(name)?, name)));
    let has_glibc = names().any(|name| name == library::SONAME);
    let android = names().find(|name| ANDROID_TOO.contains(name));
    // musl is one file, so it has no libm.so.
    let by_libc = || match names().find(|&name| name == b"libc.so") {
        Some(name) if android.is_some() => Some(("Android", name)),
        Some(name) => Some(("musl or Android", name)),
        None => android.filter(|&name| name == ANDROID_TOO[0]).map(|name| ("Android", name)),
    };
    unmistakable.or_else(|| by_libc().filter(|_| !has_glibc))
}

impl Explainer<'_> {
    /// `needer` cannot have a library. Returns whether that is because it was not built for this system.
    pub fn explain_platform(&mut self, needer: &Object, notes: &mut Notes) -> bool {
        let graph = self.graph;
        let is_missing = |it: &(&str, &[u8])| graph.find_name(needer.namespace, it.1).is_none();
        // A file may lack thousands of libraries.
        let known =
            self.platforms.entry(needer.id).or_insert_with(|| evidence(graph.object(needer.id)).filter(is_missing));
        let Some((platform, name)) = *known else { return false };
        notes.tell(text![short_name(needer), " was built for ", platform, ", not for glibc: it asks for ", name]);
        notes.blame(Blame::Platform, platform.as_bytes());
        let is_pythons = [&b"-packages/"[..], b".cpython-", b".abi3."].iter().any(|it| contains(needer.path(), it));
        let wheel = is_pythons.then_some(" (a manylinux wheel)");
        notes.advise(text![
            "install its build for ",
            arch::machine().name,
            " Linux with glibc",
            wheel,
            ", or build it here"
        ]);
        true
    }
}

/// For a missing library of a file that uses glibc all the same.
pub fn hint(file: &[u8], notes: &mut Notes) {
    let whose = match split_path(file).1 {
        b"liblog.so" => "Android's logging library has",
        b"libc.so" => "the C libraries of musl and Android have",
        _ => return,
    };
    notes.tell(text![
        whose,
        " that name: in place of a file that was built for such a system, install the build for glibc"
    ]);
}
