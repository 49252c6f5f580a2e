//! dlsym and dlvsym.

use alloc::sync::Arc;
use core::iter::successors;

use crate::bind::{Definition, Request};
use crate::error::{Error, Misuse, Result};
use crate::object::{Object, ObjectId};
use crate::runtime::audit;
use crate::runtime::load::init;
use crate::runtime::resolve::found::{Found, keep_provider};
use crate::runtime::state::lock::lock;
use crate::runtime::state::process::process;
use crate::runtime::state::world::{self, World};
use crate::sys::process::die;
use crate::sys::thread::{self, ThreadKey};
use crate::trace::{self, Event};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handle {
    Default,
    Next,
    Object(u64),
}

/// What a lookup comes to before any of the program's code may run.
enum Step {
    /// Most lookups run no code and wait for no constructor.
    Address(u64),
    /// With the thread that is busy with the caller's object.
    Found(Found, Option<ThreadKey>),
    /// dlsym is the first to use this unique symbol.
    FirstUnique(Found),
    LostToDlclose,
}

pub fn find(handle: Handle, name: &[u8], version: Option<&[u8]>, caller: u64) -> Result<u64> {
    trace::count_lookups(1, 0);
    let (found, callers_thread) = loop {
        match world::read(|world| look_up(world, handle, Request::named(name, version), caller))? {
            Step::Address(address) => return Ok(address),
            Step::Found(found, callers_thread) => break (found, callers_thread),
            Step::FirstUnique(found) => choose_unique(&found, name),
            Step::LostToDlclose => {}
        }
    };
    // Code that a constructor has already set running cannot wait for that constructor.
    let must_wait_for = |thread| Some(thread) != callers_thread && thread != thread::key();
    if found.provider.busy_thread().is_some_and(must_wait_for) {
        init::wait_for(&mut lock(), &found.provider);
    }
    Ok(audit::bind_for_dlsym(caller, &found, found.address()?))
}

fn look_up<'a>(world: &'a World, handle: Handle, mut request: Request<'a>, caller: u64) -> Result<Step> {
    let user = match handle {
        Handle::Object(handle) => world.with_handle(handle).ok_or_else(|| Error::new(b"", Misuse::Handle))?,
        Handle::Next => world.at_address(caller).ok_or_else(|| Error::new(b"", Misuse::NextOutsideObject))?,
        Handle::Default => world.caller(caller),
    };
    request.prefers_strong = process().config.dynamic_weak;
    let Some(mut definition) = search(world, handle, &user.object, &request) else {
        let error = request.undefined_in(&user.object);
        trace::emit(Event::LookupFailed(&error));
        return Err(error);
    };
    if definition.is_unique() {
        let Some(chosen) = world.unique.chosen(&world.graph, &request, &definition) else {
            return Ok(Step::FirstUnique(Found::new(world, &definition)));
        };
        definition = chosen;
    }
    let provider = world.resident(definition.object.id);
    if handle == Handle::Default && provider.by_dlopen && !keep_provider(world, user, definition.object) {
        return Ok(Step::LostToDlclose);
    }
    request.trace_binding(&user.object, &definition);
    let is_plain = !definition.is_thread_local() && !definition.is_indirect() && !audit::is_active();
    if is_plain && provider.busy_thread().is_none() {
        return Ok(Step::Address(definition.address()));
    }
    Ok(Step::Found(Found::new(world, &definition), world.caller(caller).busy_thread()))
}

fn search<'a>(world: &'a World, handle: Handle, user: &'a Object, request: &Request<'a>) -> Option<Definition<'a>> {
    let (graph, node, mut weak) = (&world.graph, &world.graph[user.id], None);
    let mut search = |members: &[ObjectId]| {
        let visible = members.iter().map(|&id| &graph[id]).filter(|it| world.is_usable(it) || node.leaving);
        request.strong_in(visible.map(|member| &*member.object), &mut weak)
    };
    let strong = match (handle, &node.root) {
        (Handle::Default, _) => {
            let own = user.is_symbolic.then(|| search(&[user.id])).flatten();
            own.or_else(|| node.scopes.iter().find_map(|&scope| search(graph.scope(user, scope))))
        }
        (Handle::Object(_), Some(_)) => search(graph.members(user.id)),
        // A link map from dladdr1 or dlinfo serves as a handle too, and need not be a root's.
        (Handle::Object(_), None) => search(&graph.search_list(user.id)),
        (Handle::Next, _) => {
            let root = successors(Some(user.id), |&id| graph[id].loader).last().unwrap_or(user.id);
            let computed = graph[root].root.is_none().then(|| graph.search_list(root));
            let members = computed.as_deref().unwrap_or(graph.members(root));
            search(&members[members.iter().position(|&id| id == user.id)? + 1..])
        }
    };
    strong.or(weak)
}

#[cold]
fn choose_unique(Found { provider, index, .. }: &Found, name: &[u8]) {
    let lock = lock();
    if lock.has_draft() {
        die("a signal handler looked up a unique symbol while objects were being mapped");
    }
    world::change(&lock, |World { graph, unique, .. }| {
        let node = graph.get(provider.object.id).filter(|node| Arc::ptr_eq(&node.object, &provider.object));
        if let Some(found) = node.and_then(|node| Definition::at(&node.object, *index).ok()) {
            unique.unify(graph, &Request::named(name, None), found);
        }
    });
}
