//! Just enough of ELF to damage a well-formed file in a chosen place.

use std::mem::offset_of;

pub use libc::{Elf64_Ehdr as Header, Elf64_Phdr as ProgramHeader};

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
