//! A symbol that nothing has, under any name: which object should have had it?

use alloc::vec::Vec;

use goblin::elf64::sym::{STT_FUNC, st_type};

use super::cxx::{self, Dialect};
use super::exports::{self, exported, short_name};
use super::notes::enumerate;
use super::paths::import_name;
use super::{Blame, Explainer, Notes};
use crate::bind::Request;
use crate::object::{Object, ObjectId};
use crate::text;
use crate::text::Text;

/// Each is a pass over all exports. So a symbol goes with an earlier one that has the same first word.
const MOST_WORDS: usize = 64;
const MANY_NAMES: usize = 50;
/// All but the first became part of libc in 2.34.
const PARTS_OF_GLIBC: &str = "libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1 libutil.so.1";

impl<'a> Explainer<'a> {
    pub(super) fn explain_owner(&mut self, user: &Object, name: &[u8], notes: &mut Notes) {
        let mut others = self.others_in_scope(user);
        if cxx::is_of_runtime(name) && explain_runtime(user, name, &others, notes) {
            return;
        }
        if let Some(part) = self.part_of_glibc(user, name) {
            notes.tell(text!["it is in ", part, ", which ", short_name(user), " is not linked to"]);
            notes.blame(Blame::NotLinked, &text![part]);
            let flag = part.trim_start_matches("lib").split('.').next();
            return notes.advise(text!["link ", short_name(user), " with -l", flag]);
        }
        others.retain(|other| !exports::is_runtime(other));
        let linked = self.dependencies(user.id);
        let is_plugin = !self.graph[user.id].loaded_at_launch;
        let is_host =
            |other: &&Object| is_plugin && self.graph[other.id].loaded_at_launch && !linked.contains(other.id);
        let libraries: Vec<&Object> =
            others.iter().copied().filter(|other| self.graph[user.id].needs.contains(&other.id)).collect();
        let hosts: Vec<&Object> = others.iter().copied().filter(is_host).collect();

        let likely_provider = self.likely_provider(user, name, hosts.iter().chain(&libraries).copied());
        let serving = hosts.iter().find_map(|&host| Some((host, taken_from(host, user)?)));
        let exporting = || hosts.iter().copied().find(|host| host.id == ObjectId::PROGRAM && exports_functions(host));
        let last_resort = || match serving {
            Some((host, taken)) => Some(host).filter(|host| !keeps_to_prefix(host, taken)),
            None => exporting(),
        };
        let ours = short_name(user);
        match likely_provider.or_else(|| libraries.is_empty().then(last_resort).flatten()) {
            Some(host) if !linked.contains(host.id) => {
                let program = self.path(self.graph.program());
                let through = (host.id != ObjectId::PROGRAM).then(|| text![" (through ", self.path(host), ")"]);
                notes.tell(text!["the host program ", program, through, " should provide it, and does not"]);
                let or_else = likely_provider.is_none().then_some(", or was not linked to a library that it needs");
                notes.tell(text!["so ", ours, " was built for another version of the host", or_else]);
                notes.blame(Blame::Release, &self.path(host));
                let program = short_name(self.graph.program());
                notes.advise(text![
                    "use a build of ",
                    import_name(user.path()),
                    " for this version of ",
                    program,
                    ", or rebuild it"
                ]);
            }
            Some(library) => {
                notes.tell(text![self.introduce(library), " has names like it, but not this one"]);
                notes.tell(text!["so ", ours, " was probably built for another version of ", short_name(library)]);
                notes.blame(Blame::Release, &self.path(library));
                notes.advise(exports::matching_release(user, library));
            }
            None if libraries.is_empty() && serving.is_some() => {
                notes.tell(text!["no loaded library has it, and ", ours, " is linked to none of its own"]);
                if name.starts_with(b"_Z") {
                    notes.tell(text!["a link editor drops a library that has it only under another name:"]);
                    notes.tell(text!["  for another release, or another value of _GLIBCXX_USE_CXX11_ABI"]);
                }
                notes.advise(text!["link ", ours, " to the library that has it"]);
            }
            None if libraries.is_empty() => notes.tell(text!["no loaded library has it"]),
            None => {
                let names: Vec<Text> = libraries.iter().map(|library| short_name(library).to_vec()).collect();
                notes.tell(text!["no loaded library has it; ", ours, " is linked to ", enumerate(&names, 4)]);
                let host =
                    last_resort().map(|_| "; if the host program should provide it, use a build for this version");
                notes.advise(text![NOT_LINKED, host]);
            }
        }
    }

    /// The library beside libc that has a symbol. Many files rely on their host to have loaded those.
    pub fn part_of_glibc(&mut self, user: &Object, name: &[u8]) -> Option<&'static str> {
        for (index, part) in PARTS_OF_GLIBC.split(' ').enumerate() {
            if self.glibc_parts.len() == index {
                let found = self.candidates(part.as_bytes(), user.id).iter().find_map(|(path, _)| self.inspect(path));
                self.glibc_parts.push(found);
            }
            if self.glibc_parts[index].as_ref().is_some_and(|it| Request::named(name, None).within(it).is_some()) {
                return Some(part);
            }
        }
        None
    }

    /// The object with the export that begins most like `name`, if that is by a whole word.
    fn likely_provider(
        &mut self,
        user: &Object,
        name: &[u8],
        objects: impl Iterator<Item = &'a Object>,
    ) -> Option<&'a Object> {
        let word = first_word(name)?;
        if let Some(known) = self.likely_providers.get(&(user.id, word.to_vec())) {
            return known.map(|id| self.graph.object(id));
        }
        if self.likely_providers.len() >= MOST_WORDS {
            return None;
        }
        let (mut best, wanted) = ((0, None), stem(name));
        for object in objects {
            let (mut longest, mut alike, mut all) = (0, 0, 0);
            // Every Python module exports a `PyInit_`, and is no provider of `Py` names for that.
            for export in exported(object).filter(|it| !it.starts_with(b"PyInit_") && first_word(it).is_some()) {
                all += 1;
                if first_word(export) == Some(word) {
                    alike += 1;
                    longest =
                        longest.max(stem(export).iter().zip(wanted).take_while(|(one, other)| one == other).count());
                }
            }
            // Many a library has some `get_` or other. Its own prefix is on a good share of its names.
            let is_own_prefix =
                alike * 10 >= all || alike >= MANY_NAMES || !self.graph[user.id].needs.contains(&object.id);
            if is_own_prefix && longest > best.0 {
                best = (longest, Some(object));
            }
        }
        self.likely_providers.insert((user.id, word.to_vec()), best.1.map(|object| object.id));
        best.1
    }
}

pub const NOT_LINKED: &str = "use the libraries that it was built against, or link it to the one with the symbol";

/// A name without what its language puts before it.
fn stem(name: &[u8]) -> &[u8] {
    let is_noise = |byte: &&u8| **byte == b'_' || (name.starts_with(b"_Z") && !byte.is_ascii_digit());
    &name[name.iter().take_while(is_noise).count()..]
}

/// The prefix that C libraries give their names, as `Py` in `_PyList_New`, or the outermost scope of a C++ name.
fn first_word(name: &[u8]) -> Option<&[u8]> {
    let name = cxx::identifiers(name).next().map(stem)?;
    let ends = |pair: &[u8]| pair[1] == b'_' || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    let length = name.windows(2).position(ends).map_or(name.len(), |last| last + 1);
    (length >= 2).then(|| &name[..length])
}

/// A symbol that `user` gets from `host`.
fn taken_from<'a>(host: &Object, user: &'a Object) -> Option<&'a [u8]> {
    let imports = exports::referenced(user).filter(|it| it.is_undefined() && it.version().is_none());
    imports.map(|import| import.name()).find(|name| Request::named(name, None).within(host).is_some())
}

/// Whether the host's interface is large and begins like `example`, as Python's does. Other names are not its own then.
fn keeps_to_prefix(host: &Object, example: &[u8]) -> bool {
    let alike = exported(host).filter(|export| first_word(export) == first_word(example)).count();
    alike >= MANY_NAMES && alike * 2 > exported(host).count()
}

/// A program does so for its plug-ins: any other exports at most some variables of libc.
fn exports_functions(program: &Object) -> bool {
    program.tables().hashed_symbols().any(|(_, symbol)| st_type(symbol.st_info) == STT_FUNC && symbol.st_shndx != 0)
}

/// Returns whether the C++ runtime that has `name` is not loaded.
fn explain_runtime(user: &Object, name: &[u8], loaded: &[&Object], notes: &mut Notes) -> bool {
    let (runtime, driver) = match Dialect::of(name) {
        Dialect::Libcxx => ("libc++", "clang++ -stdlib=libc++"),
        _ => ("libstdc++", "g++ rather than gcc"),
    };
    if loaded.iter().any(|object| object.soname().unwrap_or_default().starts_with(&text![runtime, ".so"])) {
        return false;
    }
    notes.tell(text!["it is part of the C++ runtime ", runtime, ", which ", short_name(user), " is not linked to"]);
    notes.blame(Blame::NotLinked, &text![runtime]);
    notes.advise(text!["link ", short_name(user), " with ", driver]);
    true
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_word_ends_at_an_underscore_or_a_capital() {
        let words = ["_PyList_New", "SSL_read", "lua_call", "glBegin", "_ZN5arrow5Table4MakeEv", "x_y"];
        let words = words.map(|name| super::first_word(name.as_bytes()).map(|word| str::from_utf8(word).unwrap()));
        assert_eq!(words, [Some("Py"), Some("SSL"), Some("lua"), Some("gl"), Some("arrow"), None]);
    }
}
