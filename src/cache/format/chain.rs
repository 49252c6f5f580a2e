//! Chained fixups.
//!
//! A chain stays inside one block of 4 KiB, whatever the page size. Each fixup in it is a 16-bit link, which holds its
//! kind and the distance to the next, and then its target. A block has one chain for the rebases whose targets the file
//! has in place, and one for the rest. A loop that meets the kinds at random spends most of its time on
//! mispredicted branches.

use alloc::vec::Vec;

// A link has the kind in its two lowest bits, and above them the words to the next, or zero at the chain's end.
/// A mask follows, of those among the next `WINDOW` words that the bias is added to.
pub const IN_PLACE: u16 = 0;
/// The object's own id follows, and a 32-bit address in it.
pub const REBASE: u16 = 1;
/// Another object's id follows, and a 32-bit address in it.
pub const BIND: u16 = 2;
/// An unused number follows, and a signed 32-bit one.
pub const CONSTANT: u16 = 3;
pub const KIND: u16 = 3;
pub const NEXT_SHIFT: u16 = 2;

#[derive(Default)]
pub struct Chains {
    /// The link-time address of each chain's first word.
    pub starts: Vec<u64>,
    pub links: Vec<u16>,
    /// In the chain being made, the position of the last link and its place.
    last: Option<(usize, u64)>,
}

impl Chains {
    /// The next fixup starts a chain of its own.
    pub fn end_chain(&mut self) {
        self.last = None;
    }

    pub fn push(&mut self, place: u64, kind: u16, operands: &[u16]) {
        match self.last.replace((self.links.len(), place)) {
            Some((link, previous)) => self.links[link] |= (((place - previous) / 8) as u16) << NEXT_SHIFT,
            None => self.starts.push(place),
        }
        self.links.push(kind);
        self.links.extend_from_slice(operands);
    }
}
