//! One dlopen or dlclose at a time, with its constructors or destructors. Plug-ins that register themselves rely on it.
//!
//! The loader's lock is not held while those run, so a fork can pass, and so can a call whose answer they cannot change.

use super::lock::LOCK;
use crate::sys::lock::{Turn, Turnstile};

static TURNSTILE: Turnstile = Turnstile::unheld();

/// Waits for the calling thread's turn, unless it has that already.
///
/// A thread that holds the loader's lock goes without, as in an IFUNC resolver at launch. That lock keeps other loads
/// out, and the holder of the turn may be waiting for it.
pub fn take() -> Option<Turn<'static>> {
    (!LOCK.is_held_here()).then(|| TURNSTILE.enter())
}

/// Whether another thread is in dlopen or dlclose.
#[inline]
pub fn is_anothers() -> bool {
    TURNSTILE.is_held_elsewhere()
}

/// As under glibc, the child of a constructor that forks need never return from it.
pub fn reset_in_child() {
    TURNSTILE.reset();
}
