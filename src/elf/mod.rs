//! Checked views of ELF structures. Every number here comes from a file, and none is trusted.

#![forbid(unsafe_code)]

pub mod dynamic;
pub mod effort;
pub mod hash;
pub mod layout;
mod malformed;
pub mod notes;
mod records;
pub mod relocations;
mod tables;
pub mod versions;

pub use malformed::{Malformed, Part};
pub use records::{DynamicEntry, ProgramHeader, Rela, Symbol, Unaligned, records};
pub use tables::Tables;

pub use crate::span::{Span, read};

/// An object's contents, by link-time address.
pub trait Contents {
    /// The bytes from `address` to the end of what the file holds of its segment, and of those that adjoin it.
    fn bytes_from(&self, address: u64) -> Option<&[u8]>;

    fn bytes(&self, span: Span) -> Option<&[u8]> {
        if span.is_empty() { Some(&[]) } else { self.bytes_from(span.start)?.get(..span.size as usize) }
    }
}
