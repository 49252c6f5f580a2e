//! Valgrind's client requests: instructions that do nothing on a processor, and that valgrind takes for a call.

use core::arch::asm;
use core::ops::Range;

const STACK_REGISTER: u64 = 0x1501;
const STACK_DEREGISTER: u64 = 0x1502;

/// Declares a stack while `work` runs. Valgrind would take a switch to one nearby for a large push or pop.
pub fn with_stack(stack: Range<u64>, work: impl FnOnce()) {
    let id = request([STACK_REGISTER, stack.start, stack.end, 0, 0, 0]);
    work();
    request([STACK_DEREGISTER, id, 0, 0, 0, 0]);
}

fn request(words: [u64; 6]) -> u64 {
    let mut answer = 0;
    // SAFETY: the rotations add up to two full turns, and the exchange changes nothing. Valgrind only reads `words`.
    unsafe {
        asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx", in("rax") words.as_ptr(),
            inout("rdx") answer, options(nostack));
    }
    answer
}
