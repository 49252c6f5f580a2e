//! The kernel lets nobody write to a running program, but takes the loader for that. Without its refusal, `cp` over a
//! carried program would crash it.

use rustix::fs::{Access, FileType, Mode, OFlags, access};

use crate::runtime::redirect::links::ExeLinks;
use crate::sys::file::{FileSystem, names_in};
use crate::text;

const FILES: &FileSystem = &FileSystem::OWN;
const EXECUTABLE: Mode = Mode::XUSR.union(Mode::XGRP).union(Mode::XOTH);

/// Whether writing to `path` would have failed with ETXTBSY. Closing the file would drop the caller's locks on it, so it
/// is not opened.
pub fn is_running(links: &ExeLinks, path: &[u8]) -> bool {
    let Ok(file) = FILES.status(path) else { return false };
    let is_program = file.kind == FileType::RegularFile && file.permissions.intersects(EXECUTABLE);
    if !is_program || access(path, Access::WRITE_OK).is_err() {
        return false;
    }
    let entries = FILES.open_with(b"/proc", OFlags::DIRECTORY | OFlags::CLOEXEC).and_then(names_in).unwrap_or_default();
    let processes = entries.iter().filter(|name| name.iter().all(u8::is_ascii_digit));
    processes
        .filter_map(|id| links.program_behind(&text!["/proc/", id.as_slice(), "/exe"]))
        .any(|program| FILES.status(&program).is_ok_and(|it| it.stamp.is_same_file(&file.stamp)))
}
