//! Changing files so that each is whole at every moment, and after a loss of power.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Result, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

/// Where the next `path` is made.
pub fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("myld-draft")
}

pub fn write(path: impl AsRef<Path>, contents: &[u8], mode: u32) -> Result<()> {
    replace(path.as_ref(), |draft| {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(draft)?;
        file.write_all(contents).and_then(|()| file.sync_all())
    })
}

pub fn link(path: &Path, target: impl AsRef<Path>) -> Result<()> {
    replace(path, |draft| symlink(target, draft))
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let draft = draft_of(path);
    remove(&draft)?;
    make(&draft).and_then(|()| rename(&draft, path)).inspect_err(|_| _ = remove(&draft))
}

pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
    fs::rename(from, &to)?;
    to.as_ref().parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

pub fn remove(path: impl AsRef<Path>) -> Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub fn exists(path: impl AsRef<Path>) -> bool {
    fs::symlink_metadata(path).is_ok()
}
