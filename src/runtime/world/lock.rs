//! The lock that a change to the world holds, and what only its holder sees.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use super::Resident;
use crate::object::NamespaceId;
use crate::search::Subfolders;
use crate::sys::lock::{Held, ReentrantLock, ThreadKey};
use crate::sys::record::Block;
use crate::sys::shared::Lazy;
use crate::tls::threads;

pub static LOCK: Lazy<ReentrantLock<Changes>> = Lazy::unmade();

#[derive(Default)]
pub struct Changes {
    /// An unpublished copy of the world is being edited, so a nested change would be lost.
    pub is_mapping: Cell<bool>,
    /// A bit for each namespace whose load has stopped for an auditor's callback.
    pub half_loaded: Cell<u16>,
    pub is_exiting: Cell<bool>,
    /// Each sleeping thread, and the object that it waits for.
    pub waiting: RefCell<Vec<(ThreadKey, Arc<Resident>)>>,
    /// The table that libthread_db reads.
    pub tls_modules: Cell<Option<Block>>,
    /// What earlier calls of dlopen have learned.
    pub subfolders: Cell<Option<Subfolders>>,
}

impl Changes {
    /// Whether objects can be opened and closed in the namespace right now.
    pub fn can_change(&self, namespace: NamespaceId) -> bool {
        !self.is_mapping.get() && self.half_loaded.get() >> namespace.0 & 1 == 0
    }
}

pub type Lock = Held<'static, Changes>;

pub fn lock() -> Lock {
    // SAFETY: that is the calling thread's key, and each guard stays in the scope that took it.
    unsafe { LOCK.lock(threads::current_key()) }
}

/// Runs auditors' code, which may open and close objects in every namespace but this one.
#[inline(never)]
pub fn while_half_loaded<R>(namespace: NamespaceId, work: impl FnOnce() -> R) -> R {
    let lock = lock();
    let was_mapping = lock.is_mapping.replace(false);
    let before = lock.half_loaded.replace(lock.half_loaded.get() | 1 << namespace.0);
    let result = work();
    lock.half_loaded.set(before);
    lock.is_mapping.set(was_mapping);
    result
}
