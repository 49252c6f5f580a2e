//! The loader that was built with a libc. libc asks for tunables by number, and only that file says which is which.

use core::ops::Range;

use super::format::Numbering;
use crate::glibc::loader::{beside, or_diverted};
use crate::search::Candidate;
use crate::sys::file::FileSystem;
use crate::sys::view::FileView;
use crate::text::{Text, until_nul};

/// One of glibc's loaders. It is mapped, since a copy of its data would stay in the heap of every process.
pub struct OwnLoader {
    pub path: Text,
    view: FileView,
    data: Range<usize>,
}

impl OwnLoader {
    /// A myld in its place has no table, and is passed over.
    pub fn of(libc: &[u8]) -> Option<OwnLoader> {
        beside(libc).flat_map(or_diverted).find_map(OwnLoader::read)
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
