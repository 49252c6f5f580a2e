//! The records of ELF's tables, in types that may lie at any address.
//!
//! Link editors align their tables, but tools that rewrite a file, such as LIEF, put them on any byte.

use bytemuck::{Pod, Zeroable};

/// A number or a record in a table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Unaligned<T>(T);

impl<T: Copy> Unaligned<T> {
    pub fn get(&self) -> T {
        self.0
    }
}

/// `Elf64_Dyn`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct DynamicEntry {
    pub d_tag: u64,
    pub d_val: u64,
}

/// `Elf64_Rela`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Rela {
    pub r_offset: u64,
    pub r_info: u64,
    pub r_addend: i64,
}

/// `Elf64_Sym`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Symbol {
    pub st_name: u32,
    pub st_info: u8,
    pub st_other: u8,
    pub st_shndx: u16,
    pub st_value: u64,
    pub st_size: u64,
}

/// `Elf64_Phdr`. This one is aligned, since programs are given pointers to copies. Read it through [`Unaligned`].
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ProgramHeader {
    pub p_type: u32,
    pub p_flags: u32,
    pub p_offset: u64,
    pub p_vaddr: u64,
    pub p_paddr: u64,
    pub p_filesz: u64,
    pub p_memsz: u64,
    pub p_align: u64,
}

/// As many whole records as `bytes` holds.
pub fn records<T: Pod>(bytes: &[u8]) -> &[T] {
    const { assert!(align_of::<T>() == 1, "a table may lie at any address") };
    bytemuck::cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<T>()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_records_are_read_from_any_byte() {
        let bytes: [u8; 8] = [1, 2, 3, 4, 5, 6, 7, 8];
        let halves = |start: usize| records(&bytes[start..]).iter().map(Unaligned::get).collect::<Vec<u16>>();
        assert_eq!(halves(2), [0x403, 0x605, 0x807]);
        assert_eq!(halves(3), [0x504, 0x706]);
        assert_eq!(halves(7), [0; 0]);
    }
}
