use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::slide::{Slide, WINDOW};

#[test]
fn exactly_the_marked_words_gain_the_bias() {
    let slide = Slide::by(u64::MAX - 4);
    for mask in 0..=u16::MAX {
        let words = [const { AtomicU64::new(12) }; WINDOW];
        slide.add_to_marked(&words, mask);
        assert!((0..WINDOW).all(|word| words[word].load(Relaxed) == if mask >> word & 1 == 1 { 7 } else { 12 }));
    }
}
