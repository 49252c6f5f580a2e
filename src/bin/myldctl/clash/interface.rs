//! Telling a second copy of a library from a few hooks that are overridden on purpose.

use std::collections::HashSet;

use myld::bind::Definition;
use myld::graph::Graph;
use myld::object::{Object, Role};
use myld::text::{items, split_path};

use super::reference::{Reference, calls_dlopen, export, exports, is_emitted_by_each_user, is_strong};
use super::takeover::{Taken, Takeover};

/// With fewer functions in common, only their sonames make two files copies of one library.
const FEWEST_SHARED: usize = 3;
/// So many functions are no hooks, however large the library is.
const MANY_SHARED: usize = 20;

pub struct Split<'a> {
    /// The functions of the same interface that are still bound to the loser. If there are none, it is not used at all.
    pub kept: Vec<Definition<'a>>,
    /// The file that has its copy inside for its own use, and so could hide it.
    pub embedder: Option<&'a Object>,
    /// The winner is a program, and the loser the same code as a library, as `python3` and libpython3.
    pub is_programs_own: bool,
}

pub fn split<'a>(graph: &Graph, takeover: &Takeover<'a>, references: &[Reference<'a>]) -> Option<Split<'a>> {
    let Takeover { winner, loser, .. } = *takeover;
    let taken = || takeover.taken.iter().filter(|taken| !taken.hidden.is_variable());
    let families: HashSet<&[u8]> = taken().map(|taken| family(taken.hidden.name())).collect();
    let is_related = |function: &Definition| families.contains(family(function.name()));
    let overlap = (!families.is_empty()).then(|| Overlap::of(takeover, is_related))?;
    let is_namesake = stem(winner).is_some() && stem(winner) == stem(loser);
    let needs = |one: &Object, other: &Object| graph[one.id].needs.contains(&other.id);
    let is_copy = if needs(winner, loser) || needs(loser, winner) {
        // The parts of one project share code, and a wrapper has the names of what it wraps.
        overlap.is_broad() && !are_kin(winner, loser) && taken().any(|taken| !taken.is_by_link_order)
    } else {
        // The layers of one project, such as MKL's, override each other's functions by the hundred.
        let is_layer = project(winner).is_some() && project(winner) == project(loser);
        // One of them may also open the other, and pass each call on to it.
        let is_dispatched = is_layer && [winner, loser].into_iter().any(calls_dlopen);
        overlap.is_broad() && !is_dispatched || overlap.shared >= MANY_SHARED && !is_layer || is_namesake
    };

    if !is_copy {
        return None;
    }
    let to_loser = || references.iter().filter(|it| it.target.object.id == loser.id && is_function(&it.target));
    // What only the loser itself calls may never run.
    let is_entered = graph[loser.id].loader.is_none() || to_loser().any(|it| it.user().id != loser.id);
    let is_kept = |function: &Definition| {
        is_entered && (is_namesake || is_related(function)) && !is_emitted_by_each_user(function)
    };
    let kept: Vec<Definition> = to_loser().map(|reference| reference.target).filter(is_kept).collect();
    // A matching version is a promise that the winner's function does the same.
    let is_misled = |taken: &Taken| {
        (taken.reference.user().id != loser.id || overlap.is_of_two_releases())
            && !taken.is_by_link_order
            && taken.reference.target.version().is_none()
    };
    let is_replaced =
        taken().any(is_misled) && (is_namesake || 2 * overlap.shared >= overlap.all) && !is_same_build(winner, loser);
    let is_private = taken().all(|taken| taken.reference.user().id == loser.id)
        && !to_loser().any(|it| it.user().id != loser.id && is_related(&it.target));
    let embedder = match winner.role {
        _ if is_namesake => None,
        _ if is_private => Some(loser),
        Role::Program => Some(winner),
        _ => None,
    };
    let library_name = stem(loser).and_then(|stem| stem.strip_prefix(b"lib")).map(first_word);
    let is_programs_own = winner.role == Role::Program && library_name == Some(first_word(split_path(winner.path()).1));
    (!kept.is_empty() || is_replaced).then_some(Split { kept, embedder, is_programs_own })
}

/// Counts of the loser's functions.
struct Overlap {
    all: usize,
    /// Those of the interfaces that references are taken from.
    related: usize,
    /// Those that the winner has too.
    shared: usize,
    /// Those of the shared ones that have another size there.
    resized: usize,
}

impl Overlap {
    fn of(takeover: &Takeover, is_related: impl Fn(&Definition) -> bool) -> Overlap {
        let functions = || exports(takeover.loser).filter(is_function);
        let shared: Vec<(Definition, Definition)> = functions()
            .filter_map(|function| Some((function, export(takeover.winner, function.name())?)))
            .filter(|(function, _)| !is_emitted_by_each_user(function))
            .collect();
        Overlap {
            all: functions().count(),
            related: functions().filter(is_related).count(),
            shared: shared.len(),
            resized: shared.iter().filter(|(one, other)| one.symbol.st_size != other.symbol.st_size).count(),
        }
    }

    /// Two copies of one release have the same sizes, and a few hooks have little in common with their defaults.
    fn is_of_two_releases(&self) -> bool {
        self.resized > 0 && (self.shared >= MANY_SHARED || 2 * self.resized <= self.shared)
    }

    fn is_broad(&self) -> bool {
        self.shared >= FEWEST_SHARED && 4 * self.shared >= self.related
    }
}

/// As libGL and libGLX, or libpulse and libpulsecommon.
fn are_kin(one: &Object, other: &Object) -> bool {
    stem(one).zip(stem(other)).is_some_and(|(one, other)| one.starts_with(other) || other.starts_with(one))
}

fn is_function(definition: &Definition) -> bool {
    is_strong(definition) && !definition.is_variable()
}

fn is_same_build(one: &Object, other: &Object) -> bool {
    one.build_id().is_some() && one.build_id() == other.build_id()
}

/// A soname without its version.
fn stem(object: &Object) -> Option<&[u8]> {
    items(object.soname()?, b".").next()
}

fn project(object: &Object) -> Option<&[u8]> {
    items(stem(object)?, b"_").next()
}

/// The word that the names of one interface begin with: `SSL`, `sqlite`, `xml`, or a namespace or class of C++.
fn family(name: &[u8]) -> &[u8] {
    if let Some(mangled) = name.strip_prefix(b"_Z") {
        let rest = &mangled[mangled.iter().take_while(|byte| b"NK".contains(byte)).count()..];
        let (digits, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let length = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        // `St` and the other abbreviations have no length.
        let first = rest.get(..length.unwrap_or(2)).unwrap_or(rest);
        return if mangled.starts_with(b"N") { first } else { first_word(first) };
    }
    first_word(name)
}

fn first_word(name: &[u8]) -> &[u8] {
    let name = &name[name.iter().take_while(|&&byte| byte == b'_').count()..];
    let ends =
        |pair: &[u8]| !pair[1].is_ascii_alphabetic() || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
    name.windows(2).position(ends).map_or(name, |last| &name[..=last])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_family_is_a_first_word_or_a_namespace() {
        let names = ["SSL_new", "__sqlite3_open", "xmlParse", "crc", "_ZNK5ArrowX6Status2okEv", "_Z7db_openi", "_Z99a"];
        let families = ["SSL", "sqlite", "xml", "crc", "Arrow", "db", "a"];
        assert_eq!(names.map(|name| super::family(name.as_bytes())), families.map(str::as_bytes));
    }
}
