//! What unwinders ask of an object for each frame.

use crate::object::Object;
use crate::persistent::SortedSet;

/// It is a copy, so that reading it keeps no object mapped. All are addresses, and zero stands for no such table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    pub link_map: u64,
    pub eh_frame: u64,
    pub sframe: u64,
}

impl Extent {
    pub(super) fn of(object: &Object, link_map: u64) -> Extent {
        let (outline, range) = (&object.layout().outline, object.range());
        let [eh_frame, sframe] =
            [outline.eh_frame, outline.sframe].map(|table| if table == 0 { 0 } else { object.address(table) });
        Extent { start: range.start, end: range.end, link_map, eh_frame, sframe }
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// The one of `extents`, which are sorted and do not overlap, that contains `address`.
    #[inline(always)]
    pub(super) fn in_list(extents: &[Extent], address: u64) -> Option<&Extent> {
        // Later loads lie below them all.
        let mut rest = Some(extents).filter(|all| all.first().is_some_and(|first| first.start <= address))?;
        // Unlike `partition_point`, this branches, so a search that is repeated does not wait for its loads.
        while let (below, [middle, above @ ..]) = rest.split_at(rest.len() / 2) {
            if address < middle.start {
                rest = below;
            } else if address >= middle.end {
                rest = above;
            } else {
                return Some(middle);
            }
        }
        None
    }

    /// The same for a set.
    #[inline(always)]
    pub(super) fn among(extents: &SortedSet<Extent>, address: u64) -> Option<&Extent> {
        extents.last_where(|extent| extent.start <= address).filter(|extent| extent.contains(address))
    }
}
