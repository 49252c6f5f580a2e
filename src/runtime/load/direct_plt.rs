//! MYLD_PLT=direct: bound PLT entries jump straight to their targets, which the plan has placed within reach.

use alloc::vec::Vec;

use super::stages::Load;
use crate::arch::plt;
use crate::arch::relocation_kind;
use crate::bind::{Late, Value};
use crate::elf::Rela;
use crate::elf::relocations::{Kind, type_of};
use crate::error::{Error, Result};
use crate::memory::MapError;
use crate::object::{Object, ObjectId};
use crate::runtime::state::world::World;
use crate::sort::sort_by_number;
use crate::sys::pages::can_execute_written_pages;

/// Rewrites the tables of a load whose slots are all written, and whose constructors have not begun.
#[cold]
pub fn rewrite(world: &World, load: &Load) -> Result<()> {
    if !can_execute_written_pages() {
        return Ok(());
    }
    let idle = load.objects.iter().filter(|&&id| !may_be_running(load, id));
    idle.map(|&id| world.graph.object(id)).try_for_each(|object| rewrite_object(world, object))
}

/// The only code of a load that has run is its IFUNC resolvers. Under dlopen, one could have started a thread.
fn may_be_running(load: &Load, id: ObjectId) -> bool {
    let resolves = |late| matches!(late, Late::Store { value: Value::Resolved(resolver), .. } if resolver.object == id);
    load.root != ObjectId::PROGRAM && load.late.iter().any(|fixup| resolves(fixup.late))
}

fn rewrite_object(world: &World, object: &Object) -> Result<()> {
    let Some(table) = object.plt() else { return Ok(()) };
    let slots = function_slots(object);
    let patch = |jump: &plt::Jump| {
        slots.binary_search(&jump.slot).ok()?;
        let target: u64 = object.read(jump.slot)?;
        // A slot that is still lazy leads back into the table.
        let is_bound = !table.span.contains(target.wrapping_sub(object.bias()));
        let provider = world.at_address(target).filter(|_| is_bound)?.object.id;
        let outlives_the_jump = provider == object.id || world.graph[provider].is_permanent();
        Some((jump.place, plt::direct_jump(object.address(jump.place), target).filter(|_| outlives_the_jump)?))
    };
    let patches: Vec<_> = table.jumps.iter().filter_map(patch).collect();
    // SAFETY: `rewrite` has passed over the objects that may be running, and no table's view reaches into a PLT.
    unsafe { object.patch_code(&patches) }.map_err(|errno| Error::of(object, MapError::Protection(errno)))
}

/// The words that only the loader writes, sorted. A jump through any other word goes through a variable.
fn function_slots(object: &Object) -> Vec<u64> {
    let tables = object.tables();
    let kind = |relocation: &Rela| relocation_kind(type_of(relocation));
    let others = tables.relocations.get(object.dynamic().rebase_count as usize..).unwrap_or_default();
    let in_plt = tables.plt_relocations.iter();
    let in_plt = in_plt.filter(|it| matches!(kind(it), Some(Kind::PltSlot | Kind::IndirectRelative)));
    let in_got = others.iter().filter(|it| match kind(it) {
        Some(Kind::IndirectRelative) => !object.stays_writable(it.r_offset),
        other => other == Some(Kind::GotEntry),
    });
    let mut slots: Vec<u64> = in_plt.chain(in_got).map(|relocation| relocation.r_offset).collect();
    sort_by_number(&mut slots, |&slot| slot);
    slots
}
