//! dlsym and dlvsym.

use alloc::sync::Arc;
use core::iter::successors;

use crate::bind::{Definition, Request};
use crate::error::{Error, Misuse, Result};
use crate::graph::Node;
use crate::object::{Object, ObjectId};
use crate::runtime::audit;
use crate::runtime::load::init;
use crate::runtime::resolve::found::{Found, keep_provider};
use crate::runtime::state::lock::lock;
use crate::runtime::state::process::process;
use crate::runtime::state::world::{self, World};
use crate::sys::process::die;
use crate::sys::thread::{self, ThreadKey};
use crate::trace::{self, Event, Topics};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handle {
    Default,
    Next,
    Object(u64),
}

impl Handle {
    /// From the pointer that C code passes.
    pub fn of(pointer: u64) -> Handle {
        match pointer.cast_signed() {
            0 => Handle::Default,
            -1 => Handle::Next,
            _ => Handle::Object(pointer),
        }
    }
}

pub enum Answer {
    Address(u64),
    /// Holds the object that the message names.
    UndefinedIn(Arc<Object>),
}

/// What a lookup comes to before any of the program's code may run.
enum Step {
    /// Most lookups run no code and wait for no constructor.
    Done(Answer),
    /// With the thread that is busy with the caller's object.
    Found(Found, Option<ThreadKey>),
    /// dlsym is the first to use this unique symbol.
    FirstUnique(Found),
    LostToDlclose,
}

/// For libc and the loader itself, which do not ask why a symbol is missing.
pub fn address_in(handle: u64, name: &[u8], version: Option<&[u8]>) -> Option<u64> {
    let Ok(Answer::Address(address)) = find(Handle::of(handle), name, version, 0) else { return None };
    Some(address)
}

pub fn find(handle: Handle, name: &[u8], version: Option<&[u8]>, caller: u64) -> Result<Answer> {
    trace::count_lookups(1, 0);
    let (found, callers_thread) = loop {
        match world::read(|world| look_up(world, handle, Request::named(name, version), caller))? {
            Step::Done(answer) => return Ok(answer),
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
    Ok(Answer::Address(audit::bind_for_dlsym(caller, &found, found.address()?)))
}

fn look_up<'a>(world: &'a World, handle: Handle, mut request: Request<'a>, caller: u64) -> Result<Step> {
    let user = match handle {
        Handle::Object(handle) => world.with_handle(handle).ok_or_else(|| Error::new(b"", Misuse::Handle))?,
        Handle::Next => world.at_address(caller).ok_or_else(|| Error::new(b"", Misuse::NextOutsideObject))?,
        Handle::Default => world.caller(caller),
    };
    request.prefers_strong = process().config.dynamic_weak;
    let Some(mut definition) = search(world, handle, &user.object, &request) else {
        if trace::enabled(Topics::CALLS) {
            trace::emit(Event::LookupFailed(&request.undefined_in(&user.object)));
        }
        return Ok(Step::Done(Answer::UndefinedIn(Arc::clone(&user.object))));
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
        return Ok(Step::Done(Answer::Address(definition.address())));
    }
    Ok(Step::Found(Found::new(world, &definition), world.caller(caller).busy_thread()))
}

fn search<'a>(world: &'a World, handle: Handle, user: &'a Object, request: &Request<'a>) -> Option<Definition<'a>> {
    let (graph, node, mut weak) = (&world.graph, &world.graph[user.id], None);
    let mut search = |members: &[ObjectId]| {
        let visible = members.iter().map(|&id| &graph[id]).filter(|it| world.is_usable(it) || node.leaving);
        request.strong_in(visible.map(|member| &*member.object), &mut weak)
    };
    let strong = match handle {
        Handle::Default => {
            let own = user.is_symbolic.then(|| search(&[user.id])).flatten();
            own.or_else(|| node.scopes.iter().flat_map(|&it| graph.parts(user, it, request.hash)).find_map(search))
        }
        Handle::Object(_) => search(search_list(world, node)),
        Handle::Next => {
            let first_loader = successors(Some(node), |node| Some(&graph[node.loader?])).last()?;
            let members = search_list(world, first_loader);
            search(&members[members.iter().position(|&id| id == user.id)? + 1..])
        }
    };
    strong.or(weak)
}

/// A link map from dladdr1 or dlinfo serves as a handle too, and need not be a root's.
#[inline]
fn search_list<'a>(world: &'a World, node: &Node) -> &'a [ObjectId] {
    let id = node.object.id;
    match node.root {
        Some(_) => world.graph.members(id),
        None => world.resident(id).search_list.get_or_init(|| world.graph.search_list(id)),
    }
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
