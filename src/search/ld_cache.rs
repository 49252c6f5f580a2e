//! /etc/ld.so.cache: ldconfig's sorted table from names to paths.

use core::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

use super::Hwcaps;
use crate::arch;
use crate::elf::read;
use crate::text::{split_path, until_nul};

pub const PATH: &[u8] = b"/etc/ld.so.cache";

pub(super) const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
/// Until glibc 2.32, a table for libc5 came first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
pub(super) const HEADER_SIZE: usize = 48;
/// In the upper half of `hwcap`: the lower half selects a glibc-hwcaps name. The low bits are an ISA level.
const NAMED_HWCAPS: u32 = 1 << 30;
const ISA_LEVEL_MASK: u32 = (1 << 10) - 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LibraryEntry {
    flags: u32,
    name: u32,
    path: u32,
    os_version: u32,
    hwcap: [u32; 2],
}

pub struct LdCache<'a> {
    /// From the header on; string offsets count from there.
    bytes: &'a [u8],
    entries: &'a [LibraryEntry],
}

impl<'a> LdCache<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        if bytes.starts_with(OLD_MAGIC) {
            let old_entries = read::<u32>(bytes, 12)? as usize;
            bytes = bytes.get((16 + 12 * old_entries).next_multiple_of(8)..)?;
        }
        let count = read::<u32>(bytes.strip_prefix(MAGIC)?, 0)? as usize;
        let entries =
            bytemuck::try_cast_slice(bytes.get(HEADER_SIZE..)?.get(..count * size_of::<LibraryEntry>())?).ok()?;
        Some(LdCache { bytes, entries })
    }

    /// The path of the best copy that this processor can run.
    pub fn lookup(&self, name: &[u8], hwcaps: &Hwcaps) -> Option<&'a [u8]> {
        let order = |entry: &LibraryEntry| compare_names(self.string(entry.name), name);
        let first = self.entries.partition_point(|entry| order(entry).is_gt());
        let copies = self.entries[first..].iter().take_while(|entry| order(entry).is_eq());
        let ranked = copies.filter_map(|entry| Some((self.rank(entry, hwcaps)?, entry)));
        ranked.min_by_key(|&(rank, _)| rank).map(|(_, entry)| self.string(entry.path))
    }

    /// Each library's name and path.
    pub fn libraries(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let ours = self.entries.iter().filter(|entry| entry.flags == arch::machine().ld_cache_flags);
        ours.map(|entry| (self.string(entry.name), self.string(entry.path)))
    }

    /// Lower is better. A copy's hwcaps are the names of the folders that it lies in, so its path tells them.
    fn rank(&self, entry: &LibraryEntry, hwcaps: &Hwcaps) -> Option<usize> {
        let [low, high] = entry.hwcap;
        let folder = split_path(self.string(entry.path)).0;
        if entry.flags != arch::machine().ld_cache_flags {
            None
        } else if high & !ISA_LEVEL_MASK == NAMED_HWCAPS {
            let can_run = hwcaps.isa_levels.checked_shr(high & ISA_LEVEL_MASK).is_some_and(|bits| bits & 1 != 0);
            if can_run { hwcaps.names().position(|name| name == split_path(folder).1) } else { None }
        } else {
            // Each bit stands for one legacy subfolder.
            let depth = (low.count_ones() + high.count_ones()) as usize;
            let mut names = folder.rsplit(|&byte| byte == b'/').take(depth);
            names.all(|name| hwcaps.legacy_names().any(|supported| supported == name)).then_some(usize::MAX)
        }
    }

    fn string(&self, offset: u32) -> &'a [u8] {
        until_nul(self.bytes.get(offset as usize..).unwrap_or_default())
    }
}

/// ldconfig's order: runs of digits count as numbers and come after all else, and other bytes as C's `char`.
pub fn compare_names(left: &[u8], right: &[u8]) -> Ordering {
    fn keys(mut rest: &[u8]) -> impl Iterator<Item = (bool, i32)> {
        let pieces = core::iter::from_fn(move || {
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let piece = rest.split_off(..digits.max(1))?;
            let number =
                || piece.iter().fold(0i32, |sum, digit| sum.wrapping_mul(10).wrapping_add((digit - b'0').into()));
            let byte = if arch::machine().has_signed_char { piece[0].cast_signed().into() } else { piece[0].into() };
            Some(if digits > 0 { (true, number()) } else { (false, byte) })
        });
        pieces.chain([(false, 0)])
    }
    // Neighbours in the table begin alike, if only with "lib".
    let shared = left.iter().zip(right).take_while(|(one, other)| one == other && !one.is_ascii_digit()).count();
    keys(&left[shared..]).cmp(keys(&right[shared..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(libraries: &[(&str, &str, [u32; 2])]) -> Vec<u32> {
        let mut strings = Vec::new();
        let mut bytes = [MAGIC, &(libraries.len() as u32).to_le_bytes(), &[0; 24]].concat();
        for &(name, path, hwcap) in libraries {
            let [name, path] = [name, path].map(|string| {
                strings.extend(string.bytes().chain([0]));
                (HEADER_SIZE + 24 * libraries.len() + strings.len() - string.len() - 1) as u32
            });
            bytes.extend(bytemuck::bytes_of(&LibraryEntry {
                flags: arch::machine().ld_cache_flags,
                name,
                path,
                os_version: 0,
                hwcap,
            }));
        }
        bytes.extend(strings.into_iter().chain([0; 4]));
        bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
    }

    #[test]
    fn the_best_runnable_copy_wins() {
        let words = table(&[
            ("libz.so.10", "/lib/libz.so.10", [0, 0]),
            ("libz.so.9", "/lib/glibc-hwcaps/x86-64-v2/libz.so.9", [0, NAMED_HWCAPS]),
            ("libz.so.9", "/lib/glibc-hwcaps/x86-64-v3/libz.so.9", [1, NAMED_HWCAPS]),
            ("libz.so.9", "/lib/haswell/libz.so.9", [0, 1 << 18]),
            ("libz.so.9", "/lib/libz.so.9", [0, 0]),
            ("liba.so", "/lib/liba.so", [0, 0]),
        ]);
        let cache = LdCache::parse(bytemuck::cast_slice(&words)).unwrap();
        let find = |name: &str, folders: &str| {
            let hwcaps = Hwcaps { prepend: folders.as_bytes(), isa_levels: 1, ..Hwcaps::default() };
            let path = cache.lookup(name.as_bytes(), &hwcaps);
            path.map(|path| str::from_utf8(path).unwrap())
        };
        let best_first = "x86-64-v4:x86-64-v3:x86-64-v2";
        assert_eq!(find("libz.so.9", best_first), Some("/lib/glibc-hwcaps/x86-64-v3/libz.so.9"));
        assert_eq!(find("libz.so.9", ""), Some("/lib/libz.so.9"));
        assert_eq!(
            [find("libz.so.10", ""), find("liba.so", ""), find("libz.so", "")],
            [Some("/lib/libz.so.10"), Some("/lib/liba.so"), None]
        );
    }
}
