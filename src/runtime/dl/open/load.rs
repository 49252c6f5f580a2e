//! Loading a library for dlopen, up to its constructors.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Destination, Flags, Opened, Opening};
use crate::bind::{Binder, LateFixup};
use crate::error::{Cause, Error, Misuse, Result};
use crate::explain::{self, Occasion};
use crate::glibc::library;
use crate::graph::{Goal, Graph, Node, Policy, Precedence, Want};
use crate::memory::Purpose;
use crate::object::{NamespaceId, ObjectId};
use crate::runtime::audit;
use crate::runtime::load::{Load, LoadSource, Query, Transaction, placement};
use crate::runtime::state::lock::Lock;
use crate::runtime::state::process::process;
use crate::runtime::state::resident::{Phase, Resident};
use crate::runtime::state::stack::with_enough_stack;
use crate::runtime::state::world::{self, World};
use crate::search::{Candidate, Search};
use crate::sys::file::File;
use crate::sys::process::duplicate;
use crate::sys::{heap, sandbox, thread};
use crate::trace::{self, Event, NoDelete, Topics};
use crate::{limits, text};

const ROOM_PER_OBJECT: usize = 4096;

pub fn load(lock: &Lock, opening: &Opening) -> Result<Opened> {
    let (caller, namespace, known) = world::read(|world| -> Result<_> {
        let caller = caller(world, opening);
        let namespace = destination(lock, world, opening, caller)?;
        Ok((caller, namespace, open_root(world, opening, namespace).map(Arc::clone)))
    })?;
    if let Some(root) = known {
        return Ok(Opened { root, is_new: false, has_mapped: false, initialize_first: None });
    }
    if !lock.can_change(namespace) {
        return Err(Error::new(opening.name, Misuse::DuringLoad));
    }
    if let Some(libc) = world::current().graph.find_name(NamespaceId::BASE, library::SONAME) {
        process().settings.learn_from_libc(libc.object.path());
    }
    if matches!(opening.destination, Destination::New | Destination::Auditor) {
        audit::set_auditors_own(namespace, opening.destination == Destination::Auditor);
    }
    let precedence = if opening.flags.contains(Flags::DEEPBIND) { Precedence::Local } else { Precedence::Global };
    let keeps_root = opening.flags.contains(Flags::NODELETE);
    let finds_all_faults = is_explained();
    let policy = Policy { purpose: Purpose::Run, namespace, precedence, keeps_root, finds_all_faults };
    if thread::is_alone() && !audit::is_active() {
        sandbox::ask_again();
    }
    let opened = with_enough_stack(lock, || transact(lock, opening, caller, policy));
    sandbox::forbid_extra_calls();
    opened
}

/// Not `World::caller`: the first auditor is opened before the program is a resident.
fn caller(world: &World, opening: &Opening) -> ObjectId {
    world.at_address(opening.caller).map_or(ObjectId::PROGRAM, |caller| caller.object.id)
}

/// Whether the call ends the same, and runs no code, however another thread's dlopen or dlclose goes on.
#[cold]
pub fn is_settled(world: &World, opening: &Opening) -> bool {
    let is_ready = |node: &Node| {
        let (id, is_root) = (node.object.id, node.root.is_some());
        let adds_nothing = is_root && (!opening.flags.contains(Flags::GLOBAL) || world.graph.is_all_global(id));
        (node.loaded_at_launch || node.no_delete && adds_nothing) && world.resident(id).is_in(Phase::Initialized)
    };
    let namespace = world.graph.object(caller(world, opening)).namespace;
    let is_by_name = opening.destination == Destination::Callers && opening.descriptor.is_none();
    is_by_name && (opening.name.is_empty() || world.graph.find_name(namespace, opening.name).is_some_and(is_ready))
}

/// The object that the name stands for, if dlopen has nothing to add to it.
fn open_root<'a>(world: &'a World, opening: &Opening, namespace: NamespaceId) -> Option<&'a Arc<Resident>> {
    if opening.name.is_empty() {
        return Some(world.resident(ObjectId::PROGRAM));
    }
    let node = world.graph.find_name(namespace, opening.name).filter(|_| opening.descriptor.is_none())?;
    (node.root.is_some() && world.is_usable(node)).then(|| world.resident(node.object.id))
}

fn destination(lock: &Lock, world: &World, opening: &Opening, caller: ObjectId) -> Result<NamespaceId> {
    let has_objects = |index| world.graph.namespaces().nth(index).is_some_and(|id| !world.graph.list(id).is_empty());
    let is_vacant = |&index: &usize| !has_objects(index) && lock.can_change(NamespaceId(index as u8));
    let (index, misuse) = match opening.destination {
        Destination::Callers => return Ok(world.graph.object(caller).namespace),
        Destination::New | Destination::Auditor => ((1..limits::NAMESPACES).find(is_vacant), Misuse::NoMoreNamespaces),
        Destination::Existing(index) => {
            let is_open_to_all =
                |&index: &usize| has_objects(index) && !audit::is_auditors_own(NamespaceId(index as u8));
            (usize::try_from(index).ok().filter(is_open_to_all), Misuse::InvalidNamespace)
        }
    };
    index.map(|index| NamespaceId(index as u8)).ok_or_else(|| Error::new(opening.name, misuse))
}

// Its frame is what a small stack has no room for.
#[inline(never)]
fn transact(lock: &Lock, opening: &Opening, caller: ObjectId, policy: Policy) -> Result<Opened> {
    let (process, Opening { name, flags, .. }) = (process(), *opening);
    require_room(name, 0)?;
    let mut transaction = Transaction::begin(lock, world::draft);
    transaction.draft.learn_changed_names();
    let mut search = Search::new(&process.settings);
    search.learned = lock.learned.take();
    let options = audit::bind_options(process.plan.bind_options(flags.contains(Flags::LAZY)), policy.namespace);
    let linked = goal(opening, caller).map_err(Into::into).and_then(|goal| {
        let placer = placement::for_dlopen(process, &transaction.draft);
        let query = Query { goal, policy, search: &mut search, placer, options };
        transaction
            .link(LoadSource::Search(query), |graph, load| require_room(name, room_to_bind(graph, load)).map(|()| None))
    });
    lock.learned.set(search.learned.lasting());
    linked.map_err(|errors| first_error(errors, &transaction.draft.graph))?;
    let (load, world) = (transaction.commit()?, world::current());
    let root = Arc::clone(world.resident(load.root));
    for &id in load.objects.iter().filter(|_| trace::enabled(Topics::FILES)) {
        if world.is_pinned(id) {
            trace::emit(Event::NoDelete { object: world.graph.object(id), cause: NoDelete::Loaded });
        }
    }
    let initialize_first = load.first_to_initialize(&world.graph);
    Ok(Opened { root, is_new: load.makes_root, has_mapped: load.adds_objects(), initialize_first })
}

/// Most programs try names that they expect to be missing, so a failure is looked into only if the user has asked.
fn is_explained() -> bool {
    process().plan.diagnostics.explain || trace::enabled(Topics::JSON)
}

/// An explanation has the other errors among its notes. `graph` still holds all that the load had mapped.
#[cold]
fn first_error(mut errors: Vec<Error>, graph: &Graph) -> Box<Error> {
    if !is_explained() {
        return Box::new(errors.swap_remove(0));
    }
    explain::annotate(&mut errors, graph, &process().settings, Occasion::Dlopen);
    let mut first = Box::new(errors.remove(0));
    first.notes.extend(errors.iter().flat_map(|error| text![error.first_line(), "\n", error.notes]));
    first
}

fn goal<'a>(opening: &Opening<'a>, requester: ObjectId) -> Result<Goal<'a>> {
    let want = match opening.destination {
        Destination::Auditor => Want::Auditor,
        _ if opening.flags.contains(Flags::NOLOAD) => Want::OnlyIfLoaded,
        _ => Want::Dlopen,
    };
    let Some(descriptor) = opening.descriptor else { return Ok(Goal::Library { name: opening.name, requester, want }) };
    let candidate = Box::new(Candidate::given(opening.name, duplicate(descriptor).and_then(File::new))?);
    Ok(Goal::File { candidate, is_named: false, requester, want })
}

fn require_room(name: &[u8], size: usize) -> Result<()> {
    if heap::has_room(size) { Ok(()) } else { Err(Error::new(name, Cause::OutOfMemory)) }
}

/// A link map and its like for each object, and for each lookup a late fixup in a list that doubles and is sorted.
fn room_to_bind(graph: &Graph, load: &Load) -> usize {
    let lookups = Binder::expected_lookups(graph, &load.objects, load.options);
    load.objects.len() * ROOM_PER_OBJECT + lookups * 4 * size_of::<LateFixup>()
}
