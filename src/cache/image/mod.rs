//! What an image has beyond a closure: each object's data pages, fixed up for one set of addresses.

mod launch;
pub mod relay;

use alloc::vec::Vec;

use relay::Patch;

use super::folder::Unfinished;
use super::format::member::members;
use crate::bind::{Late, LateFixup, Width};
use crate::graph::Graph;
use crate::object::{Object, Role};
use crate::sys::Errno;

/// Whether the kernel may choose the object's address, which an image then cannot know.
pub fn can_move(object: &Object) -> bool {
    object.role != Role::Library && !object.layout().has_fixed_address()
}

pub fn pages_size(object: &Object) -> u64 {
    object.data_pages().map(|pages| pages.size).sum()
}

/// Where in the file each object's pages start, by its id.
pub struct PageOffsets(pub Vec<u64>);

impl PageOffsets {
    /// The pages are taken before the resolvers run, which may change them in ways that no later launch must inherit.
    pub fn write_pages(&self, file: &Unfinished, graph: &Graph, patches: &[Patch]) -> Result<(), Errno> {
        for object in members(graph).map(|node| &*node.object) {
            object.rebase_dynamic_section();
            let mut offset = self.0[object.id.index()];
            for words in object.copy_data_pages() {
                file.write_at(bytemuck::cast_slice(&words), offset)?;
                offset += size_of_val(words.as_slice()) as u64;
            }
        }
        patches.iter().try_for_each(|&Patch { object, place, value }| {
            file.write_at(&value.to_ne_bytes(), self.of_word(graph.object(object), place).ok_or(Errno::INVAL)?)
        })
    }

    fn of_word(&self, object: &Object, place: u64) -> Option<u64> {
        let mut offset = self.0[object.id.index()];
        for pages in object.data_pages() {
            if pages.contains(place) && pages.end() - place >= 8 {
                return Some(offset + (place - pages.start));
            }
            offset += pages.size;
        }
        None
    }

    /// Stores the results of late fixups, so that a launch which arrives at the same can leave the pages clean.
    ///
    /// A resolver may call through a word before that word's turn comes, so each must hold in every launch. libc's
    /// resolver for `time`, for one, answers with an address in the vDSO.
    pub fn store_results(&self, file: &Unfinished, graph: &Graph, late: &mut [LateFixup]) -> Result<(), Errno> {
        let staying: Vec<&Object> = members(graph).map(|node| &*node.object).filter(|it| !can_move(it)).collect();
        for fixup in late.iter_mut().filter(|fixup| matches!(fixup.late, Late::Store { width: Width::Full, .. })) {
            let object = graph.object(fixup.object);
            if let Some((offset, result)) = self.of_word(object, fixup.place).zip(object.read::<u64>(fixup.place))
                && staying.iter().any(|object| object.contains(result))
            {
                file.write_at(&result.to_ne_bytes(), offset)?;
                fixup.present = result;
            }
        }
        Ok(())
    }
}
