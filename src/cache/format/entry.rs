//! One cache file: a header, the chains, the closure, and in an image the pages.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use crate::cache::codec::Decoder;
use crate::cache::{Closure, Facts, Member, Unusable};
use crate::elf::read;
use crate::limits;
use crate::sys::file::{File, Stamp};
use crate::sys::hash_bytes;
use crate::sys::pages::page_end;
use crate::sys::view::FileView;

/// The last byte numbers the format. All formats have the same header, and the same [`RecordedProgram`] after the chains.
const MAGIC: [u8; 8] = *b"myld\0lc3";
/// Up to here, reading into the heap is cheaper than mapping.
const LARGEST_READ: u64 = 12 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    magic: [u8; 8],
    chains_size: u64,
    closure_size: u64,
    closure_checksum: u64,
    /// Only `myldctl cache verify` reads all the pages.
    pages_checksum: u64,
    /// For an image, the file's own, without the time of the last change: renaming it sets that.
    identity: Stamp,
}

impl Header {
    pub const SIZE: usize = size_of::<Header>();

    pub fn new(chains_size: u64, closure: &[u8]) -> Header {
        let (closure_size, closure_checksum) = (closure.len() as u64, hash_bytes(closure));
        Header { magic: MAGIC, chains_size, closure_size, closure_checksum, ..Header::zeroed() }
    }

    pub fn describe_image(&mut self, pages_checksum: u64, identity: Stamp) {
        (self.pages_checksum, self.identity) = (pages_checksum, Stamp { changed: 0, ..identity });
    }

    fn is_of_any_format(&self) -> bool {
        matches!(self.magic.split_last(), Some((b'1'..=b'9', name)) if MAGIC.starts_with(name))
    }

    fn closure_start(&self) -> u64 {
        self.chains_size.saturating_add(Header::SIZE as u64)
    }

    fn end(&self) -> u64 {
        self.closure_size.saturating_add(self.closure_start())
    }
}

/// The program that a file is for, read without the rest and so unchecked.
pub struct RecordedProgram {
    /// With its device first.
    pub inode: [u64; 2],
    pub path: Vec<u8>,
}

impl RecordedProgram {
    pub fn of(file: &File) -> Option<RecordedProgram> {
        let (mut header, mut words) = (Header::zeroed(), [0u64; 3 + limits::PATH / 8]);
        file.read_at(bytemuck::bytes_of_mut(&mut header), 0).ok().filter(|_| header.is_of_any_format())?;
        let length =
            file.read_at(bytemuck::cast_slice_mut(&mut words), header.closure_start().min(i64::MAX as u64 / 2));
        let mut input = Decoder(&bytemuck::cast_slice(&words)[..length.ok()?]);
        Some(RecordedProgram { inode: *input.value()?, path: input.list()?.to_vec() })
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
        if header.magic != MAGIC && header.is_of_any_format() {
            return Err(Unusable::OtherBuild);
        }
        let is_image = header.identity != Stamp::default();
        let is_whole =
            if is_image { header.identity == Stamp { changed: 0, ..stamp } } else { header.end() == stamp.size };
        if header.magic != MAGIC || !is_whole || header.end() > stamp.size {
            return Err(Unusable::Damaged);
        }
        let bytes = if header.end() <= length as u64 {
            Bytes::Read(words)
        } else {
            Bytes::Mapped(FileView::prefix(&file, header.end(), !is_image)?)
        };
        let entry = Entry { file, header, bytes };
        if hash_bytes(entry.closure_bytes()) == header.closure_checksum { Ok(entry) } else { Err(Unusable::Damaged) }
    }

    pub fn closure(&self) -> Result<Closure<'_>, Unusable> {
        Closure::decode(self.closure_bytes()).ok_or(Unusable::Damaged)
    }

    pub fn key_and_facts(&self) -> Result<(&[u8], &Facts), Unusable> {
        Closure::decode_start(&mut Decoder(self.closure_bytes())).ok_or(Unusable::Damaged)
    }

    pub fn is_image(&self) -> bool {
        self.header.identity != Stamp::default()
    }

    pub fn pages_offset(&self) -> u64 {
        page_end(self.header.end())
    }

    /// A member's chains, unchecked.
    pub fn chains(&self, member: &Member) -> Option<&[u8]> {
        let span = member.header.chains;
        self.bytes()[Header::SIZE..self.header.closure_start() as usize].get(span.start as usize..span.end() as usize)
    }

    pub fn verify_chains(&self, member: &Member) -> Result<(), Unusable> {
        if self.chains(member).map(hash_bytes) == Some(member.header.chains_checksum) {
            Ok(())
        } else {
            Err(Unusable::Damaged)
        }
    }

    /// Reads all that a launch leaves until it is needed: an image's pages, and its chains.
    pub fn verify_pages(&self) -> Result<(), Unusable> {
        self.closure()?.members.iter().try_for_each(|member| self.verify_chains(member))?;
        let is_intact = !self.is_image() || checksum_of_pages(&self.file, &self.header)? == self.header.pages_checksum;
        if is_intact { Ok(()) } else { Err(Unusable::Damaged) }
    }

    fn closure_bytes(&self) -> &[u8] {
        &self.bytes()[self.header.closure_start() as usize..self.header.end() as usize]
    }

    fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Read(words) => bytemuck::cast_slice(words),
            Bytes::Mapped(view) => view.bytes(),
        }
    }
}

pub fn checksum_of_pages(file: &File, header: &Header) -> Result<u64, Unusable> {
    let view = FileView::prefix(file, u64::MAX, true)?;
    Ok(hash_bytes(view.bytes().get(page_end(header.end()) as usize..).ok_or(Unusable::Damaged)?))
}
