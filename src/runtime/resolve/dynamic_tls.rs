//! The calling thread's block of a module's thread-local storage, made at its first use.

use alloc::sync::Arc;

use super::sanitizers;
use crate::runtime::state::world::{self, World};
use crate::sys::process::die;
use crate::tls;

/// The block, if the thread has used the module.
pub fn existing_block(module: u32) -> Option<u64> {
    tls::with_current(|blocks| blocks.get(module)).flatten()
}

pub fn block(module: u32) -> u64 {
    existing_block(module).unwrap_or_else(|| {
        // A sanitizer's code is the program's, and must not run while the world is only lent.
        let made = match sanitizers::is_present() {
            true => make(&world::current(), module),
            false => world::read(|world| make(world, module)),
        };
        made.unwrap_or_else(|| die("cannot allocate memory for thread-local data"))
    })
}

fn make(world: &World, module: u32) -> Option<u64> {
    let resident = world.tls.object_of(module).and_then(|id| world.find_resident(id));
    let template = resident.and_then(|resident| resident.tls.get()).map(Arc::as_ref);
    let template = template.unwrap_or_else(|| die("thread-local data of an object that is not loaded was used"));
    tls::with_current(|blocks| blocks.get_or_make(template, || sanitizers::room_for(template)))?
}
