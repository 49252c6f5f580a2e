//! Procedure linkage tables, which the loader leaves as they are on this processor.
//!
//! A direct branch reaches only 128 MiB, too little to keep libraries near a program and still at random addresses.
//! Nor can one table's header relay another's calls: it overwrites x16, which names the calling object.

pub use crate::arch::plt_table::{GOT_HANDLE, GOT_RESOLVER, Jump, Table};

/// Whether tables can be recognised by their code and rewritten.
pub const IS_DECODED: bool = false;
/// Tables begin at a multiple of this.
pub const ALIGN: u64 = 16;
/// The most that one function takes of a table.
pub const BYTES_PER_FUNCTION: u64 = 24;
/// How far an entry reaches for its slot, either way.
pub const REACH: u64 = 1 << 31;

impl Table {
    pub fn with_header(_bytes: &[u8], _address: u64, _got: u64) -> Option<Table> {
        None
    }

    pub fn bare(_bytes: &[u8], _address: u64) -> Option<Table> {
        None
    }
}

pub fn direct_jump(_place: u64, _target: u64) -> Option<[u8; 4]> {
    None
}
