//! Two runtimes of one kind in a process. Each is written to be the only one.

use myld::bind::Definition;
use myld::graph::Graph;
use myld::object::{Object, ObjectId};
use myld::text::items;

use super::reference::{Reference, export};
use super::takeover::Takeover;

/// Its lists have a space between their items.
pub struct RuntimeKind {
    pub name: &'static str,
    /// A file that defines one of these is such a runtime, or has one inside.
    marks: &'static [u8],
    /// How the names of its interface begin.
    interface: &'static [u8],
    /// How the sonames begin of the libraries that are nothing but the runtime.
    libraries: &'static [u8],
    pub effect: &'static str,
    pub remedy: &'static str,
}

const KINDS: [RuntimeKind; 2] = [
    RuntimeKind {
        name: "OpenMP",
        marks: b"GOMP_parallel GOMP_parallel_start __kmpc_fork_call",
        interface: b"omp_ GOMP_ __kmpc_ kmp_",
        libraries: b"libgomp libomp libiomp",
        effect: "each has its own threads, thread numbers and locks: too many threads, wrong results or a hang",
        remedy: "use builds that link the same OpenMP runtime",
    },
    RuntimeKind {
        name: "C++",
        marks: b"__gxx_personality_v0 _ZNSt6locale7classicEv",
        interface: b"__cxa_ __gxx_ _ZSt _ZNS _ZNKS",
        libraries: b"libstdc++ libc++",
        effect: "each has its own exceptions in flight and locale facets: streams and exceptions may crash",
        remedy: "link both with the same shared C++ runtime, or hide a static one with -Wl,--exclude-libs,ALL",
    },
];

pub struct Runtime<'a> {
    pub object: &'a Object,
    /// The references that are bound to its interface.
    pub uses: Vec<Reference<'a>>,
}

pub struct RuntimePair<'a> {
    pub kind: &'static RuntimeKind,
    /// In the order of loading.
    pub runtimes: [Runtime<'a>; 2],
    /// The unique symbols that both define and use, of which the process has one.
    pub unique: Vec<Definition<'a>>,
}

/// Whether it is a runtime's own library.
pub fn is_runtime(object: &Object) -> bool {
    KINDS.iter().any(|kind| kind.is_all_of(object))
}

/// The pairs that have one of the `added` objects, and that are both used or share unique symbols.
pub fn pairs<'a>(graph: &'a Graph, added: &[ObjectId]) -> Vec<RuntimePair<'a>> {
    let loaded = || graph.nodes().filter(|node| !node.leaving && node.object.is_ours_to_link()).map(|it| &*it.object);
    let (mut pairs, mut references) = (Vec::new(), None);
    for kind in &KINDS {
        let copies: Vec<&Object> = loaded().filter(|object| kind.is_in(graph, object)).collect();
        let all = copies.iter().enumerate().flat_map(|(at, &later)| copies[..at].iter().map(move |&it| [it, later]));
        for objects in all.filter(|[one, other]| one.namespace == other.namespace && added.contains(&other.id)) {
            let references: &Vec<_> =
                references.get_or_insert_with(|| loaded().flat_map(|it| Reference::all_of(graph, it.id)).collect());
            let runtimes = objects.map(|object| Runtime { object, uses: kind.uses(object, references) });
            let is_used = |runtime: &Runtime| !runtime.uses.is_empty();
            // The constructors of a runtime that is never called use none of its own code.
            let is_inside = objects.iter().any(|object| !kind.is_all_of(object));
            let unique = if is_inside { shared_unique(graph, objects, references) } else { Vec::new() };
            if runtimes.iter().all(is_used) || !unique.is_empty() {
                pairs.push(RuntimePair { kind, runtimes, unique });
            }
        }
    }
    pairs
}

fn shared_unique<'a>(graph: &Graph, objects: [&'a Object; 2], references: &[Reference<'a>]) -> Vec<Definition<'a>> {
    let is_shared = |symbol: &Definition| {
        symbol.object.id == objects[1].id
            && symbol.is_unique()
            && symbol.name().starts_with(b"_ZNS")
            && export(objects[0], symbol.name()).is_some_and(|other| other.is_unique())
    };
    let is_apart = objects.iter().any(|object| graph.is_isolated(object.id));
    references.iter().map(|reference| reference.symbol).filter(|symbol| !is_apart && is_shared(symbol)).collect()
}

impl RuntimeKind {
    /// A preload, or a sanitizer, only wraps the runtime.
    fn is_in(&self, graph: &Graph, object: &Object) -> bool {
        let has_mark = items(self.marks, b" ").filter_map(|it| export(object, it)).any(|it| !it.serves_whole_process());
        has_mark && (self.is_all_of(object) || !graph.preloads_for(object).contains(&object.id))
    }

    fn is_all_of(&self, object: &Object) -> bool {
        object.soname().is_some_and(|soname| items(self.libraries, b" ").any(|start| soname.starts_with(start)))
    }

    fn uses<'a>(&self, runtime: &Object, references: &[Reference<'a>]) -> Vec<Reference<'a>> {
        let is_use = |Reference { symbol, target }: &&Reference| {
            target.object.id == runtime.id
                && (symbol.object.id != runtime.id || !self.is_all_of(runtime))
                && !target.is_weak()
                && items(self.interface, b" ").any(|start| target.name().starts_with(start))
        };
        references.iter().filter(is_use).copied().collect()
    }
}

impl RuntimePair<'_> {
    pub fn covers(&self, takeover: &Takeover) -> bool {
        [takeover.winner, takeover.loser].iter().all(|file| self.runtimes.iter().any(|it| it.object.id == file.id))
    }

    /// Whether the user has asked for both, by isolating one.
    pub fn is_kept_apart(&self, graph: &Graph) -> bool {
        self.runtimes.iter().any(|runtime| graph.is_isolated(runtime.object.id))
    }
}
