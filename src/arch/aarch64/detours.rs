//! Numbered stubs that stand in for functions with integer arguments, variadic ones included.

use core::arch::naked_asm;

use super::entry_points::{close_frame, each_pair, open_frame};
pub use crate::arch::detour::Next;

/// The system calls `open`, `stat` and `readlink`, on a processor that has them.
pub const CALLS_WITHOUT_FOLDER: Option<[libc::c_long; 3]> = None;

const STUBS: usize = 160;
/// Three instructions.
const STUB_SIZE: usize = 12;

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
    last_registers: [u64; 2],
    frame_record: [u64; 2],
}

impl CallArguments {
    /// # Safety
    /// The caller must have passed that many arguments.
    pub unsafe fn get(&self, position: usize) -> u64 {
        match position {
            0..6 => self.registers[position],
            6..8 => self.last_registers[position - 6],
            // SAFETY: as the caller promises.
            _ => unsafe { *((self as *const Self as usize + size_of::<Self>()) as *const u64).add(position - 8) },
        }
    }
}

pub fn stub<H: Handler>(number: usize) -> Option<u64> {
    (number < STUBS).then_some((stubs::<H> as *const () as usize + number * STUB_SIZE) as u64)
}

/// Code for the start of a function: `bti c`, `ldr x16, .+8` and `br x16`, with the address after them.
pub fn jump_to(address: u64) -> alloc::vec::Vec<u8> {
    [[0xd503_245f, 0x5800_0050, 0xd61f_0200].map(u32::to_le_bytes).as_flattened(), &address.to_le_bytes()].concat()
}

#[unsafe(naked)]
unsafe extern "C" fn stubs<H: Handler>() {
    naked_asm!(
        ".cfi_startproc",
        ".set .Lstub_number, 0",
        ".rept {count}",
        "bti c",
        "mov x17, .Lstub_number",
        "b 2f",
        ".set .Lstub_number, .Lstub_number + 1",
        ".endr",
        "2:",
        open_frame!(),
        "sub sp, sp, 64",
        each_pair!("stp", 0, 16, "x0, x1", "x2, x3", "x4, x5", "x6, x7"),
        "mov x0, x17",
        "mov x1, sp",
        "bl {divert}",
        "mov x17, x0",
        "mov x16, x1",
        each_pair!("ldp", 0, 16, "x0, x1", "x2, x3", "x4, x5", "x6, x7"),
        close_frame!(),
        "cbz x16, 3f",
        "br x16",
        "3: mov x0, x17",
        "ret",
        ".cfi_endproc",
        count = const STUBS,
        divert = sym H::divert,
    )
}
