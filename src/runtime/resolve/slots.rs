//! From a call through a PLT slot to the function that the slot stands for.

use alloc::sync::Arc;

use super::found::{Resolution, keep_provider};
use crate::bind::{Class, Definition, ProtectedConflict, Request};
use crate::elf::relocations::symbol_of;
use crate::elf::{Malformed, Part, Rela};
use crate::error::{Error, Result};
use crate::object::ObjectId;
use crate::runtime::state::process::process;
use crate::runtime::state::resident::Resident;
use crate::runtime::state::world;
use crate::sys::process::{die, print_error};
use crate::trace;

/// The object whose PLT passed this word of its GOT: a link map, or in an image an object id.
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

/// As [`look_up`], with the complaints that binding at load time would have made.
pub fn look_up_for_call(user: &Resident, relocation: &Rela) -> Result<Option<Resolution>> {
    let found = look_up(user, relocation)?;
    found.iter().try_for_each(|found| check_protected(user, relocation, found))?;
    Ok(found)
}

// Not inlined, so that its frame is not on the stack during the lookup.
#[inline(never)]
fn check_protected(user: &Resident, relocation: &Rela, found: &Resolution) -> Result<()> {
    let definition = Definition::at(&found.provider.object, found.index).ok();
    let conflict = |it| ProtectedConflict::of(&user.object, symbol_of(relocation), Class::Plt, &it);
    let Some(conflict) = definition.and_then(conflict) else { return Ok(()) };
    print_error(&conflict.warning.line(&process().name));
    conflict.refusal.map_or(Ok(()), Err)
}

/// Returns `None` for a weak function that nothing defines.
pub fn look_up(user: &Resident, relocation: &Rela) -> Result<Option<Resolution>> {
    trace::count_lookups(1, 0);
    let object = &*user.object;
    // It goes round again if it loses a race with dlclose.
    loop {
        let world = world::current();
        let mut request =
            Request::of(object, symbol_of(relocation), Class::Plt).map_err(|fault| Error::of(object, fault))?;
        request.prefers_strong = process().plan.binding.dynamic_weak;
        let node = &world.graph[object.id];
        let Some(definition) =
            request.resolve_by(|request: &Request<'_>, weak: &mut _| world.search_scopes(node, request, weak))
        else {
            return if request.is_weak() { Ok(None) } else { Err(request.undefined_in(object)) };
        };
        let definition = request.for_user(&world.graph, node, definition);
        request.trace_binding(object, &definition);
        if keep_provider(&world, user, definition.object) {
            return Ok(Some(Resolution::new(&world, &definition)));
        }
    }
}
