//! The bytes of ld.so.cache, for the searches of one load.
//!
//! A mapping must not outlast the load: once ldconfig has replaced the file, it would keep the file system from being
//! made read-only. But mapping it is half the cost of a search, so a process that searches often keeps a copy.

use alloc::vec::Vec;

use bytemuck::allocation::try_zeroed_vec;

use crate::sys::Errno;
use crate::sys::file::{File, Stamp};
use crate::sys::view::FileView;

/// By then the mappings have cost several times as much as a copy does.
const MAPPINGS_BEFORE_COPY: u32 = 16;

#[derive(Default)]
pub struct LdCacheFile {
    contents: CacheBytes,
    stamp: Stamp,
    mappings: u32,
}

#[derive(Default)]
enum CacheBytes {
    #[default]
    None,
    Mapped(FileView),
    /// In words, so that the entries are aligned.
    Copied(Vec<u32>),
}

impl LdCacheFile {
    /// Reads the file, unless this holds its contents already.
    pub(super) fn updated(self, file: &File) -> Result<LdCacheFile, Errno> {
        let stamp = file.status.stamp;
        if self.stamp == stamp && matches!(self.contents, CacheBytes::Copied(_)) {
            return Ok(self);
        }
        let mappings = if self.stamp == stamp { self.mappings.saturating_add(1) } else { 1 };
        Ok(LdCacheFile { contents: CacheBytes::Mapped(FileView::whole(file)?), stamp, mappings })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match &self.contents {
            CacheBytes::None => &[],
            CacheBytes::Mapped(view) => view.bytes(),
            CacheBytes::Copied(words) => bytemuck::cast_slice(words),
        }
    }

    /// What a later load can use.
    pub fn lasting(mut self) -> LdCacheFile {
        if let CacheBytes::Mapped(view) = &self.contents {
            let copy = (self.mappings >= MAPPINGS_BEFORE_COPY).then(|| copy_of(view.bytes())).flatten();
            self.contents = copy.map_or(CacheBytes::None, CacheBytes::Copied);
        }
        self
    }
}

fn copy_of(bytes: &[u8]) -> Option<Vec<u32>> {
    let mut words = try_zeroed_vec(bytes.len().div_ceil(size_of::<u32>())).ok()?;
    bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
    Some(words)
}
