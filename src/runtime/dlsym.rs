//! dlsym and dlvsym.

use core::sync::atomic::Ordering::Relaxed;

use super::found::{Found, keep_provider};
use super::link::LOOKUPS;
use super::process::process;
use super::world::{self, World};
use super::{audit, init};
use crate::bind::{Definition, Request};
use crate::error::{Error, Misuse, Result};
use crate::object::Object;
use crate::sys::process::die;
use crate::tls::threads;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handle {
    Default,
    Next,
    Object(u64),
}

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
