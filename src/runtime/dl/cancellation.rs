//! A thread that is cancelled in a constructor or a destructor would leave the object half done, and other threads
//! waiting for it forever.

use crate::glibc::calls::CancelState;
use crate::glibc::library;
use crate::object::NamespaceId;
use crate::runtime::state::world;
use crate::sys::shared::Once;
use crate::sys::thread;

static CANCEL_STATE: Once<CancelState> = Once::empty();

/// Puts off a cancellation of the calling thread until `work` is done.
pub fn uncancelled<R>(work: impl FnOnce() -> R) -> R {
    let find = || {
        let found = CancelState::of(&world::current().graph.find_name(NamespaceId::BASE, library::SONAME)?.object)?;
        Some(CANCEL_STATE.get_or_init(|| found))
    };
    match (!thread::is_alone()).then(|| CANCEL_STATE.get().or_else(find)).flatten() {
        Some(state) => state.disabled(work),
        None => work(),
    }
}
