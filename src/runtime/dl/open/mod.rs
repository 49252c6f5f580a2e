//! dlopen and dlmopen.

mod load;

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use super::cancellation::uncancelled;
use crate::error::{Cause, Error, Misuse, Result};
use crate::memory::Arguments;
use crate::object::ObjectId;
use crate::runtime::audit::{self, Activity};
use crate::runtime::load::init;
use crate::runtime::state::lock::{Lock, lock};
use crate::runtime::state::process::process;
use crate::runtime::state::resident::{Phase, Resident};
use crate::runtime::state::world::{self, World};
use crate::sys::shared::Once;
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
    /// This call made it a root, and has marked it busy.
    is_new: bool,
    has_mapped: bool,
    initialize_first: Option<ObjectId>,
}

/// Returns the handle. RTLD_NOLOAD gives `None` for a file that is there but not loaded.
pub fn open(opening: &Opening) -> Result<Option<u64>> {
    let report = |error: &Error| trace::emit(Event::Failed { stage: Stage::Dlopen, file: opening.name, error });
    uncancelled(|| open_under_lock(opening)).inspect_err(|error| report(error))
}

fn open_under_lock(opening: &Opening) -> Result<Option<u64>> {
    if !opening.flags.intersects(Flags::LAZY | Flags::NOW) {
        return Err(Error::new(opening.name, Misuse::NoBindingMode));
    }
    let mut lock = lock();
    if lock.has_draft() {
        return Err(Error::new(opening.name, Misuse::DuringLoad));
    }
    trace::stage(Stage::Dlopen, Some(opening.name), || {
        let opened = load_when_possible(&mut lock, opening)?;
        Ok(opened.map(|opened| finish(&mut lock, opened, opening.flags)))
    })
}

/// The steps that cannot fail. Returns the handle.
fn finish(lock: &mut Lock, opened: Opened, flags: Flags) -> u64 {
    let Opened { root, is_new, has_mapped, initialize_first } = opened;
    let (id, count) = (root.object.id, root.opens.load(Relaxed) + 1);
    root.opens.store(count, Relaxed);
    if flags.contains(Flags::NODELETE) && !world::current().graph[id].is_permanent() {
        world::change(lock, |world| world.graph.node_mut(id).no_delete = true);
    }
    if has_mapped {
        audit::announce(root.object.namespace, Activity::Consistent);
    }
    // Opening a root again from one of its own members' constructors must not start the others'.
    let is_ready = is_new || (id != ObjectId::PROGRAM && init::wait_for(lock, &root));
    if is_ready && !flags.contains(Flags::NO_CONSTRUCTORS) && !root.has_ready_members.load(Relaxed) {
        initialize(lock, &root, initialize_first);
    }
    if flags.contains(Flags::GLOBAL) && !world::current().graph.is_all_global(id) {
        world::change(lock, |world| world.graph.make_global(id));
    }
    if is_new {
        init::release(lock, &root);
    }
    trace::emit(Event::Opened { object: &root.object, count });
    root.handle()
}

fn load_when_possible(lock: &mut Lock, opening: &Opening) -> Result<Option<Opened>> {
    let mut waits_for_leaving = true;
    loop {
        let result = load::load(lock, opening, waits_for_leaving);
        match result.as_ref().map_err(|error| &error.cause) {
            Err(&Cause::Leaving(id)) => {
                let leaving = Arc::clone(world::current().resident(id));
                // One that no thread is busy with was being unloaded by a thread that a fork left behind.
                waits_for_leaving = leaving.busy_thread().is_some() && init::wait_for(lock, &leaving);
            }
            Err(Cause::NotLoaded) => return Ok(None),
            _ => return result.map(Some),
        }
    }
}

fn initialize(lock: &mut Lock, root: &Resident, first: Option<ObjectId>) {
    let world = world::current();
    let mut order = init::order(&world, root.object.id);
    order.splice(..0, first.map(|id| Arc::clone(world.resident(id))));
    order.retain(|resident| resident.is_in(Phase::Loaded) || resident.busy_thread().is_some());
    let arguments = current_arguments(&world);
    drop(world);
    order.iter().for_each(|resident| init::initialize_marked(lock, resident, arguments));
    // A member stays busy if a caller further up the stack is initialising it.
    let is_ready = |member: &Arc<Resident>| member.object.id == root.object.id || member.busy_thread().is_none();
    root.has_ready_members.store(order.iter().all(is_ready), Relaxed);
}

/// The environment may have moved since the launch.
fn current_arguments(world: &World) -> Arguments {
    static ENVIRON: Once<(ObjectId, u64)> = Once::empty();
    let find = || world.at_launch(b"__environ").map(|it| ENVIRON.get_or_init(|| (it.object.id, it.symbol.st_value)));
    let read_it = |&(id, start): &(ObjectId, u64)| world.graph.object(id).read(start);
    let at_launch = process().arguments;
    Arguments {
        environment: ENVIRON.get().or_else(find).and_then(read_it).unwrap_or(at_launch.environment),
        ..at_launch
    }
}
