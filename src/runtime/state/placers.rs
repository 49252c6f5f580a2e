//! Where the addresses of each load come from.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use crate::arch;
use crate::memory::Placer;
use crate::sys::stack::InitialStack;

/// Makes a placer for each load.
pub struct Placers {
    loader_base: u64,
    secret: [u8; 16],
    made: AtomicU64,
    prefers_low: AtomicBool,
}

/// Debuggers turn randomization off to get the same addresses in every run.
pub fn is_randomized(stack: &InitialStack) -> bool {
    let top = stack.auxiliary(libc::AT_EXECFN).unwrap_or(0);
    !arch::FIXED_STACK_ENDS.into_iter().any(|end| (end - 2 * arch::page_size()..end).contains(&top))
}

impl Placers {
    pub fn new(stack: &InitialStack, loader_base: u64) -> Placers {
        Placers {
            loader_base,
            secret: if is_randomized(stack) { stack.random_bytes() } else { [0; 16] },
            made: AtomicU64::new(0),
            prefers_low: AtomicBool::new(false),
        }
    }

    pub fn prefer_low_addresses(&self) {
        self.prefers_low.store(true, Relaxed);
    }

    /// `lowest_in` gives the first start of a loaded object in a range.
    pub fn next(&self, lowest_in: impl Fn(Range<u64>) -> Option<u64>) -> Placer {
        let mut placer = Placer::below(self.loader_base, &self.secret, self.made.fetch_add(1, Relaxed));
        placer.move_after(self.loader_base, lowest_in);
        if self.prefers_low.load(Relaxed) {
            let ceiling = arch::LOW_ADDRESSES.end - placer.random_below(arch::LOW_ADDRESSES.start / 2);
            placer.move_to(ceiling);
        }
        placer
    }
}
