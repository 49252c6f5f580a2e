//! The files of AArch64.

use goblin::elf64::program_header::*;
use goblin::elf64::reloc::*;

use super::description::Machine;
use crate::arch::relocation::Kind;

pub const MACHINE: Machine = Machine {
    name: "AArch64",
    number: goblin::elf64::header::EM_AARCH64,
    platform: b"aarch64",
    default_stack_flags: PF_R | PF_W,
    got_entries_have_addends: true,
    enforces_indirect_access: false,
    narrow_relocations: ["R_AARCH64_ABS32", "R_AARCH64_PREL32"],
    loader_soname: b"ld-linux-aarch64.so.1",
    loader_path: b"/lib/ld-linux-aarch64.so.1",
    multiarch_folders: (b"lib/aarch64-linux-gnu", b"/lib/aarch64-linux-gnu:/usr/lib/aarch64-linux-gnu:/lib:/usr/lib"),
    ld_cache_flags: 0xa03,
    has_signed_char: false,
};

#[inline]
pub fn relocation_kind(relocation_type: u32) -> Option<Kind> {
    const WITHDRAWN_NONE: u32 = 256;
    Some(match relocation_type {
        R_AARCH64_NONE | WITHDRAWN_NONE => Kind::None,
        R_AARCH64_RELATIVE => Kind::Relative,
        R_AARCH64_IRELATIVE => Kind::IndirectRelative,
        R_AARCH64_ABS64 => Kind::Absolute,
        R_AARCH64_GLOB_DAT => Kind::GotEntry,
        R_AARCH64_JUMP_SLOT => Kind::PltSlot,
        R_AARCH64_COPY => Kind::Copy,
        R_AARCH64_TLS_DTPMOD => Kind::TlsModule,
        R_AARCH64_TLS_DTPREL => Kind::TlsBlockOffset,
        R_AARCH64_TLS_TPREL => Kind::TlsThreadOffset,
        R_AARCH64_TLSDESC => Kind::TlsDescriptor,
        R_AARCH64_ABS32 => Kind::Absolute32,
        _ => return None,
    })
}
