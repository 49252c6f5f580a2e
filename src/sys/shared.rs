//! Values that threads and signal handlers read without a lock.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::SeqCst;

use once_cell::race::OnceBox;

/// A value that is set at most once. If threads race to set it, one wins and none waits.
pub struct Once<T>(OnceBox<T>);

impl<T> Once<T> {
    pub const fn empty() -> Self {
        Once(OnceBox::new())
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    #[inline(always)]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.make(make))
    }

    #[cold]
    #[inline(never)]
    fn make(&self, make: impl FnOnce() -> T) -> &T {
        self.offer(Box::new(make()))
    }

    /// Returns the value that has won. This is compiled once for each type, not for each caller.
    #[inline(never)]
    fn offer(&self, value: Box<T>) -> &T {
        self.0.get_or_init(|| value)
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
}
