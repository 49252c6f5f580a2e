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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_marked_words_gain_the_bias() {
        let slide = Slide::by(u64::MAX - 4);
        for mask in 0..=u16::MAX {
            let words = [const { AtomicU64::new(12) }; WINDOW];
            slide.add_to_marked(&words, mask);
            assert!((0..WINDOW).all(|word| words[word].load(core::sync::atomic::Ordering::Relaxed)
                == if mask >> word & 1 == 1 { 7 } else { 12 }));
        }
    }
}
