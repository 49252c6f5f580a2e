//! Lookups in the running process: by name for dlsym, and by address for dladdr.

use alloc::sync::Arc;
use core::cmp::Reverse;
use core::sync::atomic::Ordering::Relaxed;

use super::link::LOOKUPS;
use super::process::process;
use super::world::{self, Resident, World};
use super::{audit, init, sanitizers};
use crate::bind::{Class, Definition, Request};
use crate::elf::{Malformed, Part};
use crate::error::{Error, Misuse, Result};
use crate::object::{Object, ObjectId};
use crate::sys::process::die;
use crate::tls::threads;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handle {
    Default,
    Next,
    Object(u64),
}

/// A definition that keeps its object mapped.
pub struct Found {
    pub provider: Arc<Resident>,
    pub index: u32,
    /// The provider's destructors are running, so the address must not be kept.
    pub is_leaving: bool,
    tls_module: Option<u32>,
}

impl Found {
    pub fn new(world: &World, definition: &Definition) -> Found {
        let id = definition.object.id;
        Found {
            provider: Arc::clone(world.resident(id)),
            index: definition.index,
            is_leaving: world.graph[id].leaving,
            tls_module: world.tls.module(id).map(|it| it.id),
        }
    }

    /// This may run an IFUNC resolver, or allocate the calling thread's TLS block.
    pub fn address(&self) -> Result<u64> {
        let object = &*self.provider.object;
        let bad = || Error::of(object, Malformed::Bad(Part::Symbols));
        let definition = Definition::at(object, self.index).map_err(|_| bad())?;
        if definition.is_thread_local() {
            Ok(tls_block(self.tls_module.ok_or_else(bad)?).wrapping_add(definition.symbol.st_value))
        } else if definition.is_indirect() {
            object.resolve_indirect(definition.symbol.st_value).ok_or_else(bad)
        } else {
            Ok(definition.address())
        }
    }
}

pub fn tls_block(module: u32) -> u64 {
    let allocate = || {
        let room = sanitizers::block_without_history(module);
        threads::REGISTRY.with(|registry| registry.block(module, room)).unwrap_or_else(|reason| die(reason))
    };
    threads::current_block(module).unwrap_or_else(allocate)
}

/// A definition in an object that was loaded at launch.
pub fn at_launch<'a>(world: &'a World, name: &'a [u8]) -> Option<Definition<'a>> {
    let members = world.graph[ObjectId::PROGRAM].root.iter().flat_map(|root| &root.members);
    let request = Request::named(name, None);
    members.copied().find_map(|id| request.within(world.graph.object(id)))
}

/// Calls a function of an object, if it has one by that name.
pub fn call(object: &Object, name: &[u8], arguments: &[u64]) -> Option<u64> {
    object.call(Request::named(name, None).within(object)?.symbol.st_value, arguments)
}

/// Makes `user` keep `provider` loaded. Returns false if it is too late for that, and the lookup must be repeated.
pub fn keep_provider(world: &World, user: &Resident, provider: &Object) -> bool {
    if provider.id == user.object.id || world.graph[provider.id].is_permanent() {
        return true;
    }
    user.bind_to(world.resident(provider.id));
    let now = world::current();
    let is_user_leaving = now.graph.get(user.object.id).is_none_or(|node| node.leaving);
    let same = now.graph.get(provider.id).filter(|node| core::ptr::eq(&*node.object, provider));
    same.is_some_and(|node| now.is_usable(node) || is_user_leaving)
}

/// dlsym and dlvsym.
pub fn find(handle: Handle, name: &[u8], version: Option<&[u8]>, caller: u64) -> Result<u64> {
    LOOKUPS.fetch_add(1, Relaxed);
    let (found, callers_thread) = loop {
        let world = world::current();
        let user = match handle {
            Handle::Object(handle) => world.with_handle(handle).ok_or_else(|| Error::new(b"", Misuse::Handle))?,
            Handle::Next => world.at_address(caller).ok_or_else(|| Error::new(b"", Misuse::NextOutsideObject))?,
            Handle::Default => world.caller(caller),
        };
        let mut request = Request::named(name, version);
        request.prefers_strong = process().config.dynamic_weak;
        let mut definition =
            search(&world, handle, &user.object, &request).ok_or_else(|| request.undefined_in(&user.object))?;
        if definition.is_unique() {
            let Some(chosen) = world.unique.chosen(&world.graph, &request, &definition) else {
                choose_unique(&definition, name);
                continue;
            };
            definition = chosen;
        }
        if handle != Handle::Default || keep_provider(&world, user, definition.object) {
            request.trace_binding(&user.object, &definition);
            break (Found::new(&world, &definition), world.caller(caller).busy_thread());
        }
    };
    // Code that a constructor has already set running cannot wait for that constructor.
    let must_wait_for = |thread| Some(thread) != callers_thread && thread != threads::current_key();
    if found.provider.busy_thread().is_some_and(must_wait_for) {
        init::wait_for(&mut world::lock(), &found.provider);
    }
    Ok(audit::bind_for_dlsym(caller, &found, found.address()?))
}

fn search<'a>(world: &'a World, handle: Handle, user: &Object, request: &Request<'a>) -> Option<Definition<'a>> {
    let graph = &world.graph;
    if handle == Handle::Default {
        let own_first = user.is_symbolic.then(|| graph.object(user.id));
        return request.first_in(own_first.into_iter().chain(world.visible_to(user.id)));
    }
    let first_needer = || core::iter::successors(Some(user.id), |&id| graph[id].loader).last().unwrap_or(user.id);
    let root = if handle == Handle::Next { first_needer() } else { user.id };
    // A link map from dladdr1 or dlinfo serves as a handle too, and need not be a root's.
    let computed = (graph[root].root.is_none()).then(|| graph.search_list(root));
    let members = computed.as_deref().unwrap_or(graph.members(root));
    let skipped = if handle == Handle::Next { members.iter().position(|&id| id == user.id)? + 1 } else { 0 };
    let nodes = members[skipped..].iter().map(|&id| &graph[id]);
    request.first_in(nodes.filter(|node| world.is_usable(node) || graph[user.id].leaving).map(|node| &*node.object))
}

/// dlsym is the first to use this unique symbol.
#[cold]
fn choose_unique(definition: &Definition, name: &[u8]) {
    let lock = world::lock();
    if lock.is_mapping.get() {
        die("a signal handler looked up a unique symbol while objects were being mapped");
    }
    world::change(&lock, |World { graph, unique, .. }| {
        let node = graph.get(definition.object.id).filter(|node| core::ptr::eq(&*node.object, definition.object));
        if let Some(found) = node.and_then(|node| Definition::at(&node.object, definition.index).ok()) {
            unique.unify(graph, &Request::named(name, None), found);
        }
    });
}

/// The exported symbol that covers an address; of several, the one that starts last.
pub fn nearest(object: &Object, address: u64) -> Option<Definition<'_>> {
    let offset = address.wrapping_sub(object.bias());
    let covers = |it: &Definition| {
        let size = if it.is_undefined() { 0 } else { it.symbol.st_size };
        offset.checked_sub(it.symbol.st_value).is_some_and(|distance| distance < size.max(1))
            && it.defines(Class::Address)
            && !(it.is_absolute() || it.is_thread_local() || it.is_private())
    };
    let symbols = object.tables().hashed_symbols().map(|(index, symbol)| Definition { object, symbol, index });
    symbols.filter(covers).min_by_key(|it| Reverse(it.symbol.st_value))
}
