//! The entry stub.

use core::arch::global_asm;

use myld::memory::Mapping;
use myld::runtime::{Start, launch};
use myld::sys::process::die;
use myld::sys::stack::InitialStack;
use myld::sys::thread;

// Until the loader has relocated itself, no compiled code may run: any of it might use a stored address.
global_asm!(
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
    start = sym start,
);

/// # Safety
/// Only `_start` may call it.
unsafe extern "C" fn start(stack: *mut u64, header: u64) -> Start {
    // SAFETY: the kernel starts a process with one thread, and no other can start before libc does.
    unsafe { thread::begin_without_pointer() };
    // SAFETY: `_start` passes the initial stack pointer, and the loader's own ELF header.
    let (stack, own) = unsafe { (InitialStack::new(stack), Mapping::adopt_at_header(header)) };
    launch(stack, own.unwrap_or_else(|_| die("the loader's own headers are damaged")), crate::exports::all())
}
