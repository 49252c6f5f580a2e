//! What waits for a first use: binding a PLT slot, or making a thread's TLS block. Both are safe in a signal handler.

use alloc::sync::Arc;

use crate::arch::entry_points::{Handlers, keeping_vector_state};
use crate::bind::{Class, Definition};
use crate::elf::Rela;
use crate::elf::relocations::symbol_of;
use crate::error::{Error, Result};
use crate::runtime::audit;
use crate::runtime::resolve::found::Resolution;
use crate::runtime::resolve::{dynamic_tls, slots};
use crate::runtime::state::process::process;
use crate::runtime::state::resident::Resident;
use crate::runtime::state::world;

/// The loader's side of the assembly entry points.
pub struct FirstUse;

impl Handlers for FirstUse {
    extern "C" fn bind_slot(handle: u64, index: u64) -> u64 {
        try_bind_slot(&slots::user(handle), index).unwrap_or_else(|error| slots::fail(*error))
    }

    extern "C" fn allocate_tls(module: u64, offset: u64) -> u64 {
        dynamic_tls::block(module as u32).wrapping_add(offset)
    }
}

fn try_bind_slot(user: &Resident, index: u64) -> Result<u64> {
    let relocation = slots::relocation(user, index)?;
    let (function, is_lasting) = match recorded_function(user, index, relocation) {
        Some(function) => (function, true),
        None => match slots::look_up_for_call(user, relocation)? {
            Some(found) => (function_of(user, &found)?, !found.is_leaving),
            None => (0, true),
        },
    };
    if is_lasting && !process().plan.binding.bind_not {
        let written = user.object.writer().publish(relocation.r_offset, function);
        written.map_err(|fault| Error::of(&user.object, fault))?;
    }
    Ok(function)
}

#[inline(never)]
fn function_of(user: &Resident, found: &Resolution) -> Result<u64> {
    let bind = || Ok(audit::bind_lazily(user, found, found.address()?));
    let is_indirect = Definition::at(&found.provider.object, found.index).is_ok_and(|it| it.is_indirect());
    if is_indirect || audit::is_active() { keeping_vector_state(bind) } else { bind() }
}

/// A cached launch knows the symbol, and saves the page faults of a lookup. It is never audited.
fn recorded_function(user: &Resident, index: u64, relocation: &Rela) -> Option<u64> {
    let world = world::current();
    let target = *world.graph[user.object.id].slot_targets.get(index as usize)?;
    let provider = Arc::clone(&world.graph.get(target.object()?)?.object);
    drop(world);
    // A hook may have moved, hidden or renamed the function since the launch began, or have the caller ask for another.
    let found = Definition::at(&provider, target.index).ok()?;
    let wanted = Definition::at(&user.object, symbol_of(relocation)).ok()?;
    let is_wanted = !wanted.is_private() && wanted.name() == found.name();
    if !is_wanted || !found.defines(Class::Plt) || found.is_private() || found.is_thread_local() {
        return None;
    }
    let resolve = || provider.resolve_symbol(target.index);
    if found.is_indirect() { keeping_vector_state(resolve) } else { Some(found.address()) }
}
