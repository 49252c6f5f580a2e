//! The places where compiled code enters the loader outside the C calling convention.

use core::arch::naked_asm;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::cpu::SaveArea;
use super::tcb;
pub use crate::arch::handlers::{DESCRIPTOR_OFFSET_BITS, Handlers};

#[repr(C)]
pub struct Saving {
    size: AtomicU32,
    mask: AtomicU32,
    /// A `SaveInstruction`.
    instruction: AtomicU32,
}

#[unsafe(link_section = ".data.rel.ro.saving")]
pub static SAVING: Saving =
    Saving { size: AtomicU32::new(512), mask: AtomicU32::new(0), instruction: AtomicU32::new(0) };

/// Says how this processor's vector registers are saved. Call it before the loader's RELRO is protected.
pub fn configure(area: SaveArea) {
    SAVING.size.store(area.size, Relaxed);
    SAVING.mask.store(area.mask, Relaxed);
    SAVING.instruction.store(area.instruction as u32, Relaxed);
}

/// Runs code that is not the loader's, such as an IFUNC resolver, on the way from an entry point.
///
/// The entry points save only the xmm registers, which spares time and up to 2 KiB of stack. That is enough for the
/// loader's own code: its instructions leave the wider registers alone.
pub fn keeping_vector_state<R>(work: impl FnOnce() -> R) -> R {
    extern "C" fn enter(work: &mut &mut dyn FnMut()) {
        work();
    }
    let (mut work, mut result) = (Some(work), None);
    let mut run: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    // SAFETY: it calls the function with the argument, and keeps what a C function must.
    unsafe { call_with_xsave(&mut run, 0, enter) };
    result.expect("the work has run")
}

/// Calls `function` with the first two arguments, and keeps all vector and mask registers.
#[unsafe(naked)]
unsafe extern "C" fn call_with_xsave(
    first: &mut &mut dyn FnMut(),
    second: u64,
    function: extern "C" fn(&mut &mut dyn FnMut()),
) -> u64 {
    naked_asm!(
        ".cfi_startproc",
        open_frame!(),
        "mov r11, rdx",
        "mov eax, [rip + {saving}]",
        "sub rsp, rax",
        "and rsp, -64",
        "cmp dword ptr [rip + {saving} + 8], 1",
        "jae 2f",
        "fxsave [rsp]",
        "call r11",
        "fxrstor [rsp]",
        "jmp 5f",
        // xrstor faults on a header with stray bits, and neither kind of xsave writes all of it.
        "2: mov edx, 0",
        ".irp offset, 512, 520, 528, 536, 544, 552, 560, 568",
        "mov [rsp + \\offset], rdx",
        ".endr",
        "mov eax, [rip + {saving} + 4]",
        "ja 3f",
        "xsave [rsp]",
        "jmp 4f",
        "3: xsavec [rsp]",
        "4: call r11",
        "mov r11, rax",
        "mov eax, [rip + {saving} + 4]",
        "xor edx, edx",
        "xrstor [rsp]",
        "mov rax, r11",
        "5: leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        saving = sym SAVING,
    )
}

/// Calls the function in r11 with rdi and rsi, and returns its result in r11. Keeps every other register that the
/// loader's code may change, and accepts any stack alignment.
///
/// # Safety
/// Only assembly may call it.
#[unsafe(naked)]
unsafe extern "C" fn call_preserving() {
    naked_asm!(
        ".cfi_startproc",
        open_frame!(),
        ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10",
        "push \\register",
        ".endr",
        "and rsp, -16",
        ".if {is_built_for_avx}",
        "mov rdx, r11",
        "call {call_with_xsave}",
        ".else",
        "sub rsp, 256",
        ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps [rsp + 16 * \\number], xmm\\number",
        ".endr",
        "call r11",
        ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps xmm\\number, [rsp + 16 * \\number]",
        ".endr",
        ".endif",
        "mov r11, rax",
        "lea rsp, [rbp - 64]",
        ".irp register, r10, r9, r8, rdi, rsi, rdx, rcx, rax",
        "pop \\register",
        ".endr",
        "pop rbp",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        is_built_for_avx = const cfg!(target_feature = "avx") as u8,
        call_with_xsave = sym call_with_xsave,
    )
}

/// Where a PLT sends the first call of a function. It has pushed the slot's index and then the object's handle.
///
/// # Safety
/// Only a PLT may enter it.
#[unsafe(naked)]
pub unsafe extern "C" fn lazy_trampoline<H: Handlers>() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 24",
        "endbr64",
        // Trade the two words for the two argument registers that the handler needs.
        "mov r11, [rsp]",
        "mov [rsp], rdi",
        "mov rdi, r11",
        "mov r11, [rsp + 8]",
        "mov [rsp + 8], rsi",
        "mov rsi, r11",
        "lea r11, [rip + {bind_slot}]",
        "call {call_preserving}",
        "pop rdi",
        ".cfi_def_cfa_offset 16",
        "pop rsi",
        ".cfi_def_cfa_offset 8",
        "jmp r11",
        ".cfi_endproc",
        bind_slot = sym H::bind_slot,
        call_preserving = sym call_preserving,
    )
}

/// `__tls_get_addr`: rdi points at a module's id and an offset. Old compilers call it with a misaligned stack.
///
/// # Safety
/// The calling thread must have a table of blocks, in the form that `tls::dtv` gives it.
#[unsafe(naked)]
pub unsafe extern "C" fn tls_get_addr<H: Handlers>() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "mov rdx, fs:[{dtv}]",
        "mov rsi, [rdi + 8]",
        "mov rdi, [rdi]",
        "cmp rdi, [rdx - 16]",
        "ja 2f",
        "lea rax, [rdi + rdi]",
        "mov rax, [rdx + 8 * rax]",
        // Both 0 and -1 stand for no block.
        "test rax, rax",
        "jle 2f",
        "add rax, rsi",
        "ret",
        "2:",
        open_frame!(),
        "and rsp, -16",
        "call {allocate}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        dtv = const tcb::DTV,
        allocate = sym H::allocate_tls,
    )
}

/// A TLS descriptor's function gets the descriptor in rax, returns an offset from the thread pointer there, and
/// keeps every other register. For static TLS the argument is that offset.
///
/// # Safety
/// Only a TLSDESC call sequence may enter it, or the two functions below.
#[unsafe(naked)]
pub unsafe extern "C" fn static_descriptor() {
    naked_asm!(".cfi_startproc", "endbr64", "mov rax, [rax + 8]", "ret", ".cfi_endproc")
}

/// For a weak symbol that nothing defines, the argument is the address that the caller is to arrive at.
///
/// # Safety
/// As [`static_descriptor`].
#[unsafe(naked)]
pub unsafe extern "C" fn absent_descriptor() {
    naked_asm!(".cfi_startproc", "endbr64", "mov rax, [rax + 8]", "sub rax, fs:0", "ret", ".cfi_endproc")
}

/// For dynamic TLS, the argument holds a module's id and an offset.
///
/// # Safety
/// As [`static_descriptor`] and [`tls_get_addr`].
#[unsafe(naked)]
pub unsafe extern "C" fn dynamic_descriptor<H: Handlers>() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        ".irp register, rdi, rsi, r11",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, [rax + 8]",
        "mov rsi, rdi",
        "shr rdi, {offset_bits}",
        "shl rsi, 64 - {offset_bits}",
        "sar rsi, 64 - {offset_bits}",
        "mov r11, fs:[{dtv}]",
        "cmp rdi, [r11 - 16]",
        "ja 3f",
        "lea rax, [rdi + rdi]",
        "mov rax, [r11 + 8 * rax]",
        "test rax, rax",
        "jle 3f",
        "add rax, rsi",
        "2: sub rax, fs:0",
        ".cfi_remember_state",
        ".irp register, r11, rsi, rdi",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "ret",
        ".cfi_restore_state",
        "3: lea r11, [rip + {allocate}]",
        "call {call_preserving}",
        "mov rax, r11",
        "jmp 2b",
        ".cfi_endproc",
        offset_bits = const DESCRIPTOR_OFFSET_BITS,
        dtv = const tcb::DTV,
        allocate = sym H::allocate_tls,
        call_preserving = sym call_preserving,
    )
}

/// Defines a C function of up to three integer arguments that jumps to `$target`, with its caller's address after them.
#[macro_export]
macro_rules! pass_return_address {
    (@after) => { "rdi" };
    (@after $first:ident) => { "rsi" };
    (@after $first:ident $second:ident) => { "rdx" };
    (@after $first:ident $second:ident $third:ident) => { "rcx" };
    ($(#[$attribute:meta])* $visibility:vis fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty => $target:path) => {
        // Assembly checks no types.
        const _: unsafe extern "C" fn($($type,)* u64) -> $result = $target;
        $(#[$attribute])*
        #[unsafe(naked)]
        $visibility unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                concat!("mov ", $crate::pass_return_address!(@after $($argument)*), ", [rsp]"),
                "jmp {}",
                ".cfi_endproc",
                sym $target,
            )
        }
    };
}
