//! The dynamic thread vector, in glibc's form: 16-byte entries, indexed by module id.
//!
//! Unloading clears a module's entry in every thread at once, so no access has to compare generations.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

use crate::sys::record::Block;

const ENTRY: usize = 16;
/// libthread_db takes only this for no block. We take zero too, so that a long vector's pages can stay untouched.
const UNALLOCATED: u64 = u64::MAX;
const MARKED_ENTRIES: u32 = 128;

/// From the address that the control block holds, to the spare word of entry -1.
pub const OWNER: i64 = -8;

pub struct Dtv(Block);

impl Dtv {
    pub fn new(capacity: u32, owner: u64) -> Option<Dtv> {
        let dtv = Dtv(Block::try_new((capacity as usize + 2) * ENTRY, ENTRY)?);
        let record = dtv.0.record();
        record.set(0, capacity.into());
        record.set(8, owner);
        // libthread_db reads no entry whose module is of a later generation than this. A module's is its id.
        record.set(ENTRY, capacity.into());
        (1..=capacity.min(MARKED_ENTRIES)).for_each(|module| record.set(Dtv::offset(module), UNALLOCATED));
        Some(dtv)
    }

    /// Of entry 0.
    pub fn address(&self) -> u64 {
        self.0.address() + ENTRY as u64
    }

    pub fn capacity(&self) -> u32 {
        (self.0.size() / ENTRY - 2) as u32
    }

    fn offset(module: u32) -> usize {
        (module as usize + 1) * ENTRY
    }

    pub fn get(&self, module: u32) -> Option<u64> {
        // SAFETY: this is a dtv.
        unsafe { Dtv::get_at(self.address(), module) }
    }

    /// # Safety
    /// `address` must be the [`Dtv::address`] of one that is alive.
    #[inline(always)]
    pub unsafe fn get_at(address: u64, module: u32) -> Option<u64> {
        // SAFETY: entry -1 holds the capacity, and no entry beyond that is read.
        let entry = |index: isize| unsafe { &*(address as *const AtomicU64).byte_offset(index * ENTRY as isize) };
        let is_listed = (1..=entry(-1).load(Relaxed)).contains(&module.into());
        is_listed.then(|| entry(module as isize).load(SeqCst)).filter(|&block| block as i64 > 0)
    }

    pub fn set(&self, module: u32, block: u64) {
        if (1..=self.capacity()).contains(&module) {
            self.0.record().word(Dtv::offset(module)).store(block, Release);
        }
    }

    pub fn clear(&self, module: u32) {
        if self.get(module).is_some() {
            self.set(module, UNALLOCATED);
            fence(SeqCst);
        }
    }

    /// A module may be unloaded meanwhile, by a thread that clears its entry in `older` and then here.
    pub fn copy_from(&self, older: &Dtv) {
        let modules = 1..=older.capacity();
        for (module, block) in modules.clone().filter_map(|module| Some((module, older.get(module)?))) {
            self.set(module, block);
        }
        fence(SeqCst);
        modules.filter(|&module| self.get(module) != older.get(module)).for_each(|module| self.clear(module));
    }
}
