//! Numbered stubs that stand in for functions with integer arguments, variadic ones included.

use core::arch::naked_asm;

pub use crate::arch::detour::Next;

/// The system calls `open`, `stat` and `readlink`, on a processor that has them.
pub const CALLS_WITHOUT_FOLDER: Option<[libc::c_long; 3]> = Some([libc::SYS_open, libc::SYS_stat, libc::SYS_readlink]);

const STUBS: usize = 160;
const STUB_SIZE: usize = 16;

pub trait Handler {
    /// Sees each call first, and may change its arguments.
    ///
    /// # Safety
    /// The arguments must be those of the function that stub `number` stands for.
    unsafe extern "C" fn divert(number: usize, arguments: &mut CallArguments) -> Next;
}

/// The stub's frame. The caller's further arguments follow it on the stack.
#[repr(C)]
pub struct CallArguments {
    pub registers: [u64; 6],
    vector_count: u64,
    return_address: u64,
}

impl CallArguments {
    /// # Safety
    /// The caller must have passed that many arguments.
    pub unsafe fn get(&self, position: usize) -> u64 {
        match position.checked_sub(self.registers.len()) {
            None => self.registers[position],
            // SAFETY: as the caller promises.
            Some(slot) => unsafe { *((self as *const Self as usize + size_of::<Self>()) as *const u64).add(slot) },
        }
    }
}

pub fn stub<H: Handler>(number: usize) -> Option<u64> {
    let first = (stubs::<H> as *const () as usize).next_multiple_of(STUB_SIZE);
    (number < STUBS).then_some((first + number * STUB_SIZE) as u64)
}

/// Code for the start of a function: `endbr64`, and `jmp [rip]` with the address after it.
pub fn jump_to(address: u64) -> alloc::vec::Vec<u8> {
    [&[0xf3, 0x0f, 0x1e, 0xfa, 0xff, 0x25, 0, 0, 0, 0][..], &address.to_le_bytes()].concat()
}

#[unsafe(naked)]
unsafe extern "C" fn stubs<H: Handler>() {
    naked_asm!(
        ".cfi_startproc",
        ".set .Lstub_number, 0",
        ".rept {count}",
        ".balign {size}",
        "endbr64",
        "mov r11d, offset .Lstub_number",
        "jmp 2f",
        ".set .Lstub_number, .Lstub_number + 1",
        ".endr",
        "2:",
        ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, r11",
        "mov rsi, rsp",
        "call {divert}",
        "mov r10, rax",
        "mov r11, rdx",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "test r11, r11",
        "jz 3f",
        "jmp r11",
        "3: mov rax, r10",
        "ret",
        ".cfi_endproc",
        count = const STUBS,
        size = const STUB_SIZE,
        divert = sym H::divert,
    )
}
