//! Locks on futexes.

use core::cell::UnsafeCell;
use core::num::NonZeroUsize;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};

use rustix::thread::futex::{self, Flags};

use super::process::SignalsBlocked;

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// Takes a lock word. libc's private mutexes use the same three values.
pub fn acquire(word: &AtomicU32) {
    if !try_acquire(word) {
        while word.swap(CONTENDED, Acquire) != FREE {
            sleep_while(word, CONTENDED);
        }
    }
}

fn try_acquire(word: &AtomicU32) -> bool {
    word.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
}

pub fn release(word: &AtomicU32) {
    if word.swap(FREE, Release) == CONTENDED {
        let _ = futex::wake(word, Flags::PRIVATE, 1);
    }
}

/// May return early.
pub fn sleep_while(word: &AtomicU32, value: u32) {
    let _ = futex::wait(word, Flags::PRIVATE, value, None);
}

pub fn wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::PRIVATE, i32::MAX as u32);
}

/// A lock that signal handlers may take, because its holder cannot be interrupted by one.
#[derive(Default)]
pub struct SignalSafeLock<T> {
    word: AtomicU32,
    value: UnsafeCell<T>,
    /// Set between `hold_for_fork` and `release_after_fork`.
    forking: UnsafeCell<Option<SignalsBlocked>>,
}

// SAFETY: both cells are only reached while `word` is held.
unsafe impl<T: Send> Sync for SignalSafeLock<T> {}

impl<T> SignalSafeLock<T> {
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _blocked = SignalsBlocked::begin();
        acquire(&self.word);
        // SAFETY: we hold the lock.
        let result = work(unsafe { &mut *self.value.get() });
        release(&self.word);
        result
    }

    pub fn hold_for_fork(&self) {
        let blocked = SignalsBlocked::begin();
        acquire(&self.word);
        // SAFETY: we hold the lock.
        unsafe { *self.forking.get() = Some(blocked) };
    }

    /// # Safety
    /// The calling thread must have called `hold_for_fork`, in this process or its parent.
    pub unsafe fn release_after_fork(&self) {
        // SAFETY: the caller holds the lock.
        let _blocked = unsafe { (*self.forking.get()).take() };
        release(&self.word);
    }
}

/// Names a thread. Unlike the kernel's id, it stays the same in the child of a fork.
pub type ThreadKey = NonZeroUsize;

/// A lock that its holder may take again.
#[derive(Default)]
pub struct ReentrantLock<T> {
    word: AtomicU32,
    /// Taken after `word`, and given up while the holder lets forks pass. A fork takes this one alone.
    working: AtomicU32,
    /// Set for as long as its thread may have `working`, or a fork in a signal handler would wait for itself.
    holder: AtomicUsize,
    value: T,
}

// SAFETY: `value` is only reached by the one thread that holds the lock.
unsafe impl<T: Send> Sync for ReentrantLock<T> {}

impl<T> ReentrantLock<T> {
    /// # Safety
    /// `thread` must be the calling thread's key, and no other live thread's. Guards must end in reverse order.
    pub unsafe fn lock(&self, thread: ThreadKey) -> Held<'_, T> {
        let is_nested = self.is_held_by(thread);
        if !is_nested {
            acquire(&self.word);
            self.holder.store(thread.get(), Relaxed);
            compiler_fence(SeqCst);
            acquire(&self.working);
        }
        Held { lock: self, thread, is_nested, _stays_on_its_thread: core::marker::PhantomData }
    }

    fn is_held_by(&self, thread: ThreadKey) -> bool {
        self.holder.load(Relaxed) == thread.get()
    }

    /// Keeps other threads from working under the lock. If one is at work, waits for it and returns false.
    pub fn try_hold_for_fork(&self, thread: ThreadKey, before_waiting: impl FnOnce()) -> bool {
        let is_held = self.is_held_by(thread) || try_acquire(&self.working);
        if !is_held {
            before_waiting();
            acquire(&self.working);
            release(&self.working);
        }
        is_held
    }

    /// # Safety
    /// `try_hold_for_fork` must have succeeded for `thread`, which must be the calling thread's key.
    pub unsafe fn release_after_fork(&self, thread: ThreadKey) {
        if !self.is_held_by(thread) {
            release(&self.working);
        }
    }

    /// Also frees the lock from a holder that the fork has left behind. Returns whether there was one.
    ///
    /// # Safety
    /// As for `release_after_fork`, and no other thread may exist.
    pub unsafe fn release_in_child(&self, thread: ThreadKey) -> bool {
        // Even under its holder, another thread may have had this for a fork of its own.
        self.working.store(FREE, Relaxed);
        if self.is_held_by(thread) {
            return false;
        }
        self.word.store(FREE, Relaxed);
        self.holder.swap(0, Relaxed) != 0
    }
}

pub struct Held<'a, T> {
    lock: &'a ReentrantLock<T>,
    thread: ThreadKey,
    is_nested: bool,
    _stays_on_its_thread: core::marker::PhantomData<*const ()>,
}

impl<T> Held<'_, T> {
    pub fn thread(&self) -> ThreadKey {
        self.thread
    }

    /// Whether a caller further up the stack holds the lock too.
    pub fn is_nested(&self) -> bool {
        self.is_nested
    }

    /// Gives up this level of the lock while `work` runs.
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.leave();
        let result = work();
        // SAFETY: the guard never leaves the thread whose key it has.
        core::mem::forget(unsafe { self.lock.lock(self.thread) });
        result
    }

    /// Keeps the lock, but lets other threads fork during `wait`, which must leave the lock's value alone.
    pub fn letting_forks_pass<R>(&self, wait: impl FnOnce() -> R) -> R {
        if self.is_nested {
            return wait();
        }
        release(&self.lock.working);
        let result = wait();
        acquire(&self.lock.working);
        result
    }

    fn leave(&self) {
        if !self.is_nested {
            release(&self.lock.working);
            self.lock.holder.store(0, Release);
            release(&self.lock.word);
        }
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.lock.value
    }
}

impl<T> Drop for Held<'_, T> {
    fn drop(&mut self) {
        self.leave();
    }
}
