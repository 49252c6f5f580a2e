//! A namespace's global scope. RTLD_GLOBAL can make it thousands of objects long, and most lookups would ask them all.
//! So each run of such objects gets one Bloom filter of its symbols, and a lookup asks only the runs that may match.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use bytemuck::allocation::try_zeroed_vec;

use crate::object::{Object, ObjectId};
use crate::sys::hash_number;

const RUN_LENGTH: usize = 64;
/// With three bits for each symbol, about one lookup in 500 asks a run in vain.
const SYMBOLS_PER_WORD: usize = 2;

#[derive(Clone, Default)]
pub struct GlobalScope {
    members: Vec<ObjectId>,
    /// The members before this position were loaded at launch, and are in no run.
    launched: usize,
    /// One after another, from `launched` on. The newest members are in none yet.
    runs: Vec<Run>,
}

#[derive(Clone)]
struct Run {
    positions: Range<usize>,
    /// It keeps the symbols of members that have left.
    filter: Arc<Filter>,
}

impl GlobalScope {
    pub fn at_launch(members: &[ObjectId]) -> GlobalScope {
        GlobalScope { members: members.to_vec(), launched: members.len(), runs: Vec::new() }
    }

    pub fn members(&self) -> &[ObjectId] {
        &self.members
    }

    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    fn end_of_runs(&self) -> usize {
        self.runs.last().map_or(self.launched, |run| run.positions.end)
    }

    /// The members in order, less the runs that define no symbol with this hash.
    #[inline]
    pub fn parts(&self, hash: u32) -> Parts<'_> {
        Parts { runs: &self.runs, hash, ..Parts::whole(&self.members) }
    }

    pub fn extend<'a>(&mut self, ids: &[ObjectId], object: impl Fn(ObjectId) -> &'a Object) {
        self.members.extend(ids);
        let positions = self.end_of_runs()..self.members.len();
        if positions.len() >= RUN_LENGTH {
            let filter = Filter::of(self.members[positions.clone()].iter().map(|&id| object(id)));
            self.runs.extend(filter.map(|filter| Run { positions, filter: Arc::new(filter) }));
        }
    }

    /// The object must not have been loaded at launch.
    pub fn remove(&mut self, id: ObjectId) {
        let Some(position) = self.members.iter().rposition(|&member| member == id) else { return };
        self.members.remove(position);
        for Range { start, end } in self.runs.iter_mut().map(|run| &mut run.positions) {
            *start -= usize::from(*start > position);
            *end -= usize::from(*end > position);
        }
        self.runs.retain(|run| !run.positions.is_empty());
    }
}

/// The stretches of a scope that a lookup must search, in order.
#[derive(Clone)]
pub struct Parts<'a> {
    members: &'a [ObjectId],
    /// Where the next stretch starts, if there is one.
    start: Option<usize>,
    runs: &'a [Run],
    hash: u32,
}

impl<'a> Parts<'a> {
    #[inline]
    pub fn whole(members: &'a [ObjectId]) -> Self {
        Parts { members, start: Some(0), runs: &[], hash: 0 }
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = &'a [ObjectId];

    #[inline]
    fn next(&mut self) -> Option<&'a [ObjectId]> {
        let start = self.start.take()?;
        while let Some(run) = self.runs.split_off_first() {
            if !run.filter.may_contain(self.hash) {
                self.start = Some(run.positions.end);
                return self.members.get(start..run.positions.start);
            }
        }
        self.members.get(start..)
    }
}

struct Filter(Vec<u64>);

impl Filter {
    /// Returns `None` when memory is short.
    fn of<'a>(objects: impl Iterator<Item = &'a Object>) -> Option<Filter> {
        let hashes: Vec<_> = objects.map(|object| object.tables().symbol_hashes()).collect();
        let symbols: usize = hashes.iter().map(|hashes| hashes.len()).sum();
        let mut filter = Filter(try_zeroed_vec((symbols / SYMBOLS_PER_WORD).next_power_of_two()).ok()?);
        for hash in hashes.iter().flat_map(|hashes| hashes.iter()) {
            let (word, bits) = filter.place_of(hash.get());
            filter.0[word] |= bits;
        }
        Some(filter)
    }

    fn may_contain(&self, hash: u32) -> bool {
        let (word, bits) = self.place_of(hash);
        self.0[word] & bits == bits
    }

    /// A stored hash lacks its lowest bit.
    fn place_of(&self, hash: u32) -> (usize, u64) {
        let mixed = hash_number(u64::from(hash >> 1));
        let bit = |shift: u32| 1 << ((mixed >> shift) % 64);
        (mixed as usize & (self.0.len() - 1), bit(46) | bit(52) | bit(58))
    }
}
