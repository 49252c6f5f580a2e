//! The assembly that the loader's binary is made with.

/// Defines `_start`, which applies the loader's own rebases and calls `$start` with the stack and the ELF header.
///
/// Until then no compiled code may run: any of it might use a stored address.
#[macro_export]
macro_rules! entry_stub {
    ($start:path) => {
        core::arch::global_asm!(
            ".globl _start",
            ".hidden _start",
            ".type _start, @function",
            "_start:",
            ".cfi_startproc",
            ".cfi_undefined rip",
            "endbr64",
            "xor ebp, ebp",
            "lea rsi, [rip + __own_header]",
            "lea rcx, [rip + __rebases_start]",
            "lea rdx, [rip + __rebases_end]",
            "2: mov rdi, [rcx]",
            "mov rax, [rcx + 16]",
            "add rax, rsi",
            "mov [rsi + rdi], rax",
            "add rcx, 24",
            "cmp rcx, rdx",
            "jb 2b",
            // The kernel's stack pointer is aligned for a call. `Start` comes back in rax and rdx, and rdx is where the
            // psABI wants the finaliser.
            "mov rdi, rsp",
            "call {start}",
            "jmp rax",
            ".cfi_endproc",
            ".size _start, . - _start",
            start = sym $start,
        );
    };
}

/// The body of an exported function that only jumps to `{target}`.
#[macro_export]
macro_rules! jump_to_target {
    () => {
        "endbr64; jmp {target}"
    };
}

/// Defines the two functions that the precompiled `alloc` names for unwinding. Panics abort, so neither is called.
#[macro_export]
macro_rules! unwinding_stubs {
    () => {
        core::arch::global_asm!(
            ".globl rust_eh_personality, _Unwind_Resume",
            ".hidden rust_eh_personality, _Unwind_Resume",
            "rust_eh_personality: _Unwind_Resume: ud2",
        );
    };
}
