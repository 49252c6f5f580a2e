//! The files of both processors. The loader reads its own processor's; myldctl may read the other's.

mod aarch64;
mod description;
mod x86_64;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

pub use self::description::Machine;
#[cfg(target_arch = "aarch64")]
use self::{aarch64 as own, x86_64 as other};
#[cfg(target_arch = "x86_64")]
use self::{aarch64 as other, x86_64 as own};
use super::relocation::Kind;

/// The processor that this program runs on.
pub const OWN: &Machine = &own::MACHINE;
pub const OTHER: &Machine = &other::MACHINE;

/// The loader never sets it, so link-time optimisation removes it there, and every test of it.
static READS_OTHER: AtomicBool = AtomicBool::new(false);

/// From now on, this process finds and reads the other processor's files in place of its own. It must run none.
pub fn read_other() {
    READS_OTHER.store(true, Relaxed);
}

#[inline(always)]
pub fn reads_other() -> bool {
    READS_OTHER.load(Relaxed)
}

/// The processor whose files this process reads.
#[inline(always)]
pub fn machine() -> &'static Machine {
    if reads_other() { OTHER } else { OWN }
}

#[inline(always)]
pub fn relocation_kind(relocation_type: u32) -> Option<Kind> {
    if reads_other() { other::relocation_kind(relocation_type) } else { own::relocation_kind(relocation_type) }
}

pub fn relocation_name(relocation_type: u32) -> &'static str {
    goblin::elf64::reloc::r_to_str(relocation_type, machine().number)
}
