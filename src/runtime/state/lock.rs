//! The lock that a change to the world holds, and what only its holder sees.

use alloc::vec::Vec;
use core::cell::Cell;

use crate::glibc::globals::SlotInfo;
use crate::object::{NamespaceId, ObjectId};
use crate::search::Learned;
use crate::sys::lock::{Held, ReentrantLock};
use crate::sys::shared::Lazy;
use crate::sys::spare_stack::SpareStack;
use crate::sys::thread::ThreadKey;
use crate::tls;

pub static LOCK: Lazy<ReentrantLock<Changes>> = Lazy::unmade();

#[derive(Default)]
pub struct Changes {
    /// A transaction is editing an unpublished copy of the world, so a nested change would be lost.
    has_draft: Cell<bool>,
    /// A bit for each namespace whose load has stopped for an auditor's callback.
    half_loaded: Cell<u16>,
    pub is_exiting: Cell<bool>,
    /// Each thread that is running destructors for a dlclose, and where.
    pub unloading: Cell<Vec<(ThreadKey, NamespaceId)>>,
    /// Objects that may have become unused, for the next dlclose to look at.
    pub maybe_unused: Cell<Vec<ObjectId>>,
    pub slot_info: Cell<SlotInfo>,
    /// From the searches of earlier calls of dlopen.
    pub learned: Cell<Learned>,
    pub spare_stack: Cell<Option<SpareStack>>,
}

pub type Lock = Held<'static, Changes>;

pub fn lock() -> Lock {
    LOCK.lock()
}

/// Changes a value of [`Changes`] in place.
pub fn edit<T: Default, R>(cell: &Cell<T>, change: impl FnOnce(&mut T) -> R) -> R {
    let mut value = cell.take();
    let result = change(&mut value);
    cell.set(value);
    result
}

/// Keeps nested changes out for as long as it lives.
pub struct Drafting<'a>(&'a Changes);

impl Drop for Drafting<'_> {
    fn drop(&mut self) {
        self.0.has_draft.set(false);
    }
}

impl Changes {
    pub fn begin_draft(&self) -> Drafting<'_> {
        self.has_draft.set(true);
        Drafting(self)
    }

    /// For the child of a fork that has left the draft's thread behind.
    pub fn forget_draft(&self) {
        drop(Drafting(self));
    }

    pub fn has_draft(&self) -> bool {
        self.has_draft.get()
    }

    /// Whether objects can be opened and closed in the namespace right now. They cannot from a signal handler that
    /// has interrupted the loader, or from some of an auditor's callbacks.
    pub fn can_change(&self, namespace: NamespaceId) -> bool {
        !self.has_draft() && self.half_loaded.get() >> namespace.0 & 1 == 0 && !tls::REGISTRY.is_held_here()
    }
}

/// Runs auditors' code, which may open and close objects in every namespace but this one. Any draft must have been
/// published, and be taken afresh afterwards.
pub fn while_half_loaded<R>(namespace: NamespaceId, work: impl FnOnce() -> R) -> R {
    let lock = lock();
    let had_draft = lock.has_draft.replace(false);
    let before = lock.half_loaded.replace(lock.half_loaded.get() | 1 << namespace.0);
    let result = work();
    lock.half_loaded.set(before);
    lock.has_draft.set(had_draft);
    result
}
