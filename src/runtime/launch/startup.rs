//! From a mapped program to its entry point: its libraries, from the cache or afresh, and their constructors.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::handover::{self, Failed};
use super::recording::{self, Miss, Recorder};
use super::{auditors, program};
use crate::arch;
use crate::cache::{Hit, PendingFile};
use crate::error::{Error, Result};
use crate::glibc::rendezvous::State;
use crate::graph::{Goal, Graph, Policy};
use crate::memory::{Placer, Purpose};
use crate::object::{NamespaceId, ObjectId};
use crate::plan::Action;
use crate::runtime::audit::{self, Activity};
use crate::runtime::cli::relaunch;
use crate::runtime::load::{Load, LoadSource, Query, Transaction, commit, init};
use crate::runtime::redirect::{self, Redirection};
use crate::runtime::state::lock::lock;
use crate::runtime::state::process::Process;
use crate::runtime::state::world::{self, World};
use crate::search::Search;
use crate::sys::process::{exit, print_error};
use crate::sys::stack::InitialStack;
use crate::sys::{heap, sandbox};
use crate::trace::{self, Event, Stage, Statistics};

/// How a launch comes by its libraries.
#[allow(clippy::large_enum_variant, reason = "a box would cost each cached launch an allocation")]
pub enum Libraries<'a> {
    Recorded(Hit<'a>),
    /// The search may be recorded if the cache has been asked.
    ToFind(Placer, &'a mut Option<Miss>),
}

/// Call it once the stack describes the program, and before [`load`].
pub fn begin_redirect(process: &Process, stack: &InitialStack, graph: &Graph) {
    if let Some(redirection) = Redirection::of(process.plan) {
        let options = || relaunch::options(process.plan, stack).iter().flat_map(|option| option.words()).collect();
        // SAFETY: only `load` runs other code or protects the loader.
        unsafe { redirection.begin(stack, graph.program(), graph.object(program::LOADER), options) };
    }
}

/// Makes the program and its libraries the process's own. No code of theirs but IFUNC resolvers has run by the end.
pub fn load(process: &Process, graph: Graph, libraries: Libraries) -> Result<Load, Box<Failed>> {
    let mut world = World::new(graph);
    let may_be_audited = matches!(libraries, Libraries::ToFind(..)) && process.plan.action == Action::Run;
    if may_be_audited && audit::is_requested(&process.plan.diagnostics, world.graph.program()) {
        sandbox::forbid_extra_calls();
        world = auditors::start(process.plan, world);
    }
    let lock = lock();
    let mut transaction = Transaction::begin(&lock, || world);
    let mut has_written = matches!(libraries, Libraries::Recorded(_));
    let linked = match libraries {
        Libraries::Recorded(hit) => transaction
            .link(LoadSource::Recording(hit, process.plan.bind_options(true)), |_, _| Ok(None))
            .and_then(|()| Ok(detour(process, &transaction.draft.graph, &transaction.load).map(|()| None)?)),
        Libraries::ToFind(placer, miss) => link_afresh(process, &mut transaction, placer, miss, &mut has_written),
    };
    let (load, name) = (&mut transaction.load, &process.name);
    let warnings = load.warnings.iter().map(|warning| warning.line(name));
    let complaints: Vec<_> = load.found.refused_preloads.iter().cloned().chain(warnings).collect();
    if linked.is_ok() {
        complaints.iter().for_each(|line| print_error(line));
    }
    let recorded = linked.map_err(|errors| Failed {
        complaints,
        attempts: core::mem::take(&mut load.attempts),
        graph: core::mem::take(&mut transaction.draft.graph),
        errors,
        has_written,
    })?;
    if let Action::Prebuild { .. } = process.plan.action {
        // The commit would run IFUNC resolvers.
        exit(i32::from(!recorded.is_some_and(|file| recording::finish(file, &transaction.draft.graph))));
    }
    let graph = transaction.draft.graph.clone();
    match transaction.commit().and_then(|load| protect_loader(process, &graph).map(|()| load)) {
        Ok(load) => {
            if let Some(file) = recorded {
                recording::finish(file, &graph);
                heap::give_back_unused();
            }
            Ok(load)
        }
        Err(error) => {
            drop(recorded);
            process.fail(error.into(), &graph)
        }
    }
}

/// Returns the recording of the launch, if it is to have one.
#[inline(never)]
fn link_afresh(
    process: &Process,
    transaction: &mut Transaction,
    placer: Placer,
    miss: &mut Option<Miss>,
    has_written: &mut bool,
) -> Result<Option<PendingFile>, Vec<Error>> {
    handover::refuse_musl(transaction.draft.graph.program())?;
    let (mut search, mut recorder) = (Search::new(&process.settings), None);
    search.log = miss.is_some().then(Vec::new);
    let options = audit::bind_options(process.plan.bind_options(true), NamespaceId::BASE);
    let (goal, policy) = (Goal::Program, Policy::new(Purpose::Run));
    let (query, place) = (Query { goal, policy, search: &mut search, placer, options }, &mut recorder);
    let linked = transaction.link(LoadSource::Search(query), |graph, load| {
        *has_written = true;
        detour(process, graph, load)?;
        *place = miss.take().and_then(|miss| Recorder::begin(miss, process, graph, load));
        Ok(Option::as_mut(place).map(Recorder::collector))
    });
    let Transaction { draft, load, .. } = transaction;
    linked.map(|()| recorder.and_then(|recorder| recorder.encode(process, draft, load)))
}

fn detour(process: &Process, graph: &Graph, load: &Load) -> Result<()> {
    let Some((redirection, libc)) = Redirection::of(process.plan).zip(load.libc) else { return Ok(()) };
    // SAFETY: libc's code first runs in the commit, and no lookup is under way between two stages of a load.
    unsafe { redirection.detour(graph.object(libc.object)) }
}

fn protect_loader(process: &Process, graph: &Graph) -> Result<()> {
    let loader = graph.object(program::LOADER);
    commit::protect_relro(loader)?;
    if process.plan.seal {
        loader.seal();
    }
    Ok(())
}

/// Runs the libraries' constructors, and returns the entry point.
#[inline(never)]
pub fn run(process: &Process, load: Load, began: u64) -> u64 {
    if process.plan.action == Action::Warm {
        exit(0);
    }
    if let Some(redirection) = Redirection::of(process.plan) {
        let graph = &world::current().graph;
        // SAFETY: the load is over, and the constructors come below.
        unsafe { redirection.before_constructors(process, graph, load.libc.map(|libc| graph.object(libc.object))) };
    }
    if let Some((set, libc)) =
        process.settings.added_libc().filter(|_| !process.plan.libc.has_gconv_path).zip(load.libc)
    {
        // SAFETY: the load is over, and the constructors come below.
        unsafe { redirect::lend_added_table(set, world::current().graph.object(libc.object)) };
    }
    sandbox::forbid_extra_calls();
    world::note_launch();
    trace::emit(Event::Statistics(&Statistics { total_cycles: arch::cycles().wrapping_sub(began), ..load.statistics }));

    let world = world::current();
    let program = Arc::clone(&world.graph[ObjectId::PROGRAM].object);
    let first = load.first_to_initialize(&world.graph).map(|id| Arc::clone(world.resident(id)));
    let order = init::order(&world, ObjectId::PROGRAM);
    drop((world, load));
    // No lock is held, since an injector may stop here and call dlopen from a thread of its own.
    process.rendezvous.announce(NamespaceId::BASE, State::Consistent);
    audit::announce(NamespaceId::BASE, Activity::Consistent);
    init::initialize_all(&program, first, &order, process.arguments);
    trace::emit(Event::TransferringControl(&program));
    trace::emit(Event::End { stage: Stage::Launch, file: Some(program.path()) });
    program.address(program.layout().outline.entry)
}
