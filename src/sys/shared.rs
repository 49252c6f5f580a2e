//! Values that threads and signal handlers read without a lock.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicIsize, AtomicPtr, AtomicUsize};

use rustix::thread::{Timespec, nanosleep, sched_yield};

/// A value that is set at most once. If threads race to set it, one wins.
pub struct Once<T>(AtomicPtr<T>, PhantomData<Arc<T>>);

impl<T> Once<T> {
    pub const fn empty() -> Self {
        Once(AtomicPtr::new(null_mut()), PhantomData)
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null or a box that lives as long as `self`.
        unsafe { self.0.load(SeqCst).as_ref() }
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.offer(Box::new(make())).0)
    }

    /// Returns the value that is now set, and `value` again if it lost.
    fn offer(&self, value: Box<T>) -> (&T, Option<Box<T>>) {
        let ours = Box::into_raw(value);
        // SAFETY: whichever box is stored lives as long as `self`; one that is not is still ours alone.
        unsafe {
            match self.0.compare_exchange(null_mut(), ours, SeqCst, SeqCst) {
                Ok(_) => (&*ours, None),
                Err(theirs) => (&*theirs, Some(Box::from_raw(ours))),
            }
        }
    }

    fn take(&mut self) -> Option<Box<T>> {
        let value = core::mem::replace(self.0.get_mut(), null_mut());
        // SAFETY: a stored pointer is a box, and `&mut self` shows that nothing borrows it.
        (!value.is_null()).then(|| unsafe { Box::from_raw(value) })
    }
}

impl<T> Drop for Once<T> {
    fn drop(&mut self) {
        self.take();
    }
}

/// A static that is made at its first use, because its first value is not all zeros. The loader has no other writable
/// data in its file, which spares every process a mapping and a copied page.
pub struct Lazy<T>(Once<T>);

impl<T> Lazy<T> {
    pub const fn unmade() -> Self {
        Lazy(Once::empty())
    }
}

impl<T: Default> Deref for Lazy<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.get_or_init(T::default)
    }
}

/// A set that only grows, and keeps its order.
pub struct GrowingSet<T>(Once<Link<T>>);

struct Link<T> {
    value: T,
    next: Once<Link<T>>,
}

impl<T: PartialEq> GrowingSet<T> {
    pub const fn empty() -> Self {
        GrowingSet(Once::empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        core::iter::successors(self.0.get(), |link| link.next.get()).map(|link| &link.value)
    }

    pub fn insert(&self, value: T) {
        let (mut end, mut link) = (&self.0, Box::new(Link { value, next: Once::empty() }));
        while let (present, Some(lost)) = end.offer(link) {
            if present.value == lost.value {
                return;
            }
            (end, link) = (&present.next, lost);
        }
    }
}

impl<T> Drop for GrowingSet<T> {
    fn drop(&mut self) {
        // One by one, since dropping the first link would recurse through all of them.
        let mut rest = self.0.take();
        while let Some(mut link) = rest {
            rest = link.next.take();
        }
    }
}

/// A value that is replaced as a whole, by one pointer swap.
pub struct Published<T> {
    current: AtomicPtr<T>,
    /// Readers between loading `current` and counting their reference. New readers use the counter that
    /// `turn` names, so that the other one drains however busy they are.
    arriving: [AtomicIsize; 2],
    turn: AtomicUsize,
    _owns: PhantomData<Arc<T>>,
}

impl<T> Published<T> {
    pub const fn empty() -> Self {
        let arriving = [const { AtomicIsize::new(0) }; 2];
        Published { current: AtomicPtr::new(null_mut()), arriving, turn: AtomicUsize::new(0), _owns: PhantomData }
    }

    pub fn get(&self) -> Option<Arc<T>> {
        let arriving = &self.arriving[self.turn.load(Relaxed) % 2];
        arriving.fetch_add(1, SeqCst);
        let current = self.current.load(SeqCst);
        // SAFETY: `publish` keeps its reference to the value until we are no longer counted as arriving.
        let value = (!current.is_null()).then(|| unsafe {
            Arc::increment_strong_count(current);
            Arc::from_raw(current)
        });
        if arriving.fetch_sub(1, SeqCst) <= 0 {
            // A signal handler has forked meanwhile, and the child has forgotten this reader too.
            arriving.fetch_add(1, SeqCst);
        }
        value
    }

    pub fn publish(&self, value: Arc<T>) {
        let previous = self.current.swap(Arc::into_raw(value).cast_mut(), SeqCst);
        let drained = |_| wait_for_zero(&self.arriving[self.turn.fetch_add(1, SeqCst) % 2]);
        if !previous.is_null() && (0..2).all(drained) {
            // SAFETY: this is the reference that `current` held, and no reader is still on its way to it.
            drop(unsafe { Arc::from_raw(previous) });
        }
    }

    /// # Safety
    /// No other thread may exist, as in the child of a fork.
    pub unsafe fn forget_readers(&self) {
        self.arriving.iter().for_each(|arriving| arriving.store(0, SeqCst));
    }
}

/// Returns false after about a second: a signal handler, for one, may have jumped out of a reader for good.
pub fn wait_for_zero(counter: &AtomicIsize) -> bool {
    (0..1100).any(|round| {
        let drained = counter.load(SeqCst) <= 0;
        match round {
            _ if drained => {}
            ..100 => sched_yield(),
            _ => drop(nanosleep(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 })),
        }
        drained
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_growing_set_keeps_first_insertions_in_order() {
        let set = GrowingSet::empty();
        [3, 1, 3, 2, 1].into_iter().for_each(|value| set.insert(value));
        assert_eq!(set.iter().copied().collect::<Vec<_>>(), [3, 1, 2]);
    }

    #[test]
    fn a_replaced_value_lives_as_long_as_its_readers() {
        let published = Published::empty();
        published.publish(Arc::new(1));
        let reader = published.get().unwrap();
        published.publish(Arc::new(2));
        assert_eq!((*reader, Arc::strong_count(&reader), *published.get().unwrap()), (1, 1, 2));
    }
}
