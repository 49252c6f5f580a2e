//! The dynamic section, reduced to plain numbers that a launch cache can store.

use bytemuck::{Pod, Zeroable};
pub use goblin::elf64::dynamic::*;

use super::layout::Layout;
use super::{Contents, DynamicEntry, Malformed, Part, Rela, Span, Symbol, read, records};
use crate::arch::VARIANT_PCS;

pub const DT_RELRSZ: u64 = 35;
pub const DT_RELR: u64 = 36;
pub const DT_RELRENT: u64 = 37;
pub const DT_AUXILIARY: u64 = 0x7fff_fffd;
pub const DT_FILTER: u64 = 0x7fff_ffff;

/// The tags below this are the gABI's own.
pub const STANDARD_TAGS: u64 = 38;
const GNU_TAGS: [u64; 2] = [DT_GNU_HASH, DT_VERSYM];
/// A bit of our own among the `DF_` ones.
const HAS_VARIANT_PCS: u32 = 1 << 31;

/// Absent things are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Dynamic {
    pub strings: Span,
    pub symbols: u64,
    pub gnu_hash: u64,
    pub sysv_hash: u64,
    /// The first words of the hash table in use, so that viewing it touches no page.
    pub hash_header: [u32; 4],
    pub symbol_versions: u64,
    pub version_definitions: u64,
    pub version_needs: u64,
    pub relocations: Span,
    pub plt_relocations: Span,
    pub packed_relocations: Span,
    /// How many of `relocations` are said to be RELATIVE. Only speed depends on it.
    pub rebase_count: u64,
    pub got: u64,
    pub init: u64,
    pub fini: u64,
    pub init_array: Span,
    pub fini_array: Span,
    pub preinit_array: Span,
    /// `DF_` bits, with those that older files state by tags of their own.
    flags: u32,
    flags_1: u32,
    /// For each standard tag and then each of `GNU_TAGS`: one more than the index of its last entry.
    positions: [u16; STANDARD_TAGS as usize + GNU_TAGS.len()],
}

/// Where `Dynamic::positions` has this tag.
fn slot(tag: u64) -> Option<usize> {
    if tag < STANDARD_TAGS {
        return Some(tag as usize);
    }
    GNU_TAGS.iter().position(|&known| known == tag).map(|index| STANDARD_TAGS as usize + index)
}

impl Dynamic {
    pub fn parse(contents: &impl Contents, section: Span) -> Result<Dynamic, Malformed> {
        let entries: &[DynamicEntry] = contents.bytes(section).map(records).ok_or(Malformed::Bad(Part::Dynamic))?;
        let mut dynamic = Dynamic::zeroed();
        for (index, entry) in entries.iter().take_while(|entry| entry.d_tag != DT_NULL).enumerate() {
            if let Some(slot) = slot(entry.d_tag) {
                dynamic.positions[slot] = u16::try_from(index + 1).map_err(|_| Malformed::TooLarge(Part::Dynamic))?;
            }
            dynamic.note(entry.d_tag, entry.d_val)?;
        }
        dynamic.separate_plt_relocations();
        let hash_table = if dynamic.gnu_hash != 0 { dynamic.gnu_hash } else { dynamic.sysv_hash };
        if hash_table != 0 {
            let header = contents.bytes_from(hash_table).and_then(|bytes| read(bytes, 0));
            dynamic.hash_header = header.ok_or(Malformed::Bad(Part::HashTable))?;
        }
        Ok(dynamic)
    }

    /// Where a table of unknown length must end: at the next thing that the dynamic `section` knows of.
    pub fn room_from(&self, start: u64, section: Span) -> Span {
        let sized = self.sized_tables().into_iter().chain([section]).filter(|it| !it.is_empty()).map(|it| it.start);
        let next = sized.chain(self.open_ended_tables()).chain([self.got]).filter(|&other| other > start).min();
        Span { start, size: if start == 0 { 0 } else { next.unwrap_or(u64::MAX) - start } }
    }

    /// The places of all tables that are only read.
    pub fn tables(&self, section: Span) -> impl Iterator<Item = Span> {
        self.open_ended_tables().map(move |start| self.room_from(start, section)).chain(self.sized_tables())
    }

    /// As [`Dynamic::room_from`], but what follows a read-only segment is code or data unless another table comes
    /// next there.
    pub fn extent_from(&self, start: u64, layout: &Layout) -> Span {
        let room = self.room_from(start, layout.outline.dynamic);
        let sized = self.sized_tables().into_iter().map(|table| table.start);
        let ends_at_table = sized.chain(self.open_ended_tables()).any(|next| next == room.end());
        let own = layout.segment_at(start).filter(|own| !own.is_writable() && !ends_at_table);
        Span { start, size: own.map_or(room.size, |own| room.size.min(own.pages().end() - start)) }
    }

    /// As [`Dynamic::tables`], by [`Dynamic::extent_from`], for the tables whose start is `wanted`.
    pub fn extents(&self, layout: &Layout, wanted: impl Fn(u64) -> bool + Copy) -> impl Iterator<Item = Span> {
        let open_ended = self.open_ended_tables().filter(move |&start| wanted(start));
        let sized = self.sized_tables().into_iter().filter(move |table| wanted(table.start));
        open_ended.map(|start| self.extent_from(start, layout)).chain(sized)
    }

    fn sized_tables(&self) -> [Span; 4] {
        [self.strings, self.relocations, self.plt_relocations, self.packed_relocations]
    }

    fn open_ended_tables(&self) -> impl Iterator<Item = u64> + use<> {
        let versions = [self.symbol_versions, self.version_definitions, self.version_needs];
        [self.gnu_hash, self.sysv_hash, self.symbols].into_iter().chain(versions).filter(|&start| start != 0)
    }

    fn note(&mut self, tag: u64, value: u64) -> Result<(), Malformed> {
        let differs = |expected: usize| value != expected as u64;
        match tag {
            DT_STRTAB => self.strings.start = value,
            DT_STRSZ => self.strings.size = value,
            DT_SYMTAB => self.symbols = value,
            DT_GNU_HASH => self.gnu_hash = value,
            DT_HASH => self.sysv_hash = value,
            DT_VERSYM => self.symbol_versions = value,
            DT_VERDEF => self.version_definitions = value,
            DT_VERNEED => self.version_needs = value,
            DT_RELA => self.relocations.start = value,
            DT_RELASZ => self.relocations.size = value,
            DT_RELACOUNT => self.rebase_count = value,
            DT_JMPREL => self.plt_relocations.start = value,
            DT_PLTRELSZ => self.plt_relocations.size = value,
            DT_RELR => self.packed_relocations.start = value,
            DT_RELRSZ => self.packed_relocations.size = value,
            DT_PLTGOT => self.got = value,
            DT_INIT => self.init = value,
            DT_FINI => self.fini = value,
            DT_INIT_ARRAY => self.init_array.start = value,
            DT_INIT_ARRAYSZ => self.init_array.size = value,
            DT_FINI_ARRAY => self.fini_array.start = value,
            DT_FINI_ARRAYSZ => self.fini_array.size = value,
            DT_PREINIT_ARRAY => self.preinit_array.start = value,
            DT_PREINIT_ARRAYSZ => self.preinit_array.size = value,
            DT_FLAGS => self.flags |= value as u32,
            DT_FLAGS_1 => self.flags_1 = value as u32,
            DT_BIND_NOW => self.flags |= DF_BIND_NOW as u32,
            DT_SYMBOLIC => self.flags |= DF_SYMBOLIC as u32,
            DT_TEXTREL => self.flags |= DF_TEXTREL as u32,
            _ if VARIANT_PCS.is_some_and(|(mark, _)| tag == mark) => self.flags |= HAS_VARIANT_PCS,
            DT_SYMENT if differs(size_of::<Symbol>()) => return Err(Malformed::Bad(Part::Symbols)),
            DT_RELAENT if differs(size_of::<Rela>()) => return Err(Malformed::Bad(Part::Relocations)),
            DT_RELRENT if differs(size_of::<u64>()) => return Err(Malformed::Bad(Part::Relocations)),
            DT_PLTREL if value != DT_RELA => return Err(Malformed::Bad(Part::Relocations)),
            // No 64-bit psABI that myld supports has DT_REL; skipping it would leave the object half relocated.
            DT_RELSZ if value != 0 => return Err(Malformed::Bad(Part::Relocations)),
            _ => {}
        }
        Ok(())
    }

    /// Some link editors count the PLT's relocations in DT_RELASZ too.
    fn separate_plt_relocations(&mut self) {
        let (all, plt) = (self.relocations, self.plt_relocations);
        if all.end() == plt.end() && all.size >= plt.size {
            self.relocations.size -= plt.size;
        }
    }

    /// The index of the entry with this tag, for a standard tag, DT_GNU_HASH or DT_VERSYM.
    pub fn position(&self, tag: u64) -> Option<usize> {
        usize::from(self.positions[slot(tag)?]).checked_sub(1)
    }

    pub fn has_flag(&self, flag: u64) -> bool {
        u64::from(self.flags) & flag != 0
    }

    pub fn has_flag_1(&self, flag: u64) -> bool {
        u64::from(self.flags_1) & flag != 0
    }

    pub fn binds_now(&self) -> bool {
        self.has_flag(DF_BIND_NOW) || self.has_flag_1(DF_1_NOW)
    }

    /// The bit of `st_other` that marks the functions that cannot be bound lazily, if the object calls any.
    #[inline]
    pub fn variant_pcs_mark(&self) -> Option<u8> {
        VARIANT_PCS.filter(|_| self.flags & HAS_VARIANT_PCS != 0).map(|(_, bit)| bit)
    }

    pub fn has_text_relocations(&self) -> bool {
        self.has_flag(DF_TEXTREL)
    }
}
