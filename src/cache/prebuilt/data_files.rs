//! Asking ahead for the files and folders that a command is known to use.
//!
//! A list may be stale, and any of its paths may by now be a FIFO or a device, for which being opened has effects.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::mem::MaybeUninit;

use rustix::fd::{AsFd, AsRawFd};
use rustix::fs::{FileType, OFlags, RawDir};
use rustix::process::{Pid, test_kill_process};

use super::read_ahead::{UsedFile, UsedFiles};
use crate::cache::Unusable;
use crate::sys::file::{File, FileSystem, READ, Stamp};
use crate::sys::process::{duplicate, process_id};
use crate::sys::{Errno, helper};
use crate::text;
use crate::text::{Text, lasting};

/// Makes the loader the helper. The launch's process id follows it.
const HELPER_OPTION: &CStr = c"--read-ahead";
const FILES: &FileSystem = &FileSystem::OWN;
/// A shorter list takes less time than starting a helper.
const WORTH_A_HELPER: usize = 16;
/// The program needs its first files soon, so a helper cannot look all paths up first.
const HELPERS_BATCH: usize = 32;
/// A folder may have grown without bounds since it was noted.
const MOST_NAMES: usize = 20_000;

/// Has a helper do it beside the program, or else does it now. Leaves out files of `limit` bytes or more. Needs /proc.
pub fn request(mut list: UsedFiles, limit: u64) {
    list.files.iter_mut().filter(|used| used.size >= limit).for_each(|used| used.parts.clear());
    let launch = lasting(&text![u64::from(process_id())]);
    if list.files.len() >= WORTH_A_HELPER && helper::start([HELPER_OPTION, launch], &|| list.encode()) {
        return;
    }
    // Closing any descriptor of a file would end the locks that the process has on it from before its exec.
    let Some(descriptors) = helper::open_descriptors() else { return };
    let mut held = Vec::new();
    for descriptor in descriptors {
        held.extend(FILES.status(&link_to(descriptor)).ok().map(|status| status.stamp));
    }
    request_batch(&list.files, &held);
}

/// What the helper does with the list on its standard input, for as long as the launch's process exists.
#[cold]
pub fn request_beside(launch: Pid) -> Result<(), Unusable> {
    let list = UsedFiles::read(&File::new(duplicate(libc::STDIN_FILENO)?)?)?;
    for batch in list.files.chunks(HELPERS_BATCH).take_while(|_| test_kill_process(launch) != Err(Errno::SRCH)) {
        request_batch(batch, &[]);
    }
    Ok(())
}

/// The look-ups come first. Each is waited for, and would queue behind the contents that have been asked for.
fn request_batch(batch: &[UsedFile], held: &[Stamp]) {
    let mut found = Vec::with_capacity(batch.len());
    for used in batch {
        let Ok(status) = FILES.status(&used.path) else { continue };
        if held.iter().any(|stamp| stamp.is_same_file(&status.stamp)) {
            continue;
        }
        if used.size == UsedFile::FOLDER && status.kind == FileType::Directory {
            read_folder(&used.path);
        } else if used.fits(&status) {
            found.push(used);
        }
    }
    for used in found {
        request_contents(used);
    }
}

fn read_folder(path: &[u8]) {
    let Ok(folder) = FILES.open_with(path, READ | OFlags::DIRECTORY) else { return };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(folder, &mut buffer);
    for _ in 0..MOST_NAMES {
        let Some(Ok(_)) = entries.next() else { return };
    }
}

/// What is opened is the very inode that was seen to be a regular file, whatever becomes of its path meanwhile.
fn request_contents(used: &UsedFile) -> Option<u64> {
    let handle = FILES.open_with(&used.path, OFlags::PATH | OFlags::CLOEXEC).and_then(File::new).ok()?;
    let link = used.fits(&handle.status).then(|| link_to(handle.as_fd().as_raw_fd()))?;
    Some(used.request(FILES.open_with(&link, READ).ok()?.as_fd()))
}

fn link_to(descriptor: i32) -> Text {
    text!["/proc/self/fd/", descriptor as u64]
}
