//! A lookup scope, with an index of its symbols where that is faster.
//!
//! Asking each object in turn costs objects times lookups. Where that is more than the scope has symbols, one
//! index over all of them, built from the hashes that `.gnu.hash` stores, names the few objects worth asking.

use alloc::vec::Vec;

use crate::arch;
use crate::object::Object;
use crate::sys::zeros;
use crate::trace::{self, Topics};

/// How many Bloom filter probes cost as much as indexing one symbol.
const PROBES_PER_SYMBOL: usize = 1;
/// Far more than a name that thousands of objects define comes to.
const MOST_STEPS_PER_SLOT: usize = 256;
const HASHES_AHEAD: usize = 16;
const TAG_MASK: u32 = 0xffff_0000;

pub struct Scope<'a> {
    members: Vec<&'a Object>,
    /// Open addressing. A slot has 16 bits of a hash above one more than a member's position, or is zero.
    /// Members were inserted in order, so probing meets them in order. Empty where an index does not pay.
    slots: Vec<u32>,
}

/// A slot number and a tag, from the 31 bits of a hash that are stored.
fn spread(hash: u32, slot_count: usize) -> (usize, u32) {
    let mixed = u64::from(hash >> 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((((mixed >> 32) * slot_count as u64) >> 32) as usize, mixed as u32 & TAG_MASK)
}

impl<'a> Scope<'a> {
    pub fn new(members: Vec<&'a Object>, expected_lookups: usize) -> Self {
        let symbols: usize = members.iter().map(|member| member.tables().hash.estimated_size()).sum();
        let is_worth_indexing = expected_lookups * members.len() / 2 > symbols * PROBES_PER_SYMBOL;
        // LD_DEBUG=symbols must show every object that glibc would ask.
        let slots = if is_worth_indexing && !trace::enabled(Topics::SYMBOLS) { index(&members) } else { None };
        Scope { members, slots: slots.unwrap_or_default() }
    }

    #[inline]
    pub fn prefetch(&self, hash: u32) {
        self.slots.get(spread(hash, self.slots.len()).0).inspect(|&slot| arch::prefetch(slot));
    }

    /// In order, the members that may define a symbol with this hash.
    pub fn candidates(&self, hash: u32) -> Candidates<'_, 'a> {
        let (next, tag) = spread(hash, self.slots.len());
        Candidates { scope: self, next, tag }
    }
}

/// Gives up if memory is short, or if hashes collide so often that the work would be quadratic.
fn index(members: &[&Object]) -> Option<Vec<u32>> {
    let hashes: Vec<_> = members.iter().map(|member| member.tables().symbol_hashes()).collect();
    let count = hashes.iter().map(|hashes| hashes.len()).sum::<usize>() * 2 + 1;
    let (mut slots, mut steps_left) = (zeros::prefaulted(count)?, count * MOST_STEPS_PER_SLOT);
    for (position, hashes) in (1..).zip(&hashes) {
        for (number, hash) in hashes.iter().enumerate() {
            hashes.get(number + HASHES_AHEAD).inspect(|next| arch::prefetch(&slots[spread(next.get(), count).0]));
            let (mut slot, tag) = spread(hash.get(), count);
            while slots[slot] != 0 && slots[slot] != tag | position {
                steps_left = steps_left.checked_sub(1)?;
                slot = if slot + 1 == count { 0 } else { slot + 1 };
            }
            slots[slot] = tag | position;
        }
    }
    Some(slots)
}

#[derive(Clone)]
pub struct Candidates<'s, 'a> {
    scope: &'s Scope<'a>,
    /// A slot, or without an index a position.
    next: usize,
    tag: u32,
}

impl<'a> Iterator for Candidates<'_, 'a> {
    type Item = &'a Object;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a Object> {
        let Scope { members, slots } = self.scope;
        if slots.is_empty() {
            self.next += 1;
            return members.get(self.next - 1).copied();
        }
        loop {
            let slot = slots[self.next];
            if slot == 0 {
                return None;
            }
            self.next = if self.next + 1 == slots.len() { 0 } else { self.next + 1 };
            if slot & TAG_MASK == self.tag {
                return Some(members[(slot & !TAG_MASK) as usize - 1]);
            }
        }
    }
}
