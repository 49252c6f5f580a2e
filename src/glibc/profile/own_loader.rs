//! The loader that was built with a libc. libc asks for tunables by number, and only that file says which is which.

use core::iter;
use core::ops::Range;

use super::format::Numbering;
use crate::arch::LOADER_SONAME;
use crate::search::Candidate;
use crate::sys::file::FileSystem;
use crate::sys::view::FileView;
use crate::text;
use crate::text::{Text, join_path, split_path, until_nul};

/// What dpkg-divert appends to the name of the file that it moves aside.
pub const DIVERTED: &str = ".distrib";

/// One of glibc's loaders. It is mapped, since a copy of its data would stay in the heap of every process.
pub struct OwnLoader {
    pub path: Text,
    view: FileView,
    data: Range<usize>,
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
        let data = segment.offset as usize & !7..(segment.offset + segment.file_size) as usize;
        let view = FileView::whole(&file).ok()?;
        Some(OwnLoader { path, view, data }).filter(|loader| loader.tunables().next().is_some())
    }

    /// Its initialized data.
    pub fn data(&self) -> &[u8] {
        self.view.bytes().get(self.data.clone()).unwrap_or_default()
    }

    /// Where in the data each tunable's record starts, and the name that it starts with, in the order of their ids.
    pub fn tunables(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let words = self.data().as_chunks::<8>().0.iter().enumerate();
        words
            .filter(|(_, word)| word.starts_with(b"glibc."))
            .map(|(index, _)| (8 * index, until_nul(&self.data()[8 * index..])))
    }

    pub fn numbering(&self) -> Numbering {
        Numbering::of(self.tunables().map(|(_, name)| name))
    }
}
