//! The parts of files that a program is known to use. A cold launch asks for them at once, where page faults would
//! wait for each in turn and read much else besides.

use alloc::vec::Vec;
use core::num::NonZeroU64;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{self, Advice, FileType};

use super::anchor::Anchor;
use crate::cache::Unusable;
use crate::cache::codec::{Decoder, Encoder};
use crate::cache::fingerprint::merge;
use crate::elf::Span;
use crate::sys::file::{File, FileSystem, READ, Status};
use crate::sys::hash_bytes;
use crate::text::Text;

pub const EXTENSION: &str = "readahead";
const MAGIC: [u8; 8] = *b"myld\0ra1";
const LARGEST_FILE: u64 = 16 << 20;
/// The kernel reads no more for one call than the device takes at once, which may be as little as this.
const LARGEST_REQUEST: u64 = 128 << 10;
/// Reading this much more costs less than another request.
const WIDEST_GAP: u64 = 32 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsedFile {
    pub path: Text,
    /// The parts are of no use in a file of another size.
    pub size: u64,
    /// With none, the path is only looked up.
    pub parts: Vec<Span>,
}

impl UsedFile {
    /// In place of a size, for a folder whose names are read.
    pub const FOLDER: u64 = u64::MAX;

    pub fn new(path: &[u8], size: u64) -> UsedFile {
        UsedFile { path: path.to_vec(), size, parts: Vec::new() }
    }

    pub fn add(&mut self, size: u64, mut parts: Vec<Span>) {
        parts.extend(self.parts.iter().filter(|_| self.size == size));
        (self.size, self.parts) = (size, merge(parts, WIDEST_GAP));
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.size).fold(0, u64::saturating_add)
    }

    /// Whether there is anything to ask for in a file with this status.
    pub(super) fn fits(&self, status: &Status) -> bool {
        let is_same = status.kind == FileType::RegularFile && status.stamp.size == self.size;
        is_same && self.size > 0 && !self.parts.is_empty()
    }

    /// Starts the reads, and returns how many bytes it asked for.
    pub(super) fn request(&self, file: BorrowedFd) -> u64 {
        let mut total = 0;
        for part in &self.parts {
            let end = part.end().min(self.size);
            for start in (part.start..end).step_by(LARGEST_REQUEST as usize) {
                let size = LARGEST_REQUEST.min(end - start);
                total += fs::fadvise(file, start, NonZeroU64::new(size), Advice::WillNeed).map_or(0, |()| size);
            }
        }
        total
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UsedFiles {
    /// In the order in which a launch needs them.
    pub files: Vec<UsedFile>,
    /// The folder that a relocatable closure moves with, or nothing.
    pub anchor: Text,
}

impl UsedFiles {
    pub fn add(&mut self, path: &[u8], size: u64, parts: Vec<Span>) {
        let position = self.files.iter().position(|known| known.path == path).unwrap_or_else(|| {
            self.files.push(UsedFile::new(path, size));
            self.files.len() - 1
        });
        self.files[position].add(size, parts);
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(UsedFile::bytes).fold(0, u64::saturating_add)
    }

    /// The name of the list that goes with the closure of this name.
    pub fn name_beside(closure: &[u8]) -> Text {
        closure.iter().copied().take_while(|&byte| byte != b'.').chain([b'.']).chain(EXTENSION.bytes()).collect()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        out.list(&self.anchor);
        out.count(self.files.len());
        for file in &self.files {
            out.list(&file.path);
            out.value(&file.size);
            out.list(&file.parts);
        }
        [&MAGIC[..], &hash_bytes(&out.0).to_le_bytes(), &out.0].concat()
    }

    pub fn read(file: &File) -> Result<UsedFiles, Unusable> {
        let mut words = alloc::vec![0u64; file.status.stamp.size.min(LARGEST_FILE) as usize / 8];
        file.read_at(bytemuck::cast_slice_mut(&mut words), 0)?;
        let [magic, checksum, body @ ..] = words.as_slice() else { return Err(Unusable::Damaged) };
        let body = bytemuck::cast_slice(body);
        let decode = |input: &mut Decoder| {
            Some(UsedFile { path: input.list()?.to_vec(), size: *input.value()?, parts: input.list()?.to_vec() })
        };
        let is_intact = magic.to_le_bytes() == MAGIC && *checksum == hash_bytes(body);
        let whole = |mut input: Decoder| Some(UsedFiles { anchor: input.list()?.to_vec(), files: input.each(decode)? });
        is_intact.then_some(Decoder(body)).and_then(whole).ok_or(Unusable::Damaged)
    }

    pub fn relocate(&mut self, to: Anchor) {
        let old = core::mem::replace(&mut self.anchor, to.path().to_vec());
        let Some(from) = Anchor::new(&old) else { return };
        for file in &mut self.files {
            if let Some(rest) = from.strip(&file.path) {
                file.path = [to.path(), rest].concat();
            }
        }
    }

    /// Starts the reads of the files that are smaller than `limit`, and returns how many bytes it asked for.
    pub fn request(&self, limit: u64) -> u64 {
        let mut total = 0;
        for used in self.files.iter().filter(|used| used.size < limit) {
            if FileSystem::OWN.status(&used.path).is_ok_and(|status| used.fits(&status)) {
                total += FileSystem::OWN.open_with(&used.path, READ).map_or(0, |file| used.request(file.as_fd()));
            }
        }
        total
    }
}
