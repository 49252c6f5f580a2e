//! The character sets of an added libc.

use rustix::fd::{AsFd, AsRawFd};
use rustix::fs::OFlags;
use rustix::process::{chdir, fchdir};

use crate::glibc::calls::read_gconv_table;
use crate::object::Object;
use crate::search::libc_set::{GconvTable, LibcSet};
use crate::sys::file::FileSystem;
use crate::sys::process::die;
use crate::text;
use crate::text::split_path;

/// # Safety
/// As for [`read_gconv_table`].
#[cold]
pub unsafe fn lend_added_table(set: &LibcSet, libc: &Object) -> Option<()> {
    let GconvTable { address, path } = set.gconv.as_ref()?;
    // SAFETY: as the caller promises.
    unsafe { lend_table(&set.converter(path)?, libc, *address, path) }
}

/// Has libc read this table of character sets. GCONV_PATH would reach the host's programs, and costs
/// milliseconds. So libc gets a path of ours in place of its own, which must be no longer.
///
/// # Safety
/// As for [`read_gconv_table`].
#[cold]
#[inline(never)]
unsafe fn lend_table(table: &[u8], libc: &Object, address: u64, original: &[u8]) -> Option<()> {
    let file = FileSystem::OWN.open(table).ok()?;
    // SAFETY: as the caller promises.
    let read = |path: &[u8]| unsafe { read_gconv_table(libc, address, original, path) };
    let link = text!["/proc/self/fd/", file.as_fd().as_raw_fd() as u64];
    if FileSystem::OWN.status(&link).is_ok_and(|it| it.stamp.is_same_file(&file.status.stamp)) {
        return read(&link);
    }
    let (folder, name) = split_path(table);
    let working_folder = FileSystem::OWN.open_with(b".", OFlags::PATH | OFlags::CLOEXEC).ok()?;
    chdir(folder).ok()?;
    let result = read(name);
    fchdir(working_folder).unwrap_or_else(|_| die("cannot return to the working folder"));
    result
}
