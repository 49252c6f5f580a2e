//! Which thread is calling, found without a system call.

use core::num::NonZeroUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::Errno;
use super::process::check;
use crate::arch;

/// Names a thread. Unlike the kernel's id, it stays the same in the child of a fork.
pub type ThreadKey = NonZeroUsize;

/// Set from the loader's entry until it has made the first thread's control block.
static LACKS_POINTER: AtomicBool = AtomicBool::new(false);
static IS_ALONE: AtomicBool = AtomicBool::new(false);
/// Zero unless myld has given the first thread its pointer. In myldctl and in tests, libc's loader has.
static FIRST: AtomicU64 = AtomicU64::new(0);

/// # Safety
/// The process must have one thread until [`start_first`] and then [`expect_others`] are called.
pub unsafe fn begin_without_pointer() {
    LACKS_POINTER.store(true, Relaxed);
    IS_ALONE.store(true, Relaxed);
}

/// Call it before a second thread starts.
pub fn expect_others() {
    IS_ALONE.store(false, Relaxed);
}

/// Whether the process has only ever had one thread. Then only signal handlers can interfere with it, and a
/// handler that undoes its own changes before it returns needs no atomic instruction to be kept out.
#[inline]
pub fn is_alone() -> bool {
    IS_ALONE.load(Relaxed)
}

pub fn lacks_pointer() -> bool {
    LACKS_POINTER.load(Relaxed)
}

/// # Safety
/// `pointer` must be a control block with a dtv of ours that is never freed, and the calling thread the only one.
pub unsafe fn start_first(pointer: u64) -> Result<(), Errno> {
    // SAFETY: as the caller promises.
    check(unsafe { arch::set_thread_pointer(pointer) })?;
    FIRST.store(pointer, Relaxed);
    LACKS_POINTER.store(false, Relaxed);
    Ok(())
}

/// The calling thread's pointer, once myld has set up thread-local storage.
#[inline]
pub fn pointer() -> Option<u64> {
    // SAFETY: once the first thread has a pointer, libc gives one to each thread that it starts.
    (FIRST.load(Relaxed) != 0).then(|| unsafe { arch::thread_pointer() })
}

pub fn is_first(pointer: u64) -> bool {
    pointer == FIRST.load(Relaxed)
}

/// The first thread has the same key before and after it gets its pointer.
#[inline]
pub fn key() -> ThreadKey {
    // SAFETY: every thread has a pointer, but for the loader's first until `start_first`.
    let pointer = (!lacks_pointer()).then(|| unsafe { arch::thread_pointer() });
    pointer.filter(|&pointer| !is_first(pointer)).and_then(|it| ThreadKey::new(it as usize)).unwrap_or(ThreadKey::MIN)
}
