//! Files as memory.

use rustix::mm::{self, MapFlags};

use super::Errno;
use super::file::File;
use super::pages::{Backing, Fill, Pages, Protection, READ_WRITE};
use super::record::Record;
use crate::arch::page_size;

/// The start of a file, mapped read-only.
pub struct FileView {
    pages: Pages,
    size: usize,
}

impl FileView {
    pub fn whole(file: &File) -> Result<FileView, Errno> {
        Self::prefix(file, file.status.stamp.size, false)
    }

    pub fn prefix(file: &File, size: u64, populate: bool) -> Result<FileView, Errno> {
        let size = size.min(file.status.stamp.size);
        let populate = populate && super::sandbox::allows_prefaulting(size);
        let fill = Fill { source: Backing::File(file, 0), protection: Protection::READ, populate };
        let pages = if size == 0 { Pages::starting_at(page_size()) } else { Pages::anywhere(size, fill)? };
        Ok(FileView { pages, size: size as usize })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: this many bytes are mapped readable, and lie inside the file.
        unsafe { core::slice::from_raw_parts(self.pages.range().start as *const u8, self.size) }
    }
}

/// Maps the start of a file so that writes go to it, for the life of the process.
pub fn share_for_good(file: &File, size: usize) -> Result<Record<'static>, Errno> {
    // SAFETY: the kernel picks a free range, which is never unmapped.
    unsafe {
        Ok(Record::at(mm::mmap(core::ptr::null_mut(), size, READ_WRITE, MapFlags::SHARED, file, 0)? as u64, size))
    }
}
