//! Near misses: the export that an undefined symbol would have been, had both sides been built alike.

use alloc::string::String;
use alloc::vec::Vec;

use super::cxx::{self, Dialect, Spelling};
use super::exports::{self, exported};
use super::notes::enumerate;
use super::{Blame, Explainer, Notes};
use crate::elf::hash::gnu_hash;
use crate::graph::IdSet;
use crate::object::{Object, ObjectId};
use crate::sort::sort_by_number;
use crate::text;
use crate::text::Text;

/// How many exports are demangled for one symbol, and for all of one object's.
const MOST_CANDIDATES: usize = 300;
const MOST_IN_ALL: usize = 20_000;

/// How the two names differ, the surest cause first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    StandardLibrary,
    StringAbi,
    DebugMode,
    Release,
    Qualifiers,
    /// One has C linkage.
    Linkage,
    Parameters,
}

#[derive(Clone)]
pub struct NearMiss {
    difference: Difference,
    owner: ObjectId,
    /// The owner's exports that differ in this way.
    names: Vec<Text>,
}

/// Equal for all the names that one function may have.
fn key(symbol: &[u8]) -> u32 {
    let mut identifiers = cxx::identifiers(symbol).peekable();
    let mut key = 0u32;
    while let Some(identifier) = identifiers.next() {
        if identifiers.peek().is_none() || !cxx::names_a_release(identifier) {
            key = key.rotate_left(7) ^ gnu_hash(identifier);
        }
    }
    // An operator outside any namespace has no identifier, but two letters.
    match symbol {
        [b'_', b'Z', one @ b'a'..=b'z', two, ..] if key == 0 => gnu_hash(&[*one, *two]),
        _ => key,
    }
}

impl<'a> Explainer<'a> {
    /// Looks for near misses of all these symbols of `user` at once, which takes one pass over the exports.
    #[cold]
    pub fn expect_undefined(&mut self, user: &Object, names: &[&[u8]]) {
        let is_new = |name: &&&[u8]| !self.near_misses.contains_key(&(user.id, name.to_vec()));
        let mut wanted: Vec<_> = names.iter().filter(is_new).map(|&name| (key(name), name, Vec::new())).collect();
        sort_by_number(&mut wanted, |it| it.0);
        if wanted.is_empty() {
            return;
        }
        let mut budget = MOST_IN_ALL;
        let (mut owners, in_scope) = (self.others_in_scope(user), self.scope_of(user));
        let loaded = self.graph.nodes().map(|node| &*node.object);
        owners.extend(loaded.filter(|other| other.namespace == user.namespace && !in_scope.contains(other.id)));
        // That libc has `log` says nothing of a missing `log(char const*)`.
        for owner in owners.into_iter().filter(|owner| !exports::is_runtime(owner)) {
            for (key, export) in exported(owner).map(|export| (key(export), export)).filter(|it| it.0 != 0) {
                let first = wanted.partition_point(|it| it.0 < key);
                for (_, name, candidates) in wanted[first..].iter_mut().take_while(|it| it.0 == key) {
                    if budget > 0 && candidates.len() < MOST_CANDIDATES && export != *name {
                        budget -= 1;
                        candidates.push((owner, export));
                    }
                }
            }
        }
        for (_, name, candidates) in wanted {
            self.near_misses.insert((user.id, name.to_vec()), nearest(user, name, &candidates, &in_scope));
        }
    }

    fn scope_of(&self, user: &Object) -> IdSet {
        IdSet::of(&self.graph.visible_to(user.id).map(|it| it.id).chain([user.id]).collect::<Vec<_>>())
    }

    /// The object that has this symbol of `user` under another name.
    pub fn near_miss_owner(&mut self, user: &Object, name: &[u8]) -> Option<ObjectId> {
        self.near_miss(user, name).map(|miss| miss.owner)
    }

    fn near_miss(&mut self, user: &Object, name: &[u8]) -> Option<NearMiss> {
        self.expect_undefined(user, &[name]);
        self.near_misses.get(&(user.id, name.to_vec()))?.clone()
    }

    pub(super) fn explain_near_miss(&mut self, user: &Object, name: &[u8], notes: &mut Notes) -> bool {
        let Some(NearMiss { difference, owner, names }) = self.near_miss(user, name) else { return false };
        let owner = self.graph.object(owner);
        let (library, ours, theirs) = (self.introduce(owner), exports::short_name(user), exports::short_name(owner));
        let spelled = enumerate(&names.iter().map(|name| cxx::source_name(name)).collect::<Vec<_>>(), 3);
        let dialect = Dialect::of(name);
        let either = |is_ours: bool| if is_ours { (ours, theirs) } else { (theirs, ours) };
        let (cause, advice) = match difference {
            Difference::StandardLibrary => {
                let is_ours = uses_libcxx(user, name);
                let (llvm, gnu) = either(is_ours);
                notes.tell(text![library, " has it, but for another C++ standard library:"]);
                notes.tell(text!["  ", llvm, " was built with libc++, and ", gnu, " with libstdc++"]);
                let flag = if is_ours { "-stdlib=libstdc++" } else { "-stdlib=libc++" };
                (Blame::StandardLibrary, text!["use builds with the same one, or rebuild ", ours, " with ", flag])
            }
            Difference::StringAbi => {
                let (new, old) = either(dialect == Dialect::Cxx11);
                notes.tell(text![library, " has it, but for the other ABI of std::string:"]);
                notes.tell(text!["  ", new, " was built with _GLIBCXX_USE_CXX11_ABI=1, and ", old, " with 0"]);
                let flag = text!["-D_GLIBCXX_USE_CXX11_ABI=", u64::from(dialect != Dialect::Cxx11)];
                (Blame::StringAbi, text!["use builds with the same ABI, or rebuild ", ours, " with ", flag])
            }
            Difference::DebugMode => {
                let (checked, plain) = either(dialect == Dialect::Debug);
                notes.tell(text![library, " has it, but for other containers:"]);
                notes.tell(text!["  ", checked, " was built with _GLIBCXX_DEBUG, and ", plain, " without"]);
                (Blame::DebugMode, text!["build both with -D_GLIBCXX_DEBUG, or neither"])
            }
            Difference::Linkage if name.starts_with(b"_Z") => {
                notes.tell(text![library, " has ", spelled, " with C linkage, but ", ours, " asks for a C++ name"]);
                (
                    Blame::Linkage,
                    text!["declare it extern \"C\" in the header that ", ours, " includes, and rebuild ", ours],
                )
            }
            Difference::Linkage => {
                notes.tell(text![library, " has ", spelled, " with C++ linkage, but ", ours, " asks for a C name"]);
                (Blame::Linkage, text!["declare it extern \"C\" where ", theirs, " defines it, and rebuild ", theirs])
            }
            Difference::Release | Difference::Qualifiers | Difference::Parameters => {
                let change = match difference {
                    Difference::Release => "in the namespace of another release",
                    Difference::Qualifiers => "with other qualifiers",
                    _ => "with other parameters",
                };
                notes.tell(text![library, " has it ", change, ": ", spelled]);
                notes.tell(text!["so ", ours, " was built for another version of ", theirs]);
                (Blame::Release, exports::matching_release(user, owner))
            }
        };
        notes.blame(cause, &self.path(owner));
        notes.advise(advice);
        true
    }
}

fn nearest(user: &Object, name: &[u8], candidates: &[(&Object, &[u8])], in_scope: &IdSet) -> Option<NearMiss> {
    let (wanted, mut best) = (candidates.first().and_then(|_| Spelling::of(name)), None::<NearMiss>);
    for &(owner, export) in candidates {
        let difference = match (&wanted, Spelling::of(export)) {
            (Some(wanted), Some(found)) if wanted.whole == found.whole => {
                let libraries_differ = uses_libcxx(user, name) != uses_libcxx(owner, export);
                compare_dialects([name, export].map(Dialect::of), libraries_differ)
            }
            (Some(wanted), Some(found)) => compare_spellings(wanted, &found),
            (Some(wanted), None) => (wanted.name.as_bytes() == export).then_some(Difference::Linkage),
            (None, Some(found)) => (found.name.as_bytes() == name).then_some(Difference::Linkage),
            (None, None) => None,
        };
        // With --as-needed, a mismatch makes the link editor drop the library. Only a sure sign counts for such a one.
        let counts = |difference: &Difference| in_scope.contains(owner.id) || *difference <= Difference::Release;
        let Some(difference) = difference.filter(counts) else { continue };
        match &mut best {
            Some(best) if (best.difference, best.owner) == (difference, owner.id) => {
                // A constructor is exported under several names.
                if best.names.iter().take(4).all(|known| cxx::source_name(known) != cxx::source_name(export)) {
                    best.names.push(export.to_vec());
                }
            }
            Some(best) if best.difference <= difference => {}
            _ => best = Some(NearMiss { difference, owner: owner.id, names: alloc::vec![export.to_vec()] }),
        }
    }
    best
}

/// A function that only returns a standard type has no sign of libc++ in its name.
fn uses_libcxx(object: &Object, symbol: &[u8]) -> bool {
    match Dialect::of(symbol) {
        Dialect::Plain => exports::needed(object).any(|name| name.starts_with(b"libc++.so")),
        dialect => dialect == Dialect::Libcxx,
    }
}

fn compare_dialects(dialects: [Dialect; 2], libraries_differ: bool) -> Option<Difference> {
    match dialects {
        [one, other] if one == other => None,
        _ if libraries_differ => Some(Difference::StandardLibrary),
        _ if dialects.contains(&Dialect::Debug) => Some(Difference::DebugMode),
        _ => dialects.contains(&Dialect::Cxx11).then_some(Difference::StringAbi),
    }
}

fn compare_spellings(wanted: &Spelling, found: &Spelling) -> Option<Difference> {
    let unqualified = |it: &Spelling| it.whole.replace(" const", "").replace(" volatile", "").replace(['&', ' '], "");
    if wanted.name != found.name {
        let without_releases = |name: &str| -> String {
            let Some((scope, last)) = name.rsplit_once("::") else { return name.into() };
            scope.split("::").filter(|part| !cxx::names_a_release(part.as_bytes())).chain([last]).collect()
        };
        (without_releases(&wanted.name) == without_releases(&found.name)).then_some(Difference::Release)
    } else if unqualified(wanted) == unqualified(found) {
        Some(Difference::Qualifiers)
    } else {
        Some(Difference::Parameters)
    }
}
