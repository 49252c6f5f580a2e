//! Which set a program moves to. A launch, a listing and myldctl all ask here.

use super::Catalogue;
use crate::graph::{Finder, Goal, Graph, Policy, Unwatched, offers_version};
use crate::memory::{Placer, Purpose};
use crate::object::Object;
use crate::search::libc_set::LibcSet;
use crate::search::{Search, Settings};
use crate::text::split_path;

/// Whether an object insists on a version that its copy of glibc, libstdc++ or libgcc_s lacks. Makes no system call.
#[cold]
pub fn lacks_version(graph: &Graph) -> bool {
    let is_unmet = |user: &Object| {
        let needed = user.versions().map_or(&[][..], |versions| &versions.needed);
        needed.iter().filter(|need| !need.is_weak()).any(|need| {
            let library = user.tables().string(need.file.into()).ok().filter(|name| LibcSet::may_supply(name));
            let provider = library.and_then(|name| graph.find_name(user.namespace, name));
            provider.is_some_and(|provider| offers_version(&provider.object, user, need) == Some(false))
        })
    };
    graph.nodes().any(|node| is_unmet(&node.object))
}

/// The oldest set with which the program lacks no such version. `first` holds the program and its loader.
#[cold]
pub fn oldest_sufficient(catalogue: &Catalogue, first: &Graph, settings: &Settings) -> Option<&'static LibcSet> {
    catalogue.sets.iter().copied().find(|set| {
        let (settings, mut graph) = (settings.with_libc(set), first.clone());
        let (search, policy) = (&mut Search::new(&settings), Policy::new(Purpose::Inspect));
        search.is_traced = false;
        let found = Finder::new(&mut graph, search, Placer::default(), &mut Unwatched, policy).find(Goal::Program);
        let is_the_sets = |file: &[u8]| LibcSet::may_supply(split_path(file).1);
        !found.missing.iter().any(|missing| is_the_sets(&missing.error.file)) && !lacks_version(&graph)
    })
}
