//! Module ids, and places in static TLS: the area beside each thread pointer.

use core::ops::Range;

use crate::arch::{self, TlsVariant, tcb};
use crate::elf::layout::TlsSegment;
use crate::object::ObjectId;
use crate::persistent::{IndexMap, SortedSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module {
    /// From 1 up. It is used again after the object is unloaded.
    pub id: u32,
    pub segment: TlsSegment,
    /// From the thread pointer to the block, if it is in static TLS.
    pub offset: Option<i64>,
}

/// Places are kept as distances from the thread pointer, on whichever side the variant has the blocks.
#[derive(Clone)]
pub struct Layout {
    variant: TlsVariant,
    by_object: IndexMap<Module>,
    vacant_ids: SortedSet<u32>,
    highest_id: u32,
    /// How far the blocks reach that were placed before the size was fixed.
    packed: u64,
    /// The near end, the far end and the object of each block that was placed after that.
    in_spare_room: SortedSet<(u64, u64, ObjectId)>,
    align: u64,
    /// How far the static area reaches, once threads can exist.
    size: Option<u64>,
    /// How much more of the spare room may go to blocks that could do without.
    pub optional_room: u64,
}

impl Default for Layout {
    fn default() -> Layout {
        Layout::new(arch::TLS_VARIANT)
    }
}

impl Layout {
    fn new(variant: TlsVariant) -> Layout {
        Layout {
            variant,
            by_object: IndexMap::default(),
            vacant_ids: SortedSet::default(),
            highest_id: 0,
            packed: if let TlsVariant::One { control_block } = variant { control_block } else { 0 },
            in_spare_room: SortedSet::default(),
            align: tcb::ALIGN,
            size: None,
            optional_room: 0,
        }
    }

    /// The nearest place for a block beyond `taken` bytes. The block's address must agree with the segment's modulo
    /// the alignment, since link editors assume so.
    fn place_after(&self, taken: u64, segment: &TlsSegment) -> Range<u64> {
        let start = segment.image.start;
        let padding = match self.variant {
            TlsVariant::One { .. } => start.wrapping_sub(taken),
            TlsVariant::Two => start.wrapping_add(taken + segment.size).wrapping_neg(),
        };
        let near = taken + padding % segment.align;
        near..near + segment.size
    }

    fn offset_of(&self, place: Range<u64>) -> i64 {
        match self.variant {
            TlsVariant::One { .. } => place.start as i64,
            TlsVariant::Two => -(place.end as i64),
        }
    }

    fn place_of(&self, offset: i64, size: u64) -> Range<u64> {
        let near = if offset < 0 { offset.unsigned_abs() - size } else { offset as u64 };
        near..near + size
    }

    /// Gives an object its module. Until the size is fixed, each gets static TLS. The program must come first.
    pub fn add(&mut self, object: ObjectId, segment: TlsSegment) {
        if segment.size == 0 || self.module(object).is_some() {
            return;
        }
        let id = self.vacant_ids.first().unwrap_or(self.highest_id + 1);
        self.vacant_ids.remove(id);
        self.highest_id = self.highest_id.max(id);
        let offset = self.size.is_none().then(|| self.pack(&segment));
        *self.by_object.slot(object.index()) = Some(Module { id, segment, offset });
    }

    pub fn remove(&mut self, object: ObjectId) {
        let Some(&Module { id, segment, offset }) = self.module(object) else { return };
        *self.by_object.slot(object.index()) = None;
        self.vacant_ids.insert(id);
        if let Some(place) = offset.map(|offset| self.place_of(offset, segment.size)) {
            self.in_spare_room.remove((place.start, place.end, object));
        }
    }

    pub fn module(&self, object: ObjectId) -> Option<&Module> {
        self.by_object.get(object.index())
    }

    /// The objects that got static TLS after its size was fixed.
    pub fn in_spare_room(&self) -> impl Iterator<Item = ObjectId> {
        self.in_spare_room.iter().map(|(_, _, object)| object)
    }

    /// Sets aside static TLS that belongs to no object, and returns its offset.
    pub fn reserve(&mut self, size: u64, align: u64) -> i64 {
        self.pack(&TlsSegment { size, align, ..TlsSegment::default() })
    }

    fn pack(&mut self, segment: &TlsSegment) -> i64 {
        let place = self.place_after(self.packed, segment);
        (self.packed, self.align) = (place.end, self.align.max(segment.align));
        self.offset_of(place)
    }

    /// Fixes the size of the static area, with `spare` bytes for objects that come later, and returns it.
    pub fn fix_size(&mut self, spare: u64) -> u64 {
        *self.size.get_or_insert((self.packed + spare).next_multiple_of(self.align))
    }

    /// What a thread pointer must be a multiple of.
    pub fn align(&self) -> u64 {
        self.align
    }

    /// The object's offset in static TLS. It gets the first gap that fits, if it has none yet.
    pub fn require_static(&mut self, object: ObjectId) -> Option<i64> {
        let module = *self.module(object)?;
        if module.offset.is_some() || module.segment.align > self.align {
            return module.offset;
        }
        let gap = self.first_gap(&module.segment);
        let offset = self.size.is_some_and(|size| gap.end <= size).then(|| self.offset_of(gap))?;
        self.set_static(object, offset);
        Some(offset)
    }

    /// Notes the place in the spare room that a copy of this layout has found.
    pub fn set_static(&mut self, object: ObjectId, offset: i64) {
        if let Some(&module) = self.module(object) {
            let place = self.place_of(offset, module.segment.size);
            self.in_spare_room.insert((place.start, place.end, object));
            *self.by_object.slot(object.index()) = Some(Module { offset: Some(offset), ..module });
        }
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

    fn first_gap(&self, segment: &TlsSegment) -> Range<u64> {
        let avoid = |gap: Range<u64>, (near, far, _)| if gap.end > near { self.place_after(far, segment) } else { gap };
        self.in_spare_room.iter().fold(self.place_after(self.packed, segment), avoid)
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
        let mut layout = Layout::new(TlsVariant::Two);
        layout.add(ObjectId(0), segment(0x1000, 20, 16));
        layout.add(ObjectId(1), segment(0x1004, 8, 128));
        assert_eq!([0, 1].map(|id| layout.require_static(ObjectId(id))), [Some(-32), Some(-124)]);
        assert_eq!(layout.fix_size(10), 256);
    }

    #[test]
    fn spare_room_is_handed_out_and_taken_back() {
        let mut layout = Layout::new(TlsVariant::Two);
        layout.fix_size(256);
        (1..=3).for_each(|id| layout.add(ObjectId(id), segment(0, 100, 4)));
        assert_eq!([1, 2, 3].map(|id| layout.require_static(ObjectId(id))), [Some(-100), Some(-200), None]);
        layout.remove(ObjectId(1));
        assert_eq!(layout.require_static(ObjectId(3)), Some(-100));
        layout.add(ObjectId(4), segment(0, 1, 1));
        assert_eq!(layout.module(ObjectId(4)).unwrap().id, 1);
    }

    #[test]
    fn variant_one_has_the_blocks_after_the_control_block() {
        let mut layout = Layout::new(TlsVariant::One { control_block: 16 });
        layout.add(ObjectId(0), segment(0x1000, 20, 32));
        layout.add(ObjectId(1), segment(0x1004, 8, 128));
        assert_eq!(layout.fix_size(100), 256);
        (2..=3).for_each(|id| layout.add(ObjectId(id), segment(0, 100, 8)));
        assert_eq!([0, 1, 2, 3].map(|id| layout.require_static(ObjectId(id))), [Some(32), Some(132), Some(144), None]);
    }
}
