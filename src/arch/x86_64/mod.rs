//! x86-64, by the System V psABI.

/// Begins a frame that rbp points to, and tells unwinders of it.
macro_rules! open_frame {
    () => {
        "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov rbp, rsp; .cfi_def_cfa_register rbp"
    };
}

pub mod call_sites;
pub(super) mod client_request;
pub mod cpu;
mod decode;
pub mod detours;
pub mod entry_points;
pub mod interception;
pub mod plt;
pub mod slide;
mod string;
mod stub;

use core::arch::x86_64::*;
use core::arch::{asm, naked_asm};

use super::tls::TlsVariant;
pub use crate::pass_return_address;

/// How many bits an address has, unless the program asks the kernel for more.
pub const ADDRESS_BITS: u32 = 47;
/// Where the first stack ends when address randomisation is off.
pub const FIXED_STACK_ENDS: [u64; 1] = [0x7fff_ffff_f000];
/// The addresses that the kernel uses for MAP_32BIT.
pub const LOW_ADDRESSES: core::ops::Range<u64> = 1 << 30..2 << 30;
/// The lazy trampoline saves every register, so no function needs a mark that keeps it from being bound lazily.
pub const VARIANT_PCS: Option<(u64, u8)> = None;
/// Landing pads are checked in a whole process or not at all, so no mapping asks for it.
pub const LANDING_PADS: Option<(u32, u32)> = None;

pub const MUSL_LOADER_PATH: &[u8] = b"/lib/ld-musl-x86_64.so.1";
/// The kernel's usual layout puts its first mappings above this, and the legacy one below.
pub const USUAL_MAPPINGS_START: u64 = 0x6000_0000_0000;
/// The glibc-hwcaps folders for level 2 and up.
pub const HWCAPS_FOLDERS: [&[u8]; 3] = [b"x86-64-v2", b"x86-64-v3", b"x86-64-v4"];
/// What the processor's lines in `--list-diagnostics` begin with.
pub const DIAGNOSTICS_PREFIX: &str = "x86";
/// Whether glibc's loader calls `pread64` in every launch, as it does if libc has many program headers.
pub const LAUNCH_CALLS_PREAD: bool = true;
/// Whether later releases of glibc have malloc ask for huge pages by default.
pub const MALLOC_GAINS_BY_HUGE_PAGES: bool = false;
/// How far below the loader the libraries may start. Sanitizers accept all of this range.
pub const LIBRARY_DISTANCE: core::ops::Range<u64> = 1 << 30..64 << 30;
/// The oldest version of rtld-audit(7) whose structures are still the same.
pub const OLDEST_AUDIT_VERSION: u32 = 1;
/// The folders that glibc before 2.37 searches for each bit of its `_dl_hwcap`, most specific first.
pub const LEGACY_HWCAP_FOLDERS: [(u64, &[u8]); 2] = [(4, b"avx512_1"), (2, b"x86_64")];
/// The GNU property that holds the instruction set levels that an object needs.
pub const ISA_NEEDED_PROPERTY: Option<u32> = Some(0xc000_8002);
/// What a user can ask glibc's loader for, and only that loader can set up.
pub const UNSUPPORTED_HARDENING: &str = "myld does not support shadow stacks (glibc.cpu.hwcaps=SHSTK)";
pub const VDSO_SONAME: &[u8] = b"linux-vdso.so.1";
pub const VDSO_VERSION: &[u8] = b"LINUX_2.6";
pub const VDSO_CLOCK_GETTIME: &[u8] = b"__vdso_clock_gettime";
pub const RSEQ_SIGNATURE: u32 = 0x5305_3053;

pub const TLS_VARIANT: TlsVariant = TlsVariant::Two;

/// Offsets from the thread pointer that compilers and libc agree on.
pub mod tcb {
    pub const SELF: usize = 0;
    pub const DTV: usize = 8;
    pub const THREAD: usize = 16;
    pub const STACK_GUARD: usize = 40;
    pub const POINTER_GUARD: usize = 48;
    pub const ALIGN: u64 = 64;
}

/// Other processors leave this to the kernel, so it is a function.
#[inline]
pub fn page_size() -> u64 {
    4096
}

/// What one entry of the page tables' second level maps.
#[inline(always)]
pub fn huge_page_size() -> u64 {
    2 << 20
}

/// The `PROT_` bits that make the processor check landing pads in a mapping. There are none.
#[inline(always)]
pub fn landing_pad_protection() -> u32 {
    0
}

/// # Safety
/// `address` must be that of an IFUNC resolver.
#[inline(always)]
pub unsafe fn call_resolver(address: u64) -> u64 {
    // SAFETY: as the caller promises.
    unsafe { core::mem::transmute::<u64, extern "C" fn() -> u64>(address)() }
}

/// Whether the code may add `offset` to a pointer: it holds the number as a displacement.
pub fn uses_offset(code: &[u8], offset: usize) -> bool {
    code.windows(4).any(|bytes| bytes == (offset as u32).to_le_bytes())
}

/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn syscall(number: libc::c_long, [first, second, third, fourth]: [usize; 4]) -> isize {
    let result;
    // SAFETY: the kernel changes only rax, rcx and r11; the caller vouches for the call's own effects.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result, in("rdi") first, in("rsi") second,
            in("rdx") third, in("r10") fourth, in("r8") 0, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// `readlink`, on a processor that has that call besides `readlinkat`.
pub fn read_link(path: &core::ffi::CStr, buffer: &mut [u8]) -> Option<isize> {
    let arguments = [path.as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len(), 0];
    // SAFETY: the kernel reads the string, and writes within the buffer.
    Some(unsafe { syscall(libc::SYS_readlink, arguments) })
}

/// # Safety
/// The calling thread must have a thread pointer.
pub unsafe fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the first word of a thread control block is its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// # Safety
/// `pointer` must be a thread control block that outlives the thread, and nothing may still use an earlier one.
pub unsafe fn set_thread_pointer(pointer: u64) -> isize {
    const ARCH_SET_FS: usize = 0x1002;
    // SAFETY: as the caller promises.
    unsafe { syscall(libc::SYS_arch_prctl, [ARCH_SET_FS, pointer as usize, 0, 0]) }
}

/// Starts to bring a value into the cache.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    // SAFETY: every x86-64 processor has the instruction, and it has no effect that a program can see.
    unsafe { _mm_prefetch::<_MM_HINT_T0>((&raw const *value).cast()) }
}

pub fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _rdtsc() }
}

/// Calls `function` with the stack pointer at `top`.
///
/// # Safety
/// `top` must be the aligned end of writable memory that nothing else uses, with a guard page below it.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack<T>(argument: &mut T, function: extern "C" fn(&mut T), top: u64) {
    naked_asm!(
        ".cfi_startproc",
        open_frame!(),
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Copies `words` to `stack`, and jumps to `entry` as the kernel starts a process.
///
/// # Safety
/// `stack` must be aligned and have room for `words`, which must lie elsewhere. Nothing may need the old stack.
pub unsafe fn start_over(entry: u64, stack: u64, words: &[u64]) -> ! {
    // SAFETY: as the caller promises.
    unsafe {
        asm!("mov rsp, rdi", "rep movsq", "xor ebp, ebp", "xor edx, edx", "jmp rax", in("rax") entry, in("rdi") stack,
            in("rsi") words.as_ptr(), in("rcx") words.len(), options(noreturn))
    }
}
