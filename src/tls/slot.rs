//! The memory of a dynamic block, and the place where a thread keeps it.

use core::alloc::Layout;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::sys::record::Block;

pub struct DynamicBlock {
    pub block: Block,
    /// A leak checker scans it, and must be told before it is freed.
    pub is_watched: bool,
}

/// Owns at most one block.
#[derive(Default)]
pub struct Slot {
    address: AtomicU64,
    /// The size, then seven bits for the alignment's logarithm, and one for `is_watched`.
    shape: AtomicU64,
}

impl Slot {
    pub fn address(&self) -> Option<u64> {
        Some(self.address.load(Acquire)).filter(|&address| address != 0)
    }

    /// Returns the address that the slot has now. If a signal handler has filled it meanwhile, the block is leaked,
    /// since a leak checker may be watching it.
    pub fn offer(&self, DynamicBlock { block, is_watched }: DynamicBlock) -> Option<u64> {
        let (address, layout) = block.into_raw();
        if self.address.compare_exchange(0, address, AcqRel, Acquire).is_ok() {
            let shape = layout.size() << 8 | (layout.align().ilog2() as usize) << 1 | usize::from(is_watched);
            self.shape.store(shape as u64, Relaxed);
        }
        self.address()
    }

    /// # Safety
    /// Nothing else may be using the slot or its block.
    pub unsafe fn take(&self) -> Option<DynamicBlock> {
        let (address, shape) = (self.address()?, self.shape.load(Relaxed) as usize);
        self.address.store(0, Relaxed);
        self.shape.store(0, Relaxed);
        // A thread that a fork left behind may have stopped before it stored the shape.
        let layout = Layout::from_size_align(shape >> 8, 1 << (shape >> 1 & 0x7f)).ok().filter(|_| shape != 0)?;
        // SAFETY: the two are those of the block that `offer` took, and the slot has given them up.
        Some(DynamicBlock { block: unsafe { Block::from_raw(address, layout) }, is_watched: shape & 1 == 1 })
    }
}
