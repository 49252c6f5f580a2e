//! The assembly that the loader's binary is made with.

/// Defines `_start`, which applies the loader's own rebases and calls `$start` with the stack and the ELF header.
///
/// Until then no compiled code may run: any of it might use a stored address. The page size and the processor's
/// features come from the auxiliary vector, so this also defines the `getauxval` that other programs have from libc.
#[macro_export]
macro_rules! entry_stub {
    ($start:path) => {
        core::arch::global_asm!(
            ".macro address_of register, symbol",
            "adrp \\register, \\symbol",
            "add \\register, \\register, :lo12:\\symbol",
            ".endm",
            // The values of the first 32 types. The vector itself moves when arguments or variables are dropped.
            ".pushsection .bss",
            ".p2align 3",
            ".Lauxiliary: .zero 8 * 32",
            ".popsection",
            //
            ".globl _start",
            ".hidden _start",
            ".type _start, @function",
            ".p2align 2",
            "_start:",
            ".cfi_startproc",
            ".cfi_undefined x30",
            "bti c",
            "mov x29, 0",
            "address_of x1, __own_header",
            "address_of x2, __rebases_start",
            "address_of x3, __rebases_end",
            "2: ldr x4, [x2]",
            "ldr x5, [x2, 16]",
            "add x5, x5, x1",
            "str x5, [x1, x4]",
            "add x2, x2, 24",
            "cmp x2, x3",
            "b.lo 2b",
            // Past the count, the arguments and the environment.
            "ldr x2, [sp]",
            "add x2, sp, x2, lsl 3",
            "add x2, x2, 16",
            "3: ldr x4, [x2], 8",
            "cbnz x4, 3b",
            "address_of x3, .Lauxiliary",
            "4: ldp x4, x5, [x2], 16",
            "cmp x4, 32",
            "b.hs 4b",
            "str x5, [x3, x4, lsl 3]",
            "cbnz x4, 4b",
            // `Start` comes back in x0 and x1, and x0 is where libc wants the finaliser.
            "mov x0, sp",
            "bl {start}",
            "mov x16, x0",
            "mov x0, x1",
            "mov x30, 0",
            "br x16",
            ".cfi_endproc",
            ".size _start, . - _start",
            //
            ".globl getauxval",
            ".hidden getauxval",
            ".type getauxval, @function",
            "getauxval:",
            ".cfi_startproc",
            "cmp x0, 32",
            "csel x0, x0, xzr, lo",
            "address_of x1, .Lauxiliary",
            "ldr x0, [x1, x0, lsl 3]",
            "ret",
            ".cfi_endproc",
            ".size getauxval, . - getauxval",
            start = sym $start,
        );
    };
}

/// The body of an exported function that only jumps to `{target}`.
#[macro_export]
macro_rules! jump_to_target {
    () => {
        "bti c; b {target}"
    };
}

/// Defines the two functions that the precompiled `alloc` names for unwinding. Panics abort, so neither is called.
#[macro_export]
macro_rules! unwinding_stubs {
    () => {
        core::arch::global_asm!(
            ".globl rust_eh_personality, _Unwind_Resume",
            ".hidden rust_eh_personality, _Unwind_Resume",
            "rust_eh_personality: _Unwind_Resume: brk 1",
        );
    };
}
