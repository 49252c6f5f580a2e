//! The places where compiled code enters the loader outside the C calling convention.

use core::arch::naked_asm;

use super::tcb;
pub use crate::arch::handlers::{DESCRIPTOR_OFFSET_BITS, Handlers};

/// Signs the return address and pushes a frame record. The stack pointer must be the caller's.
macro_rules! open_frame {
    () => {
        "paciasp
        .cfi_negate_ra_state
        stp x29, x30, [sp, -16]!
        mov x29, sp
        .cfi_def_cfa x29, 16
        .cfi_offset x29, -16
        .cfi_offset x30, -8"
    };
}

/// Undoes `open_frame`, wherever the stack pointer is.
macro_rules! close_frame {
    () => {
        "mov sp, x29
        ldp x29, x30, [sp], 16
        .cfi_def_cfa sp, 0
        .cfi_restore x29
        .cfi_restore x30
        autiasp
        .cfi_negate_ra_state"
    };
}

/// A PLT's header has pushed the slot's address and the return address, and x16 points at GOT[2]. This opens a frame
/// in their place, and leaves the object's handle in x16 and the slot's index in x17.
macro_rules! enter_from_plt {
    () => {
        concat!(
            ".cfi_def_cfa_offset 16
            .cfi_offset x30, -8
            bti c
            ldp x17, x30, [sp], 16
            .cfi_def_cfa_offset 0
            .cfi_restore x30
            ",
            $crate::arch::entry_points::open_frame!(),
            "
            sub x17, x17, x16
            lsr x17, x17, 3
            sub x17, x17, 1
            ldr x16, [x16, -8]"
        )
    };
}

/// Has `stp` or `ldp` move each pair of registers to or from the stack, from an offset on.
macro_rules! each_pair {
    ($instruction:literal, $start:literal, $size:literal, $($pair:literal),*) => {
        concat!(
            ".set .Lpair_offset, ", $start, "\n",
            $($instruction, " ", $pair, ", [sp, .Lpair_offset]\n.set .Lpair_offset, .Lpair_offset + ", $size, "\n",)*
        )
    };
}

/// The 208 bytes of registers that can hold a call's arguments. x8 points to room for a large result.
macro_rules! each_argument {
    ($instruction:literal) => {
        concat!(
            each_pair!($instruction, 0, 16, "x0, x1", "x2, x3", "x4, x5", "x6, x7", "x8, x18"),
            each_pair!($instruction, 80, 32, "q0, q1", "q2, q3", "q4, q5", "q6, q7"),
        )
    };
}

/// The 640 bytes of registers that a C function may change, but for x0 to x2.
macro_rules! each_temporary {
    ($instruction:literal) => {
        concat!(
            each_pair!($instruction, 0, 16, "x3, x4", "x5, x6", "x7, x8", "x9, x10", "x11, x12", "x13, x14"),
            each_pair!($instruction, 96, 16, "x15, x16", "x17, x18"),
            each_pair!($instruction, 128, 32, "q0, q1", "q2, q3", "q4, q5", "q6, q7", "q8, q9", "q10, q11"),
            each_pair!($instruction, 320, 32, "q12, q13", "q14, q15", "q16, q17", "q18, q19", "q20, q21"),
            each_pair!($instruction, 480, 32, "q22, q23", "q24, q25", "q26, q27", "q28, q29", "q30, q31"),
        )
    };
}

pub(super) use {close_frame, each_argument, each_pair, each_temporary, enter_from_plt, open_frame};

/// Runs code that is not the loader's on the way from an entry point. Those save all that a C function may change.
pub fn keeping_vector_state<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Where a PLT sends the first call of a function.
///
/// # Safety
/// Only a PLT may enter it.
#[unsafe(naked)]
pub unsafe extern "C" fn lazy_trampoline<H: Handlers>() {
    naked_asm!(
        ".cfi_startproc",
        enter_from_plt!(),
        "sub sp, sp, 208",
        each_argument!("stp"),
        "mov x0, x16",
        "mov x1, x17",
        "bl {bind_slot}",
        // A function's landing pad accepts a jump only through x16 or x17.
        "mov x16, x0",
        each_argument!("ldp"),
        close_frame!(),
        "br x16",
        ".cfi_endproc",
        bind_slot = sym H::bind_slot,
    )
}

/// `__tls_get_addr`: x0 points at a module's id and an offset.
///
/// # Safety
/// The calling thread must have a table of blocks, in the form that `tls::dtv` gives it.
#[unsafe(naked)]
pub unsafe extern "C" fn tls_get_addr<H: Handlers>() {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "ldp x0, x1, [x0]",
        "mrs x2, tpidr_el0",
        "ldr x2, [x2, {dtv}]",
        "ldr x3, [x2, -16]",
        "cmp x0, x3",
        "b.hi 2f",
        "add x2, x2, x0, lsl 4",
        "ldr x2, [x2]",
        // Both 0 and -1 stand for no block.
        "cmp x2, 0",
        "b.le 2f",
        "add x0, x2, x1",
        "ret",
        "2: b {allocate}",
        ".cfi_endproc",
        dtv = const tcb::DTV,
        allocate = sym H::allocate_tls,
    )
}

/// A TLS descriptor's function gets the descriptor in x0, returns an offset from the thread pointer there, and keeps
/// every other register but the flags and SVE's. For static TLS the argument is that offset.
///
/// # Safety
/// Only a TLSDESC call sequence may enter it, or the two functions below.
#[unsafe(naked)]
pub unsafe extern "C" fn static_descriptor() {
    naked_asm!(".cfi_startproc", "bti c", "ldr x0, [x0, 8]", "ret", ".cfi_endproc")
}

/// For a weak symbol that nothing defines, the argument is the address that the caller is to arrive at.
///
/// # Safety
/// As [`static_descriptor`].
#[unsafe(naked)]
pub unsafe extern "C" fn absent_descriptor() {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "str x1, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        "ldr x0, [x0, 8]",
        "mrs x1, tpidr_el0",
        "sub x0, x0, x1",
        "ldr x1, [sp], 16",
        ".cfi_def_cfa_offset 0",
        "ret",
        ".cfi_endproc",
    )
}

/// For dynamic TLS, the argument holds a module's id and an offset.
///
/// # Safety
/// As [`static_descriptor`] and [`tls_get_addr`].
#[unsafe(naked)]
pub unsafe extern "C" fn dynamic_descriptor<H: Handlers>() {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "stp x1, x2, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        "ldr x0, [x0, 8]",
        "mrs x1, tpidr_el0",
        "ldr x1, [x1, {dtv}]",
        "ldr x2, [x1, -16]",
        "cmp x2, x0, lsr {offset_bits}",
        "b.lo 2f",
        "lsr x2, x0, {offset_bits}",
        "add x1, x1, x2, lsl 4",
        "ldr x1, [x1]",
        "cmp x1, 0",
        "b.le 2f",
        "sbfx x0, x0, 0, {offset_bits}",
        "add x0, x0, x1",
        "mrs x1, tpidr_el0",
        "sub x0, x0, x1",
        ".cfi_remember_state",
        "ldp x1, x2, [sp], 16",
        ".cfi_def_cfa_offset 0",
        "ret",
        ".cfi_restore_state",
        "2: ldp x1, x2, [sp], 16",
        ".cfi_def_cfa_offset 0",
        open_frame!(),
        "stp x1, x2, [sp, -16]!",
        "sub sp, sp, 640",
        each_temporary!("stp"),
        "sbfx x1, x0, 0, {offset_bits}",
        "lsr x0, x0, {offset_bits}",
        "bl {allocate}",
        "mrs x1, tpidr_el0",
        "sub x0, x0, x1",
        each_temporary!("ldp"),
        "ldp x1, x2, [x29, -16]",
        close_frame!(),
        "ret",
        ".cfi_endproc",
        offset_bits = const DESCRIPTOR_OFFSET_BITS,
        dtv = const tcb::DTV,
        allocate = sym H::allocate_tls,
    )
}

/// Defines a C function of up to three integer arguments that jumps to `$target`, with its caller's address after them.
#[macro_export]
macro_rules! pass_return_address {
    (@after) => { "x0" };
    (@after $first:ident) => { "x1" };
    (@after $first:ident $second:ident) => { "x2" };
    (@after $first:ident $second:ident $third:ident) => { "x3" };
    ($(#[$attribute:meta])* $visibility:vis fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty => $target:path) => {
        // Assembly checks no types.
        const _: unsafe extern "C" fn($($type,)* u64) -> $result = $target;
        $(#[$attribute])*
        #[unsafe(naked)]
        $visibility unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "bti c",
                concat!("mov ", $crate::pass_return_address!(@after $($argument)*), ", x30"),
                "b {}",
                ".cfi_endproc",
                sym $target,
            )
        }
    };
}
