//! Just enough of ELF to damage a well-formed file in a chosen place.

use std::mem::offset_of;

use bstr::ByteSlice;
pub use libc::{Elf64_Ehdr as Header, Elf64_Phdr as ProgramHeader, Elf64_Shdr as SectionHeader};

/// Overwrites bytes of a file.
pub fn put(file: &mut [u8], at: usize, bytes: &[u8]) {
    file[at..at + bytes.len()].copy_from_slice(bytes);
}

/// The little-endian number of `width` bytes at `at`.
pub fn number(file: &[u8], at: usize, width: usize) -> usize {
    file[at..at + width].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
}

/// Where the program headers of a type are.
pub fn program_headers(file: &[u8], kind: u32) -> Vec<usize> {
    let (first, count) = (number(file, offset_of!(Header, e_phoff), 8), number(file, offset_of!(Header, e_phnum), 2));
    let all = (0..count).map(|index| first + index * size_of::<ProgramHeader>());
    all.filter(|&at| number(file, at, 4) == kind as usize).collect()
}

/// Where the value of the first dynamic entry with this tag is.
pub fn dynamic_value(file: &[u8], tag: usize) -> usize {
    let header = program_headers(file, libc::PT_DYNAMIC)[0];
    let first = number(file, header + offset_of!(ProgramHeader, p_offset), 8);
    (first..).step_by(16).find(|&at| number(file, at, 8) == tag).unwrap() + 8
}

/// Cuts off all that follows the last loaded byte, the section headers included, as `sstrip` does.
pub fn drop_sections(file: &mut Vec<u8>) {
    let field = |header, offset| number(file, header + offset, 8);
    let end = |at| field(at, offset_of!(ProgramHeader, p_offset)) + field(at, offset_of!(ProgramHeader, p_filesz));
    let length = program_headers(file, libc::PT_LOAD).into_iter().map(end).max().unwrap();
    file.truncate(length);
    put(file, offset_of!(Header, e_shoff), &[0; 8]);
    put(file, offset_of!(Header, e_shnum), &[0; 2]);
    put(file, offset_of!(Header, e_shstrndx), &[0; 2]);
}

/// Moves every table and the program headers to odd addresses, in a file that is linked with `mapping/room.c`.
pub fn misalign_tables(file: &mut [u8]) {
    const INIT_ARRAY: [usize; 2] = [25, 27];
    /// HASH, STRTAB, SYMTAB, RELA, JMPREL, RELR, GNU_HASH, VERSYM, VERDEF and VERNEED.
    const TABLES: [usize; 10] = [4, 5, 6, 7, 23, 36, 0x6fff_fef5, 0x6fff_fff0, 0x6fff_fffc, 0x6fff_fffe];
    const PT_GNU_PROPERTY: u32 = 0x6474_e553;
    let original = &file.to_vec();
    let word = |at| number(original, at, 8);
    let set = |file: &mut [u8], at, value: usize| put(file, at, &value.to_le_bytes());
    let address_of = |offset| {
        let mut loads = program_headers(original, libc::PT_LOAD).into_iter();
        let load = loads.rfind(|at| word(at + offset_of!(ProgramHeader, p_offset)) <= offset).unwrap();
        offset - word(load + offset_of!(ProgramHeader, p_offset)) + word(load + offset_of!(ProgramHeader, p_vaddr))
    };
    let behind = |mark: &str| (original.find(mark).unwrap() + mark.len()) | 1;
    let (mut read_only, mut writable) = (behind("READ-ONLY ROOM"), behind("WRITABLE ROOM"));
    let move_to = |file: &mut [u8], room: &mut usize, from: usize, size: usize| {
        file.copy_within(from..from + size, *room);
        std::mem::replace(room, (*room + size) | 1)
    };

    let sections = (0..number(original, offset_of!(Header, e_shnum), 2))
        .map(|index| word(offset_of!(Header, e_shoff)) + index * size_of::<SectionHeader>());
    let dynamic = word(program_headers(original, libc::PT_DYNAMIC)[0] + offset_of!(ProgramHeader, p_offset));
    for entry in (dynamic..).step_by(16).take_while(|&at| word(at) != 0).filter(|&at| TABLES.contains(&word(at))) {
        let is_table = |at: &usize| word(at + offset_of!(SectionHeader, sh_addr)) == word(entry + 8);
        let section = sections.clone().rfind(is_table).unwrap();
        let [from, size] =
            [offset_of!(SectionHeader, sh_offset), offset_of!(SectionHeader, sh_size)].map(|it| word(section + it));
        let moved = move_to(file, &mut read_only, from, size);
        file[from..from + size].fill(0xff);
        set(file, entry + 8, address_of(moved));
    }
    set(file, dynamic_value(original, INIT_ARRAY[0]), address_of(behind("INIT ARRAY")));
    set(file, dynamic_value(original, INIT_ARRAY[1]), 8);

    let point_at = |file: &mut [u8], header, offset| {
        set(file, header + offset_of!(ProgramHeader, p_offset), offset);
        set(file, header + offset_of!(ProgramHeader, p_vaddr), address_of(offset));
    };
    for kind in [libc::PT_DYNAMIC, libc::PT_NOTE, PT_GNU_PROPERTY] {
        for header in program_headers(original, kind) {
            let [from, size] =
                [offset_of!(ProgramHeader, p_offset), offset_of!(ProgramHeader, p_filesz)].map(|it| word(header + it));
            let moved =
                move_to(file, if kind == libc::PT_DYNAMIC { &mut writable } else { &mut read_only }, from, size);
            point_at(file, header, moved);
        }
    }
    program_headers(original, libc::PT_PHDR).into_iter().for_each(|header| point_at(file, header, read_only));
    let size = number(original, offset_of!(Header, e_phnum), 2) * size_of::<ProgramHeader>();
    let moved = move_to(file, &mut read_only, word(offset_of!(Header, e_phoff)), size);
    set(file, offset_of!(Header, e_phoff), moved);
}
