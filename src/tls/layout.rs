//! Module ids, and places in static TLS: the area just below each thread pointer.

use alloc::vec::Vec;

use crate::arch::tcb;
use crate::elf::layout::TlsSegment;
use crate::object::ObjectId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module {
    /// From 1 up. It is used again after the object is unloaded.
    pub id: u32,
    pub segment: TlsSegment,
    /// How far below the thread pointer the block starts, if it is in static TLS.
    pub offset: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Layout {
    by_object: Vec<Option<Module>>,
    vacant_ids: Vec<u32>,
    highest_id: u32,
    /// The end of the blocks that were placed before the size was fixed.
    packed: u64,
    align: u64,
    /// The size of the static area, once threads can exist.
    size: Option<u64>,
    /// How much more of the spare room may go to blocks that could do without.
    pub optional_room: u64,
}

/// The first offset for a block that leaves `taken` bytes above it. The block's address must agree with the
/// segment's modulo the alignment, since link editors assume so.
fn place_after(taken: u64, segment: &TlsSegment) -> u64 {
    let least = taken + segment.size;
    least + segment.image.start.wrapping_add(least).wrapping_neg() % segment.align
}

impl Layout {
    /// Gives an object its module. Until the size is fixed, each gets static TLS. The program must come first.
    pub fn add(&mut self, object: ObjectId, segment: TlsSegment) {
        if segment.size == 0 {
            return;
        }
        let id = self.vacant_ids.pop().unwrap_or(self.highest_id + 1);
        self.highest_id = self.highest_id.max(id);
        let offset = self.size.is_none().then(|| self.pack(&segment));
        if self.by_object.len() <= object.index() {
            self.by_object.resize(object.index() + 1, None);
        }
        self.by_object[object.index()] = Some(Module { id, segment, offset });
    }

    pub fn remove(&mut self, object: ObjectId) -> Option<Module> {
        let module = self.by_object.get_mut(object.index())?.take()?;
        self.vacant_ids.push(module.id);
        Some(module)
    }

    pub fn module(&self, object: ObjectId) -> Option<&Module> {
        self.by_object.get(object.index())?.as_ref()
    }

    pub fn modules(&self) -> impl Iterator<Item = (ObjectId, &Module)> {
        (0..).map(ObjectId).zip(&self.by_object).filter_map(|(object, module)| Some((object, module.as_ref()?)))
    }

    pub fn highest_id(&self) -> u32 {
        self.highest_id
    }

    /// Sets aside static TLS that belongs to no object, and returns its offset.
    pub fn reserve(&mut self, size: u64, align: u64) -> u64 {
        self.pack(&TlsSegment { size, align, ..TlsSegment::default() })
    }

    fn pack(&mut self, segment: &TlsSegment) -> u64 {
        self.packed = place_after(self.packed, segment);
        self.align = self.align.max(segment.align);
        self.packed
    }

    /// Fixes the size of the static area, with `spare` bytes for objects that come later, and returns it.
    pub fn fix_size(&mut self, spare: u64) -> u64 {
        let size = (self.packed + spare).next_multiple_of(self.align());
        *self.size.get_or_insert(size)
    }

    /// What a thread pointer must be a multiple of.
    pub fn align(&self) -> u64 {
        self.align.max(tcb::ALIGN)
    }

    /// The object's offset in static TLS. It gets the first gap that fits, if it has none yet.
    pub fn require_static(&mut self, object: ObjectId) -> Option<u64> {
        let module = *self.module(object)?;
        if module.offset.is_some() || module.segment.align > self.align() {
            return module.offset;
        }
        let gap = self.first_gap(&module.segment);
        let offset = self.size.is_some_and(|size| gap <= size).then_some(gap);
        self.by_object[object.index()] = Some(Module { offset, ..module });
        offset
    }

    /// Gives a block that no thread has used yet static TLS, if it is small.
    pub fn prefer_static(&mut self, object: ObjectId) {
        let size = self.module(object).filter(|module| module.offset.is_none()).map(|module| module.segment.size);
        if let Some(left) = size.and_then(|size| self.optional_room.checked_sub(size))
            && self.require_static(object).is_some()
        {
            self.optional_room = left;
        }
    }

    fn first_gap(&self, segment: &TlsSegment) -> u64 {
        let blocks = self.modules().filter_map(|(_, other)| Some((other.offset?, other.segment.size)));
        let mut later: Vec<(u64, u64)> = blocks.filter(|&(end, _)| end > self.packed).collect();
        later.sort_unstable();
        let mut offset = place_after(self.packed, segment);
        for (end, size) in later {
            if offset > end - size {
                offset = place_after(end, segment);
            }
        }
        offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::Span;

    fn segment(start: u64, size: u64, align: u64) -> TlsSegment {
        TlsSegment { image: Span { start, size: 0 }, size, align }
    }

    #[test]
    fn blocks_keep_their_segments_misalignment() {
        let mut layout = Layout::default();
        layout.add(ObjectId(0), segment(0x1000, 20, 16));
        layout.add(ObjectId(1), segment(0x1004, 8, 128));
        assert_eq!([0, 1].map(|id| layout.require_static(ObjectId(id))), [Some(32), Some(124)]);
        assert_eq!(layout.fix_size(10), 256);
    }

    #[test]
    fn spare_room_is_handed_out_and_taken_back() {
        let mut layout = Layout::default();
        layout.fix_size(256);
        (1..=3).for_each(|id| layout.add(ObjectId(id), segment(0, 100, 4)));
        assert_eq!([1, 2, 3].map(|id| layout.require_static(ObjectId(id))), [Some(100), Some(200), None]);
        layout.remove(ObjectId(1));
        assert_eq!(layout.require_static(ObjectId(3)), Some(100));
        layout.add(ObjectId(4), segment(0, 1, 1));
        assert_eq!(layout.module(ObjectId(4)).unwrap().id, 1);
    }
}
