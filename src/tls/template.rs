//! What a module's blocks are made from, and whether they lie in static TLS.

use alloc::sync::Arc;
use core::sync::atomic::AtomicI64;
use core::sync::atomic::Ordering::SeqCst;

use super::Module;
use crate::elf::layout::TlsSegment;
use crate::object::Object;

/// No thread has used the module, so a later load may still move it to static TLS.
const UNDECIDED: i64 = i64::MIN;
const DYNAMIC: i64 = i64::MAX;
/// Sanitizers take a block at 16 modulo 4096 for one with a header of glibc's in front.
const LEAST_BLOCK_ALIGN: u64 = 32;

pub struct Template {
    object: Arc<Object>,
    pub id: u32,
    segment: TlsSegment,
    /// Whether the initial values are mapped, which takes too long to ask for each block.
    has_image: bool,
    /// The offset in static TLS, or one of the two values above. It changes at most once.
    placement: AtomicI64,
}

impl Template {
    pub fn new(object: Arc<Object>, module: &Module) -> Template {
        Template {
            has_image: object.holds(module.segment.image),
            object,
            id: module.id,
            segment: module.segment,
            placement: module.offset.unwrap_or(UNDECIDED).into(),
        }
    }

    pub fn static_offset(&self) -> Option<i64> {
        Some(self.placement.load(SeqCst)).filter(|placement| ![UNDECIDED, DYNAMIC].contains(placement))
    }

    /// For a thread that is about to use the module: one that is not static by now stays dynamic.
    pub fn claim(&self) -> Option<i64> {
        let _ = self.is_undecided() && self.decide(DYNAMIC);
        self.static_offset()
    }

    pub(super) fn is_undecided(&self) -> bool {
        self.placement.load(SeqCst) == UNDECIDED
    }

    /// Returns whether it was still undecided.
    pub(super) fn decide(&self, placement: i64) -> bool {
        self.placement.compare_exchange(UNDECIDED, placement, SeqCst, SeqCst).is_ok()
    }

    /// The initial values, and the size that zeros fill them up to.
    ///
    /// # Safety
    /// The object must not be relocated while the result is used.
    pub(super) unsafe fn contents(&self) -> (&[u8], usize) {
        let (start, length) = (self.object.address(self.segment.image.start), self.segment.image.size as usize);
        // SAFETY: they are mapped readable for as long as the object lives, and only relocation writes to them.
        let image = self.has_image.then(|| unsafe { core::slice::from_raw_parts(start as *const u8, length) });
        (image.unwrap_or_default(), self.segment.size as usize)
    }

    /// How far into a dynamic block the variables start.
    pub(super) fn lead(&self) -> usize {
        (self.segment.image.start % self.segment.align) as usize
    }

    /// The size and alignment of a dynamic block.
    pub fn shape(&self) -> (usize, usize) {
        (self.lead() + self.segment.size as usize, self.segment.align.max(LEAST_BLOCK_ALIGN) as usize)
    }
}
