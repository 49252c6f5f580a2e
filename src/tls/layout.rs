//! Module ids, and places in static TLS: the area beside each thread pointer.

use core::ops::Range;

use super::far;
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

/// A stretch of static TLS. Its places are distances from its origin.
#[derive(Clone, Default)]
struct Room {
    /// From the thread pointer.
    origin: i64,
    grows_down: bool,
    /// What objects that come late may have.
    spare: Range<u64>,
    /// The near end, the far end and the object of each block in that part.
    late_blocks: SortedSet<(u64, u64, ObjectId)>,
}

impl Room {
    /// The nearest place for a block beyond `taken` bytes. The block's address must agree with the segment's modulo
    /// the alignment, since link editors assume so.
    fn place_after(&self, taken: u64, segment: &TlsSegment) -> Range<u64> {
        let start = segment.image.start;
        let padding = match self.grows_down {
            false => start.wrapping_sub(taken),
            true => start.wrapping_add(taken + segment.size).wrapping_neg(),
        };
        let near = taken + padding % segment.align;
        near..near + segment.size
    }

    fn offset_of(&self, place: Range<u64>) -> i64 {
        if self.grows_down { self.origin - place.end as i64 } else { self.origin + place.start as i64 }
    }

    /// The place of a block, if that is in the spare part.
    fn place_of(&self, offset: i64, size: u64) -> Option<Range<u64>> {
        let near = if self.grows_down { self.origin - offset - size as i64 } else { offset - self.origin } as u64;
        self.spare.contains(&near).then(|| near..near + size)
    }

    /// The offset of the first gap in the spare part that fits.
    fn first_gap(&self, segment: &TlsSegment) -> Option<i64> {
        let avoid = |gap: Range<u64>, (near, far, _)| if gap.end > near { self.place_after(far, segment) } else { gap };
        let gap = self.late_blocks.iter().fold(self.place_after(self.spare.start, segment), avoid);
        (gap.end <= self.spare.end).then(|| self.offset_of(gap))
    }
}

#[derive(Clone)]
pub struct TlsLayout {
    by_object: IndexMap<Module>,
    vacant_ids: SortedSet<u32>,
    highest_id: u32,
    /// Beside the thread pointer. The blocks of a launch are packed ahead of its spare part.
    near: Room,
    /// The largest padding among the packed blocks, which a later one may fill.
    padding: Range<u64>,
    /// For [what does not fit](super::far).
    far: Room,
    align: u64,
    /// Threads can exist, so the size of the near room is final.
    is_fixed: bool,
    /// How much more of the spare room may go to blocks that could do without.
    pub optional_room: u64,
}

impl Default for TlsLayout {
    fn default() -> TlsLayout {
        TlsLayout::new(arch::TLS_VARIANT)
    }
}

impl TlsLayout {
    fn new(variant: TlsVariant) -> TlsLayout {
        let near = match variant {
            TlsVariant::One { control_block } => Room { spare: control_block..control_block, ..Room::default() },
            TlsVariant::Two => Room { grows_down: true, ..Room::default() },
        };
        TlsLayout {
            by_object: IndexMap::default(),
            vacant_ids: SortedSet::default(),
            highest_id: 0,
            near,
            padding: 0..0,
            far: Room { origin: far::origin(), spare: 0..far::LIMIT, ..Room::default() },
            align: tcb::ALIGN,
            is_fixed: false,
            optional_room: 0,
        }
    }

    /// Gives an object its module. Until the size is fixed, each gets static TLS. The program must come first.
    pub fn add(&mut self, object: ObjectId, segment: TlsSegment) {
        if segment.size == 0 || self.module(object).is_some() {
            return;
        }
        let id = self.vacant_ids.first().unwrap_or(self.highest_id + 1);
        self.vacant_ids.remove(id);
        self.highest_id = self.highest_id.max(id);
        let offset = (!self.is_fixed).then(|| self.pack(&segment));
        *self.by_object.slot(object.index()) = Some(Module { id, segment, offset });
    }

    pub fn remove(&mut self, object: ObjectId) {
        let Some(module) = self.module(object).copied() else { return };
        *self.by_object.slot(object.index()) = None;
        self.vacant_ids.insert(module.id);
        if let Some((room, place)) = self.late_place(&module) {
            room.late_blocks.remove((place.start, place.end, object));
        }
    }

    fn late_place(&mut self, module: &Module) -> Option<(&mut Room, Range<u64>)> {
        let (offset, rooms) = (module.offset?, [&mut self.near, &mut self.far]);
        rooms.into_iter().find_map(|room| room.place_of(offset, module.segment.size).map(|place| (room, place)))
    }

    pub fn module(&self, object: ObjectId) -> Option<&Module> {
        self.by_object.get(object.index())
    }

    /// The objects that got static TLS after its size was fixed.
    pub fn in_spare_room(&self) -> impl Iterator<Item = ObjectId> {
        self.near.late_blocks.iter().chain(self.far.late_blocks.iter()).map(|(_, _, object)| object)
    }

    /// How large each thread's far area must be.
    pub fn far_size(&self) -> u64 {
        self.far.late_blocks.last_where(|_| true).map_or(0, |&(_, end, _)| end)
    }

    /// Sets aside static TLS that belongs to no object, and returns its offset.
    pub fn reserve(&mut self, size: u64, align: u64) -> i64 {
        self.padding = 0..0;
        self.pack(&TlsSegment { size, align, ..TlsSegment::default() })
    }

    /// As tightly as glibc, since every byte comes out of each thread's stack.
    fn pack(&mut self, segment: &TlsSegment) -> i64 {
        self.align = self.align.max(segment.align);
        let in_padding = self.near.place_after(self.padding.start, segment);
        if in_padding.end <= self.padding.end {
            self.padding.start = in_padding.end;
            return self.near.offset_of(in_padding);
        }
        let packed = self.near.spare.start;
        let place = self.near.place_after(packed, segment);
        if place.start - packed > self.padding.end - self.padding.start {
            self.padding = packed..place.start;
        }
        self.near.spare = place.end..place.end;
        self.near.offset_of(place)
    }

    /// Fixes the size of the static area, with `spare` bytes for objects that come later, and returns it.
    pub fn fix_size(&mut self, spare: u64) -> u64 {
        if !core::mem::replace(&mut self.is_fixed, true) {
            // Only an area that ends at the thread pointer needs the alignment of its blocks at both ends.
            let unit = if self.near.grows_down { self.align } else { tcb::ALIGN };
            self.near.spare.end = (self.near.spare.start + spare).next_multiple_of(unit);
        }
        self.near.spare.end
    }

    /// What a thread pointer must be a multiple of.
    pub fn align(&self) -> u64 {
        self.align
    }

    /// The object's offset in static TLS. It gets the first gap that fits, if it has none yet.
    pub fn require_static(&mut self, object: ObjectId) -> Option<i64> {
        let module = *self.module(object)?;
        module.offset.or_else(|| {
            let offset = self.gap_in(&self.near, &module).or_else(|| self.gap_in(&self.far, &module))?;
            self.set_static(object, offset);
            Some(offset)
        })
    }

    fn gap_in(&self, room: &Room, module: &Module) -> Option<i64> {
        room.first_gap(&module.segment).filter(|_| module.segment.align <= self.align)
    }

    /// Notes the place in the spare room that a copy of this layout has found.
    pub fn set_static(&mut self, object: ObjectId, offset: i64) {
        let Some(module) = self.module(object).map(|&module| Module { offset: Some(offset), ..module }) else { return };
        *self.by_object.slot(object.index()) = Some(module);
        if let Some((room, place)) = self.late_place(&module) {
            room.late_blocks.insert((place.start, place.end, object));
        }
    }

    /// Gives a block that no thread has used yet static TLS, if it is small.
    pub fn prefer_static(&mut self, object: ObjectId) {
        if let Some(module) = self.module(object).filter(|module| module.offset.is_none())
            && let Some(left) = self.optional_room.checked_sub(module.segment.size)
            && let Some(offset) = self.gap_in(&self.near, module)
        {
            self.set_static(object, offset);
            self.optional_room = left;
        }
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
        let mut layout = TlsLayout::new(TlsVariant::Two);
        layout.add(ObjectId(0), segment(0x1000, 20, 16));
        layout.add(ObjectId(1), segment(0x1004, 8, 128));
        assert_eq!([0, 1].map(|id| layout.require_static(ObjectId(id))), [Some(-32), Some(-124)]);
        assert_eq!(layout.fix_size(10), 256);
    }

    #[test]
    fn spare_room_is_handed_out_and_taken_back() {
        let mut layout = TlsLayout::new(TlsVariant::Two);
        layout.fix_size(256);
        (1..=3).for_each(|id| layout.add(ObjectId(id), segment(0, 100, 4)));
        assert_eq!([1, 2, 3].map(|id| layout.require_static(ObjectId(id))), [-100, -200, far::origin()].map(Some));
        assert_eq!(layout.far_size(), 100);
        [1, 3].into_iter().for_each(|id| layout.remove(ObjectId(id)));
        layout.add(ObjectId(4), segment(0, 100, 4));
        assert_eq!((layout.require_static(ObjectId(4)), layout.far_size()), (Some(-100), 0));
        assert_eq!(layout.module(ObjectId(4)).unwrap().id, 1);
    }

    #[test]
    fn a_block_fills_the_padding_before_another() {
        let mut layout = TlsLayout::new(TlsVariant::Two);
        let segments = [segment(0, 8, 8), segment(0, 8, 256), segment(0, 200, 8), segment(0, 100, 4)];
        (0..).zip(segments).for_each(|(id, segment)| layout.add(ObjectId(id), segment));
        assert_eq!([0, 1, 2, 3].map(|id| layout.require_static(ObjectId(id))), [-8, -256, -208, -356].map(Some));
    }

    #[test]
    fn variant_one_has_the_blocks_after_the_control_block() {
        let mut layout = TlsLayout::new(TlsVariant::One { control_block: 16 });
        layout.add(ObjectId(0), segment(0x1000, 20, 32));
        layout.add(ObjectId(1), segment(0x1004, 8, 128));
        assert_eq!(layout.fix_size(100), 256);
        (2..=3).for_each(|id| layout.add(ObjectId(id), segment(0, 100, 8)));
        let offsets = [0, 1, 2, 3].map(|id| layout.require_static(ObjectId(id)));
        assert_eq!(offsets, [32, 132, 144, far::origin()].map(Some));
    }
}
