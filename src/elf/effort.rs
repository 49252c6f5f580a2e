//! A bound on the work that a file's tables can cause.
//!
//! Names may overlap and hash chains may be of any length, so a small file could ask for quadratic work. One that is
//! to run can waste time anyway; one that is only inspected must pass this check.

use super::dynamic::{DT_AUXILIARY, DT_FILTER, DT_NEEDED};
use super::relocations::symbol_of;
use super::versions::Versions;
use super::{DynamicEntry, Malformed, Part, Tables};
use crate::limits;

#[cold]
pub fn check(
    tables: &Tables,
    entries: impl Iterator<Item = DynamicEntry>,
    versions: &Versions,
) -> Result<(), Malformed> {
    if tables.hash.has_chain_longer_than(limits::HASH_CHAIN) {
        return Err(Malformed::TooLarge(Part::HashTable));
    }
    // With a NUL in every chunk, no name is longer than usual.
    if tables.strings.chunks_exact(limits::USUAL_NAME / 2).all(|chunk| chunk.contains(&0)) {
        return Ok(());
    }
    let length = |offset: u64| tables.string(offset).map_or(tables.strings.len(), <[u8]>::len);
    let mut excesses =
        uses_of_strings(tables, entries, versions).map(|offset| length(offset).saturating_sub(limits::USUAL_NAME));
    let left = excesses.try_fold(limits::LONG_NAME_USES * tables.strings.len(), usize::checked_sub);
    left.map(drop).ok_or(Malformed::TooLarge(Part::Strings))
}

/// The offset of each string that a load would read, as often as it would.
fn uses_of_strings<'a>(
    tables: &'a Tables,
    entries: impl Iterator<Item = DynamicEntry>,
    versions: &'a Versions,
) -> impl Iterator<Item = u64> {
    let libraries = entries.filter(|entry| [DT_NEEDED, DT_FILTER, DT_AUXILIARY].contains(&{ entry.d_tag }));
    let referenced = [tables.relocations, tables.plt_relocations].into_iter().flat_map(|relocations| {
        relocations.chunk_by(|one, next| one.r_info == next.r_info).map(|run| symbol_of(&run[0]))
    });
    let symbols = referenced.chain(tables.hashed_symbols().map(|(index, _)| index)).flat_map(|index| {
        let version = tables.version_index(index).and_then(|version| versions.get(version));
        [tables.symbol(index).ok().map(|symbol| symbol.st_name), version.map(|version| version.name)]
    });
    let versions = versions.defined.iter().chain(&versions.needed).flat_map(|version| [version.name, version.file]);
    libraries.map(|entry| entry.d_val).chain(symbols.flatten().chain(versions).map(u64::from))
}
