//! Looking at the host's files, and giving it copies of the bundle's.

use alloc::vec;
use alloc::vec::Vec;
use core::iter::successors;

use rustix::fs::{self, CWD, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::retry_on_intr;

use super::parent;
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, READ, Status, names_in};
use crate::sys::process::thread_id;
use crate::text;
use crate::text::{Text, split_path};

const FILES: FileSystem = FileSystem::OWN;

pub fn has(path: &[u8]) -> bool {
    fs::lstat(path).is_ok()
}

pub fn is_folder(path: &[u8]) -> bool {
    FILES.status(path).is_ok_and(|status| status.kind == FileType::Directory)
}

/// Whether there is a regular file at `path`, with another size or time than `copy`.
pub fn may_differ(path: &[u8], copy: &[u8]) -> bool {
    let outline = |status: Status| (status.stamp.size, status.stamp.modified);
    let own = FILES.link_status(path).ok().filter(|status| status.kind == FileType::RegularFile);
    own.is_some_and(|own| FILES.status(copy).map(outline) != Ok(outline(own)))
}

/// Whether the two files have other bytes, or one cannot be read.
pub fn differs(path: &[u8], copy: &[u8]) -> bool {
    const PIECE: usize = 1 << 16;
    let (Ok(own), Ok(copy)) = (FILES.open(path), FILES.open(copy)) else { return true };
    let (size, mut ours, mut theirs) = (own.status.stamp.size, vec![0; PIECE], vec![0; PIECE]);
    let is_same = |at| own.read_at(&mut ours, at).is_ok() && copy.read_at(&mut theirs, at).is_ok() && ours == theirs;
    size != copy.status.stamp.size || !(0..size).step_by(PIECE).all(is_same)
}

pub fn nearest(path: &[u8]) -> &[u8] {
    successors(Some(path), |path| parent(path)).find(|path| has(path)).unwrap_or(b"/")
}

/// With `.` and `..`. A link has none.
pub fn names(folder: &[u8]) -> Vec<Text> {
    FILES.open_with(folder, READ | OFlags::DIRECTORY | OFlags::NOFOLLOW).and_then(names_in).unwrap_or_default()
}

/// The paths that the entries of `folder` have when it is seen at `seen_at`.
pub fn entries(folder: &[u8], seen_at: &[u8]) -> impl Iterator<Item = Text> + use<> {
    let names = names(folder).into_iter().filter(|name| name != b"." && name != b"..");
    names.map(|name| text![seen_at, "/", name]).collect::<Vec<_>>().into_iter()
}

pub fn link(path: &[u8], target: &[u8]) -> Result<(), Errno> {
    unless_present(fs::symlink(target, path))
}

/// Copies a file whole or not at all, or a folder without its entries.
pub fn copy(from: &[u8], to: &[u8]) -> Result<(), Errno> {
    let source = FILES.open(from)?;
    // The bundle may have been made read-only.
    let mode = source.status.permissions & (Mode::RWXU | Mode::RWXG | Mode::RWXO) | Mode::WUSR;
    if source.status.kind == FileType::Directory {
        return unless_present(fs::mkdir(to, mode));
    }
    let draft = text![split_path(to).0, "/.myld-draft-", u64::from(thread_id())];
    let _ = fs::unlink(&draft[..]);
    let placed = write(&source, &draft, mode).and_then(|()| {
        match fs::renameat_with(CWD, &draft[..], CWD, to, RenameFlags::NOREPLACE) {
            // NFS cannot rename that way.
            Err(Errno::INVAL) => fs::link(&draft[..], to),
            renamed => renamed,
        }
    });
    let _ = fs::unlink(&draft[..]);
    unless_present(placed)
}

fn write(source: &File, path: &[u8], mode: Mode) -> Result<(), Errno> {
    let file = fs::open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, mode)?;
    while retry_on_intr(|| fs::sendfile(&file, source, None, 1 << 30))? > 0 {}
    // A file that is only renamed, or given another mode, keeps its time.
    let (status, last_access) = (fs::fstat(source)?, Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT });
    let last_modification = Timespec { tv_sec: status.st_mtime, tv_nsec: status.st_mtime_nsec as _ };
    let _ = fs::futimens(&file, &Timestamps { last_access, last_modification });
    Ok(())
}

/// Another thread or process may have been first.
fn unless_present(result: Result<(), Errno>) -> Result<(), Errno> {
    if result == Err(Errno::EXIST) { Ok(()) } else { result }
}
