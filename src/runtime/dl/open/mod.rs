//! dlopen and dlmopen.

mod load;

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use crate::error::{Cause, Error, Misuse, Result};
use crate::memory::Arguments;
use crate::object::ObjectId;
use crate::release::Behaviour;
use crate::runtime::audit::{self, Activity};
use crate::runtime::load::init;
use crate::runtime::state::lock::{Lock, lock};
use crate::runtime::state::process::process;
use crate::runtime::state::resident::{Phase, Resident};
use crate::runtime::state::turn;
use crate::runtime::state::world::{self, World};
use crate::sys::shared::Once;
use crate::sys::thread;
use crate::trace::{self, Event, NoDelete, Stage};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Flags: i32 {
        const LAZY = libc::RTLD_LAZY;
        const NOW = libc::RTLD_NOW;
        const NOLOAD = libc::RTLD_NOLOAD;
        const DEEPBIND = libc::RTLD_DEEPBIND;
        const GLOBAL = libc::RTLD_GLOBAL;
        const NODELETE = libc::RTLD_NODELETE;
        /// sprof's private flag: it only wants to read the library's tables.
        const NO_CONSTRUCTORS = 0x4000_0000;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Callers,
    New,
    /// A new namespace that auditors are not told of.
    Auditor,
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
    /// This call made it a root.
    is_new: bool,
    has_mapped: bool,
    initialize_first: Option<ObjectId>,
}

/// Returns the handle. RTLD_NOLOAD gives `None` for a file that is there but not loaded.
pub fn open(opening: &Opening) -> Result<Option<u64>> {
    let report = |error: &Error| trace::emit(Event::Failed { stage: Stage::Dlopen, file: opening.name, error });
    open_in_turn(opening).inspect_err(|error| report(error))
}

fn open_in_turn(opening: &Opening) -> Result<Option<u64>> {
    if !opening.flags.intersects(Flags::LAZY | Flags::NOW) {
        return Err(Error::new(opening.name, Misuse::NoBindingMode));
    }
    let goes_ahead = turn::is_anothers() && world::read(|world| load::is_settled(world, opening));
    let (_turn, mut lock) = (if goes_ahead { None } else { turn::take() }, lock());
    if lock.has_draft() {
        return Err(Error::new(opening.name, Misuse::DuringLoad));
    }
    trace::stage(Stage::Dlopen, Some(opening.name), || match load::load(&lock, opening) {
        Ok(opened) => Ok(Some(finish(&mut lock, opened, opening.flags))),
        Err(error) if matches!(error.cause, Cause::NotLoaded) => Ok(None),
        Err(error) => Err(error),
    })
}

/// The steps that cannot fail. Returns the handle.
fn finish(lock: &mut Lock, opened: Opened, flags: Flags) -> u64 {
    let Opened { root, is_new, has_mapped, initialize_first } = opened;
    let (id, count) = (root.object.id, root.opens.load(Relaxed) + 1);
    root.opens.store(count, Relaxed);
    if flags.contains(Flags::NODELETE) && !world::current().graph[id].is_permanent() {
        trace::emit(Event::NoDelete { object: &root.object, cause: NoDelete::Reopened });
        world::change(lock, |world| world.graph.node_mut(id).no_delete = true);
    }
    if has_mapped && process().follows(Behaviour::ActivityEnclosesChanges) {
        audit::announce(root.object.namespace, Activity::Consistent);
    }
    if (is_new || awaits_constructors(&root)) && !flags.contains(Flags::NO_CONSTRUCTORS) {
        initialize(lock, &root, initialize_first);
    }
    if flags.contains(Flags::GLOBAL) && !world::current().graph.is_all_global(id) {
        world::change(lock, |world| world.graph.make_global(id));
        trace::emit(Event::MadeGlobal(id));
    }
    trace::emit(Event::Opened { object: &root.object, count });
    root.handle()
}

/// An old root does if a fork has left the thread that opened it behind, or if a member's constructor opens it again.
fn awaits_constructors(root: &Resident) -> bool {
    let is_early = || root.busy_thread().is_some() && !process().follows(Behaviour::InitializesReopenedRoot);
    root.is_in(Phase::Loaded) && root.object.id != ObjectId::PROGRAM && !is_early()
}

fn initialize(lock: &mut Lock, root: &Resident, first: Option<ObjectId>) {
    let world = world::current();
    let order = init::order(&world, root.object.id);
    let first = first.map(|id| Arc::clone(world.resident(id)));
    let arguments = current_arguments(&world);
    drop(world);
    root.set_busy_thread(Some(thread::key()));
    lock.unlocked(|| init::initialize_all(&root.object, first, &order, arguments));
    root.set_busy_thread(None);
}

/// The environment may have moved since the launch.
fn current_arguments(world: &World) -> Arguments {
    static ENVIRON: Once<(ObjectId, u32)> = Once::empty();
    let find = || world.at_launch(b"__environ").map(|it| ENVIRON.get_or_init(|| (it.object.id, it.index())));
    let at_launch = process().arguments;
    ENVIRON
        .get()
        .or_else(find)
        .map_or(at_launch, |&(id, symbol)| at_launch.with_environment(world.graph.object(id), symbol))
}
