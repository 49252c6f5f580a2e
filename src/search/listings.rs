//! Reading each folder of a long search path once, in place of looking in it for every library.
//!
//! A listing only ever says that a name is absent. Whatever it cannot rule out is looked up as usual.

use alloc::vec::Vec;

use rustix::fs::{self, OFlags, RawDir};

use super::subfolders::MOST_KEPT;
use crate::limits;
use crate::sys::file::{FileSystem, READ, SECOND, Stamp, TWO_TICKS, status_of};
use crate::sys::magic::{GPFS, LUSTRE, NFS, SQUASHFS, is_local, stamps_folders};
use crate::sys::process::clock;
use crate::sys::{Errno, Table, hash_bytes, sandbox};
use crate::text::{Text, split_path};

/// A larger folder takes longer to read than to look in. Not every file system's size tells, so entries count too.
const MOST_BYTES: u64 = 32 << 10;
const MOST_ENTRIES: usize = 1024;
/// Reading a folder takes about as many system calls as this many look-ups.
const COST_OF_READING: u32 = 8;

/// The names in one folder.
#[derive(Default)]
pub struct FolderListing {
    /// Sorted.
    hashes: Vec<u32>,
    /// Only where it is sure to change with them.
    stamp: Option<Stamp>,
}

impl FolderListing {
    /// `None` if each name has to be looked up. A folder that is not there has no names.
    #[inline(never)]
    pub fn read(files: &FileSystem, folder: &[u8]) -> Option<FolderListing> {
        if !sandbox::allows_extra_calls() {
            return None;
        }
        let Ok(opened) = files.open_with(folder, READ | OFlags::DIRECTORY) else {
            return (files.status(folder).err() == Some(Errno::NOENT)).then(FolderListing::default);
        };
        let now = clock(libc::CLOCK_REALTIME);
        let (stamp, kind) = (status_of(&opened).ok()?.stamp, fs::fstatfs(&opened).ok()?.f_type as u32);
        // Others, such as autofs and FUSE, may open names that they do not list.
        let lists_all = is_local(kind) || [NFS, LUSTRE, GPFS, SQUASHFS].contains(&kind);
        if !lists_all || stamp.size > MOST_BYTES || is_unsettled(&stamp, now) {
            return None;
        }
        let (mut buffer, mut hashes) = (Text::with_capacity(4096), Vec::new());
        let mut entries = RawDir::new(&opened, buffer.spare_capacity_mut());
        while let Some(entry) = entries.next() {
            let hash = caseless_hash(entry.ok()?.file_name().to_bytes()).filter(|_| hashes.len() < MOST_ENTRIES)?;
            hashes.insert(hashes.partition_point(|&other| other < hash), hash);
        }
        // A file that is replaced meanwhile is there at every moment, yet its entry may move past the reader.
        let is_whole = status_of(&opened).ok()?.stamp == stamp;
        is_whole
            .then_some(FolderListing { hashes, stamp: (stamps_folders(kind) && stamp.changed < now).then_some(stamp) })
    }

    /// Whether a look-up of `name` is sure to give ENOENT.
    pub fn lacks(&self, name: &[u8]) -> bool {
        // File servers hide names such as `.snapshot`.
        let would_be_listed = (1..=limits::FILE_NAME).contains(&name.len()) && !name.starts_with(b".");
        would_be_listed && caseless_hash(name).is_some_and(|hash| self.hashes.binary_search(&hash).is_err())
    }
}

/// Whether the folder may change again and keep its stamp. Some file systems have whole seconds.
fn is_unsettled(stamp: &Stamp, now: i64) -> bool {
    let step = if stamp.changed % SECOND == 0 { SECOND + TWO_TICKS } else { TWO_TICKS };
    now.abs_diff(stamp.changed) < step as u64
}

/// The folder may ignore case. Beyond ASCII, only its file system knows which names are the same.
fn caseless_hash(name: &[u8]) -> Option<u32> {
    name.is_ascii().then(|| hash_bytes(&name.to_ascii_lowercase()) as u32)
}

/// The listings of a process's searches.
#[derive(Default)]
pub struct Listings {
    /// Until a search has gone far, no folder is read.
    pub is_path_long: bool,
    folders: Table<ListedFolder>,
}

struct ListedFolder {
    path: Text,
    knowledge: FolderKnowledge,
}

enum FolderKnowledge {
    /// It is read after this many more look-ups in one load.
    Unread(u32),
    Current(FolderListing),
    /// From an earlier load. It holds if the folder has kept its stamp.
    Earlier(FolderListing),
    Unlistable,
}

impl Listings {
    /// Whether a look-up of `path` is sure to give ENOENT.
    pub fn rule_out(&mut self, files: &FileSystem, path: &[u8]) -> bool {
        self.is_path_long && path.len() < limits::PATH && self.consult(files, path)
    }

    #[inline(never)]
    fn consult(&mut self, files: &FileSystem, path: &[u8]) -> bool {
        let (folder, name) = split_path(path);
        let entry = self.folders.entry(hash_bytes(folder), |it| it.path == folder, |it| hash_bytes(&it.path));
        let unread = || ListedFolder { path: folder.to_vec(), knowledge: FolderKnowledge::Unread(0) };
        let knowledge = &mut entry.or_insert_with(unread).into_mut().knowledge;
        *knowledge = match core::mem::replace(knowledge, FolderKnowledge::Unlistable) {
            FolderKnowledge::Unread(0) if sandbox::allows_extra_calls() => {
                FolderListing::read(files, folder).map_or(FolderKnowledge::Unlistable, FolderKnowledge::Current)
            }
            FolderKnowledge::Unread(left) => FolderKnowledge::Unread(left.saturating_sub(1)),
            FolderKnowledge::Earlier(listing) if listing.lacks(name) => match files.status(folder) {
                Ok(status) if listing.stamp == Some(status.stamp) => FolderKnowledge::Current(listing),
                _ => FolderKnowledge::Unread(COST_OF_READING),
            },
            unchanged => unchanged,
        };
        matches!(knowledge, FolderKnowledge::Current(listing) if listing.lacks(name))
    }

    /// What holds for later loads too.
    pub fn lasting(mut self) -> Listings {
        if self.folders.len() > MOST_KEPT {
            return Listings::default();
        }
        for ListedFolder { knowledge, .. } in &mut self.folders {
            *knowledge = match core::mem::replace(knowledge, FolderKnowledge::Unlistable) {
                FolderKnowledge::Current(listing) if listing.stamp.is_some() => FolderKnowledge::Earlier(listing),
                FolderKnowledge::Current(_) | FolderKnowledge::Unread(_) => FolderKnowledge::Unread(COST_OF_READING),
                unchanged => unchanged,
            };
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_a_file_system_might_still_open_is_not_ruled_out() {
        let listing = FolderListing { hashes: Vec::from_iter(caseless_hash(b"LibK.so")), stamp: None };
        assert!(listing.lacks(b"libz.so"));
        for name in ["LibK.so", "libk.SO", "lib\u{212a}.so", ".snapshot", "", &"x".repeat(limits::FILE_NAME + 1)] {
            assert!(!listing.lacks(name.as_bytes()), "{name}");
        }
    }

    #[test]
    fn a_stamp_in_whole_seconds_takes_a_second_to_settle() {
        let is_unsettled_after = |changed, wait| is_unsettled(&Stamp { changed, ..Stamp::default() }, changed + wait);
        assert!(is_unsettled_after(5 * SECOND + 1, SECOND / 100) && !is_unsettled_after(5 * SECOND + 1, SECOND / 10));
        assert!(is_unsettled_after(5 * SECOND, SECOND) && !is_unsettled_after(5 * SECOND, 2 * SECOND));
    }
}
