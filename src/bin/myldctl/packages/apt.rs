//! What apt's local lists tell of libraries. Only apt-file fetches the lists of files, so most systems have just the
//! names of the packages.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};

use myld::arch::machine::machine;
use myld::explain::versions::library_stem;
use myld::sys::file::{FileSystem, READ, names_in};
use myld::sys::view::FileView;
use myld::text;
use myld::text::{Text, items, join_path, split_path};
use rustix::fs::OFlags;

use crate::compression::decompressed;

const LISTS: &[u8] = b"/var/lib/apt/lists";
/// dpkg keeps `PACKAGE.list` or `PACKAGE:ARCHITECTURE.list` here.
const INSTALLED: &[u8] = b"/var/lib/dpkg/info";
/// Of one list, once it is decompressed.
const MOST_BYTES: u64 = 2 << 30;
const LONGEST_LINE: u64 = 1 << 20;

pub struct Package {
    pub name: Text,
    pub evidence: Evidence,
    pub is_installed: bool,
}

/// Weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// The package provides the name that the library's own would have.
    Provided,
    /// It has that name.
    Named,
    /// It has the file.
    Listed,
}

/// By library.
#[derive(Default)]
struct Matches(HashMap<Text, Package>);

pub fn packages_of(files: &FileSystem, mut libraries: HashSet<Text>) -> HashMap<Text, Package> {
    let mut matches = Matches::default();
    read_lists(files, b"Contents", |line| matches.note_file(line, &libraries));
    libraries.retain(|library| !matches.0.contains_key(library));
    let names = libraries.iter().flat_map(|it| usual_names(it).into_iter().map(move |name| (name, it.as_slice())));
    let (names, mut package): (HashMap<Text, &[u8]>, _) = (names.collect(), Text::new());
    if !names.is_empty() {
        read_lists(files, b"Packages", |line| matches.note_field(line, &mut package, &names));
    }
    let installed = if matches.0.is_empty() { Vec::new() } else { entries(files, INSTALLED) };
    for package in matches.0.values_mut() {
        let mut rests = installed.iter().filter_map(|entry| entry.strip_prefix(package.name.as_slice()));
        package.is_installed = rests.any(|rest| rest == b".list" || rest.starts_with(b":"));
    }
    matches.0
}

impl Matches {
    fn note(&mut self, library: &[u8], package: &[u8], evidence: Evidence) {
        // The name goes into a command, where it must not pass for an option.
        let is_name = package.first().is_some_and(u8::is_ascii_alphanumeric);
        if is_name && self.0.get(library).is_none_or(|known| known.evidence < evidence) {
            self.0.insert(library.to_vec(), Package { name: package.to_vec(), evidence, is_installed: false });
        }
    }

    /// A line such as `usr/lib/libz.so.1  libs/zlib1g,libs/other`.
    fn note_file(&mut self, line: &[u8], libraries: &HashSet<Text>) {
        let line = line.strip_prefix(b"usr/").unwrap_or(line);
        if !line.starts_with(b"lib") {
            return;
        }
        let mut words = items(line, b" \t,").filter(|word| !word.is_empty());
        let (folder, name) = split_path(words.next().unwrap_or_default());
        if [b"lib", machine().multiarch_folders.0].contains(&folder) && libraries.contains(name) {
            self.note(name, split_path(words.next().unwrap_or_default()).1, Evidence::Listed);
        }
    }

    /// A line of the paragraph on `package`, or the first of the next. `names` leads from a package to its library.
    fn note_field(&mut self, line: &[u8], package: &mut Text, names: &HashMap<Text, &[u8]>) {
        if let Some(name) = line.strip_prefix(b"Package: ") {
            name.clone_into(package);
            names.get(name).into_iter().for_each(|library| self.note(library, package, Evidence::Named));
        } else if let Some(provided) = line.strip_prefix(b"Provides: ") {
            let libraries = items(provided, b", ").filter_map(|name| names.get(name));
            libraries.for_each(|library| self.note(library, package, Evidence::Provided));
        }
    }
}

/// Debian names a library's package after its soname, and adds a suffix when the ABI changes and the soname does not.
fn usual_names(library: &[u8]) -> Vec<Text> {
    let library: Text =
        library.iter().map(|&byte| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() }).collect();
    let Some(stem) = library_stem(&library) else { return Vec::new() };
    let version = library.get(stem.len() + ".so.".len()..);
    let ends_in_digit = stem.last().is_some_and(u8::is_ascii_digit);
    if version.is_none() && !ends_in_digit {
        return Vec::new();
    }
    // `libglib-2.0.so.0` is in `libglib2.0-0`.
    let hyphen = stem.windows(2).rposition(|pair| pair[0] == b'-' && pair[1].is_ascii_digit());
    let stems = [stem.to_vec()].into_iter().chain(hyphen.map(|at| text![stem[..at], stem[at + 1..]]));
    let names = stems.map(|stem| text![stem, version.map(|version| text![ends_in_digit.then_some("-"), version])]);
    names.flat_map(|name| ["", "t64", "v5"].map(|suffix| text![name, suffix])).collect()
}

fn entries(files: &FileSystem, folder: &[u8]) -> Vec<Text> {
    files.open_with(folder, READ | OFlags::DIRECTORY).and_then(names_in).unwrap_or_default()
}

/// A list is named after its address, with `_` for `/`: `HOST_dists_SUITE_main_Contents-all.lz4`.
fn read_lists(files: &FileSystem, kind: &[u8], mut each_line: impl FnMut(&[u8])) {
    let mut names = entries(files, LISTS);
    names.sort();
    for name in names {
        let own = items(&name, b"_").last().unwrap_or_default();
        if own.starts_with(kind) {
            let suffix = &own[own.iter().position(|&byte| byte == b'.').unwrap_or(own.len())..];
            read_list(files, &join_path(LISTS, &name), suffix, &mut each_line);
        }
    }
}

/// A list that is damaged counts as far as it can be read.
fn read_list(files: &FileSystem, path: &[u8], suffix: &[u8], mut each_line: impl FnMut(&[u8])) {
    let Ok(stored) = files.open(path).and_then(|file| FileView::whole(&file)) else { return };
    let Ok(Some(list)) = decompressed(stored.bytes(), suffix) else { return };
    let (mut list, mut line) = (BufReader::with_capacity(64 << 10, list.take(MOST_BYTES)), Text::new());
    while list.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        each_line(line.trim_ascii_end());
        line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_named_after_its_soname() {
        for (library, package) in [
            ("libssl.so.3", "libssl3t64"),
            ("libGL.so.1", "libgl1"),
            ("libpng16.so.16", "libpng16-16"),
            ("libglib-2.0.so.0", "libglib2.0-0"),
            ("libboost_regex.so.1.74.0", "libboost-regex1.74.0"),
            ("libdb-5.3.so", "libdb5.3"),
        ] {
            assert!(usual_names(library.as_bytes()).contains(&text![package]), "{library}");
        }
        assert!(usual_names(b"libz.so").is_empty());
    }
}
