//! A thread that is cancelled in a constructor or a destructor would leave the object half done, and other threads
//! waiting for it forever.

use alloc::sync::Arc;

use super::world;
use crate::glibc::{calls, library};
use crate::object::NamespaceId;
use crate::tls::threads;

/// Puts off a cancellation of the calling thread until `work` is done.
pub fn uncancelled<R>(work: impl FnOnce() -> R) -> R {
    let libc = || Some(Arc::clone(&world::current().graph.find_name(NamespaceId::BASE, library::SONAME)?.object));
    calls::without_cancellation(threads::has_had_others().then(libc).flatten().as_deref(), work)
}
