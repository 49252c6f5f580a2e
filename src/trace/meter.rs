//! What a trace measures: time, page faults and private pages.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::page_size;
use crate::sys::file::FileSystem;
use crate::sys::process::clock;

static OVERHEAD_NS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct MeterReading {
    pub ns: u64,
    /// How much of the process's time so far went into the trace itself.
    pub overhead_ns: u64,
}

/// Runs `work`, and counts its time as the trace's own.
pub fn paused(work: impl FnOnce(MeterReading)) {
    let now = || clock(libc::CLOCK_MONOTONIC) as u64;
    let ns = now();
    work(MeterReading { ns, overhead_ns: OVERHEAD_NS.load(Relaxed) });
    OVERHEAD_NS.fetch_add(now().saturating_sub(ns), Relaxed);
}

/// The pages of a range that no file backs and no other process shares. Needs /proc.
pub fn private_pages(range: Range<u64>) -> Option<u64> {
    const PRESENT: u64 = 1 << 63;
    const FILE: u64 = 1 << 61;
    const EXCLUSIVE: u64 = 1 << 56;
    const BATCH: usize = 256;
    let pagemap = FileSystem::OWN.open(b"/proc/self/pagemap").ok()?;
    let (pages, mut batch) = (range.start / page_size()..range.end.div_ceil(page_size()), [0u64; BATCH]);
    let count_from = |first: u64| {
        let entries = &mut batch[..BATCH.min((pages.end - first) as usize)];
        pagemap.read_at(bytemuck::cast_slice_mut(entries), first * 8).ok()?;
        Some(entries.iter().filter(|&entry| entry & (PRESENT | FILE | EXCLUSIVE) == PRESENT | EXCLUSIVE).count() as u64)
    };
    pages.clone().step_by(BATCH).map(count_from).sum()
}
