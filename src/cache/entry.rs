//! One cache file: a header, the closure, and in an image the pages.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::{Closure, Unusable};
use crate::elf::read;
use crate::sys::file::{File, Stamp};
use crate::sys::hash_bytes;
use crate::sys::pages::{FileView, page_end};

const MAGIC: [u8; 8] = *b"myld\0lc1";
/// Up to here, reading into the heap is cheaper than mapping.
const LARGEST_READ: u64 = 12 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    magic: [u8; 8],
    closure_size: u64,
    closure_checksum: u64,
    /// Only `myldctl cache verify` reads all the pages.
    pages_checksum: u64,
    /// For an image, the file's own, without the time of the last change: renaming it sets that.
    identity: Stamp,
}

impl Header {
    pub const SIZE: usize = size_of::<Header>();

    /// `pages` is an image's checksum and identity.
    pub fn new(closure: &[u8], pages: Option<(u64, Stamp)>) -> Header {
        let (pages_checksum, identity) = pages.unwrap_or_default();
        let (closure_size, closure_checksum) = (closure.len() as u64, hash_bytes(closure));
        Header {
            magic: MAGIC,
            closure_size,
            closure_checksum,
            pages_checksum,
            identity: Stamp { changed: 0, ..identity },
        }
    }

    fn end(&self) -> u64 {
        self.closure_size.saturating_add(Header::SIZE as u64)
    }
}

enum Bytes {
    Read(Vec<u64>),
    Mapped(FileView),
}

pub struct Entry {
    pub file: File,
    header: Header,
    bytes: Bytes,
}

impl Entry {
    pub fn read(file: File) -> Result<Entry, Unusable> {
        let stamp = file.status.stamp;
        let mut words =
            alloc::vec![0u64; if stamp.size <= LARGEST_READ { stamp.size as usize } else { Header::SIZE } / 8];
        let length = file.read_at(bytemuck::cast_slice_mut(&mut words), 0)?;
        let header: Header = read(&bytemuck::cast_slice(&words)[..length], 0).ok_or(Unusable::Damaged)?;
        let is_image = header.identity != Stamp::default();
        let is_whole =
            if is_image { header.identity == Stamp { changed: 0, ..stamp } } else { header.end() == stamp.size };
        if header.magic != MAGIC || !is_whole || header.end() > stamp.size {
            return Err(Unusable::Damaged);
        }
        let bytes = if header.end() <= length as u64 {
            Bytes::Read(words)
        } else {
            Bytes::Mapped(FileView::prefix(&file, header.end(), true)?)
        };
        let entry = Entry { file, header, bytes };
        if hash_bytes(entry.closure_bytes()) == header.closure_checksum { Ok(entry) } else { Err(Unusable::Damaged) }
    }

    pub fn closure(&self) -> Result<Closure<'_>, Unusable> {
        Closure::decode(self.closure_bytes()).ok_or(Unusable::Damaged)
    }

    pub fn is_image(&self) -> bool {
        self.header.identity != Stamp::default()
    }

    pub fn pages_offset(&self) -> u64 {
        pages_offset(self.header.closure_size)
    }

    /// Reads an image's pages, which a launch leaves for when they are touched.
    pub fn verify_pages(&self) -> Result<(), Unusable> {
        let is_intact =
            !self.is_image() || checksum_of_pages(&self.file, self.header.closure_size)? == self.header.pages_checksum;
        if is_intact { Ok(()) } else { Err(Unusable::Damaged) }
    }

    fn closure_bytes(&self) -> &[u8] {
        let bytes = match &self.bytes {
            Bytes::Read(words) => bytemuck::cast_slice(words),
            Bytes::Mapped(view) => view.bytes(),
        };
        &bytes[Header::SIZE..self.header.end() as usize]
    }
}

/// Where an image's pages start.
pub fn pages_offset(closure_size: u64) -> u64 {
    page_end(Header::SIZE as u64 + closure_size)
}

pub fn checksum_of_pages(file: &File, closure_size: u64) -> Result<u64, Unusable> {
    let view = FileView::prefix(file, u64::MAX, true)?;
    Ok(hash_bytes(view.bytes().get(pages_offset(closure_size) as usize..).ok_or(Unusable::Damaged)?))
}
