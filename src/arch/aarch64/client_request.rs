//! Valgrind's client requests: instructions that do nothing on a processor, and that valgrind takes for a call.

use core::arch::asm;

pub fn request(words: [u64; 6]) -> u64 {
    let mut answer = 0;
    // SAFETY: the rotations add up to two full turns, and the `orr` changes nothing. Valgrind only reads `words`.
    unsafe {
        asm!("ror x12, x12, 3", "ror x12, x12, 13", "ror x12, x12, 51", "ror x12, x12, 61", "orr x10, x10, x10",
            in("x4") words.as_ptr(), inout("x3") answer, options(nostack));
    }
    answer
}
