//! A segment in the kernel's terms: whole pages and their protection.

use core::ops::Range;

use crate::arch::{landing_pad_protection, page_size};
use crate::elf::Span;
use crate::elf::layout::{Outline, Segment};
use crate::sys::pages::{Protection, page_end, page_start};

pub fn protection(segment: &Segment) -> Protection {
    let mut protection = Protection::empty();
    protection.set(Protection::READ, segment.is_readable());
    protection.set(Protection::WRITE, segment.is_writable());
    protection.set(Protection::EXEC, segment.is_executable());
    if segment.has_landing_pads() {
        protection |= Protection::from_bits_retain(landing_pad_protection());
    }
    protection
}

/// The pages of a segment that come from its file.
pub fn stored_pages(segment: &Segment) -> Range<u64> {
    let start = page_start(segment.memory.start);
    start..if segment.file_size == 0 { start } else { page_end(segment.stored().end()) }
}

/// The pages of a segment that relocation is likely to write to. A little data after them is taken too.
pub fn dense_pages(dense: Span, segment: &Segment) -> Option<Range<u64>> {
    let stored = stored_pages(segment);
    let (start, end) = (page_start(dense.start).max(stored.start), page_end(dense.end().min(stored.end)));
    if stored.end - stored.start <= 2 * page_size() {
        Some(stored)
    } else {
        (start < end).then(|| start..if stored.end - end <= 2 * page_size() { stored.end } else { end })
    }
}

/// The dense pages that may become anonymous. Tracers and crash reporters find a library's writable data and its
/// dynamic section by the file behind them, which leaves the RELRO pages on one side of that section.
pub fn poolable_pages(dense: Range<u64>, outline: &Outline) -> Range<u64> {
    let start = dense.start.max(page_start(outline.relro.start));
    let end = dense.end.min(page_start(outline.relro.end())).max(start);
    let dynamic = [page_start(outline.dynamic.start), page_end(outline.dynamic.end().min(end))];
    let dynamic = dynamic.map(|at| at.clamp(start, end));
    if dynamic[0] - start >= end - dynamic[1] { start..dynamic[0] } else { dynamic[1]..end }
}
