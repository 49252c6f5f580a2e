//! Arithmetic on paths.

use std::ffi::OsStr;
use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The way from `folder`, which has no symbolic links, to `target`.
pub fn relative_path(folder: &Path, target: &Path) -> PathBuf {
    let shared = iter::zip(folder, target).take_while(|(one, other)| one == other).count();
    folder.iter().skip(shared).map(|_| "..".as_ref()).chain(target.iter().skip(shared)).collect()
}
