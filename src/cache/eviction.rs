//! Keeping the user's own folder small, at a cost that no single launch feels.

use rustix::fs::{self, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};

use super::Unusable;
use super::folder::{FileKind, Folder, Listed};
use crate::arch::page_size;
use crate::sort::sort_by_number;
use crate::sys::file::File;
use crate::sys::{Errno, hash_number};

/// This bounds the time that measuring the folder takes.
const MOST_FILES: u64 = 4096;
/// Deleting can take a millisecond for each.
const MOST_EVICTED: usize = 16;
/// A large folder is measured at one recording in this many, which eviction still keeps up with.
const RECORDINGS_BETWEEN_MEASURES: u64 = 4;
/// Up to this size of the folder itself, it has few enough names to be measured each time.
const SMALL_FOLDER: u64 = 8 << 10;
/// A recording must leave this much free, or a twentieth of the file system if that is less.
const RESERVE: u64 = 1 << 30;
/// An unfinished file this old was left by a process that was killed.
const ABANDONED_AFTER: i64 = 60_000_000_000;

/// What a folder's file system allows.
#[derive(Clone, Copy)]
pub struct Budget {
    pub limit: u64,
    spare: u64,
}

impl Budget {
    pub fn of(folder: &Folder) -> Result<Budget, Errno> {
        let file_system = folder.file_system()?;
        let bytes = |blocks: u64| blocks.saturating_mul(file_system.f_frsize as u64);
        Ok(match bytes(file_system.f_blocks) {
            // A file system in memory need not have a size.
            0 => Budget { limit: folder.limit(), spare: u64::MAX },
            size => Budget {
                limit: folder.limit().min(size / 10),
                spare: bytes(file_system.f_bavail).saturating_sub(RESERVE.min(size / 20)),
            },
        })
    }

    pub fn allows(self, size: u64) -> Result<(), Errno> {
        match size {
            _ if size >= self.spare => Err(Errno::NOSPC),
            _ if size > self.limit / 2 => Err(Errno::FBIG),
            _ => Ok(()),
        }
    }

    /// Evicts a few files if the folder is nearly full. Fails if `size` more bytes still do not fit.
    /// Only their last use counts: to see whether their programs exist, a launch would touch others' file systems.
    pub(super) fn make_room(self, folder: &Folder, size: u64, now: i64) -> Result<(), Unusable> {
        self.allows(size)?;
        let random = hash_number(now as u64) >> 8;
        // The last eighth of the limit is for what is recorded between two measures.
        let may_wait = size < self.limit / 512 && folder.status()?.stamp.size > SMALL_FOLDER;
        if may_wait && !random.is_multiple_of(RECORDINGS_BETWEEN_MEASURES) {
            return Ok(());
        }
        let mut files = folder.list()?;
        let mut taken = Taken { bytes: size.next_multiple_of(page_size()), files: 1 + files.len() as u64, evicted: 0 };
        taken.bytes = files.iter().map(room_of).fold(taken.bytes, u64::saturating_add);
        for file in files.iter().filter(|file| is_abandoned(file, now)).take(MOST_EVICTED) {
            taken.evict(folder, file);
        }
        files.retain(|file| matches!(file.kind, FileKind::Recording(_) | FileKind::Memo));
        sort_by_number(&mut files, |file| file.status.stamp.modified);
        sort_by_number(&mut files, |file| file.status.accessed);
        for file in &files {
            if taken.evicted >= MOST_EVICTED || taken.fits(self.limit, 7) {
                break;
            }
            taken.evict(folder, file);
        }
        if taken.fits(self.limit, 8) { Ok(()) } else { Err(Unusable::Full) }
    }
}

struct Taken {
    bytes: u64,
    files: u64,
    evicted: usize,
}

impl Taken {
    fn fits(&self, limit: u64, eighths: u64) -> bool {
        self.bytes <= limit / 8 * eighths && self.files <= MOST_FILES / 8 * eighths
    }

    fn evict(&mut self, folder: &Folder, file: &Listed) {
        if folder.remove(&file.name).is_ok() {
            (self.bytes, self.files) = (self.bytes.saturating_sub(room_of(file)), self.files.saturating_sub(1));
            self.evicted += 1;
        }
    }
}

/// A file takes whole pages in tmpfs, and most other file systems have blocks of a page or less.
fn room_of(file: &Listed) -> u64 {
    file.status.stamp.size.next_multiple_of(page_size())
}

pub fn is_abandoned(file: &Listed, now: i64) -> bool {
    file.kind == FileKind::Unfinished && now.saturating_sub(file.status.stamp.modified) > ABANDONED_AFTER
}

/// Sets the time of access, which orders eviction. Mounts differ in when they would, so reading never does.
pub fn note_use(file: &File) {
    let time = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
    // A cache that cannot be written is not evicted from either.
    let _ = fs::futimens(file, &Timestamps { last_access: time(UTIME_NOW), last_modification: time(UTIME_OMIT) });
}
