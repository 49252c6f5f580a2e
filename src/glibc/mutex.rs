//! The recursive mutexes that libc shares with its loader. Taking them here works before libc is usable, and without one.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::sys::futex::{acquire, release};
use crate::sys::record::Record;

// Inside a `pthread_mutex_t`, after its lock word.
const COUNT: usize = 4;
const OWNER: usize = 8;
const USERS: usize = 12;
const KIND: usize = 16;

pub fn make_recursive(mutex: Record) {
    mutex.set_u32(KIND, libc::PTHREAD_MUTEX_RECURSIVE as u32);
}

/// Frees it, whoever holds it.
pub fn reset(mutex: Record) {
    set_owner(mutex, 0, 0);
    mutex.set_u32(0, 0);
}

/// Has no mutex to give back if the thread held it already.
pub struct HeldMutex(Option<Record<'static>>);

impl HeldMutex {
    /// `thread` is the kernel's id of the calling thread.
    pub fn take(mutex: Record<'static>, thread: u32) -> HeldMutex {
        if mutex.field::<AtomicU32>(OWNER).load(Relaxed) == thread {
            return HeldMutex(None);
        }
        acquire(mutex.field(0));
        set_owner(mutex, thread, 1);
        HeldMutex(Some(mutex))
    }
}

impl Drop for HeldMutex {
    fn drop(&mut self) {
        if let Some(mutex) = self.0 {
            set_owner(mutex, 0, 0);
            release(mutex.field(0));
        }
    }
}

fn set_owner(mutex: Record, owner: u32, count: u32) {
    mutex.set_u32(OWNER, owner);
    mutex.set_u32(COUNT, count);
    mutex.set_u32(USERS, count);
}
