//! dlopen and dlmopen.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::commit::commit;
use super::link::Load;
use super::process::process;
use super::world::{self, Lock, Resident, World};
use super::{init, symbol};
use crate::elf::{Span, read};
use crate::error::{Cause, Error, Misuse, Result};
use crate::explain::{self, Occasion};
use crate::graph::{Finder, Unwatched, Want};
use crate::limits;
use crate::memory::{Arguments, Purpose};
use crate::object::{NamespaceId, ObjectId};
use crate::search::{Candidate, Search};
use crate::sys::Errno;
use crate::sys::file::File;
use crate::sys::process::duplicate;
use crate::trace::{self, Event, Stage};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Flags: i32 {
        const LAZY = libc::RTLD_LAZY;
        const NOW = libc::RTLD_NOW;
        const NOLOAD = libc::RTLD_NOLOAD;
        const DEEPBIND = libc::RTLD_DEEPBIND;
        const GLOBAL = libc::RTLD_GLOBAL;
        const NODELETE = libc::RTLD_NODELETE;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Callers,
    New,
    /// An `Lmid_t` that has not been checked.
    Existing(i64),
}

#[derive(Clone, Copy)]
pub struct Opening<'a> {
    /// Empty for the program itself.
    pub name: &'a [u8],
    /// Load this open file, rather than search for `name`.
    pub descriptor: Option<i32>,
    pub flags: Flags,
    pub destination: Destination,
    /// An address in the object that asks.
    pub caller: u64,
}

/// A root that has been opened once more.
struct Opened {
    root: Arc<Resident>,
    /// This call made it a root, and has marked it busy.
    is_new: bool,
    initialize_first: Option<ObjectId>,
}

/// Returns the handle. RTLD_NOLOAD gives `None` for a file that is there but not loaded.
pub fn open(opening: &Opening) -> Result<Option<u64>> {
    if !opening.flags.intersects(Flags::LAZY | Flags::NOW) {
        return Err(Error::new(opening.name, Misuse::NoBindingMode));
    }
    let mut lock = world::lock();
    if lock.is_mapping.get() {
        return Err(Error::new(opening.name, Misuse::DuringLoad));
    }
    trace::stage(Stage::Dlopen, Some(opening.name), || {
        let Some(Opened { root, is_new, initialize_first }) = load_when_possible(&mut lock, opening)? else {
            return Ok(None);
        };
        let (id, count) = (root.object.id, root.opens.fetch_add(1, Relaxed) + 1);
        if opening.flags.contains(Flags::NODELETE) && !world::current().graph[id].is_permanent() {
            world::change(&lock, |world| world.graph.node_mut(id).no_delete = true);
        }
        // Opening a root again from one of its own members' constructors must not start the others'.
        if is_new || (id != ObjectId::PROGRAM && init::wait_for(&mut lock, &root)) {
            initialize(&mut lock, id, initialize_first);
        }
        if opening.flags.contains(Flags::GLOBAL) && !world::current().graph.not_global(id).is_empty() {
            world::change(&lock, |world| world.graph.make_global(id));
        }
        if is_new {
            init::release(&lock, &root);
        }
        trace::emit(Event::Opened { object: &root.object, count });
        Ok(Some(root.handle()))
    })
}

fn load_when_possible(lock: &mut Lock, opening: &Opening) -> Result<Option<Opened>> {
    let mut waits_for_leaving = true;
    loop {
        lock.is_mapping.set(true);
        let result = load(lock, opening, waits_for_leaving);
        lock.is_mapping.set(false);
        match result.as_ref().map_err(|error| &error.cause) {
            Err(&Cause::Leaving(id)) => {
                let leaving = Arc::clone(world::current().resident(id));
                // One that no thread is busy with was being unloaded by a thread that a fork left behind.
                waits_for_leaving = leaving.busy_thread().is_some() && init::wait_for(lock, &leaving);
            }
            Err(&Cause::CannotOpen(Errno::EXIST)) if opening.flags.contains(Flags::NOLOAD) => return Ok(None),
            _ => return result.map(Some),
        }
    }
}

fn load(lock: &Lock, opening: &Opening, waits_for_leaving: bool) -> Result<Opened> {
    let current = world::current();
    let caller = current.caller(opening.caller).object.id;
    let namespace = destination(&current, opening, caller)?;
    let again = |id| Opened { root: Arc::clone(current.resident(id)), is_new: false, initialize_first: None };
    if opening.name.is_empty() {
        return Ok(again(ObjectId::PROGRAM));
    }
    let known = current.graph.find_name(namespace, opening.name).filter(|_| opening.descriptor.is_none());
    if let Some(node) = known.filter(|node| node.root.is_some() && !node.leaving) {
        return Ok(again(node.object.id));
    }

    let mut world = World::clone(&current);
    let linked = find(&mut world, opening, caller, namespace, waits_for_leaving).and_then(|(root, added)| {
        let is_new = world.graph[root].root.is_none();
        is_new.then(|| link(&mut world, opening, root, &added)).transpose().map(|linked| (root, linked))
    });
    let (root, linked) = linked.map_err(|errors| explained(errors, &world))?;
    let Some((load, known_members)) = linked else {
        world.publish(lock);
        return Ok(again(root));
    };
    drop(current);
    let initialize_first = load.first_to_initialize(&world.graph);
    trace::stage(Stage::Commit, None, || commit(lock, world, &load))?;
    if !known_members.is_empty() {
        world::change(lock, |world| world.graph.share_scope(root, &known_members));
    }
    let root = Arc::clone(world::current().resident(root));
    // An old member that has become a root may be busy still, with another thread's constructors.
    let is_new = root.busy_thread().is_none();
    if is_new {
        root.set_busy_thread(Some(lock.thread()));
    }
    Ok(Opened { root, is_new, initialize_first })
}

fn destination(world: &World, opening: &Opening, caller: ObjectId) -> Result<NamespaceId> {
    let in_use = |index: usize| world.graph.namespaces().nth(index).is_some_and(|(_, it)| !it.objects.is_empty());
    let (index, misuse) = match opening.destination {
        Destination::Callers => return Ok(world.graph.object(caller).namespace),
        Destination::New => ((1..limits::NAMESPACES).find(|&index| !in_use(index)), Misuse::NoMoreNamespaces),
        Destination::Existing(index) => {
            (usize::try_from(index).ok().filter(|&index| in_use(index)), Misuse::InvalidNamespace)
        }
    };
    index.map(|index| NamespaceId(index as u8)).ok_or_else(|| Error::new(opening.name, misuse))
}

type Failures<T> = Result<T, Vec<Error>>;

fn one(error: Box<Error>) -> Vec<Error> {
    alloc::vec![*error]
}

/// Returns the root and the objects that were added.
fn find(
    world: &mut World,
    opening: &Opening,
    caller: ObjectId,
    namespace: NamespaceId,
    waits: bool,
) -> Failures<(ObjectId, Vec<ObjectId>)> {
    let (process, watcher) = (process(), &mut Unwatched);
    let mut finder =
        Finder::new(&mut world.graph, Search::new(&process.settings), process.placers.next(), watcher, Purpose::Run);
    (finder.namespace, finder.waits_for_leaving) = (namespace, waits);
    let want = if opening.flags.contains(Flags::NOLOAD) { Want::OnlyIfLoaded } else { Want::Dlopen };
    let root = match opening.descriptor {
        Some(descriptor) => Candidate::given(opening.name, duplicate(descriptor).and_then(File::new))
            .and_then(|file| finder.adopt(opening.name, file, caller, want)),
        None => finder.require(opening.name, caller, want),
    };
    let root = root.map_err(one)?;
    finder.complete(None)?;
    Ok((root, finder.added))
}

/// Also returns the members that were loaded before.
fn link(world: &mut World, opening: &Opening, root: ObjectId, added: &[ObjectId]) -> Failures<(Load, Vec<ObjectId>)> {
    let process = process();
    let known_members = world.graph.make_root(root, opening.flags.contains(Flags::DEEPBIND));
    let mut load = Load::new(world, root, added, process.bind_options(opening.flags.contains(Flags::LAZY)));
    load.identify_libc(process, &world.graph).map_err(one)?;
    load.check(process, &world.graph)?;
    load.bind(world, None).map_err(one)?;
    Ok((load, known_members))
}

/// The first error, with the others among its notes.
fn explained(mut errors: Vec<Error>, world: &World) -> Box<Error> {
    explain::annotate(&mut errors, &world.graph, &process().settings, Occasion::Dlopen);
    let mut first = Box::new(errors.remove(0));
    first.notes.extend(errors.iter().flat_map(|error| crate::text![error.headline(), "\n", error.notes]));
    first
}

fn initialize(lock: &mut Lock, root: ObjectId, first: Option<ObjectId>) {
    let world = world::current();
    let mut order = init::order(&world, root);
    order.splice(..0, first.map(|id| Arc::clone(world.resident(id))));
    order.retain(|resident| resident.is_in(world::Phase::Loaded) || resident.busy_thread().is_some());
    if order.is_empty() {
        return;
    }
    let arguments = current_arguments(&world);
    drop(world);
    order.iter().for_each(|resident| init::initialize_marked(lock, resident, arguments));
}

/// The environment may have moved since the launch.
fn current_arguments(world: &World) -> Arguments {
    let at_launch = process().arguments;
    let variable = symbol::at_launch(world, b"__environ");
    let environment = variable.and_then(|it| read(it.object.memory(Span { start: it.symbol.st_value, size: 8 })?, 0));
    Arguments { environment: environment.filter(|&address| address != 0).unwrap_or(at_launch.environment), ..at_launch }
}
