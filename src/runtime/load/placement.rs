//! Where a load puts its libraries, as the plan says.

use crate::memory::{Mapping, Placer};
use crate::object::Role;
use crate::plan::Placement;
use crate::runtime::state::process::Process;
use crate::runtime::state::world::World;
use crate::sys::stack::InitialStack;

pub fn for_launch(process: &Process, stack: &InitialStack) -> Placer {
    let mut placer = process.placers.next(|_| None);
    if process.plan.placement() == Placement::NearProgram {
        placer.follows_program = true;
        if process.plan.program.is_none()
            && let Some(program) = Mapping::range_of_program(stack)
        {
            placer.move_near(program, |_| None);
        }
    }
    placer
}

/// Continues below the libraries that are loaded.
pub fn for_dlopen(process: &Process, world: &World) -> Placer {
    let (graph, lowest_in) = (&world.graph, |range| world.lowest_in(range));
    let mut placer = process.placers.next(lowest_in);
    if process.plan.placement() != Placement::BelowLoader {
        let (program, objects) = (graph.program(), || graph.nodes().map(|node| &*node.object));
        let is_apart = process.plan.placement() == Placement::NearEachOther;
        let anchor = objects().find(|object| is_apart && object.role == Role::Library).unwrap_or(program);
        placer.move_near(anchor.range(), lowest_in);
    }
    placer
}
