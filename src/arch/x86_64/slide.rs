//! Adding an object's bias to many words at once. In a large C++ library, this is most of what a cached launch computes.

use core::arch::x86_64::*;
use core::sync::atomic::AtomicU64;

/// The words that one mask covers.
pub const WINDOW: usize = 16;

/// For each value of four bits of a mask, what their four words gain.
pub struct Slide([[__m128i; 2]; 16]);

impl Slide {
    pub fn by(bias: u64) -> Slide {
        let gain = |bits: usize, word: usize| if bits >> word & 1 == 1 { bias } else { 0 };
        Slide(core::array::from_fn(|bits| bytemuck::cast([0, 1, 2, 3].map(|word| gain(bits, word)))))
    }

    /// Adds the bias to the words whose bits are set in `mask`, without a branch. The caller is taken to go on upwards.
    #[inline(always)]
    pub fn add_to_marked(&self, words: &[AtomicU64; WINDOW], mask: u16) {
        /// Beyond the page, where the processor's own prefetching stops.
        const AHEAD: usize = 4096;
        let pairs = words.as_ptr().cast_mut().cast::<__m128i>();
        // SAFETY: every x86-64 processor has SSE2, atomics allow writing, and a prefetch accepts any address.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(pairs.wrapping_byte_add(AHEAD).cast());
            _mm_prefetch::<_MM_HINT_T0>(pairs.wrapping_byte_add(AHEAD + 64).cast());
            for pair in 0..WINDOW / 2 {
                let gain = self.0[usize::from(mask >> (pair / 2 * 4) & 15)][pair % 2];
                _mm_storeu_si128(pairs.add(pair), _mm_add_epi64(_mm_loadu_si128(pairs.add(pair)), gain));
            }
        }
    }
}
