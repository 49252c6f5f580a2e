//! What ld.so.cache has besides libraries: the release of the ldconfig that wrote it, and the system's tunables.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use super::ld_cache::{HEADER_SIZE, MAGIC, PATH};
use crate::release::Release;
use crate::span::read;
use crate::sys::file::{FileSystem, READ, read_ahead_of};
use crate::sys::view::FileView;
use crate::text::{Text, split_path, until_nul};

/// Where the header says that the list of sections is.
const LIST_OFFSET_FIELD: usize = 32;
const LIST_MAGIC: u32 = 0xeaa4_2174;
const GENERATOR: u32 = 0;
const TUNABLES: u32 = 2;
/// The list, the indices of the glibc-hwcaps names and the generator's banner follow each other, and fit in this.
const LIST_AND_BANNER: usize = 512;

/// The magic number and the version.
const TUNABLES_FORMAT: [u32; 2] = [0x7c3b_a94f, 1 << 24];
const TUNABLES_HEADER_SIZE: usize = 16;
const OVERRIDE_MASK: u32 = 0xc;
const NO_OVERRIDE: u32 = 4;
const NOT_IF_SECURE: u32 = 0x10;
const ONLY_IF_SECURE: u32 = 0x20;
const FILTER_MASK: u32 = 0xff00;
const FILTER_BY_PROGRAM: u32 = 0x100;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Section {
    tag: u32,
    flags: u32,
    offset: u32,
    size: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TunableRecord {
    flags: u32,
    id: u32,
    name: u32,
    value: u32,
    filter: u32,
    /// Padding, and the value as a number.
    rest: [u32; 3],
}

/// A line of /etc/tunables.conf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemTunable {
    pub name: &'static [u8],
    pub value: &'static [u8],
    /// The environment cannot change it.
    pub is_locked: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Extensions {
    /// That of the system's glibc.
    pub release: Option<Release>,
    tunables: Option<Section>,
}

impl Extensions {
    /// This takes no file's status, since the release decides by which system call that is done.
    pub fn read(files: &FileSystem) -> Extensions {
        Extensions::try_read(files).unwrap_or_default()
    }

    fn try_read(files: &FileSystem) -> Option<Extensions> {
        let (file, mut header, mut bytes) = (files.open_with(PATH, READ).ok()?, [0; HEADER_SIZE], [0; LIST_AND_BANNER]);
        rustix::io::read(&file, &mut header)
            .ok()
            .filter(|&length| length == HEADER_SIZE && header.starts_with(MAGIC))?;
        let start = read::<u32>(&header, LIST_OFFSET_FIELD)? as usize;
        let length = read_ahead_of(&file, HEADER_SIZE, start, &mut bytes).ok()?;
        Extensions::parse(&bytes[..length], start)
    }

    /// `bytes` are the file's from `start`, where the list of sections is.
    fn parse(bytes: &[u8], start: usize) -> Option<Extensions> {
        let [_, count] = read::<[u32; 2]>(bytes, 0).filter(|head| head[0] == LIST_MAGIC)?;
        let section = |tag| {
            let mut sections =
                (0..count as usize).map_while(|at| read::<Section>(bytes, 8 + at * size_of::<Section>()));
            sections.find(|section| section.tag == tag)
        };
        let banner = |it: Section| bytes.get((it.offset as usize).checked_sub(start)?..)?.get(..it.size as usize);
        let release = section(GENERATOR).and_then(banner).and_then(Release::in_banner);
        Some(Extensions { release, tunables: section(TUNABLES) })
    }

    /// Those that apply to this process, in their order. `program` gives its path, if that can be trusted.
    pub fn tunables(&self, files: &FileSystem, secure: bool, program: impl Fn() -> Option<Text>) -> Vec<SystemTunable> {
        let read = |section| {
            let view = FileView::whole(&files.open(PATH).ok()?).ok()?;
            select_tunables(view.bytes(), section, secure, &program)
        };
        self.tunables.and_then(read).unwrap_or_default()
    }
}

/// A damaged table counts as none.
#[cold]
fn select_tunables(
    file: &[u8],
    section: Section,
    secure: bool,
    program: &dyn Fn() -> Option<Text>,
) -> Option<Vec<SystemTunable>> {
    let table = file.get(section.offset as usize..)?.get(..section.size as usize)?;
    let [_, _, count] = read::<[u32; 3]>(table, 0).filter(|head| head[..2] == TUNABLES_FORMAT)?;
    let records: &[TunableRecord] = bytemuck::try_cast_slice(table.get(TUNABLES_HEADER_SIZE..)?).ok()?;
    let string = |offset: u32| file.get(offset as usize..).map(until_nul);
    let (program, mut tunables) = (core::cell::LazyCell::new(program), Vec::new());
    // The filter is a whole path, or a file's name.
    let is_program = |filter: &[u8]| program.as_deref().is_some_and(|it| it == filter || split_path(it).1 == filter);
    for record in records {
        let passes_filter = match record.flags & FILTER_MASK {
            0 => true,
            FILTER_BY_PROGRAM => is_program(string(record.filter)?),
            _ => false,
        };
        if passes_filter && record.flags & (if secure { NOT_IF_SECURE } else { ONLY_IF_SECURE }) == 0 {
            let [name, value] = [string(record.name)?, string(record.value)?].map(|text| &*text.to_vec().leak());
            tunables.push(SystemTunable { name, value, is_locked: record.flags & OVERRIDE_MASK == NO_OVERRIDE });
        }
    }
    (records.len() == count as usize).then_some(tunables)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_banner_is_found_behind_other_sections() {
        let banner = b"ldconfig (GNU libc) stable release version 2.44";
        let list = [LIST_MAGIC, 2, TUNABLES, 0, 2000, 48, GENERATOR, 0, 1040, banner.len() as u32];
        let bytes = [bytemuck::cast_slice(&list), &banner[..], b"7"].concat();
        let extensions = Extensions::parse(&bytes, 1000).unwrap();
        assert_eq!((extensions.release, extensions.tunables.unwrap().offset), (Some(Release(44)), 2000));
        assert!(
            (0..bytes.len() - 1)
                .all(|cut| Extensions::parse(&bytes[..cut], 1000).is_none_or(|it| it.release.is_none()))
        );
    }

    #[test]
    fn tunables_are_chosen_by_privilege_and_program() {
        // Each has the strings at 0, "a", and at 2, "1". The filters are "app", "/bin/app" and "bin".
        let strings = b"a\x001\0app\0/bin/app\0bin\0\0\0\0";
        let applies = |flags: u32, filter: u32, secure, program: Option<&str>| {
            let table = [&TUNABLES_FORMAT[..], &[1, 0, flags, 0, 0, 2, filter, 0, 0, 0]].concat();
            let file = [&strings.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect::<Vec<_>>(), &table[..]];
            let section = Section { tag: TUNABLES, flags: 0, offset: strings.len() as u32, size: 48 };
            let chosen =
                select_tunables(bytemuck::cast_slice(&file.concat()), section, secure, &|| program.map(Text::from));
            chosen.unwrap().pop()
        };
        let locked = SystemTunable { name: b"a", value: b"1", is_locked: true };
        assert_eq!(applies(NO_OVERRIDE, 0, true, None), Some(locked));
        let by_privilege = [NOT_IF_SECURE, ONLY_IF_SECURE].map(|flags| applies(flags, 0, true, None).is_some());
        assert_eq!(by_privilege, [false, true]);
        let by_program = [4, 8, 17].map(|filter| applies(FILTER_BY_PROGRAM, filter, false, Some("/bin/app")).is_some());
        assert_eq!(by_program, [true, true, false]);
        assert_eq!(applies(FILTER_BY_PROGRAM, 4, true, None), None);
    }
}
