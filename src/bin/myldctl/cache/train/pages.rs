//! Which pages of its files a process has mapped.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use myld::arch::page_size;
use myld::elf::Span;
use myld::sys::maps::MappedFile;

use crate::paths::path_of;

/// The bits of an entry of /proc/PID/pagemap for a page in memory and for one in swap.
const PRESENT: u64 = 3 << 62;
const ENTRIES_AT_ONCE: u64 = 1 << 16;

fn present_parts(region: &MappedFile, page_map: &File) -> io::Result<Vec<Span>> {
    let (size, mut parts) = (page_size(), Vec::new());
    let pages = region.addresses.start / size..region.addresses.end / size;
    for first in pages.clone().step_by(ENTRIES_AT_ONCE as usize) {
        let mut entries = vec![0u64; ENTRIES_AT_ONCE.min(pages.end - first) as usize];
        page_map.read_exact_at(bytemuck::cast_slice_mut(&mut entries), first * size_of::<u64>() as u64)?;
        let present = (first - pages.start..).zip(entries).filter(|(_, entry)| entry & PRESENT != 0);
        parts.extend(present.map(|(page, _)| Span { start: region.offset + page * size, size }));
    }
    Ok(parts)
}

/// The pages that a process has of one file.
pub struct Mapped<'a> {
    pub path: &'a [u8],
    pub size: u64,
    pub parts: Vec<Span>,
    /// It is a program or a library.
    pub has_code: bool,
}

/// Shows `note` what is mapped at these addresses.
pub fn each(process: i32, addresses: Range<u64>, mut note: impl FnMut(Mapped)) -> io::Result<()> {
    let maps = fs::read(format!("/proc/{process}/maps"))?;
    let regions: Vec<_> = maps.split(|&byte| byte == b'\n').filter_map(MappedFile::parse).collect();
    let objects: HashSet<_> = regions.iter().filter(|region| region.is_code).map(MappedFile::path).collect();
    let page_map = File::open(format!("/proc/{process}/pagemap"))?;
    let overlaps = |it: &&MappedFile| it.addresses.start < addresses.end && addresses.start < it.addresses.end;
    for region in regions.iter().filter(overlaps) {
        let path = &region.path();
        if let Some(file) = fs::metadata(path_of(path)).ok().filter(|file| file.is_file()) {
            let parts = present_parts(region, &page_map)?;
            note(Mapped { path, size: file.len(), parts, has_code: objects.contains(path) });
        }
    }
    Ok(())
}
