//! Which pages of its programs and libraries a process has mapped.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use myld::arch::page_size;
use myld::cache::UsedFiles;
use myld::elf::Span;

/// The bits of an entry of /proc/PID/pagemap for a page in memory and for one in swap.
const PRESENT: u64 = 3 << 62;
const ENTRIES_AT_ONCE: u64 = 1 << 16;

/// A line of /proc/PID/maps.
#[derive(Debug, PartialEq)]
struct Region<'a> {
    addresses: Range<u64>,
    is_code: bool,
    offset: u64,
    path: &'a [u8],
}

impl Region<'_> {
    /// `None` unless a file is behind it.
    fn parse(line: &[u8]) -> Option<Region<'_>> {
        let fields: Vec<&[u8]> = line.splitn(6, |&byte| byte == b' ').collect();
        let [addresses, permissions, offset, _, _, path] = fields[..] else { return None };
        let number = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let (start, end) = str::from_utf8(addresses).ok()?.split_once('-')?;
        Some(Region {
            addresses: number(start)?..number(end)?,
            is_code: permissions.contains(&b'x'),
            offset: number(str::from_utf8(offset).ok()?)?,
            path: Some(path.trim_ascii_start()).filter(|path| path.starts_with(b"/"))?,
        })
    }

    fn present_parts(&self, page_map: &File) -> io::Result<Vec<Span>> {
        let (size, mut parts) = (page_size(), Vec::new());
        let pages = self.addresses.start / size..self.addresses.end / size;
        for first in pages.clone().step_by(ENTRIES_AT_ONCE as usize) {
            let mut entries = vec![0u64; ENTRIES_AT_ONCE.min(pages.end - first) as usize];
            page_map.read_exact_at(bytemuck::cast_slice_mut(&mut entries), first * size_of::<u64>() as u64)?;
            let present = (first - pages.start..).zip(entries).filter(|(_, entry)| entry & PRESENT != 0);
            parts.extend(present.map(|(page, _)| Span { start: self.offset + page * size, size }));
        }
        Ok(parts)
    }
}

/// Adds what is mapped at these addresses. Files without code are left out: they are mostly one run's input.
pub fn note(process: i32, addresses: Range<u64>, used: &mut UsedFiles) -> io::Result<()> {
    let maps = fs::read(format!("/proc/{process}/maps"))?;
    let regions: Vec<Region> = maps.split(|&byte| byte == b'\n').filter_map(Region::parse).collect();
    let objects: HashSet<&[u8]> = regions.iter().filter(|region| region.is_code).map(|region| region.path).collect();
    let page_map = File::open(format!("/proc/{process}/pagemap"))?;
    let overlaps = |region: &&Region| region.addresses.start < addresses.end && addresses.start < region.addresses.end;
    for region in regions.iter().filter(overlaps).filter(|region| objects.contains(region.path)) {
        if let Some(file) = fs::metadata(OsStr::from_bytes(region.path)).ok().filter(|file| file.is_file()) {
            used.add(region.path, file.len(), region.present_parts(&page_map)?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_have_spaces_and_only_files_count() {
        let region = Region::parse(b"1000-3000 r-xp 0000a000 fe:00 12      /a b/libx.so");
        assert_eq!(
            region,
            Some(Region { addresses: 0x1000..0x3000, is_code: true, offset: 0xa000, path: b"/a b/libx.so" })
        );
        assert_eq!(Region::parse(b"1000-3000 rw-p 00000000 00:00 0       [heap]"), None);
        assert_eq!(Region::parse(b"1000-3000 rw-p 00000000 00:00 0"), None);
    }
}
