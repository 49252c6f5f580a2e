//! A value that is replaced as a whole, and read with no lock.
//!
//! A reader does not count a reference. It notes in a slot that it owes one, and a writer that replaces the value pays
//! each such debt. So nobody waits, and a reader that a signal handler jumps out of only leaks the value that it read.

use alloc::sync::Arc;
use core::marker::PhantomData;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, compiler_fence};

use super::shared::AppendList;
use super::{hash_number, thread};

const SLOTS: usize = 8;

/// The value to which a reader owes a reference, or null. It has a cache line to itself.
#[repr(align(64))]
struct Debt<T>(AtomicPtr<T>);

impl<T> Debt<T> {
    const fn none() -> Self {
        Debt(AtomicPtr::new(null_mut()))
    }

    /// Returns whether the slot had `from`.
    #[inline]
    fn change(&self, from: *mut T, to: *mut T) -> bool {
        if !thread::is_alone() {
            return self.0.compare_exchange(from, to, SeqCst, SeqCst).is_ok();
        }
        // If a signal handler pays the debt in between, the value is leaked.
        compiler_fence(SeqCst);
        let has_from = self.0.load(Relaxed) == from;
        if has_from {
            self.0.store(to, Relaxed);
        }
        compiler_fence(SeqCst);
        has_from
    }
}

pub struct Published<T> {
    current: AtomicPtr<T>,
    debts: [Debt<T>; SLOTS],
    /// For a reader whose thread's slot is taken.
    more_debts: AppendList<Debt<T>>,
    _owns: PhantomData<Arc<T>>,
}

/// Keeps a value alive, by a debt or by the reference that has paid it.
struct Loan<'a, T> {
    debt: &'a Debt<T>,
    value: *mut T,
}

impl<T> Drop for Loan<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.debt.change(self.value, null_mut()) {
            // SAFETY: a writer has cleared the slot, and counted a reference for this reader.
            unsafe { Arc::decrement_strong_count(self.value) };
        }
    }
}

impl<T> Published<T> {
    pub const fn empty() -> Self {
        let (current, debts) = (AtomicPtr::new(null_mut()), [const { Debt::none() }; SLOTS]);
        Published { current, debts, more_debts: AppendList::empty(), _owns: PhantomData }
    }

    #[inline]
    fn borrow(&self) -> Option<Loan<'_, T>> {
        let own =
            &self.debts[if thread::is_alone() { 0 } else { hash_number(thread::key().get() as u64) as usize % SLOTS }];
        loop {
            let value = Some(self.current.load(SeqCst)).filter(|value| !value.is_null())?;
            let debt = if own.change(null_mut(), value) { own } else { self.owe_elsewhere(value) };
            let loan = Loan { debt, value };
            // A writer that has replaced the value meanwhile may have missed the debt.
            if self.current.load(SeqCst) == value {
                return Some(loan);
            }
        }
    }

    #[cold]
    fn owe_elsewhere(&self, value: *mut T) -> &Debt<T> {
        let vacant = self.all_debts().find(|debt| debt.change(null_mut(), value));
        vacant.unwrap_or_else(|| self.more_debts.push(Debt(AtomicPtr::new(value))))
    }

    fn all_debts(&self) -> impl Iterator<Item = &Debt<T>> {
        self.debts.iter().chain(self.more_debts.iter())
    }

    #[inline]
    pub fn read<R>(&self, work: impl FnOnce(Option<&T>) -> R) -> R {
        let loan = self.borrow();
        // SAFETY: the loan keeps the value alive.
        work(loan.as_ref().map(|loan| unsafe { &*loan.value }))
    }

    pub fn get(&self) -> Option<Arc<T>> {
        // SAFETY: the value came from an `Arc`, and the loan keeps it alive until the new reference is counted.
        self.borrow().map(|loan| unsafe {
            Arc::increment_strong_count(loan.value);
            Arc::from_raw(loan.value)
        })
    }

    pub fn publish(&self, value: Arc<T>) {
        let pointer = self.current.swap(Arc::into_raw(value).cast_mut(), SeqCst);
        if pointer.is_null() {
            return;
        }
        // SAFETY: this is the reference that `current` held.
        let previous = unsafe { Arc::from_raw(pointer) };
        for debt in self.all_debts().filter(|debt| debt.0.load(SeqCst) == pointer) {
            let payment = Arc::clone(&previous);
            if debt.change(pointer, null_mut()) {
                core::mem::forget(payment);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_that_race_with_a_writer_see_whole_values_in_order_and_leak_none() {
        let (published, token) = (&Published::empty(), Arc::new(()));
        let publish = |round| published.publish(Arc::new((vec![round; 8], Arc::clone(&token))));
        let copy = move |round: u32| match round % 2 {
            0 => published.get().unwrap().0.to_vec(),
            _ => published.read(|value| value.unwrap().0.to_vec()),
        };
        let read = move || {
            let seen: Vec<Vec<u32>> = (0..2000).map(copy).collect();
            assert!(seen.is_sorted() && seen.iter().all(|value| *value == [value[0]; 8]));
        };
        publish(0);
        std::thread::scope(|scope| {
            (0..2 * SLOTS).for_each(|_| drop(scope.spawn(read)));
            (1..2000).for_each(publish);
        });
        assert_eq!(Arc::strong_count(&token), 2);
    }

    #[test]
    fn a_replaced_value_lives_as_long_as_its_readers() {
        let (published, first) = (Published::empty(), Arc::new(1));
        published.publish(Arc::clone(&first));
        published.read(|value| {
            published.publish(Arc::new(2));
            assert_eq!((value, Arc::strong_count(&first)), (Some(&1), 2));
        });
        assert_eq!((Arc::strong_count(&first), *published.get().unwrap()), (1, 2));
    }

    #[test]
    fn readers_that_never_finish_keep_only_what_they_read() {
        let (published, second) = (Published::empty(), Arc::new(2));
        published.publish(Arc::new(1));
        (0..3 * SLOTS).for_each(|_| core::mem::forget(published.borrow()));
        published.publish(Arc::clone(&second));
        published.publish(Arc::new(3));
        assert_eq!(Arc::strong_count(&second), 1);
    }
}
