//! The calling thread's block of a module's thread-local storage, made at its first use.

use super::sanitizers;
use crate::sys::process::die;
use crate::tls::threads::{self, REGISTRY};

pub fn block(module: u32) -> u64 {
    let allocate = || {
        let room = sanitizers::room_for(module);
        REGISTRY.with(|registry| registry.block(module, room)).unwrap_or_else(|reason| die(reason))
    };
    threads::current_block(module).unwrap_or_else(allocate)
}
