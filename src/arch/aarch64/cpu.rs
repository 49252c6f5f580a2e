//! What the processor and the kernel say of the machine.

use core::arch::asm;

use bytemuck::{Pod, Zeroable};

pub const HWCAP_ATOMICS: u64 = 1 << 8;
/// The kernel emulates reads of the identification registers.
pub const HWCAP_CPUID: u64 = 1 << 11;
pub const HWCAP_SVE: u64 = 1 << 22;
pub const HWCAP_GCS: u64 = 1 << 32;
pub const HWCAP2_SVE2: u64 = 1 << 1;
pub const HWCAP2_BTI: u64 = 1 << 17;
pub const HWCAP2_MTE: u64 = 1 << 18;
pub const HWCAP2_MOPS: u64 = 1 << 43;

/// An entry of the auxiliary vector, or zero.
pub(super) fn auxiliary(kind: libc::c_ulong) -> u64 {
    // SAFETY: the function takes any number. In the loader it is the entry stub's, and elsewhere libc's.
    unsafe { libc::getauxval(kind) }
}

/// Raw readings. Packed, since a closure stores them among 32-bit numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Cpu {
    pub hwcap: u64,
    pub hwcap2: u64,
    /// MIDR_EL1: the core's maker and model. Zero if the kernel does not show it.
    pub midr: u64,
    /// DCZID_EL0.
    zeroing: u64,
}

impl Cpu {
    pub fn read() -> Cpu {
        let mut cpu = Cpu::read_features();
        if cpu.hwcap & HWCAP_CPUID != 0 {
            // SAFETY: the kernel has said that it emulates the instruction.
            unsafe { asm!("mrs {}, midr_el1", out(reg) cpu.midr, options(nostack, nomem, preserves_flags)) };
        }
        cpu
    }

    /// All but the model, which differs between the cores of one machine and takes a trap to read.
    fn read_features() -> Cpu {
        let zeroing;
        // SAFETY: every process may read the register.
        unsafe { asm!("mrs {}, dczid_el0", out(reg) zeroing, options(nostack, nomem, preserves_flags)) };
        Cpu { hwcap: auxiliary(libc::AT_HWCAP), hwcap2: auxiliary(libc::AT_HWCAP2), midr: 0, zeroing }
    }

    /// Whether readings taken earlier in this boot hold for this process. An emulator can be given other flags.
    pub fn is_current(&self) -> bool {
        *self == Cpu { midr: self.midr, ..Cpu::read_features() }
    }

    /// The bytes that `dc zva` clears, or zero if programs may not use it.
    pub fn zeroing_block_size(&self) -> u32 {
        const PROHIBITED: u64 = 1 << 4;
        if self.zeroing & PROHIBITED == 0 { 4 << (self.zeroing % PROHIBITED) } else { 0 }
    }
}
