//! The files of x86-64.

use goblin::elf64::program_header::*;
use goblin::elf64::reloc::*;

use super::description::Machine;
use crate::arch::relocation::Kind;

pub const MACHINE: Machine = Machine {
    name: "x86-64",
    number: goblin::elf64::header::EM_X86_64,
    platform: b"x86_64",
    default_stack_flags: PF_R | PF_W | PF_X,
    got_entries_have_addends: false,
    enforces_indirect_access: true,
    narrow_relocations: ["R_X86_64_32", "R_X86_64_PC32"],
    loader_soname: b"ld-linux-x86-64.so.2",
    loader_path: b"/lib64/ld-linux-x86-64.so.2",
    multiarch_folders: (b"lib/x86_64-linux-gnu", b"/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib:/usr/lib"),
    ld_cache_flags: 0x303,
    has_signed_char: true,
};

#[inline]
pub fn relocation_kind(relocation_type: u32) -> Option<Kind> {
    const RELATIVE64: u32 = 38;
    Some(match relocation_type {
        R_X86_64_NONE => Kind::None,
        R_X86_64_RELATIVE | RELATIVE64 => Kind::Relative,
        R_X86_64_IRELATIVE => Kind::IndirectRelative,
        R_X86_64_64 => Kind::Absolute,
        R_X86_64_GLOB_DAT => Kind::GotEntry,
        R_X86_64_JUMP_SLOT => Kind::PltSlot,
        R_X86_64_COPY => Kind::Copy,
        R_X86_64_SIZE64 => Kind::Size,
        R_X86_64_DTPMOD64 => Kind::TlsModule,
        R_X86_64_DTPOFF64 => Kind::TlsBlockOffset,
        R_X86_64_TPOFF64 => Kind::TlsThreadOffset,
        R_X86_64_TLSDESC => Kind::TlsDescriptor,
        R_X86_64_32 => Kind::Absolute32,
        R_X86_64_PC32 => Kind::PlaceRelative32,
        R_X86_64_SIZE32 => Kind::Size32,
        _ => return None,
    })
}
