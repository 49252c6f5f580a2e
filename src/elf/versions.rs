//! Symbol versions: those that an object defines, and those that it needs from others.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::{Malformed, Part, Tables, read};
use crate::limits;

/// In a version index: the symbol is not the default one of its name.
pub const HIDDEN: u16 = 0x8000;
const FLAG_BASE: u16 = 1;
const FLAG_WEAK: u16 = 2;
const BAD: Malformed = Malformed::Bad(Part::Versions);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Verdef {
    revision: u16,
    flags: u16,
    index: u16,
    count: u16,
    hash: u32,
    names: u32,
    next: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Verneed {
    revision: u16,
    count: u16,
    file: u32,
    versions: u32,
    next: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Vernaux {
    hash: u32,
    flags: u16,
    index: u16,
    name: u32,
    next: u32,
}

/// One version that an object defines or needs. Names are offsets into its string table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version {
    /// Zero in the entry for an index that stands for no version.
    pub hash: u32,
    pub name: u32,
    name_length: u32,
    /// The library that is to define it; zero for the object's own versions.
    pub file: u32,
    /// With the `HIDDEN` bit.
    pub index: u16,
    flags: u16,
}

impl Version {
    #[inline]
    pub fn name_in<'a>(&self, tables: &Tables<'a>) -> Option<&'a [u8]> {
        tables.strings.get(self.name as usize..)?.get(..self.name_length as usize)
    }

    pub fn is_weak(&self) -> bool {
        self.flags & FLAG_WEAK != 0
    }

    /// The definition that only names the file itself.
    pub fn is_base(&self) -> bool {
        self.file == 0 && self.flags & FLAG_BASE != 0
    }
}

#[derive(Default)]
pub struct Versions {
    pub defined: Vec<Version>,
    pub needed: Vec<Version>,
    by_index: Vec<Version>,
}

/// Visits a list of records that each hold the distance to the next. Distances are unsigned, so it ends.
fn walk<T: Pod>(
    bytes: &[u8],
    mut offset: usize,
    mut visit: impl FnMut(T, usize) -> Result<u32, Malformed>,
) -> Result<(), Malformed> {
    if bytes.is_empty() {
        return Ok(());
    }
    loop {
        match visit(read(bytes, offset).ok_or(BAD)?, offset)? {
            0 => return Ok(()),
            distance => offset += distance as usize,
        }
    }
}

fn add(list: &mut Vec<Version>, version: Version) -> Result<(), Malformed> {
    list.push(version);
    if list.len() <= limits::VERSIONS { Ok(()) } else { Err(Malformed::TooLarge(Part::Versions)) }
}

impl Versions {
    pub fn parse(tables: &Tables) -> Result<Versions, Malformed> {
        let (mut defined, mut needed) = (Vec::new(), Vec::new());
        let length_of = |name: u32| tables.string(name.into()).map_or(u32::MAX, |name| name.len() as u32);
        walk(tables.version_definitions, 0, |Verdef { revision, flags, index, hash, names, next, .. }, offset| {
            let name =
                read(tables.version_definitions, offset + names as usize).filter(|_| revision == 1).ok_or(BAD)?;
            add(
                &mut defined,
                Version { hash, name, name_length: length_of(name), file: 0, index: index & !HIDDEN, flags },
            )
            .map(|()| next)
        })?;
        walk(tables.version_needs, 0, |Verneed { revision, file, versions, next, .. }, offset| {
            if revision != 1 {
                return Err(BAD);
            }
            walk(tables.version_needs, offset + versions as usize, |Vernaux { hash, flags, index, name, next }, _| {
                add(&mut needed, Version { hash, name, name_length: length_of(name), file, index, flags })
                    .map(|()| next)
            })?;
            Ok(next)
        })?;

        let named = || needed.iter().chain(&defined).filter(|version| !version.is_base());
        let slot = |version: &Version| usize::from(version.index & !HIDDEN);
        let mut by_index = alloc::vec![Version::default(); named().map(slot).max().map_or(0, |last| last + 1)];
        named().for_each(|version| by_index[slot(version)] = *version);
        Ok(Versions { defined, needed, by_index })
    }

    /// The version that an entry of the symbol version table stands for.
    pub fn get(&self, index: u16) -> Option<&Version> {
        self.by_index.get(usize::from(index & !HIDDEN)).filter(|version| version.hash != 0)
    }
}
