//! Values that threads and signal handlers read without a lock.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicIsize, AtomicPtr, AtomicUsize, compiler_fence};

use once_cell::race::OnceBox;

use super::{futex, thread};

/// A value that is set at most once. If threads race to set it, one wins and none waits.
pub struct Once<T>(OnceBox<T>);

impl<T> Once<T> {
    pub const fn empty() -> Self {
        Once(OnceBox::new())
    }

    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.0.get_or_init(|| Box::new(make()))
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

/// A list that only grows, at its end.
pub struct AppendList<T>(AtomicPtr<Link<T>>, PhantomData<Arc<T>>);

struct Link<T> {
    value: T,
    next: AtomicPtr<Link<T>>,
}

impl<T> AppendList<T> {
    pub const fn empty() -> Self {
        AppendList(AtomicPtr::new(null_mut()), PhantomData)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        // A link is followed only once the value before it has been used, so that no value added by then is missed.
        let mut next = &self.0;
        core::iter::from_fn(move || {
            // SAFETY: a pointer is null or a link that lives as long as the list.
            let link = unsafe { next.load(SeqCst).as_ref() }?;
            next = &link.next;
            Some(&link.value)
        })
    }

    pub fn push(&self, value: T) -> &T {
        let (mut end, link) = (&self.0, Box::into_raw(Box::new(Link { value, next: AtomicPtr::default() })));
        // SAFETY: a link lives as long as the list, from the moment that it is stored in it.
        unsafe {
            while let Err(present) = end.compare_exchange(null_mut(), link, SeqCst, SeqCst) {
                end = &(*present).next;
            }
            &(*link).value
        }
    }
}

impl<T> Drop for AppendList<T> {
    fn drop(&mut self) {
        let mut next = *self.0.get_mut();
        while !next.is_null() {
            // SAFETY: each link is a box that only this list owns.
            next = *unsafe { Box::from_raw(next) }.next.get_mut();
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
    /// The hazard pointer of [`Published::read`]: a value that must not be freed.
    hazard: AtomicPtr<T>,
    _owns: PhantomData<Arc<T>>,
}

impl<T> Published<T> {
    pub const fn empty() -> Self {
        let arriving = [const { AtomicIsize::new(0) }; 2];
        let (turn, hazard) = (AtomicUsize::new(0), AtomicPtr::new(null_mut()));
        Published { current: AtomicPtr::new(null_mut()), arriving, turn, hazard, _owns: PhantomData }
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

    /// Like `get`, but a process with one thread counts no reference. If a signal handler replaces the value during
    /// `work`, or jumps out of it, that one value is leaked.
    #[inline]
    pub fn read<R>(&self, work: impl FnOnce(Option<&T>) -> R) -> R {
        let (current, mut kept) = (self.current.load(SeqCst), None);
        let has_hazard = thread::is_alone() && self.hazard.load(Relaxed).is_null();
        if has_hazard {
            self.hazard.store(current, Relaxed);
            compiler_fence(SeqCst);
        }
        let value = if has_hazard && self.current.load(SeqCst) == current {
            // SAFETY: the value was current after the hazard pointer was set, so `publish` does not free it.
            unsafe { current.as_ref() }
        } else {
            kept.insert(self.get()).as_deref()
        };
        let result = work(value);
        if has_hazard {
            self.hazard.store(null_mut(), Release);
        }
        result
    }

    pub fn publish(&self, value: Arc<T>) {
        let previous = self.current.swap(Arc::into_raw(value).cast_mut(), SeqCst);
        // The wait has a limit, since a signal handler may have jumped out of a reader for good.
        let drained = |_| {
            let arriving = &self.arriving[self.turn.fetch_add(1, SeqCst) % 2];
            futex::wait_until(|| arriving.load(SeqCst) <= 0)
        };
        if !previous.is_null() && self.hazard.load(SeqCst) != previous && (0..2).all(drained) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_threads_lose_nothing_that_they_append() {
        let list = &AppendList::empty();
        let append = move |thread| (0..200).for_each(|index| assert_eq!(list.push((thread, index)), &(thread, index)));
        std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || append(thread)))));
        assert!((0..4).all(|thread| list.iter().filter(|it| it.0 == thread).map(|it| it.1).eq(0..200)));
    }

    #[test]
    fn readers_that_race_with_a_writer_see_whole_values_in_order() {
        let published = &Published::empty();
        published.publish(Arc::new(vec![0; 8]));
        let copy = move |round: u32| match round % 2 {
            0 => published.get().unwrap().to_vec(),
            _ => published.read(|value| value.unwrap().to_vec()),
        };
        let read = move || {
            let seen: Vec<Vec<u32>> = (0..2000).map(copy).collect();
            assert!(seen.is_sorted() && seen.iter().all(|value| *value == [value[0]; 8]));
        };
        std::thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(read)));
            (1..2000).for_each(|round| published.publish(Arc::new(vec![round; 8])));
        });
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
