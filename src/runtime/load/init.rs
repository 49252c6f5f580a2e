//! Running constructors and destructors.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use crate::memory::Arguments;
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::runtime::audit::{self, Activity};
use crate::runtime::state::lock::lock;
use crate::runtime::state::resident::{Phase, Resident};
use crate::runtime::state::turn;
use crate::runtime::state::world::{self, World};
use crate::sort::sort_by_number;
use crate::trace::{self, Event, Stage};

/// A root's members in the order of their constructors.
pub fn order(world: &World, root: ObjectId) -> Vec<Arc<Resident>> {
    let order = world.graph[root].root.iter().flat_map(|root| root.order.iter().rev());
    order.map(|&id| Arc::clone(world.resident(id))).collect()
}

/// Runs the constructors of a root's members. The one that is linked with `-z initfirst` goes even before the root's
/// DT_PREINIT_ARRAY.
pub fn initialize_all(root: &Object, first: Option<Arc<Resident>>, order: &[Arc<Resident>], arguments: Arguments) {
    first.inspect(|first| initialize(first, arguments));
    if !root.dynamic().preinit_array.is_empty() {
        trace::emit(Event::CallingPreinit(root));
        root.run_preinitializers(arguments);
    }
    order.iter().for_each(|resident| initialize(resident, arguments));
}

/// Runs the object's constructors unless that has been done. The program's own are run by its libc.
fn initialize(resident: &Resident, arguments: Arguments) {
    let object = &*resident.object;
    if !resident.advance(Phase::Loaded, Phase::Initializing) {
        return;
    }
    if !object.is_a_view() {
        trace::emit(Event::Dirty { object, after: Stage::Commit });
        if object.role != Role::Program {
            trace::emit(Event::CallingInit(object));
            trace::stage(Stage::Init, Some(object.path()), || object.run_initializers(arguments));
            trace::emit(Event::Dirty { object, after: Stage::Init });
        }
    }
    resident.advance(Phase::Initializing, Phase::Initialized);
}

/// Runs the object's destructors if its constructors have at least begun, as when one of them calls `exit`.
/// `before_closing` comes between them and telling auditors.
pub fn finalize(resident: &Resident, before_closing: impl FnOnce()) {
    let is_due = [Phase::Initializing, Phase::Initialized].into_iter().any(|it| resident.advance(it, Phase::Finalized));
    if !is_due || resident.object.is_a_view() {
        return before_closing();
    }
    trace::emit(Event::CallingFini(&resident.object));
    resident.object.run_finalizers();
    before_closing();
    audit::closed(resident);
}

/// A namespace's objects in the order of their destructors.
fn finalization_order(world: &World, namespace: NamespaceId) -> Vec<Arc<Resident>> {
    let objects: Vec<ObjectId> = world.graph.list(namespace).iter().collect();
    let order = world.graph.finalization_order(&objects, ObjectId::PROGRAM, world);
    order.into_iter().map(|id| Arc::clone(world.resident(id))).collect()
}

/// libc runs this last of its exit handlers. As under glibc, it waits for a dlopen or dlclose that is under way, but
/// keeps no later one waiting: a destructor may join a thread that makes one.
pub extern "C" fn finalize_all() {
    let mut namespaces: Vec<NamespaceId> = {
        let (_turn, lock, world) = (turn::take(), lock(), world::current());
        lock.is_exiting.set(true);
        // From here on, dlclose finalises only what a destructor has loaded.
        for resident in world.residents() {
            resident.opens.fetch_add(1, Relaxed);
        }
        world.graph.namespaces().rev().collect()
    };
    sort_by_number(&mut namespaces, |&namespace| audit::is_auditors_own(namespace));
    for namespace in namespaces {
        let turn = turn::take();
        audit::announce(namespace, Activity::Deleting);
        let order = finalization_order(&world::current(), namespace);
        drop(turn);
        order.iter().for_each(|resident| finalize(resident, || ()));
        audit::announce(namespace, Activity::Consistent);
    }
    trace::emit_final_statistics();
}
