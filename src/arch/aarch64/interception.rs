//! The PLT entry point that shows the loader every call, and on request every return: for auditors and LD_PROFILE.

use core::arch::naked_asm;
use core::mem::offset_of;

use super::cpu::Cpu;
use super::entry_points::{close_frame, each_argument, each_pair, enter_from_plt};

/// What an auditor calls its functions for these two events.
pub const ENTER_CALLBACK: &str = "la_aarch64_gnu_pltenter";
pub const EXIT_CALLBACK: &str = "la_aarch64_gnu_pltexit";

/// The loader's side of the entry point.
pub trait Interceptor {
    /// Returns the function to go on to.
    extern "C" fn enter(call: &mut Call) -> u64;
    /// Follows the function's return, if `enter` called [`Call::follow`].
    extern "C" fn exit(call: &mut Call);
}

/// `La_aarch64_regs` of <link.h>.
#[repr(C)]
pub struct ArgumentRegisters {
    /// x0 to x8, and x18 in what is padding to an auditor.
    integers: [u64; 10],
    vectors: [u128; 8],
    stack_pointer: u64,
    link_register: u64,
    /// Reserved for variant-PCS calls, which are never intercepted.
    variant: u64,
}

/// `La_aarch64_retval` of <link.h>.
#[repr(C)]
pub struct Results {
    integers: [u64; 8],
    vectors: [u128; 8],
    variant: u64,
}

/// One call through a PLT slot.
#[repr(C)]
pub struct Call {
    arguments: ArgumentRegisters,
    results: Results,
    /// The calling object's.
    pub handle: u64,
    pub slot: u64,
    pub return_address: u64,
    /// How many bytes of arguments to copy for the function. Negative where it is to return straight to its caller.
    stack_arguments: i64,
}

// The assembly has these as numbers.
const _: () = assert!(offset_of!(Call, arguments.vectors) == 80 && offset_of!(Call, results.integers) == 240);
const _: () = assert!(offset_of!(Call, results.vectors) == 304);

impl Call {
    /// Asks to see the return. The function then runs on a copy of this many bytes of its caller's stack.
    pub fn follow(&mut self, stack_arguments: u32) {
        self.stack_arguments = self.stack_arguments.max(u64::from(stack_arguments).next_multiple_of(16) as i64);
    }

    pub fn edit_arguments<R>(&mut self, edit: impl FnOnce(&mut ArgumentRegisters) -> R) -> R {
        edit(&mut self.arguments)
    }

    pub fn edit_results(&mut self, edit: impl FnOnce(&ArgumentRegisters, &mut Results)) {
        edit(&self.arguments, &mut self.results);
    }
}

/// Every processor has the same registers to save.
pub fn trampoline<I: Interceptor>(_: &Cpu) -> unsafe extern "C" fn() {
    intercept::<I>
}

macro_rules! each_result {
    ($instruction:literal) => {
        concat!(
            each_pair!($instruction, 240, 16, "x0, x1", "x2, x3", "x4, x5", "x6, x7"),
            each_pair!($instruction, 304, 32, "q0, q1", "q2, q3", "q4, q5", "q6, q7"),
        )
    };
}

/// The [`Call`] lies just below the frame record.
#[unsafe(naked)]
unsafe extern "C" fn intercept<I: Interceptor>() {
    naked_asm!(
        ".cfi_startproc",
        enter_from_plt!(),
        "sub sp, sp, {size}",
        each_argument!("stp"),
        "stp x16, x17, [sp, {handle}]",
        "xpaclri",
        "add x9, x29, 16",
        "stp x9, x30, [sp, {stack_pointer}]",
        "str xzr, [sp, {argument_variant}]",
        "str xzr, [sp, {result_variant}]",
        "mov x9, -1",
        "stp x30, x9, [sp, {return_address}]",
        "mov x0, sp",
        "bl {enter}",
        "mov x16, x0",
        each_argument!("ldp"),
        "ldr x9, [sp, {stack_arguments}]",
        "tbz x9, 63, 2f",
        ".cfi_remember_state",
        close_frame!(),
        "br x16",
        ".cfi_restore_state",
        // From the last word down, so that a long copy meets the stack's guard page.
        "2: cbz x9, 3f",
        "add x10, x29, x9",
        "ldp x10, x11, [x10]",
        "stp x10, x11, [sp, -16]!",
        "sub x9, x9, 16",
        "b 2b",
        "3: blr x16",
        "sub sp, x29, {size}",
        each_result!("stp"),
        "mov x0, sp",
        "bl {exit}",
        each_result!("ldp"),
        close_frame!(),
        "ret",
        ".cfi_endproc",
        size = const size_of::<Call>(),
        handle = const offset_of!(Call, handle),
        stack_pointer = const offset_of!(Call, arguments.stack_pointer),
        argument_variant = const offset_of!(Call, arguments.variant),
        result_variant = const offset_of!(Call, results.variant),
        return_address = const offset_of!(Call, return_address),
        stack_arguments = const offset_of!(Call, stack_arguments),
        enter = sym I::enter,
        exit = sym I::exit,
    )
}
