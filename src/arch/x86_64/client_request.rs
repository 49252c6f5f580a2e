//! Valgrind's client requests: instructions that do nothing on a processor, and that valgrind takes for a call.

use core::arch::asm;

pub fn request(words: [u64; 6]) -> u64 {
    let mut answer = 0;
    // SAFETY: the rotations add up to two full turns, and the exchange changes nothing. Valgrind only reads `words`.
    unsafe {
        asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx", in("rax") words.as_ptr(),
            inout("rdx") answer, options(nostack));
    }
    answer
}
