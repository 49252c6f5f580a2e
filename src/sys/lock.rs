//! Locks that know their holder, so that a signal handler never waits for the thread that it has interrupted.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};

use super::{futex, thread};

#[derive(Default)]
struct RawLock {
    /// The holder's key, or zero.
    holder: AtomicUsize,
    has_waiters: AtomicU32,
}

impl RawLock {
    fn is_held_here(&self) -> bool {
        self.holder.load(Relaxed) == thread::key().get()
    }

    /// The calling thread must not hold it.
    fn acquire(&self) {
        if thread::is_alone() {
            self.holder.store(thread::key().get(), Relaxed);
            return compiler_fence(SeqCst);
        }
        let try_acquire = || self.holder.compare_exchange(0, thread::key().get(), SeqCst, SeqCst).is_ok();
        while !try_acquire() {
            self.has_waiters.store(1, SeqCst);
            if self.holder.load(SeqCst) != 0 {
                futex::sleep_while(&self.has_waiters, 1);
            }
        }
    }

    fn release(&self) {
        if thread::is_alone() {
            return self.holder.store(0, Release);
        }
        self.holder.store(0, SeqCst);
        if self.has_waiters.load(SeqCst) != 0 {
            self.has_waiters.store(0, SeqCst);
            futex::wake_all(&self.has_waiters);
        }
    }
}

#[derive(Default)]
pub struct Mutex<T> {
    raw: RawLock,
    value: UnsafeCell<T>,
    /// The forks in signal handlers that found it held by their own thread.
    nested_forks: AtomicU32,
}

// SAFETY: the value is only reached while `raw` is held.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub fn is_held_here(&self) -> bool {
        self.raw.is_held_here()
    }

    /// Returns `None` in a signal handler whose own thread holds the lock.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        if self.is_held_here() {
            return None;
        }
        self.raw.acquire();
        // SAFETY: we hold the lock, and no caller further up the stack does.
        let result = work(unsafe { &mut *self.value.get() });
        self.raw.release();
        Some(result)
    }

    pub fn hold_for_fork(&self) {
        if self.is_held_here() {
            self.nested_forks.fetch_add(1, Relaxed);
        } else {
            self.raw.acquire();
        }
    }

    /// Returns whether the lock stays held, by the code that a signal handler's fork has interrupted.
    ///
    /// # Safety
    /// The calling thread must have called `hold_for_fork`, in this process or its parent.
    pub unsafe fn release_after_fork(&self) -> bool {
        let is_nested = self.nested_forks.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok();
        if !is_nested {
            self.raw.release();
        }
        is_nested
    }
}

/// Lets threads through one at a time, and guards no value. Its holder may enter again.
pub struct Turnstile(RawLock);

/// Leaves the turnstile, if this guard entered it.
#[must_use]
pub struct Turn<'a>(Option<&'a RawLock>);

impl Turnstile {
    pub const fn unheld() -> Turnstile {
        Turnstile(RawLock { holder: AtomicUsize::new(0), has_waiters: AtomicU32::new(0) })
    }

    pub fn enter(&self) -> Turn<'_> {
        Turn((!self.0.is_held_here()).then_some(&self.0).inspect(|raw| raw.acquire()))
    }

    #[inline]
    pub fn is_held_elsewhere(&self) -> bool {
        let holder = self.0.holder.load(SeqCst);
        holder != 0 && holder != thread::key().get()
    }

    /// Frees it, whoever holds it.
    pub fn reset(&self) {
        self.0.release();
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.filter(|raw| raw.is_held_here()).inspect(|raw| raw.release());
    }
}

/// A lock that its holder may take again.
#[derive(Default)]
pub struct ReentrantLock<T> {
    raw: RawLock,
    /// Taken after `raw`, and given up while the holder lets forks pass. A fork takes this one alone.
    working: AtomicU32,
    /// How many guards the holder has besides its first.
    nested_guards: AtomicU32,
    value: T,
}

// SAFETY: `value` is only reached by the one thread that holds the lock.
unsafe impl<T: Send> Sync for ReentrantLock<T> {}

impl<T> ReentrantLock<T> {
    pub fn is_held_here(&self) -> bool {
        self.raw.is_held_here()
    }

    pub fn lock(&self) -> Held<'_, T> {
        let is_nested = self.raw.is_held_here();
        if is_nested {
            self.nested_guards.fetch_add(1, Relaxed);
        } else {
            self.acquire();
        }
        Held { lock: self, is_nested, _stays_on_its_thread: PhantomData }
    }

    fn acquire(&self) {
        self.raw.acquire();
        futex::acquire(&self.working);
    }

    fn release(&self) {
        assert!(self.nested_guards.load(Relaxed) == 0, "a guard outlives the one that it is nested in");
        futex::release(&self.working);
        self.raw.release();
    }

    /// Keeps other threads from working under the lock. If one is at work, waits for it and returns false.
    pub fn try_hold_for_fork(&self, before_waiting: impl FnOnce()) -> bool {
        let is_held = self.raw.is_held_here() || futex::try_acquire(&self.working);
        if !is_held {
            before_waiting();
            futex::acquire(&self.working);
            futex::release(&self.working);
        }
        is_held
    }

    /// # Safety
    /// `try_hold_for_fork` must have succeeded on the calling thread.
    pub unsafe fn release_after_fork(&self) {
        if !self.raw.is_held_here() {
            futex::release(&self.working);
        }
    }

    /// Also frees the lock from a holder that the fork has left behind. Returns whether there was one.
    ///
    /// # Safety
    /// As for `release_after_fork`, and no other thread may exist.
    pub unsafe fn release_in_child(&self) -> bool {
        // Even under its holder, another thread may have had this for a fork of its own.
        self.working.store(0, Relaxed);
        !self.raw.is_held_here() && self.raw.holder.swap(0, Relaxed) != 0
    }
}

pub struct Held<'a, T> {
    lock: &'a ReentrantLock<T>,
    is_nested: bool,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl<T> Held<'_, T> {
    /// Gives up this level of the lock while `work` runs.
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        if self.is_nested {
            return work();
        }
        self.lock.release();
        let result = work();
        assert!(!self.lock.raw.is_held_here(), "a guard outlives the work that took it");
        self.lock.acquire();
        result
    }

    /// Keeps the lock, but lets other threads fork during `wait`, which must leave the lock's value alone.
    pub fn letting_forks_pass<R>(&self, wait: impl FnOnce() -> R) -> R {
        if self.is_nested {
            return wait();
        }
        futex::release(&self.lock.working);
        let result = wait();
        futex::acquire(&self.lock.working);
        result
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
        if self.is_nested {
            self.lock.nested_guards.fetch_sub(1, Relaxed);
        } else {
            self.lock.release();
        }
    }
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;

    use super::*;

    fn on_four_threads(work: impl Fn() + Sync) {
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..5000).for_each(|_| work())))));
    }

    #[test]
    fn a_mutex_admits_one_thread_and_refuses_its_own_holder() {
        let mutex = Mutex::<u32>::default();
        on_four_threads(|| {
            let nested = mutex.with(|count| (*count += 1, mutex.with(|_| ())).1);
            assert_eq!(nested, Some(None));
        });
        assert_eq!(mutex.with(|count| *count), Some(20_000));
    }

    #[test]
    fn a_reentrant_lock_stays_held_until_its_outer_guard_ends() {
        let lock = ReentrantLock::<Cell<u32>>::default();
        on_four_threads(|| {
            let outer = lock.lock();
            let before = outer.get();
            lock.lock().unlocked(std::thread::yield_now);
            outer.set(before + 1);
        });
        assert_eq!(lock.lock().get(), 20_000);
    }

    #[test]
    #[should_panic = "outlives"]
    fn a_nested_guard_cannot_be_kept() {
        let lock = ReentrantLock::<()>::default();
        let (outer, _inner) = (lock.lock(), lock.lock());
        drop(outer);
    }
}
