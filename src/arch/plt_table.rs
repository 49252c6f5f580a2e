//! A procedure linkage table and its GOT, as far as every processor has them alike.

use alloc::vec::Vec;

use crate::span::Span;

/// The offsets of the GOT's words for lazy binding: what names the object to the loader, and where the loader is.
pub const GOT_HANDLE: u64 = 8;
pub const GOT_RESOLVER: u64 = 16;

/// The jump through a slot that an entry or a header makes. Both addresses are link-time ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jump {
    pub place: u64,
    pub slot: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Table {
    pub span: Span,
    /// Where the header jumps to the loader.
    pub to_resolver: Option<u64>,
    /// Those of the entries.
    pub jumps: Vec<Jump>,
}
