//! The tables that the dynamic section points to, as slices.

use alloc::borrow::Cow;

use bytemuck::Pod;

use super::dynamic::Dynamic;
use super::hash::{HashTable, HashWord, gnu_hash};
use super::layout::{Layout, Segment};
use super::{Contents, Malformed, Part, Rela, Span, Symbol, Unaligned, records};
use crate::text::until_nul;

/// A table whose length the file does not state runs as far as it can.
#[derive(Clone, Copy, Default)]
pub struct Tables<'a> {
    pub hash: HashTable<'a>,
    pub symbols: &'a [Symbol],
    pub strings: &'a [u8],
    /// Empty in an object without symbol versions.
    symbol_versions: &'a [Unaligned<u16>],
    pub version_definitions: &'a [u8],
    pub version_needs: &'a [u8],
    pub relocations: &'a [Rela],
    pub plt_relocations: &'a [Rela],
    pub packed_relocations: &'a [Unaligned<u64>],
}

fn sized<T: Pod>(contents: &impl Contents, span: Span, part: Part) -> Result<&[T], Malformed> {
    let whole_records = |bytes: &&[u8]| bytes.len().is_multiple_of(size_of::<T>());
    contents.bytes(span).filter(whole_records).map(records).ok_or(Malformed::Bad(part))
}

impl<'a> Tables<'a> {
    /// Checks bounds only, and reads none of the contents.
    pub fn new(contents: &'a impl Contents, layout: &Layout, dynamic: &Dynamic) -> Result<Self, Malformed> {
        let open_ended = |start: u64, part: Part| -> Result<&'a [u8], Malformed> {
            let rest = if start == 0 { &[] } else { contents.bytes_from(start).ok_or(Malformed::Bad(part))? };
            // Code may follow, and be patched.
            let is_apart = |own: &Segment| !own.is_executable() && rest.len() as u64 <= own.pages().end() - start;
            let meets_code = layout.segment_at(start).is_some_and(|own| !is_apart(own));
            let room = meets_code.then(|| dynamic.extent_from(start, layout).size as usize);
            Ok(room.and_then(|room| rest.get(..room)).unwrap_or(rest))
        };
        let hash = match (dynamic.gnu_hash, dynamic.sysv_hash) {
            (0, 0) => Some(HashTable::Empty),
            (0, sysv) => HashTable::sysv(records(open_ended(sysv, Part::HashTable)?), dynamic.hash_header),
            (gnu, _) => HashTable::gnu(records(open_ended(gnu, Part::HashTable)?), dynamic.hash_header),
        };
        let symbols: &[Symbol] = records(open_ended(dynamic.symbols, Part::Symbols)?);
        let fits = |hash: &HashTable| !matches!(hash, HashTable::Gnu(it) if it.first_symbol as usize > symbols.len());
        Ok(Tables {
            hash: hash.filter(fits).ok_or(Malformed::Bad(Part::HashTable))?,
            symbols,
            strings: contents.bytes(dynamic.strings).ok_or(Malformed::Bad(Part::Strings))?,
            symbol_versions: records(open_ended(dynamic.symbol_versions, Part::Versions)?),
            version_definitions: open_ended(dynamic.version_definitions, Part::Versions)?,
            version_needs: open_ended(dynamic.version_needs, Part::Versions)?,
            relocations: sized(contents, dynamic.relocations, Part::Relocations)?,
            plt_relocations: sized(contents, dynamic.plt_relocations, Part::Relocations)?,
            packed_relocations: sized(contents, dynamic.packed_relocations, Part::Relocations)?,
        })
    }

    pub fn string(&self, offset: u64) -> Result<&'a [u8], Malformed> {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        let string = until_nul(rest);
        if string.len() < rest.len() { Ok(string) } else { Err(Malformed::Bad(Part::Strings)) }
    }

    /// The GNU hash of each symbol that a lookup can find. Its lowest bit may be wrong.
    pub fn symbol_hashes(&self) -> Cow<'a, [HashWord]> {
        match &self.hash {
            HashTable::Gnu(table) => Cow::Borrowed(table.hashes()),
            _ => self.hashed_symbols().map(|(_, symbol)| bytemuck::cast(gnu_hash(self.name_of(symbol)))).collect(),
        }
    }

    /// Whether the string at `offset` is `expected`, without measuring it first.
    #[inline(always)]
    pub fn string_is(&self, offset: u32, expected: &[u8]) -> bool {
        let candidate = self.strings.get(offset as usize..=offset as usize + expected.len());
        matches!(candidate, Some([string @ .., 0]) if string == expected)
    }

    pub fn symbol(&self, index: u32) -> Result<&'a Symbol, Malformed> {
        self.symbols.get(index as usize).ok_or(Malformed::Bad(Part::Symbols))
    }

    /// The symbol's entry of the version table; `None` in an object that has no such table.
    pub fn version_index(&self, symbol: u32) -> Option<u16> {
        self.symbol_versions.get(symbol as usize).map(Unaligned::get)
    }

    /// The symbol's name, or nothing if it has none that is valid.
    pub fn name_of(&self, symbol: &Symbol) -> &'a [u8] {
        self.string(symbol.st_name.into()).unwrap_or_default()
    }

    /// The symbols that a lookup can reach, with their indices.
    pub fn hashed_symbols(&self) -> impl Iterator<Item = (u32, &'a Symbol)> + use<'a> {
        let range = self.hash.symbols();
        range.clone().zip(self.symbols.iter().skip(range.start as usize))
    }
}
