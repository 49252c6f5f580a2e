//! Files and folders that leave nothing behind.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{Result, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{MemfdFlags, memfd_create};

/// Removed when it is dropped, unless it has been renamed.
pub struct Temporary {
    path: PathBuf,
    in_memory: Option<OwnedFd>,
}

impl Temporary {
    fn make(parent: &Path, create: impl FnOnce(&Path) -> Result<()>) -> Result<Temporary> {
        let path = parent.canonicalize()?.join(format!(".myld-{:016x}", RandomState::new().hash_one(())));
        create(&path).map(|()| Temporary { path, in_memory: None })
    }

    pub fn folder(parent: &Path, mode: u32) -> Result<Temporary> {
        Temporary::make(parent, |path| DirBuilder::new().mode(mode).create(path))
    }

    /// One that only its owner can read.
    pub fn file(parent: &Path, contents: &[u8]) -> Result<Temporary> {
        let create = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path).map(drop);
        Temporary::make(parent, create)?.holding(contents)
    }

    /// For a child to map: in memory where /proc can name it, since the temporary folder may forbid code.
    pub fn for_child(contents: &[u8]) -> Result<Temporary> {
        let descriptors = Path::new("/proc/self/fd");
        let Some(file) = memfd_create("myldctl", MemfdFlags::empty()).ok().filter(|_| descriptors.is_dir()) else {
            return Temporary::file(&std::env::temp_dir(), contents);
        };
        Temporary { path: descriptors.join(file.as_raw_fd().to_string()), in_memory: Some(file) }.holding(contents)
    }

    fn holding(self, contents: &[u8]) -> Result<Temporary> {
        File::options().write(true).open(&self.path)?.write_all(contents).map(|()| self)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if self.in_memory.is_none() {
            let _ = fs::remove_file(&self.path).or_else(|_| fs::remove_dir_all(&self.path));
        }
    }
}
