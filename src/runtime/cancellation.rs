//! A thread that is cancelled in a constructor or a destructor would leave the object half done, and other threads
//! waiting for it forever.

use alloc::sync::Arc;
use core::cell::Cell;
use core::ffi::c_int;

use super::{symbol, world};
use crate::glibc::library;
use crate::object::NamespaceId;
use crate::tls::threads;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

/// Puts off a cancellation of the calling thread until `work` is done.
pub fn uncancelled<R>(work: impl FnOnce() -> R) -> R {
    let before = threads::has_had_others().then(|| swap_state(PTHREAD_CANCEL_DISABLE)).flatten();
    let result = work();
    before.and_then(swap_state);
    result
}

fn swap_state(state: c_int) -> Option<c_int> {
    let libc = Arc::clone(&world::current().graph.find_name(NamespaceId::BASE, library::SONAME)?.object);
    let before = Cell::new(0);
    symbol::call(&libc, b"pthread_setcancelstate", &[state as u64, before.as_ptr() as u64]).map(|_| before.get())
}
