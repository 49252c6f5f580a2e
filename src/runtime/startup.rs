//! From a mapped program to its entry point: its libraries, from the cache or afresh, and their constructors.
//!
//! The steps are not inlined, since each page of one large stack frame would be a page fault.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::audit::{self, Activity};
use super::cached::{Cache, Hit};
use super::commit::{commit, protect};
use super::handover::Failed;
use super::link::Load;
use super::process::Process;
use super::recording::{self, Recording};
use super::watch::Watch;
use super::world::{self, World};
use super::{handover, init, load_auditors, own_exe, program};
use crate::arch;
use crate::cache::Draft;
use crate::error::Error;
use crate::graph::{Finder, Graph, Precedence};
use crate::memory::{Placer, Purpose};
use crate::object::{NamespaceId, Object, ObjectId};
use crate::search::Search;
use crate::sys::process::{exit, print_error};
use crate::sys::sandbox;
use crate::trace::{self, Event, Stage, Statistics};

/// A launch whose objects are all mapped and have their word fixups.
pub struct Linked {
    world: World,
    load: Load,
    statistics: Statistics,
    draft: Option<Draft>,
}

#[inline(never)]
pub fn link(
    process: &Process,
    graph: Graph,
    placer: Placer,
    cache: Option<Cache>,
    hit: Option<Hit>,
) -> Result<Linked, Box<Failed>> {
    let mut world = World::default();
    world.graph = graph;
    // The program's block must be the nearest to the thread pointer, where its code expects it.
    world.tls.add(ObjectId::PROGRAM, world.graph.program().layout().outline.tls);
    World::default().publish(&world::lock());
    if hit.is_none() && !process.config.warm && audit::is_requested(&process.config, world.graph.program()) {
        sandbox::forbid_extra_calls();
        load_auditors::start(&process.config, &mut world);
    }

    let linked = match hit {
        Some(hit) => hit.link(process, &mut world).map(|load| (load, Statistics::default(), None)).map_err(Vec::from),
        None => link_afresh(process, &mut world, placer, cache),
    };
    match linked {
        Ok((load, statistics, draft)) => Ok(Linked { world, load, statistics, draft }),
        Err(errors) => Err(Box::new(Failed { graph: world.graph, errors })),
    }
}

#[inline(never)]
fn link_afresh(
    process: &Process,
    world: &mut World,
    placer: Placer,
    cache: Option<Cache>,
) -> Result<(Load, Statistics, Option<Draft>), Vec<Error>> {
    handover::refuse_musl(world.graph.program())?;
    let (began, watch) = (arch::cycles(), &mut Watch::of_launch());
    let mut finder = Finder::new(&mut world.graph, Search::new(&process.settings), placer, watch, Purpose::Run);
    finder.search.log = cache.is_some().then(Vec::new);
    let complaints = finder.add_preloads(process.config.preload);
    complaints.iter().for_each(|complaint| print_error(complaint));
    trace::stage(Stage::Find, None, || finder.complete(Some(ObjectId::PROGRAM)))?;
    let (added, attempts) = ([&[ObjectId::PROGRAM], finder.added.as_slice()].concat(), finder.search.log.take());
    drop(finder);
    watch.catch_up(world);
    world.graph.make_root(ObjectId::PROGRAM, Precedence::Global);
    let found = arch::cycles();

    let options = audit::bind_options(process.bind_options(true), NamespaceId::BASE);
    let mut load = Load::new(world, ObjectId::PROGRAM, &added, options);
    load.identify_libc(process, &world.graph)?;
    if let Some(libc) = load.libc.filter(|_| process.config.own_exe) {
        own_exe::detour(world.graph.object(libc.object))?;
    }
    let checked = load.check(process, &world.graph);
    let mut recording = cache
        .filter(|_| checked.is_ok())
        .and_then(|cache| Recording::begin(cache, process, &world.graph, &load, &attempts?));
    let bound = checked.and_then(|()| load.bind(world, recording.as_mut().map(|it| it.collector())).map_err(Vec::from));
    load.warnings.iter().for_each(|warning| print_error(&warning.line(&process.name)));
    let (loading_cycles, relocation_cycles) = (found.wrapping_sub(began), arch::cycles().wrapping_sub(found));
    let statistics = Statistics { loading_cycles, relocation_cycles, ..bound? };

    let has_warned = !complaints.is_empty() || !load.warnings.is_empty();
    let draft = recording.and_then(|recording| recording.draft(process, world, &load, has_warned));
    Ok((load, statistics, draft))
}

/// Makes the objects the process's own, runs the libraries' constructors, and returns the entry point.
#[inline(never)]
pub fn run(process: &Process, Linked { world, load, statistics, draft }: Linked, began: u64) -> u64 {
    let first = load.first_to_initialize(&world.graph);
    let [program, loader]: [Arc<Object>; 2] =
        [ObjectId::PROGRAM, program::LOADER].map(|id| world.graph[id].object.clone());
    let committed = trace::stage(Stage::Commit, None, || {
        commit(&world::lock(), world, &load).and_then(|()| protect(&loader, true))
    });
    let world = world::current();
    if let Err(error) = committed {
        drop(draft);
        process.fail(error.into(), &world.graph);
    }
    if let Some(draft) = draft {
        recording::finish(draft, &world.graph);
    }
    if process.config.warm {
        exit(0);
    }
    trace::emit(Event::Statistics(&Statistics { total_cycles: arch::cycles().wrapping_sub(began), ..statistics }));

    let (first, order) = (first.map(|id| Arc::clone(world.resident(id))), init::order(&world, ObjectId::PROGRAM));
    drop(world);
    sandbox::forbid_extra_calls();
    audit::announce(NamespaceId::BASE, Activity::Consistent);
    first.inspect(|first| init::initialize(first, process.arguments));
    if !program.dynamic().preinit_array.is_empty() {
        trace::emit(Event::CallingPreinit(&program));
        program.run_preinitializers(process.arguments);
    }
    order.iter().for_each(|resident| init::initialize(resident, process.arguments));
    trace::emit(Event::TransferringControl(&program));
    trace::emit(Event::End { stage: Stage::Launch, file: Some(program.path()) });
    program.address(program.layout().outline.entry)
}
