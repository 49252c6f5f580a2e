//! Memory that C code reads and writes too, addressed by checked offsets.

use alloc::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Release;
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// A view of a C struct whose layout is only known at run time.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    address: u64,
    size: usize,
    _memory: PhantomData<&'a [AtomicU8]>,
}

/// Types that are valid for any bits and can be changed through a shared reference.
pub trait Field: Sync + private::Sealed {}

mod private {
    pub trait Sealed {}
}

macro_rules! fields {
    ($($atomic:ty),*) => { $(impl private::Sealed for $atomic {} impl Field for $atomic {})* };
}
fields!(AtomicU8, AtomicU16, AtomicU32, AtomicU64);

impl<'a> Record<'a> {
    pub fn of(words: &'a [AtomicU64]) -> Self {
        Record { address: words.as_ptr() as u64, size: size_of_val(words), _memory: PhantomData }
    }

    /// # Safety
    /// `size` bytes at `address` must stay writable for `'a`, and no Rust reference may assume that they do not change.
    pub unsafe fn at(address: u64, size: usize) -> Self {
        Record { address, size, _memory: PhantomData }
    }

    pub fn address(self, offset: usize) -> u64 {
        self.address + offset as u64
    }

    pub fn size(self) -> usize {
        self.size
    }

    /// The part from `offset` on.
    pub fn from(self, offset: usize) -> Self {
        Record { address: self.checked(offset, 0), size: self.size - offset, _memory: PhantomData }
    }

    /// The last part of this size that starts at a multiple of `align`.
    pub fn last(self, size: usize, align: usize) -> Option<Self> {
        let highest = self.address(self.size.checked_sub(size)?);
        let address = highest - highest % align as u64;
        (address >= self.address).then_some(Record { address, size, _memory: PhantomData })
    }

    #[inline(always)]
    pub fn field<F: Field>(self, offset: usize) -> &'a F {
        let field = self.checked(offset, size_of::<F>()) as *const F;
        assert!(field.is_aligned());
        // SAFETY: the field is in bounds and aligned, and any bits are valid for it.
        unsafe { &*field }
    }

    #[inline(always)]
    pub fn word(self, offset: usize) -> &'a AtomicU64 {
        self.field(offset)
    }

    #[inline(never)]
    pub fn set(self, offset: usize, value: u64) {
        self.word(offset).store(value, Release);
    }

    /// Sets a word that only some layouts have.
    pub fn set_if_present(self, offset: Option<usize>, value: u64) {
        if let Some(offset) = offset {
            self.set(offset, value);
        }
    }

    pub fn set_u32(self, offset: usize, value: u32) {
        self.field::<AtomicU32>(offset).store(value, Release);
    }

    pub fn set_u16(self, offset: usize, value: u16) {
        self.field::<AtomicU16>(offset).store(value, Release);
    }

    pub fn set_bit(self, bit: usize) {
        self.field::<AtomicU8>(bit / 8).fetch_or(1 << (bit % 8), Release);
    }

    pub fn set_u8(self, offset: usize, value: u8) {
        self.field::<AtomicU8>(offset).store(value, Release);
    }

    /// Copies `bytes` to `offset`, followed by zeros up to `size` bytes in all.
    ///
    /// # Safety
    /// No other thread may use these bytes meanwhile.
    pub unsafe fn fill(self, offset: usize, bytes: &[u8], size: usize) {
        let start = self.checked(offset, size.max(bytes.len())) as *mut u8;
        // SAFETY: the range is in bounds and writable, and the caller rules out a race.
        unsafe {
            start.copy_from(bytes.as_ptr(), bytes.len());
            start.add(bytes.len()).write_bytes(0, size.saturating_sub(bytes.len()));
        }
    }

    #[inline(always)]
    fn checked(self, offset: usize, size: usize) -> u64 {
        assert!(offset <= self.size && size <= self.size - offset);
        self.address(offset)
    }
}

/// Zeroed memory from the heap, at an address that never changes.
pub struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the memory is only reached through a `Record`, which is made for sharing.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub fn try_new(size: usize, align: usize) -> Option<Block> {
        let layout = Layout::from_size_align(size.max(1), align).ok()?;
        // SAFETY: the size is not zero.
        Some(Block { start: NonNull::new(unsafe { alloc_zeroed(layout) })?, layout })
    }

    /// Copies `bytes` to `offset`, followed by zeros up to `size` bytes in all.
    pub fn fill(&mut self, offset: usize, bytes: &[u8], size: usize) {
        // SAFETY: `&mut self` shows that no other record of the block exists.
        unsafe { self.record().fill(offset, bytes, size) }
    }

    pub fn new(size: usize) -> Block {
        Self::try_new(size, 16).unwrap_or_else(|| handle_alloc_error(Layout::new::<u128>()))
    }

    pub fn size(&self) -> usize {
        self.layout.size()
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr() as u64
    }

    pub fn record(&self) -> Record<'_> {
        Record { address: self.address(), size: self.size(), _memory: PhantomData }
    }

    pub fn into_raw(self) -> (u64, Layout) {
        let block = core::mem::ManuallyDrop::new(self);
        (block.address(), block.layout)
    }

    /// # Safety
    /// The two must come from one call of [`Block::into_raw`], and be used once.
    pub unsafe fn from_raw(address: u64, layout: Layout) -> Block {
        // SAFETY: a block's address is not null.
        Block { start: unsafe { NonNull::new_unchecked(address as *mut u8) }, layout }
    }

    pub fn leak(self) -> Record<'static> {
        let block = core::mem::ManuallyDrop::new(self);
        Record { address: block.address(), size: block.size(), _memory: PhantomData }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: allocated in `try_new` with this layout.
        unsafe { dealloc(self.start.as_ptr(), self.layout) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_part_is_aligned_and_inside() {
        let block = Block::try_new(1024, 256).unwrap();
        let inner = block.record().from(8);
        let start_of = |size, align| inner.last(size, align).map(|part| part.address(0) - block.address());
        assert_eq!([start_of(24, 8), start_of(24, 64), start_of(1016, 8)], [Some(1000), Some(960), Some(8)]);
        assert_eq!([start_of(1016, 16), start_of(1017, 1), start_of(800, 256)], [None; 3]);
    }
}
