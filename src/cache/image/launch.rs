//! What a launch from an image still has to write.

use alloc::vec::Vec;

use crate::bind::LateFixup;
use crate::cache::format::closure::Closure;
use crate::cache::format::stored::StoredFixup;
use crate::elf::Span;
use crate::object::ObjectId;

impl Closure<'_> {
    /// The binds that the pages do not settle.
    pub(in crate::cache) fn per_launch(&self, by_kernel: bool) -> impl Iterator<Item = LateFixup> {
        // The kernel's program gets its own words from its chains, and ours lies where the image expects it.
        let is_program = |number: u16| ObjectId(number.into()) == ObjectId::PROGRAM;
        let applies = move |it: &&StoredFixup| !is_program(if by_kernel { it.object } else { it.target });
        self.per_launch.iter().filter(applies).map(|stored| stored.fixup())
    }

    /// For each object of an image, whether its RELRO is sure to be written to.
    pub(in crate::cache) fn written_at_launch(&self, by_kernel: bool) -> Vec<bool> {
        let mut relro = alloc::vec![Span::default(); self.id_limit()];
        self.members.iter().for_each(|member| relro[member.header.id.index()] = member.header.outline.relro);
        let mut written = alloc::vec![false; relro.len()];
        // Debuggers find the loader through the program's DT_DEBUG.
        written[ObjectId::PROGRAM.index()] = true;
        let late = self.late.iter().filter(|stored| stored.present == 0).map(|stored| stored.fixup());
        for LateFixup { object, place, .. } in self.per_launch(by_kernel).chain(late) {
            written[object.index()] |= relro[object.index()].contains(place);
        }
        written
    }
}
