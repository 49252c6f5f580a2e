//! What the loader needs from the kernel, and the shared-memory building blocks, behind safe types.

pub mod errno;
pub mod executable;
pub mod file;
pub mod futex;
pub mod heap;
pub mod helper;
pub mod inode;
pub mod lock;
pub mod magic;
pub mod maps;
pub mod pages;
pub mod process;
pub mod published;
pub mod record;
pub mod sandbox;
pub mod shared;
pub mod spare_stack;
pub mod stack;
pub mod thread;
pub mod trust;
pub mod view;
pub mod zeros;

pub use rustix::io::Errno;

/// A hash table whose user supplies the hashes.
pub use hashbrown::HashTable as Table;

pub fn hash_bytes(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes)
}

/// Spreads a number over all 64 bits, as [`Table`] needs.
pub fn hash_number(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26)
}
