//! What a prebuilt closure asks of a machine, besides its paths.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};
use rustix::fs::FileType;

use crate::cache::Unusable;
use crate::cache::codec::{Decoder, Encoder, join_strings, strings};
use crate::search::Hwcaps;
use crate::search::ld_cache::{self, LdCache};
use crate::sys::file::FileSystem;
use crate::sys::hash_bytes;
use crate::sys::view::FileView;
use crate::text::{Text, items, join_path};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Summary {
    /// A hash of what a search knew of the processor.
    pub hwcaps: u64,
    /// Hashes of ld.so.cache, and of the paths that it gave for the names.
    pub ld_cache: u64,
    pub ld_cache_answers: u64,
    /// The instruction set levels that the objects need, as bits.
    pub isa_levels: u32,
    /// Not zero if a hwcaps subfolder or `$PLATFORM` took part, so that the closure is for these hwcaps alone.
    pub needs_same_hwcaps: u32,
}

pub struct Conditions<'a> {
    pub summary: &'a Summary,
    /// The folder that a relocatable closure moves with, or nothing.
    pub anchor: &'a [u8],
    /// NUL-terminated: the folders that were searched, and the names that were looked up in ld.so.cache.
    pub folders: &'a [u8],
    pub names: &'a [u8],
}

impl<'a> Conditions<'a> {
    pub fn encode(&self, out: &mut Encoder) {
        out.value(self.summary);
        [self.anchor, self.folders, self.names].into_iter().for_each(|text| out.list(text));
    }

    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        Some(Conditions {
            summary: input.value()?,
            anchor: input.list()?,
            folders: input.list()?,
            names: input.list()?,
        })
    }

    /// Whether a search would end as it did on this processor, and with today's ld.so.cache.
    pub fn check(&self, hwcaps: &Hwcaps) -> Result<(), Unusable> {
        let (summary, is_same) = (self.summary, hash_hwcaps(hwcaps) == self.summary.hwcaps);
        let differs = || summary.needs_same_hwcaps != 0 || has_subfolder(strings(self.folders), hwcaps);
        if summary.isa_levels & !hwcaps.isa_levels != 0 || (!is_same && differs()) {
            return Err(Unusable::OtherHwcaps);
        }
        // Installing any library changes the file, and seldom an answer.
        let holds = |view: FileView| {
            (is_same && hash_bytes(view.bytes()) == summary.ld_cache)
                || hash_bytes(&answers(view.bytes(), self.names, hwcaps)) == summary.ld_cache_answers
        };
        if self.names.is_empty() || read_ld_cache().is_some_and(holds) {
            Ok(())
        } else {
            Err(Unusable::Changed(ld_cache::PATH.to_vec()))
        }
    }
}

pub fn hash_hwcaps(hwcaps: &Hwcaps) -> u64 {
    let names = join_strings(hwcaps.names().chain(hwcaps.legacy_names()));
    hash_bytes(&[&names[..], &hwcaps.isa_levels.to_le_bytes()].concat())
}

/// Whether a search with these hwcaps would look below any of the folders.
pub fn has_subfolder<'a>(mut folders: impl Iterator<Item = &'a [u8]>, hwcaps: &Hwcaps) -> bool {
    let subfolders = hwcaps.subfolders();
    let mut tops: Vec<&[u8]> = subfolders.iter().filter_map(|path| items(path, b"/").next()).collect();
    tops.dedup();
    let is_folder = |path: Text| FileSystem::OWN.status(&path).is_ok_and(|status| status.kind == FileType::Directory);
    folders.any(|folder| tops.iter().any(|top| is_folder(join_path(folder, top))))
}

pub fn read_ld_cache() -> Option<FileView> {
    let file = FileSystem::OWN.open(ld_cache::PATH).ok().filter(|file| file.status.kind == FileType::RegularFile)?;
    FileView::whole(&file).ok()
}

/// The NUL-terminated path that `table` has for each name; an empty one where it has none.
pub fn answers(table: &[u8], names: &[u8], hwcaps: &Hwcaps) -> Text {
    let table = LdCache::parse(table);
    join_strings(strings(names).map(|name| table.as_ref().and_then(|it| it.lookup(name, hwcaps)).unwrap_or_default()))
}
