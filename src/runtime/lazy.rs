//! Binding a PLT slot at its first call. This takes no lock, so it is safe in a signal handler.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use super::link::LOOKUPS;
use super::process::process;
use super::symbol::{Found, keep_provider};
use super::world::{self, Resident, World};
use crate::bind::{Class, Request};
use crate::elf::relocations::symbol_of;
use crate::elf::{Malformed, Part, Rela};
use crate::error::{Error, Result};
use crate::sys::process::die;

pub fn bind_slot(handle: u64, index: u64) -> u64 {
    LOOKUPS.fetch_add(1, Relaxed);
    try_bind_slot(handle, index).unwrap_or_else(|error| process().fail(alloc::vec![*error], &world::current().graph))
}

fn try_bind_slot(handle: u64, index: u64) -> Result<u64> {
    let user = world::current().with_handle(handle).map(Arc::clone);
    let user = user.unwrap_or_else(|| die("a function was called from an object that is not loaded"));
    let malformed = |fault| Error::of(&user.object, fault);
    let relocation = user.object.tables().plt_relocations.get(index as usize);
    let relocation = relocation.ok_or_else(|| malformed(Malformed::Bad(Part::Relocations)))?;
    let found = loop {
        if let Some(found) = look_up(&world::current(), &user, relocation)? {
            break found;
        }
    };
    let function = found.map_or(Ok(0), |found| found.address())?;
    if !process().config.bind_not {
        user.object.writer().publish(relocation.r_offset, function).map_err(malformed)?;
    }
    Ok(function)
}

/// Returns `None` if it lost a race with dlclose, and `Some(None)` for a weak function that nothing defines.
fn look_up(world: &World, user: &Resident, relocation: &Rela) -> Result<Option<Option<Found>>> {
    let object = &*user.object;
    let mut request =
        Request::of(object, symbol_of(relocation), Class::Real).map_err(|fault| Error::of(object, fault))?;
    request.prefers_strong = process().config.dynamic_weak;
    let Some(definition) = request.resolve(world.graph.visible_to(object.id)) else {
        let is_weak = request.reference.is_some_and(|reference| reference.is_weak());
        return if is_weak { Ok(Some(None)) } else { Err(request.undefined_in(object)) };
    };
    request.trace_binding(object, &definition);
    Ok(keep_provider(world, user, definition.object).then(|| Some(Found::new(world, &definition))))
}
