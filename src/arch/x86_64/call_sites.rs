//! Leading a `syscall` instruction through the loader. It spoils rcx, r11 and the flags, so its stub may too.

use alloc::vec::Vec;
use core::arch::naked_asm;

pub use super::decode::{decode, far_jump};
pub use crate::arch::system_call::*;

pub const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];
pub const INSTRUCTION_ALIGN: usize = 1;
pub const JUMP_SIZE: usize = 5;
/// How far a jump goes.
pub const REACH: u64 = 1 << 31;

const JMP: &[u8] = &[0xe9];
const CALL: &[u8] = &[0xe8];
const JE: &[u8] = &[0x0f, 0x84];
const LEA_R11: &[u8] = &[0x4c, 0x8d, 0x1d];
const LEA_RCX: &[u8] = &[0x48, 0x8d, 0x0d];
const JMP_THROUGH: &[u8] = &[0xff, 0x25];
const ADD_TO_RCX: &[u8] = &[0x48, 0x03, 0x0d];
const CLEAR_RCX: &[u8] = &[0x31, 0xc9];
const INT3: u8 = 0xcc;
/// Of what [`Stubs::ask`] adds.
const QUESTION_SIZE: u64 = 35;

/// An instruction at `from` that ends with the distance to `to`.
fn relative(opcode: &[u8], from: u64, to: u64) -> Vec<u8> {
    [opcode, &(to.wrapping_sub(from).wrapping_sub(opcode.len() as u64 + 4) as u32).to_le_bytes()].concat()
}

/// A jump that takes the place of `size` bytes.
pub fn jump(from: u64, to: u64, size: usize) -> Vec<u8> {
    let mut code = relative(JMP, from, to);
    code.resize(size, INT3);
    code
}

pub fn call(from: u64, to: u64) -> Vec<u8> {
    relative(CALL, from, to)
}

/// Whether a function begins by reading through its first argument: `mov eax, [rdi]`, perhaps after `endbr64`.
pub fn reads_first_argument(function: &[u8]) -> bool {
    function.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(function).starts_with(&[0x8b, 0x07])
}

impl Stubs {
    pub fn add(&mut self, site: &CallSite) {
        self.code.extend(site.before);
        let next = site.address + SYSTEM_CALL.len() as u64;
        let Some(after) = site.after else { return self.ask(site.address, Some(site.address), next) };
        let own = self.end() + QUESTION_SIZE;
        // An unwinder knows nothing of a stub, so the loader makes the call if it can return straight to libc.
        match after {
            [] => self.ask(own, None, next),
            _ => self.ask(own, Some(own), own + SYSTEM_CALL.len() as u64),
        }
        self.code.extend([&SYSTEM_CALL, after].concat());
        self.refer(JMP, next + after.len() as u64);
    }

    /// Stands for a function that takes a pointer, and then the number and the arguments of the call that it makes.
    pub fn add_for_function(&mut self, function: u64) {
        // push rdi, rsi, rdx, rcx, r8, r9
        self.code.extend([0x57, 0x56, 0x52, 0x51, 0x41, 0x50, 0x41, 0x51]);
        // rax, rdi, rsi, rdx, r10 = rsi, rdx, rcx, r8, r9
        self.code.extend([0x48, 0x89, 0xf0, 0x48, 0x89, 0xd7, 0x48, 0x89, 0xce, 0x4c, 0x89, 0xc2, 0x4d, 0x89, 0xca]);
        // r8, r9 = [rsp + 56], [rsp + 64]
        self.code.extend([0x4c, 0x8b, 0x44, 0x24, 56, 0x4c, 0x8b, 0x4c, 0x24, 64]);
        // add rsp, 48; ret
        let (answered, leave) = (self.end() + QUESTION_SIZE, [0x48, 0x83, 0xc4, 48, 0xc3]);
        let declined = answered + leave.len() as u64;
        self.ask(declined, Some(declined), answered);
        self.code.extend(leave);
        // pop r9, r8, rcx, rdx, rsi, rdi
        self.code.extend([0x41, 0x59, 0x41, 0x58, 0x59, 0x5a, 0x5e, 0x5f]);
        self.refer(JMP, function);
    }

    /// Goes on at one of three addresses.
    fn ask(&mut self, unhooked: u64, declined: Option<u64>, answered: u64) {
        let end = self.end() + QUESTION_SIZE;
        self.code.extend(CLEAR_RCX);
        self.refer(ADD_TO_RCX, self.hook);
        self.refer(JE, unhooked);
        match declined {
            Some(address) => self.refer(LEA_RCX, address),
            None => self.code.extend(CLEAR_RCX),
        }
        self.refer(LEA_R11, answered);
        self.refer(JMP_THROUGH, self.hook);
        self.code.resize((end - self.start) as usize, INT3);
    }

    fn refer(&mut self, opcode: &[u8], address: u64) {
        self.code.extend(relative(opcode, self.end(), address));
    }
}

/// What a hook leads to. With a result it goes on at r11. Without one it goes on at rcx or, if that is zero, makes the
/// call itself. It keeps every register that the kernel keeps, and the red zone.
///
/// # Safety
/// Only a stub may jump to it.
#[unsafe(naked)]
pub unsafe extern "C" fn supervise<S: Supervisor>() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa rsp, 0",
        ".cfi_register rip, r11",
        "endbr64",
        "lea rsp, [rsp - 128]; .cfi_adjust_cfa_offset 128",
        "push r11; .cfi_adjust_cfa_offset 8; .cfi_offset rip, -136",
        "push rcx; .cfi_adjust_cfa_offset 8",
        "push rbp; .cfi_adjust_cfa_offset 8; .cfi_offset rbp, -152",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        ".irp register, r9, r8, r10, rdx, rsi, rdi, rax",
        "push \\register",
        ".endr",
        "mov rdi, rsp",
        "and rsp, -16",
        "sub rsp, 256",
        ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps [rsp + 16 * \\number], xmm\\number",
        ".endr",
        "call {reply}",
        ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps xmm\\number, [rsp + 16 * \\number]",
        ".endr",
        "test rdx, rdx",
        "cmovz rax, [rbp - 56]",
        "lea rsp, [rbp - 48]",
        ".irp register, rdi, rsi, rdx, r10, r8, r9",
        "pop \\register",
        ".endr",
        "pop rbp; .cfi_def_cfa rsp, 144; .cfi_restore rbp",
        "pop rcx; .cfi_adjust_cfa_offset -8",
        "jnz 3f",
        "jrcxz 2f",
        "jmp 4f",
        "2: syscall",
        "3: mov rcx, [rsp]",
        "4: pop r11; .cfi_adjust_cfa_offset -8; .cfi_register rip, r11",
        "lea rsp, [rsp + 128]; .cfi_adjust_cfa_offset -128",
        "jmp rcx",
        ".cfi_endproc",
        reply = sym S::reply,
    )
}

impl SystemCall {
    /// # Safety
    /// The call must be sound.
    pub unsafe fn make(&self) -> isize {
        let result;
        let [first, second, third, fourth, fifth, sixth] = self.arguments;
        // SAFETY: the kernel changes only rax, rcx and r11; the caller vouches for the call's own effects.
        unsafe {
            core::arch::asm!("syscall", inlateout("rax") self.number as isize => result, in("rdi") first,
                in("rsi") second, in("rdx") third, in("r10") fourth, in("r8") fifth, in("r9") sixth,
                lateout("rcx") _, lateout("r11") _, options(nostack));
        }
        result
    }
}
