//! Waiting on a word of memory. It is the only kind of waiting that glibc's loader does, so sandboxes allow it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, compiler_fence};

use rustix::thread::futex::{self, Flags, Timespec};

use super::thread;

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// Takes a lock word with the three values of libc's private mutexes.
pub fn acquire(word: &AtomicU32) {
    if !try_acquire(word) {
        while word.swap(CONTENDED, Acquire) != FREE {
            sleep_while(word, CONTENDED);
        }
    }
}

pub fn try_acquire(word: &AtomicU32) -> bool {
    if thread::is_alone() && word.load(Acquire) == FREE {
        word.store(HELD, Relaxed);
        compiler_fence(SeqCst);
        return true;
    }
    word.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
}

pub fn release(word: &AtomicU32) {
    if thread::is_alone() {
        word.store(FREE, Release);
    } else if word.swap(FREE, Release) == CONTENDED {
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

/// Polls for about a second, and returns whether the condition came true.
pub fn wait_until(condition: impl Fn() -> bool) -> bool {
    const SPINS: u32 = 200;
    const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000 };
    const NAPS: u32 = 10_000;
    (0..SPINS + NAPS).any(|round| {
        let is_true = condition();
        match round {
            _ if is_true => {}
            ..SPINS => core::hint::spin_loop(),
            _ => _ = futex::wait(&AtomicU32::new(0), Flags::PRIVATE, 0, Some(&NAP)),
        }
        is_true
    })
}
