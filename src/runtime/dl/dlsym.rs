//! dlsym and dlvsym.

use alloc::sync::Arc;
use core::iter::successors;

use crate::bind::{Definition, Request};
use crate::error::{Error, Misuse, Result};
use crate::graph::Node;
use crate::object::{Object, ObjectId};
use crate::runtime::audit;
use crate::runtime::resolve::found::{Resolution, keep_provider};
use crate::runtime::state::lock::lock;
use crate::runtime::state::process::process;
use crate::runtime::state::resident::Phase;
use crate::runtime::state::turn;
use crate::runtime::state::world::{self, World};
use crate::sys::process::die;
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
enum Progress {
    /// Most lookups run no code.
    Done(Answer),
    Resolution(Resolution),
    /// Another thread's dlopen or dlclose may yet change the answer.
    Unsettled,
    /// dlsym is the first to use this unique symbol.
    FirstUnique(Resolution),
    LostToDlclose,
}

/// For libc and the loader itself, which do not ask why a symbol is missing.
pub fn address_in(handle: u64, name: &[u8], version: Option<&[u8]>) -> Option<u64> {
    let Ok(Answer::Address(address)) = find(Handle::of(handle), name, version, 0) else { return None };
    Some(address)
}

pub fn find(handle: Handle, name: &[u8], version: Option<&[u8]>, caller: u64) -> Result<Answer> {
    trace::count_lookups(1, 0);
    let mut turn = None;
    let found = loop {
        let may_wait = turn.is_none();
        // Asked first, since the world may be that of a dlopen which ends meanwhile.
        let was_contended = may_wait && turn::is_anothers();
        let is_contended = || was_contended || may_wait && turn::is_anothers();
        match world::read(|world| look_up(world, handle, Request::named(name, version), caller, is_contended))? {
            Progress::Done(answer) => return Ok(answer),
            Progress::Resolution(found) => break found,
            Progress::Unsettled => turn = Some(turn::take()),
            Progress::FirstUnique(found) => choose_unique(&found, name),
            Progress::LostToDlclose => {}
        }
    };
    Ok(Answer::Address(audit::bind_for_dlsym(caller, &found, found.address()?)))
}

/// Whether a lookup ends the same however a dlopen or dlclose that is under way goes on.
#[cold]
fn is_settled(world: &World, handle: Handle, user: &Node, found: Option<&Definition>) -> bool {
    let is_initialized = |id| world.resident(id).is_in(Phase::Initialized);
    match (handle, found.map(|found| found.object.id)) {
        (_, Some(_)) if found.is_some_and(Definition::is_unique) => false,
        // Objects join a scope at its end, and these never leave.
        (_, Some(provider)) if world.graph[provider].loaded_at_launch => is_initialized(provider),
        // The caller holds all that a library's handle searches.
        (Handle::Object(_), provider) if user.object.id != ObjectId::PROGRAM => {
            is_initialized(user.object.id) && provider.is_none_or(is_initialized)
        }
        _ => false,
    }
}

fn look_up<'a>(
    world: &'a World,
    handle: Handle,
    mut request: Request<'a>,
    caller: u64,
    is_contended: impl Fn() -> bool,
) -> Result<Progress> {
    let misuse = |misuse| Error::new(b"", misuse);
    let user = &world.graph[match handle {
        Handle::Object(handle) => world.id_of_handle(handle).ok_or_else(|| misuse(Misuse::Handle))?,
        Handle::Next => world.at_address(caller).ok_or_else(|| misuse(Misuse::NextOutsideObject))?.object.id,
        Handle::Default => world.caller(caller).object.id,
    }];
    request.prefers_strong = process().plan.binding.dynamic_weak;
    let found = search(world, handle, user, &request);
    if is_contended() && !is_settled(world, handle, user, found.as_ref()) {
        return Ok(Progress::Unsettled);
    }
    let Some(mut definition) = found else {
        if trace::enabled(Topics::CALLS) {
            trace::emit(Event::LookupFailed(&request.undefined_in(&user.object)));
        }
        return Ok(Progress::Done(Answer::UndefinedIn(Arc::clone(&user.object))));
    };
    if definition.is_unique() {
        let Some(chosen) = world.unique.chosen(&world.graph, &request, &definition) else {
            return Ok(Progress::FirstUnique(Resolution::new(world, &definition)));
        };
        definition = chosen;
    }
    let may_leave = || !world.graph[definition.object.id].loaded_at_launch;
    if handle == Handle::Default
        && may_leave()
        && !keep_provider(world, world.resident(user.object.id), definition.object)
    {
        return Ok(Progress::LostToDlclose);
    }
    request.trace_binding(&user.object, &definition);
    let is_plain = !definition.is_thread_local() && !definition.is_indirect() && !audit::is_active();
    Ok(if is_plain {
        Progress::Done(Answer::Address(definition.address()))
    } else {
        Progress::Resolution(Resolution::new(world, &definition))
    })
}

fn search<'a>(world: &'a World, handle: Handle, node: &'a Node, request: &Request<'a>) -> Option<Definition<'a>> {
    let (graph, user, mut weak) = (&world.graph, &node.object, None);
    let strong = match handle {
        Handle::Default => {
            let own = user.is_symbolic.then(|| world.search(node, &[user.id], request, &mut weak)).flatten();
            let usual = own.or_else(|| world.search_scopes(node, request, &mut weak)).or(weak);
            usual.map(|usual| request.for_user(graph, node, usual))
        }
        Handle::Object(_) => world.search(node, search_list(world, node), request, &mut weak),
        Handle::Next => {
            let first_loader = successors(Some(node), |node| Some(&graph[node.loader?])).last()?;
            let members = search_list(world, first_loader);
            let later = &members[members.iter().position(|&id| id == user.id)? + 1..];
            world.search(node, later, request, &mut weak)
        }
    };
    strong.or(weak)
}

/// A link map from dladdr1 or dlinfo serves as a handle too, and need not be a root's.
#[inline(always)]
fn search_list<'a>(world: &'a World, node: &'a Node) -> &'a [ObjectId] {
    let id = node.object.id;
    match &node.root {
        Some(root) if id != ObjectId::PROGRAM => &root.members,
        Some(_) => world.graph.members(id),
        None => world.resident(id).search_list.get_or_init(|| world.graph.search_list(id)),
    }
}

#[cold]
fn choose_unique(Resolution { provider, index, .. }: &Resolution, name: &[u8]) {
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
