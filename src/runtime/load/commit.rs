//! The last stage of a load: making its objects part of the process, for libc, for debuggers and for every thread.

use alloc::sync::Arc;

use super::lazy::FirstUse;
use super::link_maps::{self, LockedList};
use super::stages::Load;
use super::{direct_plt, fork, late, modules};
use crate::arch::entry_points::lazy_trampoline;
use crate::arch::{interception, plt};
use crate::elf::{Malformed, Part};
use crate::error::{Cause, Error, Result};
use crate::glibc::rendezvous::State;
use crate::graph::IdSet;
use crate::memory::MapError;
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::release::Behaviour;
use crate::runtime::audit;
use crate::runtime::state::lock::Lock;
use crate::runtime::state::platform::{self, Platform, platform};
use crate::runtime::state::process::process;
use crate::runtime::state::world::World;
use crate::sys::Errno;
use crate::sys::shared::Once;

/// What is to be done to the libc of each further namespace, before any of its code runs.
pub static ADAPT_LIBC: Once<unsafe fn(&Object) -> Result<()>> = Once::empty();

/// Publishes `draft`. A failure leaves it unpublished.
pub(super) fn publish(lock: &Lock, mut draft: World, load: &Load) -> Result<Arc<World>> {
    if platform::if_started().is_none() {
        let profile = load.libc.map_or_else(|| process().system_profile(), |libc| libc.profile);
        let started = Platform::start(process(), profile, audit::named_auditors(), &mut draft.tls);
        started.map_err(|errno| Error::of(draft.graph.object(load.root), Cause::ThreadSetup(errno)))?;
    }
    if load.namespace != NamespaceId::BASE
        && let Some((libc, adapt)) = load.libc.zip(ADAPT_LIBC.get())
    {
        // SAFETY: its lookups are over, and it is not linked yet.
        unsafe { adapt(draft.graph.object(libc.object)) }?;
    }
    let created = link_maps::create(&mut draft);
    load.objects.iter().try_for_each(|&id| prepare(&draft, load, draft.graph.object(id)))?;
    // SAFETY: the load has been bound, and `finish` comes before its constructors.
    load.objects.iter().for_each(|&id| unsafe { draft.graph.object(id).declare_linked() });
    if !load.adds_objects() {
        return Ok(draft.publish(lock));
    }
    // Auditors may have been shown the new objects already.
    let list = LockedList::wait_for(lock, load.namespace, created.len() >= load.objects.len());
    modules::install(lock, &draft, &load.objects)?;
    load.bindings.iter().for_each(|&(user, provider)| draft.bind(draft.resident(user), draft.resident(provider)));
    let world = draft.publish(lock);
    announce_addition(&list, &world, load);
    list.show(&world, if load.is_launch() { &[ObjectId::PROGRAM] } else { &load.found.added }, created.len());
    Ok(world)
}

/// glibc's loader stops for debuggers as it begins, so injectors expect only the objects that it has by then.
fn announce_addition(list: &LockedList, world: &World, load: &Load) {
    let graph = &world.graph;
    if load.is_launch() {
        let first = [Some(ObjectId::PROGRAM), graph.loader, graph.vdso];
        list.end_with(world, None, &first.into_iter().flatten().collect::<alloc::vec::Vec<_>>());
    } else if let Some((position, first)) =
        load.found.added.iter().filter_map(|&id| Some((graph[id].position?, id))).min()
    {
        list.end_with(world, graph.list(load.namespace).before(position), &[first]);
    }
    process().rendezvous.announce(load.namespace, State::Adding);
}

fn prepare(world: &World, load: &Load, object: &Object) -> Result<()> {
    if object.layout().wants_executable_stack() {
        // An auditor is loaded before the program has had its own wish.
        let is_too_late = !load.is_launch()
            && process().follows(Behaviour::RefusesLateExecutableStack)
            && !(platform().has_executable_stacks() || world.graph.program().layout().wants_executable_stack());
        let made = if is_too_late { Err(Errno::INVAL) } else { platform().make_stacks_executable(process()) };
        made.map_err(|errno| Error::of(object, Cause::ExecutableStack(errno)))?;
    }
    // In an image, a library's GOT[1] holds its object id, not its link map, so that the page stays clean.
    if load.options.connects_plt(object) && (!object.is_prepared() || object.role == Role::Program) {
        let trampoline = match load.options.plt.is_intercepted() {
            true => interception::trampoline::<audit::Calls>(&process().cpu),
            false => lazy_trampoline::<FirstUse>,
        };
        let words = [world.resident(object.id).handle(), trampoline as usize as u64];
        let written =
            object.writer().write_bytes(object.dynamic().got.wrapping_add(plt::GOT_HANDLE), bytemuck::bytes_of(&words));
        written.map_err(|_| Error::of(object, Malformed::Bad(Part::Got)))?;
    }
    Ok(())
}

/// All that is left before the constructors. IFUNC resolvers run here, and may call back into the loader.
pub(super) fn finish(world: &World, load: &Load) -> Result<()> {
    let graph = &world.graph;
    for fixups in load.late.chunk_by(|one, next| one.object == next.object) {
        fixups.iter().try_for_each(|fixup| late::apply(graph, fixup))?;
        let resident = world.resident(fixups[0].object);
        if fixups.iter().any(|fixup| resident.object.layout().outline.tls.image.contains(fixup.place)) {
            modules::initialize_static(resident);
        }
    }
    if load.options.plt.is_direct() {
        direct_plt::rewrite(world, load)?;
    }
    for &id in &load.objects {
        audit::bind_eagerly(world.resident(id), load.options)?;
        protect_relro(graph.object(id))?;
    }
    // Only now that nothing can fail, since what is sealed cannot be unmapped.
    if process().plan.seal {
        seal_permanent(world, load);
    }
    if let Some(libc) = load.libc {
        // SAFETY: the functions were looked up in this libc, which is relocated by now.
        unsafe {
            libc.functions.start(graph.object(libc.object), load.namespace == NamespaceId::BASE, fork::handlers())
        };
    }
    Ok(())
}

/// What a permanent object needs is permanent too.
#[cold]
fn seal_permanent(world: &World, load: &Load) {
    let unloadable = IdSet::of(&world.graph.unused(&load.objects, |_| false, world));
    load.objects.iter().filter(|&&id| !unloadable.contains(id)).for_each(|&id| world.graph.object(id).seal());
}

pub fn protect_relro(object: &Object) -> Result<()> {
    object.protect_relro().map_err(|errno| Error::of(object, MapError::Protection(errno)))
}
