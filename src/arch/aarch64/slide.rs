//! Adding an object's bias to many words at once. In a large C++ library, that is most of a cached launch's work.

use core::arch::aarch64::*;
use core::sync::atomic::AtomicU64;

/// The words that one mask covers.
pub const WINDOW: usize = 16;

pub struct Slide(u64);

impl Slide {
    pub fn by(bias: u64) -> Slide {
        Slide(bias)
    }

    /// Adds the bias to the words whose bits are set in `mask`, without a branch.
    #[inline(always)]
    pub fn add_to_marked(&self, words: &[AtomicU64; WINDOW], mask: u16) {
        let words = words.as_ptr().cast_mut().cast::<u64>();
        // SAFETY: every AArch64 processor that Linux runs programs on has NEON, and atomics allow writing.
        unsafe {
            let (bias, mask) = (vdupq_n_u64(self.0), vdupq_n_u64(mask.into()));
            for first in (0..WINDOW).step_by(2) {
                let is_marked = vtstq_u64(mask, vld1q_u64([1 << first, 2 << first].as_ptr()));
                vst1q_u64(words.add(first), vaddq_u64(vld1q_u64(words.add(first)), vandq_u64(is_marked, bias)));
            }
        }
    }
}
