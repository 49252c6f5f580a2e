//! Finding an object's procedure linkage table.

use core::ops::Range;

use super::Mapped;
use crate::arch::plt::{self, Table};
use crate::elf::Contents;
use crate::elf::layout::Segment;

/// How far past one of its landmarks a table may begin: `.init` or `.fini` can lie between.
const LEEWAY: u64 = 128;

impl Mapped {
    pub fn plt(&self) -> Option<Table> {
        self.layout().read_only_code().filter(|_| plt::IS_DECODED).find_map(|segment| find_table(self, segment))
    }
}

/// Section headers are not loaded and may be absent, and to scan all code would read all of it from disk. So this
/// looks only where link editors put the table.
fn find_table(object: &Mapped, segment: &Segment) -> Option<Table> {
    let (code, dynamic) = (segment.stored(), object.dynamic());
    let functions = object.tables().plt_relocations.len() as u64;
    let after = |landmark: u64| landmark..landmark.saturating_add(LEEWAY);
    let places = [
        after(code.start),
        after(dynamic.init),
        after(dynamic.fini),
        after(dynamic.plt_relocations.end()),
        code.end().saturating_sub((functions + 1) * plt::BYTES_PER_FUNCTION + LEEWAY)..code.end(),
    ];
    let aligned = |place: Range<u64>| {
        let first = place.start.clamp(code.start, code.end()).next_multiple_of(plt::ALIGN);
        (first..place.end.min(code.end())).step_by(plt::ALIGN as usize)
    };
    let with_header = |start| Table::with_header(object.bytes_from(start)?, start, dynamic.got);
    let bare = || Table::bare(object.bytes_from(code.start)?, code.start);
    places.into_iter().flat_map(aligned).find_map(with_header).or_else(bare)
}
