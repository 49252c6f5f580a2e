//! Symbol versions: those that an object defines, and those that it needs from others.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::{Malformed, Part, Tables, read};
use crate::limits;
use crate::text::until_nul;

/// In a version index: the symbol is not the default one of its name.
pub const HIDDEN: u16 = 0x8000;
const REVISION: u16 = 1;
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

fn definitions(tables: &Tables) -> Result<Vec<Version>, Malformed> {
    let (bytes, mut defined) = (tables.version_definitions, Vec::new());
    walk(bytes, 0, |Verdef { revision, flags, index, hash, names, next, .. }, offset| {
        if revision != REVISION {
            return Err(BAD);
        }
        let name = read(bytes, offset + names as usize).ok_or(BAD)?;
        let name_length = name_length(tables, name)?;
        add(&mut defined, Version { hash, name, name_length, file: 0, index: index & !HIDDEN, flags })?;
        Ok(next)
    })?;
    Ok(defined)
}

fn needs(tables: &Tables) -> Result<Vec<Version>, Malformed> {
    let (bytes, mut needed) = (tables.version_needs, Vec::new());
    walk(bytes, 0, |Verneed { revision, file, versions, next, .. }, offset| {
        if revision != REVISION {
            return Err(BAD);
        }
        walk(bytes, offset + versions as usize, |Vernaux { hash, flags, index, name, next }, _| {
            add(&mut needed, Version { hash, name, name_length: name_length(tables, name)?, file, index, flags })?;
            Ok(next)
        })?;
        Ok(next)
    })?;
    Ok(needed)
}

/// A name that the table does not hold only counts once it is used, so it gets a length that no table has.
fn name_length(tables: &Tables, name: u32) -> Result<u32, Malformed> {
    let rest = tables.strings.get(name as usize..).unwrap_or_default();
    let length = until_nul(&rest[..rest.len().min(limits::VERSION_NAME)]).len();
    if length == limits::VERSION_NAME {
        return Err(Malformed::TooLarge(Part::Versions));
    }
    Ok(if length < rest.len() { length as u32 } else { u32::MAX })
}

impl Versions {
    pub fn parse(tables: &Tables) -> Result<Versions, Malformed> {
        let (defined, needed) = (definitions(tables)?, needs(tables)?);
        let named = || needed.iter().chain(&defined).filter(|version| !version.is_base());
        let slot = |version: &Version| usize::from(version.index & !HIDDEN);
        let mut by_index = alloc::vec![Version::default(); named().map(slot).max().map_or(0, |last| last + 1)];
        for version in named() {
            by_index[slot(version)] = *version;
        }
        Ok(Versions { defined, needed, by_index })
    }

    /// The version that an entry of the symbol version table stands for.
    pub fn get(&self, index: u16) -> Option<&Version> {
        self.by_index.get(usize::from(index & !HIDDEN)).filter(|version| version.hash != 0)
    }
}
