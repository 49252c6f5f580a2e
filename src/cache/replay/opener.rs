//! Opening files by their paths. Most share a folder, and the way to that is walked once.

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{Mode, OFlags};

use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, READ, open_at};
use crate::text::split_path;

#[derive(Default)]
pub struct Opener<'a> {
    previous: &'a [u8],
    folder: Option<(&'a [u8], OwnedFd)>,
}

impl<'a> Opener<'a> {
    pub fn open(&mut self, path: &'a [u8]) -> Result<File, Errno> {
        let (folder, name) = split_path(path);
        let is_open = |known: &(&[u8], OwnedFd)| known.0 == folder;
        if core::mem::replace(&mut self.previous, folder) == folder && !self.folder.as_ref().is_some_and(is_open) {
            self.folder = FileSystem::OWN.open_with(folder, OFlags::PATH | OFlags::CLOEXEC).ok().map(|it| (folder, it));
        }
        let folder = self.folder.as_ref().filter(|known| is_open(known));
        match folder.map(|(_, folder)| open_at(folder.as_fd(), name, READ, Mode::empty())) {
            // The plain way waits for a lease.
            None | Some(Err(Errno::AGAIN)) => FileSystem::OWN.open(path),
            Some(opened) => File::new(opened?),
        }
    }
}
