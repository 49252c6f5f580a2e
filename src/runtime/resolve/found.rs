//! The result of a lookup in the running process, where other threads may be unloading what it has found.

use alloc::sync::Arc;

use super::dynamic_tls;
use crate::bind::Definition;
use crate::elf::{Malformed, Part};
use crate::error::{Error, Result};
use crate::object::Object;
use crate::runtime::state::resident::Resident;
use crate::runtime::state::world::{self, World};

/// A definition that keeps its object mapped.
pub struct Resolution {
    pub provider: Arc<Resident>,
    pub index: u32,
    /// The provider's destructors are running, so the address must not be kept.
    pub is_leaving: bool,
}

impl Resolution {
    pub fn new(world: &World, definition: &Definition) -> Resolution {
        let id = definition.object.id;
        Resolution {
            provider: Arc::clone(world.resident(id)),
            index: definition.index(),
            is_leaving: world.graph[id].leaving,
        }
    }

    /// This may run an IFUNC resolver, or allocate the calling thread's TLS block.
    pub fn address(&self) -> Result<u64> {
        let object = &*self.provider.object;
        let bad = || Error::of(object, Malformed::Bad(Part::Symbols));
        let definition = Definition::at(object, self.index).map_err(|_| bad())?;
        if definition.is_thread_local() {
            Ok(dynamic_tls::block_of(self.provider.tls.get().ok_or_else(bad)?).wrapping_add(definition.symbol.st_value))
        } else if definition.is_indirect() {
            object.resolve_symbol(self.index).ok_or_else(bad)
        } else {
            Ok(definition.address())
        }
    }
}

/// Makes `user` keep `provider` loaded. Returns false if it is too late for that, and the lookup must be repeated.
pub fn keep_provider(world: &World, user: &Resident, provider: &Object) -> bool {
    if provider.id == user.object.id || world.graph[provider.id].is_permanent() {
        return true;
    }
    world.bind(user, world.resident(provider.id));
    let now = world::current();
    let is_user_leaving = now.graph.get(user.object.id).is_none_or(|node| node.leaving);
    let same = now.graph.get(provider.id).filter(|node| core::ptr::eq(&*node.object, provider));
    same.is_some_and(|node| now.is_usable(node) || is_user_leaving)
}
