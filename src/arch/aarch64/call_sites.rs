//! Leading an `svc` instruction through the loader. It changes only x0, so its stub keeps all else.

use alloc::vec::Vec;
use core::arch::naked_asm;

use super::entry_points::{each_pair, each_temporary};
pub use crate::arch::system_call::*;
use crate::span::read;

pub const SYSTEM_CALL: [u8; 4] = SVC.to_le_bytes();
pub const INSTRUCTION_ALIGN: usize = 4;
pub const JUMP_SIZE: usize = 4;
/// How far a jump goes.
pub const REACH: u64 = 1 << 27;

const SVC: u32 = 0xd400_0001;
const B: u32 = 0x1400_0000;
const BL: u32 = 0x9400_0000;
/// The register that has a system call's number.
const NUMBER: u32 = 8;
/// Of what [`Stubs::ask`] adds.
const QUESTION_SIZE: u64 = 36;

/// By the encoding index of Arm's manual. `None` if the code ends within the instruction.
pub fn decode(code: &[u8]) -> Option<Instruction> {
    let word: u32 = read(code, 0)?;
    let is = |mask, bits| word & mask == bits;
    let distance = |shift: u32, bits: u32| i64::from((word << (32 - shift - bits)) as i32 >> (32 - bits)) * 4;
    let keeps_number = |fields: &[u32]| fields.iter().all(|shift| (word >> shift) & 31 != NUMBER);
    let effect = match () {
        _ if word == SVC => Effect::SystemCall,
        _ if is(0xfc00_0000, BL) => Effect::Call(distance(0, 26)),
        _ if is(0xfc00_0000, B) => Effect::Jump(distance(0, 26)),
        // b.cond, cbz and cbnz; tbz and tbnz.
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => Effect::Jump(distance(5, 19)),
        _ if is(0x7e00_0000, 0x3600_0000) => Effect::Jump(distance(5, 14)),
        // movz without a shift.
        _ if is(0x7fe0_001f, 0x5280_0000 | NUMBER) => Effect::SetsNumber(((word >> 5) & 0xffff).into()),
        // adr and adrp.
        _ if is(0x1f00_0000, 0x1000_0000) => Effect::Fixed,
        // Arithmetic with a constant, and with registers.
        _ if is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000) => {
            Effect::Movable { keeps_number: keeps_number(&[0]) }
        }
        // Loads and stores of a register or a pair, but for literals and exclusives.
        _ if is(0x2a00_0000, 0x2800_0000) => Effect::Movable { keeps_number: keeps_number(&[0, 5, 10]) },
        _ => Effect::Fixed,
    };
    Some(Instruction { size: 4, effect })
}

/// How far the code jumps, if it begins with a jump that can reach another function.
pub fn far_jump(code: &[u8]) -> Option<i64> {
    if let Effect::Jump(distance) = decode(code)?.effect { Some(distance) } else { None }
}

fn branch(opcode: u32, from: u64, to: u64) -> u32 {
    opcode | (to.wrapping_sub(from) >> 2) as u32 & 0x03ff_ffff
}

/// A jump that takes the place of one instruction.
pub fn jump(from: u64, to: u64, _size: usize) -> Vec<u8> {
    branch(B, from, to).to_le_bytes().into()
}

pub fn call(from: u64, to: u64) -> Vec<u8> {
    branch(BL, from, to).to_le_bytes().into()
}

/// Whether a function begins by reading through its first argument: `ldr w0, [x0]`, perhaps after `bti c`.
pub fn reads_first_argument(function: &[u8]) -> bool {
    read(function.strip_prefix(&0xd503_245f_u32.to_le_bytes()).unwrap_or(function), 0) == Some(0xb940_0000_u32)
}

impl Stubs {
    pub fn add(&mut self, site: &CallSite) {
        self.code.extend(site.before);
        let next = site.address + 4;
        if site.after.is_none() {
            return self.ask(site.address, next);
        }
        self.ask(self.end() + QUESTION_SIZE, next);
        self.emit(&[SVC]);
        self.go_to(next);
    }

    /// Stands for a function that takes a pointer, and then the number and the arguments of the call that it makes.
    pub fn add_for_function(&mut self, function: u64) {
        // stp x0, x1, [sp, -48]!; stp x2, x3, [sp, 16]; stp x4, x5, [sp, 32]
        self.emit(&[0xa9bd_07e0, 0xa901_0fe2, 0xa902_17e4]);
        let moves = [(NUMBER, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6), (5, 7)];
        self.emit(&moves.map(|(to, from)| 0xaa00_03e0 | from << 16 | to));
        let answered = self.end() + QUESTION_SIZE;
        self.ask(answered + 8, answered);
        // add sp, sp, 48; ret
        self.emit(&[0x9100_c3ff, 0xd65f_03c0]);
        // ldp x4, x5, [sp, 32]; ldp x2, x3, [sp, 16]; ldp x0, x1, [sp], 48
        self.emit(&[0xa942_17e4, 0xa941_0fe2, 0xa8c3_07e0]);
        self.go_to(function);
    }

    /// Goes on at one of two addresses.
    fn ask(&mut self, declined: u64, answered: u64) {
        // stp x16, x30, [sp, -16]!
        self.emit(&[0xa9bf_7bf0]);
        let (pages, offset) = ((self.hook >> 12).wrapping_sub(self.end() >> 12) as u32, self.hook as u32 & 0xfff);
        // adrp x16, hook; ldr x16, [x16, hook]; cbz x16, .+8; blr x16
        let page = 0x9000_0010 | (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5;
        self.emit(&[page, 0xf940_0210 | (offset / 8) << 10, 0xb400_0050, 0xd63f_0200]);
        for address in [declined, answered] {
            // ldp x16, x30, [sp], 16
            self.emit(&[0xa8c1_7bf0]);
            self.go_to(address);
        }
    }

    fn go_to(&mut self, address: u64) {
        self.emit(&[branch(B, self.end(), address)]);
    }

    fn emit(&mut self, words: &[u32]) {
        self.code.extend(bytemuck::cast_slice::<u32, u8>(words));
    }
}

/// What a hook leads to. With a result it returns two instructions later than without. To an unwinder it has been
/// called from libc, at the address where the stub then goes on.
///
/// # Safety
/// Only a stub may call it.
#[unsafe(naked)]
pub unsafe extern "C" fn supervise<S: Supervisor>() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_return_column x16",
        ".cfi_def_cfa sp, 16",
        ".cfi_offset x30, -8",
        ".cfi_undefined x16",
        "bti c",
        "stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 48; .cfi_offset x29, -48",
        "mov x29, sp; .cfi_def_cfa_register x29",
        "ldr w16, [x30, 12]",
        "sbfiz x16, x16, 2, 26",
        "add x16, x16, x30",
        "add x16, x16, 12",
        "mrs x30, nzcv",
        "stp x16, x30, [x29, 16]; .cfi_offset x16, -32",
        "sub sp, sp, 64",
        each_pair!("stp", 0, 16, "x8, x0", "x1, x2", "x3, x4", "x5, x6"),
        "mov x0, sp",
        "sub sp, sp, 640",
        each_temporary!("stp"),
        "bl {reply}",
        each_temporary!("ldp"),
        "ldp x16, x30, [x29, 16]",
        "msr nzcv, x30",
        "ldr x30, [x29, 8]",
        "add x30, x30, x1, lsl 3",
        "cbnz x1, 2f",
        "ldr x0, [x29, -56]",
        "2: ldp x1, x2, [x29, -48]",
        "mov sp, x29",
        "ldr x29, [sp], 32; .cfi_def_cfa sp, 16; .cfi_restore x29; .cfi_same_value x16",
        "ret",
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
        // SAFETY: the kernel changes only x0; the caller vouches for the call's own effects.
        unsafe {
            core::arch::asm!("svc 0", in("x8") self.number, inlateout("x0") first as isize => result, in("x1") second,
                in("x2") third, in("x3") fourth, in("x4") fifth, in("x5") sixth, options(nostack));
        }
        result
    }
}
