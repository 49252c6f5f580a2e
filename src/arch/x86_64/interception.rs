//! The PLT entry point that shows the loader every call, and on request every return: for auditors and LD_PROFILE.

use core::arch::naked_asm;
use core::mem::offset_of;

use super::cpu::{Cpu, state};

/// What an auditor calls its functions for these two events.
pub const ENTER_CALLBACK: &str = "la_x86_64_gnu_pltenter";
pub const EXIT_CALLBACK: &str = "la_x86_64_gnu_pltexit";

/// The loader's side of the entry point.
pub trait Interceptor {
    /// Returns the function to go on to.
    extern "C" fn enter(call: &mut Call) -> u64;
    /// Follows the function's return, if `enter` called [`Call::follow`].
    extern "C" fn exit(call: &mut Call);
}

/// A vector register at its widest. The first element is the xmm part.
type Vector = [u128; 4];

/// `La_x86_64_regs` of <link.h>.
#[repr(C)]
pub struct ArgumentRegisters {
    /// rdx, r8, r9, rcx, rsi and rdi.
    integers: [u64; 6],
    frame_pointer: u64,
    stack_pointer: u64,
    xmm: [u128; 8],
    vectors: [Vector; 8],
    unused: [u128; 4],
}

/// `La_x86_64_retval` of <link.h>.
#[repr(C)]
pub struct Results {
    /// rax and rdx.
    integers: [u64; 2],
    xmm: [u128; 2],
    x87: [u128; 2],
    vectors: [Vector; 2],
    unused: [u128; 2],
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
    /// rax counts a variadic call's vector arguments, and r10 is a nested function's static chain.
    hidden_arguments: [u64; 2],
    x87_results: u64,
}

impl Call {
    /// Asks to see the return. The function then runs on a copy of this many bytes of its caller's stack.
    pub fn follow(&mut self, stack_arguments: u32) {
        self.stack_arguments = self.stack_arguments.max(u64::from(stack_arguments).next_multiple_of(16) as i64);
    }

    pub fn edit_arguments<R>(&mut self, edit: impl FnOnce(&mut ArgumentRegisters) -> R) -> R {
        let before = self.arguments.vectors.map(|vector| vector[0]);
        self.arguments.xmm = before;
        let result = edit(&mut self.arguments);
        reconcile(before, &mut self.arguments.xmm, &mut self.arguments.vectors);
        result
    }

    pub fn edit_results(&mut self, edit: impl FnOnce(&ArgumentRegisters, &mut Results)) {
        let before = self.results.vectors.map(|vector| vector[0]);
        self.results.xmm = before;
        edit(&self.arguments, &mut self.results);
        reconcile(before, &mut self.results.xmm, &mut self.results.vectors);
    }
}

/// An auditor is shown each register twice, and may change either copy.
fn reconcile<const N: usize>(before: [u128; N], xmm: &mut [u128; N], vectors: &mut [Vector; N]) {
    for ((before, xmm), vector) in before.into_iter().zip(xmm).zip(vectors) {
        if *xmm == before { *xmm = vector[0] } else { vector[0] = *xmm }
    }
}

/// The entry point for this processor's vector registers.
pub fn trampoline<I: Interceptor>(cpu: &Cpu) -> unsafe extern "C" fn() {
    match cpu.xcr0 {
        enabled if enabled & state::ZMM_UPPER_HALVES != 0 => intercept::<I, 512>,
        enabled if enabled & state::AVX != 0 => intercept::<I, 256>,
        _ => intercept::<I, 128>,
    }
}

/// Moves the listed vector registers to or from an array of [`Vector`] in the [`Call`] at rbx.
macro_rules! vectors {
    (store $numbers:literal at $array:literal) => {
        concat!(
            vectors!($numbers, concat!("[rbx + ", $array, " + 64 * \\number], "), ""),
            ".if {bits} > 128\n vzeroupper\n .endif",
        )
    };
    (load $numbers:literal at $array:literal) => {
        vectors!($numbers, "", concat!(", [rbx + ", $array, " + 64 * \\number]"))
    };
    ($numbers:literal, $destination:expr, $source:expr) => {
        concat!(
            concat!(".irp number, ", $numbers, "\n"),
            concat!(".if {bits} == 512\n vmovups ", $destination, "zmm\\number", $source, "\n"),
            concat!(".elseif {bits} == 256\n vmovups ", $destination, "ymm\\number", $source, "\n"),
            concat!(".else\n movups ", $destination, "xmm\\number", $source, "\n"),
            ".endif\n .endr\n",
        )
    };
}

/// The PLT has pushed the slot's index and then the object's handle.
#[unsafe(naked)]
unsafe extern "C" fn intercept<I: Interceptor, const BITS: u32>() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 24",
        "endbr64",
        "push rbp",
        ".cfi_def_cfa_offset 32",
        ".cfi_offset rbp, -32",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push rbx",
        ".cfi_offset rbx, -40",
        "sub rsp, {size}",
        "and rsp, -64",
        // Clearing the record takes three registers, which go through the red zone meanwhile.
        "mov [rsp - 8], rax; mov [rsp - 16], rcx; mov r11, rdi",
        "mov rdi, rsp; mov ecx, {size}; xor eax, eax; rep stosb",
        "mov rax, [rsp - 8]; mov rcx, [rsp - 16]",
        "mov rbx, rsp",
        "mov [rbx], rdx; mov [rbx + 8], r8; mov [rbx + 16], r9",
        "mov [rbx + 24], rcx; mov [rbx + 32], rsi; mov [rbx + 40], r11",
        "mov [rbx + {hidden}], rax; mov [rbx + {hidden} + 8], r10",
        "mov rax, [rbp]; mov [rbx + {frame_pointer}], rax",
        "lea rax, [rbp + 24]; mov [rbx + {stack_pointer}], rax",
        "mov rax, [rbp + 8]; mov [rbx + {handle}], rax",
        "mov rax, [rbp + 16]; mov [rbx + {slot}], rax",
        "mov rax, [rbp + 24]; mov [rbx + {return_address}], rax",
        "mov qword ptr [rbx + {stack_arguments}], -1",
        vectors!(store "0, 1, 2, 3, 4, 5, 6, 7" at "{vectors}"),
        "mov rdi, rbx",
        "call {enter}",
        "mov r11, rax",
        "mov rcx, [rbx + {stack_arguments}]",
        "test rcx, rcx",
        "js 2f",
        "sub rsp, rcx",
        "and rsp, -64",
        "lea rsi, [rbp + 32]; mov rdi, rsp; rep movsb",
        "2:",
        vectors!(load "0, 1, 2, 3, 4, 5, 6, 7" at "{vectors}"),
        "mov rdx, [rbx]; mov r8, [rbx + 8]; mov r9, [rbx + 16]",
        "mov rcx, [rbx + 24]; mov rsi, [rbx + 32]; mov rdi, [rbx + 40]",
        "mov rax, [rbx + {hidden}]; mov r10, [rbx + {hidden} + 8]",
        "cmp qword ptr [rbx + {stack_arguments}], 0",
        "js 5f",
        "call r11",
        "mov [rbx + {results}], rax; mov [rbx + {results} + 8], rdx",
        vectors!(store "0, 1" at "{result_vectors}"),
        // The x87 stack holds up to two results, and must be empty for the calls that follow.
        ".irp number, 0, 1",
        "fxam; fnstsw ax; and ah, {x87_class}; cmp ah, {x87_empty}",
        "je 3f",
        "fstp tbyte ptr [rbx + {x87} + 16 * \\number]",
        "inc qword ptr [rbx + {x87_results}]",
        ".endr",
        "3: mov rdi, rbx",
        "call {exit}",
        ".irp number, 1, 0",
        "cmp qword ptr [rbx + {x87_results}], \\number",
        "jbe 4f",
        "fld tbyte ptr [rbx + {x87} + 16 * \\number]",
        "4:",
        ".endr",
        vectors!(load "0, 1" at "{result_vectors}"),
        "mov rax, [rbx + {results}]; mov rdx, [rbx + {results} + 8]",
        "lea r11, [rip + 6f]",
        "5: mov rbx, [rbp - 8]",
        ".cfi_restore rbx",
        "leave",
        ".cfi_def_cfa rsp, 24",
        ".cfi_restore rbp",
        "add rsp, 16",
        ".cfi_def_cfa_offset 8",
        "jmp r11",
        "6: endbr64",
        "ret",
        ".cfi_endproc",
        bits = const BITS,
        size = const size_of::<Call>(),
        frame_pointer = const offset_of!(Call, arguments.frame_pointer),
        stack_pointer = const offset_of!(Call, arguments.stack_pointer),
        vectors = const offset_of!(Call, arguments.vectors),
        results = const offset_of!(Call, results.integers),
        x87 = const offset_of!(Call, results.x87),
        result_vectors = const offset_of!(Call, results.vectors),
        handle = const offset_of!(Call, handle),
        slot = const offset_of!(Call, slot),
        return_address = const offset_of!(Call, return_address),
        stack_arguments = const offset_of!(Call, stack_arguments),
        hidden = const offset_of!(Call, hidden_arguments),
        x87_results = const offset_of!(Call, x87_results),
        x87_class = const 0x45,
        x87_empty = const 0x41,
        enter = sym I::enter,
        exit = sym I::exit,
    )
}
