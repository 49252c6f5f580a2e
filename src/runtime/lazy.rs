//! Binding a PLT slot at its first call. This takes no lock, so it is safe in a signal handler.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use super::audit;
use super::link::LOOKUPS;
use super::process::process;
use super::symbol::{Found, keep_provider};
use super::world::{self, Resident};
use crate::bind::{Class, Request};
use crate::elf::relocations::symbol_of;
use crate::elf::{Malformed, Part, Rela};
use crate::error::{Error, Result};
use crate::object::ObjectId;
use crate::sys::process::die;

pub fn bind_slot(handle: u64, index: u64) -> u64 {
    try_bind_slot(&user(handle), index).unwrap_or_else(|error| fail(*error))
}

fn try_bind_slot(user: &Resident, index: u64) -> Result<u64> {
    let relocation = relocation(user, index)?;
    let (function, is_lasting) = match recorded_function(user, index) {
        Some(function) => (function, true),
        None => match look_up(user, relocation)? {
            Some(found) => (audit::bind_lazily(user, &found, found.address()?), !found.is_leaving),
            None => (0, true),
        },
    };
    if is_lasting && !process().config.bind_not {
        let written = user.object.writer().publish(relocation.r_offset, function);
        written.map_err(|fault| Error::of(&user.object, fault))?;
    }
    Ok(function)
}

/// A cached launch knows the answer, and saves the page faults of reading the symbol tables. It is never audited.
fn recorded_function(user: &Resident, index: u64) -> Option<u64> {
    let world = world::current();
    let target = *world.graph[user.object.id].slot_targets.get(index as usize)?;
    let (provider, function) = (Arc::clone(&world.graph.get(target.object())?.object), target.function()?);
    drop(world);
    if target.is_indirect() { provider.resolve_indirect(function) } else { Some(provider.address(function)) }
}

/// The object whose PLT passed this handle. In an image, that is the object's number.
pub fn user(handle: u64) -> Arc<Resident> {
    let world = world::current();
    let user =
        world.with_handle(handle).or_else(|| world.find_resident(ObjectId(handle.try_into().ok()?))).map(Arc::clone);
    user.unwrap_or_else(|| die("a function was called from an object that is not loaded"))
}

pub fn relocation(user: &Resident, index: u64) -> Result<&Rela> {
    let relocation = user.object.tables().plt_relocations.get(index as usize);
    relocation.ok_or_else(|| Error::of(&user.object, Malformed::Bad(Part::Relocations)))
}

/// A call that cannot be bound has no caller to report to.
pub fn fail(error: Error) -> ! {
    process().fail(alloc::vec![error], &world::current().graph)
}

/// Returns `None` for a weak function that nothing defines.
pub fn look_up(user: &Resident, relocation: &Rela) -> Result<Option<Found>> {
    LOOKUPS.fetch_add(1, Relaxed);
    let object = &*user.object;
    // It goes round again if it loses a race with dlclose.
    loop {
        let world = world::current();
        let mut request =
            Request::of(object, symbol_of(relocation), Class::Real).map_err(|fault| Error::of(object, fault))?;
        request.prefers_strong = process().config.dynamic_weak;
        let Some(definition) = request.resolve(world.visible_to(object.id)) else {
            return if request.is_weak() { Ok(None) } else { Err(request.undefined_in(object)) };
        };
        request.trace_binding(object, &definition);
        if keep_provider(&world, user, definition.object) {
            return Ok(Some(Found::new(&world, &definition)));
        }
    }
}
