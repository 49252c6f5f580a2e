//! Reading large libraries into the page cache as huge pages. The read is larger, and every later launch has fewer
//! faults, so it pays for a build and not for one launch.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::segment::stored_pages;
use crate::arch::huge_page_size;
use crate::elf::layout::Layout;
use crate::sys::pages::Pages;
use crate::sys::sandbox;

/// In huge pages. A smaller file has few that lie wholly in its code.
const SMALLEST_FILE: u64 = 4;

static IS_WANTED: AtomicBool = AtomicBool::new(false);

pub fn read_large_code_as_huge_pages() {
    IS_WANTED.store(true, Relaxed);
}

/// The size from which a file's code is read as huge pages.
pub fn smallest_with_huge_code() -> u64 {
    if IS_WANTED.load(Relaxed) { SMALLEST_FILE * huge_page_size() } else { u64::MAX }
}

/// Call this before the object's pages are touched. What is in the page cache already stays as it is.
pub(super) fn advise(pages: &Pages, layout: &Layout, file_size: u64) {
    if file_size >= smallest_with_huge_code() && sandbox::allows_extra_calls() {
        let bias = pages.range().start.wrapping_sub(layout.pages().start);
        let parts = layout.segments.iter().filter(|segment| !segment.is_writable()).map(stored_pages);
        for part in parts.filter(|part| part.end - part.start >= huge_page_size()) {
            pages.prefer_huge(part.start.wrapping_add(bias)..part.end.wrapping_add(bias));
        }
    }
}
