//! The loader that was built with a libc. libc asks for tunables by number, and only that file says which is which.

use core::iter;

use super::format::Numbering;
use crate::arch::LOADER_SONAME;
use crate::search::Candidate;
use crate::sys::file::FileSystem;
use crate::text;
use crate::text::{Text, join_path, split_path, until_nul};

/// What dpkg-divert appends to the name of the file that it moves aside.
pub const DIVERTED: &str = ".distrib";
/// glibc's loader has about 12 KiB of data.
const LARGEST_DATA: u64 = 256 << 10;

/// The initialized data of one of glibc's loaders.
pub struct OwnLoader {
    pub path: Text,
    pub data: Text,
}

impl OwnLoader {
    /// glibc installs its loader in the folder of its libc. A myld in that place has no table, and is passed over.
    pub fn of(libc: &[u8]) -> Option<OwnLoader> {
        let places = iter::once(libc.to_vec()).chain(iter::once_with(|| FileSystem::OWN.resolve(libc)).flatten());
        let beside = places.map(|libc| join_path(split_path(&libc).0, LOADER_SONAME));
        beside.flat_map(|path| [path.clone(), text![path, DIVERTED]]).find_map(OwnLoader::read)
    }

    fn read(path: Text) -> Option<OwnLoader> {
        let Candidate { file, layout, .. } = Candidate::open(&FileSystem::OWN, &path).ok()?;
        let segment = layout.segments.iter().find(|segment| segment.is_writable())?;
        let (start, size) = (segment.offset & !7, segment.file_size.min(LARGEST_DATA));
        let mut data = alloc::vec![0; (size + segment.offset - start) as usize];
        file.read_at(&mut data, start).ok()?;
        Some(OwnLoader { path, data }).filter(|loader| loader.tunables().next().is_some())
    }

    /// Where in `data` each tunable's record starts, and the name that it starts with, in the order of their ids.
    pub fn tunables(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let words = self.data.as_chunks::<8>().0.iter().enumerate();
        words
            .filter(|(_, word)| word.starts_with(b"glibc."))
            .map(|(index, _)| (8 * index, until_nul(&self.data[8 * index..])))
    }

    pub fn numbering(&self) -> Numbering {
        Numbering::of(self.tunables().map(|(_, name)| name))
    }
}
