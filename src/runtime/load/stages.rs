//! The stages of a load before its commit: find, join, check and bind. None of the objects' code runs here, and
//! nothing outside a draft of the world changes, so a failure needs no undoing.

use alloc::vec::Vec;

use super::watch::Watch;
use crate::bind::{Apply, Binder, LateFixup, Options, relocating};
use crate::cache::{Collector, Hit};
use crate::elf::dynamic::DF_1_INITFIRST;
use crate::error::{Cause, Error, Result};
use crate::glibc::calls::Functions;
use crate::glibc::library;
use crate::glibc::profiles::Libc;
use crate::graph::{
    Discovery, Finder, Goal, Graph, IdSet, Node, Policy, Precedence, VersionFault, check_isa_level, check_versions,
};
use crate::memory::Placer;
use crate::object::{NamespaceId, Object, ObjectId};
use crate::runtime::state::platform;
use crate::runtime::state::process::Process;
use crate::runtime::state::world::World;
use crate::search::{Attempt, Search, Settings};
use crate::sort::sort_by_number;
use crate::text::Text;
use crate::trace::{self, Event, Stage, Statistics, Topics};
use crate::warning::Warning;
use crate::{arch, text, tls};

/// What to search for, and how to load it.
pub struct Query<'a, 's> {
    pub goal: Goal<'a>,
    pub policy: Policy,
    pub search: &'a mut Search<'s>,
    pub placer: Placer,
    pub options: Options,
}

/// One load: the objects that it adds to a namespace, and what is left to do for them.
#[derive(Default)]
pub struct Load {
    pub namespace: NamespaceId,
    precedence: Precedence,
    /// The goal's object. If that could not be found, this is the program's id.
    pub root: ObjectId,
    /// The object that called dlopen. A launch has none.
    opener: Option<ObjectId>,
    is_launch: bool,
    /// This load is the first to have that object as its root.
    pub makes_root: bool,
    pub found: Discovery,
    /// The paths that the search tried, if it kept a log.
    pub attempts: Vec<Attempt>,
    /// The root's members that an earlier dlopen has loaded. They gain its scope once the others can be bound to.
    pub shared: Vec<ObjectId>,
    /// The new objects that myld links, in the order of their late fixups.
    pub objects: Vec<ObjectId>,
    pub libc: Option<Libc>,
    pub options: Options,
    pub late: Vec<LateFixup>,
    /// Each user, with an unloadable object whose symbols it is bound to.
    pub bindings: Vec<(ObjectId, ObjectId)>,
    /// For a launch to print.
    pub warnings: Vec<Warning>,
    pub statistics: Statistics,
}

impl Load {
    /// Maps all that can be found.
    pub(super) fn find(world: &mut World, query: Query, watch: &mut Watch) -> Load {
        let Query { goal, policy, search, placer, options } = query;
        let (opener, is_launch) = match goal {
            Goal::Program => (None, true),
            Goal::Library { requester, .. } | Goal::File { requester, .. } => (Some(requester), false),
        };
        let found = Finder::new(&mut world.graph, search, placer, watch, policy).find(goal);
        watch.catch_up(world);
        let (root, attempts) = (found.root.unwrap_or_default(), search.log.take().unwrap_or_default());
        let Policy { namespace, precedence, .. } = policy;
        Load { namespace, precedence, root, opener, is_launch, found, attempts, options, ..Load::default() }
    }

    /// Gives what was found its scope.
    pub(super) fn join(&mut self, world: &mut World) {
        self.makes_root = self.found.root.is_some_and(|root| world.graph[root].root.is_none());
        if self.makes_root {
            self.shared = world.graph.make_root(self.root, self.precedence);
            self.plan(world);
        }
    }

    /// Gives the libraries that are to be isolated their own scopes.
    pub(super) fn isolate(&self, settings: &Settings, graph: &mut Graph) {
        if let Some(patterns) = &settings.options.isolated {
            graph.isolate(&self.found.added, patterns, self.opener, self.options.libc);
        }
    }

    /// Does the work of all four stages from a recording.
    pub(super) fn replay(world: &mut World, Hit { replay, placed, libc, .. }: Hit, options: Options) -> Result<Load> {
        let late = trace::stage(Stage::Replay, None, || replay.link(placed, &mut world.graph, &mut world.unique))?;
        let added = world.graph.nodes().map(|node| node.object.id).collect();
        let found = Discovery { root: Some(ObjectId::PROGRAM), added, ..Discovery::default() };
        let mut load = Load { is_launch: true, makes_root: true, found, libc, options, late, ..Load::default() };
        load.plan(world);
        Ok(load)
    }

    pub fn is_launch(&self) -> bool {
        self.is_launch
    }

    pub fn adds_objects(&self) -> bool {
        self.is_launch() || !self.found.added.is_empty()
    }

    /// Gives the new objects their TLS modules, and puts them in order.
    fn plan(&mut self, World { graph, tls, .. }: &mut World) {
        let mut is_new = IdSet::default();
        let added = self.is_launch().then_some(ObjectId::PROGRAM).into_iter().chain(self.found.added.iter().copied());
        for object in added.map(|id| graph.object(id)).filter(|object| object.is_ours_to_link()) {
            is_new.insert(object.id);
            tls.add(object.id, object.layout().outline.tls);
            if trace::enabled(Topics::TLS | Topics::SECURITY) {
                trace_joined(object, tls);
            }
        }
        let order = graph[self.root].root.iter().flat_map(|root| root.order.iter().rev());
        self.objects = order.copied().filter(|&id| is_new.contains(id)).collect();
        self.options.libc = graph.find_name(self.namespace, library::SONAME).map(|node| node.object.id);
        // Others' IFUNC resolvers call into libc, whether or not their files say that they need it.
        if let Some(position) = self.objects.iter().position(|&id| Some(id) == self.options.libc) {
            self.objects[..=position].rotate_right(1);
        }
    }

    pub(super) fn identify_libc(&mut self, process: &Process, graph: &Graph) -> Result<()> {
        let Some(id) = self.options.libc.filter(|id| self.objects.first() == Some(id)) else {
            return Ok(());
        };
        let libc = graph.object(id);
        let profile = process.identify_libc(libc, graph)?;
        if let Some(other) =
            platform::if_started().map(|platform| platform.globals.profile).filter(|it| !core::ptr::eq(*it, profile))
        {
            return Err(Error::of(
                libc,
                Cause::UnsupportedLibc(text!["the process is set up for ", other.name(), ", not ", profile.name()]),
            ));
        }
        self.libc = Some(Libc { object: id, profile, functions: Functions::of(libc) });
        Ok(())
    }

    /// Returns all that is wrong with versions and instruction sets.
    pub(super) fn check(&mut self, settings: &Settings, graph: &Graph) -> Result<(), Vec<Error>> {
        let (errors, warnings) = self.faults(settings, graph);
        self.warnings.extend(warnings.into_iter().map(Warning::Version));
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    /// The errors and the warnings of [`Load::check`].
    pub(super) fn faults(&self, settings: &Settings, graph: &Graph) -> (Vec<Error>, Vec<Text>) {
        let (is_new, mut errors, mut warnings) = (IdSet::of(&self.objects), Vec::new(), Vec::new());
        for object in graph.members(self.root).iter().filter(|&&id| is_new.contains(id)).map(|&id| graph.object(id)) {
            let checked = check_versions(graph, object, |fault| match fault {
                VersionFault::Missing(error) => errors.push(*error),
                VersionFault::Warning(warning) => warnings.push(warning),
            });
            let checked = checked.and_then(|()| check_isa_level(object, settings.hwcaps.isa_levels));
            errors.extend(checked.err().map(|error| *error));
        }
        (errors, warnings)
    }

    /// Applies every word fixup, and keeps the late ones.
    pub(super) fn bind(&mut self, world: &mut World, mut collector: Option<&mut Collector>) -> Result<()> {
        let graph = &world.graph;
        let mut binder = Binder::new(graph, &self.objects, &mut world.tls, &mut world.unique, self.options);
        for object in self.objects.iter().map(|&id| graph.object(id)) {
            if trace::enabled(Topics::SCOPES) {
                trace_scopes(graph, object.id);
            }
            let first_late = self.late.len();
            let providers = trace::stage(Stage::Bind, Some(object.path()), || {
                relocating(object, |writer| {
                    let mut sink = Apply { object, writer, late: &mut self.late, providers: Vec::new() };
                    match collector.as_deref_mut() {
                        None => binder.bind(object, &mut sink).map(|()| sink.providers),
                        Some(collector) => binder.bind(object, &mut collector.begin(sink)).map(|()| Vec::new()),
                    }
                })
            });
            self.warnings.append(&mut binder.warnings);
            let providers = providers?;
            if let Some(collector) = &mut collector {
                collector.end(object, graph, binder.slot_targets(object));
            }
            sort_by_number(&mut self.late[first_late..], LateFixup::rank);
            let unloadable =
                providers.into_iter().filter(|&provider| provider != object.id && !graph[provider].is_permanent());
            self.bindings.extend(unloadable.map(|provider| (object.id, provider)));
        }
        self.statistics = binder.statistics;
        trace::count_lookups(self.statistics.lookups, self.statistics.reused_lookups);
        Ok(())
    }

    #[cold]
    pub(super) fn trace_structure(&self, graph: &Graph) {
        let members = graph.members(self.root).iter().filter(|id| self.objects.contains(id));
        for Node { object, loader, needs, filtees, own_scope, .. } in members.map(|&id| &graph[id]) {
            let own_scope = own_scope.as_deref().map_or(&[][..], Vec::as_slice);
            trace::emit(Event::Linked { object, loader: *loader, needs, filtees, own_scope });
        }
        let (is_deep, preloads) = (self.precedence == Precedence::Local, graph.preloads_for(graph.object(self.root)));
        trace::emit(Event::Rooted { root: self.root, is_deep, preloads });
    }

    /// The object that is linked with `-z initfirst`. Of several, the last loaded counts.
    pub fn first_to_initialize(&self, graph: &Graph) -> Option<ObjectId> {
        let asks = |id: &ObjectId| graph.object(*id).dynamic().has_flag_1(DF_1_INITFIRST) && self.objects.contains(id);
        graph.members(self.root).iter().copied().rfind(asks)
    }
}

#[cold]
fn trace_joined(object: &Object, tls: &tls::TlsLayout) {
    if let Some(module) = tls.module(object.id) {
        trace::emit(Event::TlsModule { object, id: module.id as u64 });
    }
    if arch::landing_pad_protection() != 0 && !object.layout().segments.iter().any(|it| it.has_landing_pads()) {
        trace::emit(Event::NoLandingPads(object));
    }
}

#[cold]
fn trace_scopes(graph: &Graph, id: ObjectId) {
    let object = graph.object(id);
    let members = |&scope| graph.scope(object, scope).iter().map(|&member| graph.object(member)).collect();
    trace::emit(Event::Scopes { object, scopes: &graph[id].scopes.iter().map(members).collect::<Vec<_>>() });
}
