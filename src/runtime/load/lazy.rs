//! What waits for a first use: binding a PLT slot, or making a thread's TLS block. Both are safe in a signal handler.

use alloc::sync::Arc;

use crate::arch::entry_points::Handlers;
use crate::bind::{Class, Definition};
use crate::error::{Error, Result};
use crate::runtime::audit;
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
    let (function, is_lasting) = match recorded_function(user, index) {
        Some(function) => (function, true),
        None => match slots::look_up_for_call(user, relocation)? {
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

/// A cached launch knows the symbol, and saves the page faults of a lookup. It is never audited.
fn recorded_function(user: &Resident, index: u64) -> Option<u64> {
    let world = world::current();
    let target = *world.graph[user.object.id].slot_targets.get(index as usize)?;
    let provider = Arc::clone(&world.graph.get(target.object()?)?.object);
    drop(world);
    // A hook may have moved the function since the launch began, or hidden it.
    let found = Definition::at(&provider, target.index).ok()?;
    if !target.has_name_of(found.symbol) || !found.defines(Class::Plt) || found.is_private() || found.is_thread_local()
    {
        return None;
    }
    if found.is_indirect() { provider.resolve_indirect(found.symbol.st_value) } else { Some(found.address()) }
}
