//! Making a relocated load part of the process: for libc, for debuggers and for every thread.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::lazy::FirstUse;
use super::link::Load;
use super::platform::{self, Platform, platform};
use super::process::{Process, process};
use super::world::{self, Lock, World};
use super::{audit, direct_plt, fork, late};
use crate::arch::entry_points::lazy_trampoline;
use crate::arch::{interception, plt};
use crate::elf::dynamic::DT_DEBUG;
use crate::elf::{Malformed, Part};
use crate::error::{Cause, Error, Result};
use crate::glibc::globals::Lists;
use crate::glibc::rendezvous::State;
use crate::memory::MapError;
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::tls::{Module, threads};

/// Publishes `world` and finishes `load` up to its constructors. After a failure the caller must remove
/// what has been published of it.
pub fn commit(lock: &Lock, mut world: World, load: &Load) -> Result<()> {
    let (process, root) = (process(), Arc::clone(&world.graph[load.root].object));
    let platform = match platform::if_started() {
        Some(platform) => platform,
        None => {
            let profile = load.libc.map_or_else(|| process.system_profile(), |libc| libc.profile);
            let platform = Platform::start(process, profile, audit::named_auditors(), &mut world.tls);
            platform.map_err(|errno| Error::of(&root, Cause::ThreadSetup(errno)))?
        }
    };
    let settled = world.settle(platform.globals.profile);
    settled.iter().for_each(|&id| introduce(process, &world, id));
    load.objects.iter().try_for_each(|&id| prepare(&world, load, world.graph.object(id)))?;
    load.bindings.iter().for_each(|&(user, provider)| world.resident(user).bind_to(world.resident(provider)));

    // Auditors may have been shown the new objects already.
    let lists = lock_lists(lock, settled.len() >= load.objects.len());
    install_tls(lock, &world, load)?;
    process.rendezvous.announce(load.namespace, State::Adding);
    let world = world.publish(lock);
    lock.is_mapping.set(false);
    update_list(lists, &world, load.namespace, settled.len());
    let finished = finish(&world, load);
    process.rendezvous.announce(load.namespace, State::Consistent);
    finished.map(|()| audit::start_profile(lock, load.namespace))
}

/// Publishes objects that are only mapped so far, for auditors to look at. They are in no scope yet.
pub fn preview(lock: &Lock, mut world: World, namespace: NamespaceId) {
    let settled = world.settle(platform().globals.profile);
    settled.iter().for_each(|&id| introduce(process(), &world, id));
    let world = world.publish(lock);
    if !settled.is_empty() {
        update_list(lock_lists(lock, false), &world, namespace, settled.len());
    }
}

/// A `dl_iterate_phdr` callback has the lists, and may need a lock that a fork has taken, such as an allocator's.
/// So the fork does not wait for this thread meanwhile, if the published world `is_whole` without it.
pub fn lock_lists(lock: &Lock, is_whole: bool) -> Lists {
    let wait = || platform().globals.lock_lists();
    if is_whole { lock.letting_forks_pass(wait) } else { wait() }
}

/// Shows libc and debuggers the namespace's objects. `added` of them are new.
pub fn update_list(lists: Lists, world: &World, namespace: NamespaceId, added: usize) {
    let head = lists.set(namespace, world.link_maps(namespace), added);
    process().rendezvous.set_first_map(namespace, head);
}

pub fn update_tls_modules(lock: &Lock, world: &World) {
    let modules = world.tls.modules().map(|(id, module)| (module.id, world.resident(id).handle()));
    lock.tls_modules.set(Some(platform().globals.set_tls_modules(world.tls.highest_id(), modules)));
}

/// What an object needs as soon as it has a link map.
fn introduce(process: &Process, world: &World, id: ObjectId) {
    let (object, link_map) = (world.graph.object(id), &world.resident(id).link_map);
    if object.role == Role::Vdso {
        platform().globals.set_vdso(object, link_map);
    } else if !object.is_a_view() {
        object.rebase_dynamic_section();
    }
    // Under `myld PROGRAM`, the executable that a debugger knows is the loader.
    if matches!(object.role, Role::Program | Role::Loader) && !object.is_a_view() {
        object.update_dynamic_entries(&[DT_DEBUG], |_| process.rendezvous.address());
    }
}

fn prepare(world: &World, load: &Load, object: &Object) -> Result<()> {
    if object.layout().wants_executable_stack() {
        platform()
            .make_stacks_executable(process())
            .map_err(|errno| Error::of(object, Cause::ExecutableStack(errno)))?;
    }
    // In an image, a library keeps its page clean with its number in the link map's place.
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

/// Installs the new modules, and old ones that a new object needs in static TLS.
fn install_tls(lock: &Lock, world: &World, load: &Load) -> Result<()> {
    let with_object = |(id, module): (ObjectId, &Module)| (Arc::clone(&world.graph[id].object), *module);
    let new = load.objects.iter().filter_map(|&id| Some((id, world.tls.module(id)?)));
    let old = world::current();
    let moved =
        old.tls.modules().filter_map(|(id, before)| Some((id, world.tls.module(id).filter(|&now| now != before)?)));
    let (moved, new): (Vec<_>, Vec<_>) = (moved.map(with_object).collect(), new.map(with_object).collect());
    if moved.is_empty() && new.is_empty() {
        return Ok(());
    }
    threads::REGISTRY.with(|registry| {
        if let Some((object, _)) = moved.iter().find(|(_, module)| !registry.is_untouched(module.id)) {
            return Err(Error::of(object, Cause::StaticTlsFull));
        }
        for (object, module) in moved.into_iter().chain(new) {
            world.resident(object.id).link_map.set_tls(&module);
            registry.install(object, module);
        }
        Ok(())
    })?;
    update_tls_modules(lock, world);
    Ok(())
}

fn finish(world: &World, load: &Load) -> Result<()> {
    let graph = &world.graph;
    for fixups in load.late.chunk_by(|one, next| one.object == next.object) {
        fixups.iter().try_for_each(|fixup| late::apply(graph, fixup))?;
        let id = fixups[0].object;
        if let Some(&module) =
            world.tls.module(id).filter(|module| fixups.iter().any(|it| module.segment.image.contains(it.place)))
        {
            threads::REGISTRY.with(|registry| registry.install(Arc::clone(&graph[id].object), module));
        }
    }
    if load.options.plt.is_direct() {
        direct_plt::rewrite(world, load)?;
    }
    for node in load.objects.iter().map(|&id| &graph[id]) {
        audit::bind_eagerly(world.resident(node.object.id), load.options)?;
        protect(&node.object, false)?;
    }
    // Only now that nothing can fail, since what is sealed cannot be unmapped.
    if process().config.seal {
        seal_permanent(world, load);
    }
    if let Some(libc) = load.libc {
        libc.functions.start(graph.object(libc.object), load.namespace == NamespaceId::BASE, fork::handlers());
    }
    Ok(())
}

/// What a permanent object needs is permanent too.
#[cold]
#[inline(never)]
fn seal_permanent(world: &World, load: &Load) {
    let graph = &world.graph;
    let unloadable = graph.set_of(&graph.unused(load.namespace, |_| false, |id| world.bound_to(id)));
    load.objects.iter().filter(|&&id| !unloadable.contains(id)).for_each(|&id| graph.object(id).seal());
}

pub fn protect(object: &Object, is_permanent: bool) -> Result<()> {
    object.protect_relro().map_err(|errno| Error::of(object, MapError::Protection(errno)))?;
    if is_permanent && process().config.seal {
        object.seal();
    }
    Ok(())
}
