//! The functions of libc that the loader has to call once there are threads.

use alloc::sync::Arc;
use core::cell::Cell;
use core::ffi::c_int;

use super::world;
use crate::bind::Request;
use crate::glibc::library;
use crate::object::{NamespaceId, Object};
use crate::sys::shared::Once;
use crate::tls::threads;

#[derive(Clone, Copy)]
pub enum Function {
    LockStreamList,
    UnlockStreamList,
    ResetStreamList,
    SetCancelState,
}

/// In the order of [`Function`].
const NAMES: [&str; 4] = ["_IO_list_lock", "_IO_list_unlock", "_IO_list_resetlock", "pthread_setcancelstate"];

struct Found {
    libc: Arc<Object>,
    addresses: [Option<u64>; NAMES.len()],
}

fn find() -> Option<Found> {
    let libc = Arc::clone(&world::current().graph.find_name(NamespaceId::BASE, library::SONAME)?.object);
    let address = |name: &str| Some(Request::named(name.as_bytes(), None).within(&libc)?.symbol.st_value);
    Some(Found { addresses: NAMES.map(address), libc })
}

impl Function {
    /// Does nothing without a libc in the first namespace.
    pub fn call(self) {
        self.call_with(0, 0);
    }

    fn call_with(self, first: u64, second: u64) -> Option<u64> {
        static FOUND: Once<Option<Found>> = Once::empty();
        let Found { libc, addresses } = FOUND.get_or_init(find).as_ref()?;
        libc.call(addresses[self as usize]?, [first, second, 0, 0])
    }
}

/// Puts off a cancellation of the calling thread. One that struck in a constructor or a destructor would leave the
/// object half done, and other threads waiting for it forever.
pub fn uncancelled<R>(work: impl FnOnce() -> R) -> R {
    const PTHREAD_CANCEL_DISABLE: u64 = 1;
    let before: Cell<c_int> = Cell::new(0);
    let disable = || Function::SetCancelState.call_with(PTHREAD_CANCEL_DISABLE, before.as_ptr() as u64);
    let is_disabled = threads::has_had_others() && disable().is_some();
    let result = work();
    if is_disabled {
        Function::SetCancelState.call_with(before.get() as u64, 0);
    }
    result
}
