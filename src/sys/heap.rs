//! The loader's allocator. It takes no lock, so signal handlers and the child of a fork can use it;
//! the `no_std` allocators on crates.io all need one.
//!
//! Small sizes are rounded to a class and recycled through one free list per class. Large ones are mappings.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use rustix::mm::{self, Advice, MapFlags};

use super::pages::{Pages, READ_WRITE};
use super::{sandbox, thread};
use crate::arch::{ADDRESS_BITS, page_size};

const GRAIN: usize = 16;
const LARGEST_CLASS: usize = 64 << 10;
const CLASSES: usize = class_of(LARGEST_CLASS).0 + 1;
/// Enough for a program with a few libraries. It counts towards the loader's own mapping.
const FIRST_CHUNK: usize = 48 << 10;
/// The heap grows by a quarter at a time, up to this. Untouched pages cost no memory, but `mlockall` and RLIMIT_AS count them.
const LARGEST_CHUNK: usize = 1 << 20;

/// Four classes per power of two, so that rounding wastes at most a fifth. Returns the index and the size.
const fn class_of(size: usize) -> (usize, usize) {
    let last_grain = size.saturating_sub(1) / GRAIN;
    let shift = (last_grain | 4).ilog2() as usize - 2;
    let step = last_grain >> shift;
    (4 * shift + step, ((step + 1) << shift) * GRAIN)
}

const PACKED_ADDRESS_BITS: u32 = ADDRESS_BITS - GRAIN.ilog2();

/// An address and a number of about 20 bits in one word, so that one compare-and-swap covers both.
const fn pack(address: usize, number: u64) -> u64 {
    (address / GRAIN) as u64 | number << PACKED_ADDRESS_BITS
}

const fn unpack(word: u64) -> (usize, u64) {
    ((word & ((1 << PACKED_ADDRESS_BITS) - 1)) as usize * GRAIN, word >> PACKED_ADDRESS_BITS)
}

#[unsafe(link_section = ".bss.heap")]
pub static HEAP: Heap = Heap::empty();

#[repr(C, align(16))]
pub struct Heap {
    /// Each list's first block, and a count of changes that tells a stale head from a recycled one.
    free: [AtomicU64; CLASSES],
    /// The unused end of the newest chunk, and its length in grains. Zero stands for all of `first`.
    fresh: AtomicU64,
    /// Where the pages that [`Heap::reserve`] has asked for end.
    expected_end: AtomicUsize,
    /// The size of all chunks but the first.
    mapped: AtomicUsize,
    first: Chunk,
}

#[repr(align(16))]
struct Chunk(UnsafeCell<[u8; FIRST_CHUNK]>);

// SAFETY: `first` is only reached through blocks that the atomics hand to one owner at a time.
unsafe impl Sync for Heap {}

impl Heap {
    /// A heap must not move once it has been used.
    const fn empty() -> Heap {
        let first = Chunk(UnsafeCell::new([0; FIRST_CHUNK]));
        Heap {
            free: [const { AtomicU64::new(0) }; CLASSES],
            fresh: AtomicU64::new(0),
            expected_end: AtomicUsize::new(0),
            mapped: AtomicUsize::new(0),
            first,
        }
    }

    /// Goes on in these pages, for good. Those that it was cutting up stay untouched and cost nothing.
    ///
    /// # Safety
    /// They must be writable zeros.
    pub unsafe fn adopt_chunk(&self, pages: Pages) {
        let range = core::mem::ManuallyDrop::new(pages).range();
        self.go_on_in(range.start as usize, (range.end - range.start) as usize);
    }

    /// If two threads get here at once, the rest of one's chunk stays untouched.
    fn go_on_in(&self, start: usize, length: usize) {
        self.fresh.swap(pack(start, (length / GRAIN) as u64), AcqRel);
    }

    /// Returns its start and length.
    fn add_chunk(&self, least: usize) -> Option<(usize, usize)> {
        let usual = (self.mapped.load(Relaxed) / 4).clamp(LARGEST_CLASS, LARGEST_CHUNK);
        let length = least.clamp(usual, 4 * LARGEST_CHUNK).next_multiple_of(page_size() as usize);
        let chunk = map(length)?;
        self.mapped.fetch_add(length, Relaxed);
        Some((chunk, length))
    }

    /// Asks at once for the pages of the next `size` bytes.
    pub fn reserve(&self, size: usize) {
        if size > self.unused(self.fresh.load(Acquire)).1 as usize * GRAIN {
            self.add_chunk(size + size / 8).inspect(|&(chunk, length)| self.go_on_in(chunk, length));
        }
        let (start, left) = self.unused(self.fresh.load(Acquire));
        let end = start + size.min(left as usize * GRAIN);
        self.expected_end.store(end, Relaxed);
        populate(start..end);
    }

    /// Unmaps the free blocks that have whole pages in them.
    ///
    /// # Safety
    /// No other thread may use the heap meanwhile.
    unsafe fn trim(&self) {
        let page = page_size() as usize;
        let sizes = core::iter::successors(Some(2 * page), |&size| Some(class_of(size + 1).1));
        for (class, size) in sizes.take_while(|&size| size <= LARGEST_CLASS).map(class_of) {
            while let Some(block) = self.recycle(class, None) {
                let (start, end) = (block.next_multiple_of(page), (block + size) / page * page);
                // The first chunk is part of the loader, which tools expect to find in one piece.
                if !self.is_in_first(block) {
                    // SAFETY: the block is ours and is never used again, and no other reader of its list is under way.
                    let _ = unsafe { mm::munmap(start as *mut _, end - start) };
                }
            }
        }
    }

    fn is_in_first(&self, address: usize) -> bool {
        address.wrapping_sub(self.first.0.get() as usize) < FIRST_CHUNK
    }

    /// The address and the grains that a value of `fresh` stands for.
    fn unused(&self, fresh: u64) -> (usize, u64) {
        if fresh == 0 { (self.first.0.get() as usize, (FIRST_CHUNK / GRAIN) as u64) } else { unpack(fresh) }
    }

    /// For more than a grain's alignment, the block has room to round up, and its own address in the word below.
    #[inline(always)]
    fn take_aligned(&self, layout: Layout, is_zeroed: bool) -> *mut u8 {
        let slack = if layout.align() <= GRAIN { 0 } else { layout.align() };
        let Some(block) = self.take(layout.size() + slack, is_zeroed) else { return null_mut() };
        if slack == 0 {
            return block as *mut u8;
        }
        let aligned = (block + 1).next_multiple_of(layout.align()) as *mut usize;
        // SAFETY: rounding up skipped at least a grain of the block.
        unsafe { aligned.sub(1).write(block) };
        aligned.cast()
    }

    #[inline(always)]
    fn take(&self, size: usize, is_zeroed: bool) -> Option<usize> {
        if size > LARGEST_CLASS {
            return map(size);
        }
        let (class, size) = class_of(size);
        // What has never been used is zero already, and costs nothing until it is touched.
        self.recycle(class, is_zeroed.then_some(size)).or_else(|| self.cut(size))
    }

    #[inline(always)]
    fn recycle(&self, class: usize, to_clear: Option<usize>) -> Option<usize> {
        let recycled = self.free[class].fetch_update(AcqRel, Acquire, |head| {
            let (block, changes) = unpack(head);
            // SAFETY: no block is unmapped while a reader is here. If another thread took the block, the swap fails.
            let next = || unsafe { AtomicU64::from_ptr(block as *mut u64) }.load(Relaxed);
            (block != 0).then(|| pack(next() as usize, changes + 1))
        });
        let block = unpack(recycled.ok()?).0;
        if let Some(size) = to_clear {
            // SAFETY: the block is ours now, and the callers pass the size of its class.
            unsafe { (block as *mut u8).write_bytes(0, size) };
        }
        Some(block)
    }

    #[inline(never)]
    fn cut(&self, size: usize) -> Option<usize> {
        let grains = (size / GRAIN) as u64;
        let advance = |word| {
            let (start, left) = self.unused(word);
            Some(pack(start + size, left.checked_sub(grains)?))
        };
        if let Ok(word) = self.fresh.fetch_update(AcqRel, Acquire, advance) {
            let (start, left) = self.unused(word);
            let is_expected = self.expected_end.load(Relaxed).wrapping_sub(start) <= left as usize * GRAIN;
            if !self.is_in_first(start) && !is_expected {
                populate_ahead(start, size, left as usize * GRAIN);
            }
            return Some(start);
        }
        let spare = || Some((self.recycle(CLASSES - 1, Some(LARGEST_CLASS))?, LARGEST_CLASS));
        let (chunk, length) = self.add_chunk(size).or_else(spare)?;
        self.go_on_in(chunk + size, length - size);
        Some(chunk)
    }

    /// # Safety
    /// `block` must come from `take(size)`, and not be used again.
    #[inline(always)]
    unsafe fn give_back(&self, block: usize, size: usize) {
        if size > LARGEST_CLASS {
            // SAFETY: the caller gives up a mapping of this size.
            let _ = unsafe { mm::munmap(block as *mut _, size) };
            return;
        }
        let _ = self.free[class_of(size).0].fetch_update(AcqRel, Acquire, |head| {
            let (next, changes) = unpack(head);
            // SAFETY: the block is ours again, aligned, and at least a grain long.
            unsafe { AtomicU64::from_ptr(block as *mut u64) }.store(next as u64, Relaxed);
            Some(pack(block, changes + 1))
        });
    }
}

/// Asks for a growing heap's pages a step at a time, which costs half as much as a fault for each.
/// `left` is the room from `start` to the end of its chunk.
fn populate_ahead(start: usize, size: usize, left: usize) {
    const STEP: usize = 32 << 10;
    let after = left - size;
    if (left - 1) / STEP != after.saturating_sub(1) / STEP && size <= STEP {
        populate(start..start + left - after.saturating_sub(1) / STEP * STEP);
    }
}

/// Asks for the whole pages in a range of the heap.
pub(super) fn populate(range: Range<usize>) {
    let first = range.start.next_multiple_of(page_size() as usize);
    let size = range.end.saturating_sub(first) & !(page_size() as usize - 1);
    if sandbox::allows_prefaulting(range.len() as u64) {
        // SAFETY: this advice does not change the pages' contents.
        let _ = unsafe { mm::madvise(first as *mut _, size, Advice::LinuxPopulateWrite) };
    }
}

#[inline(never)]
fn map(size: usize) -> Option<usize> {
    // SAFETY: the kernel picks a free range.
    unsafe { mm::mmap_anonymous(null_mut(), size, READ_WRITE, MapFlags::PRIVATE) }.ok().map(|at| at as usize)
}

/// Gives the kernel back what large work has left behind, if the process has one thread.
pub fn give_back_unused() {
    if thread::is_alone() {
        // SAFETY: a signal handler finishes with the heap before this goes on, and meets no block that is unmapped.
        unsafe { HEAP.trim() };
    }
}

/// Whether allocations of about `size` bytes in all would succeed now. Those cannot fail cleanly, so dlopen asks first.
///
/// Asking leaves a block of the largest class free, which the heap cuts up once the kernel refuses it a chunk.
pub fn has_room(size: usize) -> bool {
    let fits = |size| core::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(size).is_ok();
    fits(LARGEST_CLASS) && (size <= LARGEST_CLASS / 2 || fits(size.saturating_add(LARGEST_CHUNK)))
}

/// [`HEAP`], for the loader's binary to make its global allocator.
pub struct Allocator;

// SAFETY: a block is at least as large as asked, aligned, and has one owner until it is given back.
unsafe impl GlobalAlloc for Allocator {
    // Every allocation would get a copy.
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.take_aligned(layout, false)
    }

    #[inline(never)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        HEAP.take_aligned(layout, true)
    }

    #[inline(never)]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller got `pointer` from `alloc` with this layout, which fixes the block and its size.
        unsafe {
            if layout.align() <= GRAIN {
                HEAP.give_back(pointer as usize, layout.size());
            } else {
                HEAP.give_back(pointer.cast::<usize>().sub(1).read(), layout.size() + layout.align());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_hold_their_sizes_and_waste_little() {
        for size in 1..=LARGEST_CLASS {
            let (class, rounded) = class_of(size);
            assert!(size <= rounded && rounded < size + size / 4 + GRAIN);
            assert_eq!(class_of(rounded), (class, rounded));
        }
    }

    #[test]
    fn zeros_are_zeros_whether_new_or_recycled() {
        let heap = &Allocator;
        for (size, align) in [(24, 8), (3000, 16), (3000, 64), (200_000, 16)].repeat(2) {
            let layout = Layout::from_size_align(size, align).unwrap();
            // SAFETY: the block is used within its layout, and then given back once.
            unsafe {
                let block = core::slice::from_raw_parts_mut(heap.alloc_zeroed(layout), size);
                assert!(block.iter().all(|&byte| byte == 0));
                block.fill(1);
                heap.dealloc(block.as_mut_ptr(), layout);
            }
        }
    }

    #[test]
    fn racing_threads_never_share_a_block() {
        let heap = &Allocator;
        let work = |mark: u8| {
            for round in 0..4000usize {
                let layout = Layout::from_size_align(1 + round * 37 % 5000, 1 << (round % 9)).unwrap();
                // SAFETY: the block is used within its layout, and then given back once.
                unsafe {
                    let block = core::slice::from_raw_parts_mut(heap.alloc(layout), layout.size());
                    assert_eq!(block.as_ptr() as usize % layout.align(), 0);
                    block.fill(mark);
                    assert!(core::hint::black_box(&*block).iter().all(|&byte| byte == mark));
                    heap.dealloc(block.as_mut_ptr(), layout);
                }
            }
        };
        std::thread::scope(|scope| (1..=4).for_each(|mark| drop(scope.spawn(move || work(mark)))));
    }
}
