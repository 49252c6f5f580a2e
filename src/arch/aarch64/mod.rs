//! AArch64, by Arm's ELF, System V and procedure call standards.

pub mod call_sites;
pub(super) mod client_request;
pub mod cpu;
pub mod detours;
pub mod entry_points;
pub mod ifunc;
pub mod interception;
mod offsets;
pub mod plt;
pub mod slide;
mod string;
mod stub;

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

pub use self::ifunc::call_resolver;
pub use self::offsets::uses_offset;
use super::tls::TlsVariant;
pub use crate::pass_return_address;

/// How many bits an address has at most, unless the program asks the kernel for more.
pub const ADDRESS_BITS: u32 = 48;
/// Where the first stack ends when address randomisation is off. The kernel's configuration decides.
pub const FIXED_STACK_ENDS: [u64; 4] = [1 << 39, 1 << 42, 1 << 47, 1 << 48];
/// Addresses that fit 31 bits. No release of glibc has a tunable that asks for them here.
pub const LOW_ADDRESSES: core::ops::Range<u64> = 1 << 30..2 << 30;
/// The dynamic tag and the bit of `st_other` that mark functions whose callers keep more in registers than the
/// lazy trampoline saves: vector and SVE functions.
pub const VARIANT_PCS: Option<(u64, u8)> = Some((0x7000_0005, 0x80));
/// The GNU property and its bit by which an object says that all of its indirect branches reach landing pads (BTI).
pub const LANDING_PADS: Option<(u32, u32)> = Some((0xc000_0000, 1));

pub const MUSL_LOADER_PATH: &[u8] = b"/lib/ld-musl-aarch64.so.1";
/// With 47 or 48 bits, the kernel's usual layout puts its first mappings above this, and the legacy one below.
pub const USUAL_MAPPINGS_START: u64 = 0x6000_0000_0000;
/// The glibc-hwcaps folders for level 2 and up.
pub const HWCAPS_FOLDERS: [&[u8]; 0] = [];
/// What the processor's lines in `--list-diagnostics` begin with.
pub const DIAGNOSTICS_PREFIX: &str = "aarch64";
/// Whether glibc's loader calls `pread64` in every launch, as it does if libc has many program headers.
pub const LAUNCH_CALLS_PREAD: bool = false;
/// Whether later releases of glibc have malloc ask for huge pages by default.
pub const MALLOC_GAINS_BY_HUGE_PAGES: bool = true;
/// How far below the loader the libraries may start. GCC 12's ThreadSanitizer accepts only the highest 4 GiB, of
/// which the stack and the kernel's randomization can take more than two.
pub const LIBRARY_DISTANCE: core::ops::Range<u64> = 128 << 20..640 << 20;
/// The oldest version of rtld-audit(7) whose structures are still the same. Version 2 widened the saved registers.
pub const OLDEST_AUDIT_VERSION: u32 = 2;
/// The folders that glibc before 2.37 searches for each bit of its `_dl_hwcap`, most specific first.
pub const LEGACY_HWCAP_FOLDERS: [(u64, &[u8]); 1] = [(cpu::HWCAP_ATOMICS, b"atomics")];
/// The GNU property that holds the instruction set levels that an object needs.
pub const ISA_NEEDED_PROPERTY: Option<u32> = None;
/// What a user can ask glibc's loader for, and only that loader can set up.
pub const UNSUPPORTED_HARDENING: &str = "myld does not support memory tagging, guarded control stacks or enforced BTI \
    (glibc.mem.tagging, glibc.cpu.aarch64_gcs, glibc.cpu.aarch64_bti)";
pub const VDSO_SONAME: &[u8] = b"linux-vdso.so.1";
pub const VDSO_VERSION: &[u8] = b"LINUX_2.6.39";
pub const VDSO_CLOCK_GETTIME: &[u8] = b"__kernel_clock_gettime";
pub const RSEQ_SIGNATURE: u32 = 0xd428_bc00;

pub const TLS_VARIANT: TlsVariant = TlsVariant::One { control_block: 16 };

/// Offsets from the thread pointer that compilers and libc agree on.
pub mod tcb {
    pub const DTV: usize = 0;
    pub const ALIGN: u64 = 32;
}

/// 4, 16 or 64 KiB, as the kernel was built.
#[inline]
pub fn page_size() -> u64 {
    static SIZE: AtomicU64 = AtomicU64::new(0);
    #[cold]
    fn ask() -> u64 {
        SIZE.store(cpu::auxiliary(libc::AT_PAGESZ), Relaxed);
        SIZE.load(Relaxed)
    }
    match SIZE.load(Relaxed) {
        0 => ask(),
        size => size,
    }
}

/// With 4 KiB pages, what one entry of the page tables' second level maps. With larger pages that is 32 or 512 MiB,
/// far too much for a loader, and this is the run of pages that shares one TLB entry.
#[inline(always)]
pub fn huge_page_size() -> u64 {
    2 << 20
}

/// The `PROT_` bits that make the processor check landing pads in a mapping. None where it cannot.
pub fn landing_pad_protection() -> u32 {
    const PROT_BTI: u32 = 0x10;
    if cpu::auxiliary(libc::AT_HWCAP2) & cpu::HWCAP2_BTI != 0 { PROT_BTI } else { 0 }
}

/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn syscall(number: libc::c_long, [first, second, third, fourth]: [usize; 4]) -> isize {
    let result;
    // SAFETY: the kernel changes only x0; the caller vouches for the call's own effects.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") first => result, in("x1") second, in("x2") third,
            in("x3") fourth, in("x4") 0usize, options(nostack));
    }
    result
}

/// `readlink`, on a processor that has that call besides `readlinkat`.
pub fn read_link(_path: &core::ffi::CStr, _buffer: &mut [u8]) -> Option<isize> {
    None
}

/// # Safety
/// The calling thread must have a thread pointer.
pub unsafe fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: every thread may read the register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags)) };
    pointer
}

/// # Safety
/// `pointer` must be a thread control block that outlives the thread, and nothing may still use an earlier one.
pub unsafe fn set_thread_pointer(pointer: u64) -> isize {
    // SAFETY: as the caller promises.
    unsafe { asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags)) };
    0
}

/// Starts to bring a value into the cache.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    // SAFETY: the instruction has no effect that a program can see.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) value, options(nostack, readonly, preserves_flags)) }
}

/// Ticks of the system counter. Programs cannot read the processor's own cycles.
pub fn cycles() -> u64 {
    let ticks;
    // SAFETY: Linux lets every process read the register.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, nomem, preserves_flags)) };
    ticks
}

/// Calls `function` with the stack pointer at `top`.
///
/// # Safety
/// `top` must be the aligned end of writable memory that nothing else uses, with a guard page below it.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack<T>(argument: &mut T, function: extern "C" fn(&mut T), top: u64) {
    naked_asm!(
        ".cfi_startproc",
        entry_points::open_frame!(),
        "mov sp, x2",
        "blr x1",
        entry_points::close_frame!(),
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
        asm!(
            "mov sp, x0",
            "2: cbz x2, 3f",
            "ldr x3, [x1], 8",
            "str x3, [x0], 8",
            "sub x2, x2, 1",
            "b 2b",
            "3: mov x0, 0",
            "mov x29, 0",
            "mov x30, 0",
            "br x16",
            in("x16") entry, in("x0") stack, in("x1") words.as_ptr(), in("x2") words.len(), options(noreturn),
        )
    }
}
